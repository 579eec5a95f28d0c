"""The mask of the actions that could be taken on each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing.data.actions import ActionSpace
from balancing.data.alignment import find_action_columns, find_column_actions
from balancing.data.log_block import LogBlock

MAX_UNAVAILABLE_PROBABILITY = 1e-9  # less is rounding error


def get_named_mask(action_space: ActionSpace, block: LogBlock) -> pd.DataFrame | None:
    """Return the block's mask with actions as column names, including those never logged."""
    if (frame := block.columns.get("available")) is None:
        return None
    actions: Sequence[Any] = find_column_actions(frame, action_space, "available")
    return frame.set_axis(pd.Index(list(actions), dtype=object, tupleize_cols=False), axis=1)


def align_mask(action_space: ActionSpace, block: LogBlock) -> np.ndarray | None:
    """Return the (n, K) mask, after checking that each logged action was available."""
    if (frame := get_named_mask(action_space, block)) is None:
        return None
    columns = find_action_columns(list(frame.columns), action_space, "available", require_all=False)
    mask = frame.to_numpy(bool).take(columns, axis=1) & (columns >= 0)
    actions = action_space.find_indices(block.labels)[block.codes]
    if not (is_available := mask[np.arange(len(block)), actions]).all():
        row = np.argmin(is_available)
        problem = f"excludes the logged action {action_space.labels[actions[row]]!r}"
        hint = "Mark that action as available, or remove the row."
        raise block.locator.build_error("available", problem, row, hint)
    return mask


def restrict_policy(
    action_space: ActionSpace, block: LogBlock, policy: Floats, mask: np.ndarray
) -> Floats:
    """Return `policy` with exact zeros outside `mask`, or raise `InputError` if it has more."""
    excess = policy * ~mask
    if excess.max(initial=0) > MAX_UNAVAILABLE_PROBABILITY:
        row, action = np.argwhere(excess > MAX_UNAVAILABLE_PROBABILITY)[0].tolist()
        label = action_space.labels[action]
        problem = f"gives the probability {policy[row, action]:.3g} to {label!r}, unavailable"
        hint = "Restrict the policy to the available actions, or the log to the rows that allow it."
        raise block.locator.build_error("policy", problem, row, hint)
    return policy - excess
