"""A table with a row for each action, read as the `action_features` of a log."""

import os
from collections.abc import Hashable, Mapping
from pathlib import Path

import pandas as pd

from balancing.data.columns import match_columns
from balancing.data.labels import infer_labels
from balancing.errors import InputError
from balancing.io import parsing
from balancing.io.discovery import find_files
from balancing.io.parquet import GENERATED_INDEX_NAME
from balancing.io.reader import ReadOptions
from balancing.io.table import Dataset
from balancing.io.versions import list_versions, reject_equal_versions


def read_action_features(
    path: str | os.PathLike[str],
    action_column: str,
    action_labels: Mapping[str, Hashable] | None,
    encoding: str | None,
) -> tuple[pd.DataFrame, list[Path | str]]:
    """Read a table of action features.

    Parameters
    ----------
    path : path-like
        A table in any format of `read_log`.
    action_column : str
        The name of the log's action column. The table's column of that name has the action
        labels, and otherwise its first column does.
    action_labels : mapping or None
        As for `parsing.parse_actions`.
    encoding : str or None

    Returns
    -------
    features : DataFrame
        Indexed by action label, without the columns that store a DataFrame's index.
    paths : list of Path or str
        The files that were read.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"action_features is a {type(path).__name__}. Pass a path, or a pandas DataFrame "
            "indexed by action label."
        )
    files, _ = find_files(path)
    dataset = Dataset(files, ReadOptions([action_column], [action_column], encoding), True)
    id_name = next(iter(match_columns(action_column, dataset.names)), None)
    if id_name is None:
        id_name = _find_default_id_column(dataset)
        dataset = Dataset(files, ReadOptions([id_name], [id_name], encoding), True)
    names = [n for n in dataset.names if n != id_name and n not in dataset.index_names]
    if not names:
        raise InputError(
            f"action_features {path} has only the label column {id_name!r}. Add a column for "
            "each feature."
        )
    dataset.validate_columns([id_name, *names])
    reader, _ = dataset.build_blocks(lazy=False).block
    (ids,) = reader.read_columns([id_name], as_labels=True)
    if not dataset.has_declared_type(id_name):
        texts = filter(None, ids.dictionary[1].to_pylist())
        decimal_mark = "," if ids.number_format.has_decimal_comma else "."
        action_labels = infer_labels(texts, decimal_mark) | dict(action_labels or {})
    labels = parsing.parse_actions(action_labels, ids)
    if (is_invalid := (labels.isna() | labels.duplicated()).to_numpy()).any():
        raise InputError(
            f"The column {id_name!r} of action_features has a missing or repeated label at "
            f"{reader.format_location(int(is_invalid.argmax()))}. Keep one row for each action."
        )
    columns = {}
    for column in reader.read_columns(names, as_labels=False):
        reject_equal_versions(column.name, list_versions(column))
        columns[column.name] = parsing.parse_context(column)
    features = pd.DataFrame(columns).set_axis(pd.Index(labels.to_numpy()))
    return features, [file.public_path for file in files]


def _find_default_id_column(dataset: Dataset) -> str:
    """Return a stored index unless it only numbers the rows, and otherwise the first column."""
    reader, _ = dataset.build_blocks(lazy=False).block
    others = [name for name in dataset.names if name not in dataset.index_names]
    for name in (name for name in dataset.names if name in dataset.index_names):
        (column,) = reader.read_columns([name], as_labels=True)
        texts = column.cast_to_text().to_pylist()
        is_row_number = texts == [str(row) for row in range(len(texts))]
        is_named = not GENERATED_INDEX_NAME.fullmatch(name)
        if is_named or (any(texts) and not is_row_number):
            return name
    return (others or dataset.names)[0]
