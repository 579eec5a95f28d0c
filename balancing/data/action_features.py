"""The table of features by action: its validation and its encoding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats, to_dense
from balancing.data.contexts import compute_context_statistics, get_context_names
from balancing.data.encoding import ContextEncoding
from balancing.data.labels import find_label_indices, to_python_scalar
from balancing.data.locator import RowLocator
from balancing.data.log_block import LogBlock
from balancing.data.validators import convert_to_pandas, validate_contexts
from balancing.errors import InputError, add_error_context, format_names


def validate_action_features(features: Any) -> pd.DataFrame:
    """Return a DataFrame with a unique index of labels. An array's rows are the actions 0, 1, …"""
    features = convert_to_pandas(features)
    with add_error_context("In action_features"):
        table = validate_contexts(features, RowLocator())
        if not isinstance(table, pd.DataFrame):
            table = pd.DataFrame(to_dense(table), columns=get_context_names(table))
        compute_context_statistics(table, RowLocator())
    if table.empty:
        raise InputError("action_features is empty. Pass a row for each action, or omit it.")
    if (is_invalid := table.index.duplicated() | table.index.to_flat_index().isna()).any():
        row = int(np.argmax(is_invalid))
        raise InputError(
            f"action_features has a repeated or missing label, "
            f"{to_python_scalar(table.index[row])!r}, at row {row}. Pass one row for each action."
        )
    return table


def validate_feature_coverage(features: pd.DataFrame, block: LogBlock) -> None:
    """Raise `InputError` at the first row of `block` whose action has no features."""
    indices = np.array(find_label_indices(block.labels, get_feature_labels(features)), int)
    if (is_missing := indices[block.codes] < 0).any():
        row = np.argmax(is_missing)
        problem = f"has {block.labels[block.codes[row]]!r}, which action_features lacks,"
        hint = f"Index action_features by action label; it has {format_names(features.index, 5)}."
        raise block.locator.build_error("actions", problem, row, hint)


def get_feature_labels(features: pd.DataFrame) -> list[Any]:
    return list(map(to_python_scalar, features.index))


def encode_action_features(
    features: pd.DataFrame, labels: Sequence[Any]
) -> tuple[Floats, list[str]]:
    """Return the standardised (len(labels), features) matrix, and the names of its columns."""
    rows = features.iloc[find_label_indices(labels, get_feature_labels(features))]
    statistics = compute_context_statistics(rows, RowLocator())
    # An infinite decision count disables the identifier check: a title is a valid feature.
    encoding = ContextEncoding.from_statistics(get_context_names(rows), statistics, np.inf)
    return to_dense(encoding.encode(rows, True, RowLocator())), encoding.get_names(True)
