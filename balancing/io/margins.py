"""Reading of a file of margins: JSON, a row for each margin, or the population's rows."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from balancing.data.columns import canonicalise_name, find_column, find_columns
from balancing.data.locator import RowLocator
from balancing.data.margins import summarise_population
from balancing.data.validators import validate_finite
from balancing.errors import InputError
from balancing.io import parsing
from balancing.io.discovery import find_files
from balancing.io.read import validate_text_options
from balancing.io.reader import ReadOptions
from balancing.io.table import Dataset

HEADER = ["column", "level", "value"]


def read_margins(path: str, columns: Sequence[str], encoding: str | None) -> dict[str, Any]:
    """Return the `margins` of `calibrate`. `columns` selects among the population's."""
    validate_text_options(encoding, None)
    if Path(path).suffix.lower() == ".json" and not columns:
        return _read_json(path)
    options = ReadOptions(columns or HEADER, HEADER[:2], encoding)
    dataset = Dataset(find_files(path)[0], options, keep_rows=True)
    reader, _ = dataset.build_blocks(lazy=False).block
    if columns or not set(HEADER) <= set(map(canonicalise_name, dataset.names)):
        names = [
            n for each in columns or ["*"] for n in find_columns(each, dataset.names, "--columns")
        ]
        parsed = map(parsing.parse_context, reader.read_columns(names, False))
        return summarise_population(pd.DataFrame(dict(zip(names, parsed, strict=True))))
    *label_names, value_name = (find_column(name, dataset.names, "margins") for name in HEADER)
    keys, levels = map(parsing.parse_levels, reader.read_columns(label_names, True))
    locator, margins = RowLocator(reader.format_location), dict[str, Any]()
    values = parsing.parse_numbers(*reader.read_columns([value_name], False))
    for row, (key, level, value) in enumerate(
        zip(keys, levels, validate_finite(values, locator, "value"), strict=True)
    ):
        sizes = margins.setdefault(key, {})
        if pd.isna(key) or (level := None if pd.isna(level) else level) in sizes:
            raise locator.build_error(
                "column", "is empty or repeated", row, "List each margin once."
            )
        sizes[level] = value
    return {key: sizes[None] if list(sizes) == [None] else sizes for key, sizes in margins.items()}


def _read_json(path: str) -> dict[str, Any]:
    try:
        margins = json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct it.") from error
    if not isinstance(margins, dict):
        raise InputError(f'{path} must hold an object, such as {{"age": 41.5}}.')
    return margins
