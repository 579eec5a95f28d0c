"""The two stages of `EffectModel`. Each gives a function for every fold, fitted without it."""

from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.optimize import nnls

from balancing._arrays import Floats, Integers, Matrix, stack_columns
from balancing.data.evaluation import EvaluationData
from balancing.learning.effect.export import export_inputs, export_regression, export_stack
from balancing.learning.effect.functions import (
    EffectFunction,
    IndexEffect,
    Inputs,
    LinearEffect,
    Part,
    scale_parts,
)
from balancing.learning.effect.index import fit_index_model
from balancing.nuisance.base import NuisanceSpec
from balancing.nuisance.default.batch import TrainingSet
from balancing.nuisance.default.models import THREAD_POOLS, ContextModels
from balancing.nuisance.default.ridge import crossfit_ridge
from balancing.nuisance.default.terms.regression import fit_term_regression, subsample_indices
from balancing.nuisance.default.tuning import MODEL_TUNING
from balancing.nuisance.fitting import fit_nuisance_models

WEIGHT_PRIOR_DEVIATION = 0.5  # of the second stage's stacking weights, around the first stage

type FoldParts = list[list[Part]]


def fit_effect_functions(
    data: EvaluationData, contrast: Floats, random_state: int
) -> list[EffectFunction]:
    """`contrast` is 1 for the treatment, −1 for the control and 0 for other actions."""
    spec = NuisanceSpec(None, "auto", random_state=random_state)
    propensities = fit_nuisance_models(data, spec).sample.propensities
    assert propensities is not None
    # A derived feature can need more than the contexts, so only the propensities read those.
    width = len(data.log.encoding.get_names(True))
    sample = replace(data.sample, features=data.sample.features[:, :width])
    models = ContextModels(replace(data, sample=sample), True, False, random_state)
    training, signs = models.training_set, contrast[sample.actions]
    inputs = [export_inputs(models.reward_stack.input_map, k) for k in range(training.fold_count)]
    with THREAD_POOLS.limit(limits=1):
        first, residuals = _fit_first_stage(models, contrast, signs)
        # With two actions, p(1 − p) is each row's precision, as in the R-learner.
        weights = propensities * (1 - propensities) if len(contrast) == 2 else np.ones(len(signs))
        if sample.available is not None:
            weights = weights * sample.available[:, contrast != 0].all(axis=1)
        corrections = signs * residuals / propensities
        parts = _fit_second_stage(training, inputs, first, corrections, weights + 1e-12)
    return [
        EffectFunction(each, scale_parts(fold, data.reward_scale))
        for each, fold in zip(inputs, parts, strict=True)
    ]


def predict_held_out(functions: list[EffectFunction], features: Matrix, folds: Integers) -> Floats:
    effects = np.empty(len(folds))
    for fold, function in enumerate(functions):
        rows = np.flatnonzero(folds == fold)
        effects[rows] = function.predict(features[rows])
    return effects


def _fit_first_stage(
    models: ContextModels, contrast: Floats, signs: Floats
) -> tuple[FoldParts, Floats]:
    """Stack the default reward model with a single-index model. Also return the residuals."""
    training, sample, stack = models.training_set, models.data.sample, models.reward_stack
    columns, sides, rewards = training.columns.T, (signs > 0).astype(int), models.rewards
    fits = np.zeros((len(signs), 2))
    fits[:, 0], indices = sample.select_logged(stack.predict_standardised(sample)), []
    for fold in range(training.fold_count):
        is_test = training.folds == fold
        rows = np.flatnonzero(~is_test & (signs != 0))
        rows = rows[subsample_indices(len(rows), MODEL_TUNING.max_selection_rows)]
        model = fit_index_model(columns[rows], sides[rows], rewards[rows])
        fits[is_test, 1] = model.predict(columns[is_test], sides[is_test])
        indices.append(IndexEffect(model.direction, model.bounds, model.links[1] - model.links[0]))
    shares = nnls(fits[signs != 0], rewards[signs != 0])[0]
    parts = [
        scale_parts(export_stack(stack, contrast, fold, sample.features.shape[1]), shares[0])
        + scale_parts([index], shares[1])
        for fold, index in enumerate(indices)
    ]
    return parts, rewards - fits @ shares


def _fit_second_stage(
    training: TrainingSet,
    inputs: list[Inputs],
    first: FoldParts,
    corrections: Floats,
    weights: Floats,
) -> FoldParts:
    """Stack the first stage with ridge and spline regressions of the doubly robust scores."""
    features, folds, fold_count = training.features, training.folds, training.fold_count

    def predict(parts: FoldParts) -> Floats:
        return predict_held_out([*map(EffectFunction, inputs, parts, strict=True)], features, folds)

    effects, weights, width = predict(first), weights / weights.mean(), features.shape[1]
    scores, targets = effects + corrections, effects + weights * corrections
    mean, ones = targets.mean(), np.ones((len(folds), 1))
    ridge = crossfit_ridge(
        stack_columns([features, ones]), targets[:, None] - mean, folds, fold_count
    )
    groups, zeros = np.zeros(len(folds), int), np.zeros((fold_count, len(folds)), np.float32)
    arguments = groups, np.empty((0, 1), np.float32), folds, training.units, zeros
    terms = fit_term_regression(
        training.columns, targets - mean, *arguments, MODEL_TUNING.max_selection_rows
    )
    candidates: list[FoldParts] = [
        first,
        [[LinearEffect(coefficients[:, 0])] for coefficients in ridge],
        [export_regression(terms, np.ones(1), fold, width) for fold in range(fold_count)],
    ]
    table = np.column_stack([effects, *map(predict, candidates[1:]), scores])
    means = weights @ table / len(weights)
    table = (table - means) * np.sqrt(weights)[:, None]
    prior = np.eye(3) * np.std(table[:, -1] - table[:, 0]) / WEIGHT_PRIOR_DEVIATION
    shares = nnls(np.vstack([table[:, :-1], prior]), np.append(table[:, -1], prior[0]))[0]
    intercept = LinearEffect(np.append(np.zeros(width), means[-1] - means[:-1] @ shares))
    scaled = [
        [*chain(*map(scale_parts, parts, shares, strict=True))]
        for parts in zip(*candidates, strict=True)
    ]
    return [_merge_linear_parts([intercept, *parts]) for parts in scaled]


def _merge_linear_parts(parts: list[Part]) -> list[Part]:
    linear = np.sum([part.coefficients for part in parts if isinstance(part, LinearEffect)], axis=0)
    others = [
        part for part in parts if not isinstance(part, LinearEffect) and part.coefficients.any()
    ]
    return [LinearEffect(linear), *others]
