"""Map and reduce over the blocks of a log. A log in memory has one block."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from balancing.progress import report_passes


class BlockCollection[T]:
    """One value for each block of rows. This base class has one block and evaluates eagerly.

    Parameters
    ----------
    block : object
        The value of the only block.
    """

    lazy = False
    shuffles: frozenset[str] = frozenset()  # the Dask shuffles that reorder the rows in each pass

    def __init__(self, block: T):
        self.block = block

    @property
    def partition_count(self) -> int:
        return 1

    @property
    def pass_count(self) -> int:
        """The number of times that the rows have been read from storage."""
        return 1

    def report_progress(self) -> None:
        """Show this collection's pass number in any progress line, if it is lazy."""
        report_passes((lambda: self.pass_count) if self.lazy else None)

    def map[U](
        self, function: Callable[..., U], *others: BlockCollection[Any]
    ) -> BlockCollection[U]:
        """Apply `function` to each block and the corresponding blocks of `others`."""
        return BlockCollection(function(self.block, *(other.block for other in others)))

    @cached_property
    def total(self) -> T:
        """The sum of the blocks. `compute_totals` computes several in one pass."""
        return self.sum(_collect_blocks)[0]

    def sum[U](self, function: Callable[..., U], *others: BlockCollection[Any]) -> U:
        """Sum the results of `map(function, *others)`, in one pass over the data."""
        return self.map(function, *others).block


def _collect_blocks(*blocks: Any) -> tuple[Any, ...]:
    return blocks


def compute_totals(first: BlockCollection[Any], *others: BlockCollection[Any]) -> None:
    """Cache the `total` of collections on the same blocks, in one pass over the data."""
    for collection, total in zip(
        (first, *others), first.sum(_collect_blocks, *others), strict=True
    ):
        collection.total = total


def is_dask(values: Any) -> bool:
    """Return whether `values` is a Dask collection, without importing Dask."""
    return hasattr(values, "__dask_graph__")
