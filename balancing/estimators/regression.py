"""The outcome regression on the balanced moments, which gives a balancer's influence values.

Balancing a moment removes its contribution from the error, so the estimate has the variance of
the mean of  Σₖπ(k|x)·fit(x, k) + n·weight·residual. The residuals are held out, by row or by
folds of clusters, because in-sample residuals understate the noise of high-leverage rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from balancing._arrays import MIN_PRODUCT_ROWS, Floats, split_rows
from balancing._formulas import add_ridge
from balancing.estimators.design import Design, DesignBlock
from balancing.estimators.layout import MomentLayout

INTERCEPT_RIDGE = 1.0  # one pseudo-row, so that a group of one row has a nonzero residual
PANEL_COLUMNS = 48  # of a triangular matrix, multiplied at a time to skip most of its zeros


class HeldOutResiduals(NamedTuple):
    residuals: Floats
    slopes: Floats | float  # their derivatives in the outcome


@dataclass(frozen=True, eq=False)
class OutcomeRegression:
    """A weighted ridge regression for each action, with its origin at the target means."""

    layout: MomentLayout
    origins: Floats  # (K, regressors)
    weight_scales: Floats  # by action: normalises the base weights to a mean of 1
    inverse_normals: Floats  # over the regressors, then the intercept
    coefficients: Floats  # (K, regressors + 1)
    fold_coefficients: Floats | None  # (K, folds, regressors + 1): without each cluster fold

    def predict_policy_values(self, design: DesignBlock) -> Floats:
        """Return Σₖπ(k|x)·fit(x, k) for each row."""
        layout, slopes, intercepts = (
            self.layout,
            self.coefficients[:, :-1],
            self.coefficients[:, -1],
        )
        moment_slopes = np.zeros((len(slopes), layout.moment_count))
        moment_slopes[:, layout.regressor_columns] = slopes
        common_slopes, action_slopes, term_slopes = np.hsplit(
            moment_slopes, [len(layout.common_names), layout.first_term_column]
        )
        intercepts = intercepts - (slopes * self.origins).sum(axis=1)
        values, common_slopes = np.zeros(len(design.block)), np.ascontiguousarray(common_slopes.T)
        for rows in split_rows(*design.target_weights.shape):
            fits = design.common_moments[rows] @ common_slopes
            fits += intercepts
            for moment, slope in zip(design.action_moments, action_slopes.T, strict=True):
                fits += moment[rows] * slope
            if design.predictions is not None:
                fits += design.predictions[rows]
            values[rows] = np.einsum("ik,ik->i", design.target_weights[rows], fits)
        for rows, action, terms, weights in design.iterate_terms():
            values[rows] += weights * (term_slopes[action, : len(terms)] @ terms)
        return values

    def compute_residuals(self, design: DesignBlock, action: int) -> HeldOutResiduals:
        """Return the residuals of one action's rows, each from a fit without one decision."""
        group = design.by_action[action]
        matrix = group.select_columns(self.layout.regressor_columns)
        residuals = design.residuals[group.indices]
        if self.fold_coefficients is not None and design.cluster_folds is not None:
            folds = design.cluster_folds[group.indices]
            for chunk, regressors in self._iterate_regressors(matrix, action):
                fits = regressors @ self.fold_coefficients[action].T
                residuals[chunk] -= fits[np.arange(len(fits)), folds[chunk]]
            return HeldOutResiduals(residuals, 1.0)
        inverse, leverage = self.inverse_normals[action], np.zeros(len(residuals))
        # xᵀMx is unchanged by adding each entry above M's diagonal to its mirror image.
        triangle = np.tril(inverse + inverse.T)
        np.fill_diagonal(triangle, inverse.diagonal())
        for chunk, regressors in self._iterate_regressors(matrix, action):
            residuals[chunk] -= regressors @ self.coefficients[action]
            for start in range(0, len(triangle), PANEL_COLUMNS):
                panel = slice(start, start + PANEL_COLUMNS)
                products = regressors[:, start:] @ triangle[start:, panel]
                leverage[chunk] += np.einsum("ij,ij->i", products, regressors[:, panel])
        leverage *= group.base_weights * self.weight_scales[action]
        if design.block.counts is not None:
            leverage /= design.block.counts[group.indices]
        factors = 1 / np.maximum(1 - leverage, 1e-6)
        return HeldOutResiduals(residuals * factors, factors)

    def project_weights(self, design: DesignBlock, action: int, sums: Floats) -> Floats:
        """Return the least change of the base weights that moves the regressors by `sums`."""
        group, slopes = design.by_action[action], np.zeros(self.layout.moment_count + 1)
        coefficients = self.inverse_normals[action, :, :-1] @ sums
        slopes[self.layout.regressor_columns] = coefficients[:-1]
        fits = group.matrix @ slopes + coefficients[-1] - self.origins[action] @ coefficients[:-1]
        return self.weight_scales[action] * group.base_weights * fits

    def sum_regressors(self, design: DesignBlock, action: int, weights: Floats) -> Floats:
        """Return the weighted sums of the centred regressors, with the intercept last."""
        sums = (weights @ design.by_action[action].matrix)[self.layout.regressor_columns]
        return np.append(sums - weights.sum() * self.origins[action], weights.sum())

    def _iterate_regressors(self, matrix: Floats, action: int) -> Iterator[tuple[slice, Floats]]:
        """Yield chunks of centred rows with the intercept last, in one reused buffer."""
        chunks = split_rows(len(matrix), matrix.shape[1], MIN_PRODUCT_ROWS)
        buffer = np.ones((len(matrix[chunks[0]]), matrix.shape[1] + 1))
        for chunk in chunks:
            regressors = buffer[: len(matrix[chunk])]
            np.subtract(matrix[chunk], self.origins[action], out=regressors[:, :-1])
            yield chunk, regressors

    def compute_imbalance_variance(self, weighted_sums: Floats, target_shares: Floats) -> float:
        """Return dᵀVar(β̂)d for the remaining imbalance d, per unit of residual variance."""
        imbalance = weighted_sums.copy()
        imbalance[:, -1] -= target_shares  # the intercept's target
        return float(np.einsum("ki,kij,kj->", imbalance, self.inverse_normals, imbalance))


def fit_outcome_regression(design: Design, ridge: Floats) -> OutcomeRegression:
    """Solve the normal equations from the design's Gram matrices. `ridge` is by moment."""
    layout, sums = design.layout, design.sums
    origins = design.target_means[:, layout.regressor_columns]
    weight_scales = sums.decision_counts / design.base_weight_sums

    def build_normal_equations(grams: Floats) -> tuple[Floats, Floats]:
        """`grams` has shape (K, folds, columns, columns)."""
        constant, grams = layout.gram_constant, grams * weight_scales[:, None, None, None]
        shift = np.zeros((len(grams), 1, grams.shape[-1]))
        shift[:, 0, layout.gram_regressors] = origins
        grams -= shift[..., None] * grams[..., None, constant, :]
        grams -= grams[..., constant, None] * shift[..., None, :]
        inputs = np.append(layout.gram_regressors, constant)
        normals = grams[..., inputs[:, None], inputs]
        penalties = np.append(ridge[layout.regressor_columns], INTERCEPT_RIDGE)
        penalties = penalties + 1e-12 * normals.diagonal(axis1=-2, axis2=-1)
        return add_ridge(normals, penalties), grams[..., inputs, layout.gram_residual, None]

    normals, right_sides = build_normal_equations(sums.grams[:, None])
    inverses, fold_coefficients = np.linalg.inv(normals), None
    if sums.fold_grams is not None:
        equations = build_normal_equations(sums.grams[:, None] - sums.fold_grams)
        fold_coefficients = np.linalg.solve(*equations)[..., 0]
    coefficients = (inverses @ right_sides)[:, 0, :, 0]
    return OutcomeRegression(
        layout, origins, weight_scales, inverses[:, 0], coefficients, fold_coefficients
    )
