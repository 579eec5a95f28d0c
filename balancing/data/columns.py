"""Lookup of file columns by name or wildcard pattern, ignoring letter case and extra whitespace."""

import re
from collections.abc import Sequence

from balancing.data.labels import normalise_whitespace
from balancing.errors import InputError, format_names, suggest_name

WILDCARD_REGEXES = {"*": "(.*)", "?": "(.)"}


def is_pattern(name: str) -> bool:
    """Return whether `name` contains a wildcard."""
    return any(wildcard in name for wildcard in WILDCARD_REGEXES)


def canonicalise_name(name: str) -> str:
    """Return a comparison key for a column name, which ignores letter case and extra whitespace."""
    return normalise_whitespace(name).casefold()


def match_columns(pattern: str, names: Sequence[str]) -> dict[str, str]:
    """Map each name that matches `pattern` to the text that the wildcards captured."""
    if pattern in names:
        return {pattern: ""}
    regex = "".join(
        WILDCARD_REGEXES.get(character, re.escape(character))
        for character in normalise_whitespace(pattern)
    )
    return {
        name: "".join(match.groups())
        for name in names
        if (match := re.fullmatch(regex, normalise_whitespace(name), re.IGNORECASE))
    }


def find_columns(pattern: str, names: Sequence[str], role: str) -> dict[str, str]:
    """Find the columns that a name or pattern selects.

    Parameters
    ----------
    pattern : str
        A column name, or a pattern with the wildcards "*" and "?".
    names : sequence of str
        The file's column names.
    role : str
        What the columns are used as, such as "context", for error messages.

    Returns
    -------
    dict of str to str
        The result of `match_columns`.

    Raises
    ------
    InputError
        If no column matches, or if a name without wildcards matches several.
    """
    if matches := match_columns(pattern, names):
        if len(matches) > 1 and not is_pattern(pattern):
            raise InputError(
                f"The {role} {pattern!r} is ambiguous: it matches {format_names(matches)}. "
                "Pass the exact name."
            )
        return matches
    if is_pattern(pattern):
        raise InputError(
            f"No column matches the {role} {pattern!r}. The columns are {format_names(names)}."
        )
    raise InputError(
        f"There is no column {pattern!r} for the {role}. {suggest_name(pattern, names)}"
    )


def find_column(pattern: str, names: Sequence[str], role: str) -> str:
    """Return the only match of `find_columns`, or raise `InputError` if there are several."""
    matches = find_columns(pattern, names, role)
    if len(matches) > 1:
        raise InputError(
            f"The {role} must be one column, but {pattern!r} matches {format_names(matches)}."
        )
    return next(iter(matches))
