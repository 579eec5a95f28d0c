"""`estimate_effect`: the average effect of one action against another."""

from typing import Any, Literal

from balancing.api.evaluation import validate_arguments
from balancing.api.stages import run_stages
from balancing.data.evaluation import prepare_evaluation_data
from balancing.data.log import Log
from balancing.data.metrics import select_metric
from balancing.data.policy import ContextFreePolicy
from balancing.data.segments import attach_segments
from balancing.errors import InputError, format_names
from balancing.estimators.base import Estimator
from balancing.estimators.fcb import FCB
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
        others it is for the log's own rows that took that action, given their contexts.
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
    first, second, _ = Effect(treatment, control, target).find_actions(log)
    for argument, label, index in (("treatment", treatment, first), ("control", control, second)):
        if index < 0:
            raise InputError(f"{argument} is {label!r}. Name one of {format_names(log.labels)}.")
    if first == second:
        raise InputError(f"treatment and control are both {treatment!r}. Name two actions.")
    effect = Effect(log.labels[first], log.labels[second], target)
    # This policy tells the models which actions matter. Each side then binds its own target.
    policy = ContextFreePolicy(effect[:2], follows_availability=True)
    data = prepare_evaluation_data(log, policy, estimator.encoding_options)
    return run_stages(data, estimator, level, effect)
