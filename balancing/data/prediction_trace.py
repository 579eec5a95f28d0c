"""Tracing of the learners that a policy calls, whatever wraps them."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import pandas as pd

from balancing.data.encoding import count_unseen_levels
from balancing.data.log_block import LogBlock
from balancing.data.row_sketch import (
    MAX_EVALUATION_ENTRIES,
    RowSketch,
    sketch_contexts,
    sketch_rows,
)
from balancing.data.training_overlap import RowComparison
from balancing.errors import InputError


class Prediction(NamedTuple):
    """A call of a fitted learner."""

    training_rows: RowSketch
    contexts: Any  # validated, after any transformation by a wrapper
    select_columns: Callable[[Any], Any]  # raises `InputError` for other contexts
    levels: Mapping[int, list[Hashable]]  # known to the learner, by the index of their column

    def count_unseen_levels(self) -> dict[str, dict[Hashable, int]]:
        columns = (
            [column for _, column in self.contexts.items()]
            if isinstance(self.contexts, pd.DataFrame)
            else []
        )
        counts = {
            str(column.name): count_unseen_levels(column, self.levels[j])
            for j, column in enumerate(columns)
            if j in self.levels
        }
        return {name: by_level for name, by_level in counts.items() if by_level}


_active_trace = ContextVar[list[Prediction] | None]("active_trace", default=None)


def record_prediction(prediction: Prediction) -> None:
    """Append `prediction` to the active trace, if there is one."""
    if (trace := _active_trace.get()) is not None:
        trace.append(prediction)


@contextmanager
def trace_predictions() -> Iterator[list[Prediction]]:
    """Yield the predictions that are made in the `with` block."""
    trace: list[Prediction] = []
    try:
        with _active_trace.set(trace):
            yield trace
    finally:
        for prediction in trace:
            record_prediction(prediction)


def compare_training_rows(trace: list[Prediction], block: LogBlock) -> dict[int, RowComparison]:
    """Compare `block` with the training rows of each learner in `trace`, by their checksum."""
    comparisons = {}
    for training, contexts, select_columns, _ in trace:
        if (key := sum(table.checksum for table in training.tables.values())) in comparisons:
            continue
        with suppress(InputError):
            if contexts.shape[0] != len(block):  # the learner was called on batches or a subset
                contexts = select_columns(block.contexts)
            if "contexts" in training.tables:
                evaluated = sketch_contexts(contexts, MAX_EVALUATION_ENTRIES)
            else:
                block_view = block.select_metric_values(training.metric)
                evaluated = sketch_rows(contexts, block_view, MAX_EVALUATION_ENTRIES)
            comparisons[key] = RowComparison(training, evaluated)
    return comparisons
