"""Conversion of one stored column to a Series, by its role: number, context, action or id."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from balancing._arrays import Floats, Integers
from balancing.data.labels import (
    merge_integer_spellings,
    normalise_whitespace,
    parse_label,
    sort_labels,
)
from balancing.errors import InputError
from balancing.io.numbers import (
    BOOLEAN_VALUES,
    NumberFormat,
    NumberTokens,
    convert_numbers,
    match_regex,
    tokenize_numbers,
)

PROBE_ROWS = 100  # a failing cast is slow, so it is tried on this many rows first
# A context is numeric with errors, not categorical, above this count and share of numeric values.
MIN_NUMERIC_COUNT, MIN_NUMERIC_SHARE = 10, 0.9
MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_PATTERN = (
    r"^(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[ -]{MONTH}[ -]\d{{4}}|{MONTH} \d\d?, \d{{4}})(?:$|[T ]\d)"
)
# Printable ASCII with single spaces, which `normalise_whitespace` does not change.
NORMALIZED_PATTERN = "^[!-~]+(?: [!-~]+)*$"


def is_text(data_type: pa.DataType) -> bool:
    """Return whether `data_type` holds strings or bytes, directly or as dictionary values."""
    if pa.types.is_dictionary(data_type):
        return is_text(data_type.value_type)
    return pa.types.is_fixed_size_binary(data_type) or data_type in (
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view()),
    )


def _decode_bytes(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return f"0x{value.hex()}"


@dataclass(frozen=True)
class RawColumn:
    """A column as its file stores it.

    Attributes
    ----------
    name : str
    values : pyarrow.ChunkedArray
    format_location : callable
        Maps a row index to a description, such as "line 5 of log.csv".
    number_format : NumberFormat
    is_typed : bool
        Whether the file has a schema, so that text was stored as text deliberately.
    """

    name: str
    values: pa.ChunkedArray
    format_location: Callable[[int], str]
    number_format: NumberFormat
    is_typed: bool

    def cast_to_text(self) -> pa.ChunkedArray:
        """Return the values as strings. Bytes that are not UTF-8, such as UUIDs, become hex."""
        try:
            return self.values.cast(pa.large_string())
        except pa.ArrowException as error:
            if not is_text(self.values.type):
                raise InputError(
                    f"The column {self.name!r} has the type {self.values.type}, from "
                    f"{self.format_location(0)}. Convert it to numbers or text."
                ) from error
        texts = [None if v is None else _decode_bytes(v) for v in self.values.to_pylist()]
        return pa.chunked_array([texts], pa.large_string())

    @cached_property
    def dictionary(self) -> tuple[Integers, pa.Array]:
        """Each row's index into the distinct texts, and those texts, normalised. Null is ""."""
        values = self.cast_to_text()
        values = values.fill_null("") if values.null_count else values
        encoded = values.combine_chunks().dictionary_encode()
        texts = encoded.dictionary
        if (is_irregular := ~match_regex(texts, NORMALIZED_PATTERN)).any():
            irregular = texts.filter(is_irregular).to_pylist()
            normalised = [normalise_whitespace(text.strip("\0")) for text in irregular]
            texts = pc.replace_with_mask(texts, is_irregular, pa.array(normalised, texts.type))
        return encoded.indices.to_numpy(), texts

    def build_error(self, is_invalid: np.ndarray, problem: str) -> InputError:
        """Return an error for the first row whose text is marked in the mask `is_invalid`."""
        codes, texts = self.dictionary
        row = int(np.argmax(is_invalid[codes]))
        text, location = texts[codes[row]].as_py()[:80], self.format_location(row)
        return InputError(f"The column {self.name!r} has {text!r} at {location}, {problem}")


def _convert_typed(column: RawColumn) -> pd.Series:
    values = column.values
    if pa.types.is_null(values.type):
        return pd.Series(np.full(len(values), np.nan))
    if pa.types.is_floating(values.type):
        return pd.Series(values.to_numpy(), copy=False)
    return values.to_pandas()


def _cast_to_floats(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.min(lengths := pc.binary_length(texts)).as_py() == 0:
        texts = pc.if_else(pc.equal(lengths, 0), None, texts)
    return texts.cast(pa.float64())


def _cast_plain_numbers(column: RawColumn) -> Floats | None:
    """Return the values if Arrow can parse them all and a point cannot separate thousands."""
    if column.number_format.resolve_decimal_mark(".") == ".":
        with suppress(pa.ArrowException):
            _cast_to_floats(column.values[:PROBE_ROWS])
            return _cast_to_floats(column.values).to_numpy()
    return None


def _convert_tokens(column: RawColumn, tokens: NumberTokens) -> pd.Series:
    numbers = convert_numbers(tokens, column.number_format, column.build_error)
    return pd.Series(numbers[column.dictionary[0]], copy=False)


def parse_numbers(column: RawColumn) -> pd.Series:
    """Parse a column that must be numeric, such as the rewards."""
    if not is_text(column.values.type):
        return _convert_typed(column)
    if (numbers := _cast_plain_numbers(column)) is not None:
        return pd.Series(numbers, copy=False)
    return _convert_tokens(column, tokenize_numbers(column.dictionary[1]))


def parse_segments(column: RawColumn) -> pd.Series:
    """Parse the column of `by` as a context, except that dates and times are levels."""
    if not pa.types.is_temporal(column.values.type):
        return parse_context(column, allow_dates=True)
    return parse_levels(column).str.replace(r" 00:00:00(\.0+)?Z?$|\.0+$", "", regex=True)


def parse_levels(column: RawColumn) -> pd.Series:
    """Return each value's text. Only an empty text is missing."""
    codes, texts = column.dictionary
    return pc.if_else(match_regex(texts, "^$"), None, texts).take(codes).to_pandas()


def parse_context(column: RawColumn, allow_dates: bool = False) -> pd.Series:
    """Parse a context: as numbers if all its values are numbers, otherwise as levels."""
    data_type = column.values.type
    if not is_text(data_type):
        return _convert_typed(column)
    if pa.types.is_dictionary(data_type):
        return _encode_labels(column, lambda text: text)
    if not column.is_typed and (numbers := _cast_plain_numbers(column)) is not None:
        return pd.Series(numbers, copy=False)
    codes, texts = column.dictionary
    tokens = tokenize_numbers(texts)
    if match_regex(texts, "^$").all():
        return pd.Series(np.full(len(codes), np.nan))
    if _is_numeric_context(column, tokens):
        return _convert_tokens(column, tokens)
    is_date = match_regex(texts, DATE_PATTERN)
    if not (column.is_typed or allow_dates) and is_date.any() and (is_date | tokens.is_null).all():
        raise column.build_error(
            is_date,
            "and dates cannot be balanced. Remove it from the contexts, or derive a feature from "
            "it, such as the hour or weekday.",
        )
    return parse_levels(column)


def _is_numeric_context(column: RawColumn, tokens: NumberTokens) -> bool:
    is_boolean = pc.is_in(tokens.texts, pa.array(BOOLEAN_VALUES)).to_numpy(zero_copy_only=False)
    is_number = tokens.is_number
    # In a typed file, strings of digits are codes and "yes" is a level, as in a DataFrame.
    if column.is_typed and (match_regex(tokens.texts, r"^\d+$") | is_boolean)[is_number].all():
        return False
    if (is_number | tokens.is_null).all():
        return bool(is_number.any())
    return is_number.sum() > max(MIN_NUMERIC_COUNT, MIN_NUMERIC_SHARE * (~tokens.is_null).sum())


def _encode_labels(column: RawColumn, to_label: Callable[[str], Hashable]) -> pd.Series:
    """Apply `to_label` to each text. Only an empty text is missing."""
    codes, texts = column.dictionary
    labels = [to_label(text) if text else None for text in texts.to_pylist()]
    is_categorical = pa.types.is_dictionary(column.values.type)
    if not is_categorical and not any(isinstance(label, str) for label in labels):
        return pd.Series(pd.Series(labels, dtype=object).infer_objects().array.take(codes))
    categories = sort_labels(set(labels) - {None})
    if is_ordered := is_categorical and column.values.type.ordered:
        stored = pa.chunked_array([chunk.dictionary for chunk in column.values.chunks])
        stored_codes, stored_texts = replace(column, values=stored).dictionary
        order = [to_label(text) for text in stored_texts.take(stored_codes).to_pylist() if text]
        categories = list(dict.fromkeys(order))
    return pd.Series(pd.Categorical(labels, categories, is_ordered).take(codes))


def parse_actions(labels: Mapping[str, Hashable] | None, column: RawColumn) -> pd.Series:
    """Parse the logged actions, or those that a policy selects.

    Parameters
    ----------
    labels : mapping or None
        The label of each text in the log's action column, from `infer_labels`. None if the files'
        schema gives the type.
    column : RawColumn
    """
    if labels is not None:
        return _encode_labels(column, lambda text: labels.get(text, parse_label(text)))
    if not is_text(column.values.type):
        return _convert_typed(column)
    spellings = merge_integer_spellings(column.dictionary[1].to_pylist())
    return _encode_labels(column, lambda text: spellings.get(text, text))


def parse_ids(column: RawColumn) -> pd.Series:
    """Parse ids with `parse_label`, so that an id is the same in files that differ in its type."""
    if pa.types.is_integer(column.values.type) or pa.types.is_floating(column.values.type):
        return _convert_typed(column)
    codes, texts = column.dictionary
    if match_regex(texts, r"^(?:0|-?[1-9]\d{0,17})$").all():
        return pd.Series(texts.cast(pa.int64()).to_numpy()[codes])
    ids = texts.to_numpy(zero_copy_only=False)
    may_be_number = match_regex(texts, r"^[-+\d.,e]*$")
    ids[may_be_number] = [parse_label(text) if text else None for text in ids[may_be_number]]
    return pd.Series(ids[codes], dtype=object)
