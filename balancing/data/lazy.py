"""Blocks that stay on disk or on a cluster. Each pass runs one Dask task for each partition.

`map` only adds a node to a computation graph. `sum` evaluates the graph on every partition, one
block at a time, so that only the sums are transferred or kept in memory.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from balancing._arrays import sum_trees
from balancing.data.blocks import BlockCollection
from balancing.data.locator import MAX_PARTITION_ROWS, RowLocator
from balancing.data.log_block import LogBlock, validate_block
from balancing.data.shuffles import PERSIST_HINT, find_shuffles
from balancing.errors import InputError, require_extra

require_extra("dask", "dask", feature="A lazy log")
import dask  # noqa: E402

FAN_IN = 8  # partial sums added by one task


@dataclass(frozen=True, eq=False)
class _Node:
    """A function of other nodes. A node without inputs splits a partition into blocks."""

    function: Callable[..., Any]
    inputs: tuple[_Node, ...] = ()

    def compute_value(self, cache: dict[_Node, Any]) -> Any:
        if self not in cache:
            cache[self] = self.function(*(node.compute_value(cache) for node in self.inputs))
        return cache[self]


@dataclass(frozen=True, eq=False)
class _PartitionTask:
    """Evaluates `output` on each block of a partition, and passes the values to `combine`."""

    output: _Node
    sources: tuple[_Node, ...]
    combine: Callable[[Iterator[Any]], Any]

    def process_partition(self, *partitions: Any) -> Any:
        pairs = zip(self.sources, partitions, strict=True)
        block_tuples = zip(*(source.function(each) for source, each in pairs), strict=True)
        caches = (dict(zip(self.sources, blocks, strict=True)) for blocks in block_tuples)
        return self.combine(map(self.output.compute_value, caches))


@dataclass
class _PassCounter:
    """Shared by a collection and all collections derived from it."""

    count: int = 0


def _wrap_literal(value: Any) -> Any:
    """Wrap `value` so that Dask does not traverse it in search of tasks."""
    return dask.delayed(value, traverse=False)


def _to_single_block[T](partition: T) -> list[T]:
    return [partition]


class LazyBlockCollection[T](BlockCollection[T]):
    """A `BlockCollection` that Dask evaluates in each `sum`. Create it with `from_partitions`."""

    lazy = True

    def __init__(self, output: _Node, sources: dict[_Node, Sequence[Any]], counter: _PassCounter):
        self._output, self._sources, self._counter = output, sources, counter

    @classmethod
    def from_partitions(
        cls, partitions: Sequence[Any], read_blocks: Callable[[Any], Iterable[T]] = _to_single_block
    ) -> LazyBlockCollection[T]:
        """Create a collection without reading any data.

        Parameters
        ----------
        partitions : sequence
            Dask delayed values, or picklable descriptions of partitions.
        read_blocks : callable, optional
            Maps a partition to its blocks. By default, each partition is one block.
        """
        source = _Node(read_blocks)
        delayed = [p if dask.is_dask_collection(p) else _wrap_literal(p) for p in partitions]
        return cls(source, {source: delayed}, _PassCounter())

    @property
    def pass_count(self) -> int:
        return self._counter.count

    @property
    def partition_count(self) -> int:
        """The number of partitions, each of which has one or more blocks."""
        return len(next(iter(self._sources.values())))

    def map[U](self, function: Callable[..., U], *others: Any) -> LazyBlockCollection[U]:
        inputs: list[LazyBlockCollection[Any]] = [self, *others]
        sources = {node: delayed for each in inputs for node, delayed in each._sources.items()}
        output = _Node(function, tuple(each._output for each in inputs))
        mapped: LazyBlockCollection[U] = LazyBlockCollection(output, sources, self._counter)
        mapped.shuffles = frozenset().union(*(each.shuffles for each in inputs))
        return mapped

    def sum[U](self, function: Callable[..., U], *others: Any) -> U:
        tasks = self.map(function, *others)._build_tasks(sum_trees)
        while len(tasks) > 1:  # a fixed reduction tree makes rounding independent of scheduling
            groups = batched(tasks, FAN_IN, strict=False)
            tasks = [dask.delayed(sum_trees)(list(group)) for group in groups]
        self._counter.count += 1
        with threadpool_limits(1):  # Dask already runs one thread for each core
            return tasks[0].compute()

    def to_dask_series(self, name: str, template: Any) -> Any:
        """Concatenate blocks that are pandas Series into a Dask Series named `name`.

        It has the index type and divisions of the Dask DataFrame `template`, unless that is None.
        """
        from dask.dataframe import from_delayed
        from dask.dataframe.utils import make_meta

        index = pd.Index([], dtype=int) if template is None else make_meta(template).index
        divisions = None if template is None else template.divisions
        meta = pd.Series([], index, float, name)
        return from_delayed(self._build_tasks(pd.concat), meta, divisions)

    def _build_tasks(self, combine: Callable[[Iterator[T]], Any]) -> list[Any]:
        task = _wrap_literal(_PartitionTask(self._output, tuple(self._sources), combine))
        process = dask.delayed(_PartitionTask.process_partition)
        return [process(task, *each) for each in zip(*self._sources.values(), strict=True)]


def to_lazy_blocks(values: Any, reference: Any, name: str) -> LazyBlockCollection[Any]:
    """Convert a Dask collection to one block for each partition.

    Parameters
    ----------
    values : Dask DataFrame, Series or Array
    reference : BlockCollection or None
        If given, it must be lazy, with the partition count and the shuffles of `values`.
    name : str
        The argument's name, for error messages.

    Returns
    -------
    LazyBlockCollection
    """
    if not hasattr(values, "to_delayed") or (reference is not None and not reference.lazy):
        raise InputError(
            f"Dask collections and values in memory are mixed, at {name}. Pass columns of one "
            "Dask frame, or compute them all."
        )
    # Graph optimisation may merge the partitions of some columns and not of others, or give each
    # column its own shuffle.
    if hasattr(values, "rechunk"):
        row_chunks = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        partitions = list(row_chunks.to_delayed(optimize_graph=False).ravel())
    else:
        partitions = values.to_delayed(optimize_graph=False)
    if reference is not None and len(partitions) != reference.partition_count:
        raise InputError(
            f"{name} has {len(partitions)} partitions but contexts has "
            f"{reference.partition_count}. Pass columns of one Dask frame."
        )
    blocks = LazyBlockCollection[Any].from_partitions(partitions)
    blocks.shuffles = find_shuffles(partitions[0])
    if reference is not None and blocks.shuffles != reference.shuffles:
        raise InputError(
            f"{name} and contexts come from separate Dask merges or shuffles, so their rows may "
            f"be in different orders. {PERSIST_HINT}"
        )
    return blocks


def build_lazy_blocks(contexts: Any, arguments: Mapping[str, Any]) -> LazyBlockCollection[LogBlock]:
    """Apply `validate_block` lazily to each partition of Dask `contexts` and `arguments`."""
    context_blocks = to_lazy_blocks(contexts, None, "contexts")
    columns = [to_lazy_blocks(values, context_blocks, name) for name, values in arguments.items()]
    indices = LazyBlockCollection[int].from_partitions(range(context_blocks.partition_count))
    return indices.map(partial(_validate_partition, list(arguments)), context_blocks, *columns)


def _validate_partition(names: list[str], index: int, contexts: Any, *columns: Any) -> LogBlock:
    format_location = f"row {{}} of partition {index}".format
    locator = RowLocator(format_location, first_row_id=index * MAX_PARTITION_ROWS)
    return validate_block(contexts, dict(zip(names, columns, strict=True)), locator)
