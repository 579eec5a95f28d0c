"""Tests of known propensities against the logged actions, such as for a sample-ratio mismatch."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from balancing._arrays import Floats, to_dense
from balancing.data.coverage import iterate_unit_weights
from balancing.data.evaluation import EvaluationData
from balancing.data.policy import ROW_SUM_TOLERANCE
from balancing.inference import findings
from balancing.inference.findings import THRESHOLDS, Finding

MAX_TESTED_FEATURES = MAX_TESTED_ACTIONS = 30
MAX_RELATIVE_INVERSE = 10.0  # times 1/share; truncation bounds the variance, and only lowers a sum


def find_invalid_propensities(data: EvaluationData, propensities: Floats) -> Finding | None:
    """`propensities` is for the sample. A finding must hold for every weighting of its units."""
    sample, labels = data.sample, data.log.labels
    actions = np.argsort(-data.logged_shares, kind="stable")[:MAX_TESTED_ACTIONS]
    features = to_dense(sample.features[:, :MAX_TESTED_FEATURES])
    is_above = features > features.mean(axis=0)
    test_count = (2 * features.shape[1] + 1) * len(actions) + 2 * len(labels) + 1
    critical_value = -ndtri(THRESHOLDS.false_alarm_rate / test_count)
    weightings = list(iterate_unit_weights(sample))
    if sample.clusters is not None and data.has_complete_sample:
        assignments = pd.DataFrame({"cluster": sample.clusters, "action": sample.actions})
        if assignments.drop_duplicates()["cluster"].is_unique:  # the clusters were randomised
            weightings = weightings[1:]
    if min(_test_majority_rows(propensities, *each) for each in weightings) > critical_value:
        return findings.MISSING_MINORITY_ROWS
    sums = data.inverse_propensity_sums if propensities is sample.propensities else None
    inverses = 1 / propensities.clip(1e-100)
    eligible_total = sample.policy.size if sample.available is None else sample.available.sum()
    # Rounding, as in 0.33 for each of three actions, raises every action's sum alike.
    rounding = float(np.clip(inverses.sum() / eligible_total, 1, 1 + ROW_SUM_TOLERANCE))
    if sums is not None and sample.clusters is None:  # the whole log has more power
        scores = _standardise_excess(np.hstack([sums, _pool_other_actions(data, sums)]), rounding)
        if scores.max() > critical_value:
            action = scores[: len(labels)].argmax()
            return findings.describe_excess(labels[action], sums[0, action] / sums[2, action])
    for action in actions:
        limit = MAX_RELATIVE_INVERSE / max(data.logged_shares[action], 1e-100)
        values = np.minimum(inverses, limit) * (sample.actions == action)
        eligible = np.ones(len(sample)) if sample.available is None else sample.available[:, action]
        by_weighting = []
        for weights, factors in weightings:
            rows = np.array([weights * values, factors * values * (values - 1), weights * eligible])
            totals, above = rows.sum(axis=1, keepdims=True), rows @ is_above
            region_sums = np.hstack([totals, above, totals - above])
            by_weighting.append(_standardise_excess(region_sums, rounding))
        if np.min(by_weighting, axis=0).max() > critical_value:
            ratio = inverses[sample.actions == action].sum() / eligible.sum()
            return findings.describe_excess(labels[action], ratio)
    return None


def _standardise_excess(statistics: Floats, rounding: float) -> Floats:
    """An action's Σ1/p is at most the number of eligible rows, in expectation.

    This holds in any region of the contexts, also without overlap and after truncation. The regions
    are the whole log, and both sides of each context's mean.
    """
    sums, variances, sizes = statistics
    return (sums / rounding - sizes) / np.sqrt(variances.clip(0) + 1)


def _pool_other_actions(data: EvaluationData, statistics: Floats) -> Floats:
    """Combine the statistics of all actions but each. One that loses rows inflates the others."""
    (sums, variances, sizes), shares = statistics, data.logged_shares
    terms = np.array([shares * sums, shares**2 * (variances + sums), shares * sizes])
    sums, squares, sizes = terms.sum(axis=1, keepdims=True) - terms
    return np.array([sums, squares - sums * sizes / data.total_weight, sizes])


def _test_majority_rows(propensities: Floats, weights: Floats, factors: Floats) -> float:
    """A row with p > 1/2 implies (1 − p)/p rows of other actions, each of which has p < 1/2."""
    # The allowance is for a probability near 1 that was rounded down or truncated.
    odds = (1 / (propensities + ROW_SUM_TOLERANCE) - 1).clip(0)
    terms = np.where(propensities > 0.5, odds, -1.0)
    return float(weights @ terms / np.sqrt(factors @ np.abs(terms) + 1))
