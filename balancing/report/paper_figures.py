"""Figures 2 and 3 of Zou et al. (2019), from the tables of `experiments.zou`."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from balancing.errors import require_extra

require_extra("report", "matplotlib", feature="Plotting")
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter  # noqa: E402

PANEL_WIDTH, PANEL_HEIGHT, LEGEND_WIDTH = 4.2, 3.2, 1.6  # inches
MARKERS = "osv^D<>PX*"
# Each panel of Figure 2: (varied column, its axis label, fixed column, its symbol).
SWEEPS = (
    ("row_count", "sample size n", "context_count", "p"),
    ("context_count", "context dimension p", "row_count", "n"),
)


def _format_axes(ax: Axes, x_values: pd.Series, **properties: Any) -> None:
    """Put a tick at each of `x_values`, and the RMSE on a logarithmic y-axis."""
    ax.set(yscale="log", ylabel="RMSE", **properties)
    ticks = sorted(set(x_values))
    ax.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
    ax.set_xticks([], minor=True)
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.spines[["top", "right"]].set_visible(False)


def draw_errors_by_size(table: pd.DataFrame) -> Figure:
    """Draw Figure 2 from the output of `zou.reproduce_fig2`: a row for each estimand."""
    # The oracle λ differs between settings, and is one curve.
    names = table["estimator"].str.replace(r"λ=\S+ \(tuned.*", "oracle λ", regex=True)
    estimands = table.assign(estimator=names).groupby("truth", sort=False)
    size = (len(SWEEPS) * PANEL_WIDTH + LEGEND_WIDTH, len(estimands) * PANEL_HEIGHT)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(estimands), len(SWEEPS), squeeze=False)
    for axes, (estimand, rows) in zip(grid, estimands, strict=True):
        for ax, (varied, x_label, fixed, symbol) in zip(axes, SWEEPS, strict=True):
            fixed_value = rows[fixed].mode().iloc[0]
            curves = rows[rows[fixed] == fixed_value].groupby("estimator", sort=False)
            for index, (name, curve) in enumerate(curves):
                curve, marker = curve.sort_values(varied), MARKERS[index % len(MARKERS)]
                ax.plot(curve[varied], curve["rmse"], marker=marker, markersize=4, label=name)
            title = f"Value on the {estimand}, {symbol} = {fixed_value:,}"
            _format_axes(ax, rows[varied], xscale="log", xlabel=x_label, title=title)
    figure.legend(handles=grid[0, 0].lines, loc="outside right center", frameon=False)
    return figure


def draw_errors_by_lam(table: pd.DataFrame) -> Figure:
    """Draw Figure 3 from the output of `zou.reproduce_fig3`, with a curve for each estimand."""
    figure = Figure(figsize=(PANEL_WIDTH + LEGEND_WIDTH, PANEL_HEIGHT), layout="constrained")
    ax = figure.subplots()
    for estimand, curve in table.groupby("truth", sort=False):
        ax.plot(curve["lam"], curve["rmse"], marker="o", label=f"value on the {estimand}")
    _format_axes(ax, table["lam"], xscale="log", xlabel="λ", title=table["setting"].iloc[0])
    ax.legend(frameon=False)
    return figure


FIGURES: dict[str, Callable[[pd.DataFrame], Figure]] = {
    "fig2": draw_errors_by_size,
    "fig3": draw_errors_by_lam,
}
