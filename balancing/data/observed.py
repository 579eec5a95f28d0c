"""The `observed` argument: which rewards were recorded, by row and metric."""

from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing.data.locator import RowLocator
from balancing.data.validators import convert_to_pandas, to_frame, validate_finite, validate_mask
from balancing.errors import InputError, format_names

OBSERVED, MISSING, UNDECLARED = 1, 0, -1  # a reward's state; the last is NaN outside the mask
GAP_HINT = (
    "Fill it in, with 0 if it means that nothing happened. If it was not recorded, pass observed "
    "(--observed), since removing such rows adds bias."
)


def to_mask_frame(values: Any, name: str) -> pd.DataFrame:
    """Convert one mask, or one for each metric, to a DataFrame. A Series keeps its name."""
    values = convert_to_pandas(values)
    return to_frame(values.to_frame() if isinstance(values, pd.Series) else values, name)


def validate_rewards(
    rewards: pd.DataFrame, observed: pd.DataFrame | None, locator: RowLocator
) -> tuple[Floats, np.ndarray | None]:
    """Return the rewards and their states, as vectors or as (n, metrics) matrices.

    An unobserved reward is replaced by the mean of the others, and later gets no weight. The
    states are None if every reward is observed and there is no mask.
    """
    states = np.where(rewards.isna(), UNDECLARED, OBSERVED).astype(np.int8)
    if observed is not None:
        states[~_align_mask(validate_mask(observed, locator, "observed"), rewards)] = MISSING
    columns = []
    for (key, column), is_observed in zip(rewards.items(), states.T == OBSERVED, strict=True):
        subject = "rewards" if rewards.shape[1] == 1 else f"The metric {key!r}"
        if is_observed.all():
            columns.append(validate_finite(column, locator, subject))
            continue
        values = validate_finite(column.astype(object).where(is_observed, 0), locator, subject)
        columns.append(np.where(is_observed, values, values.sum() / max(is_observed.sum(), 1)))
    has_states = observed is not None or (states != OBSERVED).any()
    if len(columns) > 1:  # a gap is refused only when its metric is evaluated
        return np.column_stack(columns), states if has_states else None
    reject_gaps(states[:, 0], "rewards", locator)
    return columns[0], states[:, 0] if has_states else None


def reject_gaps(states: np.ndarray, subject: str, locator: RowLocator) -> None:
    """Raise `InputError` if a reward is NaN although no mask declares it missing."""
    if (is_gap := states == UNDECLARED).any():
        raise locator.build_error(subject, "is missing (NaN)", np.argmax(is_gap), GAP_HINT)


def _align_mask(mask: pd.DataFrame, rewards: pd.DataFrame) -> np.ndarray:
    """Match columns to metrics by name, or else by position. One other column serves all."""
    if mask.columns.isin(rewards.columns).all():
        return mask.reindex(columns=rewards.columns, fill_value=True).to_numpy(bool)
    if mask.shape[1] not in (1, rewards.shape[1]):
        raise InputError(
            f"observed has the columns {format_names(mask.columns)}. Pass one mask, or name each "
            f"after one of the metrics {format_names(rewards.columns)}."
        )
    return np.broadcast_to(mask.to_numpy(bool), rewards.shape)
