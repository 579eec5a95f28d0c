"""`compare`: several policies, estimators and metrics."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from balancing.api.evaluation import prepare_metrics, validate_arguments
from balancing.api.reporting import write_comparison_report
from balancing.api.reweighting import attach_population
from balancing.api.stages import run_stages
from balancing.api.tables import build_comparison_table
from balancing.data.evaluation import EncodingOptions, EvaluationData, prepare_evaluation_data
from balancing.data.log import Log
from balancing.data.metrics import select_metric_logs
from balancing.data.segments import attach_segments
from balancing.decision.ranking import Decision, decide_policies
from balancing.errors import InputError, add_error_context, format_names
from balancing.estimators.base import Estimator
from balancing.estimators.fcb import FCB
from balancing.inference.confidence import Confidence
from balancing.io.output import validate_output_path
from balancing.nuisance.fitting import reuse_context_models
from balancing.result import Result

type Estimators = Iterable[Estimator] | Mapping[Any, Estimator] | Estimator | None


def _name_estimators(log: Log, estimators: Estimators) -> dict[Any, Estimator]:
    """Validate `estimators`, and key them by name. A repeated default name gets a number."""
    if isinstance(estimators, Estimator | str):
        estimators = [estimators]
    estimators = estimators or [FCB()]
    listed = list(estimators.values() if isinstance(estimators, Mapping) else estimators)
    for estimator in listed:
        validate_arguments(log, estimator)
    names = (
        estimators if isinstance(estimators, Mapping) else deduplicate_names(e.name for e in listed)
    )
    return dict(zip(names, listed, strict=True))


def deduplicate_names(names: Iterable[str]) -> Iterator[str]:
    """Yield `names`, with "(2)" after the second occurrence of each, and so on."""
    counts = Counter[str]()
    for name in names:
        counts[name] += 1
        yield name if counts[name] == 1 else f"{name} ({counts[name]})"


def evaluate_policies(
    log: Log,
    policies: Mapping[Any, Any],
    estimators: Estimators,
    confidence: Confidence,
    by: Any = None,
    population: Any = None,
) -> Iterator[tuple[Any, Result]]:
    """Yield the name and the result of each policy, by each estimator in turn."""
    if not isinstance(policies, Mapping) or not policies:
        raise InputError('policies must map names to policies, such as {"new": new, "old": old}.')
    log = attach_population(attach_segments(log, by), population, "population")
    estimators = list(_name_estimators(log, estimators).values())
    first: dict[EncodingOptions, EvaluationData] = {}
    for name, policy in policies.items():
        prepared: dict[EncodingOptions, EvaluationData] = {}
        for estimator in estimators:
            with add_error_context(f"For the policy {name!r}"):
                if (key := estimator.encoding_options) not in prepared:
                    prepared[key] = prepare_evaluation_data(log, policy, key)
                    reuse_context_models(first.setdefault(key, prepared[key]), prepared[key])
                yield name, run_stages(prepared[key], estimator, confidence)


def decide_by_estimator(
    logs: Sequence[Log],
    policies: Mapping[Any, Any],
    estimators: Estimators,
    confidence: Confidence,
    baseline: Any = None,
    by: Any = None,
    population: Any = None,
) -> dict[Any, Decision]:
    """Evaluate `policies` on a view of the log for each metric, and decide by each estimator."""
    named = _name_estimators(logs[0], estimators)
    by_metric = [
        [
            result
            for _, result in evaluate_policies(log, policies, named, confidence, by, population)
        ]
        for log in logs
    ]
    runs = list(zip(*by_metric, strict=True))  # by policy, then by estimator
    return {
        name: decide_policies(dict(zip(policies, runs[index :: len(named)], strict=True)), baseline)
        for index, name in enumerate(named)
    }


def compare(
    log: Log,
    policies: Mapping[Any, Any],
    estimators: Estimators = None,
    level: float = 0.95,
    baseline: Any = None,
    *,
    metrics: Any = None,
    costs: Any = None,
    minimize: Any = (),
    guardrails: Any = (),
    by: Any = None,
    report: str | os.PathLike[str] | None = None,
    sequential: bool = False,
    cap: float | None = None,
    population: Any = None,
) -> pd.DataFrame:
    """Evaluate several policies by several estimators.

    Parameters
    ----------
    log, level, sequential, population
        As for `evaluate`.
    policies : mapping
        Policies by name, each as for `evaluate`.
    estimators : iterable of Estimator, or mapping from name to Estimator, optional
        By default `[FCB()]`.
    baseline : hashable, optional
        A name in `policies`; by default the last.
    metrics : sequence, optional
        Columns of the log's rewards or `Ratio`s, the primary one first. By default all columns.
    costs, cap
        As for `evaluate`. They apply to the primary metric.
    minimize, guardrails : sequence, optional
        The metrics whose lower values are better, and those that must only not get worse.
    by : optional
        The segments of the report, as for `evaluate`. Requires `report`.
    report : str or path-like, optional
        Write an HTML report to this file. Its decision is that of the first estimator.

    Returns
    -------
    DataFrame
        A row for each metric, policy and estimator. `difference` is the value minus the
        baseline's, and `gain` is the value minus the logging policy's. Both are paired by row,
        and their intervals are simultaneous over the metrics and the policies other than the
        baseline; `low` and `high` are marginal. `verdict` is "better", "worse", "inconclusive",
        "unsupported", "no interval" or "baseline", or on the primary metric "harms guardrail".
        `lift` is the difference over the baseline's value; it is NaN on a lazy log, or where that
        value is near 0. A single policy's verdict and lift are against the logging policy.
    """
    if baseline is not None and baseline not in policies:
        raise InputError(f"baseline is {baseline!r}. Name one of {format_names(policies)}.")
    if by is not None and report is None:
        raise InputError(
            "by only adds segments to the report. Pass report too, or use evaluate(..., by=...)."
        )
    estimators, confidence = _name_estimators(log, estimators), Confidence(level, sequential)
    if report is not None:
        validate_output_path(report, log.paths)
    logs = prepare_metrics(select_metric_logs(log, metrics, costs, minimize, guardrails), cap)
    decisions = decide_by_estimator(
        logs, policies, estimators, confidence, baseline, by, population
    )
    if report is not None:
        write_comparison_report(decisions, report)
    return build_comparison_table(decisions)
