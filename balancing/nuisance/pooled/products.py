"""Ridge regression on products of context and action columns, with a penalty for each group."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg

from balancing._arrays import Floats, Integers
from balancing._formulas import add_ridge, solve_ridge
from balancing.data.encoded_block import EncodedBlock
from balancing.nuisance.pooled.basis import PooledBasis
from balancing.nuisance.pooled.tuning import POOLED_TUNING as TUNING

POLICY_INPUT_COUNT = 3
BATCH_ROWS = 8_192
EXCLUDED_PENALTY = 1e15


@dataclass(frozen=True, eq=False)
class ProductLayout:
    """Regressor j is  context column `pairs[0, j]` × action column `pairs[1, j]`."""

    basis: PooledBasis
    action_columns: Floats
    pairs: Integers
    groups: Integers  # by regressor; those of one group have one prior variance

    def build_context_columns(self, block: EncodedBlock) -> Floats:
        return np.column_stack([np.ones(len(block)), self.basis.transform_contexts(block)])

    def build_policy_inputs(self, block: EncodedBlock) -> list[Floats]:
        """Return (n, actions) functions of π, which often predicts the reward."""
        policy = block.full_policy
        relative = policy * policy.shape[1]
        smoothed = self.basis.smooth_policy(relative, logged_only=False)
        return [np.sqrt(relative), np.log(relative + TUNING.policy_offset), np.sqrt(smoothed)]

    def build_regressors(self, block: EncodedBlock) -> Floats:
        """Return the products at the logged actions, and then the functions of π."""
        contexts, actions = self.build_context_columns(block), self.action_columns[block.actions]
        products = contexts[:, self.pairs[0]] * actions[:, self.pairs[1]]
        return np.column_stack(
            [products, *map(block.select_logged, self.build_policy_inputs(block))]
        )

    def compute_scores(self, block: EncodedBlock, coefficients: Floats) -> Floats:
        """Return the (n, actions) linear predictions, without forming their regressors."""
        contexts, slopes = self.build_context_columns(block), coefficients[-POLICY_INPUT_COUNT:]
        matrix = self.arrange_coefficients(coefficients[:-POLICY_INPUT_COUNT])
        scores = contexts @ matrix @ self.action_columns.T
        if slopes.any():
            for slope, values in zip(slopes, self.build_policy_inputs(block), strict=True):
                scores += slope * values
        return scores

    def arrange_coefficients(self, coefficients: Floats) -> Floats:
        """Return the products' coefficients as a (context columns, action columns) matrix."""
        matrix = np.zeros((1 + self.basis.context_rotation.shape[1], self.action_columns.shape[1]))
        matrix[*self.pairs] = coefficients
        return matrix


def build_product_layout(basis: PooledBasis) -> ProductLayout:
    components, members = basis.action_components, basis.memberships
    parts = [np.ones((len(members), 1)), components, members - members.mean(axis=0)]
    parts.append(basis.share_columns)
    ends = np.cumsum([part.shape[1] for part in parts])
    constant, linear, clusters, shares = np.split(np.arange(ends[-1]), ends[:-1])
    contexts = 1 + np.arange(basis.context_rotation.shape[1])
    groups = [
        (constant, constant),
        (contexts, constant),
        (constant, linear),
        (constant, clusters),
        (constant, shares[:1]),
        (constant, shares[1:]),
        (contexts[: basis.count_product_contexts(TUNING.max_products)], linear),
        (contexts[: TUNING.max_products // (3 * len(clusters))], clusters),
    ]
    entries = [(i, j, g) for g, group in enumerate(groups) for i, j in product(*group)]
    indices = np.array(entries).T
    return ProductLayout(basis, np.hstack(parts), indices[:2], indices[2])


def crossfit_products(
    layout: ProductLayout, sample: EncodedBlock, rewards: Floats, folds: Integers, fold_count: int
) -> Floats:
    """Return (folds, regressors) coefficients, each row fitted without its fold."""
    width = len(layout.groups) + POLICY_INPUT_COUNT
    grams = np.zeros((fold_count, width + 1, width + 1))
    for fold, gram in enumerate(grams):
        indices = np.flatnonzero(folds == fold)
        for start in range(0, len(indices), BATCH_ROWS):
            rows = indices[start : start + BATCH_ROWS]
            matrix = np.column_stack([layout.build_regressors(sample.take(rows)), rewards[rows]])
            gram += matrix.T @ matrix
    total = grams.sum(axis=0)
    penalties, training = _choose_penalties(total, layout.groups, len(sample)), total - grams
    coefficients = solve_ridge(training[:, :-1, :-1], training[:, :-1, -1], penalties)
    return np.where(penalties == EXCLUDED_PENALTY, 0.0, coefficients)


def _choose_penalties(gram: Floats, groups: Integers, row_count: int) -> Floats:
    """Maximise the marginal likelihood by MacKay's updates. `gram` has the rewards last."""
    groups = np.append(groups, [groups.max() + 1] * POLICY_INPUT_COUNT)
    normal, right_side, sizes = gram[:-1, :-1], gram[:-1, -1], np.bincount(groups)
    penalties = sizes[groups].astype(float)
    for _ in range(TUNING.evidence_iterations):
        inverse = linalg.inv(add_ridge(normal, penalties), assume_a="pos")
        coefficients = inverse @ right_side
        degrees_of_freedom = np.bincount(groups, 1 - penalties * np.diag(inverse)).clip(1e-9)
        error = gram[-1, -1] - coefficients @ (right_side + penalties * coefficients)
        noise = max(error / max(row_count - degrees_of_freedom.sum(), 1), 1e-6)
        squares = np.bincount(groups, coefficients**2).clip(1e-30)
        penalties = (noise * degrees_of_freedom / squares).clip(1e-2, 1e9)[groups]
        penalties[0] = 1e-2  # the intercept
    # A deterministic π is nonzero on few rows, whose noise would enter every prediction.
    policy = slice(-POLICY_INPUT_COUNT, None)
    wald = coefficients[policy] @ np.linalg.solve(inverse[policy, policy], coefficients[policy])
    if wald < TUNING.policy_threshold * noise:
        penalties[policy] = EXCLUDED_PENALTY
    return penalties
