"""Problems and solutions as .npz files without pickles. docs/solvers.md specifies the format."""

import json
import lzma
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from balancing._arrays import to_float_array
from balancing.errors import InputError, raise_from_library, redact_urls
from balancing.io.output import write_atomically
from balancing.qp.canonical import Dual
from balancing.qp.certifier import Certifier
from balancing.qp.constraints import CONSTRAINT_TYPES, Constraint
from balancing.qp.problem import Problem
from balancing.qp.solution import Solution

FORMAT_VERSION = 1
CSR_ATTRIBUTES = ("data", "indices", "indptr", "shape")
OPTIONAL_SOLUTION_KEYS = ("trace", "iterates", "iterations", "seconds")
DUAL_KEYS = {  # from each field of `Dual` to its array in the file
    "point": "dual_point",
    "correction": "dual_correction",
    "ridge": "dual_ridge",
    "cut_coefficients": "dual_cut",
    "cut_bound": "dual_room",
    "general_multipliers": "dual_prices",
}
READ_ERRORS = (
    *(OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    RuntimeError,  # a ZIP header with an unsupported version, compression method or flag
    *(SyntaxError, tokenize.TokenError),  # a corrupt .npy header
)


def _serialise_constraint(constraint: Constraint) -> dict[str, Any]:
    kind = type(constraint).__name__
    # A user's subclass inherits `is_storable`, but `load` could not construct it.
    if not constraint.is_storable or CONSTRAINT_TYPES.get(kind) is not type(constraint):
        raise InputError(
            f"{constraint!r} is user-defined, so it cannot be serialised. Save without it."
        )
    return {"kind": kind} | constraint.get_parameters()


def _deserialise_constraint(kind: str, **parameters: Any) -> Constraint:
    if kind not in CONSTRAINT_TYPES or not CONSTRAINT_TYPES[kind].is_storable:
        raise ValueError(f"it has the unknown constraint {kind!r}")
    return CONSTRAINT_TYPES[kind](**parameters)


def _serialise_problem(problem: Problem) -> dict[str, Any]:
    moments = {"moments": problem.moments}
    if sparse.issparse(problem.moments):
        moments = {f"moments_{name}": getattr(problem.moments, name) for name in CSR_ATTRIBUTES}
    constraints = [_serialise_constraint(constraint) for constraint in problem.constraints]
    return moments | {
        "format_version": FORMAT_VERSION,
        "target": problem.target,
        "lam": problem.lam,
        "penalty": problem.penalty,
        "constraints": json.dumps(constraints, default=lambda value: np.asarray(value).tolist()),
        "names": problem.names,
        "auxiliary": problem.auxiliary,
    }


def _serialise_solution(solution: Solution) -> dict[str, Any]:
    names = ("weights", "solver", "objective", *OPTIONAL_SOLUTION_KEYS)
    arrays = {name: getattr(solution, name) for name in names} | {"gap": solution.certificate.gap}
    if solution.dual is not None:
        arrays |= {key: getattr(solution.dual, name) for name, key in DUAL_KEYS.items()}
    return _serialise_problem(solution.problem) | arrays


def save(content: Problem | Solution, path: str | os.PathLike[str]) -> None:
    """Write a problem, or a solution with its problem, to an .npz file.

    Parameters
    ----------
    content : Problem or Solution
    path : str or path-like
        The file, which is replaced atomically.

    Raises
    ------
    InputError
        If the problem has a user-defined constraint.
    """
    if isinstance(content, Problem):
        arrays = _serialise_problem(content)
    elif isinstance(content, Solution):
        arrays = _serialise_solution(content)
    else:
        raise InputError(f"content is a {type(content).__name__}. Pass a Problem or a Solution.")
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **{name: value for name, value in arrays.items() if value is not None})


def _deserialise_problem(arrays: Mapping[str, Any]) -> Problem:
    moments = arrays.get("moments")
    if moments is None:
        *components, shape = (arrays[f"moments_{name}"] for name in CSR_ATTRIBUTES)
        moments = sparse.csr_array(tuple(components), shape=tuple(shape))
        moments.check_format()
    entries = json.loads(arrays.get("constraints", "[]"))
    return Problem(
        moments,
        arrays["target"],
        arrays["lam"],
        arrays.get("penalty"),
        [_deserialise_constraint(**entry) for entry in entries],
        arrays["names"].tolist() if "names" in arrays else None,
        arrays.get("auxiliary", 0),
    )


def _deserialise_dual(arrays: Mapping[str, Any]) -> Dual | None:
    values = {name: arrays[key] for name, key in DUAL_KEYS.items() if key in arrays}
    multipliers = tuple(values.pop("general_multipliers", ()))
    return Dual(**values, general_multipliers=multipliers) if values else None


def _deserialise_solution(arrays: Mapping[str, Any], problem: Problem) -> Solution:
    weights = to_float_array(arrays["weights"], "weights")
    return Solution(
        weights=weights,
        solver=arrays.get("solver", "unknown"),
        certificate=Certifier(problem).certify_weights(weights),
        problem=problem,
        dual=_deserialise_dual(arrays),
        **{key: arrays.get(key) for key in OPTIONAL_SOLUTION_KEYS},
    )


def _read_arrays(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the file's arrays, with those of dimension 0 as Python scalars."""
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        # NumPy returns bytes for a member without the .npy signature.
        arrays = {name: np.asarray(member) for name, member in archive.items()}
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}


def load(path: str | os.PathLike[str]) -> Problem | Solution:
    """Read a problem or a solution from an .npz file.

    Parameters
    ----------
    path : str or path-like
        A file in the format that `save` writes.

    Returns
    -------
    Problem or Solution
        A `Solution` if the file has `weights`. Their certificate is recomputed.

    Raises
    ------
    InputError
        If the file is missing, truncated, corrupt or of another format version.
    """
    try:
        arrays = _read_arrays(path)
        if (version := arrays["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"its format is version {version}, so upgrade balancing")
        problem = _deserialise_problem(arrays)
        return _deserialise_solution(arrays, problem) if "weights" in arrays else problem
    except (KeyError, *READ_ERRORS) as error:
        cause = ValueError(f"it has no array {error}") if isinstance(error, KeyError) else error
        is_secret = redact_urls(path) != str(path)
        raise_from_library(f"{path} cannot be loaded", cause, "Pass a file from save().", is_secret)
