"""The interface of a file format's reader, and the concatenation of several readers."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import pyarrow as pa

from balancing.data.columns import canonicalise_name
from balancing.errors import InputError
from balancing.io.numbers import NumberFormat
from balancing.io.parsing import RawColumn, is_text
from balancing.io.storage import SourceFile


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_log` that readers use.

    Attributes
    ----------
    header_patterns : sequence of str
        The requested column names and patterns, which identify the header row.
    label_names : sequence of str
        The requested columns that hold labels.
    encoding, sheet : str or None
    """

    header_patterns: Sequence[str]
    label_names: Sequence[str]
    encoding: str | None = None
    sheet: str | None = None


class TableReader(ABC):
    """Reads the columns of one file, and leaves their interpretation to `io.parsing`.

    A format implements the abstract members, and is listed in `io.formats.READERS`.
    """

    is_typed = False  # whether the format has a schema

    def __init__(self, file: SourceFile, options: ReadOptions):
        self.file, self.options = file, options

    @property
    @abstractmethod
    def stored_names(self) -> list[str]:
        """The names of the file's columns."""

    @property
    @abstractmethod
    def row_count(self) -> int:
        """The number of rows."""

    @abstractmethod
    def load_columns(self, names: list[str], as_labels: bool) -> list[pa.ChunkedArray]:
        """Return the stored columns `names`. If `as_labels`, their spelling must be preserved."""

    @abstractmethod
    def format_location(self, row: int) -> str:
        """Describe the location of the row with index `row`, such as "line 5 of log.csv"."""

    @property
    def is_empty(self) -> bool:
        """Whether the file has no rows."""
        return not self.row_count

    @property
    def index_names(self) -> list[str]:
        """The columns that store a DataFrame's index."""
        return [name for name in self.stored_names if name.startswith("Unnamed: ")]

    @property
    def number_format(self) -> NumberFormat:
        """The evidence on the file's decimal mark."""
        return NumberFormat()

    def get_stored_type(self, name: str) -> pa.DataType | None:
        """Return the type that the file's schema declares for the column `name`, if any."""
        return None

    @cached_property
    def names(self) -> list[str]:
        """The stored columns, followed by the partition keys."""
        stored = set(map(canonicalise_name, self.stored_names))
        keys = [key for key in self.file.partition_values if canonicalise_name(key) not in stored]
        return [*self.stored_names, *keys]

    @property
    def file_row_ranges(self) -> list[range]:
        """The row indices of each file."""
        return [range(self.row_count)]

    def read_columns(self, names: list[str], as_labels: bool) -> list[RawColumn]:
        """Read stored columns or partition keys, whichever way this file spells `names`."""
        spellings = resolve_names(names, self.names, self.file)
        stored_names = set(self.stored_names)
        stored = [name for name in dict.fromkeys(spellings) if name in stored_names]
        with self.file.convert_errors():
            arrays = dict(zip(stored, stored and self.load_columns(stored, as_labels), strict=True))
        for key in set(spellings) - stored_names:
            value = pa.scalar(self.file.partition_values[key], pa.string())
            arrays[key] = pa.chunked_array([pa.repeat(value, self.row_count).dictionary_encode()])
        return [
            RawColumn(name, arrays[key], self.format_location, self.number_format, self.is_typed)
            for name, key in zip(names, spellings, strict=True)
        ]


def resolve_names(names: Sequence[str], file_names: Sequence[str], file: SourceFile) -> list[str]:
    """Return the only one of `file_names` that matches each of `names`, or raise `InputError`."""
    candidates: dict[str, list[str]] = {}
    for name in file_names:
        candidates.setdefault(canonicalise_name(name), []).append(name)
    spellings = []
    for name in names:
        matches = candidates.get(canonicalise_name(name), [])
        matches = [match for match in matches if match == name] or matches
        if not matches:
            raise InputError(
                f"{file} has no column {name!r}, which other files of the log have. Add the "
                "column, or exclude that file with a pattern."
            )
        if len(matches) > 1:
            raise InputError(f"{file} has two columns named {name!r}. Rename one.")
        spellings += matches
    return spellings


class ConcatenatedReader:
    """The rows of several files, joined before parsing so that each column gets one type."""

    def __init__(self, readers: Sequence[TableReader]):
        self.readers = readers
        self._offsets = [0, *accumulate(reader.row_count for reader in readers)]

    @property
    def file_row_ranges(self) -> list[range]:
        return [range(start, stop) for start, stop in pairwise(self._offsets)]

    def format_location(self, row: int) -> str:
        index = bisect_right(self._offsets, row) - 1
        return self.readers[index].format_location(row - self._offsets[index])

    def read_columns(self, names: list[str], as_labels: bool) -> list[RawColumn]:
        by_file = [reader.read_columns(names, as_labels) for reader in self.readers]
        return [self._concatenate(parts, as_labels) for parts in zip(*by_file, strict=True)]

    def _concatenate(self, parts: Sequence[RawColumn], as_labels: bool) -> RawColumn:
        formats = [part.number_format for part in parts]
        number_format = NumberFormat(
            frozenset().union(*(each.decimal_marks for each in formats)),
            any(each.has_semicolons for each in formats),
        )
        return replace(
            parts[0],
            values=_concatenate_values(parts, as_labels),
            format_location=self.format_location,
            number_format=number_format,
            is_typed=all(part.is_typed for part in parts),
        )


def _concatenate_values(parts: Sequence[RawColumn], as_labels: bool) -> pa.ChunkedArray:
    """Concatenate in a common type. Labels of different types become text, which is exact."""
    types = {part.values.type for part in parts} - {pa.null()}
    if len(types) <= 1 or not (as_labels or any(map(is_text, types))):
        tables = [pa.table([part.values], ["values"]) for part in parts]
        try:
            return pa.concat_tables(tables, promote_options="permissive")[0]
        except pa.ArrowInvalid, pa.ArrowTypeError:  # no common type, as for bool and int
            pass
    chunks = [chunk for part in parts for chunk in part.cast_to_text().chunks]
    text = pa.chunked_array(chunks, pa.large_string())
    return text.dictionary_encode() if all(map(pa.types.is_dictionary, types)) else text
