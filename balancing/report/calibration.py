"""A calibration as text."""

import pandas as pd

from balancing._arrays import Floats
from balancing.report.text import DisplayTable, format_paragraphs, format_table

MAX_DISPLAYED_MARGINS = 40


def describe_calibration(weights: Floats, binding: list[str]) -> list[str]:
    """Return a sentence on the weights, and one on each constraint that binds."""
    relative, effective_size = len(weights) * weights, 1 / (weights @ weights)
    summary = (
        f"The {len(weights):,} weights have an effective sample size of {effective_size:,.0f}, a "
        f"design effect of {len(weights) / effective_size:.2f}. They range from "
        f"{relative.min():.2f} to {relative.max():.2f} times their mean."
    )
    return [summary, *(f"{each} binds." for each in binding)]


def build_margin_table(balance: pd.DataFrame) -> DisplayTable:
    rows = [
        [str(name), *(f"{v:,.6g}" for v in values)]
        for name, *values in balance.round(10).itertuples()
    ]
    return DisplayTable(["margin", *balance.columns], rows)


def format_calibration(weights: Floats, balance: pd.DataFrame, binding: list[str]) -> str:
    lines = [format_paragraphs(*describe_calibration(weights, binding))]
    lines.append(format_table(build_margin_table(balance.head(MAX_DISPLAYED_MARGINS))))
    if (omitted_count := len(balance) - MAX_DISPLAYED_MARGINS) > 0:
        lines.append(f"and {omitted_count:,} more margins")
    return "\n\n".join(lines)
