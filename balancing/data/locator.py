"""Source locations of rows, for error messages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import SupportsInt

from balancing._arrays import Integers
from balancing.errors import InputError

MAX_PARTITION_ROWS = 2**40  # row ids reserved for a partition whose length is unknown


@dataclass(frozen=True)
class RowLocator:
    """The source location of a block's rows.

    Attributes
    ----------
    format_location : callable
        Maps a row index within the block to a description, such as "line 5 of log.csv".
    column_names : mapping of str to str
        The file column from which each argument of `Log` was read.
    first_row_id : int
        The id of the block's first row. Row ids are unique within a log.
    """

    format_location: Callable[[int], str] = "row {}".format
    column_names: Mapping[str, str] = field(default_factory=dict)
    first_row_id: int = 0

    def take(self, indices: Integers) -> RowLocator:
        """Return the locator of the rows `indices`."""
        return replace(self, format_location=lambda row: self.format_location(int(indices[row])))

    def build_error(self, argument: str, problem: str, row: SupportsInt, hint: str) -> InputError:
        """Return an error that states `argument`, `problem`, the location of `row` and `hint`."""
        column = self.column_names.get(argument)
        subject = argument if column is None else f"The column {column!r}"
        return InputError(f"{subject} {problem} at {self.format_location(int(row))}. {hint}")
