"""The `by` argument: a column whose values partition a log into segments."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from balancing._arrays import to_dense
from balancing.data.alignment import to_table
from balancing.data.blocks import BlockCollection, is_dask
from balancing.data.columns import find_column
from balancing.data.contexts import get_context_names
from balancing.data.labels import canonicalise_level, sort_labels, to_python_scalar
from balancing.data.log import Log
from balancing.data.log_block import SEGMENTS, LogBlock
from balancing.data.units import assign_units
from balancing.data.validators import to_series
from balancing.errors import InputError

MAX_SEGMENTS = 100
MISSING_LABEL = "(missing)"


def attach_segments(log: Log, by: Any) -> Log:
    """Return a view of `log` whose blocks hold each row's index into its `segment_labels`."""
    if by is None:
        return log
    log = assign_units(log)
    name, columns = _resolve_column(log, by)
    counts: dict[Hashable, int] = columns.sum(partial(_count_values, name))
    _validate_count(name, len(counts))
    # Files may spell one level in several ways. The most frequent spelling names the segment.
    get_key = canonicalise_level if log.table is not None else lambda value: value
    spellings: dict[Hashable, Hashable] = {}
    for value in sorted(counts, key=counts.__getitem__, reverse=True):
        spellings.setdefault(get_key(value), value)
    labels = sorted(sort_labels(spellings.values()), key=lambda label: label == MISSING_LABEL)
    if not log.lazy and getattr(columns.block.dtype, "ordered", False):
        order = [*map(to_python_scalar, columns.block.cat.categories), MISSING_LABEL]
        labels.sort(key=order.index)
    indices = {value: labels.index(spellings[get_key(value)]) for value in counts}
    view = log.replace_blocks(log.blocks.map(partial(_attach_codes, indices), columns))
    view.segment_labels, view.statistics = (
        pd.Index(labels, name=name, tupleize_cols=False),
        log.statistics,
    )
    view.has_context_segments = isinstance(by, str) and name in log.context_names
    return view


def _resolve_column(log: Log, by: Any) -> tuple[Any, BlockCollection[pd.Series]]:
    if isinstance(by, str):
        name = find_column(
            by,
            [*dict.fromkeys([*log.context_names, *(log.table.names if log.table else ())])],
            "segment",
        )
        if name in log.context_names:
            return name, log.blocks.map(partial(get_context_column, name))
        assert log.table is not None
        if name == log.column_roles["actions"] or name in log.metric_names:
            raise InputError(f"by is {name!r}. Name a column that was observed before the action.")
        return name, log.table.read_context(name)
    if is_dask(by):
        from balancing.data.lazy import to_lazy_blocks

        blocks = to_lazy_blocks(by, log.blocks, "by")
        return getattr(by, "name", "segment"), log.blocks.map(_convert_column, blocks)
    if log.lazy:
        raise InputError("by is in memory, but the log is lazy. Pass the name of a column.")
    column = _convert_column(log.block, by)
    return "segment" if column.name is None else column.name, BlockCollection(column)


def get_context_column(name: str, block: LogBlock) -> pd.Series:
    index = get_context_names(block.contexts).index(name)
    if isinstance(block.contexts, pd.DataFrame):
        return block.contexts.iloc[:, index]
    return pd.Series(to_dense(block.contexts[:, [index]]).ravel())


def _convert_column(block: LogBlock, values: Any) -> pd.Series:
    return to_series(to_table(values, "by", len(block), block.index, None), "by")


def _factorise(column: pd.Series) -> tuple[np.ndarray, list[Hashable]]:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, [MISSING_LABEL if pd.isna(each) else to_python_scalar(each) for each in values]


def _count_values(name: Any, column: pd.Series) -> dict[Hashable, int]:
    _validate_count(name, column.nunique())
    codes, values = _factorise(column)
    return dict(zip(values, np.bincount(codes).tolist(), strict=True))


def _validate_count(name: Any, count: int) -> None:
    if count > MAX_SEGMENTS:
        raise InputError(
            f"by={name!r} has at least {count:,} distinct values, and the limit is {MAX_SEGMENTS} "
            "segments. Group them, for example with pandas.qcut."
        )


def _attach_codes(indices: dict[Hashable, int], block: LogBlock, column: pd.Series) -> LogBlock:
    codes, values = _factorise(column)
    segments = np.array([indices[value] for value in values], int)[codes]
    return replace(block, columns={**block.columns, SEGMENTS: segments})
