"""Tracing of the learners that a policy calls, whatever wraps them."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

from balancing.data.log_block import LogBlock
from balancing.data.row_sketch import (
    MAX_EVALUATION_ENTRIES,
    RowSketch,
    sketch_contexts,
    sketch_rows,
)
from balancing.data.shared_rows import RowComparison
from balancing.errors import InputError


class Prediction(NamedTuple):
    """A call of a fitted learner."""

    training_rows: RowSketch
    contexts: Any  # validated, after any transformation by a wrapper
    select_columns: Callable[[Any], Any]  # raises `InputError` for other contexts


_active_trace = ContextVar[list[Prediction] | None]("active_trace", default=None)
_predictions_by_array_id: dict[int, list[Prediction]] = {}


def record_prediction(prediction: Prediction) -> None:
    """Append `prediction` to the active trace, if there is one."""
    if (trace := _active_trace.get()) is not None:
        trace.append(prediction)


@contextmanager
def trace_predictions(policy: Any = None) -> Iterator[list[Prediction]]:
    """Yield the predictions that produced the array `policy`, and those in the `with` block."""
    trace = list(_predictions_by_array_id.get(id(policy), ()))
    token = _active_trace.set(trace)
    try:
        yield trace
    finally:
        _active_trace.reset(token)
        for prediction in trace:
            record_prediction(prediction)


def trace_output[**P, T](method: Callable[P, T]) -> Callable[P, T]:
    """Decorate a prediction method, so that the array it returns is traced while it exists."""

    @wraps(method)
    def call_method(*arguments: P.args, **keywords: P.kwargs) -> T:
        with trace_predictions() as trace:
            array = method(*arguments, **keywords)
        _predictions_by_array_id[id(array)] = trace
        weakref.finalize(array, _predictions_by_array_id.pop, id(array), None)
        return array

    return call_method


def compare_training_rows(trace: list[Prediction], block: LogBlock) -> dict[int, RowComparison]:
    """Compare `block` with the training rows of each learner in `trace`, by their checksum."""
    comparisons = {}
    for training, contexts, select_columns in trace:
        if (key := sum(table.checksum for table in training.tables.values())) in comparisons:
            continue
        if contexts.shape[0] != len(block):  # the learner was called on batches or a subset
            try:
                contexts = select_columns(block.contexts)
            except InputError:
                contexts = None
        if "contexts" in training.tables and contexts is not None:
            evaluated = sketch_contexts(contexts, MAX_EVALUATION_ENTRIES)
        else:
            evaluated = sketch_rows(contexts, block, MAX_EVALUATION_ENTRIES)
        comparisons[key] = RowComparison(training, evaluated)
    return comparisons
