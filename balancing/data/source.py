"""The interface of the files behind a log."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Protocol

import pandas as pd

from balancing.data.blocks import BlockCollection
from balancing.data.locator import RowLocator


class SourceTable(Protocol):
    """The files that a log was read from, whose other columns may contain policies."""

    @property
    def names(self) -> list[str]:
        """The names of all columns."""

    @property
    def paths(self) -> list[Path | str]:
        """The files, in row order. A URL is a string without its credentials."""

    @property
    def roles(self) -> dict[str, str]:
        """The file column of each schema column."""

    def read_columns(
        self, names: list[str], *, as_labels: bool = False
    ) -> BlockCollection[tuple[pd.DataFrame, RowLocator]]:
        """Read the columns `names` in the log's blocks, as numbers or `as_labels`."""

    def read_context(self, name: str) -> BlockCollection[pd.Series]:
        """Read the column `name` in the log's blocks, as a context would be."""

    def read_policy_contexts(
        self, levels: Mapping[str, list[Hashable] | None]
    ) -> BlockCollection[pd.DataFrame]:
        """Read columns with a policy's training types: by its `levels`, or numeric if None."""
