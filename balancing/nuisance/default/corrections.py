"""Corrections of the context models by the target policy, which can know what they do not.

A classifier's probabilities predict its reward, and a new policy often resembles the logging
policy. Each correction has a few coefficients, so that many policies can share the context models.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers, split_rows
from balancing._formulas import apply_softmax, compute_kept_fraction, solve_ridge
from balancing.data.encoded_block import EncodedBlock, take_rows
from balancing.nuisance.base import LearnedMoments, ModelLoss
from balancing.nuisance.default.terms.regression import subsample_indices
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING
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
        chunks = self.iterate_chunks(block)
        return np.concatenate(
            [chunk[np.arange(len(chunk)), block.actions[rows]] for rows, chunk in chunks]
        )

    def select_rows(self, block: EncodedBlock, indices: Integers) -> Floats:
        if block.policy.size > MAX_STORED_ENTRIES:
            return self.predict(block.take(indices))
        return self._get_matrix(block)[indices]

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

    @property
    def coefficients(self) -> Floats:
        """For `CorrectedRewards`, whose stack predicts the residuals at unit variance."""
        return np.array([self.loss**0.5 - 1, self.slope, 0, 0, 0, self.intercept], np.float32)


def fit_policy_regression(sample: EncodedBlock, rewards: Floats) -> PolicyRegression:
    probabilities = sample.select_logged(sample.policy).astype(np.float32)
    centred = probabilities - (mean := float(probabilities.mean()))
    slope = float(centred @ rewards / (centred @ centred + 1e-6 * len(centred)))
    return PolicyRegression(-slope * mean, slope, rewards - slope * centred)


def _build_reward_inputs(predictions: Floats, policy: Floats) -> list[Floats]:
    policy = policy.astype(np.float32)
    return [predictions, policy, np.sqrt(policy), policy * policy, predictions * policy]


@dataclass(frozen=True, eq=False)
class CorrectedRewards:
    """The stack's prediction q, plus a regression of its residuals on functions of q and π."""

    stored: StoredPredictions
    coefficients: Floats | None  # of `_build_reward_inputs`, then the intercept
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
            if self.coefficients is not None:
                inputs = _build_reward_inputs(predictions, block.policy[rows])
                chunk += sum(map(np.multiply, self.coefficients, [*inputs, 1], strict=True))
            chunk *= self.reward_scale
            chunk += self.reward_mean
            chunk.clip(*self.reward_range, out=chunk)
        return rewards


def fit_reward_correction(sample: EncodedBlock, fits: Floats, rewards: Floats) -> Floats | None:
    """Return the coefficients, or None without evidence for them.

    `fits` is the held-out prediction at the logged action. It and `rewards` are standardised.
    """
    policy = sample.select_logged(sample.policy)
    inputs = np.array(_build_reward_inputs(fits, policy), float)
    residuals = (rewards - fits).astype(float)
    means, scales = inputs.mean(axis=1), inputs.std(axis=1) + 1e-3
    inputs = (inputs - means[:, None]) / scales[:, None]
    slopes = solve_ridge(inputs @ inputs.T, inputs @ residuals, TUNING.correction_ridge)
    changes = slopes @ inputs
    # The Wald statistic of the fitted direction, robust to heteroskedasticity and clustering.
    noise = np.sum((changes * (residuals - changes)) ** 2) * sample.compute_design_effect()
    threshold = TUNING.correction_threshold * noise
    if not (kept := compute_kept_fraction((changes @ changes) ** 2 - threshold, threshold)):
        return None
    slopes, offset = kept * slopes / scales, kept * residuals.mean()
    return np.append(slopes, offset - slopes @ means).astype(np.float32)


def _build_propensity_inputs(propensities: Floats, policy: Floats) -> Floats:
    floor, policy = TUNING.log_policy_floor / policy.shape[1], policy.astype(np.float32)
    return np.array([np.log(propensities + 1e-9), np.log(policy + floor), policy])


def _compute_probabilities(
    coefficients: Floats, inputs: Floats, available: np.ndarray | None
) -> Floats:
    return apply_softmax(np.tensordot(coefficients.astype(np.float32), inputs, 1), available)


@dataclass(frozen=True, eq=False)
class CorrectedPropensities:
    """A conditional logit on log p, log π and π, shrunk towards the actions' shares."""

    stored: StoredPredictions
    coefficients: Floats | None
    marginal: MarginalPropensities

    def predict_propensities(self, block: EncodedBlock) -> Floats:
        propensities = np.empty(len(block))
        for rows, chunk in self.stored.iterate_chunks(block):
            if self.coefficients is not None:
                inputs = _build_propensity_inputs(chunk, block.policy[rows])
                available = take_rows(block.available, rows)
                chunk = _compute_probabilities(self.coefficients, inputs, available)
            propensities[rows] = chunk[np.arange(len(chunk)), block.actions[rows]]
        shares = self.marginal.predict_propensities(block)
        return propensities + TUNING.propensity_shrinkage * (shares - propensities)


def fit_propensity_correction(sample: EncodedBlock, stored: StoredPredictions) -> Floats | None:
    """Return the coefficients by Newton's method, or None without evidence for them."""
    rows = subsample_indices(len(sample), TUNING.correction_entries // sample.action_count)
    inputs = _build_propensity_inputs(stored.select_rows(sample, rows), sample.policy[rows])
    available, logged = (
        take_rows(sample.available, rows),
        (np.arange(len(rows)), sample.actions[rows]),
    )
    start, totals = np.array([1.0, 0, 0]), inputs[:, *logged].sum(axis=1, dtype=float)
    coefficients, flat, evidence = start, inputs.reshape(3, -1), 0.0
    for iteration in range(TUNING.correction_iterations):
        weighted = inputs * _compute_probabilities(coefficients, inputs, available)
        means = np.einsum("jik->ji", weighted)
        hessian = weighted.reshape(3, -1) @ flat.T - means @ means.T
        gradient = totals - means.sum(axis=1, dtype=float) - (coefficients - start)
        step = solve_ridge(hessian, gradient, 1.0)
        if not iteration:  # the score test
            evidence = float(step @ gradient) / sample.compute_design_effect()
        if evidence <= TUNING.correction_threshold:
            return None
        coefficients = coefficients + step / max(1.0, 2 * float(np.abs(step).max()))
        if step @ gradient < 0.5:
            break
    threshold = TUNING.correction_threshold
    return start + compute_kept_fraction(evidence - threshold, threshold) * (coefficients - start)
