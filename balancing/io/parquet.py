"""Parquet files: whole, or streamed in blocks of bounded size."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet

from balancing.io.parsing import is_text
from balancing.io.reader import ReadOptions, TableReader
from balancing.io.storage import SourceFile

SUFFIXES = {".parquet", ".parq", ".pq"}
MAGIC_BYTES = b"PAR1"
BLOCK_CELLS = 2_000_000  # a block's working copies then take about 100 MB
MIN_BLOCK_ROWS = 5_000
BUFFER_BYTES = 2**16  # for each column; without a buffer, Arrow loads a whole row group
GENERATED_INDEX_NAME = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: \d+")


class Footer(NamedTuple):
    """A file's metadata."""

    schema: pa.Schema  # with structs flattened
    index_names: list[str]
    categoricals: set[str]
    row_group_sizes: list[int]


def has_magic_bytes(file: SourceFile) -> bool:
    """Return whether `file` starts as a Parquet file does, whatever its suffix is."""
    with file.convert_errors(), file.open_raw() as raw:
        return raw.read(len(MAGIC_BYTES)) == MAGIC_BYTES


@contextmanager
def _open_parquet(
    file: SourceFile, *, streamed: bool = False
) -> Iterator[pyarrow.parquet.ParquetFile]:
    options = {"buffer_size": BUFFER_BYTES, "pre_buffer": False} if streamed else {}
    with file.convert_errors():
        source = file.open_raw() if has_magic_bytes(file) else pa.BufferReader(file.read_buffer())
        with source:
            yield pyarrow.parquet.ParquetFile(source, page_checksum_verification=True, **options)


def _flatten_structs(table: pa.Table) -> pa.Table:
    """Replace each struct column with its fields, which get names such as "user.age"."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _read_footer(parquet_file: pyarrow.parquet.ParquetFile) -> Footer:
    schema, metadata = parquet_file.schema_arrow, parquet_file.metadata
    pandas_metadata = schema.pandas_metadata or {}
    # Arrow restores only dictionaries of strings. The writer's own schema lists the others.
    categoricals = {
        column.get("field_name", column["name"])
        for column in pandas_metadata.get("columns", [])
        if column["pandas_type"] == "categorical"
    }
    if serialized := (metadata.metadata or {}).get(b"ARROW:schema"):
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(serialized)))
        categoricals |= {field.name for field in written if pa.types.is_dictionary(field.type)}
    index_names = [
        name for name in pandas_metadata.get("index_columns", []) if isinstance(name, str)
    ]
    return Footer(
        _flatten_structs(pa.Table.from_batches([], schema)).schema,
        index_names + list(filter(GENERATED_INDEX_NAME.fullmatch, schema.names)),
        categoricals,
        [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)],
    )


class ParquetReader(TableReader):
    """A whole Parquet file."""

    is_typed = True

    @cached_property
    def footer(self) -> Footer:
        with (
            _open_parquet(self.file) as parquet_file,
            self.file.convert_errors(ValueError, KeyError),
        ):
            return _read_footer(parquet_file)

    @property
    def stored_names(self) -> list[str]:
        return self.footer.schema.names

    @property
    def index_names(self) -> list[str]:
        return self.footer.index_names

    @property
    def row_count(self) -> int:
        return sum(self.footer.row_group_sizes)

    def get_stored_type(self, name: str) -> pa.DataType | None:
        return self.footer.schema.field(name).type if name in self.stored_names else None

    def format_location(self, row: int) -> str:
        return f"row {row} of {self.file}"

    def _read_table(self, names: list[str]) -> pa.Table:
        with _open_parquet(self.file) as parquet_file:
            return parquet_file.read(names)

    def load_columns(self, names: list[str], as_labels: bool) -> list[pa.ChunkedArray]:
        table = _flatten_structs(self._read_table(names))
        # pandas restores no order for numeric categories, so as labels they are plain numbers.
        return [
            table[name].dictionary_encode()
            if name in self.footer.categoricals and not (as_labels or is_text(table[name].type))
            else table[name]
            for name in names
        ]

    def split_row_groups(self) -> Iterator[RowGroupRange]:
        """Group adjacent row groups into ranges of at most one block, or of one larger group."""
        sizes = self.footer.row_group_sizes
        block_rows = max(BLOCK_CELLS // max(len(self.stored_names), 1), MIN_BLOCK_ROWS)
        first_group = first_row = row_count = 0
        for end, size in enumerate(sizes, 1):
            row_count += size
            if row_count and (end == len(sizes) or row_count + sizes[end] > block_rows):
                groups, rows = range(first_group, end), range(first_row, first_row + row_count)
                yield RowGroupRange(self.file, self.options, groups, rows, block_rows)
                first_group, first_row, row_count = end, rows.stop, 0


class _BlockReader(ParquetReader):
    """The `rows` of a file, which `read_next` takes from the stream of the requested columns."""

    def __init__(
        self,
        source: RowGroupRange,
        footer: Footer,
        rows: range,
        read_next: Callable[[tuple[str, ...]], pa.Table],
    ):
        super().__init__(source.file, source.options)
        self.footer, self._rows, self._read_once = footer, rows, cache(read_next)

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def format_location(self, row: int) -> str:
        return super().format_location(self._rows[row])

    def _read_table(self, names: list[str]) -> pa.Table:
        return self._read_once(tuple(names))


@dataclass(frozen=True)
class RowGroupRange:
    """Adjacent row groups of one file, which one Dask task streams in blocks of `block_rows`."""

    file: SourceFile
    options: ReadOptions
    groups: range
    rows: range
    block_rows: int

    def iterate_blocks(self) -> Iterator[tuple[TableReader, int]]:
        """Yield each block's reader and row offset. Request the same columns from every block."""
        with _open_parquet(self.file, streamed=True) as parquet_file:

            @cache
            def open_stream(names: tuple[str, ...]) -> Iterator[pa.Table]:
                if len(self.rows) <= self.block_rows:
                    return iter([parquet_file.read_row_groups(self.groups, list(names), False)])
                batches = parquet_file.iter_batches(
                    self.block_rows, self.groups, list(names), False
                )
                return _resize_batches(batches, self.block_rows)

            footer = _read_footer(parquet_file)
            for offset in range(0, len(self.rows), self.block_rows):
                rows = self.rows[offset : offset + self.block_rows]
                yield _BlockReader(self, footer, rows, lambda n: next(open_stream(n))), offset


def _resize_batches(batches: Iterator[pa.RecordBatch], row_count: int) -> Iterator[pa.Table]:
    """Yield tables of `row_count` rows, then the rest. Arrow's `batch_size` is only a maximum."""
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        table = pa.Table.from_batches([*pending, batch])
        if len(table) >= row_count:
            yield table[:row_count]
            table = table[row_count:]
        pending = table.to_batches() if len(table) else []
    if pending:
        yield pa.Table.from_batches(pending)
