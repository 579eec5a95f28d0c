"""Several results as one DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from balancing.decision.contrast import Contrast
from balancing.decision.ranking import Decision
from balancing.inference.estimate import Estimate
from balancing.result import Result

ZERO_DIFFERENCE = Estimate(0.0, (0.0, 0.0), 0.0)
BASELINE_VERDICT = "baseline"


def build_comparison_table(decisions: Mapping[Any, Decision]) -> pd.DataFrame:
    """Return a row for each metric, policy and estimator, from the decisions by estimator name."""
    first = next(iter(decisions.values()))
    return pd.DataFrame(
        {"policy": name, "estimator": estimator_name} | _build_row(decision, name, metric_index)
        for metric_index in range(len(first.top_candidate.contrasts))
        for name in first.results
        for estimator_name, decision in decisions.items()
    )


def _build_row(decision: Decision, name: Any, metric_index: int) -> dict[str, Any]:
    result, is_single = decision.results[name][metric_index], len(decision.results) == 1
    difference, verdict, lift = ZERO_DIFFERENCE, BASELINE_VERDICT, ZERO_DIFFERENCE[:2]
    if candidate := next((each for each in decision.candidates if each.name == name), None):
        verdict = candidate.get_verdict(metric_index).value
        contrast = candidate.contrasts[metric_index]
        difference = difference if is_single else contrast.difference
        lift = (not result.log.lazy and contrast.lift) or (np.nan, (np.nan, np.nan))
    gain = Contrast(result, None, decision.top_candidate.primary.confidence).difference
    return {
        "value": result.value,
        "low": result.interval[0],
        "high": result.interval[1],
        "standard_error": result.standard_error,
        "baseline": name if is_single else decision.baseline_name,
        **_flatten_difference("difference", difference),
        **_flatten_difference("gain", gain),
        "effective_size": result.effective_size,
        "supported": result.supported,
        "metric": result.metric,
        "verdict": verdict,
        **_flatten_difference("lift", lift),
    }


def _flatten_difference(name: str, difference: Sequence[Any]) -> dict[str, float]:
    value, (low, high), *_ = difference
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def build_path_table(results: Iterable[Result]) -> pd.DataFrame:
    """Return a row for each result's λ. `imbalance` is averaged over actions under the policy."""
    return pd.DataFrame(
        {
            "lam": result.settings["lam"],
            "value": result.value,
            "low": result.interval[0],
            "high": result.interval[1],
            "effective_size": result.effective_size,
            "imbalance": np.nansum(result.diagnostics.eval("policy_share * imbalance_after")),
        }
        for result in results
    )
