"""Results as JSON."""

import json
import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from balancing.decision.contrast import (
    Contrast,
    Verdict,
    compare_segments,
    compute_robustness,
    compute_segment_test,
)
from balancing.decision.ranking import Decision, decide_results
from balancing.report.sentences import describe_verdict, format_headline
from balancing.result import Result


def build_record(result: Result) -> dict[str, Any]:
    """Return the fields that `--json` prints. The keys are a public interface."""
    return {
        "value": result.value,
        "interval": result.interval,
        "standard_error": result.standard_error,
        "level": result.level,
        "sequential": result.confidence.is_sequential,
        "estimator": result.estimator.name,
        "rows": result.row_count,
        "effective_size": result.effective_size,
        "logged_value": result.logged_value,
        "gain": result.gain._asdict(),
        "supported": result.supported,
        "notes": result.notes,
        "settings": result.settings,
        "passes": result.pass_count,
        "prices": result.prices.to_dict("records"),
        "diagnostics": result.diagnostics.reset_index().to_dict("records"),
    }


def _build_metric_fields(result: Result) -> dict[str, Any]:
    metric = result.log.metric
    return {
        "metric": metric.name,
        "minimize": metric.minimize,
        "guardrail": metric.is_guardrail,
        "cap": metric.cap and metric.cap._asdict(),
        "value": result.value,
        "interval": result.interval,
    }


def _build_contrast_record(contrast: Contrast) -> dict[str, Any]:
    lift = None if contrast.result.log.lazy else contrast.lift
    return {
        "metric": contrast.metric.name,
        "verdict": contrast.verdict,
        "value": contrast.result.value,
        "baseline_value": contrast.baseline_value,
        "difference": contrast.difference._asdict(),
        "lift": lift and lift._asdict(),
        "worst_case": contrast.worst_case,
    }


def build_decision_record(decision: Decision) -> dict[str, Any]:
    """Return the verdicts. "segments" and "robustness" describe the first candidate."""
    top_candidate = decision.top_candidate
    sensitivity = None if decision.result.log.lazy else compute_robustness(top_candidate.primary)
    return {
        "verdict": decision.verdict,
        "headline": format_headline(decision),
        "recommended": decision.recommended and decision.recommended.name,
        "baseline": decision.baseline_name,
        "comparisons": decision.comparison_count,
        "candidates": [
            {
                "policy": candidate.name,
                "verdict": candidate.verdict,
                "metrics": [_build_contrast_record(each) for each in candidate.contrasts],
            }
            for candidate in decision.candidates
        ],
        "segments": [
            {"segment": label, "metric": contrast.metric.name, "verdict": Verdict.UNSUPPORTED}
            | (_build_contrast_record(segment) if segment else {})
            for contrast in top_candidate.contrasts
            for label, segment in compare_segments(contrast).items()
        ],
        "segment_test": (test := compute_segment_test(top_candidate.primary)) and test._asdict(),
        "robustness": sensitivity
        and {
            "robustness_value": sensitivity.robustness_value,
            "interval_robustness_value": sensitivity.interval_robustness_value,
        },
    }


def build_metrics_record(results: Sequence[Result]) -> dict[str, Any]:
    """Return the record of the first result, with "decision" and an entry in "metrics" for each."""
    decision = decide_results(results)
    metrics = [
        _build_metric_fields(result)
        | {
            "standard_error": result.standard_error,
            "logged_value": result.logged_value,
            "gain": result.gain._asdict(),
            "supported": result.supported,
            "conclusion": describe_verdict(contrast.verdict, contrast.metric.is_guardrail),
            "notes": result.notes,
        }
        for result, contrast in zip(results, decision.top_candidate.contrasts, strict=True)
    ]
    record = build_record(results[0]) | {"metric": results[0].metric, "metrics": metrics}
    if results[0].effect is not None:
        record |= results[0].effect._asdict()
    return record | {"decision": build_decision_record(decision)}


def build_comparison_record(decision: Decision, comparison_table: pd.DataFrame) -> dict[str, Any]:
    """Return the decision and each metric's rows. "value" is that of the table's first row."""
    tables = (table for _, table in comparison_table.groupby("metric", sort=False))
    metrics = [
        _build_metric_fields(result) | {"comparison": table.to_dict("records")}
        for result, table in zip(next(iter(decision.results.values())), tables, strict=True)
    ]
    primary = {key: metrics[0][key] for key in ("value", "interval", "comparison", "metric")}
    return primary | {"metrics": metrics, "decision": build_decision_record(decision)}


def _replace_non_finite(value: Any) -> Any:
    """Recursively replace NaN and infinity, which JSON cannot represent, with None."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_json(content: dict[str, Any]) -> str:
    return json.dumps(_replace_non_finite(content), default=str)
