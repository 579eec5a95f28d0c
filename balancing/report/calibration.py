"""A calibration as text."""

import pandas as pd

from balancing.qp.solution import Solution
from balancing.report.text import DisplayTable, format_paragraphs, format_table

MAX_DISPLAYED_MARGINS = 40


def describe_calibration(solution: Solution) -> list[str]:
    """Return a sentence on the weights, and one on each constraint that binds."""
    relative = len(solution.weights) * solution.weights
    summary = (
        f"The {len(relative):,} weights have an effective sample size of "
        f"{solution.effective_size:,.0f}, a design effect of "
        f"{len(relative) / solution.effective_size:.2f}. They range from {relative.min():.2f} to "
        f"{relative.max():.2f} times their mean."
    )
    binding = (each.constraint for each in solution.prices if each.binds)
    return [summary, *(f"{each!r} binds." for each in binding if each.bounds_rows)]


def build_margin_table(balance: pd.DataFrame) -> DisplayTable:
    rows = [
        [str(name), *(f"{v:,.6g}" for v in values)]
        for name, *values in balance.round(10).itertuples()
    ]
    return DisplayTable(["margin", *balance.columns], rows)


def format_calibration(solution: Solution, balance: pd.DataFrame) -> str:
    lines = [format_paragraphs(*describe_calibration(solution))]
    lines.append(format_table(build_margin_table(balance.head(MAX_DISPLAYED_MARGINS))))
    if (omitted_count := len(balance) - MAX_DISPLAYED_MARGINS) > 0:
        lines.append(f"and {omitted_count:,} more margins")
    return "\n\n".join(lines)
