"""The objective of Swaminathan and Joachims (2015), with its gradient.

With ratios uᵢ = min(clip, h(yᵢ|xᵢ)/pᵢ) and losses δᵢ, the risk is Σδu/n (POEM) or Σδu/Σu
(Norm-POEM). The objective is  risk + variance_penalty·its standard error + l2·‖coefficients‖².
With sample weights and counts, these are weighted sums over the decisions that the rows represent.
Scores have shape (outputs, rows), so that a sum over outputs adds contiguous vectors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from balancing._arrays import Floats, Integers, Matrix
from balancing.data.encoded_block import take_rows

MAX_LOG_RATIO = 300.0  # the squared ratio is finite in float64
MAX_EXPONENT = 30.0  # e⁻³⁰ is negligible relative to 1; clipping avoids slow subnormal numbers


def compute_scores(parameters: Floats, features: Matrix) -> Floats:
    """Compute the linear scores of a policy.

    Parameters
    ----------
    parameters : ndarray of shape (n_outputs, n_features + 1)
        The coefficients of each output, followed by its intercept.
    features : ndarray or csr_array of shape (n, n_features)

    Returns
    -------
    ndarray of shape (n_outputs, n)
    """
    parameters = parameters.astype(features.dtype, copy=False)
    return np.add((features @ parameters[:, :-1].T).T, parameters[:, -1:], order="C")


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Logged rows, encoded for training.

    Attributes
    ----------
    features : ndarray or csr_array of shape (n, n_features)
    actions : ndarray of shape (n,) or (n_labels, n)
        Action indices for a softmax policy, or ±1 for each label of a multi-label policy.
    losses : ndarray of shape (n,)
    log_propensities : ndarray of shape (n,)
    available : ndarray of bool, of shape (n_outputs, n), optional
    sample_weights : ndarray of shape (n,), optional
    counts : ndarray of shape (n,), optional
        The number of identical decisions that each row represents.
    clusters : ndarray of shape (n,), optional
        The independent unit of each row, unless that is the row itself.
    """

    features: Matrix
    actions: np.ndarray
    losses: Floats
    log_propensities: Floats
    available: np.ndarray | None = None
    sample_weights: Floats | None = None
    counts: Floats | None = None
    clusters: Integers | None = None

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.losses)

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have sample weights or counts."""
        return self.sample_weights is not None or self.counts is not None

    @cached_property
    def decision_counts(self) -> Floats:
        """The number of decisions of each row."""
        return np.ones(self.row_count) if self.counts is None else self.counts

    @cached_property
    def weights(self) -> Floats:
        """Each row's sample weight times its count."""
        return self.decision_counts * (1.0 if self.sample_weights is None else self.sample_weights)

    def drop_empty_rows(self) -> TrainingData:
        """Return the rows of positive weight."""
        return self if self.weights.all() else self.select_rows(np.flatnonzero(self.weights))

    def select_rows(self, indices: Integers) -> TrainingData:
        """Return the rows at `indices`."""
        return TrainingData(
            self.features[indices],
            self.actions.take(indices, axis=-1),
            self.losses[indices],
            self.log_propensities[indices],
            None if self.available is None else self.available.take(indices, axis=1),
            take_rows(self.sample_weights, indices),
            take_rows(self.counts, indices),
            take_rows(self.clusters, indices),
        )

    def compute_log_ratios(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return log(h/p) of each row, and its derivative with respect to each score."""
        scores = compute_scores(parameters, self.features)
        if self.actions.ndim == 2:  # an independent logistic model for each label
            scores *= self.actions
            odds = np.exp(-scores.clip(-MAX_EXPONENT, MAX_EXPONENT))
            log_probabilities = np.minimum(scores + MAX_EXPONENT, 0) - np.log1p(odds)
            derivatives = self.actions * odds / (1 + odds)
            return log_probabilities.sum(axis=0) - self.log_propensities, derivatives
        logged = self.actions, np.arange(self.row_count)
        if self.available is not None:
            scores = np.where(self.available, scores, -np.inf)
        scores -= scores.max(axis=0)
        derivatives = np.exp(np.maximum(scores, -MAX_EXPONENT))
        normalisers = derivatives.sum(axis=0)
        derivatives /= -normalisers
        derivatives[logged] += 1
        return scores[logged] - np.log(normalisers) - self.log_propensities, derivatives

    def compute_penalised_gradient(
        self,
        parameters: Floats,
        score_derivatives: Floats,
        row_weights: Floats,
        l2: float,
        fit_intercept: bool,
    ) -> tuple[float, Floats]:
        """Return the L2 penalty, and the gradient of penalty + Σ row_weights·log ratio.

        `score_derivatives` is the second result of `compute_log_ratios`, and is overwritten.
        """
        scale = np.abs(row_weights).max() or 1.0  # factored out to stay within float32's range
        scaled_weights = np.where(np.abs(row_weights) > 1e-14 * scale, row_weights / scale, 0)
        score_derivatives *= scaled_weights.astype(score_derivatives.dtype)
        coefficients, gradient = parameters[:, :-1], np.empty(parameters.shape)
        gradient[:, :-1] = score_derivatives @ self.features
        gradient[:, -1] = score_derivatives.sum(axis=1) * fit_intercept
        gradient *= scale
        gradient[:, :-1] += 2 * l2 * coefficients
        return l2 * float(np.sum(coefficients**2)), gradient


class RiskEstimate(NamedTuple):
    """An importance-weighted estimate of a policy's expected loss."""

    value: float
    standard_error: float


@dataclass(frozen=True)
class Objective:
    """The objective for one setting of the hyperparameters, which `POEM` documents."""

    normalised: bool
    clip: float = np.inf
    variance_penalty: float = 0.0
    l2: float = 0.0
    fit_intercept: bool = True

    def __call__(self, parameters: Floats, data: TrainingData) -> tuple[float, Floats]:
        """Return the objective's value and its gradient with respect to `parameters`."""
        log_ratios, score_derivatives = data.compute_log_ratios(parameters)
        risk, row_weights = self._compute_risk(data, log_ratios)
        penalty, gradient = data.compute_penalised_gradient(
            parameters, score_derivatives, row_weights, self.l2, self.fit_intercept
        )
        return risk.value + self.variance_penalty * risk.standard_error + penalty, gradient

    def estimate_risk(self, parameters: Floats, data: TrainingData) -> RiskEstimate:
        """Estimate the risk of `parameters` on `data`, without clipping."""
        log_ratios, _ = data.compute_log_ratios(parameters)
        return replace(self, clip=np.inf)._compute_risk(data, log_ratios)[0]

    def _compute_risk(self, data: TrainingData, log_ratios: Floats) -> tuple[RiskEstimate, Floats]:
        """Return the risk, and the variance-penalised risk's gradient in the log ratios."""
        log_clip, losses, counts = (
            min(np.log(self.clip), MAX_LOG_RATIO),
            data.losses,
            data.decision_counts,
        )
        is_unclipped, log_ratios = log_ratios < log_clip, np.minimum(log_ratios, log_clip)
        weights = np.exp(log_ratios - log_ratios.max() if self.normalised else log_ratios)
        weights *= data.weights
        total = (weights if self.normalised else data.weights).sum()
        weights /= total
        risk = float(weights @ losses)
        # The decisions of a row share its deviation equally, and are independent.
        if self.normalised:
            risk_gradient = deviations = weights * (losses - risk)
            per_decision = deviations / counts
            variance = float(deviations @ per_decision)
            half_variance_gradient = (
                deviations * (per_decision - per_decision @ weights) - variance * weights
            )
        else:
            risk_gradient = weights * losses
            deviations = risk_gradient - risk / total * data.weights
            per_decision, decision_count = deviations / counts, float(counts.sum())
            bessel_correction = decision_count / max(decision_count - 1, 1)
            variance = bessel_correction * float(deviations @ per_decision)
            if data.sample_weights is not None:  # otherwise this term is 0
                per_decision -= per_decision @ data.weights / total
            half_variance_gradient = bessel_correction * per_decision * risk_gradient
        standard_error = np.sqrt(variance)
        penalty_gradient = self.variance_penalty / (standard_error or 1.0) * half_variance_gradient
        return RiskEstimate(risk, standard_error), is_unclipped * (risk_gradient + penalty_gradient)
