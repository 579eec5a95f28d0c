"""Stage 4 of `evaluate`: balance, effective sample sizes, overlap, and the support verdict."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from balancing._arrays import Floats
from balancing.data.evaluation import EvaluationData
from balancing.inference import findings
from balancing.inference.bias import BiasBound, compute_bias_bound
from balancing.inference.output import EstimatorOutput, Totals
from balancing.inference.overlap import compute_non_overlap, get_known_propensities
from balancing.inference.shared_support import assess_shared_support, compute_pooled_imbalance
from balancing.inference.thresholds import THRESHOLDS
from balancing.inference.validity import find_drift, find_invalid_propensities, find_reward_leak
from balancing.nuisance.base import MIN_RELATIVE_PROPENSITY, NuisancePredictions

MIN_REPORTED_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """How well the log supports an estimate."""

    effective_size: float
    action_effective_sizes: Floats
    # (K, features) standardised mean differences between an action's rows and its target.
    imbalance_before: Floats
    imbalance_after: Floats
    unidentified_probability: float  # on unlogged actions and in regions without overlap
    bias_bound: BiasBound
    validity: list[findings.Finding]  # the findings on the log itself, which its segments share
    findings: list[findings.Finding]

    @property
    def supported(self) -> bool:
        return not any(finding.is_disqualifying for finding in self.findings)


def compute_diagnostics(
    data: EvaluationData,
    predictions: NuisancePredictions,
    output: EstimatorOutput,
    validity: list[findings.Finding] | None = None,
) -> Diagnostics:
    """Assess the estimator's weights and the overlap. This makes no pass over the log."""
    totals, is_shared = output.totals, data.shared_actions is not None
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN for an action without weight
        effective_sizes = totals.weight_sums**2 / totals.squared_weight_sums
        effective_size = float(totals.weight_sums.sum() ** 2 / totals.squared_weight_sums.sum())
        before, after = (compute_pooled_imbalance if is_shared else _compute_imbalance)(
            data, totals
        )
    effective_sizes = np.where(data.target_shares > 0, effective_sizes, 0.0)
    if is_shared:
        effective_sizes = np.nan_to_num(effective_sizes)
        unidentified, support = assess_shared_support(data, predictions)
    else:
        unidentified, support = _assess_actions(data, predictions, output, effective_sizes, after)
    if validity is None:
        validity = list(filter(None, _test_validity(data, predictions)))
    return Diagnostics(
        effective_size,
        effective_sizes,
        before,
        after,
        data.unlogged_probability + unidentified,
        compute_bias_bound(data, predictions, output),
        validity,
        [
            *support,
            *validity,
            *_find_log_conditions(data, output, effective_size),
            *_find_clipping(data, predictions, output),
        ],
    )


def _assess_actions(
    data: EvaluationData,
    predictions: NuisancePredictions,
    output: EstimatorOutput,
    effective_sizes: Floats,
    imbalance: Floats,
) -> tuple[float, list[findings.Finding]]:
    """Return the target probability without overlap, and the finding of the weak actions."""
    non_overlap, has_model = compute_non_overlap(data, predictions), output.model_value is not None
    limit = THRESHOLDS.max_imbalance_with_model if has_model else THRESHOLDS.max_imbalance
    weak_actions = list(_find_weak_actions(data, non_overlap, effective_sizes, imbalance, limit))
    weak_share = sum(action.target_share for action in weak_actions)
    is_disqualifying = bool(weak_share > THRESHOLDS.max_weak_share or non_overlap.any())
    return float(non_overlap.sum()), [findings.WeakActions(weak_actions, is_disqualifying)]


def _test_validity(
    data: EvaluationData, predictions: NuisancePredictions
) -> Iterator[findings.Finding | None]:
    yield find_reward_leak(data)
    if (propensities := get_known_propensities(data, predictions)) is not None:
        yield find_invalid_propensities(data, propensities)
    if not predictions.has_known_propensities:  # known ones account for time as well
        yield find_drift(data.sample, predictions.sample.rewards)


def _find_clipping(
    data: EvaluationData, predictions: NuisancePredictions, output: EstimatorOutput
) -> Iterator[findings.Finding]:
    share, propensities = output.settings.get("clipped_share", 0.0), predictions.sample.propensities
    if propensities is not None and not predictions.has_known_propensities:
        floors = MIN_RELATIVE_PROPENSITY * data.logged_shares[data.sample.actions]
        share = max(share, float(np.mean(propensities <= floors)))
    if share:
        yield findings.ClippedRatios(share)


def _compute_imbalance(data: EvaluationData, totals: Totals) -> tuple[Floats, Floats]:
    targets = totals.target_feature_sums / (data.target_shares[:, None] * data.total_weight)
    before = totals.logged_feature_sums / data.action_space.weight_sums[:, None]
    after = totals.weighted_feature_sums / totals.weight_sums[:, None]
    return (before - targets) / data.feature_scales, (after - targets) / data.feature_scales


def _find_weak_actions(
    data: EvaluationData,
    non_overlap: Floats,
    effective_sizes: Floats,
    imbalance: Floats,
    max_imbalance: float,
) -> Iterator[findings.WeakAction]:
    shares, imbalance = data.target_shares, np.abs(imbalance)
    if data.standardised:
        # One row of a rare level gives a small group a large standardised difference.
        imbalance = imbalance * np.minimum(1, 2 * data.feature_scales)
    cause: findings.NonOverlap | findings.SmallActionSample | findings.RemainingImbalance
    for k in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > MIN_REPORTED_SHARE)]:
        if non_overlap[k] > MIN_REPORTED_SHARE:
            cause = findings.NonOverlap(non_overlap[k])
        elif effective_sizes[k] < THRESHOLDS.min_action_effective_size:
            row_count = int(data.action_space.decision_counts[k])
            cause = findings.SmallActionSample(effective_sizes[k], row_count)
        elif imbalance[k].max(initial=0) > max_imbalance + 3 / np.sqrt(effective_sizes[k]):
            name = data.feature_names[int(imbalance[k].argmax())]
            cause = findings.RemainingImbalance(name, imbalance[k].max())
        else:
            continue
        yield findings.WeakAction(data.log.labels[k], shares[k], cause)


def _find_log_conditions(
    data: EvaluationData, output: EstimatorOutput, effective_size: float
) -> Iterator[findings.Finding]:
    if effective_size < THRESHOLDS.min_effective_size:
        yield findings.SmallSample(effective_size, THRESHOLDS.min_effective_size)
    if (share := output.totals.influence.max_cluster_share) > THRESHOLDS.max_cluster_share:
        yield findings.DominantCluster(share)
    if data.has_duplicates:
        yield findings.DuplicatedRows()
    if data.is_in_sample:
        yield findings.InSamplePolicy()
    if data.unlogged_probability > 1e-6:
        yield findings.UnloggedActions(data.unlogged_probability)
    uncertified = [k for k, (_, proof) in output.certificates.items() if not proof.optimal]
    if uncertified:
        yield findings.UncertifiedWeights([data.program_labels[k] for k in uncertified])
