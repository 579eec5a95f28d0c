"""Reading of the rows that a saved policy is applied to, which have no actions or rewards."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from balancing.data.columns import find_column, find_columns
from balancing.data.locator import RowLocator
from balancing.data.validators import validate_mask
from balancing.io.discovery import find_files
from balancing.io.parsing import RawColumn, is_text, parse_numbers
from balancing.io.policy_contexts import read_policy_contexts
from balancing.io.read import validate_text_options
from balancing.io.reader import ReadOptions
from balancing.io.roles import find_availability_columns
from balancing.io.table import Dataset


class NewRows(NamedTuple):
    contexts: pd.DataFrame
    kept: pd.DataFrame  # as stored
    available: pd.DataFrame | None


def read_new_rows(
    path: Any,
    levels: Mapping[str, list[Hashable] | None],
    keep: Sequence[str] = (),
    available: Sequence[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> NewRows:
    """Read contexts with the types that they had in training, whatever this file suggests.

    Parameters
    ----------
    path, encoding, sheet
        As for `read_log`.
    levels : mapping
        The known levels of each context to read, or None if it is numeric.
    keep, available : sequence of str
        Names or patterns of the columns to copy, and of those of the availability mask.
    """
    validate_text_options(encoding, sheet)
    text_names = [name for name, known in levels.items() if known is not None]
    options = ReadOptions([*levels, *keep, *available], [*text_names, *keep], encoding, sheet)
    dataset = Dataset(find_files(path)[0], options, keep_rows=True)
    names = {name: find_column(name, dataset.names, "input") for name in levels}
    kept_names = [name for each in keep for name in find_columns(each, dataset.names, "--keep")]
    reader, _ = dataset.build_blocks(lazy=False).block
    locator = RowLocator(reader.format_location)
    index = pd.RangeIndex(reader.file_row_ranges[-1].stop)

    def read_column(name: str, as_labels: bool) -> RawColumn:
        return reader.read_columns([name], as_labels)[0]

    contexts = read_policy_contexts(levels, dataset.names, reader).reindex(index)
    kept = {name: _copy_column(read_column(name, True)) for name in kept_names}
    mask = None
    if available:
        actions = find_availability_columns(
            list(available), dataset.names, {"contexts": {n: n for n in names.values()}}
        )
        columns = {actions[name]: parse_numbers(read_column(name, False)) for name in actions}
        mask = validate_mask(pd.DataFrame(columns), locator, "available")
    return NewRows(contexts, pd.DataFrame(kept, index), mask)


def _copy_column(column: RawColumn) -> pd.Series:
    values = column.cast_to_text() if is_text(column.values.type) else column.values
    return pd.Series(pd.arrays.ArrowExtensionArray(values))
