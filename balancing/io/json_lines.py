"""JSON Lines: one object on each line. Nested objects become columns such as "user.age"."""

import json
from collections.abc import Iterator
from functools import cached_property
from itertools import batched, islice
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from balancing.errors import InputError
from balancing.io.numbers import format_float
from balancing.io.reader import TableReader
from balancing.io.storage import iterate_lines

BATCH_ROWS = 1_000  # only this many rows are Python objects at a time


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} is repeated")
    return fields


# Arrow's parser rejects a field of several types, and reads the labels 1.1 and 1.10 as one float.
# Here a number keeps its spelling, as bytes to distinguish it from a string.
DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object,
    parse_float=str.encode,
    parse_int=str.encode,
    parse_constant=lambda text: None if text == "NaN" else text,
)


class JsonLinesReader(TableReader):
    """Reads every field as text, which `io.parsing` converts by role."""

    def _iterate_filled_lines(self) -> Iterator[tuple[int, str]]:
        lines = iterate_lines(self.file.read_utf8(self.options.encoding))
        return ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())

    def _decode_line(self, number: int, line: str) -> dict[str, Any]:
        try:
            if not isinstance(record := DECODER.decode(line), dict):
                raise ValueError("it is another JSON value")
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise InputError(
                f"There is no valid JSON object at line {number} of {self.file} ({cause}). "
                "Write one object on each line."
            ) from error
        return record

    @cached_property
    def _batches(self) -> list[tuple[int, dict[str, pa.Array | int]]]:
        """The row count and the columns of each batch."""
        with self.file.convert_errors():
            return [
                (len(batch), _build_columns([self._decode_line(*entry) for entry in batch]))
                for batch in batched(self._iterate_filled_lines(), BATCH_ROWS, strict=False)
            ]

    @cached_property
    def stored_names(self) -> list[str]:
        fields = [field for _, columns in self._batches for field in columns.items()]
        names = dict.fromkeys(name for name, _ in fields)
        containers = {name for name, chunk in fields if isinstance(chunk, int)}
        objects = containers & {name.rpartition(".")[0] for name in names}
        return [name for name in names if name not in objects]

    @property
    def row_count(self) -> int:
        return sum(row_count for row_count, _ in self._batches)

    def format_location(self, row: int) -> str:
        return f"line {next(islice(self._iterate_filled_lines(), row, None))[0]} of {self.file}"

    def load_columns(self, names: list[str], as_labels: bool) -> list[pa.ChunkedArray]:
        return [pa.chunked_array(self._iterate_chunks(name), pa.string()) for name in names]

    def _iterate_chunks(self, name: str) -> Iterator[pa.Array]:
        for index, (row_count, columns) in enumerate(self._batches):
            if isinstance(chunk := columns.get(name, pa.nulls(row_count, pa.string())), int):
                location = self.format_location(index * BATCH_ROWS + chunk)
                raise InputError(
                    f"The column {name!r} has a list or an object at {location}. "
                    "Expand it into scalar fields."
                )
            yield chunk


def _build_columns(records: list[dict[str, Any]], prefix: str = "") -> dict[str, pa.Array | int]:
    """Map each field to its texts, or else to the index of its first value that is not a scalar."""
    columns: dict[str, pa.Array | int] = {}
    keys: dict[str, Any] = {}
    for record in records:
        keys |= record
    for key in keys:
        values = [record.get(key) for record in records]
        types = set(map(type, values)) - {NoneType}
        if types & {list, dict}:
            fields = {prefix + key: [isinstance(v, list | dict) for v in values].index(True)}
        else:
            texts = values if types in ({str}, {bytes}) else _format_mixed_values(values)
            fields = {prefix + key: pa.array(texts, pa.string())}
        if dict in types:
            nested = [value if isinstance(value, dict) else {} for value in values]
            fields |= _build_columns(nested, f"{prefix}{key}.")
        for name, chunk in fields.items():  # "a.b" may be a key in some rows and nested in others
            is_repeated = isinstance(columns.get(name), pa.Array) and isinstance(chunk, pa.Array)
            columns[name] = pc.coalesce(columns[name], chunk) if is_repeated else chunk
    return columns


def _format_mixed_values(values: list[Any]) -> list[Any]:
    if any(isinstance(value, str) and "," in value for value in values):
        values = [format_float(v.decode()) if isinstance(v, bytes) else v for v in values]
    return [str(value).lower() if isinstance(value, bool) else value for value in values]
