"""From the default learners of each action's reward to the stored functions of an effect."""

import numpy as np

from balancing._arrays import Floats
from balancing.learning.effect.functions import (
    Inputs,
    LinearEffect,
    NetworkEffect,
    Part,
    SplineEffect,
    scale_parts,
)
from balancing.nuisance.default.inputs import InputMap
from balancing.nuisance.default.network import Network
from balancing.nuisance.default.ridge import RidgeLearner
from balancing.nuisance.default.stack import RewardStack
from balancing.nuisance.default.terms.basis import Shape
from balancing.nuisance.default.terms.regression import TermLearner, TermRegression
from balancing.nuisance.default.tuning import MODEL_TUNING


def export_inputs(input_map: InputMap, fold: int) -> Inputs:
    features = input_map.direct_features, input_map.scored_features
    return Inputs(*features, input_map.score_coefficients[fold])


def export_stack(stack: RewardStack, contrast: Floats, fold: int, width: int) -> list[Part]:
    """Return the fold's predictions times `contrast`, which is by action, on `width` features."""
    contrast, parts = contrast[stack.input_map.action_order], []
    for weight, learner in stack.learners:
        exported: list[Part]
        if isinstance(learner, RidgeLearner):
            matrix = np.vstack([learner.coefficients[fold], learner.intercepts[fold]])
            exported = [LinearEffect(matrix @ contrast)]
        elif isinstance(learner, Network):
            exported = [_export_network(learner, stack.input_map, contrast, fold)]
        else:
            assert isinstance(learner, TermLearner)
            exported = _export_term_learner(learner, contrast, fold, width)
        parts += scale_parts(exported, weight)
    return parts


def _export_network(network: Network, input_map: InputMap, contrast: Floats, fold: int) -> Part:
    weights, biases = ([each[fold] for each in network.layers[start::2]] for start in (0, 1))
    weights[0] = weights[0][:-1]  # the last input is always 0
    cosine_layer, rectified_layer, outputs = map(np.vstack, zip(weights, biases, strict=True))
    scales, linear_range = np.asarray(input_map.compression_scales)[:-1], MODEL_TUNING.linear_range
    coefficients = outputs[:, 1 : len(contrast) + 1] @ contrast  # the shared output cancels
    return NetworkEffect(
        np.float32([linear_range]), scales, cosine_layer, rectified_layer, coefficients
    )


def _export_term_learner(
    learner: TermLearner, contrast: Floats, fold: int, width: int
) -> list[Part]:
    pooled_contrast, parts = contrast.copy(), []
    for action, model in learner.by_action.items():
        if contrast[action]:
            pooled_contrast[action] *= model.covariate_slopes[fold]
            parts += export_regression(model, contrast[[action]], fold, width)
    return parts + export_regression(learner.pooled, pooled_contrast, fold, width)


def export_regression(model: TermRegression, contrast: Floats, fold: int, width: int) -> list[Part]:
    """Return the fold's predictions times `contrast`, which is by group."""
    coefficients = model.coefficients[fold] * (model.memberships @ contrast)
    features = model.features.select(coefficients != 0)
    shape = len(features.terms), len(MODEL_TUNING.term_thresholds)
    columns, shapes, knots = np.full(shape, -1), np.zeros(shape, int), np.zeros(shape, np.float32)
    for row, term in enumerate(features.terms):
        for position, (column, factor_shape, knot_index) in enumerate(term):
            columns[row, position], shapes[row, position] = column, factor_shape
            if factor_shape != Shape.LINEAR:
                knots[row, position] = features.basis.knots[column][knot_index]
    bounds = np.hstack([features.lower, features.upper])
    return [
        SplineEffect(columns, shapes, knots, bounds, coefficients[coefficients != 0]),
        LinearEffect(np.append(np.zeros(width), model.intercepts[fold] @ contrast)),
    ]
