"""Exceptions, warnings and message formatting. Each message states the problem and the fix."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from typing import NoReturn

# A password may contain an unescaped "/" or "?", but a colon before a port does not start one.
URL_USER_INFO = r"(?:[^\s/:?[]*:(?!:|\d+[/?])[^\s@]*@)?(?:[^\s/?]*@)?"
URL_CREDENTIALS = re.compile(
    rf"(?<=\w\w)(://?){URL_USER_INFO}"  # pathlib reduces "://" to ":/"
    r"((?:(?!\w\w:/)[^\s?#])*)"  # the host and the path, up to any nested URL
    r"(?:[?#]\S*[^\s'\".,)])?"
)


def redact_urls(text: object) -> str:
    """Remove the user info, the query and the fragment of each URL in `text`."""
    return URL_CREDENTIALS.sub(r"\1\2", str(text))


class BalancingError(Exception):
    """The base class of this package's exceptions. Its message has no credentials of a URL."""

    def __init__(self, *args: object):
        super().__init__(*(redact_urls(each) if isinstance(each, str) else each for each in args))


class InputError(BalancingError, ValueError):
    """An argument or an input file is invalid."""


class InfeasibleError(InputError):
    """No weights satisfy the constraints.

    Attributes
    ----------
    nearest : float or None
        The feasible constraint value that is closest to the requested one, if it was computed.
    """

    def __init__(self, message: str, nearest: float | None = None):
        super().__init__(message)
        self.nearest = nearest


class SolverError(BalancingError):
    """No solver produced weights that pass their certificate."""


class ConvergenceWarning(UserWarning):
    """Gradient descent stopped before its weights could be certified."""


def raise_from_library(problem: str, cause: Exception, remedy: str, is_secret: bool) -> NoReturn:
    """Raise an `InputError` that quotes `cause`, or only names its type if it `is_secret`.

    A library may quote any part of a URL in any encoding, so its message cannot be redacted.
    """
    if not is_secret:
        message = str(cause).partition("\n")[0][:300].rstrip(".")
        raise InputError(f"{problem}: {message}. {remedy}") from cause
    error = InputError(
        f"{problem}: {type(cause).__name__}, whose message may contain credentials. {remedy}"
    )
    try:
        raise error from None
    finally:
        error.__context__ = None  # `from None` only hides it from tracebacks


def format_names(names: Iterable[object], max_count: int = 12) -> str:
    """Join the reprs of the first `max_count` names, and append the count of the others."""
    quoted = [repr(name) for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def suggest_name(query: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the candidate closest to `query`, or lists the candidates."""
    by_casefold = {name.casefold(): name for name in candidates}
    if matches := get_close_matches(query.casefold(), by_casefold, n=1):
        return f"Did you mean {by_casefold[matches[0]]!r}?"
    return f"Choose from {format_names(by_casefold.values())}."


@contextmanager
def add_error_context(subject: str) -> Iterator[None]:
    """Prefix `subject` to the message of any `BalancingError` raised in the `with` block."""
    try:
        yield
    except BalancingError as error:
        error.args = (f"{subject}: {error}",)
        raise


def require_extra(extra: str, *modules: str, feature: str = "This feature") -> None:
    """Raise `BalancingError` unless optional dependencies are installed.

    Parameters
    ----------
    extra : str
        The package extra that installs `modules`.
    *modules : str
        The required top-level modules.
    feature : str, default "This feature"
        The subject of the error message, such as "The HTML report".
    """
    if missing := [name for name in modules if find_spec(name) is None]:
        raise BalancingError(
            f"{feature} requires {missing[0]}, which is not installed. "
            f'In the balancing source directory, run: pip install ".[{extra}]"'
        )
