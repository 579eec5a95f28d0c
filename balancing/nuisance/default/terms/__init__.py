"""Adaptive spline regression, as in MARS: products of linear, step and hinge functions."""
