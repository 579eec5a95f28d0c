"""`estimate_effect`: the average effect of one action against another."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from balancing._arrays import Floats
from balancing.api.evaluation import validate_arguments
from balancing.api.reporting import PRESENTER
from balancing.api.stages import run_by_segment
from balancing.data.evaluation import EvaluationData, prepare_evaluation_data
from balancing.data.log import Log
from balancing.data.log_block import LogBlock
from balancing.data.metrics import select_metric
from balancing.data.segments import attach_segments
from balancing.data.views import fix_action
from balancing.errors import InputError, format_names
from balancing.estimators.base import Estimator
from balancing.estimators.fcb import FCB
from balancing.inference.diagnostics import compute_diagnostics
from balancing.inference.effect import combine_outputs, restrict_to_group
from balancing.inference.estimate import compute_effect_estimate
from balancing.inference.findings import Finding
from balancing.nuisance.base import NuisancePredictions
from balancing.nuisance.fitting import fit_nuisance_models, is_array, is_model_name
from balancing.result import Effect, Result

TARGETS = ("all", "treated", "control")


def estimate_effect(
    log: Log,
    treatment: Any,
    control: Any,
    target: Literal["all", "treated", "control"] = "all",
    *,
    estimator: Estimator | None = None,
    level: float = 0.95,
    metric: Any = None,
    costs: Any = None,
    minimize: bool = False,
    by: Any = None,
) -> Result:
    """Estimate the mean reward under `treatment` minus that under `control`.

    Parameters
    ----------
    log : Log
    treatment, control : hashable
        Two logged actions.
    target : {"all", "treated", "control"}, default="all"
        Whose average effect to estimate. For "all", the interval is for the population. For the
        others it is for the log's own rows that took that action, given their contexts; rows of
        any third action are then left out, with the logged propensities.
    estimator, level, metric, costs, minimize, by
        As for `evaluate`.

    Returns
    -------
    Result
        `value` is the effect, `weights` are signed, and `gain` equals the effect.
    """
    estimator = FCB() if estimator is None else estimator
    validate_arguments(log, estimator, level)
    log = attach_segments(select_metric(log, metric, costs, minimize), by)
    if target not in TARGETS:
        raise InputError(f"target is {target!r}. Use {format_names(TARGETS)}.")
    actions = _find_actions(log, treatment, control)
    effect = Effect(log.labels[actions[0]], log.labels[actions[1]], target)
    if target != "all" and len(log.labels) > 2:
        masks = log.blocks.map(partial(_has_action, [effect.treatment, effect.control]))
        log = log.select_rows(masks, exclude=("propensities", "loggers"))
        actions = _find_actions(log, treatment, control)
        spec = estimator.specify_models(log)
        if is_model_name(spec.propensity_model, "logged") or any(map(is_array, spec[:2])):
            raise InputError(
                f"target={target!r} drops the rows of other actions, so it cannot use logged "
                "propensities or arrays of predictions. Pass models, or a log of two actions."
            )
    # Both actions share one fit of the models.
    policy = partial(_repeat_probabilities, np.isin(np.arange(len(log.labels)), actions) / 2)
    data = prepare_evaluation_data(log, policy, estimator.encoding_options)
    predictions = fit_nuisance_models(data, estimator.specify_models(log))
    return run_by_segment(partial(_analyse_effect, estimator, effect, level), data, predictions)


def _analyse_effect(
    estimator: Estimator,
    effect: Effect,
    level: float,
    data: EvaluationData,
    predictions: NuisancePredictions,
    validity: list[Finding] | None,
) -> Result:
    actions, target = _find_actions(data.log, effect.treatment, effect.control), effect.target
    if target == "all":
        first, second = (
            estimator.compute_weights(fix_action(data, k), predictions) for k in actions
        )
        unsigned = combine_outputs(data, (first, second), (0.5, 0.5))
        output = combine_outputs(data, (first, second), (1.0, -1.0))
    else:
        group, other, sign = (*actions, -1.0) if target == "treated" else (*actions[::-1], 1.0)
        data = fix_action(data, other)
        unsigned = estimator.compute_weights(data, predictions)
        output = restrict_to_group(data, predictions, unsigned, group, sign)
    diagnostics = compute_diagnostics(data, predictions, unsigned, validity)
    # The share of the rows without overlap, relative to the target's.
    factor = 2.0 if target == "all" else 1 / data.logged_shares[group]
    diagnostics = replace(
        diagnostics, unidentified_probability=factor * diagnostics.unidentified_probability
    )
    estimate = compute_effect_estimate(data, predictions, output, diagnostics, level)
    return Result(estimator, data, predictions, output, diagnostics, estimate, PRESENTER, effect)


def _has_action(labels: list[Any], block: LogBlock) -> np.ndarray:
    return np.array([label in labels for label in block.labels], bool)[block.codes]


def _find_actions(log: Log, treatment: Any, control: Any) -> tuple[int, int]:
    first, second = log.action_space.find_indices([treatment, control]).tolist()
    for argument, label, index in (("treatment", treatment, first), ("control", control, second)):
        if index < 0:
            raise InputError(f"{argument} is {label!r}. Name one of {format_names(log.labels)}.")
    if first == second:
        raise InputError(f"treatment and control are both {treatment!r}. Name two actions.")
    return first, second


def _repeat_probabilities(probabilities: Floats, contexts: Any) -> Floats:
    return np.tile(probabilities, (np.shape(contexts)[0], 1))
