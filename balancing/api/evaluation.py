"""`evaluate`, `evaluate_path` and `estimate_effect`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from balancing.api.reweighting import attach_population, weight_observed_rows
from balancing.api.stages import build_result, run_stages
from balancing.api.tables import build_path_table
from balancing.data.cap import apply_cap
from balancing.data.evaluation import prepare_evaluation_data
from balancing.data.log import Log
from balancing.data.metrics import Ratio, select_metric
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

TARGETS = ("all", "treated", "control", "overlap")
SCALES = ("difference", "ratio")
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
    population: Any = None,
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
    metric : hashable or Ratio, optional
        A column of the log's rewards, or a ratio of two; by default the first.
    costs : mapping, optional
        The cost of each action, by label, in the metric's units: a number, or by row an array or
        a column's name. The value is net of them.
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
    population : DataFrame or array, optional
        A sample of the contexts of another population, on which to estimate the value.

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
    log = attach_segments(prepare_metric(log, metric, costs, minimize, cap), by)
    log = attach_population(log, population, "population")
    data = prepare_evaluation_data(log, policy, estimator.encoding_options)
    return run_stages(data, estimator, confidence)


def prepare_metric(
    log: Log,
    metric: Any = None,
    costs: Any = None,
    minimize: bool = False,
    cap: float | None = None,
) -> Log:
    """Return the view of `log` on which one metric is analysed."""
    return apply_cap(weight_observed_rows(select_metric(log, metric, costs, minimize)), cap)


def reject_ratio(metric: Any) -> Any:
    """Return `metric`, unless it is a `Ratio`, which is no sum over rows."""
    if isinstance(metric, Ratio):
        raise InputError(
            "metric is a Ratio, which only evaluate, compare and estimate_effect take. Pass one "
            "column, such as its numerator."
        )
    return metric


def prepare_metrics(logs: Sequence[Log], cap: float | None) -> list[Log]:
    """Prepare the views of `select_metric_logs`. `cap` applies to the first."""
    first, *others = map(weight_observed_rows, logs)
    return [apply_cap(first, cap), *others]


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
    confidence, log = Confidence(level), prepare_metric(log)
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
    target: Any = "all",
    *,
    estimator: Estimator | None = None,
    level: float = 0.95,
    metric: Any = None,
    costs: Any = None,
    minimize: bool = False,
    by: Any = None,
    sequential: bool = False,
    cap: float | None = None,
    scale: str = "difference",
) -> Result:
    """Estimate the mean reward under `treatment` minus that under `control`.

    Parameters
    ----------
    log : Log
    treatment, control : hashable
        Two logged actions.
    target : {"all", "treated", "control", "overlap"} or DataFrame, default="all"
        Whose average effect to estimate. "overlap" weights the rows by p(1 − p), and a table has
        the contexts of another population. For "treated" and "control", the interval is for the
        log's own rows that took that action, given their contexts.
    scale : {"difference", "ratio"}, default="difference"
        With "ratio", `value` is the mean under `treatment` divided by that under `control`.
    estimator, level, metric, costs, minimize, by, sequential, cap
        As for `evaluate`.

    Returns
    -------
    Result
        `value` is the effect, `weights` are negative for the control, and `gain` is the difference.
    """
    estimator = FCB() if estimator is None else estimator
    validate_arguments(log, estimator)
    confidence = Confidence(level, sequential)
    log = attach_segments(prepare_metric(log, metric, costs, minimize, cap), by)
    table, target = (target, "population") if np.ndim(target) == 2 else (None, target)
    if table is None and not (isinstance(target, str) and target in TARGETS):
        raise InputError(f"target is {target!r:.80}. Use {format_names(TARGETS)}, or a table.")
    if scale not in SCALES:
        raise InputError(f"scale is {scale!r}. Use {format_names(SCALES)}.")
    first, second = log.action_space.find_pair(treatment, control)
    effect = Effect(log.labels[first], log.labels[second], target, scale)
    log = attach_population(log, table, "target")
    # This policy tells the models which actions matter. Each side then binds its own target.
    policy = ContextFreePolicy(effect[:2], follows_availability=True)
    data = prepare_evaluation_data(
        log, policy, estimator.encoding_options, effect.find_actions(log)[2]
    )
    result = run_stages(data, estimator, confidence, effect)
    _ = result.value  # a ratio to a control's mean of 0 is refused now, and not on first use
    return result
