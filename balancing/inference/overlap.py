"""The overlap check: target-policy probability where the logging policy never took the action.

Balance cannot detect this, since weights can match a region's means with rows outside it. The
check reads the log and any known propensities, so it is the same for every estimator.
"""

from dataclasses import replace

import numpy as np

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.inference.thresholds import THRESHOLDS
from balancing.nuisance.base import NuisancePredictions, PropensitySample, select_eligible_rows
from balancing.nuisance.loggers import predict_logged_propensities


def get_known_propensities(data: EvaluationData, predictions: NuisancePredictions) -> Floats | None:
    """Return the sample's propensities, if they were passed as an array or logged."""
    is_known = predictions.has_known_propensities
    return predictions.sample.propensities if is_known else predict_logged_propensities(data)


def compute_non_overlap(data: EvaluationData, predictions: NuisancePredictions) -> Floats:
    """Return, by action, the target policy's probability in regions without overlap."""
    probabilities = np.zeros(len(data.action_space))
    if (propensities := get_known_propensities(data, predictions)) is not None:
        probabilities[:] = _compute_ratio_shortfall(data.sample, propensities)
    if (sample := predictions.propensity_sample) is not None:
        from_model = _find_empty_regions(data, sample)
        probabilities[sample.actions] = np.maximum(probabilities[sample.actions], from_model)
    return probabilities * (probabilities.sum() > THRESHOLDS.min_non_overlap)


def _compute_ratio_shortfall(sample: EncodedBlock, propensities: Floats) -> Floats:
    """With overlap, the mean of π/p over an action's rows equals its target share."""
    ratios = sample.select_logged(sample.policy) / np.maximum(propensities, 1e-100)
    sums, squares = sample.sum_by_action(ratios), sample.sum_by_action(ratios**2)
    variances = sample.compute_design_effect() * ((squares - sums**2 / len(sample)).clip(0) + 1)
    shortfall = (
        np.ones(len(sample)) @ sample.policy - sums - THRESHOLDS.shortfall_z * np.sqrt(variances)
    )
    return shortfall.clip(0) / len(sample)


def _find_empty_regions(data: EvaluationData, sample: PropensitySample) -> Floats:
    """Order eligible rows by estimated propensity; find the longest start without the action."""
    # Shuffling breaks ties between estimates, which in a sorted log would follow the action.
    shuffle = np.random.default_rng(0).permutation(len(sample.indices))
    # Only these columns are read, so the wide ones are not copied.
    full, indices = data.sample, sample.indices[shuffle]
    columns = {"policy": full.policy[:, sample.actions], "features": full.features[:, :0]}
    block, probabilities = replace(full, contexts=None, **columns).take(indices), []
    design_effect = block.compute_design_effect()
    for column, action in enumerate(sample.actions):
        estimates = sample.propensities[shuffle, column]
        eligible = np.arange(len(block))[select_eligible_rows(block, action)]
        order, share = eligible[np.argsort(estimates[eligible])], data.logged_shares[action]
        if block.available is not None:  # the share among the eligible rows
            share = np.sum(block.actions == action) / max(len(order), 1)
        policy, estimates = block.policy[order, column], estimates[order]
        sizes, logged_counts = policy.cumsum(), (policy * (block.actions[order] == action)).cumsum()
        is_empty = logged_counts <= 1 + THRESHOLDS.region_logged_rate * share * sizes
        min_count = THRESHOLDS.min_region_expected_count * design_effect
        is_large = np.arange(1, len(order) + 1) * share >= min_count
        # An empty start can be chance, unless it ends at a fixed estimate or the model expects
        # many rows in it, as it does where it blurs a sharp edge.
        is_candidate = (
            policy * estimates
        ).cumsum() >= THRESHOLDS.min_modelled_count * design_effect
        ends = np.searchsorted(estimates, share * np.array(THRESHOLDS.region_propensities))
        is_candidate[ends[ends > 0] - 1] = True
        is_region = is_candidate & is_empty & is_large & (sizes >= THRESHOLDS.min_region_rows)
        probabilities.append(sizes[is_region].max(initial=0) / len(block))
    return np.array(probabilities)
