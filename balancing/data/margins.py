"""The `margins` of `calibrate`, as moments of a sample and their targets."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from scipy import sparse

from balancing._arrays import Floats, Integers, Matrix, stack_columns
from balancing._validation import validate_number
from balancing.data.encoding import encode_levels
from balancing.data.locator import RowLocator
from balancing.data.segments import MISSING_LABEL
from balancing.data.validators import validate_finite
from balancing.errors import InfeasibleError, InputError, format_names, suggest_name

SHARE_TOLERANCE = 0.011  # accepts shares that were rounded to whole percents
MAX_DENSE_ENTRIES = 50_000_000


class Margins(NamedTuple):
    """A numeric column is standardised, and a level is an indicator."""

    names: list[str]
    moments: Matrix
    target: Floats
    origins: Floats  # of each moment, in the column's units
    units: Floats


def summarise_population(population: pd.DataFrame) -> dict[Any, Any]:
    """Return the mean of each numeric column, and the counts of the levels of the others."""
    if population.empty:
        raise InputError("margins is an empty table. Pass the population's rows.")
    margins = {}
    for name, column in population.items():
        if is_numeric_dtype(column) and not is_bool_dtype(column):
            margins[name] = validate_finite(
                column, RowLocator(), f"The population's {name!r}"
            ).mean()
        else:
            counts = column.value_counts(dropna=False)
            margins[name] = counts[counts > 0].to_dict()
    return margins


def _list_columns(sample: pd.DataFrame, margins: Any) -> list[list[Any]]:
    """Return the columns of each margin."""
    if not isinstance(margins, Mapping) or not margins:
        raise InputError('margins must map columns to means or shares, such as {"age": 41.5}.')
    groups = [[*key] if isinstance(key, tuple) and key not in sample else [key] for key in margins]
    for name in chain(*groups):
        if name not in sample:
            hint = suggest_name(str(name), map(str, sample.columns))
            raise InputError(f"margins names {name!r}, which the sample lacks. {hint}")
    return groups


def assign_cells(sample: pd.DataFrame, margins: Any) -> Integers:
    """Number the sets of rows that agree on every margin's column, in order of appearance."""
    cells = np.zeros(len(sample), int)
    for name in dict.fromkeys(chain(*_list_columns(sample, margins))):
        codes, values = pd.factorize(sample[name])
        cells = pd.factorize(cells * (len(values) + 1) + codes)[0]
    return cells


def build_margins(sample: pd.DataFrame, margins: Any, cells: Integers) -> Margins:
    """Return a row of moments for each cell. Raise `InfeasibleError` for an impossible margin."""
    rows = np.flatnonzero(np.diff(np.maximum.accumulate(cells), prepend=-1))  # each cell's first
    parts = []
    for (key, target), columns in zip(margins.items(), _list_columns(sample, margins), strict=True):
        if isinstance(target, Mapping | pd.Series):
            parts.append(
                _build_levels(sample[columns].iloc[rows].set_axis(rows), dict(target.items()))
            )
        else:
            parts.append(_build_mean(sample[columns[0]], key, target, rows))
    names, matrices, *vectors = zip(*parts, strict=True)
    moments = stack_columns(matrices)
    if sparse.issparse(moments) and np.prod(moments.shape) <= MAX_DENSE_ENTRIES:
        moments = moments.toarray()
    return Margins(
        [name for each in names for name in each], moments, *map(np.concatenate, vectors)
    )


def _build_mean(column: pd.Series, key: Any, mean: Any, rows: Integers) -> Margins:
    validate_number(f"The margin of {key!r}", mean)
    values = validate_finite(column, RowLocator(), f"The sample's {key!r}")
    if not (low := values.min()) <= mean <= (high := values.max()):
        raise InfeasibleError(
            f"The margin of {key!r} is {mean:g}, outside the sample's range {low:g} to {high:g}. "
            "Pass a mean, not a total.",
            float(np.clip(mean, low, high)),
        )
    origin, unit = np.array([values.mean()]), np.array([values.std() or 1.0])
    return Margins(
        [str(key)], (values[rows, None] - origin) / unit, (mean - origin) / unit, origin, unit
    )


def _build_levels(columns: pd.DataFrame, sizes: dict[Any, Any]) -> Margins:
    """`columns` has one column, or several whose combinations are the levels."""
    name = ":".join(map(str, columns))
    for level, size in sizes.items():
        validate_number(f"The margin of {name}={level}", size, minimum=0)
    levels = [level if columns.shape[1] > 1 else (level,) for level in sizes]
    if not levels or not all(
        isinstance(each, tuple) and len(each) == columns.shape[1] for each in levels
    ):
        raise InputError(f"The margin of {name} needs levels with a value for each of its columns.")
    codes, shares = _find_levels(columns, levels), np.array([*sizes.values()], float)
    labels = [":".join(MISSING_LABEL if pd.isna(v) else str(v) for v in each) for each in levels]
    # Shares with a sum below 1 leave the rest to the levels that they omit.
    if not (shares.sum() < 1 - SHARE_TOLERANCE * (codes >= 0).all() and (codes < 0).any()):
        if (codes < 0).any():
            row = int(np.argmax(codes < 0))
            level = ":".join(map(str, columns.iloc[row]))
            raise InputError(
                f"The margin of {name} lacks the level {level!r} of row {columns.index[row]}. "
                f"It has {format_names(labels)}. Add that level, merge it, or remove its rows."
            )
        if shares.sum() < 1 - SHARE_TOLERANCE:
            raise InputError(f"The shares of {name} sum to {shares.sum():g}. Make them sum to 1.")
        shares /= shares.sum()
    rows = np.flatnonzero(codes >= 0)
    for index in np.flatnonzero(
        (np.bincount(codes[rows], minlength=len(shares)) == 0) & (shares > 0)
    ):
        raise InfeasibleError(
            f"{name}={labels[index]} is {shares[index]:.2%} of the population, but no row of the "
            "sample has it. Merge it with another level."
        )
    shape = len(codes), len(shares)
    indicators = sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=shape)
    return Margins(
        [f"{name}={label}" for label in labels], indicators, shares, 0 * shares, 0 * shares + 1
    )


def _find_levels(columns: pd.DataFrame, levels: list[tuple[Any, ...]]) -> np.ndarray:
    """Return each row's index in `levels`, or -1. A missing value matches None or NaN."""
    keys, level_keys = np.zeros(len(columns), int), np.zeros(len(levels), int)
    for (_, column), values in zip(columns.items(), zip(*levels, strict=True), strict=True):
        level_codes, known = pd.factorize(pd.Series(values, dtype=object))
        codes = encode_levels(column, list(known))
        codes = np.where((codes < 0) & column.notna(), len(known), codes)
        keys, level_keys = (
            a * (len(known) + 2) + b for a, b in ((keys, codes), (level_keys, level_codes))
        )
    return pd.Index(level_keys).get_indexer(keys)
