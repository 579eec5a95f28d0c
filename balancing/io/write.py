"""Output of numeric tables as Parquet or delimited text, selected by the file suffix."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from balancing.errors import InputError
from balancing.io import parquet
from balancing.io.output import write_atomically

FORMULA_PATTERN = r"\s*[=+\-@]|[\t\r]"
NUMBER_PATTERN = r"[+-]?[0-9]+(?:[.,][0-9]+)?"
PARTITIONS_PER_BATCH = 8
UNSUPPORTED_SUFFIXES = {
    ".json",
    ".jsonl",
    ".ndjson",
    ".xls",
    ".xlsx",
    ".npy",
    ".npz",
    ".xz",
    ".zip",
}


def validate_table_suffix(path: str) -> None:
    """Raise `InputError` if `path` has the suffix of an unsupported output format."""
    for suffix in map(str.lower, Path(path).suffixes[-2:]):
        if suffix in UNSUPPORTED_SUFFIXES:
            raise InputError(f"{path} cannot be written as {suffix}. Use .csv, .tsv or .parquet.")


def _iterate_batches(frame: Any) -> Iterator[pd.DataFrame]:
    if isinstance(frame, pd.DataFrame):
        yield frame
        return
    for start in range(0, frame.npartitions, PARTITIONS_PER_BATCH):
        yield frame.partitions[start : start + PARTITIONS_PER_BATCH].compute()


def _open_writer(path: Path, schema: pa.Schema, stack: ExitStack) -> Any:
    if parquet.SUFFIXES.intersection(map(str.lower, path.suffixes[-2:])):
        return stack.enter_context(pyarrow.parquet.ParquetWriter(path, schema))
    file = stack.enter_context(pa.output_stream(str(path)))  # the suffix selects the compression
    options = pyarrow.csv.WriteOptions(delimiter="\t" if ".tsv" in path.suffixes else ",")
    return stack.enter_context(pyarrow.csv.CSVWriter(file, schema, write_options=options))


def write_table(frame: Any, path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> None:
    """Write a table atomically to one file, in row order and without its index.

    Parameters
    ----------
    frame : pandas or Dask DataFrame
        Column names are not escaped. Add a fixed prefix to names that come from user data, to
        prevent formula injection in spreadsheets.
    path : path-like
        The output file. Its suffix selects Parquet, TSV or (by default) CSV, and the compression.
    inputs : iterable of Path, optional
        Files that must not be overwritten.
    """
    with write_atomically(path, inputs) as temporary_path, ExitStack() as stack:
        writer = None
        for batch in _iterate_batches(frame):
            table = pa.Table.from_pandas(batch, preserve_index=False)
            writer = writer or _open_writer(temporary_path, table.schema, stack)
            writer.write_table(table)


def escape_formulas(table: pd.DataFrame, path: str) -> tuple[pd.DataFrame, int]:
    """Prefix an apostrophe to each formula, unless `path` is Parquet. Also return their count."""
    if parquet.SUFFIXES.intersection(map(str.lower, Path(path).suffixes[-2:])):
        return table, 0
    columns, count = {}, 0
    for name, column in table.items():
        if pd.api.types.is_string_dtype(column.dtype):
            column, cell_count = _escape_texts(column)
            count += cell_count
        header, cell_count = _escape_texts(pd.Series([name]))
        columns[header[0]], count = column, count + cell_count
    return pd.DataFrame(columns), count


def _escape_texts(values: pd.Series) -> tuple[pd.Series, int]:
    texts = values.astype("str")
    is_formula = texts.str.match(FORMULA_PATTERN) & ~texts.str.fullmatch(NUMBER_PATTERN)
    return texts.mask(is_formula, "'" + texts), int(is_formula.sum())
