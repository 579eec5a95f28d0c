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
