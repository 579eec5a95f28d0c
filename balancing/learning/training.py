"""Minimisation of the objective by L-BFGS, with hyperparameter selection and rare actions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize

from balancing._arrays import Floats
from balancing.data.units import rank_clusters
from balancing.learning.objective import MAX_EXPONENT, Objective, TrainingData
from balancing.learning.scoring import fit_baseline

MAX_RARE_SHARE = 0.25  # of the mean number of decisions of an action
MIN_DECISIONS = 10  # a rare action with fewer is excluded
EXCLUDED_INTERCEPT = -1e6
WARM_START_L2 = 0.05  # multiplied by the feature count, and divided by the effective sample size
WARM_START_ITERATIONS = 20
MIN_ITERATIONS = 20  # with few rows per parameter, early stopping is the main regulariser
MAX_ITERATIONS = 50
MAX_SAMPLE_ROWS = 40_000  # for the warm start and for hyperparameter selection


def train_policy(
    candidates: Sequence[Objective],
    data: TrainingData,
    output_count: int,
    max_iter: int | None,
    validation_fraction: float,
    rng: np.random.Generator,
) -> tuple[Objective, Floats]:
    """Select an objective on validation rows, and minimise it on all rows.

    Parameters
    ----------
    candidates : sequence of Objective
        The first is selected unless another's validation risk is lower by a standard error.
    data : TrainingData
    output_count : int
        The number of actions, or of labels.
    max_iter : int or None
        The L-BFGS iteration limit. If None, it increases with the rows per parameter.
    validation_fraction : float
        The fraction of the sampled rows on which candidates are compared.
    rng : Generator

    Returns
    -------
    objective : Objective
    parameters : ndarray of shape (output_count, n_features + 1)
    """
    selected, sample = candidates[0], _subsample_rows(data, rng)
    parameter_count = output_count * (data.features.shape[1] + 1)
    rows_per_parameter = int(data.decision_counts.sum()) // parameter_count
    iteration_limit = max_iter or min(MIN_ITERATIONS + rows_per_parameter, MAX_ITERATIONS)

    def fit_parameters(objective: Objective, training: TrainingData, initial: Floats) -> Floats:
        return _run_lbfgs(partial(objective, data=training), initial, iteration_limit, 0.5)

    training, validation = _split_validation(sample, validation_fraction, rng)
    if len(candidates) > 1 and training.row_count and validation.row_count:
        initial = fit_warm_start(training, output_count, selected.fit_intercept)
        default, *alternatives = (
            objective.estimate_risk(fit_parameters(objective, training, initial), validation)
            for objective in candidates
        )
        upper_bounds = [risk.value + risk.standard_error for risk in alternatives]
        selected = candidates[int(np.argmin([default.value, *upper_bounds]))]
    initial = fit_warm_start(sample, output_count, selected.fit_intercept)
    return selected, fit_parameters(selected, data, initial)


def _split_validation(
    data: TrainingData, fraction: float, rng: np.random.Generator
) -> tuple[TrainingData, TrainingData]:
    """Return the training and the validation decisions. An aggregated row can be in both."""
    if data.clusters is not None:
        ranks = rank_clusters(data.clusters, rng)
        masks = ranks >= (count := int(fraction * (ranks.max() + 1))), ranks < count
        return data.select_rows(np.flatnonzero(masks[0])), data.select_rows(
            np.flatnonzero(masks[1])
        )
    if data.counts is None:
        permutation, count = rng.permutation(data.row_count), int(fraction * data.row_count)
        return data.select_rows(permutation[count:]), data.select_rows(permutation[:count])
    whole, remainders = np.divmod(data.counts, 1)
    counts = rng.binomial(whole.astype(int), fraction) + remainders * (
        rng.random(len(whole)) < fraction
    )
    training, validation = replace(data, counts=data.counts - counts), replace(data, counts=counts)
    return training.drop_empty_rows(), validation.drop_empty_rows()


def fit_warm_start(data: TrainingData, output_count: int, fit_intercept: bool) -> Floats:
    """Fit initial parameters by weighted maximum likelihood on the rows with below-average loss.

    This problem is convex. Started from zero instead, the non-convex objective often drives an
    action's probability to 0, where its gradient vanishes, before its coefficients are fitted.
    """
    feature_count, mean_loss = data.features.shape[1], np.average(data.losses, weights=data.weights)
    zeros = np.zeros((output_count, feature_count + 1))
    indices = np.flatnonzero(data.losses < mean_loss)
    if not indices.size:
        return zeros
    subset = data.select_rows(indices)
    # Inverse propensity weights, with propensities clipped at their 10th percentile.
    if data.is_weighted:
        floor = np.percentile(
            data.log_propensities, 10, method="inverted_cdf", weights=data.weights
        )
    else:
        floor = np.percentile(data.log_propensities, 10)
    log_weights = floor - subset.log_propensities
    weights = (
        (mean_loss - subset.losses) * np.exp(log_weights.clip(-MAX_EXPONENT, 0)) * subset.weights
    )
    weights /= weights.sum()
    l2 = WARM_START_L2 * feature_count * float(weights @ (weights / subset.decision_counts))

    def compute_log_loss(parameters: Floats) -> tuple[float, Floats]:
        log_ratios, score_derivatives = subset.compute_log_ratios(parameters)
        penalty, gradient = subset.compute_penalised_gradient(
            parameters, score_derivatives, -weights, l2, fit_intercept
        )
        return penalty - float(weights @ (log_ratios + subset.log_propensities)), gradient

    return _run_lbfgs(compute_log_loss, zeros, WARM_START_ITERATIONS, 0.25)


def _run_lbfgs(
    function: Callable[[Floats], tuple[float, Floats]],
    initial: Floats,
    max_iter: int,
    scale_exponent: float,
) -> Floats:
    """Minimise `function`, with the coefficients scaled by feature_count ** -scale_exponent.

    This preconditioning makes the intercepts converge first, which reduces overfitting.
    """
    feature_count = initial.shape[1] - 1
    scales = np.append(np.full(feature_count, max(feature_count, 1) ** -scale_exponent), 1.0)

    def evaluate_scaled(vector: Floats) -> tuple[float, Floats]:
        value, gradient = function(vector.reshape(initial.shape) * scales)
        return value, (gradient * scales).ravel()

    options = {"maxiter": max_iter, "ftol": 1e-5, "gtol": 0.0}
    result = minimize(
        evaluate_scaled, (initial / scales).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return result.x.reshape(initial.shape) * scales


def _subsample_rows(data: TrainingData, rng: np.random.Generator) -> TrainingData:
    if data.row_count <= MAX_SAMPLE_ROWS:
        return data
    return data.select_rows(np.sort(rng.permutation(data.row_count)[:MAX_SAMPLE_ROWS]))


def drop_rare_actions(data: TrainingData, output_count: int) -> tuple[TrainingData, np.ndarray]:
    """Return the data to train on, and the mask of the outputs that it has.

    The objective sees only logged actions, so a policy could remove the contexts with low rewards
    from it, by giving them an action that was almost never logged there.

    If any action is rare, the losses become residuals from a linear function of the contexts. That
    changes every policy's true risk equally, and leaves little to gain by removing contexts.
    """
    if data.actions.ndim == 2:
        return data, np.ones(output_count, bool)
    counts = np.bincount(data.actions, data.decision_counts, output_count)
    is_rare = counts < MAX_RARE_SHARE * counts.mean()
    is_kept = ~is_rare | (counts >= MIN_DECISIONS)
    if not is_rare.any():
        return data, is_kept
    data = data.select_rows(np.flatnonzero(is_kept[data.actions]))
    losses = data.losses
    if data.features.shape[1]:
        baseline = fit_baseline(data.features, losses, data.weights).predict(data.features)
        losses = losses - baseline + np.average(baseline, weights=data.weights)
    available = None if data.available is None else data.available[is_kept]
    actions = (is_kept.cumsum() - 1)[data.actions]
    return replace(data, actions=actions, losses=losses, available=available), is_kept


def restore_rare_actions(parameters: Floats, is_kept: np.ndarray) -> Floats:
    """Insert parameters by which an excluded action is taken only if no other is available."""
    restored = np.zeros((len(is_kept), parameters.shape[1]))
    restored[is_kept], restored[~is_kept, -1] = parameters, EXCLUDED_INTERCEPT
    return restored
