"""Normalisation, ordering and matching of action labels, levels and column names."""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

BOOLEAN_LABELS = {"true": True, "false": False}
# Exactly three zeros are excluded, because "1.000" may be one thousand.
INTEGER_LABEL = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:[.,](?!000$)0+)?")
NUMERIC_LABEL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")


def to_python_scalar(label: Any) -> Hashable:
    """Convert a NumPy scalar or a Decimal to a built-in type, and an integer value to an int.

    A float32 becomes the float with the same shortest representation: 9.99, not 9.98999977.
    """
    if isinstance(label, np.float32 | np.float16) and not label.is_integer():
        return float(str(label))
    if isinstance(label, Decimal) and label.is_finite():
        if label == int(label):
            return int(label)
        return float(label) if Decimal(repr(float(label))) == label else label
    label = label.item() if isinstance(label, np.generic) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def to_label_array(labels: Sequence[Hashable]) -> np.ndarray:
    """Convert labels to a one-dimensional array, preserving tuples and mixed types."""
    return pd.Index(labels, tupleize_cols=False).to_numpy()


def normalise_whitespace(text: str) -> str:
    """Strip and collapse whitespace, and apply Unicode NFC normalisation."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def parse_label(text: str) -> Hashable:
    """Convert `text` to a number if it is an integer or the shortest representation of a float.

    Only spellings of one integer, such as "1" and "1.0", have the same result. "1.10", "007" and
    "1_12" are returned unchanged, so they stay distinct from "1.1", "7" and "112".
    """
    if match := INTEGER_LABEL.fullmatch(text):
        return int(match[1])
    if NUMERIC_LABEL.fullmatch(text) and repr(number := float(text)) == text and number:
        return number
    return text


def _parse_number(text: str, decimal_mark: str) -> Hashable | None:
    """Return the value of any spelling of a number, or None if `text` is not a number."""
    text = text.replace(decimal_mark, ".")
    if not NUMERIC_LABEL.fullmatch(text) or not math.isfinite(float(text)):
        return None
    number = to_python_scalar(Decimal(text))
    return float(number) if isinstance(number, Decimal) else number


def merge_integer_spellings(texts: Iterable[str]) -> dict[str, Hashable]:
    """Map each text to the shortest of `texts` that is equal to it under `parse_label`."""
    shortest: dict[Hashable, str] = {}
    ordered = sorted(texts, key=lambda text: (len(text), text))
    return {text: shortest.setdefault(parse_label(text), text) for text in ordered}


def infer_labels(texts: Iterable[str], decimal_mark: str = ".") -> dict[str, Hashable]:
    """Map the distinct texts of an untyped column to labels, without merging distinct labels.

    Parameters
    ----------
    texts : iterable of str
        All distinct values of the column, in every file.
    decimal_mark : {".", ","}, default "."

    Returns
    -------
    dict
        The labels are booleans if all texts are "true" or "false", numbers if all texts are
        numbers and no two labels have the same value, and strings otherwise.
    """
    labels = merge_integer_spellings(texts)
    if all(text.casefold() in BOOLEAN_LABELS for text in labels):
        return {text: BOOLEAN_LABELS[text.casefold()] for text in labels}
    numbers = {text: _parse_number(str(label), decimal_mark) for text, label in labels.items()}
    values = set(numbers.values())
    return numbers if None not in values and len(values) == len(set(labels.values())) else labels


def canonicalise_label(label: Any) -> Hashable:
    """Return a comparison key for a label.

    It ignores letter case, whitespace, Unicode form, a trailing period and the type: "1.0" and 1
    have the same key. "1.1" and "1.10" do not.
    """
    if not isinstance(label, str):
        return to_python_scalar(label)
    text = unicodedata.normalize("NFKC", normalise_whitespace(label)).casefold()
    text = re.sub(r"(?<=\w)\.$", "", text)
    return BOOLEAN_LABELS[text] if text in BOOLEAN_LABELS else parse_label(text)


def _compute_numeric_key(label: Any) -> Hashable | None:
    """Return the value of a label without any float32 rounding error, or None for other text."""
    value = _parse_number(label.strip(), ",") if isinstance(label, str) else to_python_scalar(label)
    if isinstance(value, float) and abs(value) < 2**24 and float(np.float32(value)) == value:
        return to_python_scalar(np.float32(value))
    return value


def canonicalise_level(level: Hashable) -> Hashable:
    """Return a comparison key that ignores letter case, Unicode form and trailing periods.

    Strings of fewer than 3 characters are unchanged: the codes "a" and "A" may be distinct levels.
    """
    if not isinstance(level, str) or len(level) < 3:
        return level
    return unicodedata.normalize("NFKC", level).casefold().rstrip(".")


def sort_labels(labels: Iterable[Hashable]) -> list[Any]:
    """Sort labels, with numbers before strings."""
    return sorted(labels, key=lambda x: (0, x, "") if isinstance(x, Real) else (1, 0, str(x)))


def find_label_indices(queries: Iterable[Any], labels: Sequence[Any]) -> list[int]:
    """Find the index of each query in `labels`.

    Parameters
    ----------
    queries : iterable
        The labels to look up.
    labels : sequence
        The distinct labels to search.

    Returns
    -------
    list of int
        The index of the exact match, else of the only match under `canonicalise_label`, else of
        the numeric label of equal value ("9.50" for 9.5) that no other query matches, else -1.
    """
    queries = list(queries)
    exact_indices = {label: i for i, label in enumerate(labels)}
    indices = [exact_indices.get(query, -1) for query in queries]
    if -1 not in indices:
        return indices
    canonical_indices = _index_unique_keys(map(canonicalise_label, labels))
    indices = [
        index if index >= 0 else canonical_indices.get(canonicalise_label(query), -1)
        for query, index in zip(queries, indices, strict=True)
    ]
    matched = set(indices)
    numeric_indices = _index_unique_keys(
        None if isinstance(label, str) or i in matched else _compute_numeric_key(label)
        for i, label in enumerate(labels)
    )
    return [
        index if index >= 0 else numeric_indices.get(_compute_numeric_key(query), -1)
        for query, index in zip(queries, indices, strict=True)
    ]


def _index_unique_keys(keys: Iterable[Hashable | None]) -> dict[Hashable, int]:
    """Map each key other than None to its index, or to -1 if it is repeated."""
    indices: dict[Hashable, int] = {}
    for i, key in enumerate(keys):
        if key is not None:
            indices[key] = -1 if key in indices else i
    return indices
