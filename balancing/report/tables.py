"""A decision's contrasts as tables: by candidate, by metric, by segment and by estimator."""

from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

import pandas as pd

from balancing.decision.contrast import Contrast, Verdict, compare_segments, compute_segment_test
from balancing.decision.ranking import Decision
from balancing.report.sentences import describe_segment_test, describe_verdict, name_sides
from balancing.report.text import (
    DisplayTable,
    choose_decimal_places,
    describe_metric,
    format_percentages,
    format_with_interval,
)


class ContrastRow(NamedTuple):
    label: str
    contrast: Contrast | None  # None for a segment in which the difference is not identified
    verdict: Verdict


class ContrastTable(NamedTuple):
    title: str
    label_header: str  # "policy", "metric" or "segment"
    rows: Sequence[ContrastRow]
    note: str = ""


def build_verdict_tables(decision: Decision) -> list[ContrastTable]:
    """Return a ranking for each metric, or one table of a single candidate's metrics."""
    contrasts, baseline = decision.top_candidate.contrasts, name_sides(decision)[1]
    if len(decision.candidates) == 1:
        rows = [ContrastRow(describe_metric(each.metric), each, each.verdict) for each in contrasts]
        return [ContrastTable(f"Metrics against {baseline}", "metric", rows)] * (len(rows) > 1)
    return [
        ContrastTable(
            f"Candidates against {baseline} on {describe_metric(contrast.metric)}",
            "policy",
            [
                ContrastRow(str(each.name), each.contrasts[index], each.get_verdict(index))
                for each in decision.candidates
            ],
        )
        for index, contrast in enumerate(contrasts)
    ]


def build_segment_tables(decision: Decision) -> list[ContrastTable]:
    """Return the top candidate's segments on each metric that has them."""
    subject = " against ".join(name_sides(decision))
    return [
        ContrastTable(
            f"Segments: {subject} on {contrast.metric.name}",
            "segment",
            [
                ContrastRow(str(label), each, each.verdict if each else Verdict.UNSUPPORTED)
                for label, each in segments.items()
            ],
            describe_segment_test(compute_segment_test(contrast)),
        )
        for contrast in decision.top_candidate.contrasts
        if (segments := compare_segments(contrast))
    ]


def _format_contrast(
    contrast: Contrast, decimal_places: int, includes_lift: bool
) -> dict[str, str]:
    cells = {"difference": format_with_interval(*contrast.difference[:2], "+", decimal_places)}
    if contrast.baseline_value is not None:
        cells["baseline"] = f"{contrast.baseline_value:,.{decimal_places}f}"
        cells["value"] = f"{contrast.result.value:,.{decimal_places}f}"
    if includes_lift and contrast.lift is not None:
        cells["lift"] = format_percentages(*contrast.lift)
    return cells


def build_contrast_display(table: ContrastTable, includes_lift: bool = True) -> DisplayTable:
    """Format `table`, omitting the columns that are empty or, for a ranking, constant."""
    precisions = {
        row.contrast: choose_decimal_places(*row.contrast.difference[:2])
        for row in table.rows
        if row.contrast
    }
    if precisions and table.label_header != "metric":  # the rows have the same units
        precisions = dict.fromkeys(precisions, median_high(precisions.values()))
    records = [
        _format_contrast(contrast, precisions[contrast], includes_lift) if contrast else {}
        for _, contrast, _ in table.rows
    ]
    names = ["baseline"] * (table.label_header != "policy") + ["value", "difference", "lift"]
    names = [name for name in names if any(name in record for record in records)]
    rows = [
        [
            row.label,
            describe_verdict(row.verdict, bool(row.contrast and row.contrast.metric.is_guardrail)),
            *(record.get(name, "-") for name in names),
        ]
        for row, record in zip(table.rows, records, strict=True)
    ]
    return DisplayTable([table.label_header, "verdict", *names], rows, label_column_count=2)


def select_primary_metric(comparison_table: pd.DataFrame) -> pd.DataFrame:
    return comparison_table[comparison_table["metric"] == comparison_table["metric"].iloc[0]]


def build_comparison_display(comparison_table: pd.DataFrame) -> DisplayTable:
    """Format one metric of the output of `compare`. A single policy has no differences."""
    baseline = comparison_table["baseline"].iloc[0]
    header = ["policy", "estimator", "value", f"minus {baseline}", "minus logging policy"]
    rows = [
        [
            str(row.policy),
            row.estimator + ("" if row.supported else " (insufficient support)"),
            format_with_interval(row.value, (row.low, row.high)),
            "-"
            if row.policy == baseline
            else format_with_interval(
                row.difference, (row.difference_low, row.difference_high), "+"
            ),
            format_with_interval(row.gain, (row.gain_low, row.gain_high), "+"),
        ]
        for row in comparison_table.itertuples()
    ]
    if comparison_table["policy"].nunique() == 1:
        for cells in [header, *rows]:
            del cells[-2]
    return DisplayTable(header, rows, label_column_count=2)
