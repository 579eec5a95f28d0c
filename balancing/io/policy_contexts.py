"""Parsing of a fitted policy's contexts, with the types that they had in training."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from balancing.data.columns import find_column
from balancing.data.labels import find_label_indices, normalise_whitespace
from balancing.data.locator import RowLocator
from balancing.data.validators import validate_finite
from balancing.io.parsing import RawColumn, parse_numbers


def read_policy_contexts(
    levels: Mapping[str, list[Hashable] | None], names: Sequence[str], reader: Any
) -> pd.DataFrame:
    """`levels` has each context's known levels, or None if it is numeric. `names` is the header."""
    locator, contexts = RowLocator(reader.format_location), {}
    for name, known in levels.items():
        file_name = find_column(name, names, "policy's context")
        (column,) = reader.read_columns([file_name], known is not None)
        contexts[name] = (
            _parse_numeric(column, locator) if known is None else _parse_levels(column, known)
        )
    return pd.DataFrame(contexts)


def _parse_numeric(column: RawColumn, locator: RowLocator) -> np.ndarray:
    values = parse_numbers(column)
    is_missing = values.isna().to_numpy()
    values = values.astype(object).mask(is_missing, 0) if is_missing.any() else values
    numbers = validate_finite(values, locator, f"The context {column.name!r}")
    return np.where(is_missing, np.nan, numbers)


def _parse_levels(column: RawColumn, levels: list[Hashable]) -> pd.Series:
    """Map each text to the level that it spells, which may be a number. Blank text is missing."""
    codes, dictionary = column.dictionary
    texts = dictionary.to_pylist()
    others = [level for level in levels if not isinstance(level, str)]
    known = {
        t: others[i]
        for t, i in zip(texts, find_label_indices(texts, others), strict=True)
        if i >= 0
    }
    known |= {normalise_whitespace(level): level for level in levels if isinstance(level, str)}
    values = pd.Series([known.get(text, text or None) for text in texts], dtype=object)
    return pd.Series(values.to_numpy()[codes], dtype=object)
