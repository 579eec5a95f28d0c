"""The `costs` argument: a cost for each action, which may differ by row."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import Floats
from balancing._validation import validate_number
from balancing.data.actions import ActionSpace
from balancing.data.alignment import find_action_columns, find_column_actions
from balancing.data.blocks import BlockCollection
from balancing.data.columns import find_column
from balancing.data.locator import RowLocator
from balancing.data.log import Log
from balancing.data.log_block import LogBlock
from balancing.data.segments import get_context_column
from balancing.data.validators import (
    to_frame,
    to_series,
    validate_finite,
    validate_index,
    validate_length,
)
from balancing.errors import InputError, format_names


def split_costs(action_space: ActionSpace, costs: Any) -> tuple[Floats, dict[int, Any]]:
    """Return each action's constant cost, and by action index the costs that differ by row.

    `costs` is a mapping by label (default 0), a sequence of K numbers or an (n, K) table. A cost
    by row is an array or a column's name.
    """
    if not isinstance(costs, Mapping | pd.Series):
        if np.ndim(costs) == 2:
            frame = to_frame(costs, "costs")
            actions = find_column_actions(costs, action_space, "costs")
            columns = find_action_columns(actions, action_space, "costs", require_all=False)
            by_row = {k: frame.iloc[:, j] for k, j in enumerate(columns.tolist()) if j >= 0}
            is_indexed = isinstance(costs, pd.DataFrame)
            return np.zeros(len(action_space)), {
                k: column if is_indexed else column.to_numpy() for k, column in by_row.items()
            }
        if np.shape(costs) != (len(action_space),):
            raise InputError(
                f"costs is {costs!r:.80}. Pass a dict from action to cost, or a cost for each."
            )
        costs = dict(zip(action_space.labels, costs, strict=True))
    values, by_row = np.zeros(len(action_space)), {}
    for label, cost in costs.items():
        if (index := int(action_space.find_indices([label])[0])) < 0:
            raise InputError(f"costs names {label!r}. Use {format_names(action_space.labels)}.")
        if isinstance(cost, str) or np.ndim(cost):
            by_row[index] = cost
        else:
            validate_number(f"The cost of {label!r}", cost, minimum=-1e100)
            values[index] = cost
    return values, by_row


def convert_cost_column(
    values: Any, row_count: int, index: pd.Index | None, locator: RowLocator
) -> Floats:
    """Validate one action's costs by row."""
    column = to_series(values, "costs")
    validate_length("costs", len(column), row_count)
    validate_index({"costs": values}, index)
    return validate_finite(column, locator, "costs")


def read_row_costs(log: Log, sources: Mapping[int, Any]) -> BlockCollection[Floats]:
    """Return the (n, actions) costs of each block, from arrays or named columns."""
    columns = [_find_cost_column(log, source) for source in sources.values()]
    return log.blocks.map(_stack_costs, *columns)


def _find_cost_column(log: Log, source: Any) -> BlockCollection[Any]:
    if not isinstance(source, str):
        if log.lazy:
            raise InputError("costs is in memory, but the log is lazy. Pass the name of a column.")
        return BlockCollection(source)
    names = [*dict.fromkeys([*log.context_names, *(log.table.names if log.table else ())])]
    if (name := find_column(source, names, "cost")) in log.context_names:
        return log.blocks.map(partial(get_context_column, name))
    assert log.table is not None
    return log.table.read_columns([name]).map(lambda block: block[0].iloc[:, 0].to_numpy())


def _stack_costs(block: LogBlock, *columns: Any) -> Floats:
    shape = len(block), block.index, block.locator
    return np.column_stack([convert_cost_column(column, *shape) for column in columns])


def build_cost_matrix(log: Log, costs: Any = None) -> Floats:
    """Return the (n, K) `costs` on a log in memory; by default those of its metric."""
    values, sources = split_costs(log.action_space, log.metric.costs if costs is None else costs)
    matrix = np.tile(values, (len(log.block), 1))
    if sources:
        matrix[:, [*sources]] = read_row_costs(log, sources).block
    if costs is None and (row_costs := log.block.build_row_costs(log.labels)) is not None:
        matrix += row_costs
    return matrix
