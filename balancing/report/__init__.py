"""Formatting of results as text, HTML, JSON and plots. Nothing here fits or estimates."""

import lazy_loader

# `balancing.plots` resolves through this package, and only then imports matplotlib.
__getattr__ = lazy_loader.attach(__name__, submodules=["plots"])[0]
