"""A fast estimate of a policy's value, for model selection."""

import numpy as np
from sklearn.linear_model import Ridge

from balancing._arrays import Floats, Matrix
from balancing._formulas import compute_doubly_robust_scores
from balancing.data.log import Log
from balancing.data.units import rank_units
from balancing.nuisance.fitting import estimate_propensities

MIN_BASELINE_ROWS = 20


def resolve_propensities(log: Log, random_state: int) -> Floats:
    """Return the logged propensities, or estimates if there are none that cover the log."""
    if log.propensities is not None and not log.has_column("loggers"):
        return log.propensities
    return estimate_propensities(log, "auto", 1, random_state)


def fit_baseline(features: Matrix, values: Floats, weights: Floats) -> Ridge:
    """Regress `values` on the contexts' features, without the actions."""
    return Ridge(features.shape[1] * weights.mean()).fit(features, values, weights)


def estimate_value(log: Log, probabilities: Floats) -> float:
    """Estimate the value of the policy that gives the logged actions `probabilities`.

    This is the mean of r + (π/p − 1)(r − b), with a cross-fitted linear baseline b. Unlike a
    self-normalised mean, it does not rise if the policy avoids the logged actions of poor contexts.
    """
    rewards, weights = log.rewards, log.block.row_weights
    features = log.encoding.encode(log.contexts, True, log.block.locator)
    baseline = np.full(len(rewards), np.average(rewards, weights=weights))
    halves = [(rank_units(log, 0) % 2 == half) & (weights > 0) for half in (0, 1)]
    if features.shape[1] and 2 * min(map(np.count_nonzero, halves)) >= MIN_BASELINE_ROWS:
        for training, test in (halves, halves[::-1]):
            model = fit_baseline(features[training], rewards[training], weights[training])
            baseline[test] = model.predict(features[test])
    ratios = probabilities / resolve_propensities(log, 0)
    scores = compute_doubly_robust_scores(
        baseline[:, None], np.zeros(len(log), int), rewards, ratios
    )
    return float(np.average(scores[:, 0], weights=weights))
