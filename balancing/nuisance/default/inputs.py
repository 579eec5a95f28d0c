"""From encoded blocks to the inputs of the default learners."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from balancing._arrays import Floats, Integers, Matrix, to_dense
from balancing.data.encoded_block import EncodedBlock, take_rows
from balancing.data.evaluation import EvaluationData
from balancing.data.statistics import ColumnStatistics
from balancing.nuisance.default.batch import Batch, TrainingSet
from balancing.nuisance.default.ridge import crossfit_ridge, predict_held_out
from balancing.nuisance.default.tuning import MODEL_TUNING as TUNING

BATCH_ROWS = 16_384  # keeps a batch's intermediate arrays in the processor's cache
BATCH_ENTRIES = 1_000_000  # rows × actions


@dataclass(frozen=True, eq=False)
class InputMap:
    """Selects the frequent features, and summarises the others by cross-fitted ridge scores."""

    fold_count: int
    random_state: int
    action_order: Integers  # by first appearance, so that relabelling changes no fit
    direct_features: Integers
    scored_features: Integers
    score_coefficients: Floats  # (folds, scored features, scores)
    policy_inputs: Integers  # the actions whose target probabilities are inputs; usually none
    policy_means: Floats
    compression_scales: Floats | float = 1.0

    def iterate_batches(self, block: EncodedBlock) -> Iterator[tuple[Integers, Batch]]:
        """Yield the indices of some rows of one fold, and those rows' inputs."""
        folds = block.assign_folds(self.fold_count, self.random_state)
        size = min(BATCH_ROWS, BATCH_ENTRIES // block.action_count)
        for fold in range(self.fold_count):
            fold_indices = np.flatnonzero(folds == fold)
            for start in range(0, len(fold_indices), size):
                indices = fold_indices[start : start + size]
                features = block.features[indices]
                arrays = self._transform(
                    features, folds[indices], block.policy[indices[:, None], self.policy_inputs]
                )
                available = self._reorder_mask(take_rows(block.available, indices))
                yield (
                    indices,
                    Batch(features, *arrays, block.action_count, fold, available=available),
                )

    def build_training_set(self, sample: EncodedBlock) -> TrainingSet:
        folds = sample.assign_folds(self.fold_count, self.random_state)
        return TrainingSet(
            sample.features,
            *self._transform(sample.features, folds, sample.policy[:, self.policy_inputs]),
            sample.action_count,
            np.argsort(self.action_order)[sample.actions],
            folds,
            self.fold_count,
            sample.clusters,
            available=self._reorder_mask(sample.available),
        )

    def predict_matrix(self, predict: Callable[[Batch], Floats], block: EncodedBlock) -> Floats:
        """Apply `predict` to every batch, and return a float32 matrix in the log's action order."""
        matrix, order = np.empty(block.policy.shape, np.float32), np.argsort(self.action_order)
        for indices, batch in self.iterate_batches(block):
            matrix[indices] = predict(batch).take(order, axis=1)
        return matrix

    def build_columns(self, block: EncodedBlock) -> Floats:
        """Return `Batch.columns` for all rows of `block`, in order."""
        folds = block.assign_folds(self.fold_count, self.random_state)
        return np.ascontiguousarray(self._build_contexts(block.features, folds).T)

    def _reorder_mask(self, available: np.ndarray | None) -> np.ndarray | None:
        return None if available is None else available[:, self.action_order]

    def _build_contexts(self, features: Matrix, folds: Integers) -> Floats:
        # Rounding to float32 also makes the fits invariant to the contexts' units.
        contexts = to_dense(features[:, self.direct_features]).astype(np.float32)
        if self.scored_features.size:
            scored = features[:, self.scored_features]
            scores = predict_held_out(scored, self.score_coefficients, folds)
            contexts = np.hstack([contexts, scores], dtype=np.float32)
        return contexts

    def _transform(
        self, features: Matrix, folds: Integers, policy: Floats
    ) -> tuple[Floats, Floats]:
        contexts = self._build_contexts(features, folds)
        # The column of zeros keeps the network defined on a log without contexts.
        compressed = np.hstack(
            [contexts, 2 * (policy - self.policy_means), np.zeros((len(folds), 1))],
            dtype=np.float32,
        )
        compressed = np.ascontiguousarray(_apply_arcsinh(compressed) * self.compression_scales)
        return np.ascontiguousarray(contexts.T), compressed


def fit_input_map(
    data: EvaluationData, rewards: Floats | None, random_state: int, uses_policy: bool
) -> tuple[InputMap, TrainingSet]:
    """Fit the map on `data.sample`. With `rewards=None` it does not depend on the rewards."""
    sample = data.sample
    fold_count = TUNING.fold_count
    order, features = data.action_space.appearance_order, sample.features
    density = np.asarray((features != 0).sum(axis=0)).ravel() / len(sample)
    # Sorting by a checksum of the values makes every fit invariant to the column order.
    checksums = np.sin(np.arange(1, len(sample) + 1)) @ features
    ranked = np.lexsort((checksums, -density.round(2)))
    is_frequent = density[ranked] >= min(TUNING.min_input_density, 200 / len(sample))
    is_direct = is_frequent & (np.arange(len(ranked)) < TUNING.max_inputs)
    scored = ranked[~is_direct]
    coefficients: Floats = np.empty((fold_count, 0, 0))
    if scored.size:
        folds = sample.assign_folds(fold_count, random_state)
        targets = _build_score_targets(data, sample, rewards)
        coefficients = crossfit_ridge(features[:, scored], targets, folds, fold_count)
    actions = _select_policy_inputs(data) if uses_policy else np.empty(0, int)
    input_map = InputMap(
        fold_count,
        random_state,
        order,
        ranked[is_direct],
        scored,
        coefficients,
        actions,
        data.target_shares[actions],
    )
    training = input_map.build_training_set(sample)
    scales = 1 / np.maximum(training.compressed.std(axis=0), 0.7)
    training = replace(training, compressed=training.compressed * scales)
    return replace(input_map, compression_scales=scales), training


def _select_policy_inputs(data: EvaluationData) -> Integers:
    statistics = ColumnStatistics.from_values(data.sample.policy)  # no (n, K) temporary
    order, variances = (
        data.action_space.appearance_order,
        statistics.squared_deviations / statistics.count,
    )
    varying = order[variances[order] > 1e-12]
    return varying[
        np.sort(np.argsort(-variances[varying], kind="stable")[: TUNING.max_modelled_actions])
    ]


def _build_score_targets(
    data: EvaluationData, sample: EncodedBlock, rewards: Floats | None
) -> Floats:
    """Return the standardised indicators of the main actions, and any rewards."""
    actions = select_main_actions(data, data.logged_shares)
    columns = [(sample.actions == action).astype(float) for action in actions]
    targets = np.column_stack(columns if rewards is None else [*columns, rewards])
    return (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-6)


def select_main_actions(data: EvaluationData, shares: Floats) -> Integers:
    """Return the actions with the largest `shares`. Of two, one determines the other."""
    order = data.action_space.appearance_order
    ranked = order[np.argsort(-shares[order].round(9), kind="stable")]
    return order[:1] if len(order) == 2 else ranked[: TUNING.max_propensity_actions]


def _apply_arcsinh(values: Floats) -> Floats:
    """Compress heavy tails. `np.arcsinh` is ten times slower on many processors."""
    scaled = np.abs(values) * (1 / TUNING.linear_range)
    scaled += np.sqrt(scaled * scaled + 1)
    return np.copysign(TUNING.linear_range * np.log(scaled), values)
