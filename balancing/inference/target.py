"""`Target`: what an estimator's weights must represent, and the view of the data that holds it.

Binding a target, or selecting a segment, reuses the fitted models.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from balancing._arrays import Floats
from balancing.data.encoded_block import EncodedBlock, take_rows
from balancing.data.evaluation import EvaluationData, rescale_policy, sum_target_policy
from balancing.data.log_block import SEGMENTS, LogBlock
from balancing.errors import InputError
from balancing.nuisance.base import NuisancePredictions, Predictions, PropensitySample

MAX_UNEVALUABLE_PROBABILITY = 0.05  # it is redistributed, and widens the interval

type View = tuple[EvaluationData, NuisancePredictions]


@dataclass(frozen=True)
class Target:
    """A non-negative measure on (context, action): a policy on a population.

    Row i has the mass hᵢ·π(k|xᵢ) on action k, where the population weight h has a mean of 1. The
    base weights need the measure's density, in which h is replaced by E[h | context]. Stage 2
    predicts both.

    Attributes
    ----------
    policy : callable, optional
        Maps a block to its (n, K) probabilities π. By default it is the data's.
    """

    policy: Callable[[EncodedBlock], Floats] | None = None

    @classmethod
    def from_action(cls, action: int) -> Target:
        """Return the target that always takes the action at index `action`."""
        return cls(partial(_repeat_action, action))

    def bind(self, data: EvaluationData, predictions: NuisancePredictions) -> View:
        """Return the data with this policy on the population of `predictions`."""
        if predictions.sample.population is not None:
            scale = partial(_scale_population, 1 / _measure_population(data, predictions))
            scaled, sample = predictions.blocks.map(scale), scale(predictions.sample)
            predictions = replace(predictions, blocks=scaled, sample=sample)
        elif self.policy is None:
            return data, predictions
        apply = partial(self._apply, data.log.labels, len(predictions.group) == 1)
        blocks = data.blocks.map(apply, predictions.blocks)
        data = replace(data, blocks=blocks, sample=apply(data.sample, predictions.sample))
        if self.policy is not None:
            data = replace(data, unlogged_probability=0.0)
        return _summarise_target(data), predictions

    def _apply(
        self, labels: list, is_group: bool, block: EncodedBlock, predictions: Predictions
    ) -> EncodedBlock:
        block = replace(block, population=predictions.population, is_group=is_group)
        if self.policy is not None:
            unlogged = None if block.unlogged_policy is None else 0 * block.unlogged_policy
            block = replace(block, policy=self.policy(block), unlogged_policy=unlogged)
        if block.available is not None and (masses := block.masses * ~block.available).any():
            raise InputError(
                f"available excludes {labels[masses.max(axis=0).argmax()]!r} on rows whose reward "
                "under it is required. Restrict the log to the rows that allow it."
            )
        return block


def _measure_population(data: EvaluationData, predictions: NuisancePredictions) -> float:
    """Return the mean of h. That of one action's rows is known without a pass."""
    if len(predictions.group) == 1:
        if not (share := data.logged_shares[predictions.group[0]]):
            raise InputError(
                f"No row with weight logged {data.log.labels[predictions.group[0]]!r}."
            )
        return share
    if not (total := data.blocks.sum(_sum_population, predictions.blocks)):
        raise InputError("No row could have taken both actions, so they have no overlap.")
    return total / data.total_weight


def _sum_population(block: EncodedBlock, predictions: Predictions) -> float:
    assert predictions.population is not None
    return float(block.row_weights @ predictions.population)


def _repeat_action(action: int, block: EncodedBlock) -> Floats:
    return np.tile(np.eye(1, block.action_count, action), (len(block), 1))


def _scale_population(factor: float, predictions: Predictions) -> Predictions:
    scaled = (None if each is None else factor * each for each in predictions[2:])
    return Predictions(*predictions[:2], *scaled)


def select_segment(data: EvaluationData, predictions: NuisancePredictions, segment: int) -> View:
    """Return the rows of one segment. Raises `InputError` if they cannot identify the value."""
    log = data.log.select_rows(data.log.blocks.map(partial(_is_in_segment, segment)), True)
    select = partial(_select_encoded, segment, log.weight_factor / data.log.weight_factor)
    if len(sample := select(data.sample)) < 2:
        raise InputError("It has fewer than 2 rows in the models' sample. Merge it with another.")
    overlap_input = predictions.propensity_sample
    if overlap_input is not None:
        is_member = np.asarray(data.sample.segments == segment)
        indices, actions, propensities = overlap_input
        is_kept, new_indices = is_member[indices], is_member.cumsum() - 1
        overlap_input = PropensitySample(
            new_indices[indices[is_kept]], actions, propensities[is_kept]
        )
    predictions = replace(
        predictions,
        blocks=data.blocks.map(partial(_select_predictions, segment), predictions.blocks),
        sample=_select_predictions(segment, data.sample, predictions.sample),
        propensity_sample=overlap_input if overlap_input and overlap_input.indices.size else None,
    )
    data = replace(data, log=log, blocks=data.blocks.map(select), sample=sample)
    return _summarise_target(data), predictions


def _is_in_segment(segment: int, block: LogBlock) -> np.ndarray:
    return block.columns[SEGMENTS] == segment


def _select_encoded(segment: int, weight_factor: float, block: EncodedBlock) -> EncodedBlock:
    block = block.take(np.flatnonzero(block.segments == segment))
    if block.sample_weights is None:
        return block
    return replace(block, sample_weights=weight_factor * block.sample_weights)


def _select_predictions(segment: int, block: EncodedBlock, predictions: Predictions) -> Predictions:
    return Predictions(*(take_rows(each, block.segments == segment) for each in predictions))


def _sum_target(block: EncodedBlock) -> tuple[Floats, Floats, float]:
    return *sum_target_policy(block), float(block.population_weights @ block.rewards)


def _summarise_target(data: EvaluationData) -> EvaluationData:
    sums, eligible_counts, reward_sum = data.blocks.sum(_sum_target)
    shares = sums / data.total_weight
    data = replace(
        data,
        target_shares=shares[: len(eligible_counts)],
        eligible_counts=eligible_counts,
        logged_value=reward_sum / data.total_weight,
    )
    if data.pooled_actions is not None:
        return replace(data, pooled_actions=replace(data.pooled_actions, target_shares=shares))
    if not (probability := float(shares @ (eligible_counts == 0))):
        return data
    if probability > MAX_UNEVALUABLE_PROBABILITY:
        label = data.log.labels[int(np.argmax(shares * (eligible_counts == 0)))]
        raise InputError(
            f"The action {label!r} was never logged where the policy takes it, so the value is not "
            "identified. Restrict the policy, or log that action."
        )
    factors = (eligible_counts > 0) / (1 - probability)
    return replace(
        data,
        blocks=data.blocks.map(partial(rescale_policy, factors)),
        sample=rescale_policy(factors, data.sample),
        target_shares=shares * factors,
        unlogged_probability=data.unlogged_probability + probability,
    )
