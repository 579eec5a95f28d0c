"""The default models' predictions, which every target policy on one log shares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers, split_rows
from balancing.data.encoded_block import EncodedBlock
from balancing.nuisance.base import LearnedMoments, ModelLoss
from balancing.nuisance.precomputed import MarginalPropensities

MAX_STORED_ENTRIES = 20_000_000
MAX_FLOAT32_OFFSET = 100.0  # in standard deviations of the reward
PREDICTED_ENTRIES = 2_000_000  # at a time, of a larger matrix


@dataclass(frozen=True, eq=False)
class StoredPredictions:
    """A context model's float32 (n, K) output, kept for the blocks of a log in memory.

    A matrix above `MAX_STORED_ENTRIES` is instead predicted in parts on each use.
    """

    predict: Callable[[EncodedBlock], Floats]
    is_enabled: bool
    entries: list[tuple[Integers, Integers, Floats]] = field(default_factory=list)

    def iterate_chunks(self, block: EncodedBlock) -> Iterator[tuple[slice, Floats]]:
        """Yield consecutive rows and their predictions, in chunks that fit in the cache."""
        is_large = block.policy.size > MAX_STORED_ENTRIES
        size = max(PREDICTED_ENTRIES // block.action_count if is_large else len(block), 1)
        for start in range(0, len(block), size):
            matrix = (
                self.predict(block.take(slice(start, start + size)))
                if is_large
                else self._get_matrix(block)
            )
            for rows in split_rows(*matrix.shape):
                first = start + rows.start
                yield slice(first, first + len(matrix[rows])), matrix[rows]

    def select_logged(self, block: EncodedBlock) -> Floats:
        """Return each row's prediction at its logged action."""
        values = np.empty(len(block))
        for rows, chunk in self.iterate_chunks(block):
            values[rows] = chunk[np.arange(len(chunk)), block.actions[rows]]
        return values

    def _get_matrix(self, block: EncodedBlock) -> Floats:
        for row_ids, unit_ids, matrix in self.entries:
            if np.array_equal(row_ids, block.row_ids) and np.array_equal(unit_ids, block.unit_ids):
                return matrix
        matrix = self.predict(block)
        if self.is_enabled:
            self.entries.append((block.row_ids, block.unit_ids, matrix))
        return matrix


class PolicyRegression(NamedTuple):
    """Linear regression of the standardised reward on the action's target probability."""

    intercept: float
    slope: float
    residuals: Floats

    @property
    def loss(self) -> float:
        return float(self.residuals.var()) or 1e-12


def fit_policy_regression(sample: EncodedBlock, rewards: Floats) -> PolicyRegression:
    probabilities = sample.select_logged(sample.policy).astype(np.float32)
    centred = probabilities - (mean := float(probabilities.mean()))
    slope = float(centred @ rewards / (centred @ centred + 1e-6 * len(centred)))
    return PolicyRegression(-slope * mean, slope, rewards - slope * centred)


@dataclass(frozen=True, eq=False)
class DefaultRewardModel:
    """The stack's prediction in the reward's units, added to any regression on π."""

    stored: StoredPredictions
    policy_regression: PolicyRegression | None
    reward_mean: float
    reward_scale: float
    reward_range: tuple[float, float]
    losses: list[ModelLoss]
    learned_moments: LearnedMoments | None

    def predict_rewards(self, block: EncodedBlock) -> Floats:
        # The stack computes in float32, which is enough to store unless the mean dominates.
        is_centred = abs(self.reward_mean) <= MAX_FLOAT32_OFFSET * self.reward_scale
        is_compact = is_centred and block.policy.size > MAX_STORED_ENTRIES
        rewards = np.empty(block.policy.shape, np.float32 if is_compact else float)
        for rows, predictions in self.stored.iterate_chunks(block):
            chunk = rewards[rows]
            chunk[:] = predictions
            if (line := self.policy_regression) is not None:
                chunk *= line.loss**0.5  # the stack predicts its residuals at unit variance
                chunk += line.intercept + line.slope * block.policy[rows]
            chunk *= self.reward_scale
            chunk += self.reward_mean
            chunk.clip(*self.reward_range, out=chunk)
        return rewards


@dataclass(frozen=True, eq=False)
class DefaultPropensityModel:
    """The blend's propensities, shrunk towards the actions' shares."""

    stored: StoredPredictions
    marginal: MarginalPropensities

    def predict_propensities(self, block: EncodedBlock) -> Floats:
        return self.marginal.shrink(block, self.stored.select_logged(block))
