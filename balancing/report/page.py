"""The report: one self-contained HTML page."""

import base64
import io
import math
import os
import platform
import reprlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple

import pandas as pd

from balancing import __version__
from balancing.decision.contrast import SingleActionComparison, compute_robustness
from balancing.decision.ranking import Decision
from balancing.errors import require_extra
from balancing.inference.estimate import Estimate
from balancing.inference.sensitivity import Sensitivity
from balancing.report import diagnostics, plots, sentences, tables, text
from balancing.report.tables import ContrastTable
from balancing.result import Result

require_extra("report", "jinja2", feature="The HTML report")
import jinja2  # noqa: E402
from matplotlib import rc_context  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

MAX_CONTEXT_BARS = 5
REPORTED_PACKAGES = ("numpy", "scipy", "pandas", "scikit-learn", "cvxpy", "osqp")
# Labels are SVG text elements, not paths; the fixed salt makes the output deterministic.
SVG_RC_PARAMS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "balancing",
    "text.usetex": False,
    "font.size": 9.5,
}


@dataclass(frozen=True, eq=False)
class PageContent:
    """A decision, and the further evaluations of its top candidate on the primary metric."""

    decision: Decision
    comparison_table: pd.DataFrame | None = None  # in the format of `compare`
    path_table: pd.DataFrame | None = None  # in the format of `evaluate_path`
    rules: Sequence[str] = ()  # of a learned policy
    single_action: SingleActionComparison | None = None


def render_data_uri(plot: Callable[..., Any], data: Any, category_count: int | None = None) -> str:
    """Render `plot(data)` as an SVG data URI. Browsers run no scripts in an `<img>` source."""
    buffer = io.BytesIO()
    with rc_context(SVG_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts render the text
        figure = Figure(plots.compute_figure_size(category_count), layout="constrained")
        plot(data, ax=figure.subplots())
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _render_images(content: PageContent) -> dict[str, str]:
    result, images = content.decision.result, {}
    if content.comparison_table is not None:
        table = tables.select_primary_metric(content.comparison_table)
        images["estimates"] = render_data_uri(plots.estimates, table, len(table))
    if result.effective_size > 0:  # NaN for an estimator without weights
        context_count = min(len(result.balance), plots.MAX_CATEGORIES)
        action_count = min(len(result.log.labels), plots.MAX_CATEGORIES)
        images["balance"] = render_data_uri(plots.balance, result, context_count)
        images["sizes"] = render_data_uri(plots.effective_sizes, result, action_count)
        images["weights"] = render_data_uri(plots.weights, result)
    if content.path_table is not None:
        images["path"] = render_data_uri(plots.path, content.path_table)
    return images


def _format_settings(result: Result) -> dict[str, str]:
    """Return the non-empty entries of the reproducibility section, by heading."""
    estimator, log = result.estimator, result.log
    abbreviate = reprlib.Repr(maxother=200, maxstring=200).repr
    arguments = ", ".join(f"{name}={abbreviate(value)}" for name, value in vars(estimator).items())
    versions = {"balancing": __version__, "Python": platform.python_version()}
    versions |= {name: version(name) for name in REPORTED_PACKAGES}
    settings = {
        "Files": ", ".join(os.path.basename(path) for path in log.paths),
        "Columns": ", ".join(f"{role}: {name}" for role, name in log.column_roles.items()),
        "Policy": result.policy_name,
        "Propensities": "logged" if log.has_propensities else "not logged",
        "Estimator": f"{estimator.name}({arguments})",
        "Fitted values": ", ".join(
            f"{name} = {value:.4g}" for name, value in result.settings.items()
        ),
        "Confidence level": f"{100 * result.level:g}%"
        + ", at every look" * result.confidence.is_sequential,
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
    return {heading: value for heading, value in settings.items() if value}


def _escape_unless_markup(value: Any) -> Any:
    return value if hasattr(value, "__html__") else text.escape_control_characters(value)


def create_environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("balancing.report", "."),
        autoescape=True,
        finalize=_escape_unless_markup,
        undefined=jinja2.StrictUndefined,
    )


def render_page(content: PageContent) -> str:
    """Render the report as an HTML document."""
    environment = create_environment()
    environment.globals.update(
        compute_interval_bars=compute_interval_bars,
        compute_strength_bars=compute_strength_bars,
        diagnostics=diagnostics,
        sentences=sentences,
        tables=tables,
        text=text,
    )
    decision, result = content.decision, content.decision.result
    actions = result.diagnostics.sort_values("policy_share", ascending=False, kind="stable")
    return environment.get_template("page.html").render(
        content=content,
        decision=decision,
        result=result,
        log=result.log,
        sensitivity=compute_robustness(decision.top_candidate.primary),
        images=_render_images(content),
        max_categories=plots.MAX_CATEGORIES,
        action_table=diagnostics.build_action_table(actions),
        settings=_format_settings(result),
    )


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
    """Return a CSS bar for each row, in percent. Metrics have their own scales; others have one."""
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
