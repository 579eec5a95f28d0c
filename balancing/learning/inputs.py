"""From a log or a learner's arguments to the arrays that training and prediction read."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats, to_dense, to_float_array
from balancing.data.actions import ActionSpace
from balancing.data.alignment import find_action_columns, find_column_actions
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.data.units import assign_units
from balancing.data.validators import (
    convert_to_pandas,
    to_frame,
    validate_index,
    validate_length,
    validate_mask,
)
from balancing.errors import InputError, format_names
from balancing.learning.objective import TrainingData
from balancing.learning.scoring import resolve_propensities

OUTCOME_ARGUMENTS = (
    *("rewards", "propensities", "clusters", "sample_weight"),
    *("counts", "reward_variances", "available", "loggers"),
)
# From each column of a table of outcomes to the argument that it replaces.
TABLE_COLUMNS = {
    "action": "actions",
    "reward": "rewards",
    "propensity": "propensities",
    "cluster": "clusters",
    **{name: name for name in ("sample_weight", "counts", "reward_variances", "loggers")},
}


def build_training_data(
    log: Log, actions: np.ndarray, centre_losses: bool, random_state: int
) -> TrainingData:
    """Encode `log`. An aggregated row becomes two, which have its reward's mean and variance."""
    propensities = resolve_propensities(log, random_state)
    statistics, block = log.reward_statistics, log.block
    offsets = block.reward_offsets
    mean = statistics.mean + np.average(offsets, weights=block.row_weights)

    def compute_losses(rewards: Floats) -> Floats:
        losses = (mean * centre_losses - rewards) / statistics.standard_deviation
        # Rounding to float32 removes the rounding error that a shift of the rewards introduces.
        return log.metric.sign * losses.astype(np.float32).astype(float)

    data = TrainingData(
        # Training is twice as fast with float32 features.
        log.encoding.encode(log.contexts, True, block.locator).astype(np.float32),
        actions,
        compute_losses(log.rewards),
        np.log(propensities),
        None if log.available is None else np.ascontiguousarray(log.available.T),
        block.columns.get("sample_weight"),
        block.columns.get("counts"),
        assign_units(log).clusters,
    )
    if (support := block.reward_support) is not None:
        low, high = support.T
        shares = (block.rewards - low) / np.where(high > low, high - low, 1.0)
        counts = np.column_stack([1 - shares, shares]) * block.columns["counts"][:, None]
        data = data.select_rows(np.arange(len(block)).repeat(2))
        data = replace(
            data,
            losses=compute_losses((support + offsets[:, None]).ravel()),
            counts=counts.ravel().round(6),
        )
    return data.drop_empty_rows()


def is_multilabel(actions: Any) -> bool:
    """Return whether `actions` is a matrix of labels, and not one action for each row."""
    return np.ndim(actions) == 2 and np.shape(actions)[1] > 1


def encode_multilabel(contexts: Any, arguments: dict[str, Any]) -> tuple[Log, Floats, np.ndarray]:
    """Return the validated log, the actions as a (labels, rows) matrix of ±1, and label names."""
    if "propensities" not in arguments:
        raise InputError(
            "Multi-label actions require propensities. Pass each label set's probability."
        )
    for name in ("available", "loggers"):
        reject_multilabel_argument(name, arguments.get(name))
    actions = arguments["actions"]
    indicators = to_dense(to_float_array(actions, "actions"))
    if (is_invalid := (indicators != 0) & (indicators != 1)).any():
        row, column = np.argwhere(is_invalid)[0]
        problem = f"has {indicators[row, column]:g} in column {column}"
        hint = "A label matrix must contain only 0 and 1."
        raise RowLocator().build_error("actions", problem, row, hint)
    validate_length("actions", len(indicators), np.shape(contexts)[0])
    log = Log(contexts, **arguments | {"actions": np.zeros(len(indicators), int)})
    validate_index({"actions": actions}, log.block.index)
    names = np.asarray(getattr(actions, "columns", range(indicators.shape[1])))
    return log, np.ascontiguousarray(2 * indicators.T - 1, np.float32), names


def reject_multilabel_argument(name: str, value: Any) -> None:
    """Raise `InputError` if an argument that needs one action for each row is not None."""
    if value is not None:
        raise InputError(
            f"{name} is not supported with multi-label actions. Omit it, or pass a vector of "
            "action labels."
        )


def align_available(available: Any, action_space: ActionSpace, contexts: Any) -> np.ndarray:
    """Return the argument `available` as an (n, K) mask in the order of `action_space`."""
    frame = to_frame(available, "available")
    validate_length("available", len(frame), contexts.shape[0])
    validate_index({"contexts": contexts, "available": available})
    frame = validate_mask(frame, RowLocator(), "available")
    actions = find_column_actions(frame, action_space, "available")
    columns = find_action_columns(actions, action_space, "available", require_all=False)
    mask = frame.to_numpy(bool).take(columns, axis=1) & (columns >= 0)
    if not (has_action := mask.any(axis=1)).all():
        problem = "excludes every action of the training log"
        hint = f"Allow one of {format_names(action_space.labels)}, or remove the row."
        raise RowLocator().build_error("available", problem, np.argmin(has_action), hint)
    return mask


def collect_log_arguments(actions: Any, *columns: Any) -> dict[str, Any]:
    """Name `columns` by `OUTCOME_ARGUMENTS`. Without rewards, `actions` is a table of them."""
    actions = convert_to_pandas(actions)
    pairs = zip(OUTCOME_ARGUMENTS, columns, strict=True)
    arguments = {name: values for name, values in pairs if values is not None}
    if "rewards" in arguments:
        return arguments | {"actions": actions}
    if not isinstance(actions, pd.DataFrame) or np.shape(actions)[1] < 2:
        raise InputError(
            "rewards is missing. Pass it, or pass as actions a DataFrame with the columns "
            "'action', 'reward' and 'propensity'. GridSearchCV and cross_val_score pass rewards "
            "to score only after sklearn.set_config(enable_metadata_routing=True)."
        )
    names = {name: TABLE_COLUMNS.get(name, name) for name in actions.columns}
    roles = set(names.values())
    if not {"actions", "rewards"} <= roles <= set(TABLE_COLUMNS.values()) - arguments.keys():
        raise InputError(
            f"rewards is missing, and actions has the columns {format_names(names)}. Name them "
            f"from {format_names(TABLE_COLUMNS)}, with the first two and none that is also passed "
            "as an argument."
        )
    return arguments | {role: actions[name] for name, role in names.items()}
