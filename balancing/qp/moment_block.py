"""A block of one group's rows, and the reductions over it for solvers and certificates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from balancing._arrays import MIN_PRODUCT_ROWS, Floats, Matrix, scale_rows, split_rows, to_dense
from balancing.qp.canonical import CanonicalForm, Dual

MAX_GRAM_WIDTH = 2_000  # with more moments, the Gram matrix is a linear operator
MAX_SPARSE_GRAM_WIDTH = 300  # the same limit for a matrix that is sparse or wider than tall


def compute_gram(matrix: Matrix, row_weights: Floats | None = None) -> Floats:
    """Return Bᵀ·diag(row_weights)·B for B = [matrix, 1]."""
    roots = np.ones(matrix.shape[0]) if row_weights is None else np.sqrt(row_weights)
    result = np.zeros((matrix.shape[1] + 1,) * 2)
    is_chunked = row_weights is not None and not sparse.issparse(matrix)
    min_rows = max(MIN_PRODUCT_ROWS, 3 * matrix.shape[1])
    for rows in split_rows(len(matrix), matrix.shape[1], min_rows) if is_chunked else [slice(None)]:
        scaled = matrix if row_weights is None else scale_rows(matrix[rows], roots[rows])
        result[:-1, :-1] += to_dense(scaled.T @ scaled)
        result[-1, :-1] += roots[rows] @ scaled
    result[:-1, -1] = result[-1, :-1]
    result[-1, -1] = roots @ roots
    return result


class MomentBlock:
    """Consecutive rows of A with their penalties. Caches recent scores and its last Gram matrix.

    Parameters
    ----------
    matrix : ndarray or sparse array of shape (row_count, moment_count)
    penalty : ndarray of shape (row_count,), optional
    start : int, default=0
        The index of the first row within the group.
    is_only_block : bool, default=False
        Whether the block has all the group's rows, so that its Gram matrix is added to no other.
    gram : ndarray, optional
        `compute_gram(matrix, 1 / penalty)`, if it is already known.
    """

    def __init__(
        self,
        matrix: Matrix,
        penalty: Floats | None = None,
        start: int = 0,
        *,
        is_only_block: bool = False,
        gram: Floats | None = None,
    ):
        self.matrix, self.penalty = matrix, penalty
        row_count, moment_count = matrix.shape
        prefers_operator = is_only_block and (sparse.issparse(matrix) or row_count < moment_count)
        max_width = MAX_SPARSE_GRAM_WIDTH if prefers_operator else MAX_GRAM_WIDTH
        self._is_matrix_free = moment_count > max_width
        self.row_slice = slice(start, start + row_count)
        self._score_cache: list[tuple[Floats, Floats]] = []
        self._gram_cache: tuple[np.ndarray, Floats, int] | None = None
        if gram is not None:
            self._gram_cache = np.ones(row_count, bool), gram, row_count

    def compute_scores(self, point: Floats) -> Floats:
        """Return Aθ + ν for `point` = (θ, ν)."""
        for cached_point, scores in self._score_cache:
            if cached_point is point:
                return scores
        scores = self.matrix @ point[:-1]
        scores += point[-1]
        self._score_cache = [*self._score_cache[-1:], (point, scores)]
        return scores

    def compute_dual_scores(self, form: CanonicalForm, dual: Dual) -> Floats:
        """Return the scores at `dual`, including its correction and its cutting plane."""
        scores = self.compute_scores(dual.point)
        if dual.correction is not None and dual.correction.any():
            scores = scores + self.compute_scores(dual.correction)
        if dual.cut_coefficients is None:
            return scores
        return scores - dual.cut_coefficients[self.row_slice] / (2 * form.lam)

    def compute_weights(self, form: CanonicalForm, dual: Dual) -> Floats:
        """Return the weights that minimise the Lagrangian at `dual`."""
        return form.recover_weights(self.compute_dual_scores(form, dual), self.penalty)

    def compute_weighted_sums(self, weights: Floats) -> Floats:
        """Return (Aᵀw, Σw)."""
        result = np.empty(self.matrix.shape[1] + 1)
        if 8 * np.count_nonzero(weights != 0) < len(weights):
            support = np.flatnonzero(weights != 0)
            result[:-1] = weights[support] @ self.matrix[support]
        else:
            result[:-1] = weights @ self.matrix
        result[-1] = weights.sum()
        return result

    def compute_newton_terms(
        self, form: CanonicalForm, point: Floats, reuse_hessian: bool
    ) -> tuple[Floats, float, Any]:
        """Return the block's terms of the dual gradient, of Σdw² and of the dual Hessian.

        With `reuse_hessian`, the gradient is computed from the Hessian where it is linear in
        `point`. That saves a product with A and increases the rounding error.
        """
        weights = form.recover_weights(self.compute_scores(point), self.penalty)
        penalised = weights if self.penalty is None else weights * self.penalty
        squared_norm = 1.0 if form.entropy else float(weights @ penalised)
        hessian = self._compute_hessian(form, weights)
        if reuse_hessian and form.is_standard and not self._is_matrix_free:
            return hessian @ point, squared_norm, hessian
        return self.compute_weighted_sums(weights), squared_norm, hessian

    def compute_directional_derivatives(
        self, form: CanonicalForm, point: Floats, direction: Floats, step_size: float
    ) -> Floats:
        """Return the block's terms of the dual's first two derivatives in `step_size`."""
        scores, change = self.compute_scores(point), self.compute_scores(direction)
        weights = form.recover_weights(scores + step_size * change, self.penalty)
        free_change = change * form.find_free_rows(weights)
        derivative = form.differentiate_weights(weights, self.penalty)
        weight_change = change if derivative is None else change * derivative
        return np.array([change @ weights, free_change @ weight_change])

    def _compute_hessian(self, form: CanonicalForm, weights: Floats) -> Any:
        is_free = form.find_free_rows(weights)
        derivative = form.differentiate_weights(weights, self.penalty)
        if self._is_matrix_free:
            row_weights = is_free * (1.0 if derivative is None else derivative)
            return _build_gram_operator(self.matrix, row_weights)

        def compute_masked_gram(mask: np.ndarray) -> Floats:
            indices = np.flatnonzero(mask)
            if len(indices) == len(mask):
                return compute_gram(self.matrix, derivative)
            return compute_gram(
                self.matrix[indices], None if derivative is None else derivative[indices]
            )

        updated = None if form.entropy else self._update_gram(is_free, compute_masked_gram)
        result, peak_count = updated or (compute_masked_gram(is_free), int(is_free.sum()))
        self._gram_cache = is_free, result, peak_count
        return result

    def _update_gram(
        self, is_free: np.ndarray, compute_masked_gram: Callable[[np.ndarray], Floats]
    ) -> tuple[Floats, int] | None:
        """Update the cached Gram matrix by the rows that entered or left the free set.

        Return it with the peak number of rows summed, or None where it should be recomputed.
        """
        if self._gram_cache is None:
            return None
        was_free, result, peak_count = self._gram_cache
        is_changed, free_count = was_free ^ is_free, int(np.count_nonzero(is_free))
        # Subtracting most of a sum causes catastrophic cancellation.
        if np.count_nonzero(is_changed) > free_count or 4 * free_count < peak_count:
            return None
        if (entering := is_changed & is_free).any():
            result = result + compute_masked_gram(entering)
        if (leaving := is_changed & was_free).any():
            result = result - compute_masked_gram(leaving)
        return result, max(peak_count, free_count)


def _build_gram_operator(matrix: Matrix, row_weights: Floats) -> tuple[LinearOperator, Floats]:
    """Return the Gram matrix as a linear operator, and its diagonal."""
    ones = np.ones((matrix.shape[0], 1))
    stack = sparse.hstack if sparse.issparse(matrix) else np.hstack
    scaled = scale_rows(stack([matrix, ones]), np.sqrt(row_weights))
    operator = aslinearoperator(scaled)
    return operator.T @ operator, np.ravel((scaled * scaled).sum(axis=0))
