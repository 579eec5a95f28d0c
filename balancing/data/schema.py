"""The per-row columns of a log, other than its contexts.

Validation, row selection, Dask partitioning and file reading iterate over `LOG_COLUMNS`. A new
column needs an entry here, and a parameter in the signatures of `Log` and `read_log`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from balancing.data.locator import RowLocator
from balancing.data.observed import to_mask_frame
from balancing.data.validators import (
    encode_actions,
    hash_ids,
    to_frame,
    to_metric_frame,
    to_series,
    validate_mask,
    validate_propensities,
)
from balancing.data.weights import validate_counts, validate_sample_weights


@dataclass(frozen=True)
class LogColumn:
    """The declaration of one per-row column.

    Attributes
    ----------
    name : str
        The parameter of `Log`, and the key in `LogBlock.columns`.
    option : str
        The parameter of `read_log`, and the command-line option.
    validate : callable or None
        Maps (converted values, locator, `name`) to the stored values, or raises `InputError`.
        None if that depends on other columns, and `validate_block` does it.
    is_required : bool, default False
        Whether every log has the column.
    is_label : bool, default False
        Whether file readers parse the values as labels instead of numbers.
    is_table : bool, default False
        Whether the argument may have several columns: one for each metric or action.
    convert : callable, default `to_series`
        Maps (argument, `name`) to a pandas object with one row for each decision.
    """

    name: str
    option: str
    validate: Callable[[Any, RowLocator, str], Any] | None
    is_required: bool = False
    is_label: bool = False
    is_table: bool = False
    convert: Callable[[Any, str], pd.Series | pd.DataFrame] = to_series


LOG_COLUMNS = (
    LogColumn("actions", "action", encode_actions, is_required=True, is_label=True),
    LogColumn("rewards", "reward", None, is_required=True, is_table=True, convert=to_metric_frame),
    LogColumn("propensities", "propensity", validate_propensities),
    LogColumn("clusters", "cluster", hash_ids, is_label=True),
    LogColumn("sample_weight", "sample_weight", validate_sample_weights),
    LogColumn("counts", "counts", validate_counts),
    LogColumn("reward_variances", "reward_variances", None, is_table=True, convert=to_metric_frame),
    LogColumn("available", "available", validate_mask, is_table=True, convert=to_frame),
    LogColumn("loggers", "loggers", hash_ids, is_label=True),
    LogColumn("observed", "observed", None, is_table=True, convert=to_mask_frame),
)


def bind_columns[T](arguments: Sequence[T | None]) -> dict[str, T]:
    """Key arguments by column name, and omit the optional ones that are None.

    Parameters
    ----------
    arguments : sequence
        One argument for each entry of `LOG_COLUMNS`, in that order.

    Returns
    -------
    dict
        A required column is included even if it is None, so that its validation fails.
    """
    pairs: list[tuple[LogColumn, Any]] = list(zip(LOG_COLUMNS, arguments, strict=True))
    return {
        column.name: value for column, value in pairs if column.is_required or value is not None
    }
