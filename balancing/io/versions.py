"""Detection of columns in which "2.1" and "2.10" may be two versions or one number."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from balancing.errors import InputError
from balancing.io.numbers import NULL_VALUES, match_regex
from balancing.io.parsing import PROBE_ROWS, RawColumn, is_text

# A version has no sign or exponent, and its minor number has no leading zero.
VERSION_PATTERN = r"^\d+(?:\.(?:0|[1-9]\d{0,2}))?$"
MIN_PADDED_FRACTIONS = 3  # versions do not have only minor numbers such as 10, 20 and 30


def list_versions(column: RawColumn) -> list[str | None]:
    """Return the distinct texts that are not missing, or [None] if one cannot be a version."""
    if pa.types.is_dictionary(column.values.type):  # a categorical keeps its spellings
        return [None]
    if not is_text(column.values.type):
        return []
    values = column.cast_to_text() if column.is_typed else column.values
    for rows in (values[:PROBE_ROWS], values):
        texts = pc.utf8_trim_whitespace(rows.unique().drop_null())
        texts = texts.filter(pc.invert(pc.is_in(pc.utf8_lower(texts), pa.array(NULL_VALUES))))
        if not match_regex(texts, VERSION_PATTERN).all():
            return [None]
    return texts.filter(match_regex(texts, r"\.")).to_pylist()


def find_equal_versions(texts: Collection[str | None]) -> tuple[str, str] | None:
    """Return two results of `list_versions` that are equal as numbers, unless they are numbers."""
    versions = sorted(filter(None, texts))
    minors = {minor for text in versions if len(minor := text.partition(".")[2]) > 1}
    is_padded = len(minors) >= MIN_PADDED_FRACTIONS and all(m.endswith("0") for m in minors)
    if None in texts or is_padded:
        return None
    spellings: dict[str, str] = {}
    for text in versions:
        if (first := spellings.setdefault(text.rstrip("0"), text)) != text:
            return first, text
    return None


def reject_equal_versions(name: str, texts: Collection[str | None]) -> None:
    """Raise `InputError` if `find_equal_versions` finds a pair in the column `name`."""
    if pair := find_equal_versions(texts):
        raise InputError(
            f"The column {name!r} has both {pair[0]!r} and {pair[1]!r}, which may be two levels or "
            f"one number. For levels, add a prefix to every value, as in 'v{pair[1]}'. For "
            "numbers, write every value with the same number of decimals."
        )
