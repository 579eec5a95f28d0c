"""Each switch and widening rule of the default estimator, and a patch that removes it."""

from contextlib import nullcontext

ABLATIONS = {"none": nullcontext}
MODEL_ABLATIONS = {}
