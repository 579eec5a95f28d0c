"""Validation of sample weights, counts and the variance within an aggregated row."""

from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing.data.locator import RowLocator
from balancing.data.validators import validate_finite
from balancing.errors import InputError, format_names

MAX_WEIGHT = 1e30  # the interval needs the fourth power of a weight times a reward
MAX_COUNT = 2.0**53  # larger integers are not exact in float64


def validate_sample_weights(column: pd.Series, locator: RowLocator, name: str) -> Floats:
    """Convert the argument `name` to non-negative weights."""
    values = validate_finite(column, locator, name)
    if (is_invalid := (values < 0) | (values > MAX_WEIGHT)).any():
        row = np.argmax(is_invalid)
        hint = f"Pass the inverse probability that the row was kept, from 0 to {MAX_WEIGHT:g}."
        raise locator.build_error(name, f"is {values[row]:g}", row, hint)
    return values


def validate_counts(column: pd.Series, locator: RowLocator, name: str) -> Floats:
    """Convert the argument `name` to non-negative integers, stored as floats."""
    values = validate_finite(column, locator, name)
    if (is_invalid := (values < 0) | (values > MAX_COUNT) | (values % 1 > 0)).any():
        row = np.argmax(is_invalid)
        hint = "Pass the row's number of decisions, an integer of at least 0, or use sample_weight."
        raise locator.build_error(name, f"is {values[row]:g}", row, hint)
    return values


def resolve_reward_variances(
    variances: pd.DataFrame | None,
    metric_names: list[Any],
    rewards: Floats,
    counts: Floats | None,
    locator: RowLocator,
) -> Floats:
    """Return the variance within each row, in the shape of `rewards`.

    The columns of `variances` are matched to the metrics by name, or else by position. A metric
    without a column must be a mean of zeros and ones.
    """
    if counts is None:
        raise InputError("reward_variances requires counts. Pass counts, or omit the variances.")
    columns = _match_metrics(variances, metric_names)
    means, resolved = rewards.reshape(len(counts), len(metric_names)), []
    for name, mean in zip(metric_names, means.T, strict=True):
        if name in columns:  # the variance of a single decision is often missing
            column = columns[name].mask(counts <= 1, 0)
            variance = validate_finite(column, locator, "reward_variances")
            if (variance < 0).any():
                row = np.argmin(variance)
                problem = f"is {variance[row]:g}"
                raise locator.build_error("reward_variances", problem, row, "It must be 0 or more.")
        elif (counts > 1).any() and (is_outside := (mean < 0) | (mean > 1)).any():
            row = np.argmax(is_outside)
            hint = (
                "With counts, a reward is the row's mean. Divide totals by the counts (in a file: "
                "--reward-totals), and pass reward_variances unless each reward is 0 or 1."
            )
            raise locator.build_error("rewards", f"is {mean[row]:g}, outside [0, 1],", row, hint)
        else:
            _validate_binary_means(mean, counts, locator)
            variance = mean * (1 - mean) * (counts > 1)
        resolved.append(variance)
    return np.column_stack(resolved).reshape(rewards.shape)


def _validate_binary_means(means: Floats, counts: Floats, locator: RowLocator) -> None:
    """Each total must be an integer, up to the rounding that the column of means shows."""
    decimals = next((d for d in range(12) if np.array_equal(means.round(d), means)), 12)
    tolerances = counts * np.maximum(0.5 * 10.0**-decimals, 2 * np.finfo(np.float32).eps * means)
    totals = means * counts
    if (is_fractional := (np.abs(totals - totals.round()) > tolerances) & (counts > 1)).any():
        row = np.argmax(is_fractional)
        problem = f"has the total {totals[row]:.10g}, which is not a sum of zeros and ones,"
        hint = "Pass reward_variances (--reward-variances): the variance within each row."
        raise locator.build_error("rewards", problem, row, hint)


def _match_metrics(variances: pd.DataFrame | None, metric_names: list[Any]) -> dict[Any, pd.Series]:
    if variances is None:
        return {}
    if set(variances.columns) <= set(metric_names):
        return dict(variances.items())
    if variances.shape[1] != len(metric_names):
        raise InputError(
            f"reward_variances has the columns {format_names(variances.columns)}. Pass one for "
            f"each of {format_names(metric_names)} in that order, or name them after the metrics."
        )
    return {name: variances.iloc[:, j] for j, name in enumerate(metric_names)}


def compute_reward_support(means: Floats, variances: Floats) -> Floats:
    """Return the (n, 2) values of a two-point distribution with each row's mean and variance."""
    is_binary = (variances > 0) & np.isclose(variances, means * (1 - means), rtol=1e-6, atol=0)
    symmetric = means[:, None] + np.sqrt(variances)[:, None] * [-1, 1]
    return np.where(is_binary[:, None], [0.0, 1.0], symmetric)
