"""Numbers, paragraphs and tables as text."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from tabulate import tabulate

from balancing.data.metrics import Metric
from balancing.result import Result

LINE_WIDTH = 100


class DisplayTable(NamedTuple):
    """Formatted cells. The leading label columns align left, and the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1


def escape_control_characters(value: Any) -> str:
    """Convert `value` to a string with every non-printable character but newline escaped."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(value))


def format_paragraphs(*paragraphs: str) -> str:
    return "\n".join(
        textwrap.fill(escape_control_characters(paragraph), LINE_WIDTH) for paragraph in paragraphs
    )


def format_table(table: DisplayTable, table_format: Literal["plain", "html"] = "plain") -> str:
    """Render `table` with its cells verbatim: a label such as "007" is not parsed as a number."""
    header, *rows = (
        [escape_control_characters(cell).replace("\n", " ") for cell in row]
        for row in [table.header, *table.rows]
    )
    return tabulate(
        rows,
        header,
        tablefmt=table_format,
        stralign="right",
        colalign=["left"] * table.label_column_count,
        disable_numparse=True,
        preserve_whitespace=True,
    )


def choose_decimal_places(value: float, interval: tuple[float, float]) -> int:
    """Keep two significant digits of the half-width, or three if `value` is near an endpoint."""
    low, high = interval
    margin = max((high - low) / 20, min(value - low, high - value))
    scale = margin if 0 < margin < math.inf else abs(value) / 100 or 0.01
    return min(max(1 - math.floor(math.log10(scale)), int(0 < abs(value) < 1)), 15)


def format_with_interval(
    value: float, interval: tuple[float, float], sign: str = "", decimal_places: int | None = None
) -> str:
    """Return "value (low to high)", or only the value if `interval` is NaN.

    `sign` is the sign option of a format specification, such as "+".
    """
    if decimal_places is None:
        decimal_places = choose_decimal_places(value, interval)
    spec = f"{sign},.{decimal_places}f"
    low, high = interval
    return f"{value:{spec}}" + ("" if math.isnan(low) else f" ({low:{spec}} to {high:{spec}})")


def format_percentages(value: float, interval: tuple[float, float]) -> str:
    """Return a signed fraction and its interval as "+5.0% (+1.0% to +9.0%)"."""
    decimal_places = max(choose_decimal_places(value, interval) - 3, 1)
    centre, low, high = (f"{number:+,.{decimal_places}%}" for number in (value, *interval))
    return f"{centre} ({low} to {high})"


def format_at_result_precision(value: float, result: Result) -> str:
    """Format `value` with as many decimal places as `result.value`."""
    return f"{value:,.{choose_decimal_places(result.value, result.interval)}f}"


def describe_metric(metric: Metric) -> str:
    """Return the metric's name, with its role, direction and costs."""
    properties = {
        "guardrail": metric.is_guardrail,
        "lower is better": metric.minimize,
        "capped": metric.cap is not None,
        "with costs": metric.has_costs,
    }
    suffix = ", ".join(name for name, is_set in properties.items() if is_set)
    return f"{metric.name} ({suffix})" if suffix else str(metric.name)


def format_metric_heading(metric: Metric, is_required: bool = False) -> list[str]:
    """Return a line that describes `metric`, if it has more than a name or `is_required`."""
    description = describe_metric(metric)
    return [f"Metric: {description}."] if is_required or description != str(metric.name) else []
