"""Type inference and summary statistics of context columns, before encoding."""

import re
import warnings
from collections import Counter
from collections.abc import Hashable
from dataclasses import astuple
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers, Matrix
from balancing.data.labels import canonicalise_level, to_python_scalar
from balancing.data.locator import RowLocator
from balancing.data.statistics import ColumnStatistics
from balancing.data.validators import MAX_MAGNITUDE
from balancing.errors import InputError, format_names

IDENTIFIER_NAME = re.compile(r"(^|[\W_])(id|uuid|index|timestamp)$|^unnamed", re.IGNORECASE)
MIN_IDENTIFIER_RANGE = 100  # a numeric column with a smaller range is never reported
MAX_UNCHECKED_LEVELS = 50  # a categorical column with at most this many is never rejected
REMOVAL_HINT = "Remove it from the contexts (an id can be passed as the cluster)"
MAX_LEVELS = 50_000  # per column
NUMERIC_TYPES = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")


class ContextStatistics(NamedTuple):
    """Summary statistics of contexts, additive over blocks.

    Attributes
    ----------
    row_count : int
    numeric : ColumnStatistics
        Statistics of every column. A categorical column has a count of 0.
    level_counts : dict
        The row count of each level, by the index of its categorical column.
    """

    row_count: int
    numeric: ColumnStatistics
    level_counts: dict[int, dict[Hashable, int]]

    def merge_level_spellings(self) -> Self:
        """Merge levels that are equal under `canonicalise_level` into the most frequent one."""
        merged = {j: _merge_spellings(counts) for j, counts in self.level_counts.items()}
        return self._replace(level_counts=merged)


def _merge_spellings(counts: dict[Hashable, int]) -> dict[Hashable, int]:
    spellings, merged = dict[Hashable, Hashable](), Counter[Hashable]()
    for level in sorted(counts, key=lambda level: (-counts[level], str(level))):
        merged[spellings.setdefault(canonicalise_level(level), level)] += counts[level]
    return dict(merged)


def get_context_names(contexts: Any) -> list[str]:
    """Return a DataFrame's column names as strings, or "x0", "x1", ... for a matrix."""
    if isinstance(contexts, pd.DataFrame):
        return [str(name) for name in contexts.columns]
    return [f"x{j}" for j in range(contexts.shape[1])]


def split_contexts(contexts: Any, locator: RowLocator) -> tuple[Matrix, dict[int, pd.Series]]:
    """Separate the numeric columns from the categorical ones.

    Parameters
    ----------
    contexts : ndarray, csr_array or DataFrame of shape (n, d)
        The output of `validate_contexts`.
    locator : RowLocator
        Locates an invalid row in the error message.

    Returns
    -------
    matrix : ndarray or csr_array of shape (n, d)
        The numeric values, with NaN in each categorical column.
    categorical : dict of int to Series
        The categorical columns, by index.
    """
    if not isinstance(contexts, pd.DataFrame):
        return contexts, {}
    matrix, categorical = np.empty(contexts.shape, order="F"), {}
    for j, (_, column) in enumerate(contexts.items()):
        if (values := _convert_numeric_context(column)) is None:
            matrix[:, j], categorical[j] = np.nan, column
        else:
            _validate_magnitude(values, column.name, locator)
            matrix[:, j] = values
    return matrix, categorical


def _convert_numeric_context(column: pd.Series) -> Floats | None:
    """Return the values of `column` as floats, or None if it is categorical."""
    inferred_type = pd.api.types.infer_dtype(column, skipna=True)
    if inferred_type.startswith(("date", "time", "period")):
        raise InputError(
            f"The context {column.name!r} contains dates or times, which cannot be balanced. "
            "Remove it from the contexts, or derive a feature from it, such as the hour or weekday."
        )
    if inferred_type not in NUMERIC_TYPES:
        return None
    if column.dtype == float:  # `na_value` would scan for NaN
        return column.to_numpy()
    return column.to_numpy(dtype=float, na_value=np.nan)


def _validate_magnitude(values: Floats, name: Hashable, locator: RowLocator) -> None:
    if (is_too_large := np.abs(values) > MAX_MAGNITUDE).any():
        row = np.argmax(is_too_large)
        hint = f"Use a number of magnitude at most {MAX_MAGNITUDE:g}, or a missing value."
        raise locator.build_error("contexts", f"has {values[row]:g} in {name!r}", row, hint)


def factorise_levels(column: pd.Series) -> tuple[Integers, list[Hashable]]:
    """Return each row's level index (-1 if missing), and the distinct levels."""
    try:
        codes, levels = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"The context {column.name!r} contains lists or records. Expand it into scalar columns."
        ) from error
    validate_level_count(str(column.name), len(levels))
    return codes, [to_python_scalar(level) for level in levels]


def validate_level_count(name: str, level_count: int) -> None:
    """Raise `InputError` if the context `name` has more than `MAX_LEVELS` levels."""
    if level_count > MAX_LEVELS:
        raise InputError(
            f"The context {name!r} has {level_count:,} levels, and the limit is {MAX_LEVELS:,}. "
            "Remove it if it is an identifier or a timestamp, or group its rare levels."
        )


def compute_context_statistics(contexts: Any, locator: RowLocator) -> ContextStatistics:
    """Summarise one block of validated contexts."""
    if not isinstance(contexts, pd.DataFrame):
        return ContextStatistics(contexts.shape[0], ColumnStatistics.from_values(contexts), {})
    summaries = [_summarise_column(column, locator) for _, column in contexts.items()]
    fields = np.array([astuple(numeric) for numeric, _ in summaries], dtype=float).reshape(-1, 5)
    level_counts = {j: counts for j, (_, counts) in enumerate(summaries) if counts}
    return ContextStatistics(len(contexts), ColumnStatistics(*fields.T), level_counts)


def _summarise_column(
    column: pd.Series, locator: RowLocator
) -> tuple[ColumnStatistics, dict[Hashable, int]]:
    """Return the statistics of the numbers in `column`, and the row count of each level."""
    if (values := _convert_numeric_context(column)) is None:
        codes, levels = factorise_levels(column)
        counts = np.bincount(codes + 1)[1:].tolist()  # the code -1 is a missing value
        return ColumnStatistics.from_values(np.empty(0)), dict(zip(levels, counts, strict=True))
    with np.errstate(over="ignore", invalid="ignore"):  # such values are rejected below
        statistics = ColumnStatistics.from_values(values)
    if statistics.maximum > MAX_MAGNITUDE or statistics.minimum < -MAX_MAGNITUDE:
        _validate_magnitude(values, column.name, locator)
    return statistics, {}


def check_identifiers(
    names: list[str], statistics: ContextStatistics, decision_count: float
) -> None:
    """Warn or raise `InputError` if a context appears to be an identifier or a timestamp.

    A numeric column gets a warning if its name matches `IDENTIFIER_NAME` and its range is an
    integer of at least n - 1. A categorical column with more than n / 2 levels is rejected.

    Parameters
    ----------
    names : list of str
        The names of the context columns.
    statistics : ContextStatistics
        The statistics of all rows.
    decision_count : float
        n, the number of decisions that the rows represent.
    """
    numeric, row_count = statistics.numeric, statistics.row_count
    min_range = max(MIN_IDENTIFIER_RANGE, decision_count - 1)
    for j in np.flatnonzero(numeric.count).tolist():
        value_range = numeric.maximum[j] - numeric.minimum[j]
        if IDENTIFIER_NAME.search(names[j]) and value_range >= min_range and value_range % 1 == 0:
            warnings.warn(
                f"The context {names[j]!r} appears to be an identifier or a timestamp, and is used "
                f"as a number. {REMOVAL_HINT}, unless it is a quantity.",
                stacklevel=1,
            )
    for j, counts in statistics.level_counts.items():
        if len(counts) > max(MAX_UNCHECKED_LEVELS, decision_count / 2):
            raise InputError(
                f"The context {names[j]!r} has {len(counts):,} distinct values in {row_count:,} "
                f"rows, such as {format_names(list(counts)[:2])}, so it appears to be an "
                f"identifier or a timestamp. {REMOVAL_HINT}."
            )
