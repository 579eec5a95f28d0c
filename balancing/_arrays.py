"""Array types, and operations that accept both dense and sparse matrices."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from balancing.errors import InputError

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Matrix = Any  # a two-dimensional NumPy array or a SciPy CSR array

CHUNK_ENTRIES = 2**16  # 512 KB of float64, which fits in a core's cache
MIN_PRODUCT_ROWS = 512  # BLAS multiplies matrices with fewer rows below its peak rate


def split_rows(row_count: int, width: int, min_rows: int = 1) -> list[slice]:
    """Return at least one slice of consecutive rows, each with about `CHUNK_ENTRIES` entries."""
    size = max(CHUNK_ENTRIES // max(width, 1), min_rows)
    return [slice(start, start + size) for start in range(0, max(row_count, 1), size)]


def to_float_array(values: Any, name: str) -> Matrix:
    """Convert an argument to float64, without a copy if it already has that dtype.

    Parameters
    ----------
    values : array-like or sparse matrix
    name : str
        The argument's name, for the error message.

    Returns
    -------
    ndarray or csr_array

    Raises
    ------
    InputError
        If `values` cannot be converted to real numbers.
    """
    try:
        if sparse.issparse(values):
            return sparse.csr_array(values, dtype=float)
        if np.iscomplexobj(values):
            raise TypeError("the dtype is complex")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers ({error}). Convert them first.") from error


def find_non_finite(values: Matrix) -> tuple[int, ...] | None:
    """Return the index of the first NaN or infinity, or None if all values are finite."""
    if sparse.issparse(values):
        invalid = np.flatnonzero(~np.isfinite(values.data))
        if not invalid.size:
            return None
        return int(np.searchsorted(values.indptr, invalid[0], "right")) - 1, int(
            values.indices[invalid[0]]
        )
    with np.errstate(all="ignore"):  # one BLAS pass, and no copy of the values
        if values.ndim == 2 and not values.flags.forc:
            total = (values @ np.ones(values.shape[1])).sum()
        else:
            total = (flat := values.ravel(order="K")) @ flat
    if np.isfinite(total):
        return None
    indices = np.argwhere(~np.isfinite(values))
    return tuple(map(int, indices[0])) if len(indices) else None


def to_dense(matrix: Matrix) -> Floats:
    """Convert a sparse matrix to an ndarray, and return any other value unchanged."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """Multiply row i of `matrix` by `factors[i]`."""
    if sparse.issparse(matrix):
        return sparse.diags_array(factors) @ matrix
    return matrix * factors[:, None]


def stack_columns(matrices: Sequence[Matrix]) -> Matrix:
    """Concatenate matrices horizontally. The result is sparse if any input is sparse."""
    if len(matrices) == 1:
        return matrices[0]
    if any(sparse.issparse(matrix) for matrix in matrices):
        return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.hstack(matrices)


def gather_rows(matrix: Matrix, indices: Integers, trailing: Floats) -> Matrix:
    """Return `matrix[indices]` followed by the columns of `trailing`, with one copy if dense."""
    if sparse.issparse(matrix):
        return stack_columns([matrix[indices], trailing])
    width = matrix.shape[1]
    result = np.empty((len(indices), width + trailing.shape[1]))
    for rows in split_rows(len(indices), width):
        result[rows, :width], result[rows, width:] = matrix[indices[rows]], trailing[rows]
    return result


def add(left: Any, right: Any) -> Any:
    """Add numbers, arrays, or nested tuples and dicts of them. None is the identity element."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return getattr(type(left), "_make", tuple)(map(add, left, right, strict=True))
    if isinstance(left, dict):
        return {key: add(left.get(key), right.get(key)) for key in left | right}
    return operator.add(left, right)


def sum_trees(trees: Iterable[Any]) -> Any:
    """Sum `trees` from left to right with `add`. Return None if there are none."""
    return reduce(add, trees, None)
