"""Learning a policy from a log: POEM and Norm-POEM."""
