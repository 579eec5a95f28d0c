"""Cross-fitted models of the rewards and the propensities."""
