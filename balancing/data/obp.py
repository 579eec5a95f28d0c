"""Conversion of Open Bandit Pipeline's bandit feedback to the arguments of `Log`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Integers
from balancing._validation import validate_number
from balancing.data.contexts import get_context_names
from balancing.data.locator import RowLocator
from balancing.data.validators import to_series, validate_contexts, validate_finite, validate_length
from balancing.errors import InputError


def convert_feedback(feedback: Mapping[str, Any]) -> tuple[Any, Any, Integers | None]:
    """Return the contexts, with the position last if it varies; the actions; and the positions."""
    if missing := [key for key in ("context", "action", "reward") if key not in feedback]:
        raise InputError(f"feedback has no {missing[0]!r}. Pass obp's bandit feedback dict.")
    contexts, actions, positions = feedback["context"], feedback["action"], feedback.get("position")
    if (action_count := feedback.get("n_actions")) is not None:
        validate_number("n_actions", action_count, minimum=1, integer=True)
        codes = _validate_indices(actions, "action", action_count)
        actions = pd.Categorical.from_codes(codes, pd.RangeIndex(action_count), ordered=True)
    if positions is not None:
        positions = _validate_indices(positions, "position", np.inf)
        if len(np.unique(positions)) > 1:
            contexts = validate_contexts(contexts, RowLocator())
            validate_length("position", len(positions), contexts.shape[0])
            if not isinstance(contexts, pd.DataFrame):
                contexts = pd.DataFrame(contexts, columns=get_context_names(contexts))
            contexts = contexts.assign(position=pd.Categorical(positions))
    return contexts, actions, positions


def get_action_features(feedback: Mapping[str, Any]) -> Any:
    """Return "action_context", unless it is obp's default, one-hot ids, which share nothing."""
    if (features := feedback.get("action_context")) is None:
        return None
    return None if np.array_equal(features, np.eye(len(features))) else features


def _validate_indices(column: Any, key: str, limit: float) -> Integers:
    values = validate_finite(to_series(column, key), RowLocator(), key)
    if (is_invalid := (values < 0) | (values >= limit) | (values % 1 > 0)).any():
        row = np.argmax(is_invalid)
        bound = f" and below n_actions={limit}" if np.isfinite(limit) else ""
        hint = f"Use an integer of at least 0{bound}."
        raise RowLocator().build_error(key, f"is {values[row]:g}", row, hint)
    return values.astype(int)
