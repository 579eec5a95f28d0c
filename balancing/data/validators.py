"""Conversion and validation of per-row arguments. Each validator raises `InputError`."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from balancing._arrays import Floats, Integers, find_non_finite, to_dense, to_float_array
from balancing.data.labels import to_label_array, to_python_scalar
from balancing.data.locator import RowLocator
from balancing.errors import InputError

MAX_ACTIONS = 2_000
MAX_MAGNITUDE = 1e150  # its square is finite in float64


class EncodedLabels(NamedTuple):
    """A column of labels, as indices into its distinct values in order of first appearance."""

    codes: Integers
    labels: list[Hashable]
    categories: tuple[Hashable, ...] = ()  # of an ordered categorical, including unused ones

    def take(self, indices: Integers) -> EncodedLabels:
        codes, used = pd.factorize(self.codes[indices])
        return EncodedLabels(codes, [self.labels[k] for k in used], self.categories)

    def decode(self) -> np.ndarray:
        """Return the label of each row."""
        return to_label_array(self.labels)[self.codes]


def convert_to_pandas(values: Any) -> Any:
    """Convert a Polars or Arrow table or column to pandas, and return other values unchanged."""
    library = type(values).__module__.partition(".")[0]
    if library == "polars" and hasattr(values, "collect"):
        raise InputError("A Polars LazyFrame has no rows in memory. Call .collect() on it first.")
    if library in ("polars", "pyarrow") and hasattr(values, "to_pandas"):
        try:
            return values.to_pandas()
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(
                f"A {library} column has a type that pandas lacks ({error}). Cast it to Float64, "
                "Int64 or String."
            ) from error
    return values


def to_series(values: Any, name: str) -> pd.Series:
    """Convert the argument `name`, of shape (n,) or (n, 1), to a Series."""
    values = convert_to_pandas(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if isinstance(values, pd.Series | pd.Categorical | pd.CategoricalIndex):
        return pd.Series(values)
    # Without dtype=object, NumPy converts the 1 of [1, "a"] to a string.
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if sparse.issparse(values) or array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} has shape {np.shape(array)}. Pass one value for each row.")
    return pd.Series(array.ravel(), copy=False).infer_objects()


def to_frame(values: Any, name: str) -> pd.DataFrame:
    """Convert the argument `name`, of shape (n, columns), to a DataFrame with unique columns."""
    values = to_dense(convert_to_pandas(values))
    if not isinstance(values, pd.DataFrame):
        try:
            values = pd.DataFrame(values if isinstance(values, Mapping) else np.asarray(values))
        except ValueError as error:
            raise InputError(f"{name} is not a table ({error}). Pass equal rows.") from error
    if not values.shape[1] or values.columns.has_duplicates:
        raise InputError(f"{name} has no column, or two of one name. Pass distinct columns.")
    return values


def to_metric_frame(values: Any, name: str) -> pd.DataFrame:
    """Convert a table with a column for each metric, or one unnamed metric, to a DataFrame."""
    values = convert_to_pandas(values)
    if isinstance(values, pd.DataFrame):
        return to_frame(values, name)
    series = to_series(values, name)
    return series.to_frame("reward" if series.name is None else series.name)


def validate_contexts(contexts: Any, locator: RowLocator) -> Any:
    """Convert contexts to a DataFrame with unique column names, or to a finite float matrix.

    Parameters
    ----------
    contexts : array-like, sparse matrix, Series or DataFrame of shape (n,) or (n, d)
    locator : RowLocator
        Locates an invalid row in the error message.

    Returns
    -------
    ndarray, csr_array or DataFrame of shape (n, d)
    """
    contexts = convert_to_pandas(contexts)
    if isinstance(contexts, pd.Series):
        contexts = contexts.to_frame()
    if isinstance(contexts, pd.DataFrame):
        if (duplicates := contexts.columns[contexts.columns.duplicated()]).size:
            raise InputError(f"contexts has two columns named {duplicates[0]!r}. Rename one.")
        return contexts
    try:
        matrix = to_float_array(contexts, "contexts")
    except InputError as error:
        raise InputError(f"{error} For text or categories, pass a DataFrame.") from None
    matrix = matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix
    if matrix.ndim != 2:
        raise InputError(f"contexts has shape {matrix.shape}. Pass a row for each decision.")
    if (index := find_non_finite(matrix)) is not None:
        problem = f"has {matrix[index]} in column {index[1]}"
        hint = "Impute it, or pass a DataFrame, whose missing values get an indicator column."
        raise locator.build_error("contexts", problem, index[0], hint)
    return matrix


def validate_length(name: str, length: int, row_count: int) -> None:
    """Check that the argument `name`, of `length` rows, has the contexts' `row_count`."""
    if length != row_count:
        raise InputError(
            f"{name} has {length:,} rows but contexts has {row_count:,}. "
            "Pass one for each decision."
        )


def validate_index(
    arguments: Mapping[str, Any], log_index: pd.Index | None = None
) -> pd.Index | None:
    """Check that all pandas arguments have the same index.

    Parameters
    ----------
    arguments : mapping of str to object
        Arguments of equal length, by name. Those that are not pandas objects are ignored.
    log_index : Index, optional
        The index of an existing log, which the arguments must also match.

    Returns
    -------
    Index or None
        The common index, or None if there is no index.
    """
    indexes = [] if log_index is None else [("the log", log_index)]
    indexes += [
        (name, values.index)
        for name, values in arguments.items()
        if isinstance(values, pd.Series | pd.DataFrame)
    ]
    if not indexes:
        return None
    reference_name, reference = indexes[0]
    for name, index in indexes[1:]:
        if not index.equals(reference):
            pairs = enumerate(zip(index, reference, strict=True))
            row = next((i for i, (actual, expected) in pairs if actual != expected), 0)
            raise InputError(
                f"The index of {name} differs from that of {reference_name}, first at row {row} "
                f"({to_python_scalar(index[row])!r} and {to_python_scalar(reference[row])!r}). "
                "Align them with .loc or .reindex, or pass .to_numpy() to pair rows by position."
            )
    return reference


def validate_finite(column: pd.Series, locator: RowLocator, name: str) -> Floats:
    """Convert the argument `name` to floats, each of magnitude below `MAX_MAGNITUDE`."""
    if column.dtype.kind in "mMc":
        problem = f"has dtype {column.dtype}"
        raise locator.build_error(name, problem, 0, "Convert it to real numbers.")
    numeric = column if column.dtype.kind in "biuf" else pd.to_numeric(column, errors="coerce")
    values = numeric.to_numpy(dtype=float, na_value=np.nan)
    if not (is_valid := np.abs(values) < MAX_MAGNITUDE).all():
        row = np.argmin(is_valid)
        value = to_python_scalar(column.iloc[row])
        problem = "is missing (NaN)" if pd.isna(value) else f"has {value!r}, not a valid number,"
        hint = f"Use a number of magnitude below {MAX_MAGNITUDE:g}, or remove that row."
        raise locator.build_error(name, problem, row, hint)
    return values


def validate_mask(frame: pd.DataFrame, locator: RowLocator, name: str) -> pd.DataFrame:
    """Convert a table of 0 and 1 to booleans, keeping its column names."""
    if all(dtype == np.dtype(bool) for dtype in frame.dtypes):
        return frame
    mask = np.empty(frame.shape, bool)
    for j, (key, column) in enumerate(frame.items()):
        values = validate_finite(column, locator, subject := f"The column {key!r} of {name}")
        if (is_invalid := (values != 0) & (values != 1)).any():
            row = np.argmax(is_invalid)
            raise locator.build_error(subject, f"is {values[row]:g}", row, "Use 0 or 1.")
        mask[:, j] = values
    return pd.DataFrame(mask, columns=frame.columns)


def validate_propensities(
    column: pd.Series, locator: RowLocator, name: str = "propensities"
) -> Floats:
    """Convert the argument `name` to probabilities in (0, 1]."""
    values = validate_finite(column, locator, name)
    if (is_invalid := (values <= 0) | (values > 1)).any():
        row = np.argmax(is_invalid)
        hint = "Pass the logging policy's probability of the logged action, in (0, 1]."
        raise locator.build_error(name, f"is {values[row]:g}", row, hint)
    return values


def encode_actions(column: pd.Series, locator: RowLocator, name: str) -> EncodedLabels:
    """Encode the argument `name`, which may have at most `MAX_ACTIONS` distinct labels."""
    codes, labels = _factorise_labels(column, locator, name)
    if len(labels) > MAX_ACTIONS:
        raise InputError(
            f"{locator.column_names.get(name, name)} has {len(labels):,} distinct values, and the "
            f"limit is {MAX_ACTIONS:,} actions. Check the column name, or group the actions."
        )
    return EncodedLabels(codes, list(map(to_python_scalar, labels)), _get_categories(column))


def _get_categories(column: pd.Series) -> tuple[Hashable, ...]:
    """Return the categories of an ordered categorical, or an empty tuple for any other column."""
    if getattr(getattr(column.dtype, "pyarrow_dtype", None), "ordered", False):
        column = column.array.__arrow_array__().to_pandas()
    if not getattr(column.dtype, "ordered", False):
        return ()
    return tuple(map(to_python_scalar, column.cat.categories))


def hash_ids(column: pd.Series, locator: RowLocator, name: str) -> Integers:
    """Hash each id in the argument `name` to a uint64 that is the same in every block."""
    codes, ids = _factorise_labels(column, locator, name)
    # Integer values are hashed as int64, so that 7 has one hash in int, float and object columns.
    if ids.dtype == object:
        is_integer = np.array(
            [isinstance(to_python_scalar(each), int) and abs(each) < 2**63 for each in ids], bool
        )
    elif ids.dtype.kind in "iu":
        is_integer = np.ones(len(ids), bool)
    else:
        is_integer = (ids % 1 == 0) & (abs(ids) < 2**63)
    hashes = np.empty(len(ids), np.uint64)
    hashes[is_integer] = pd.util.hash_array(ids[is_integer].astype(np.int64))
    hashes[~is_integer] = pd.util.hash_array(ids[~is_integer].astype(object))
    return hashes[codes]


def _factorise_labels(
    column: pd.Series, locator: RowLocator, name: str
) -> tuple[Integers, np.ndarray]:
    try:
        codes, labels = pd.factorize(
            column.mask(np.isinf(column)) if column.dtype == float else column
        )
    except TypeError as error:
        raise InputError(f"{name} must contain numbers or text ({error}).") from error
    if (codes < 0).any():
        problem, hint = "is missing (NaN) or infinite", "Set a label, or remove that row."
        raise locator.build_error(name, problem, np.argmin(codes), hint)
    return codes, np.asarray(labels, dtype=None if labels.dtype.kind in "iuf" else object)
