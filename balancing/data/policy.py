"""Conversion of every supported form of policy to probabilities over a log's actions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancing._arrays import Floats, Integers, sum_trees
from balancing.data.actions import ActionSpace
from balancing.data.alignment import (
    find_action_columns,
    find_column_actions,
    get_fitted_names,
    has_default_names,
    parse_column_names,
    select_fitted_columns,
    to_matrix,
    to_table,
)
from balancing.data.availability import align_mask, get_named_mask
from balancing.data.blocks import BlockCollection, is_dask
from balancing.data.columns import canonicalise_name, find_columns, is_pattern, match_columns
from balancing.data.labels import to_python_scalar
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.data.log_block import LogBlock
from balancing.data.prediction_trace import compare_training_rows, trace_predictions
from balancing.data.training_overlap import RowComparison
from balancing.data.validators import encode_actions, to_series
from balancing.errors import InputError

ROW_SUM_TOLERANCE = 0.0101  # accepts probabilities rounded to 0.33, 0.33, 0.33
ROUNDING_TOLERANCE = 1e-13
MAX_COPIED_ENTRIES = 10**7  # a larger policy that is already normalised shares its memory
CONSTANT_POLICY_PREFIX = "always:"


class PolicyProbabilities(NamedTuple):
    """A policy's action probabilities on one block of rows.

    Attributes
    ----------
    matrix : ndarray of shape (n, K)
        One column for each logged action, in the order of `Log.labels`.
    unlogged : dict
        The probability on each row of each action that was never logged.
    comparisons : dict
        The block's rows beside the training rows of each learner that the policy called.
    unseen : dict
        By context: the row count of each level that those learners did not see in training.
    """

    matrix: Floats
    unlogged: Mapping[Hashable, np.ndarray]
    comparisons: Mapping[int, RowComparison] = {}
    unseen: Mapping[str, dict[Hashable, int]] = {}


@dataclass(frozen=True)
class ContextFreePolicy:
    """Selects uniformly among `actions`, or among all the available actions if `is_uniform`."""

    actions: Sequence[Any]
    is_uniform: bool = False
    # Whether to omit unavailable `actions`, and keep the logged action where none is available.
    follows_availability: bool = False


def resolve_policy(log: Log, policy: Any) -> BlockCollection[PolicyProbabilities]:
    """Compute a policy's action probabilities on each block of a log.

    Parameters
    ----------
    log : Log
    policy : array-like, DataFrame, str, classifier or callable
        One of: (n, K) probabilities; n selected actions; a fitted classifier or a function of the
        contexts that returns either; "uniform"; "always:ACTION"; the name or pattern of columns in
        the log's files; or Open Bandit Pipeline's (n, K, positions) array.

    Returns
    -------
    BlockCollection of PolicyProbabilities

    Raises
    ------
    InputError
        If `policy` does not match the log's rows or actions, or is not a probability distribution.
    """
    if isinstance(policy, str):
        return _resolve_name(log, policy)
    if is_dask(policy):
        from balancing.data.lazy import to_lazy_blocks

        if log.table is not None:
            raise InputError(
                "policy is a Dask collection, but the log was read from files. "
                "Pass the name or pattern of its columns in those files."
            )
        blocks = to_lazy_blocks(policy, log.blocks, "policy")
        return log.blocks.map(partial(_resolve_block, log.action_space, None), blocks)
    if log.lazy and not (_is_predictor(policy) or isinstance(policy, ContextFreePolicy)):
        raise InputError(
            "policy is in memory, but the log is lazy. Pass a column name or pattern, "
            "a Dask frame, a function or a fitted classifier."
        )
    is_named_learner = hasattr(policy, "get_context_levels") and get_fitted_names(policy)
    if is_named_learner and log.table is not None and log.table.names:
        frames = log.table.read_policy_contexts(policy.get_context_levels())
        learner_blocks = log.blocks.map(partial(_replace_contexts, policy.context_names_), frames)
        return learner_blocks.map(partial(_resolve_block, log.action_space, None, policy=policy))
    return _resolve_blocks(log, policy)


def _replace_contexts(names: list[str], block: LogBlock, frame: pd.DataFrame) -> LogBlock:
    """The policy ignores the other `names`. The log's values identify its training rows."""
    by_name = {canonicalise_name(name): column for name, column in block.contexts.items()}
    columns = {
        name: np.asarray(frame.get(name, by_name.get(canonicalise_name(name), np.nan)))
        for name in names
    }
    contexts = pd.DataFrame(columns, block.contexts.index)
    return replace(block, contexts=contexts, given_contexts=contexts)


def _resolve_blocks(log: Log, policy: Any) -> BlockCollection[PolicyProbabilities]:
    return log.blocks.map(partial(_resolve_block, log.action_space, log.positions, policy=policy))


def _is_predictor(policy: Any) -> bool:
    if isinstance(policy, pd.DataFrame | pd.Series):  # a column may be named "predict"
        return False
    return callable(policy) or hasattr(policy, "predict_proba") or hasattr(policy, "predict")


def _resolve_name(log: Log, name: str) -> BlockCollection[PolicyProbabilities]:
    """Resolve a column name or pattern, or else the name of a context-free policy."""
    column_names = [] if log.table is None else log.table.names
    is_builtin = name == "uniform" or name.startswith(CONSTANT_POLICY_PREFIX)
    if is_builtin and not match_columns(name, column_names):
        if name != "uniform":
            selected = [name.removeprefix(CONSTANT_POLICY_PREFIX)]
            return _resolve_blocks(log, ContextFreePolicy(selected))
        count = log.declared_action_count
        return _resolve_blocks(log, ContextFreePolicy(range(count) if count else log.labels, True))
    if log.table is None:
        raise InputError(
            f"policy is the name {name!r}, but this log was not read from a file. "
            f'Pass the probabilities, "uniform" or "{CONSTANT_POLICY_PREFIX}ACTION".'
        )
    matches = find_columns(name, column_names, "policy")
    actions = list(matches.values()) if is_pattern(name) and name not in matches else None
    frames = log.table.read_columns(list(matches), as_labels=actions is None)
    return frames.map(partial(_resolve_file_columns, log.action_space, actions))


def _resolve_file_columns(
    action_space: ActionSpace,
    column_actions: list[str] | None,
    block: tuple[pd.DataFrame, RowLocator],
) -> PolicyProbabilities:
    """Resolve a probability column for each of `column_actions`, or if None, a label column."""
    frame, locator = block
    if column_actions is not None:
        matrix = to_matrix(frame, "policy", locator)
        return _align_probabilities(action_space, matrix, column_actions, locator)
    locator = replace(locator, column_names={"policy": frame.columns[0]})
    return _encode_selected_actions(action_space, frame.iloc[:, 0], locator)


def _resolve_block(
    action_space: ActionSpace, positions: Integers | None, block: LogBlock, policy: Any
) -> PolicyProbabilities:
    with trace_predictions() as trace:
        probabilities = _compute_probabilities(action_space, positions, block, policy)
    unseen = sum_trees(each.count_unseen_levels() for each in trace) or {}
    return probabilities._replace(comparisons=compare_training_rows(trace, block), unseen=unseen)


def _compute_probabilities(
    action_space: ActionSpace, positions: Integers | None, block: LogBlock, policy: Any
) -> PolicyProbabilities:
    row_count, locator, classes = len(block), block.locator, None
    if not row_count:
        return PolicyProbabilities(np.empty((0, len(action_space))), {})
    available = get_named_mask(action_space, block)
    if isinstance(policy, ContextFreePolicy):
        if policy.is_uniform and available is not None:
            matrix = available.to_numpy(float)
            matrix = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
            return _reorder_columns(action_space, matrix, list(available.columns))
        matrix = np.full((row_count, len(policy.actions)), 1 / len(policy.actions))
        probabilities = _reorder_columns(action_space, matrix, policy.actions)
        if not policy.follows_availability or (mask := align_mask(action_space, block)) is None:
            return probabilities
        matrix = probabilities.matrix * mask
        rows = np.flatnonzero(~matrix.any(axis=1))
        matrix[rows, action_space.find_indices(block.labels)[block.codes[rows]]] = 1
        return PolicyProbabilities(matrix / matrix.sum(axis=1, keepdims=True), {})
    if _is_predictor(policy):
        policy, classes = _call_predictor(policy, block, available)
    table = to_table(policy, "policy", row_count, block.index, positions)
    if table.ndim == 1 or (classes is None and _is_action_column(table, action_space)):
        selected = to_series(table, "policy").infer_objects()
        return _encode_selected_actions(action_space, selected, locator)
    matrix = to_matrix(table, "policy", locator)
    if classes is None or isinstance(table, pd.DataFrame) or len(classes) != matrix.shape[1]:
        classes = list(find_column_actions(table, action_space, "policy"))
    return _align_probabilities(action_space, matrix, classes, locator)


def _is_action_column(table: Any, action_space: ActionSpace) -> bool:
    """Return whether `table` is one column of actions, and not one action's probabilities."""
    if table.shape[1:] != (1,):
        return False
    if isinstance(table, pd.DataFrame) and not has_default_names(table):
        return parse_column_names(list(table.columns), action_space) is None
    return len(action_space) > 1 or not (np.asarray(table) == 1).all()


def _call_predictor(
    predictor: Any, block: LogBlock, available: pd.DataFrame | None
) -> tuple[Any, list[Any] | None]:
    """Return the output of a model or function, and the `classes_` of its columns if any."""
    if hasattr(predictor, "predict_proba") or not callable(predictor):
        predict = getattr(predictor, "predict_proba", None) or predictor.predict
    elif hasattr(getattr(predictor, "__self__", None), "predict"):  # a model's bound method
        predict, predictor = predictor, predictor.__self__
    else:
        return predictor(block.given_contexts), None
    contexts = block.given_contexts
    if (names := get_fitted_names(predictor)) and isinstance(block.contexts, pd.DataFrame):
        if list(getattr(contexts, "columns", ())) != names:
            contexts = select_fitted_columns(predictor, block.contexts, "policy")
    elif getattr(predictor, "n_features_in_", None) == block.contexts.shape[1] and (
        np.shape(contexts) != block.contexts.shape
    ):  # fitted on `Log.contexts`, to which `from_obp` added the position
        contexts = block.contexts
    is_masked = available is not None and getattr(predictor, "accepts_availability", False)
    try:
        output = predict(contexts, available=available) if is_masked else predict(contexts)
    except ValueError as error:
        raise InputError(
            f"policy could not predict from the log's contexts ({error}). "
            "Fit it on the same columns, or pass its probabilities."
        ) from error
    has_classes = hasattr(predictor, "classes_") and predict != getattr(predictor, "predict", None)
    return output, list(predictor.classes_) if has_classes else None


def _encode_selected_actions(
    action_space: ActionSpace, selected: pd.Series, locator: RowLocator
) -> PolicyProbabilities:
    """One-hot encode the actions of a deterministic policy."""
    labels = action_space.labels
    if selected.dtype.kind == "f" and all(isinstance(label, int | str) for label in labels):
        is_fractional = (selected % 1 > 0).to_numpy()
        if is_fractional.any():
            row = int(np.argmax(is_fractional))
            problem = f"is {selected.iloc[row]:g}, not an action,"
            hint = "A single column must contain actions. Probabilities need a column per action."
            raise locator.build_error("policy", problem, row, hint)
    codes, actions, _ = encode_actions(selected, locator, "policy")
    indices = action_space.find_indices(actions)
    unlogged = {actions[j]: codes == j for j in np.flatnonzero(indices < 0)}
    one_hot, rows = np.zeros((len(codes), len(labels))), np.flatnonzero(indices[codes] >= 0)
    one_hot[rows, indices[codes[rows]]] = 1
    return PolicyProbabilities(one_hot, unlogged)


def _normalise_rows(matrix: Floats, column_actions: Sequence[Any], locator: RowLocator) -> Floats:
    """Check that each row is a distribution to `ROW_SUM_TOLERANCE`, and divide it by its sum."""
    with np.errstate(invalid="ignore"):
        row_sums = matrix @ np.ones(matrix.shape[1])
    if not matrix.min(initial=0) >= 0:
        row, column = np.argwhere(~(matrix >= 0))[0].tolist()
        action = to_python_scalar(column_actions[column])
        problem = f"gives the action {action!r} the probability {matrix[row, column]:g}"
        raise locator.build_error("policy", problem, row, "Probabilities must be in [0, 1].")
    if (is_invalid := np.abs(row_sums - 1) > ROW_SUM_TOLERANCE).any():
        row = int(np.argmax(is_invalid))
        hint = "Pass a column for every action, and divide each row by its sum."
        raise locator.build_error("policy", f"sums to {row_sums[row]:.6g}, not 1,", row, hint)
    if matrix.size > MAX_COPIED_ENTRIES and np.abs(row_sums - 1).max() < ROUNDING_TOLERANCE:
        return matrix
    return matrix / row_sums[:, None]


def _align_probabilities(
    action_space: ActionSpace, matrix: Floats, column_actions: Sequence[Any], locator: RowLocator
) -> PolicyProbabilities:
    matrix = _normalise_rows(matrix, column_actions, locator)
    return _reorder_columns(action_space, matrix, column_actions)


def _reorder_columns(
    action_space: ActionSpace, matrix: Floats, column_actions: Sequence[Any]
) -> PolicyProbabilities:
    """Reorder the columns of `matrix` from `column_actions` to the logged actions."""
    columns = find_action_columns(column_actions, action_space, "policy", require_all=False)
    if np.array_equal(columns, np.arange(matrix.shape[1])):
        return PolicyProbabilities(matrix, {})
    aligned = matrix.take(columns, axis=1)
    aligned[:, columns < 0] = 0
    unlogged = {
        to_python_scalar(column_actions[j]): matrix[:, j]
        for j in np.setdiff1d(np.arange(matrix.shape[1]), columns).tolist()
    }
    return PolicyProbabilities(aligned, unlogged)
