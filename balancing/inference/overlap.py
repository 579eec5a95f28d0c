"""The overlap check: the mass of an estimand where the logging policy never took the action.

Balance cannot detect this, since weights can match a region's means with rows outside it. The
check reads the log and any known propensities, so it is the same for every estimator. In a
contrast, the mass that its targets have in common cancels, and the rest is judged by itself.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc

from balancing._arrays import Floats, sum_trees
from balancing.data.coverage import MIN_SHORTFALL, SHORTFALL_Z, bound_shortfall
from balancing.data.encoded_block import EncodedBlock
from balancing.inference import findings
from balancing.inference.findings import THRESHOLDS, Finding
from balancing.inference.target import MAX_UNEVALUABLE_PROBABILITY
from balancing.inference.weighting import Weighting
from balancing.nuisance.base import PropensitySample


class Overlap(NamedTuple):
    unidentified_mass: float  # on unlogged actions and in regions without overlap
    findings: list[Finding]


def get_known_propensities(weighting: Weighting) -> Floats | None:
    """Return the sample's propensities, if they were passed as an array or logged."""
    predictions = weighting.predictions
    is_known = predictions.has_known_propensities
    return predictions.sample.propensities if is_known else weighting.data.sample.propensities


def assess_overlap(parts: Mapping[Weighting, float]) -> Overlap:
    """Assess the positive and the negative part of a linear combination of targets."""
    estimated = {each: c for each, c in parts.items() if c and not each.is_observed}
    if not estimated:
        return Overlap(0.0, [])
    logged_coefficient = sum(c for each, c in parts.items() if each.is_observed)
    mass = sum(abs(c) * each.data.extrapolated_probability for each, c in estimated.items())
    first, *others = estimated
    for reweighting in filter(None, (first.data.log.missing, first.data.log.population)):
        mass += reweighting.uncovered_share * sum(map(abs, parts.values()))
    policy = first.data.sample.policy
    if others or estimated[first] != 1:  # otherwise a copy would double the memory
        policy = sum_trees(c * each.data.sample.policy for each, c in estimated.items())
    results: list[Finding] = []
    # Each target has moved its mass on actions without an eligible row to its other actions.
    moved = abs(sum(c * each.data.unlogged_probability for each, c in estimated.items()))
    for sign in sorted({np.sign(c) for c in estimated.values()}, reverse=True):
        side = policy if policy is first.data.sample.policy else np.maximum(sign * policy, 0)
        # The logging policy's mass is observed, and cancels that of a target which agrees with it.
        sample = replace(first.data.sample, policy=side)
        cancelled = np.minimum(sample.select_logged(side), max(-sign * logged_coefficient, 0.0))
        total = sample.population_weights @ (side.sum(axis=1) - cancelled) / len(sample)
        masses = _measure_non_overlap(sample, estimated)
        if first.data.has_complete_sample and not sample.select_logged(side).any():
            masses = sample.population_weights @ side / len(sample)  # no row took these actions
        if moved > MAX_UNEVALUABLE_PROBABILITY * (total + moved) and not results:
            results += findings.describe_non_overlap({None: moved / (total + moved)}, True)
        if masses.sum() > MIN_SHORTFALL * total > 0:
            mass += float(masses.sum())
            labels = [None] if len(masses) < sample.action_count else first.data.log.labels
            fractions = dict(zip(labels, np.minimum(masses / total, 1).tolist(), strict=True))
            results += findings.describe_non_overlap(fractions, total < 0.99)
    return Overlap(float(mass), results)


def _measure_non_overlap(sample: EncodedBlock, parts: Mapping[Weighting, float]) -> Floats:
    """Return the mass of `sample.policy` without overlap: by action, or one sum if pooled."""
    first = next(iter(parts))
    predictions, propensities = first.predictions.sample, get_known_propensities(first)
    has_density = sample.population is None or predictions.memberships is not None
    densities = predictions.apply_memberships(sample.policy)
    if first.data.pooled_actions is not None:  # no single action has enough rows to show a region
        if propensities is None and (propensities := predictions.propensities) is None:
            propensities = first.data.logged_shares[sample.actions]
        return np.array([_bound_pooled_shortfall(sample, densities, propensities) * has_density])
    masses: Floats = np.zeros(sample.action_count)
    if propensities is not None and has_density:
        masses = bound_shortfall(sample, densities, propensities)
    for each in dict.fromkeys(weighting.predictions for weighting in parts):
        if (modelled := each.propensity_sample) is not None:
            regions = _find_empty_regions(sample, modelled, first.data.logged_shares)
            masses[modelled.actions] = np.maximum(masses[modelled.actions], regions)
    return masses


def _bound_pooled_shortfall(sample: EncodedBlock, densities: Floats, propensities: Floats) -> float:
    inverses = 1 / np.maximum(propensities, 1e-100)
    ratios = sample.select_logged(densities) * inverses
    # Few rows have a large ratio, so their sample variance is small whenever their sum is. The
    # second bound is the variance that overlap would give at a typical propensity.
    typical = np.median(inverses) * np.vdot(densities, densities) / len(sample)
    variance = (
        max(float(ratios.var()), float(typical)) * sample.compute_design_effect() / len(sample)
    )
    shortfall = float(densities.sum() / len(sample) - ratios.mean())
    return max(shortfall - SHORTFALL_Z * variance**0.5, 0.0)


def _find_empty_regions(full: EncodedBlock, modelled: PropensitySample, shares: Floats) -> Floats:
    """Sort eligible rows by estimated propensity; find the longest prefix without the action."""
    # Shuffling breaks ties between estimates, which in a sorted log would follow the action.
    shuffle = np.random.default_rng(0).permutation(len(modelled.indices))
    # Only these columns are read, so the wide ones are not copied.
    columns = {"policy": full.policy[:, modelled.actions], "features": full.features[:, :0]}
    block = replace(full, contexts=None, **columns).take(modelled.indices[shuffle])
    design_effect, row_effect = block.compute_design_effect(), block.compute_row_design_effect()
    masses = []
    for column, action in enumerate(modelled.actions):
        estimates = modelled.propensities[shuffle, column]
        eligible = np.arange(len(block))[block.select_eligible(action)]
        order, share = eligible[np.argsort(estimates[eligible])], shares[action]
        if block.available is not None:  # the share among the eligible rows
            share = np.sum(block.actions == action) / max(len(order), 1)
        policy, estimates = block.policy[order, column], estimates[order]
        sizes, logged_counts = policy.cumsum(), (policy * (block.actions[order] == action)).cumsum()
        is_empty = logged_counts <= 1 + THRESHOLDS.region_logged_rate * share * sizes
        min_count = THRESHOLDS.min_region_expected_count * design_effect
        is_large = np.arange(1, len(order) + 1) * share >= min_count
        # An empty prefix can be chance, unless it ends at a fixed estimate or the model expects
        # many rows in it, as it does where it blurs a sharp edge.
        # The count is Poisson's, in units of a typical row's policy probability.
        means, variances = (policy * estimates).cumsum(), (policy**2 * estimates).cumsum()
        units = row_effect * variances.clip(1e-300) / means.clip(1e-300)
        chances = gammaincc(logged_counts / units + 1, means / units)
        is_candidate = chances < THRESHOLDS.region_false_alarm_rate / len(modelled.actions)
        ends = np.searchsorted(estimates, share * np.array(THRESHOLDS.region_propensities))
        is_candidate[ends[ends > 0] - 1] = True
        is_region = is_candidate & is_empty & is_large & (sizes >= THRESHOLDS.min_region_rows)
        prefix_masses = (policy * block.population_weights[order]).cumsum()
        masses.append(prefix_masses[is_region].max(initial=0) / len(block))
    return np.array(masses)
