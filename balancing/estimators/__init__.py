"""The estimators: FCB, CB and the importance-weighting baselines."""
