"""The geometry of the report's inline bars, in percent of their track.

They are drawn in CSS inside table rows, so they fit any width and any number of rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from balancing.inference.estimate import Estimate
from balancing.inference.sensitivity import Sensitivity
from balancing.report.tables import ContrastTable

MAX_CONTEXT_BARS = 5


class IntervalBar(NamedTuple):
    low: float
    value: float
    high: float
    zero: float


class StrengthBar(NamedTuple):
    label: str
    strength: float
    width: float
    is_threshold: bool  # a robustness value, and not a recorded context


def compute_interval_bars(table: ContrastTable) -> list[IntervalBar | None]:
    """Return a bar for each row. Metrics have their own scales, and other rows share one."""
    differences = [row.contrast.difference if row.contrast else None for row in table.rows]
    points = [_list_finite_points(difference) for difference in differences]
    if table.label_header == "metric":
        extents = [max(map(abs, row), default=0.0) for row in points]
        ranges = [(-extent, extent) for extent in extents]
    else:
        shared = [0.0, *(point for row in points for point in row)]
        ranges = [(min(shared), max(shared))] * len(points)
    return [
        difference and _scale_interval(difference, *limits)
        for difference, limits in zip(differences, ranges, strict=True)
    ]


def _list_finite_points(difference: Estimate | None) -> list[float]:
    points = (difference.value, *difference.interval) if difference else ()
    return [point for point in points if math.isfinite(point)]


def _scale_interval(difference: Estimate, minimum: float, maximum: float) -> IntervalBar:
    def scale_point(point: float) -> float:
        point = min(max(difference.value if math.isnan(point) else point, minimum), maximum)
        return round(100 * (point - minimum) / (maximum - minimum), 2) if maximum > minimum else 50

    low, high = difference.interval
    return IntervalBar(*map(scale_point, (low, difference.value, high, 0.0)))


def compute_strength_bars(sensitivity: Sensitivity) -> Sequence[StrengthBar]:
    """Return bars for the robustness values and the strongest recorded contexts, on one scale."""
    entries = [("To move the difference to zero", sensitivity.robustness_value, True)]
    if sensitivity.interval_robustness_value > 0:
        entries.append(("To make it insignificant", sensitivity.interval_robustness_value, True))
    strengths = sensitivity.contexts["strength"].dropna().head(MAX_CONTEXT_BARS)
    entries += [(f"Recorded: {name}", strength, False) for name, strength in strengths.items()]
    maximum = max(strength for _, strength, _ in entries) or 1.0
    return [
        StrengthBar(label, strength, round(100 * strength / maximum, 2), is_threshold)
        for label, strength, is_threshold in entries
    ]
