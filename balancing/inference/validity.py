"""Tests of the log itself. Each wrongly rejects at most `false_alarm_rate` of valid logs."""

import numpy as np
import pandas as pd
from scipy.special import chdtri, gammaln

from balancing._arrays import Floats, Integers, to_dense
from balancing.data.encoded_block import EncodedBlock
from balancing.data.encoding import describe_unseen_levels
from balancing.data.evaluation import EvaluationData
from balancing.inference import findings
from balancing.inference.findings import THRESHOLDS, Finding
from balancing.inference.overlap import get_known_propensities
from balancing.inference.propensities import MAX_TESTED_FEATURES, find_invalid_propensities
from balancing.inference.weighting import Weighting

LEAK_CANDIDATE_COUNT = 3  # the contexts that correlate most with the reward
LEAK_SCREENING_ROWS = 500
MIN_ROUNDED_VALUES = 5  # of a context that is a rounded reward
TREND_COUNT = 3  # cosine components of the row order
MAX_UNSORTED_FRACTION = 0.05  # of a sort key's steps, as between sorted files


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
    if names := data.log.encoding.empty_columns:
        results.append(
            findings.describe_empty_contexts(names, not predictions.has_known_propensities)
        )
    results += [
        Finding("unseen levels", describe_unseen_levels(name, counts, data.row_count), False)
        for name, counts in data.unseen_levels.items()
    ]
    if (missing := data.log.missing) is not None:
        name = data.log.metric.name
        results.append(findings.describe_missing_rewards(name, missing.row_count, missing.problem))
    if (population := data.log.population) is not None:
        results.append(findings.describe_population(population.row_count, population.problem))
    conditions = {
        findings.DUPLICATED_ROWS: data.log.has_duplicates,
        findings.IN_SAMPLE_POLICY: data.is_in_sample,
        findings.GROUP_BY_CONTEXTS: predictions.has_separate_memberships,
    }
    return [*filter(None, results), *filter(conditions.get, conditions)]


def find_reward_leak(data: EvaluationData) -> Finding | None:
    """Find a context that is a monotone function of the reward, or the reverse, on every row.

    A context that precedes the action can predict the reward closely, but not without exception.
    """
    features, rewards = data.sample.features, data.sample.rewards
    centred = (rewards - rewards.mean()) / data.reward_scale
    covariances = np.abs(centred @ features) / data.feature_scales
    # Copies of a row are in order by construction, so each is counted once.
    rows = np.flatnonzero(~pd.Index(data.sample.unit_ids).duplicated())
    for column in np.argsort(-covariances, kind="stable")[:LEAK_CANDIDATE_COUNT]:
        values = to_dense(features[:, [column]]).ravel()
        codes = pd.factorize(values)[0]
        # The most frequent value may be imputed, or a code for a missing value.
        for is_kept in (np.ones(len(values), bool), codes != np.bincount(codes).argmax()):
            if _is_monotone_pair(values, rewards, is_kept, rows[is_kept[rows]], features.shape[1]):
                return findings.describe_reward_leak(data.feature_names[column])
    return None


def _is_monotone_pair(
    values: Floats, rewards: Floats, is_kept: np.ndarray, units: Integers, feature_count: int
) -> bool:
    """Test whether one is monotone in the other, in an order that is too unlikely to be chance."""
    for inputs, outputs in ((values, rewards), (rewards, values)):
        for signed in (outputs[is_kept], -outputs[is_kept]):
            # The first rows reject most contexts without sorting all of them.
            if all(
                _is_increasing(inputs[is_kept][:end], signed[:end])
                for end in (LEAK_SCREENING_ROWS, None)
            ):
                counts = np.unique(outputs[units], return_counts=True)[1]
                chance = np.exp(gammaln(counts + 1).sum() - gammaln(len(units) + 1))
                # A context with fewer values than the reward may be its cause, such as eligibility.
                is_rich = outputs is rewards or len(counts) >= MIN_ROUNDED_VALUES
                if is_rich and 8 * feature_count * chance < THRESHOLDS.false_alarm_rate:
                    return True
    return False


def _is_increasing(inputs: Floats, outputs: Floats) -> bool:
    """Ties in `inputs` are ordered against the trend, so they must have equal outputs."""
    return bool((np.diff(outputs[np.lexsort((-outputs, inputs))]) >= 0).all())


def find_drift(sample: EncodedBlock, predictions: Floats | None) -> Finding | None:
    """Test whether both the actions and the unexplained rewards have a trend in the row order."""
    row_count, counts = len(sample), np.maximum(sample.sum_by_action(None), 1)
    if (counts > 1).sum() < 2:
        return None
    positions = (np.arange(row_count) + 0.5) / row_count
    trends: Floats = np.sqrt(2) * np.cos(np.pi * np.arange(1, TREND_COUNT + 1)[:, None] * positions)
    critical_value = chdtri(TREND_COUNT * (len(counts) - 1), THRESHOLDS.false_alarm_rate)
    # The copies of an aggregated row are adjacent, so they are one observation of the order.
    critical_value *= sample.compute_row_design_effect()

    def predicts_actions(rows: Floats) -> bool:
        sums = np.array([sample.sum_by_action(row / (row.std() + 1e-6)) for row in rows])
        return bool((sums**2 / counts).sum() >= critical_value)

    if not predicts_actions(trends):
        return None
    # The order says nothing new as far as the log's own columns explain it.
    features = to_dense(sample.features[:, :MAX_TESTED_FEATURES])
    metrics = sample.rewards if sample.metrics is None else sample.metrics
    runs, batches = _find_sorted_runs(np.column_stack([sample.actions, metrics, features]).T)
    # What remains is the order within a run of ties, and the order of the batches.
    trends, design = (
        _centre_by_group(runs, rows)
        - _centre_by_group(batches, rows)
        + rows
        - rows.mean(1)[:, None]
        for rows in (trends, features.T)
    )
    design = design.T
    trends -= (design @ np.linalg.lstsq(design, trends.T)[0]).T
    is_drift = predicts_actions(trends) and _predicts_residuals(sample, predictions, trends)
    return findings.DRIFT if is_drift else None


def _find_sorted_runs(columns: Floats) -> tuple[Integers, Integers]:
    """Number the runs of rows that tie on every sort key, and the separately sorted batches."""
    steps, is_tied = np.sign(np.diff(columns)).astype(np.int8), np.ones(columns.shape[1] - 1, bool)
    is_restart = ~is_tied
    for depth in range(len(columns)):
        totals, counts = steps[:, is_tied].sum(axis=1), np.count_nonzero(steps[:, is_tied], axis=1)
        is_key = (counts > 0) & (np.abs(totals) >= (1 - 2 * MAX_UNSORTED_FRACTION) * counts)
        if depth == 0:  # some leading key steps backwards, and none forwards
            directed = steps[is_key] * np.sign(totals[is_key, None]).astype(np.int8)
            is_restart = (directed < 0).any(axis=0) & (directed <= 0).all(axis=0)
        if not is_key.any():
            break
        is_tied &= ~steps[is_key].any(axis=0)
    return np.append(0, np.cumsum(~is_tied)), np.append(0, np.cumsum(is_restart))


def assess_pooled_loggers(sample: EncodedBlock, predictions: Floats | None) -> Finding:
    """Test whether the unexplained rewards differ between the loggers."""
    assert sample.loggers is not None
    ids, counts = np.unique(sample.loggers, return_counts=True)
    indicators = sample.loggers == ids[np.argsort(-counts)[1:MAX_TESTED_FEATURES], None]
    is_confounded = _predicts_residuals(sample, predictions, indicators.astype(float))
    return findings.CONFOUNDING_LOGGERS if is_confounded else findings.POOLED_LOGGERS


def _predicts_residuals(sample: EncodedBlock, predictions: Floats | None, rows: Floats) -> bool:
    """Test the regression of the unexplained rewards on `rows`, with a robust score statistic."""
    if predictions is None:
        features = to_dense(sample.features[:, :MAX_TESTED_FEATURES])
        design, residuals = np.column_stack([np.ones(len(sample)), features]), sample.rewards.copy()
        for indices in sample.rows_by_action:
            residuals[indices] -= (
                design[indices] @ np.linalg.lstsq(design[indices], residuals[indices])[0]
            )
    else:
        residuals = sample.rewards - sample.select_logged(predictions)
        residuals = _centre_by_group(sample.actions, residuals[None])[0]
    scores = _centre_by_group(sample.actions, rows) * residuals
    statistic = scores.sum(axis=1) @ np.linalg.lstsq(scores @ scores.T, scores.sum(axis=1))[0]
    critical_value = chdtri(len(rows), THRESHOLDS.false_alarm_rate)
    return bool(statistic / sample.compute_design_effect() > critical_value)


def _centre_by_group(groups: Integers, rows: Floats) -> Floats:
    counts = np.maximum(np.bincount(groups), 1)
    means = np.array([np.bincount(groups, row) / counts for row in rows])
    return rows - means.reshape(len(rows), len(counts))[:, groups]
