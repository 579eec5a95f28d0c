"""Influence terms, variances, intervals, the overlap check and diagnostics."""
