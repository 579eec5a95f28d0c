"""How much of a measure the logged rows represent, judged by their propensities.

For any density r(x, k) that is a function of the context, r(x, k)·1[action = k]/p has the mean of r
over the contexts in which the logging policy can take k. Its sum falls short of Σr without
overlap, and exceeds it only if the propensities are wrong.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock

SHORTFALL_Z = 4.0  # standard errors by which a sum of r/p may fall short by chance
MIN_SHORTFALL = 0.02  # relative to the measure's mass; less is within the bias of a model


class Shortfall(NamedTuple):
    """By action: the mean of r·(1 − 1[action = k]/p) over the sample."""

    means: Floats
    standard_errors: Floats


def compute_shortfalls(
    sample: EncodedBlock, densities: Floats, propensities: Floats
) -> list[Shortfall]:
    """Return the shortfall as a mean over rows and, with clusters, as a mean over clusters.

    An action can change a cluster's size, such as a user's number of sessions. Only the second
    mean is then 0, so a finding needs both.
    """
    sizes = np.ones(len(sample))
    if sample.clusters is not None:
        codes = pd.factorize(sample.clusters)[0]
        sizes = np.bincount(codes)[codes].astype(float)
    logged = sample.select_logged(densities)
    ratios, shortfalls = logged / np.maximum(propensities, 1e-100), []
    for weights in [np.ones(len(sample)), 1 / sizes][: 1 + (sample.clusters is not None)]:
        sums = weights @ densities - sample.sum_by_action(weights * ratios)
        factors = sizes * weights**2  # by Cauchy-Schwarz, a bound for any correlation in a cluster
        squares = np.einsum("i,ik,ik->k", factors, densities, densities)
        squares += sample.sum_by_action(factors * ratios * (ratios - 2 * logged))
        errors = np.sqrt(squares.clip(0) + 1)
        shortfalls.append(Shortfall(sums / weights.sum(), errors / weights.sum()))
    return shortfalls


def bound_shortfall(sample: EncodedBlock, densities: Floats, propensities: Floats) -> Floats:
    """Return, by action, a lower confidence bound on the mass that no logged row represents."""
    shortfalls = compute_shortfalls(sample, densities, propensities)
    return np.min([means - SHORTFALL_Z * errors for means, errors in shortfalls], axis=0).clip(0)


def has_deficient_loggers(sample: EncodedBlock) -> bool:
    """Return whether some logger of a pooled log never takes some available actions."""
    if sample.loggers is None or sample.propensities is None or len(pd.unique(sample.loggers)) < 2:
        return False
    densities = np.broadcast_to(1.0, sample.policy.shape)
    if sample.available is not None:
        densities = sample.available.astype(float)
    return bool(bound_shortfall(sample, densities, sample.propensities).max() > MIN_SHORTFALL)
