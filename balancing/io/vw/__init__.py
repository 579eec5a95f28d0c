"""Vowpal Wabbit's contextual bandit logs: DSJSON, `--json`, `--cb` and `--cb_adf`."""
