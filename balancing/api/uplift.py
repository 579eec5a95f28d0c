"""`evaluate_scores`: whether uplift scores rank the rows by their effect."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from balancing._arrays import Floats
from balancing.api.evaluation import (
    estimate_effect,
    prepare_metric,
    reject_ratio,
    validate_arguments,
)
from balancing.data.alignment import to_table
from balancing.data.log import Log
from balancing.data.prediction_trace import compare_training_rows, trace_predictions
from balancing.data.validators import to_series, validate_finite
from balancing.errors import InputError, add_error_context, format_names
from balancing.estimators.base import Estimator
from balancing.estimators.baselines import SNDR
from balancing.inference.findings import IN_SAMPLE_SCORES
from balancing.inference.influence import InfluenceMoments
from balancing.inference.ranking import RANK_METRICS, RankEstimate, Ranking
from balancing.io.output import validate_output_path, write_atomically
from balancing.result import Result

CURVE_SHARES = np.linspace(0, 1, 101)


def evaluate_scores(
    log: Log,
    scores: Any,
    treatment: Any,
    control: Any,
    *,
    baseline: Any = None,
    estimator: Estimator | None = None,
    level: float = 0.95,
    metric: Any = None,
    costs: Any = None,
    minimize: bool = False,
    cap: float | None = None,
    report: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Estimate how much better than at random each score ranks the rows by their effect.

    Parameters
    ----------
    log : Log
        A log in memory.
    scores : mapping or DataFrame
        By name: a predicted effect for each row, from a model that was not fitted to that row, or
        a fitted model with `predict`. With `minimize`, the lowest are treated first.
    treatment, control : hashable
        Two logged actions.
    baseline : hashable, optional
        The name that the others are compared with; by default the last.
    estimator : Estimator, optional
        The source of each row's doubly robust score; by default `SNDR()`.
    level, metric, costs, minimize, cap
        As for `evaluate`.
    report : str or path-like, optional
        Write an HTML report to this file.

    Returns
    -------
    DataFrame
        A row for each `score` and `statistic`, "AUTOC" or "Qini": its `value`, `low`, `high` and
        `standard_error`, the paired `difference` from the `baseline` with `difference_low` and
        `difference_high`, and `supported`. Random scores have a value of 0, and better ones a
        positive one. `attrs` has the `notes`, and the `curves` that `plots.uplift` draws.
    """
    estimator = SNDR() if estimator is None else estimator
    validate_arguments(log, estimator)
    if not (isinstance(scores, Mapping | pd.DataFrame) and len(names := list(scores))):
        raise InputError('scores must map names to scores, such as {"mine": scores}.')
    if (baseline := names[-1] if baseline is None else baseline) not in names:
        raise InputError(f"baseline is {baseline!r}. Name one of {format_names(names)}.")
    if report is not None:
        validate_output_path(report, log.paths)
    columns = {name: _resolve_scores(log, name, scores[name]) for name in names}
    log = prepare_metric(log, reject_ratio(metric), costs, minimize, cap)
    effect = estimate_effect(log, treatment, control, estimator=estimator, level=level)
    if not effect.has_interval:
        raise InputError(f"{estimator.name} has no score for each row. Use SNDR() or FCB().")
    sign, weights = log.metric.sign, effect.data.blocks.block.row_weights
    effects = sign * (effect.score.terms.block.influence + effect.value)
    rankings = {name: Ranking(sign * each, effects, weights) for name, (each, _) in columns.items()}
    estimates = {(name, k): rankings[name].estimate(k) for name in names for k in RANK_METRICS}
    records = []
    for (name, statistic), estimate in estimates.items():
        difference = estimate.subtract(estimates[baseline, statistic])
        record = {"score": name, "statistic": statistic} | _summarise_estimate(effect, estimate)
        paired = _summarise_estimate(effect, difference)
        record |= {"baseline": baseline, "difference": paired["value"]}
        record |= {f"difference_{end}": paired[end] for end in ("low", "high")}
        records.append(record | {"supported": effect.supported and not columns[name][1]})
    table = pd.DataFrame(records)
    in_sample = [f"{name}: {IN_SAMPLE_SCORES}" for name in names if columns[name][1]]
    curves = {
        name: (sign * each.compute_curve(CURVE_SHARES)).tolist() for name, each in rankings.items()
    }
    table.attrs = {"level": level, "notes": effect.notes + in_sample, "curves": curves}
    if report is not None:
        from balancing.report.pages import render_uplift_page  # needs the `report` extra

        with write_atomically(report, log.paths) as path:
            path.write_text(render_uplift_page(table), encoding="utf-8")
    return table


def _resolve_scores(log: Log, name: Any, scores: Any) -> tuple[Floats, bool]:
    """Return the scores, and whether a model of this package was fitted to these rows."""
    block = log.block
    with add_error_context(f"For the score {name!r}"), trace_predictions() as trace:
        values = scores.predict(block.given_contexts) if hasattr(scores, "predict") else scores
        column = to_series(to_table(values, "scores", len(block), block.index, None), "scores")
        values = validate_finite(column, block.locator, "scores")
    return values, any(
        each.has_training_rows() for each in compare_training_rows(trace, block).values()
    )


def _summarise_estimate(effect: Result, estimate: RankEstimate) -> dict[str, float]:
    terms, scale = effect.score.terms.block, effect.data.reward_scale
    slopes = effect.log.metric.sign * estimate.slopes
    terms = terms._replace(
        weights=slopes * terms.weights,
        influence=estimate.influence,
        reward_slopes=slopes * terms.reward_slopes,
    )
    moments = InfluenceMoments.from_terms(effect.data.blocks.block, terms, scale)
    variance, degrees_of_freedom, *_ = moments.estimate_variance()
    error = scale * math.sqrt(variance)
    margin = error * stdtrit(degrees_of_freedom, (1 + effect.level) / 2)
    low, high = estimate.value - margin, estimate.value + margin
    return {"value": estimate.value, "low": low, "high": high, "standard_error": error}
