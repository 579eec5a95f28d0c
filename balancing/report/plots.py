"""Diagnostic plots. Each function takes optional matplotlib axes, `ax`, and returns them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from balancing.errors import require_extra
from balancing.qp.certificate import Certificate
from balancing.report.text import escape_control_characters
from balancing.result import Result

require_extra("report", "matplotlib", feature="Plotting")
from matplotlib.axes import Axes  # noqa: E402

BLUE, GREY, ORANGE = "#1f5fa8", "#8a929c", "#c2570c"
FIGURE_WIDTH, CATEGORY_HEIGHT = 4.6, 0.23  # inches; narrow enough to read on a phone
MAX_CATEGORIES = 15
MAX_LABEL_LENGTH = 22
PATH_AXIS_LABELS = {
    "value": "estimated value",
    "imbalance": "imbalance",
    "effective_size": "effective sample size",
}


def compute_figure_size(category_count: int | None = None) -> tuple[float, float]:
    """Return (width, height) in inches. `category_count` is None for a numeric y-axis."""
    return FIGURE_WIDTH, 2.6 if category_count is None else 1.0 + CATEGORY_HEIGHT * category_count


def _prepare_axes(ax: Axes | None, category_count: int | None = None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=compute_figure_size(category_count), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    return ax


def _truncate_label(label: Any) -> str:
    text, half_length = escape_control_characters(label).replace("\n", " "), MAX_LABEL_LENGTH // 2
    return (
        text
        if len(text) <= MAX_LABEL_LENGTH
        else f"{text[: half_length + 3]}…{text[4 - half_length :]}"
    )


def _set_category_axis(ax: Axes, labels: Iterable[str], x_label: str) -> np.ndarray:
    """Put `labels` on the y-axis from top to bottom, and return their y coordinates."""
    x_label, *names = (label.replace("$", r"\$") for label in (x_label, *labels))  # not mathtext
    ax.set_yticks(range(len(names)), names)
    ax.set(ylim=(max(len(names), 1) - 0.4, -0.6), xlabel=x_label)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="y", color="#e6e9ed")
    ax.set_axisbelow(True)
    return np.arange(len(names))


def _add_legend(ax: Axes) -> None:
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=3,
        frameon=False,
        fontsize=9,
        borderaxespad=0,
    )


def estimates(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot values and confidence intervals, with the logging policy's value as a reference.

    Parameters
    ----------
    table : DataFrame
        The output of `compare`. Every row of its first metric is plotted.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if "metric" in table:
        table = table[table["metric"] == table["metric"].iloc[0]]
    ax = _prepare_axes(ax, len(table))
    metric = _truncate_label(table["metric"].iloc[0]) if "metric" in table else "reward"
    label_columns = [name for name in ("policy", "estimator") if table[name].nunique() > 1] or [
        "policy"
    ]
    labels = (", ".join(map(_truncate_label, names)) for names in table[label_columns].to_numpy())
    y_positions = _set_category_axis(ax, labels, f"{metric} per decision")
    colours = np.where(table["estimator"] == table["estimator"].iloc[0], BLUE, GREY).tolist()
    ax.hlines(y_positions, table["low"], table["high"], colours, linewidth=2)
    ax.scatter(table["value"], y_positions, c=colours, zorder=3)
    logged_value = (table["value"] - table["gain"]).iloc[0]
    ax.axvline(logged_value, color=ORANGE, linestyle="--", linewidth=1, label="logging policy")
    ax.locator_params(axis="x", nbins=5)
    _add_legend(ax)
    return ax


def balance(result: Result, ax: Axes | None = None) -> Axes:
    """Draw a Love plot of the 15 most imbalanced contexts, before and after weighting.

    Parameters
    ----------
    result : Result
        The output of `evaluate`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = result.balance[["before", "after"]].abs()
    table = table.iloc[np.argsort(-table.max(axis=1).to_numpy(), kind="stable")[:MAX_CATEGORIES]]
    ax = _prepare_axes(ax, len(table))
    y_positions = _set_category_axis(
        ax, map(_truncate_label, table.index), "absolute standardised mean difference"
    )
    ax.scatter(
        table["before"],
        y_positions,
        facecolor="white",
        edgecolor=GREY,
        label="before",
        clip_on=False,
    )
    ax.scatter(table["after"], y_positions, color=BLUE, s=22, label="after", clip_on=False)
    ax.set_xlim(left=0)
    ax.locator_params(axis="x", nbins=5)
    _add_legend(ax)
    return ax


def weights(result: Result, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the positive row weights, relative to the uniform weight 1/n.

    Parameters
    ----------
    result : Result
        The output of `evaluate`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, (counts, edges) = _prepare_axes(ax), result.weight_histogram
    ax.stairs(counts, edges, fill=True, color=BLUE)
    ax.axvline(1, color=ORANGE, linestyle="--", linewidth=1, label="uniform weight")
    nonempty_bins = np.flatnonzero(counts)
    x_range = (
        (edges[nonempty_bins[0]], edges[nonempty_bins[-1] + 1]) if nonempty_bins.size else (1, 1)
    )
    ax.set(xscale="log", xlim=(min(x_range[0], 0.1), max(x_range[1], 10)))
    ax.set(xlabel="row weight / uniform weight", ylabel="rows")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    _add_legend(ax)
    return ax


def effective_sizes(result: Result, ax: Axes | None = None) -> Axes:
    """Plot row count and effective sample size for the 15 actions of largest policy share.

    Parameters
    ----------
    result : Result
        The output of `evaluate`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = result.diagnostics.nlargest(MAX_CATEGORIES, "policy_share")
    ax = _prepare_axes(ax, len(table))
    y_positions = _set_category_axis(ax, map(_truncate_label, table.index), "rows")
    ax.barh(y_positions, table["rows"], 0.7, color="#cfd5dc", label="logged")
    ax.barh(y_positions, table["effective_size"].fillna(0), 0.7, color=BLUE, label="effective")
    ax.locator_params(axis="x", nbins=5)
    _add_legend(ax)
    return ax


def path(table: Any, column: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot one column of a regularisation path against λ.

    Parameters
    ----------
    table : DataFrame or path
        The output of `evaluate_path` or `solve_path`.
    column : str, optional
        By default "value", with its confidence band, if `table` has it; otherwise "imbalance".
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table, ax = getattr(table, "table", table).sort_values("lam"), _prepare_axes(ax)
    column = column or ("value" if "value" in table else "imbalance")
    ax.plot(table["lam"], table[column], color=BLUE, marker="o", markersize=3)
    if column == "value":
        ax.fill_between(table["lam"], table["low"], table["high"], color=BLUE, alpha=0.15, lw=0)
    ax.set(xscale="log", xlabel="λ", ylabel=PATH_AXIS_LABELS.get(column, column))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    return ax


def convergence(
    certificates: Sequence[Certificate], label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the certified distance to the optimum at each iterate, on a logarithmic scale.

    Parameters
    ----------
    certificates : sequence of Certificate
        The output of `certify` on a sequence of iterates.
    label : str, optional
        The curve's legend entry.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = _prepare_axes(ax)
    ax.semilogy([certificate.distance for certificate in certificates], label=label)
    ax.set(xlabel="iterate", ylabel="certified distance")
    if label:
        ax.legend(frameon=False, fontsize=9)
    return ax


def budget_curve(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the gain and its interval by budget. Unsupported estimates are marked by a cross.

    Parameters
    ----------
    table : DataFrame
        The output of `compute_budget_curve`.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    table = table.sort_values("budget")
    ax = table.plot("budget", "gain", ax=_prepare_axes(ax), legend=False)
    colour, unsupported = ax.lines[-1].get_color(), table[~table["supported"]]
    ax.fill_between(table["budget"], table["low"], table["high"], color=colour, alpha=0.2, lw=0)
    ax.plot(unsupported["budget"], unsupported["gain"], "x", color=colour)
    ax.axhline(0, color="grey", lw=0.8)
    ax.set(xlabel="budget per decision", ylabel="gain per decision")
    return ax


def uplift(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the gain from treating the first rows by each score, against random targeting.

    Parameters
    ----------
    table : DataFrame
        The output of `evaluate_scores`. Qini is the area between a curve and the dashed line.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    ax, lines = _prepare_axes(ax), []
    for gains in (curves := table.attrs["curves"]).values():
        lines += ax.plot(np.linspace(0, 1, len(gains)), gains)
    lines += ax.plot([0, 1], [0, gains[-1]], color=GREY, linestyle="--")
    labels = [_truncate_label(name).replace("$", r"\$") for name in (*curves, "random")]
    ax.legend(lines, labels, frameon=False, fontsize=9)
    ax.set(xlabel="share of rows treated", ylabel="gain per decision")
    return ax


def calibration_weights(weights: np.ndarray, ax: Axes | None = None) -> Axes:
    """Plot the histogram of a calibration's weights, in multiples of their mean."""
    ax, relative = _prepare_axes(ax), len(weights) * weights
    ax.hist(
        relative,
        bins=40,
        range=(min(float(relative.min()), 0), 1.05 * float(relative.max())),
        color=BLUE,
    )
    ax.set(xlabel="weight over the mean weight", ylabel="rows")
    return ax
