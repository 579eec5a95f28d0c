"""Atomic file output that never overwrites an input."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from balancing.errors import InputError


def validate_output_path(path: str | os.PathLike[str], inputs: Iterable[Path | str] = ()) -> Path:
    """Check that a file can be written. Call this before a long computation, to fail early.

    Parameters
    ----------
    path : path-like
        The output file.
    inputs : iterable of Path or str, optional
        Files that must not be overwritten.

    Returns
    -------
    Path
        The absolute path, with symbolic links resolved.

    Raises
    ------
    InputError
        If the parent directory does not exist, or `path` is an input or is not a regular file.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"The directory {target.parent} of {path} does not exist. Create it.")
    if target.exists():
        if any(os.path.exists(source) and target.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input, and would be overwritten. Choose another path.")
        if not target.is_file():
            raise InputError(f"{path} exists and is not a regular file. Choose another path.")
    return target


@contextmanager
def write_atomically(
    path: str | os.PathLike[str], inputs: Iterable[Path | str] = ()
) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the `with` block raises no exception.

    Parameters
    ----------
    path : path-like
        The output file. An existing file keeps its permissions.
    inputs : iterable of Path or str, optional
        Files that must not be overwritten.

    Yields
    ------
    Path
        The path to write to, which has the same file name as `path`.
    """
    target = validate_output_path(path, inputs)
    with tempfile.TemporaryDirectory(prefix=".tmp-", dir=target.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, target.name)
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
