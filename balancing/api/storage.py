"""`save` and `load`: policies as JSON, and problems and solutions as .npz archives."""

import json
import os
from pathlib import Path
from typing import Any

from balancing.errors import InputError, raise_from_library, redact_urls
from balancing.io import archive
from balancing.io.output import write_atomically
from balancing.qp.problem import Problem
from balancing.qp.solution import Solution


def save(content: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted policy as JSON, or a problem or a solution as an .npz archive.

    Parameters
    ----------
    content : PolicyTree, POEM, NormPOEM, EffectModel, Problem or Solution
    path : str or path-like
        The file, which is replaced atomically.

    Raises
    ------
    InputError
        If the policy is not fitted, or the problem has a user-defined constraint.
    """
    if isinstance(content, Problem | Solution):
        return archive.save(content, path)
    from balancing.learning.policy_file import serialise_policy  # imports scikit-learn

    text = json.dumps(serialise_policy(content), indent=1, allow_nan=False)
    validate_policy_suffix(path)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n", "utf-8")


def validate_policy_suffix(path: str | os.PathLike[str]) -> None:
    """Raise `InputError` if `path` has the suffix of an archive."""
    if Path(path).suffix.lower() == ".npz":
        raise InputError(f"{path} is an archive, but a policy is saved as JSON. Use .json.")


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    PolicyTree, POEM, NormPOEM, EffectModel, Problem or Solution

    Raises
    ------
    InputError
        If the file is missing or malformed, or has a newer format version.
    """
    return load_policy(path) if _is_json_file(path) else archive.load(path)


def load_policy(path: str | os.PathLike[str]) -> Any:
    """Read a policy file, or raise `InputError`."""
    from balancing.learning.policy_file import SAVE_HINT, deserialise_policy

    try:
        record = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        cause, is_secret = OSError(error.strerror), redact_urls(path) != str(path)
        raise_from_library(f"Cannot read {path}", cause, "Check the path.", is_secret)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). {SAVE_HINT}") from error
    return deserialise_policy(record, str(path))


def _is_json_file(path: Any) -> bool:
    """Decide by the first bytes, since either format may have any suffix."""
    if not isinstance(path, str | os.PathLike):
        return False
    try:
        with Path(path).expanduser().open("rb") as file:
            head = file.read(64).lstrip()
    except OSError:
        head = b""
    has_suffix = Path(path).suffix.lower() == ".json"
    return head.startswith(b"{") or (has_suffix and not head.startswith(b"PK"))
