"""The files of a log as one table, in memory or in lazy blocks."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from balancing.data.blocks import BlockCollection
from balancing.data.columns import canonicalise_name
from balancing.data.labels import infer_labels
from balancing.data.locator import MAX_PARTITION_ROWS, RowLocator
from balancing.data.log_block import LogBlock, validate_block
from balancing.data.schema import LOG_COLUMNS
from balancing.data.validators import validate_finite
from balancing.errors import InputError, format_names
from balancing.io import parsing
from balancing.io.formats import open_reader
from balancing.io.parquet import ParquetReader, RowGroupRange
from balancing.io.policy_contexts import read_policy_contexts
from balancing.io.reader import ConcatenatedReader, ReadOptions, TableReader, resolve_names
from balancing.io.roles import Roles
from balancing.io.storage import SourceFile
from balancing.io.totals import find_totals_row
from balancing.io.versions import find_equal_versions, list_versions, reject_equal_versions

MAX_IN_MEMORY_CELLS = 100_000_000  # a Parquet file with more context values is streamed

type Block = tuple[TableReader | ConcatenatedReader, int]  # a reader and its first row id
type ColumnParser = Callable[[parsing.RawColumn], pd.Series]


class _Part(NamedTuple):
    """A file with rows. A lazy log does not keep the `reader` of a text file, which holds them."""

    file: SourceFile
    names: list[str]
    reader: TableReader | None


class Dataset:
    """The columns of a log's files. Files without rows are ignored.

    Parameters
    ----------
    files : sequence of SourceFile
    options : ReadOptions
    keep_rows : bool
        Whether to keep the rows that were parsed to find the columns, for `build_blocks`.

    Attributes
    ----------
    names : list of str
        The columns of all files, each in its first spelling.
    index_names : set of str
        The columns that store a DataFrame's index.
    """

    def __init__(self, files: Sequence[SourceFile], options: ReadOptions, keep_rows: bool):
        self._options, self._parts = options, list[_Part]()
        self.names, self.index_names = list[str](), set[str]()
        for file in files:
            reader = open_reader(file, options)
            if reader.is_empty:
                continue
            known = set(map(canonicalise_name, self.names))
            self.names += [name for name in reader.names if canonicalise_name(name) not in known]
            self.index_names.update(reader.index_names)
            is_kept = keep_rows or isinstance(reader, ParquetReader)
            self._parts.append(_Part(file, reader.names, reader if is_kept else None))
        if not self._parts:
            names = format_names(map(str, files), 3)
            raise InputError(f"The log {names} is empty. It needs a header and at least one row.")

    def validate_columns(self, names: Sequence[str]) -> None:
        """Raise `InputError` unless every file has each of `names` exactly once."""
        for part in self._parts:
            resolve_names(names, part.names, part.file)

    def exceeds_memory_limit(self, column_count: int) -> bool:
        """Return whether `column_count` columns of the Parquet files should be streamed."""
        readers = [part.reader for part in self._parts if isinstance(part.reader, ParquetReader)]
        return column_count * sum(reader.row_count for reader in readers) > MAX_IN_MEMORY_CELLS

    def _get_stored_types(self, name: str) -> set[Any]:
        """Return each file's type of the column `name`: "text", Arrow's, or None if undeclared."""
        types = set()
        for file, names, reader in self._parts:
            data_type = reader and reader.get_stored_type(*resolve_names([name], names, file))
            types.add("text" if data_type is not None and parsing.is_text(data_type) else data_type)
        return types

    def has_declared_type(self, name: str) -> bool:
        """Return whether the schemas of all files agree on the type of the column `name`."""
        types = self._get_stored_types(name)
        return len(types) == 1 and None not in types

    def select_version_candidates(self, names: list[str]) -> list[str]:
        """Return those of `names` that may hold versions. Parquet's first rows can save a pass."""
        names = [name for name in names if self._get_stored_types(name) & {"text", None}]
        if names and isinstance(reader := self._parts[0].reader, ParquetReader):
            first_range = replace(next(reader.split_row_groups()), block_rows=parsing.PROBE_ROWS)
            for block, _ in first_range.iterate_blocks():
                columns = block.read_columns(names, as_labels=False)
                return [column.name for column in columns if None not in list_versions(column)]
        return names

    def build_blocks(self, lazy: bool) -> BlockCollection[Block]:
        """Return one block of all rows, or if `lazy`, blocks that are read in each pass."""
        if not lazy:
            readers = [part.reader or open_reader(part.file, self._options) for part in self._parts]
            return BlockCollection((ConcatenatedReader(readers) if readers[1:] else readers[0], 0))
        from balancing.data.lazy import LazyBlockCollection

        partitions: list[tuple[SourceFile | RowGroupRange, int]] = []
        first_row_id = 0
        for file, _, reader in self._parts:
            if isinstance(reader, ParquetReader):
                ranges = reader.split_row_groups()
                partitions += [(each, first_row_id + each.rows.start) for each in ranges]
                first_row_id += reader.row_count
            else:
                partitions.append((file, first_row_id))
                first_row_id += MAX_PARTITION_ROWS
        return LazyBlockCollection.from_partitions(partitions, partial(_open_blocks, self._options))


def _open_blocks(
    options: ReadOptions, partition: tuple[SourceFile | RowGroupRange, int]
) -> Iterator[Block]:
    source, first_row_id = partition
    if isinstance(source, SourceFile):
        return iter([(open_reader(source, options), first_row_id)])
    return ((reader, first_row_id + offset) for reader, offset in source.iterate_blocks())


@dataclass(frozen=True)
class FileTable:
    """The `SourceTable` of a log that was read from files."""

    paths: list[Path | str]
    names: list[str]
    role_columns: Roles
    blocks: BlockCollection[Block]
    action_labels: Mapping[str, Hashable] | None = None  # see `parsing.parse_actions`

    @property
    def roles(self) -> dict[str, str]:
        """The file columns of each schema column, joined by commas."""
        return {role: ", ".join(names) for role, names in self.role_columns.items()}

    def inspect_texts(self, context_names: list[str], infer_actions: bool) -> FileTable:
        """Reject ambiguous contexts, and return a copy with `action_labels`, in one pass."""
        action_names = [self.roles["actions"]] if infer_actions else []
        if not (action_names or context_names):
            return self
        texts, comma_count = self.blocks.sum(partial(_list_texts, action_names, context_names))
        for name in context_names:
            reject_equal_versions(name, _select_texts(texts, name))
        if not infer_actions:
            return self
        labels = infer_labels(_select_texts(texts, *action_names), "," if comma_count else ".")
        return replace(self, action_labels=labels)

    def read_columns(
        self, names: list[str], *, as_labels: bool = False
    ) -> BlockCollection[tuple[pd.DataFrame, RowLocator]]:
        """Read the columns `names` of each block, as numbers or like the action column."""
        parse_actions = partial(parsing.parse_actions, self.action_labels)
        parser: ColumnParser = parse_actions if as_labels else parsing.parse_numbers
        return self.blocks.map(partial(_read_frame, names, parser, as_labels))

    def read_context(self, name: str) -> BlockCollection[pd.Series]:
        """Read the column `name` of each block as segments, which may be versions or dates."""
        texts, _ = self.blocks.sum(partial(_list_texts, [], [name]))
        has_versions = find_equal_versions(_select_texts(texts, name))
        parser = parsing.parse_levels if has_versions else parsing.parse_segments
        frames = self.blocks.map(partial(_read_frame, [name], parser, bool(has_versions)))
        return frames.map(lambda block: block[0].iloc[:, 0])

    def read_policy_contexts(
        self, levels: Mapping[str, list[Hashable] | None]
    ) -> BlockCollection[pd.DataFrame]:
        """Read the contexts of a fitted policy in each block, as `balancing apply` does."""
        readers = self.blocks.map(itemgetter(0))
        return readers.map(partial(read_policy_contexts, levels, self.names))

    def read_log_blocks(
        self, context_names: list[str], reward_totals: bool
    ) -> BlockCollection[LogBlock]:
        """Parse and validate the contexts and the schema columns of each block."""
        parsers: dict[str, ColumnParser] = {
            column.name: parsing.parse_ids if column.is_label else parsing.parse_numbers
            for column in LOG_COLUMNS
        }
        parsers["actions"] = partial(parsing.parse_actions, self.action_labels)
        return self.blocks.map(
            partial(_read_log_block, context_names, self.role_columns, parsers, reward_totals)
        )


def _list_texts(
    action_names: list[str], context_names: list[str], block: Block
) -> tuple[dict[tuple[str, Any], int], int]:
    """Return the (column, text) pairs of the actions and versions, and 1 for a decimal comma."""
    actions = block[0].read_columns(action_names, as_labels=True)
    pairs = [(c.name, text) for c in actions for text in c.dictionary[1].to_pylist() if text]
    contexts = block[0].read_columns(context_names, as_labels=False)
    pairs += [(column.name, text) for column in contexts for text in list_versions(column)]
    return dict.fromkeys(pairs, 1), sum(c.number_format.has_decimal_comma for c in actions)


def _select_texts(pairs: Mapping[tuple[str, Any], int], name: str) -> list[Any]:
    return [text for column, text in pairs if column == name]


def _read_frame(
    names: list[str], parser: ColumnParser, as_labels: bool, block: Block
) -> tuple[pd.DataFrame, RowLocator]:
    reader, first_row_id = block
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow's casts release the GIL
        parsed = pool.map(parser, reader.read_columns(names, as_labels))
        columns = dict(zip(names, parsed, strict=True))
    locator = RowLocator(reader.format_location, first_row_id=first_row_id)
    return pd.DataFrame(columns, copy=False), locator


def _read_log_block(
    context_names: list[str],
    roles: Roles,
    parsers: dict[str, ColumnParser],
    reward_totals: bool,
    block: Block,
) -> LogBlock:
    reader, _ = block
    contexts, locator = _read_frame(context_names, parsing.parse_context, False, block)
    arguments: dict[str, Any] = {}
    for column in LOG_COLUMNS:
        if names := roles.get(column.name):
            frame, _ = _read_frame(list(names), parsers[column.name], column.is_label, block)
            if column.name == "observed":  # a reward's own column marks its gaps
                frame = frame.assign(
                    **{n: frame[n].notna() for n in names if n in roles["rewards"]}
                )
            frame = frame.rename(columns=names)
            arguments[column.name] = frame if column.is_table else frame.iloc[:, 0]
    column_names = {role: next(iter(names)) for role, names in roles.items() if len(names) == 1}
    locator = replace(locator, column_names=column_names)
    if reward_totals:
        arguments["rewards"] = _divide_totals(arguments["rewards"], arguments["counts"], locator)
    log_block = validate_block(contexts, arguments, locator)
    _reject_totals_rows(contexts, log_block, reader)
    return log_block


def _divide_totals(totals: pd.DataFrame, counts: pd.Series, locator: RowLocator) -> pd.DataFrame:
    """Return the mean reward of each row. Invalid counts are left to `validate_block`."""
    divisors = validate_finite(counts, locator, "counts")
    means = {}
    for name, column in totals.items():
        column_locator = replace(locator, column_names={"rewards": str(name)})
        values = validate_finite(column, column_locator, "rewards")
        if (is_invalid := (divisors == 0) & (values != 0)).any():
            raise column_locator.build_error(
                "rewards",
                "has a nonzero total and a count of 0",
                is_invalid.argmax(),
                "Correct the count.",
            )
        means[name] = values / np.where(divisors > 0, divisors, 1)
    return pd.DataFrame(means)


def _reject_totals_rows(
    contexts: pd.DataFrame, block: LogBlock, reader: TableReader | ConcatenatedReader
) -> None:
    is_aggregated = "counts" in block.columns
    values = block.columns["counts"] if is_aggregated else block.rewards
    for rows in reader.file_row_ranges:
        selection = slice(rows.start, rows.stop)
        row = find_totals_row(
            contexts.iloc[selection],
            block.labels,
            block.codes[selection],
            values[selection],
            is_aggregated,
        )
        if row is not None:
            raise InputError(
                f"The row at {reader.format_location(rows[row])} is a total of other rows, not a "
                "decision. Remove it."
            )
