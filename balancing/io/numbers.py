"""Parsing of formatted numbers: separators, currency, percentages and accounting negatives."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from balancing._arrays import Floats
from balancing.errors import InputError

NULL_VALUES = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?", "\\n"]
BOOLEAN_VALUES = {"true": "1", "false": "0", "yes": "1", "no": "0"}
CURRENCY = r"(?:(?:us|[acr])?\p{Sc}|usd|eur|gbp|jpy|chf|cad|aud|cny|inr|brl|sek|nok|dkk|pln|kr|zł)"
AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
DECIMAL_NUMBER = re.compile(r"[+-]?[0-9]*(?:[.,][0-9]{3})*([.,])[0-9]+(?:[eE][+-]?[0-9]+)?")

type ErrorBuilder = Callable[[np.ndarray, str], InputError]


def _build_number_pattern(decimal_mark: str, group_mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group_mark} '’]\d{{3}})+"
    indian_grouped = rf"[1-9]\d?(?:{group_mark}\d\d)+{group_mark}\d{{3}}"
    integer = rf"(?:{grouped}|{indian_grouped}|\d+)" if group_mark == "," else rf"(?:{grouped}|\d+)"
    mantissa = rf"(?:{integer}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return rf"^[+-]?(?:{mantissa}(?:e[+-]?\d+)?|inf|infinity)$"


NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


@dataclass(frozen=True)
class NumberFormat:
    """A file's evidence on whether "1.200" and "1,200" have a decimal or a thousands separator.

    Attributes
    ----------
    decimal_marks : frozenset of str
        The decimal marks of the unambiguous numbers in the file's first rows.
    has_semicolons : bool
        Whether the delimiter is a semicolon, as in locales with a decimal comma.
    """

    decimal_marks: frozenset[str] = frozenset()
    has_semicolons: bool = False

    @property
    def has_decimal_comma(self) -> bool:
        return self.decimal_marks == {","} or (self.has_semicolons and not self.decimal_marks)

    def resolve_decimal_mark(self, separator: str) -> str | None:
        """Return the decimal mark of a column with an ambiguous `separator`, or None if unknown."""
        if self.decimal_marks == {"."}:
            return "."
        if separator == ",":
            return "," if self.has_decimal_comma else None
        if self.has_semicolons:
            return "," if self.decimal_marks == {","} else None
        return None if self.has_decimal_comma else "."


def find_decimal_marks(cells: Iterable[str]) -> frozenset[str]:
    """Return the decimal marks of the `cells` that are numbers with only one reading."""
    marks = set()
    for cell in map(str.strip, cells):
        if "." in marks and "," not in cell:
            continue
        match = DECIMAL_NUMBER.fullmatch(cell)
        if match and cell.count(match[1]) == 1 and not AMBIGUOUS_NUMBER.fullmatch(cell):
            marks.add(match[1])
    return frozenset(marks)


def format_float(text: str) -> str:
    """Pad the text of a typed number, so that "1.234" cannot be parsed as 1234."""
    return f"{text}0" if AMBIGUOUS_NUMBER.fullmatch(text) else text


def match_regex(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return whether each text contains a match of the RE2 `pattern`."""
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


class NumberTokens(NamedTuple):
    """Distinct texts, classified for `convert_numbers`. Create it with `tokenize_numbers`."""

    texts: pa.Array  # in lowercase and NFKC form
    digits: pa.Array  # without currency and percent signs, and with any minus sign first
    is_null: np.ndarray
    is_valid: dict[str, np.ndarray]  # for each decimal mark

    @property
    def is_number(self) -> np.ndarray:
        return self.is_valid["."] | self.is_valid[","]


def tokenize_numbers(texts: pa.Array) -> NumberTokens:
    """Remove the formatting from each of `texts`, and test which are numbers."""
    texts = pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")))
    digits = texts
    for pattern, replacement in (
        ("[−–]", "-"),
        (rf"^([(+-]?) ?{CURRENCY} ?(.+)$", r"\1\2"),
        (rf"^(.+?) ?(?:{CURRENCY}|%)(\)?)$", r"\1\2"),
        (r"^\( ?(.+?) ?\)$|^(.+?) ?-$", r"-\1\2"),
    ):
        if match_regex(digits, pattern).any():  # matching is much faster than replacing
            digits = pc.replace_substring_regex(digits, pattern, replacement)
    digits = pc.if_else(match_regex(texts, rf"^{CURRENCY} ?-$|^- ?{CURRENCY}$"), "0", digits)
    for word, value in BOOLEAN_VALUES.items():
        digits = pc.if_else(pc.equal(texts, word), value, digits)
    is_null = pc.is_in(texts, pa.array(NULL_VALUES)).to_numpy(zero_copy_only=False)
    is_valid = {mark: match_regex(digits, pattern) for mark, pattern in NUMBER_PATTERNS.items()}
    return NumberTokens(texts, digits, is_null, is_valid)


def _select_decimal_mark(
    tokens: NumberTokens, number_format: NumberFormat, build_error: ErrorBuilder
) -> str:
    remedy = "Write the column with a decimal point and no thousands separator."
    marks = [
        mark for mark, is_valid in tokens.is_valid.items() if (is_valid | tokens.is_null).all()
    ]
    if not marks:
        is_valid = max(tokens.is_valid.values(), key=np.count_nonzero)
        problem = f"whose decimal mark differs from that of other rows. {remedy}"
        raise build_error(~is_valid & ~tokens.is_null, problem)
    if len(marks) == 1:
        return marks[0]
    is_ambiguous = match_regex(tokens.digits, "[.,]")
    has_point, has_comma = (match_regex(tokens.digits, f"[{mark}]").any() for mark in ".,")
    if not is_ambiguous.any() or (not has_point and match_regex(tokens.texts, "^[(-]?[$£]").any()):
        return "."
    mark = number_format.resolve_decimal_mark("," if has_comma else ".")
    if mark is None:
        problem = f"whose separator could mark decimals or thousands. {remedy}"
        raise build_error(is_ambiguous, problem)
    return mark


def convert_numbers(
    tokens: NumberTokens, number_format: NumberFormat, build_error: ErrorBuilder
) -> Floats:
    """Convert the texts of one column to numbers, with one decimal mark for all of them.

    Parameters
    ----------
    tokens : NumberTokens
    number_format : NumberFormat
        Used only if the column itself is ambiguous.
    build_error : callable
        Maps a mask of the invalid texts and a description to the error to raise.

    Returns
    -------
    ndarray
        NaN for each of `NULL_VALUES`.
    """
    if (is_invalid := ~tokens.is_number & ~tokens.is_null).any():
        raise build_error(is_invalid, "which is not a number. Correct it, or remove that row.")
    if (has_currency := match_regex(tokens.texts, CURRENCY)).any():
        currencies = pc.extract_regex(tokens.texts, f"(?P<currency>{CURRENCY})").field(0)
        currencies = currencies.to_numpy(zero_copy_only=False)
        if (differs := has_currency & (currencies != currencies[has_currency][0])).any():
            raise build_error(differs, "whose currency differs from other rows'. Use one currency.")
    mark = _select_decimal_mark(tokens, number_format, build_error)
    digits = pc.if_else(tokens.is_null, "nan", tokens.digits)
    digits = pc.replace_substring_regex(digits, "^[+]|[ '’,]" if mark == "." else "^[+]|[ '’.]", "")
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    return values / np.where(match_regex(tokens.texts, "%"), 100, 1)
