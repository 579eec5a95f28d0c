"""Conversion of labels, parameters, encodings and sketches to and from JSON values."""

import base64
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from balancing.data.encoding import ContextEncoding
from balancing.data.row_sketch import CountTable, RowSketch
from balancing.data.statistics import ColumnStatistics
from balancing.errors import InputError
from balancing.learning.contexts import ContextEstimator

# A value that JSON lacks is an object with one of these keys.
DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "decimal": Decimal,
    "timestamp": pd.Timestamp,
    "date": date.fromisoformat,
    "tuple": tuple,
    "mapping": dict,
}
MAX_DEPTH = 32
ENTRY_TYPE = np.dtype([("key", "<u8"), ("count", "<f4")])


def encode_value(value: Any) -> Any:
    """Convert a label, a number or a collection of them to JSON values, keeping its type."""
    match value:
        case np.datetime64() | datetime():
            return {"timestamp": pd.Timestamp(value).isoformat()}
        case np.generic():
            return encode_value(value.item())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | str() | int() | float():
            return value
        case Decimal():
            return {"decimal": str(value)}
        case date():
            return {"date": value.isoformat()}
        case tuple():
            return {"tuple": encode_value(list(value))}
        case Mapping() | pd.Series():
            return {"mapping": [encode_value(list(pair)) for pair in value.items()]}
        case list() | np.ndarray():
            return [encode_value(item) for item in value]
    raise InputError(
        f"{value!r:.80} is a {type(value).__name__}, which a policy file cannot store. "
        "Use text or numbers as actions and levels."
    )


def decode_value(value: Any, depth: int = 0) -> Any:
    """Invert `encode_value`. An array becomes a list."""
    if depth > MAX_DEPTH:
        raise InputError(f"A value has more than {MAX_DEPTH} nested levels. Save the policy again.")
    if isinstance(value, dict):
        if len(value) != 1 or (kind := next(iter(value))) not in DECODERS:
            raise InputError(f"The object {value!r:.80} is malformed. Save the policy again.")
        return DECODERS[kind](decode_value(value[kind], depth + 1))
    return [decode_value(item, depth + 1) for item in value] if isinstance(value, list) else value


def decode_array(values: Any, shape: tuple[int, ...], name: str, finite: bool = True) -> np.ndarray:
    """Return `values` as floats, or raise `ValueError` unless they have the shape `shape`."""
    array = np.array(decode_value(values), dtype=float)
    if array.shape != shape or (finite and not np.isfinite(array).all()):
        raise ValueError(f"{name} must be finite numbers of shape {shape}")
    return array


def serialise_encoding(encoding: ContextEncoding) -> dict[str, Any]:
    """Return the fields of `encoding` other than its column names."""
    return {
        "numeric": {name: encode_value(v) for name, v in asdict(encoding.numeric).items()},
        "levels": encode_value(encoding.levels),
        "nullable_columns": encoding.nullable_columns,
        "indicator_names": encoding.indicator_names,
        "indicator_means": encoding.indicator_means.tolist(),
    }


def deserialise_encoding(record: dict[str, Any], columns: list[str]) -> ContextEncoding:
    """Invert `serialise_encoding`."""
    statistics = {
        name: decode_array(values, (len(columns),), name, name not in ("minimum", "maximum"))
        for name, values in record["numeric"].items()
    }
    levels, nullable = decode_value(record["levels"]), record["nullable_columns"]
    count = len(nullable) + sum(map(len, levels.values()))
    return ContextEncoding(
        columns,
        ColumnStatistics(**statistics),
        levels,
        nullable,
        record["indicator_names"],
        decode_array(record["indicator_means"], (count,), "indicator_means"),
    )


def serialise_sketch(sketch: RowSketch) -> dict[str, Any]:
    """Return `sketch` with its entries in Base64. Checksums are text, which JavaScript keeps."""
    tables = {}
    for name, table in sketch.tables.items():
        entries = np.rec.fromarrays([table.keys, table.counts], dtype=ENTRY_TYPE).tobytes()
        tables[name] = {
            "limit": table.limit,
            "checksum": f"{table.checksum:016x}",
            "entries": base64.b64encode(entries).decode(),
        }
    checksums = [f"{checksum:016x}" for checksum in sketch.source_checksums]
    return {"metric": sketch.metric, "source_checksums": checksums, "tables": tables}


def deserialise_sketch(record: dict[str, Any]) -> RowSketch:
    """Invert `serialise_sketch`."""
    tables = {}
    for name, table in record["tables"].items():
        entries = np.frombuffer(base64.b64decode(table["entries"], validate=True), ENTRY_TYPE)
        keys, counts = entries["key"].astype(np.uint64), entries["count"].astype(float)
        tables[name] = CountTable(keys, counts, int(table["limit"]), int(table["checksum"], 16))
    checksums = tuple(int(checksum, 16) for checksum in record["source_checksums"])
    return RowSketch(tables, str(record["metric"]), checksums)


def serialise_contexts(model: ContextEstimator) -> dict[str, Any]:
    """Return what `record_contexts` recorded."""
    return {
        "contexts": model.context_names_,
        "has_context_names": hasattr(model, "feature_names_in_"),
        "training_rows": serialise_sketch(model.training_rows_),
    }


def restore_contexts(model: ContextEstimator, record: dict[str, Any]) -> Any:
    """Invert `serialise_contexts`, and return one row of contexts to test the model on."""
    row = np.zeros((1, len(names := get_distinct_values(record["contexts"], "contexts"))))
    contexts = pd.DataFrame(row, columns=names) if record["has_context_names"] else row
    model.record_contexts(contexts, deserialise_sketch(record["training_rows"]))
    return contexts


def get_distinct_values(values: Any, name: str) -> list[Any]:
    if not isinstance(values, list) or len(set(values)) < len(values):
        raise ValueError(f"{name} must be a list of distinct values")
    return values
