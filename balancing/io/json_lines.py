"""JSON Lines: one object on each line. Nested objects become columns such as "user.age"."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from balancing.errors import InputError
from balancing.io.numbers import format_float
from balancing.io.reader import TableReader, flatten_structs
from balancing.io.storage import iterate_lines

EXACT_TYPES = (pa.string(), pa.int64(), pa.bool_(), pa.null())  # inferred without loss


class _FloatLiteral(str):
    """The text of a JSON number with a fraction or an exponent."""


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Flatten an object whose nested objects are already flat."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} is repeated")
        if isinstance(value, dict):
            fields |= {f"{key}.{name}": nested for name, nested in value.items()}
        else:
            fields[key] = value
    return fields


class JsonLinesReader(TableReader):
    """Arrow parses fields of one type. The json module preserves the text of any other field."""

    def _iterate_filled_lines(self) -> Iterator[tuple[int, str]]:
        lines = iterate_lines(self.file.read_utf8(self.options.encoding))
        return ((number, line) for number, line in enumerate(lines, 1) if line.strip())

    @cached_property
    def _table(self) -> pa.Table | None:
        """The typed columns, or None if a line is invalid or a field has several types."""
        content = self.file.read_utf8(self.options.encoding)
        if not re.match(rb"\s*\{", content):
            return None
        try:
            return flatten_structs(pyarrow.json.read_json(pa.BufferReader(content)))
        except pa.ArrowException:
            return None

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        decoder = json.JSONDecoder(
            parse_float=_FloatLiteral, parse_int=str, object_pairs_hook=_build_object
        )
        records = []
        for number, line in self._iterate_filled_lines():
            try:
                if not isinstance(record := decoder.decode(line), dict):
                    raise ValueError("it is another JSON value")
            except (ValueError, RecursionError) as error:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else error
                raise InputError(
                    f"There is no valid JSON object at line {number} of {self.file} ({cause}). "
                    "Write one object on each line."
                ) from error
            records.append(record)
        return records

    @cached_property
    def stored_names(self) -> list[str]:
        if self._table is not None:
            return self._table.column_names
        return list(dict.fromkeys(name for record in self._records for name in record))

    @property
    def row_count(self) -> int:
        return len(self._records if self._table is None else self._table)

    def format_location(self, row: int) -> str:
        entry = next(islice(self._iterate_filled_lines(), row, None), None)
        return f"line {entry[0]} of {self.file}" if entry else f"object {row + 1} of {self.file}"

    def load_columns(self, names: list[str], as_labels: bool) -> list[pa.ChunkedArray]:
        return [self._load_column(name, as_labels) for name in names]

    def _load_column(self, name: str, as_labels: bool) -> pa.ChunkedArray:
        if self._table is not None and (not as_labels or self._table[name].type in EXACT_TYPES):
            return self._table[name]
        texts = []
        for row, record in enumerate(self._records):
            value = record.get(name)
            if isinstance(value, list):
                raise InputError(
                    f"The column {name!r} has a list at {self.format_location(row)}. "
                    "Expand it into scalar fields."
                )
            if isinstance(value, _FloatLiteral) and not as_labels:
                value = format_float(value)
            is_missing = value is None or value != value  # null or NaN
            texts.append(None if is_missing else str(value))
        return pa.chunked_array([texts], pa.string())
