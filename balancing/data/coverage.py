"""How much of a measure the logged rows represent, judged by their propensities.

For any density r(x, k) that is a function of the context, r(x, k)·1[action = k]/p has the mean of r
over the contexts in which the logging policy can take k. Its sum falls short of Σr without
overlap, and exceeds it only if the propensities are wrong.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock

SHORTFALL_Z = 4.0  # standard errors by which a sum of r/p may fall short by chance
MIN_SHORTFALL = 0.02  # relative to the measure's mass; less is within the bias of a model


def iterate_unit_weights(sample: EncodedBlock) -> Iterator[tuple[Floats, Floats]]:
    """Yield the row weights of a sum over rows and, with clusters, of a sum over their means.

    An action can change a cluster's size, such as a user's number of sessions. The propensities
    then hold only for the second sum, so a finding needs both. Each comes with the factors that
    bound its variance for any correlation within a cluster, by Cauchy-Schwarz.
    """
    ones = np.ones(len(sample))
    if sample.clusters is None:
        yield ones, ones
        return
    codes = pd.factorize(sample.clusters)[0]
    sizes = np.bincount(codes)[codes].astype(float)
    yield from ((ones, sizes), (1 / sizes, 1 / sizes))


def bound_shortfall(sample: EncodedBlock, densities: Floats, propensities: Floats) -> Floats:
    """Return, by action, a lower confidence bound on the mean of r·(1 − 1[action = k]/p)."""
    logged = sample.select_logged(densities)
    ratios, bounds = logged / np.maximum(propensities, 1e-100), []
    for weights, factors in iterate_unit_weights(sample):
        sums = weights @ densities - sample.sum_by_action(weights * ratios)
        squares = np.einsum("i,ik,ik->k", factors, densities, densities)
        squares += sample.sum_by_action(factors * ratios * (ratios - 2 * logged))
        bounds.append((sums - SHORTFALL_Z * np.sqrt(squares.clip(0) + 1)) / weights.sum())
    # A propensity of 1 excludes every other action on its row, without sampling error.
    is_certain = propensities >= 1
    excluded = is_certain @ densities - sample.sum_by_action(is_certain * logged)
    return np.maximum(np.min(bounds, axis=0), excluded / len(sample)).clip(0)


def sum_inverse_propensities(block: EncodedBlock) -> Floats | None:
    """Return (3, K): each action's Σ1/p, its variance, and the weight of its eligible rows."""
    if block.propensities is None:
        return None
    weights, inverses = block.row_weights, 1 / block.propensities.clip(1e-50)
    variances = block.compute_squares(weights) * inverses * (inverses - 1)
    sizes = np.full(block.action_count, weights.sum())
    sizes = sizes if block.available is None else weights @ block.available
    return np.array(
        [block.sum_by_action(weights * inverses), block.sum_by_action(variances), sizes]
    )


def has_deficient_loggers(sample: EncodedBlock, group: int | None) -> bool:
    """Return whether some logger never takes an action that the target needs on its rows.

    If the target's rows are those of the action `group`, only loggers that take it have any.
    """
    if sample.loggers is None or sample.propensities is None or len(pd.unique(sample.loggers)) < 2:
        return False
    densities = sample.policy
    if group is not None:
        is_needed = np.isin(sample.loggers, sample.loggers[sample.actions == group])
        densities = densities * is_needed[:, None]
    shortfalls = bound_shortfall(sample, densities, sample.propensities)
    return bool(shortfalls.sum() > MIN_SHORTFALL * densities.sum() / len(sample))
