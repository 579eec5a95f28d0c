"""The choice of one of a log's metrics, with its direction, its cap and the actions' costs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.actions import ActionSpace
from balancing.data.cap import compute_cap
from balancing.data.log import Log
from balancing.data.log_block import LogBlock, Metric
from balancing.data.units import assign_units
from balancing.errors import InputError, format_names

__all__ = ["Metric", "resolve_costs", "select_metric", "select_metric_logs"]


def select_metric(
    log: Log,
    metric: Any = None,
    costs: Any = None,
    minimize: bool = False,
    cap: float | None = None,
) -> Log:
    """Return a view of `log` whose rewards are one metric, which has `costs` and `cap`."""
    if metric is None and costs is None and not minimize and cap is None:
        return log  # its rewards are already the first metric, or an earlier selection
    name = log.metric.name if metric is None else metric
    return select_metric_logs(log, [name], costs, [name] * bool(minimize), cap=cap)[0]


def select_metric_logs(
    log: Log,
    metrics: Sequence[Any] | str | None = None,
    costs: Any = None,
    minimize: Collection[Any] | str = (),
    guardrails: Collection[Any] | str = (),
    cap: float | None = None,
) -> list[Log]:
    """Return a view of `log` for each metric and guardrail. The first has `costs` and `cap`."""
    minimize, guardrails = (
        _to_names(log, minimize, "minimize"),
        _to_names(log, guardrails, "guardrails"),
    )
    names = _to_names(log, log.metric_names if metrics is None else metrics, "metric")
    names = [name for name in names if name not in guardrails]
    if not names:
        raise InputError("No metric is left to optimise. Name one that is not a guardrail.")
    log, logs = assign_units(log), []  # a duplicate is identical in every metric
    for name in dict.fromkeys([*names, *guardrails]):
        metric_costs = (
            None if costs is None or name != names[0] else resolve_costs(log.action_space, costs)
        )
        by_label = (
            {}
            if metric_costs is None
            else dict(zip(log.labels, metric_costs.tolist(), strict=True))
        )
        metric = Metric(name, name in minimize, name in guardrails, by_label)
        if len(log.metric_names) == 1 and metric == Metric(name):
            logs.append(log)
            continue
        select = partial(_select_block, log.metric_names.index(name), metric)
        logs.append(log.replace_rewards(select, metric))
    if cap is not None:
        metric = replace(logs[0].metric, cap=compute_cap(logs[0], cap))
        logs[0] = logs[0].replace_rewards(partial(replace, metric=metric), metric)
    return logs


def _to_names(log: Log, names: Any, argument: str) -> list[Any]:
    if isinstance(names, bool):
        return log.metric_names[: int(names)]
    names = list(names) if isinstance(names, Collection) and not isinstance(names, str) else [names]
    for name in names:
        if name not in log.metric_names:
            raise InputError(f"{argument} names {name!r}. Use {format_names(log.metric_names)}.")
    return names


def resolve_costs(action_space: ActionSpace, costs: Any) -> Floats:
    """Return the cost of each action, from a mapping by label (default 0) or a sequence of K."""
    if not isinstance(costs, Mapping | pd.Series):
        if np.shape(costs) != (len(action_space),):
            raise InputError(
                f"costs is {costs!r:.80}. Pass a dict from action to cost, or a cost for each."
            )
        costs = dict(zip(action_space.labels, costs, strict=True))
    values = np.zeros(len(action_space))
    for label, cost in costs.items():
        if (index := action_space.find_indices([label])[0]) < 0:
            raise InputError(f"costs names {label!r}. Use {format_names(action_space.labels)}.")
        validate_number(f"The cost of {label!r}", cost, minimum=-1e100)
        values[index] = cost
    return values


def _select_block(index: int, metric: Metric, block: LogBlock) -> LogBlock:
    columns = dict(block.columns)
    for name in columns.keys() & {"rewards", "reward_variances"}:
        if columns[name].ndim == 2:
            columns[name] = np.ascontiguousarray(columns[name][:, index])
    return replace(block, columns=columns, metric=metric)
