"""`evaluate`, `evaluate_path` and `estimate_effect`."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from balancing.api.stages import build_result, run_stages
from balancing.api.tables import build_path_table
from balancing.data.evaluation import prepare_evaluation_data
from balancing.data.log import Log
from balancing.data.metrics import select_metric
from balancing.data.policy import ContextFreePolicy
from balancing.data.segments import attach_segments
from balancing.errors import InputError, format_names
from balancing.estimators.balancer import Balancer
from balancing.estimators.base import Estimator
from balancing.estimators.fcb import FCB
from balancing.inference.confidence import Confidence
from balancing.nuisance.fitting import fit_nuisance_models
from balancing.qp.path import validate_lam_grid
from balancing.qp.solvers.auto import prefer_newton
from balancing.result import Effect, Result

TARGETS = ("all", "treated", "control")
DEFAULT_LAMS = tuple(np.geomspace(1e-2, 1e4, 13).tolist())


def evaluate(
    log: Log,
    policy: Any,
    estimator: Estimator | None = None,
    level: float = 0.95,
    *,
    metric: Any = None,
    costs: Any = None,
    minimize: bool = False,
    by: Any = None,
    sequential: bool = False,
    cap: float | None = None,
) -> Result:
    """Estimate the reward per decision that a policy would have earned.

    Parameters
    ----------
    log : Log
        The logged decisions.
    policy : array, DataFrame, classifier, callable or str
        The target policy: (n, K) probabilities, n chosen actions, a fitted classifier, a function
        of the contexts, a column name or pattern of the log's file, "uniform" or "always:ACTION".
    estimator : Estimator, optional
        By default `FCB()`.
    level : float, default=0.95
        The confidence level of the intervals.
    metric : hashable, optional
        A column of the log's rewards; by default the first.
    costs : mapping, optional
        The cost of each action, by label, in the metric's units. The value is net of them.
    minimize : bool, default=False
        Whether lower values are better. This sets the verdict, and adds the costs.
    by : str or array-like of shape (n,), optional
        A column that was observed before the action. `result.segments` then has an estimate for
        each of its values.
    sequential : bool, default=False
        Whether the intervals must hold at every look at a growing log. They are then wider.
    cap : float, optional
        A quantile, such as 0.99, to which larger rewards are reduced. The estimand is then the
        mean of the capped metric, and `result.notes` states the cap.

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If an argument is invalid, or the policy takes an action that was never logged.
    SolverError
        If no solver finds certified weights.
    """
    estimator = FCB() if estimator is None else estimator
    validate_arguments(log, estimator)
    confidence = Confidence(level, sequential)
    log = attach_segments(select_metric(log, metric, costs, minimize, cap), by)
    data = prepare_evaluation_data(log, policy, estimator.encoding_options)
    return run_stages(data, estimator, confidence)


def validate_arguments(log: Log, estimator: Estimator) -> None:
    if not isinstance(log, Log):
        raise InputError("log must be a Log. Create one with Log(...) or read_log(...).")
    if not isinstance(estimator, Estimator):
        raise InputError(f"estimator is {estimator!r}. Pass an instance, such as FCB() or SNIPS().")
    estimator.validate_settings(log)


def evaluate_path(
    log: Log, policy: Any, lams: Any = None, estimator: Estimator | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Evaluate a policy at each λ of a grid, with one fit of the nuisance models.

    Parameters
    ----------
    log, policy, level
        As for `evaluate`.
    lams : sequence of float, optional
        By default 13 values from 0.01 to 10,000.
    estimator : FCB or CB, optional
        By default `FCB()`.

    Returns
    -------
    DataFrame
        By λ: `lam`, `value`, `low`, `high`, `effective_size` and `imbalance`.
    """
    estimator = FCB() if estimator is None else estimator
    grid = validate_lam_grid(DEFAULT_LAMS if lams is None else lams).tolist()
    if not isinstance(estimator, Balancer):
        raise InputError(f"{estimator!r} has no λ. Pass FCB(), FCB.paper() or CB().")
    estimator = replace(estimator, solver=prefer_newton(estimator.solver))  # type: ignore[type-var]
    validate_arguments(log, estimator)
    confidence = Confidence(level)
    data = prepare_evaluation_data(log, policy, estimator.encoding_options)
    predictions = fit_nuisance_models(data, estimator.specify_models(log))
    solve_at = estimator.prepare_path(data, predictions)
    table = build_path_table(
        build_result(estimator, confidence, data, [solve_at(lam)])
        for lam in sorted(set(grid))[::-1]
    )
    return table.set_index("lam").loc[grid].reset_index()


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
    sequential: bool = False,
    cap: float | None = None,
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
    estimator, level, metric, costs, minimize, by, sequential, cap
        As for `evaluate`.

    Returns
    -------
    Result
        `value` is the effect, `weights` are negative for the control, and `gain` equals the effect.
    """
    estimator = FCB() if estimator is None else estimator
    validate_arguments(log, estimator)
    confidence = Confidence(level, sequential)
    log = attach_segments(select_metric(log, metric, costs, minimize, cap), by)
    if target not in TARGETS:
        raise InputError(f"target is {target!r}. Use {format_names(TARGETS)}.")
    first, second, group = Effect(treatment, control, target).find_actions(log)
    for argument, label, index in (("treatment", treatment, first), ("control", control, second)):
        if index < 0:
            raise InputError(f"{argument} is {label!r}. Name one of {format_names(log.labels)}.")
    if first == second:
        raise InputError(f"treatment and control are both {treatment!r}. Name two actions.")
    effect = Effect(log.labels[first], log.labels[second], target)
    # This policy tells the models which actions matter. Each side then binds its own target.
    policy = ContextFreePolicy(effect[:2], follows_availability=True)
    data = prepare_evaluation_data(log, policy, estimator.encoding_options, group)
    return run_stages(data, estimator, confidence, effect)
