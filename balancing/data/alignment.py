"""Matching of columns by name: to actions in policies and predictions, to contexts in models."""

import re
from collections.abc import Iterator, Sequence
from itertools import product, takewhile
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers, to_dense, to_float_array
from balancing.data.actions import ActionSpace
from balancing.data.locator import RowLocator
from balancing.data.validators import (
    convert_to_pandas,
    validate_finite,
    validate_index,
    validate_length,
)
from balancing.errors import InputError, format_names

# A prefix or suffix consists of whole tokens, so that "p10" does not denote the action 0.
TOKEN_REGEX = re.compile(r"\d+(?:\.\d+)?|[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|.", re.DOTALL)


def to_table(
    values: Any, argument: str, row_count: int, index: pd.Index | None, positions: Integers | None
) -> Any:
    """Convert a policy or predictions, and check that their rows are those of a block.

    Parameters
    ----------
    values : array-like, sparse matrix or table
        An (n, K, positions) array is indexed by each row's position.
    argument : str
        The argument's name, for error messages.
    row_count : int
    index : Index or None
        The block's pandas index.
    positions : ndarray of shape (n,) or None
        `Log.positions`.

    Returns
    -------
    ndarray, Series or DataFrame
    """
    table: Any = to_dense(convert_to_pandas(values))
    if not isinstance(table, pd.DataFrame | pd.Series):
        table = np.asarray(table, dtype=object if isinstance(table, list | tuple) else None)
    if table.ndim == 0:
        raise InputError(
            f"{argument} is {values!r}. Pass an array or a table with a row for each decision, "
            "or a model."
        )
    validate_length(argument, len(table), row_count)
    validate_index({argument: values}, index)
    return _select_positions(table, argument, positions) if table.ndim == 3 else table


def _select_positions(array: np.ndarray, argument: str, positions: Integers | None) -> np.ndarray:
    if positions is None and array.shape[2] == 1:
        return array[:, :, 0]
    if positions is None or positions.max() >= array.shape[2]:
        raise InputError(
            f"{argument} has {array.shape[2]} positions, which do not match the log's. "
            "Create the log with Log.from_obp, from the same feedback."
        )
    return array[np.arange(len(array)), :, positions]


def to_matrix(table: Any, argument: str, locator: RowLocator) -> Floats:
    """Convert the output of `to_table` to an (n, columns) float array."""
    if table.ndim != 2:
        raise InputError(f"{argument} has shape {table.shape}. Pass a column for each action.")
    if not isinstance(table, pd.DataFrame):
        return to_float_array(table, argument)
    matrix = np.empty(table.shape)
    for j, (name, column) in enumerate(table.items()):
        matrix[:, j] = validate_finite(column, locator, f"The {argument}'s column {name!r}")
    return matrix


def has_default_names(frame: pd.DataFrame) -> bool:
    """Return whether the column names are those that pandas or Polars gives to an array."""
    indices = range(frame.shape[1])
    if isinstance(frame.columns, pd.RangeIndex):
        return list(frame.columns) == list(indices)
    return list(frame.columns) == [f"column_{j}" for j in indices]


def _count_common_tokens(tokens: list[list[str]]) -> int:
    """Return the length of the longest common prefix of the lists in `tokens`."""
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*tokens, strict=False))))


def _strip_affixes(names: list[Any]) -> Iterator[list[Any]]:
    """Yield `names`, then `names` without each common prefix and suffix, shortest first."""
    yield names
    if all(isinstance(name, tuple) for name in names):  # the levels of a MultiIndex
        yield from map(list, zip(*names, strict=False))
        return
    tokens = [TOKEN_REGEX.findall(str(name)) for name in names]
    prefix_length = _count_common_tokens(tokens)
    suffix_length = _count_common_tokens([each[::-1] for each in tokens])
    for start, stop in sorted(product(range(prefix_length + 1), range(suffix_length + 1)), key=sum):
        yield ["".join(each[start : len(each) - stop]) for each in tokens]


def parse_column_names(names: list[Any], action_space: ActionSpace) -> list[Any] | None:
    """Return the action that each name denotes, or None if no name denotes a logged action.

    The names are labels, with an optional common prefix and suffix: "a", "pi_a" or "P(a)".
    """

    def count_matches(candidates: list[Any]) -> int:
        return int((action_space.find_indices(candidates) >= 0).sum())

    actions = max(_strip_affixes(names), key=count_matches)
    return actions if count_matches(actions) else None


def find_column_actions(table: Any, action_space: ActionSpace, argument: str) -> Sequence[Any]:
    """Return the action of each column of `table`: by name if it has names, else by position."""
    labels, column_count = action_space.labels, table.shape[1]
    if isinstance(table, pd.DataFrame):
        if actions := parse_column_names(list(table.columns), action_space):
            return actions
        if not has_default_names(table):
            raise InputError(
                f"{argument} has the columns {format_names(table.columns)}, which do not name the "
                f"actions {format_names(labels)}. Rename them, or pass .to_numpy() with the "
                "columns in that order."
            )
    if column_count == len(labels):
        return labels
    if column_count == len(action_space.categories):
        return action_space.categories
    # Extra columns imply 0- or 1-based integer labels.
    ranges = range(column_count), range(1, column_count + 1)
    candidates = [each for each in ranges if set(labels) <= set(each)]
    if len(candidates) == 1 and not action_space.categories:
        return candidates[0]
    raise InputError(
        f"{argument} has shape {table.shape}: {column_count} columns, but the log has "
        f"{len(labels)} actions ({format_names(labels)}). Pass a column for each, in that order, "
        "or a DataFrame whose columns are the actions."
    )


def find_action_columns(
    column_actions: Sequence[Any], action_space: ActionSpace, argument: str, *, require_all: bool
) -> Integers:
    """Return each logged action's index in `column_actions`, or -1 unless `require_all`."""
    indices = action_space.find_indices(column_actions)
    matched = np.flatnonzero(indices >= 0)
    counts = np.bincount(indices[matched], minlength=len(action_space))
    if counts.max() > 1:
        label = action_space.labels[counts.argmax()]
        raise InputError(f"{argument} has two columns for {label!r}. Remove one.")
    if require_all and counts.min() == 0:
        raise InputError(
            f"{argument} has no column for the action {action_space.labels[counts.argmin()]!r}, "
            f"only for {format_names(column_actions)}. It must cover each logged action, by label."
        )
    columns = np.full(len(action_space), -1)
    columns[indices[matched]] = matched
    return columns


def get_fitted_names(model: Any) -> list[Any]:
    """Return the names of the columns that `model` was fitted on, or none if they had no names."""
    if callable(get_names := getattr(model, "feature_name", None)):  # a LightGBM Booster
        names = get_names()
    else:
        names = list(getattr(model, "feature_names_in_", ()))
    return (
        [] if names == [f"Column_{j}" for j in range(len(names))] else names
    )  # LightGBM's default


def select_fitted_columns(model: Any, contexts: Any, argument: str) -> Any:
    """Return the columns of a DataFrame that `model` was fitted on, in the order of that fit.

    Other `contexts`, and those of a model without fitted names, are returned unchanged.
    """
    if not (expected := get_fitted_names(model)) or not isinstance(contexts, pd.DataFrame):
        return contexts
    # LightGBM replaces spaces in feature names with underscores.
    columns = {str(name).replace(" ", "_"): name for name in contexts.columns}
    columns |= {str(name): name for name in contexts.columns}
    missing = [name for name in expected if name not in columns]
    if missing and not hasattr(model, "steps") and not hasattr(model, "transformers"):
        raise InputError(
            f"{argument} was fitted on the columns {format_names(missing)}, which the log's "
            "contexts lack. Add them to the contexts, or pass the model's predictions."
        )
    # A ColumnTransformer does not require the columns that it drops, and checks the others.
    return contexts[[columns[name] for name in expected if name in columns]]
