"""Stage 4 of `evaluate`: the balance and the effective sample sizes of each target's weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats
from balancing.inference import findings
from balancing.inference.findings import MIN_REPORTED_SHARE, THRESHOLDS, Finding
from balancing.inference.overlap import get_known_propensities
from balancing.inference.validity import assess_log
from balancing.inference.weighting import Weighting
from balancing.nuisance.base import MIN_RELATIVE_PROPENSITY


class ActionDiagnostics(NamedTuple):
    """The first axis is the action."""

    target_shares: Floats
    effective_sizes: Floats
    # (K, features) standardised mean differences between an action's rows and its target.
    imbalance_before: Floats
    imbalance_after: Floats


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """How well weights represent their targets. Overlap is a property of each `Score`."""

    effective_size: float
    actions: ActionDiagnostics
    validity: list[Finding]  # the findings on the log itself, which hold for its segments too
    findings: list[Finding]


def compute_diagnostics(
    weightings: Sequence[Weighting], validity: list[Finding] | None = None
) -> Diagnostics:
    """Assess the weights of a policy, or of both sides of an effect."""
    solved = [each for each in weightings if not each.is_observed]
    weight_sum = sum(each.sums.total.weight_sums.sum() for each in solved)
    squares = sum(each.sums.total.squared_weight_sums.sum() for each in solved)
    with np.errstate(invalid="ignore", divide="ignore"):  # NaN for an action without weight
        effective_size = float(weight_sum**2 / squares)
        sides = [_measure_actions(each) for each in weightings]
    # Each action is described by the target that takes it.
    indices = np.argmax([side.target_shares for side in sides], axis=0)
    columns = (
        np.array(each)[indices, np.arange(len(indices))] for each in zip(*sides, strict=True)
    )
    shares = np.mean([each.data.target_shares for each in solved], axis=0)
    actions = ActionDiagnostics(*columns)._replace(target_shares=shares)
    validity = assess_log(solved[0]) if validity is None else validity
    results = [each for pair in zip(weightings, sides, strict=True) for each in _assess(*pair)]
    if effective_size < THRESHOLDS.min_effective_size:
        results.append(findings.describe_small_sample(effective_size))
    if (metric := solved[0].data.log.metric).cap is not None:
        results.append(findings.describe_cap(metric.name, *metric.cap))
    return Diagnostics(effective_size, actions, validity, [*dict.fromkeys(results), *validity])


def _measure_actions(weighting: Weighting) -> ActionDiagnostics:
    data, sums = weighting.data, weighting.sums.total
    shares, is_pooled = data.target_shares, data.pooled_actions is not None

    def compute_means(feature_sums: Floats, totals: Floats) -> Floats:
        if is_pooled:  # one program has all the rows
            return np.tile(feature_sums.sum(axis=0) / totals.sum(), (len(totals), 1))
        return feature_sums / totals[:, None]

    targets = compute_means(sums.target_feature_sums, shares * data.total_weight)
    before = compute_means(sums.logged_feature_sums, data.action_space.weight_sums) - targets
    after = compute_means(sums.weighted_feature_sums, sums.weight_sums) - targets
    sizes = np.where(shares > 0, sums.weight_sums**2 / sums.squared_weight_sums, 0.0)
    sizes = np.nan_to_num(sizes) if is_pooled else sizes
    return ActionDiagnostics(
        shares, sizes, before / data.feature_scales, after / data.feature_scales
    )


def _assess(weighting: Weighting, actions: ActionDiagnostics) -> Iterator[Finding]:
    data, predictions, clusters = (
        weighting.data,
        weighting.predictions,
        weighting.sums.total.cluster_sums,
    )
    if data.pooled_actions is None or weighting.is_observed:
        yield from findings.describe_weak_actions(list(_find_weak_actions(weighting, actions)))
    else:
        yield from _assess_pooled_actions(weighting)
    if clusters is not None and clusters.max_cluster_share > THRESHOLDS.max_cluster_share:
        yield findings.describe_dominant_cluster(clusters.max_cluster_share)
    if weighting.is_observed:
        return
    if data.unlogged_probability > 1e-6:
        yield findings.describe_unlogged_actions(data.unlogged_probability)
    certificates = weighting.outcome.certificates
    if uncertified := [k for k, (_, each) in certificates.items() if not each.optimal]:
        yield findings.describe_uncertified_weights([data.program_labels[k] for k in uncertified])
    fraction, propensities = (
        weighting.settings.get("clipped_share", 0.0),
        predictions.sample.propensities,
    )
    if propensities is not None and not predictions.has_known_propensities:
        floors = MIN_RELATIVE_PROPENSITY * data.logged_shares[data.sample.actions]
        fraction = max(fraction, float(np.mean(propensities <= floors)))
    if fraction:
        yield findings.describe_clipping(fraction)


def _find_weak_actions(
    weighting: Weighting, actions: ActionDiagnostics
) -> Iterator[findings.WeakAction]:
    data, has_model = weighting.data, weighting.model_value is not None
    limit = THRESHOLDS.max_imbalance_with_model if has_model else THRESHOLDS.max_imbalance
    shares, sizes, imbalance = (
        data.target_shares,
        actions.effective_sizes,
        abs(actions.imbalance_after),
    )
    if data.standardised:
        # One row of a rare level gives a small group a large standardised difference.
        imbalance = imbalance * np.minimum(1, 2 * data.feature_scales)
    for k in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > MIN_REPORTED_SHARE)]:
        if sizes[k] < THRESHOLDS.min_action_effective_size:
            row_count = int(data.action_space.decision_counts[k])
            cause = f"its effective sample size is {sizes[k]:.1f} ({row_count:,} rows)"
        elif imbalance[k].max(initial=0) > limit + 3 / np.sqrt(sizes[k]):
            name = data.feature_names[int(imbalance[k].argmax())]
            cause = (
                f"after weighting, the standardised mean difference of {name!r} is "
                f"{imbalance[k].max():.1f}"
            )
        else:
            continue
        yield findings.WeakAction(data.log.labels[k], shares[k], cause)


def _assess_pooled_actions(weighting: Weighting) -> Iterator[Finding]:
    """The interval of pooled actions rests on the rows that agree with the policy."""
    data, predictions = weighting.data, weighting.predictions.sample
    assert data.pooled_actions is not None
    if probability := data.pooled_actions.extrapolated_probability:
        yield findings.describe_extrapolation(data.pooled_actions.unlogged_labels, probability)
    propensities = get_known_propensities(weighting)
    if propensities is None and (propensities := predictions.propensities) is None:
        propensities = data.logged_shares[data.sample.actions]
    ratios = predictions._replace(propensities=propensities).compute_ratios(data.sample)
    size = float(ratios.sum() ** 2 / max(ratios @ ratios, 1e-300))
    size *= max(float(data.action_space.effective_counts.sum()) / len(data.sample), 1.0)
    if size < THRESHOLDS.min_agreeing_size:
        yield findings.describe_few_agreeing_rows(size)
