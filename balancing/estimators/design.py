"""The design of a balancing estimator: moments and base weights by row, and their sums."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers, Matrix, gather_rows, split_rows, to_dense
from balancing.data.blocks import BlockCollection
from balancing.data.encoded_block import EncodedBlock
from balancing.estimators.layout import CLUSTER_FOLD_COUNT, MomentLayout
from balancing.nuisance.base import LearnedMoments, Predictions
from balancing.qp.moment_block import compute_gram

MIN_TERM_ROWS = 16_384  # on fewer rows, the interpreter dominates the evaluation of terms


@dataclass(frozen=True, eq=False)
class ActionDesign:
    """The rows of one block that are eligible for one action's weights."""

    indices: Integers
    matrix: Matrix  # in the design column order of `MomentLayout`
    base_weights: Floats
    target_probabilities: Floats
    row_weights: Floats | None  # None in a log without weights or counts

    def select_columns(self, columns: Integers) -> Floats:
        """Return the ascending `columns`, as a view if they are the leading ones."""
        is_leading = not len(columns) or columns[-1] == len(columns) - 1
        return to_dense(self.matrix[:, : len(columns)] if is_leading else self.matrix[:, columns])


@dataclass(frozen=True, eq=False)
class StandardisedMatrix:
    """(values − mean)/scale, computed on indexing so that no second (n, K) matrix is stored."""

    values: Floats
    mean: float
    scale: float

    def __getitem__(self, index: Any) -> Floats:
        result = np.subtract(self.values[index], self.mean, dtype=float)
        result /= self.scale
        return result


type ActionMatrix = Floats | StandardisedMatrix  # (n, K); read it only by indexing


@dataclass(frozen=True, eq=False)
class DesignBlock:
    """The design on one block. Rewards are centred, and divided by their standard deviation."""

    block: EncodedBlock
    _: KW_ONLY
    common_moments: Matrix
    residuals: Floats  # the reward minus any prediction
    reward_scale: float
    # The weights below include the row weights.
    base_weights: Floats  # the weights before balancing, up to a factor for each action
    target_weights: Floats  # (n, K): each row's weight in each action's target, normally π
    action_moments: list[ActionMatrix] = field(default_factory=list)  # by `action_names`
    learned_moments: LearnedMoments | None = None
    predictions: ActionMatrix | None = None
    is_eligible: np.ndarray | bool = True  # a row without weight never is
    unclipped_weights: Floats | None = None  # the base weights before any clipping
    ratio_sum: float | None = None  # Σπ/p
    # The pooled action's moments at the logged actions. Its other moments are means under π.
    logged_moments: Matrix | None = None

    @cached_property
    def cluster_folds(self) -> Integers | None:
        block = self.block
        return None if block.clusters is None else block.assign_folds(CLUSTER_FOLD_COUNT, 0)

    @cached_property
    def by_action(self) -> list[ActionDesign]:
        designs, learned = [], self.learned_moments
        block, is_eligible = self.block, self.is_eligible & (self.block.row_weights > 0)
        is_pooled = self.logged_moments is not None
        for action, indices in enumerate(
            [np.arange(len(block))] if is_pooled else block.rows_by_action
        ):
            indices = indices[is_eligible[indices]]
            leading, columns = self.logged_moments, []
            if leading is None:
                leading = self.common_moments
                columns = [moment[indices, action] for moment in self.action_moments]
            if learned is not None:
                terms = learned.compute_terms(self._term_inputs.take(indices, 1), action)
                columns += [terms.T, np.zeros((len(indices), learned.term_count - len(terms)))]
            trailing = np.column_stack([*columns, self.residuals[indices]])
            matrix = gather_rows(leading, indices, trailing)
            weights = self.base_weights[indices], block.policy[indices, action]
            row_weights = block.row_weights[indices] if block.is_weighted else None
            designs.append(ActionDesign(indices, matrix, *weights, row_weights))
        return designs

    def iterate_terms(self) -> Iterator[tuple[slice, int, Floats, Floats]]:
        """Yield a slice of rows, an action, its (terms, rows) moments and its target weights.

        Rows that have no target weight for an action may be omitted.
        """
        if (learned := self.learned_moments) is None:
            return
        inputs = self._term_inputs
        actions = [
            action
            for action in range(self.target_weights.shape[1])
            if len(learned.compute_terms(inputs[:, :0], action))
        ]
        for rows in split_rows(len(self.block), learned.term_count, MIN_TERM_ROWS):
            for action in actions:
                if (weights := np.ascontiguousarray(self.target_weights[rows, action])).any():
                    terms = learned.compute_terms(inputs[:, rows], action)
                    yield rows, action, terms.astype(float, copy=False), weights

    @cached_property
    def _term_inputs(self) -> Floats:
        assert self.learned_moments is not None
        return self.learned_moments.build_inputs(self.block)


@dataclass(frozen=True)
class Maximum:
    """Elementwise maxima, which `+` combines over blocks."""

    values: Floats

    def __add__(self, other: Maximum) -> Maximum:
        return Maximum(np.maximum(self.values, other.values))


class DesignSums(NamedTuple):
    """Additive over blocks. The first axis is the action, except in `common_sums`."""

    target_weight_sums: Floats
    target_sums: Floats  # Σ target weight·moment over all rows
    common_sums: Floats  # Σmoment over the target's population
    grams: Floats  # weighted by the base weights, in the Gram order of `MomentLayout`
    fold_grams: Floats | None  # the same by cluster fold, on the second axis
    squared_correction_sums: Floats  # Σ(base weight·residual)²
    residual_sums: Floats  # over all the action's rows, with only the row weights
    decision_counts: Floats  # of the eligible rows
    max_base_weights: Maximum
    max_row_weight: Maximum
    unclipped_sums: Floats | None  # Σweight·regressor, and then Σweight
    ratio_sum: float | None


type BlockBuilder = Callable[[EncodedBlock, Predictions], DesignBlock]


@dataclass(frozen=True, eq=False)
class Design:
    """Everything in a balancing problem that does not depend on λ."""

    layout: MomentLayout
    common_scales: Floats
    blocks: BlockCollection[DesignBlock]
    build_block: BlockBuilder
    sums: DesignSums
    settings: dict[str, float] = field(default_factory=dict)  # chosen from the data
    has_known_propensities: bool = False

    @property
    def target_shares(self) -> Floats:
        """By action: the sum of its final weights."""
        return self.sums.target_weight_sums / self.sums.target_weight_sums.sum()

    @property
    def target_means(self) -> Floats:
        """The (K, moments) means under the target weights."""
        totals = self.sums.target_weight_sums
        return self.sums.target_sums / np.where(totals > 0, totals, 1.0)[:, None]

    @property
    def base_weight_sums(self) -> Floats:
        """By action; 1 for an action without an eligible row."""
        constant = self.layout.gram_constant
        sums = np.where(self.sums.decision_counts > 0, self.sums.grams[:, constant, constant], 1.0)
        return sums.clip(1e-100)


@dataclass(frozen=True, eq=False)
class ClippingCorrection:
    """The normalised unclipped weights minus the normalised base weights."""

    unclipped_factors: Floats  # by action
    base_factors: Floats
    regressor_sums: Floats | None  # (K, regressors): their sums under the correction

    @classmethod
    def from_design(cls, design: Design) -> ClippingCorrection:
        shares, base_sums = design.target_shares, design.base_weight_sums
        if (sums := design.sums.unclipped_sums) is None:
            return cls(shares / base_sums, shares / base_sums, None)
        factors, layout = shares / sums[:, -1].clip(1e-100), design.layout
        base = design.sums.grams[:, layout.gram_regressors, layout.gram_constant]
        differences = factors[:, None] * sums[:, :-1] - (shares / base_sums)[:, None] * base
        return cls(factors, shares / base_sums, differences)

    def compute_weights(self, design: DesignBlock, action: int) -> Floats | float:
        if design.unclipped_weights is None:
            return 0.0
        group = design.by_action[action]
        unclipped = self.unclipped_factors[action] * design.unclipped_weights[group.indices]
        return unclipped - self.base_factors[action] * group.base_weights


def build_design(
    blocks: BlockCollection[EncodedBlock],
    predictions: BlockCollection[Predictions],
    layout: MomentLayout,
    common_scales: Floats,
    build_block: BlockBuilder,
) -> Design:
    """Apply `build_block` to every block, and sum the targets and Gram matrices in one pass."""
    designs = blocks.map(build_block, predictions)
    sums = designs.sum(partial(_sum_design, layout))
    return Design(layout, common_scales, designs, build_block, sums)


def _sum_design(layout: MomentLayout, design: DesignBlock) -> DesignSums:
    targets, actions = design.target_weights, design.by_action
    action_sums = np.zeros((len(design.action_moments), len(actions)))
    for sums, moment in zip(action_sums, design.action_moments, strict=True):
        for chunk in split_rows(*targets.shape):
            sums += np.einsum("ik,ik->k", targets[chunk], moment[chunk])
    term_sums = np.zeros((len(actions), layout.term_count))
    for _, action, terms, weights in design.iterate_terms():
        term_sums[action, : len(terms)] += terms @ weights
    grams = np.array(
        [_compute_fold_grams(layout, group, design.cluster_folds) for group in actions]
    )
    block, squares, unclipped = design.block, design.residuals**2, design.unclipped_weights

    def sum_eligible(values: Floats) -> Floats:
        return np.array([values[group.indices].sum() for group in actions])

    def sum_regressors(group: ActionDesign, weights: Floats) -> Floats:
        weights = weights[group.indices]
        return np.append((weights @ group.matrix)[layout.regressor_columns], weights.sum())

    if block.reward_variances is not None:
        variances = block.reward_variances / design.reward_scale**2
        squares += variances
        residual = layout.gram_residual
        grams[:, 0, residual, residual] += sum_eligible(design.base_weights * variances)
    residual_sums = block.sum_by_action(block.apply_weights(design.residuals))
    return DesignSums(
        np.ones(len(targets)) @ targets,
        np.column_stack([targets.T @ design.common_moments, *action_sums, term_sums]),
        block.population_weights @ design.common_moments,
        grams.sum(axis=1),
        None if design.cluster_folds is None else grams,
        sum_eligible(block.compute_squares(design.base_weights) * squares),
        residual_sums if design.logged_moments is None else residual_sums.sum(keepdims=True),
        sum_eligible(block.decision_counts),
        Maximum(np.array([group.base_weights.max(initial=0) for group in actions])),
        Maximum(block.row_weights.max(initial=0, keepdims=True)),
        None if unclipped is None else np.array([sum_regressors(g, unclipped) for g in actions]),
        design.ratio_sum,
    )


def _compute_fold_grams(
    layout: MomentLayout, group: ActionDesign, folds: Integers | None
) -> list[Floats]:
    matrix = group.select_columns(layout.gram_columns)
    if folds is None:
        return [compute_gram(matrix, group.base_weights)]
    masks = folds[group.indices] == np.arange(CLUSTER_FOLD_COUNT)[:, None]
    return [compute_gram(matrix[mask], group.base_weights[mask]) for mask in masks]
