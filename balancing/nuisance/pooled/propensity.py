"""The shared propensity model: a conditional logit on products of contexts and action features."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from balancing._arrays import Floats
from balancing._formulas import apply_softmax
from balancing.data.encoded_block import EncodedBlock
from balancing.data.evaluation import EvaluationData
from balancing.nuisance.default.terms.regression import subsample_indices
from balancing.nuisance.pooled.products import POLICY_INPUT_COUNT, ProductLayout
from balancing.nuisance.pooled.tuning import POOLED_TUNING as TUNING
from balancing.nuisance.precomputed import MarginalPropensities, fit_marginal_propensities


@dataclass(frozen=True, eq=False)
class PooledPropensityModel:
    layout: ProductLayout
    coefficients: Floats
    intercepts: Floats  # by logged action
    marginal: MarginalPropensities

    def predict_propensities(self, block: EncodedBlock) -> Floats:
        scores = self.layout.compute_scores(block, self.coefficients)[:, : block.action_count]
        modelled = block.select_logged(apply_softmax(scores + self.intercepts, block.available))
        return self.marginal.shrink(block, modelled)


def fit_pooled_propensity_model(
    data: EvaluationData, layout: ProductLayout
) -> PooledPropensityModel:
    """Maximise the posterior, where each group of regressors has a prior score variance near 1."""
    count = len(data.action_space)
    sample = data.sample.take(
        subsample_indices(len(data.sample), TUNING.max_propensity_pairs // count)
    )
    contexts = layout.build_context_columns(sample).astype(np.float32)
    columns = layout.action_columns[:count].astype(np.float32)
    inputs = np.array(layout.build_policy_inputs(sample), np.float32)[..., :count]
    inputs = inputs.reshape(POLICY_INPUT_COUNT, -1)
    offsets, logged = (
        np.log(data.logged_shares.clip(1e-12)),
        (np.arange(len(sample)), sample.actions),
    )
    sizes = np.bincount(layout.groups)[layout.groups]
    penalties = np.concatenate([sizes, np.ones(POLICY_INPUT_COUNT + count)])
    variances = np.mean(contexts**2, axis=0)[layout.pairs[0]] * columns.var(axis=0)[layout.pairs[1]]
    curvatures = np.concatenate([variances, inputs.var(axis=1), data.logged_shares]) * len(sample)
    scales = 1 / np.sqrt(curvatures + penalties)  # a diagonal preconditioner

    def compute_loss(scaled: Floats) -> tuple[float, Floats]:
        parameters = scaled * scales
        products, slopes, intercepts = np.split(parameters, [len(sizes), -count])
        scores = contexts @ layout.arrange_coefficients(products).astype(np.float32) @ columns.T
        scores += (slopes.astype(np.float32) @ inputs).reshape(scores.shape)
        scores += (offsets + intercepts).astype(np.float32)
        errors = apply_softmax(scores, sample.available)
        loss = penalties @ parameters**2 / 2 - np.log(errors[logged], dtype=float).sum()
        errors[logged] -= 1
        parts = (contexts.T @ errors @ columns)[*layout.pairs], inputs @ errors.ravel()
        gradient = np.concatenate([*parts, errors.sum(axis=0)]) + penalties * parameters
        return float(loss), gradient * scales

    options = {"maxiter": TUNING.propensity_iterations, "ftol": 1e-6}
    solution = minimize(compute_loss, 0 * scales, jac=True, method="L-BFGS-B", options=options)
    coefficients, intercepts = np.split(solution.x * scales, [-count])
    marginal = fit_marginal_propensities(data)
    return PooledPropensityModel(layout, coefficients, offsets + intercepts, marginal)
