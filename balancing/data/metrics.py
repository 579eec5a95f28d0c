"""The choice of one of a log's metrics, or of a ratio of two, with its direction and costs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from balancing._arrays import Floats
from balancing.data.costs import read_row_costs, split_costs
from balancing.data.log import Log
from balancing.data.log_block import METRICS, ROW_COSTS, LogBlock, Metric, RatioScale
from balancing.data.units import assign_units
from balancing.errors import InputError, format_names

__all__ = [
    "Metric",
    "Ratio",
    "attach_costs",
    "select_denominator",
    "select_metric",
    "select_metric_logs",
]


@dataclass(frozen=True)
class Ratio:
    """The metric  mean(numerator) / mean(denominator),  such as revenue per session.

    Parameters
    ----------
    numerator, denominator : hashable
        Two columns of the log's rewards.
    """

    numerator: Any
    denominator: Any

    def __str__(self) -> str:
        return f"{self.numerator}/{self.denominator}"


def select_metric(log: Log, metric: Any = None, costs: Any = None, minimize: bool = False) -> Log:
    """Return a view of `log` whose rewards are one metric, which has `costs`."""
    if metric is None and costs is None and not minimize:
        return log  # its rewards are already the first metric, or an earlier selection
    name = log.metric.name if metric is None else metric
    return select_metric_logs(log, [name], costs, [name] * bool(minimize))[0]


def select_metric_logs(
    log: Log,
    metrics: Sequence[Any] | str | None = None,
    costs: Any = None,
    minimize: Collection[Any] | str = (),
    guardrails: Collection[Any] | str = (),
) -> list[Log]:
    """Return a view of `log` for each metric and guardrail. `costs` applies to the first."""
    guardrails = _to_names(log, guardrails, "guardrails")
    names = _to_names(log, log.metric_names if metrics is None else metrics, "metric")
    if not (names := [name for name in names if name not in guardrails]):
        raise InputError("No metric is left to optimise. Name one that is not a guardrail.")
    if isinstance(minimize, bool):
        minimize = names[: int(minimize)]
    minimize = _to_names(log, minimize, "minimize")
    log, logs = assign_units(log), []  # a duplicate is identical in every metric
    for name in dict.fromkeys([*names, *guardrails]):
        metric = Metric(name, name in minimize, name in guardrails)
        if isinstance(name, Ratio):
            metric = replace(metric, name=str(name), ratio=_measure_ratio(log, name))
            indices = [log.metric_names.index(each) for each in (name.numerator, name.denominator)]
            logs.append(log.replace_rewards(partial(_select_ratio, indices, metric), metric))
        elif len(log.metric_names) == 1 and metric == Metric(name) == log.metric:
            logs.append(log)
        else:
            select = partial(_select_block, log.metric_names.index(name), metric)
            logs.append(log.replace_rewards(select, metric))
    return [logs[0] if costs is None else attach_costs(logs[0], costs), *logs[1:]]


def _to_names(log: Log, names: Any, argument: str) -> list[Any]:
    names = list(names) if isinstance(names, Collection) and not isinstance(names, str) else [names]
    for name in names:
        for part in (name.numerator, name.denominator) if isinstance(name, Ratio) else (name,):
            if part not in log.metric_names:
                hint = f"Use {format_names(log.metric_names)}."
                raise InputError(f"{argument} names {part!r}. {hint}")
    return names


def _select_block(index: int, metric: Metric, block: LogBlock) -> LogBlock:
    columns = dict(block.columns)
    for name in columns.keys() & {"rewards", "reward_variances", "observed"}:
        if columns[name].ndim == 2:
            columns[name] = np.ascontiguousarray(columns[name][:, index])
    return replace(block, columns=columns, metric=metric)


def attach_costs(log: Log, costs: Any) -> Log:
    """Return a view of a log of one metric, which has `costs`."""
    if log.metric.ratio is not None:
        raise InputError("costs does not apply to a Ratio. Subtract them from its numerator.")
    values, sources = split_costs(log.action_space, costs)
    by_label = dict(zip(log.labels, values.tolist(), strict=True))
    metric = replace(
        log.metric, costs=by_label, row_cost_labels=tuple(log.labels[k] for k in sources)
    )
    row_costs = [read_row_costs(log, sources)] if sources else []
    view = log.replace_blocks(log.blocks.map(partial(_add_costs, metric), *row_costs))
    view.metric, view.statistics = metric, log.statistics
    return view


def _add_costs(metric: Metric, block: LogBlock, row_costs: Floats | None = None) -> LogBlock:
    columns = block.columns if row_costs is None else {**block.columns, ROW_COSTS: row_costs}
    return replace(block, columns=columns, metric=metric)


def _measure_ratio(log: Log, ratio: Ratio) -> RatioScale:
    if ratio.numerator == ratio.denominator:
        raise InputError(f"The Ratio has {ratio.numerator!r} twice. Name two metrics.")
    if log.has_column("counts"):
        raise InputError(
            "A Ratio needs the covariance of its two metrics, which a log with counts lacks. Pass "
            "a row for each decision."
        )
    names = [ratio.numerator, ratio.denominator]
    numerator, denominator = log.blocks.sum(partial(_sum_metrics, names)).tolist()
    if denominator <= 0:
        raise InputError(f"The Ratio's denominator {names[1]!r} must have a positive mean.")
    unit = denominator / float(log.reward_statistics.count)
    return RatioScale(ratio.numerator, ratio.denominator, numerator / denominator, unit)


def _sum_metrics(names: list[Any], block: LogBlock) -> Floats:
    return block.row_weights @ block.columns[METRICS][names].to_numpy()


def _select_ratio(indices: list[int], metric: Metric, block: LogBlock) -> LogBlock:
    assert metric.ratio is not None
    (_, _, centre, unit), columns = metric.ratio, dict(block.columns)
    columns["rewards"] = centre + columns["rewards"][:, indices] @ [1 / unit, -centre / unit]
    if "observed" in columns:
        columns["observed"] = columns["observed"][:, indices].min(axis=1)
    return replace(block, columns=columns, metric=metric)


def select_denominator(log: Log) -> Log:
    """Return the view of a ratio's rows whose rewards are its denominator, in its `unit`."""
    ratio = log.metric.ratio
    assert ratio is not None
    return log.replace_rewards(partial(_select_denominator, ratio), Metric(ratio.denominator))


def _select_denominator(ratio: RatioScale, block: LogBlock) -> LogBlock:
    rewards = block.columns[METRICS][ratio.denominator].to_numpy() / ratio.unit
    return replace(
        block, columns={**block.columns, "rewards": rewards}, metric=Metric(ratio.denominator)
    )
