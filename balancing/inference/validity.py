"""Tests of the log itself: invalid propensities, a leaked reward, and drift along the row order."""

import numpy as np
from scipy.special import chdtri, ndtr

from balancing._arrays import Floats, to_dense
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.inference import findings
from balancing.inference.findings import THRESHOLDS, Finding
from balancing.inference.overlap import get_known_propensities
from balancing.inference.weighting import Weighting

MAX_TESTED_FEATURES = 30
MAX_TESTED_ROWS = 20_000
MIN_TESTED_ROWS = 30
MIN_ROUNDED_VALUES = 5
MAX_TRIMMED_ROWS = 2_000
TRIMMED_SHARE = 0.1
TREND_COUNT = 3  # cosine components of the row order


def assess_log(weighting: Weighting) -> list[Finding]:
    """Return the findings that hold for every target and segment of the weighting's log."""
    data, predictions = weighting.data, weighting.predictions
    results = [find_reward_leak(data)]
    if (propensities := get_known_propensities(weighting)) is not None:
        results.append(find_invalid_propensities(data, propensities))
    if not predictions.has_known_propensities:  # known ones account for time as well
        results.append(find_drift(data.sample, predictions.sample.rewards))
        if data.pools_loggers:
            results.append(assess_pooled_loggers(data.sample, predictions.sample.rewards))
    conditions = {
        findings.DUPLICATED_ROWS: data.log.has_duplicates,
        findings.IN_SAMPLE_POLICY: data.is_in_sample,
        findings.GROUP_BY_CONTEXTS: predictions.has_separate_memberships,
    }
    return [*filter(None, results), *filter(conditions.get, conditions)]


def find_invalid_propensities(data: EvaluationData, propensities: Floats) -> Finding | None:
    """Test that the inverse propensities of each action sum to at most its eligible rows' count.

    This holds in expectation in any region of the contexts, also without overlap and after
    truncation. The regions are the whole log, and both sides of each context's mean.
    """
    sample = data.sample
    stride = -(-len(sample) // MAX_TESTED_ROWS)
    features = to_dense(sample.features[::stride, :MAX_TESTED_FEATURES])
    is_above = features > features.mean(axis=0)
    regions = np.column_stack([np.ones(len(is_above), bool), is_above, ~is_above])
    actions, region_sizes = sample.actions[::stride], regions.sum(axis=0)
    inverses, design_effect = (
        1 / propensities[::stride].clip(1e-100),
        sample.compute_design_effect(),
    )
    action_count = min(MAX_TESTED_FEATURES, np.count_nonzero(data.logged_shares))
    for action in np.argsort(-data.logged_shares, kind="stable")[:action_count]:
        rows, sizes = np.flatnonzero(actions == action), region_sizes
        if sample.available is not None:
            sizes = regions[sample.available[::stride, action]].sum(axis=0)
        indicators = regions[rows].astype(float)
        for limit in np.array([3, 30]) / data.logged_shares[action]:  # bounds the variance
            values = np.minimum(inverses[rows], limit)
            sums, squares = np.array([values, values**2]) @ indicators
            errors = np.sqrt(design_effect * ((squares - sums).clip(0) + 1))
            excess = sums - sizes
            if (
                excess > np.maximum(THRESHOLDS.excess_z * errors, THRESHOLDS.min_excess * sizes)
            ).any():
                ratio = float(inverses[rows].sum() / sizes[0])
                return findings.describe_invalid_propensities(data.log.labels[action], ratio)
    return None


def find_reward_leak(data: EvaluationData) -> Finding | None:
    """Find a context of which the reward is a linear or monotone function, whatever the action."""
    features, rewards = data.sample.features, data.sample.rewards
    if len(rewards) < MIN_TESTED_ROWS or not data.reward_statistics.varies:
        return None
    centred = (rewards - rewards.mean()) / data.reward_scale
    covariances = np.abs(centred @ features) / data.feature_scales
    for column in np.argsort(-covariances, kind="stable")[:3]:
        if covariances[column] < 0.1 * len(rewards):
            break
        values = to_dense(features[:, [column]]).ravel()
        if _is_copy(values, centred):
            return findings.describe_reward_leak(data.feature_names[column])
    return None


def _is_copy(values: Floats, rewards: Floats) -> bool:
    ordered = rewards * np.sign(rewards @ (values - values.mean()))
    if not ordered.any():
        return False
    # The first rows reject most contexts without sorting all of them.
    if all(_is_increasing(values[:end], ordered[:end]) for end in (500, None)):
        return True
    is_rounded = all(_is_increasing(ordered[:end], values[:end]) for end in (500, None))
    if is_rounded and len(np.unique(values)) >= MIN_ROUNDED_VALUES:
        return True
    # A copy with some missing or coded values lies on a line once they are trimmed.
    stride = -(-len(values) // MAX_TRIMMED_ROWS)
    values, rewards = values[::stride], rewards[::stride]
    is_kept = np.ones(len(values), bool)
    for _ in range(3):
        design = np.column_stack([rewards, np.ones(len(rewards))])
        errors = np.abs(values - design @ np.linalg.lstsq(design[is_kept], values[is_kept])[0])
        is_kept = errors <= np.quantile(errors, 1 - TRIMMED_SHARE)
    if min(len(np.unique(each[is_kept])) for each in (values, rewards)) < MIN_ROUNDED_VALUES:
        return False
    correlation = np.corrcoef(values[is_kept], rewards[is_kept])[0, 1]
    return bool(abs(correlation) > THRESHOLDS.max_reward_correlation)


def _is_increasing(inputs: Floats, outputs: Floats) -> bool:
    """Ties in `inputs` are ordered against the trend, so they must have equal outputs."""
    return bool((np.diff(outputs[np.lexsort((-outputs, inputs))]) >= 0).all())


def find_drift(sample: EncodedBlock, predictions: Floats | None) -> Finding | None:
    """Test whether both the actions and the unexplained rewards have a trend in the row order."""
    row_count, counts = len(sample), np.maximum(sample.sum_by_action(None), 1)
    if row_count < MIN_TESTED_ROWS or (counts > 1).sum() < 2:
        return None
    positions = (np.arange(row_count) + 0.5) / row_count
    trends = np.sqrt(2) * np.cos(np.pi * np.arange(1, TREND_COUNT + 1)[:, None] * positions)
    significance, design_effect = 2 * ndtr(-THRESHOLDS.drift_z), sample.compute_design_effect()
    critical_value = design_effect * chdtri(TREND_COUNT * (len(counts) - 1), significance)

    def predicts_actions(rows: Floats) -> bool:
        sums = np.array([sample.sum_by_action(row / (row.std() + 1e-9)) for row in rows])
        return bool((sums**2 / counts).sum() >= critical_value)

    if not predicts_actions(trends) or _is_sorted_by_reward(sample):
        return None
    # A trend in the actions is harmless as far as a trend in the contexts explains it.
    features = to_dense(sample.features[:, :MAX_TESTED_FEATURES])
    design = np.column_stack([np.ones(row_count), features])
    if not predicts_actions(trends - (design @ np.linalg.lstsq(design, trends.T)[0]).T):
        return None
    return findings.DRIFT if _predicts_residuals(sample, predictions, trends) else None


def assess_pooled_loggers(sample: EncodedBlock, predictions: Floats | None) -> Finding:
    """Test whether the unexplained rewards differ between the loggers."""
    assert sample.loggers is not None
    ids, counts = np.unique(sample.loggers, return_counts=True)
    indicators = sample.loggers == ids[np.argsort(-counts)[1:MAX_TESTED_FEATURES], None]
    is_confounded = _predicts_residuals(sample, predictions, indicators.astype(float))
    return findings.CONFOUNDING_LOGGERS if is_confounded else findings.POOLED_LOGGERS


def _predicts_residuals(sample: EncodedBlock, predictions: Floats | None, rows: Floats) -> bool:
    """Test the regression of the unexplained rewards on `rows`, with a robust score statistic."""
    counts = np.maximum(sample.sum_by_action(None), 1)
    if predictions is None:
        features = to_dense(sample.features[:, :MAX_TESTED_FEATURES])
        design, residuals = np.column_stack([np.ones(len(sample)), features]), sample.rewards.copy()
        for indices in sample.rows_by_action:
            residuals[indices] -= (
                design[indices] @ np.linalg.lstsq(design[indices], residuals[indices])[0]
            )
    else:
        residuals = sample.rewards - sample.select_logged(predictions)
        residuals = _centre_by_action(sample, residuals[None], counts)[0]
    scores = _centre_by_action(sample, rows, counts) * residuals
    statistic = scores.sum(axis=1) @ np.linalg.lstsq(scores @ scores.T, scores.sum(axis=1))[0]
    critical_value = chdtri(len(rows), 2 * ndtr(-THRESHOLDS.drift_z))
    return bool(statistic / sample.compute_design_effect() > critical_value)


def _centre_by_action(sample: EncodedBlock, rows: Floats, counts: Floats) -> Floats:
    means = np.array([sample.sum_by_action(row) / counts for row in rows])
    return rows - means.reshape(len(rows), len(counts))[:, sample.actions]


def _is_sorted_by_reward(sample: EncodedBlock) -> bool:
    """In a file that is sorted by its reward, the row order is an effect and not a confounder."""
    steps = [np.sign(np.diff(sample.rewards[rows])) for rows in sample.rows_by_action]
    return all(abs(each.sum()) >= 0.9 * np.count_nonzero(each) for each in steps)
