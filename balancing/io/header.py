"""Detection of the header row among titles and notes, in delimited text and in workbooks."""

from collections.abc import Iterable, Sequence

from balancing.data.columns import match_columns
from balancing.data.labels import normalise_whitespace
from balancing.errors import InputError
from balancing.io.numbers import DECIMAL_NUMBER

MAX_HEADER_ROW = 100


def count_matches(cells: Sequence[str], patterns: Sequence[str]) -> int:
    """Return the number of `patterns` that match one of `cells`."""
    return sum(bool(match_columns(pattern, cells)) for pattern in patterns)


def select_header[T](
    candidates: Iterable[tuple[list[str], T]], patterns: Sequence[str]
) -> tuple[list[str], T]:
    """Return the first candidate that matches the most `patterns`, or else has the most words.

    Parameters
    ----------
    candidates : iterable of (list of str, object)
        At least one row of cells, each with its position.
    patterns : sequence of str
        The requested column names and patterns.
    """
    scored = []
    for cells, position in candidates:
        match_count = count_matches(cells, patterns)
        if match_count == len(patterns):
            return cells, position
        word_count = sum(any(map(str.isalpha, cell)) for cell in cells)
        scored.append(((match_count, word_count), (cells, position)))
    return max(scored, key=lambda entry: entry[0])[1]


def build_column_names(cells: Iterable[str]) -> list[str]:
    """Normalise whitespace, including line breaks, and name empty cells as pandas does."""
    return [normalise_whitespace(cell) or f"Unnamed: {i}" for i, cell in enumerate(cells)]


def has_number(cells: Iterable[str]) -> bool:
    """Return whether a cell is a number, as one is in every row of a log."""
    return any(
        cell.removeprefix("-").isdecimal() or DECIMAL_NUMBER.fullmatch(cell)
        for cell in map(str.strip, cells)
    )


def validate_title_row(cells: Sequence[str], header: Sequence[str], location: str) -> None:
    """Raise `InputError` if `cells`, above the `header`, is a row of data and not a title."""
    if len(cells) == len(header) > 2 and all(map(str.strip, cells)) and has_number(cells):
        raise InputError(
            f"There is a row of data above the header, at {location}. Move the header to the "
            "top, or remove that row."
        )
