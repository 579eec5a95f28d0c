"""Map and reduce over the blocks of a log. A log in memory has one block."""

from collections.abc import Callable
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

    def sum[U](self, function: Callable[..., U], *others: BlockCollection[Any]) -> U:
        """Sum the results of `map(function, *others)`, in one pass over the data."""
        return self.map(function, *others).block


def is_dask(values: Any) -> bool:
    """Return whether `values` is a Dask collection, without importing Dask."""
    return hasattr(values, "__dask_graph__")
