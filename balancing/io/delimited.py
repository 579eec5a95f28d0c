"""CSV and TSV. Arrow parses the rows, and the csv module finds the header and invalid lines."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from balancing.data.columns import match_columns
from balancing.errors import InputError
from balancing.io.header import (
    MAX_HEADER_ROW,
    build_column_names,
    count_matches,
    has_number,
    select_header,
    validate_title_row,
)
from balancing.io.numbers import NumberFormat, find_decimal_marks
from balancing.io.reader import TableReader
from balancing.io.storage import copy_to_arrow, iterate_lines, iterate_slices

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 100
BLOCK_BYTES = 2**20


class Layout(NamedTuple):
    """What the first lines of a file show."""

    names: list[str]
    delimiter: str
    header_end: int  # the number of lines up to the end of the header
    has_padding: bool  # whether a space follows each delimiter
    sample: list[list[str]]  # the first rows
    is_empty: bool


def _is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _iterate_header_candidates(
    lines: list[str],
) -> Iterator[tuple[list[str], tuple[int, int, str]]]:
    """Parse a record from each line on, since a title may contain an unclosed quote."""
    for start in range(min(len(lines), MAX_HEADER_ROW)):
        for delimiter in DELIMITERS:
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            try:
                cells = next(reader)
            except csv.Error:
                cells = []
            yield cells, (start, start + reader.line_num, delimiter)


class DelimitedReader(TableReader):
    """Delimited text. The header is the first record that names the requested columns."""

    @cached_property
    def _layout(self) -> Layout:
        lines = self.file.read_first_lines(self.options.encoding, MAX_HEADER_ROW + SAMPLE_ROWS)
        if _is_blank(lines):
            return Layout([], ",", 0, False, [], True)
        candidates = _iterate_header_candidates(lines)
        header, (start, end, delimiter) = select_header(candidates, self.options.header_patterns)
        if any("\n" in cell or "\r" in cell for cell in header):
            self._validate_quotes(lines[start:end], start + 1, delimiter, len(header))
        # Without a match there is no header, and `read_log` reports the missing column.
        is_header = count_matches(header, self.options.header_patterns) > 0
        if is_header:
            for number, line in enumerate(lines[:start], 1):
                validate_title_row(line.split(delimiter), header, f"line {number} of {self.file}")
        sample: list[list[str]] = []
        with suppress(csv.Error):  # reported with its line when the rows are read
            records = csv.reader(lines[end:], delimiter=delimiter, skipinitialspace=True)
            sample.extend(islice((cells for cells in records if not _is_blank(cells)), SAMPLE_ROWS))
        # A trailing delimiter may be on the header only, or on the rows only.
        if sample and all(len(row) == len(header) + 1 and _is_blank(row[-1:]) for row in sample):
            header = [*header, ""]
        elif sample and _is_blank(header[-1:]) and len(sample[0]) == len(header) - 1:
            header = header[:-1]
        has_padding = lines[start].count(f"{delimiter} ") >= len(header) - 1
        is_empty = (
            is_header
            and len(lines) < MAX_HEADER_ROW + SAMPLE_ROWS
            and _is_blank([line.replace(delimiter, "") for line in lines[end:]])
        )
        return Layout(build_column_names(header), delimiter, end, has_padding, sample, is_empty)

    @property
    def stored_names(self) -> list[str]:
        return self._layout.names

    @property
    def is_empty(self) -> bool:
        return self._layout.is_empty

    @property
    def row_count(self) -> int:
        return len(self._table)

    @cached_property
    def number_format(self) -> NumberFormat:
        names, patterns = self.stored_names, self.options.label_names
        label_names = {name for pattern in patterns for name in match_columns(pattern, names)}
        cells = chain.from_iterable(zip(names, row, strict=False) for row in self._layout.sample)
        marks = find_decimal_marks(cell for name, cell in cells if name not in label_names)
        return NumberFormat(marks, has_semicolons=self._layout.delimiter == ";")

    def format_location(self, row: int) -> str:
        line_number, _, _ = next(islice(self._iterate_records(self._read_content()), row, None))
        return f"line {line_number} of {self.file}"

    def load_columns(self, names: list[str], as_labels: bool) -> list[pa.ChunkedArray]:
        return self._table.select(names).columns

    def _read_content(self) -> pa.Buffer:
        content = self.file.read_utf8(self.options.encoding)
        if self._layout.has_padding:  # Arrow recognises a quote only at the start of a field
            delimiter = self._layout.delimiter.encode()
            return copy_to_arrow(re.sub(re.escape(delimiter) + b' +"', delimiter + b'"', content))
        return content

    @cached_property
    def _table(self) -> pa.Table:
        """All columns as text, which `io.parsing` converts by role."""
        content = self._read_content()
        with self.file.convert_errors():
            header_lines = islice(iterate_lines(content), self._layout.header_end)
            body = content[sum(len(line.encode()) for line in header_lines) :]
            has_quotes = any(b'"' in part for part in iterate_slices(body))
            try:
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(body),
                    pyarrow.csv.ReadOptions(column_names=self.stored_names, block_size=BLOCK_BYTES),
                    pyarrow.csv.ParseOptions(
                        delimiter=self._layout.delimiter,
                        quote_char='"' if has_quotes else False,
                        newlines_in_values=has_quotes,
                        ignore_empty_lines=False,
                        pad_short_rows=True,  # with nulls, whereas an empty field is ""
                    ),
                    pyarrow.csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False),
                )
            except pa.ArrowInvalid:
                self._validate_records(content)  # Arrow's error has no line number
                raise
            # Arrow lets an unclosed quote absorb rows, which is impossible if each line is a row.
            has_multiline_rows = has_quotes and not _has_one_row_per_line(body, len(table))
            table = _drop_blank_rows(table)
            if has_multiline_rows or table.columns[-1].null_count:
                self._validate_records(content, len(table))
            return table

    def _iterate_records(self, content: pa.Buffer) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield the first line number, the cells and the lines of each record that is not blank."""
        lines: list[str] = []

        def record_lines() -> Iterator[str]:
            for line in islice(iterate_lines(content), self._layout.header_end, None):
                lines.append(line)
                yield line

        line_number = self._layout.header_end + 1
        try:
            for cells in csv.reader(record_lines(), delimiter=self._layout.delimiter):
                if not _is_blank(cells) or len(cells) > len(self.stored_names):
                    yield line_number, cells, lines.copy()
                line_number += len(lines)
                lines.clear()
        except csv.Error as error:  # a field above the csv module's size limit
            raise self._build_quote_error(line_number) from error

    def _validate_records(self, content: pa.Buffer, row_count: int | None = None) -> None:
        """Check each record's quotes and field count, and that there are `row_count` records."""
        names, delimiter = self.stored_names, self._layout.delimiter
        record_count = 0
        for line_number, cells, lines in self._iterate_records(content):
            if len(lines) > 1 or (lines[0].count('"') % 2 and not lines[0].rstrip().endswith('"')):
                self._validate_quotes(lines, line_number, delimiter, len(names))
            if len(cells) != len(names):
                raise InputError(
                    f"The row at line {line_number} of {self.file} has {len(cells)} fields, but "
                    f"the header has {len(names)} ({names[0]!r} to {names[-1]!r}). Correct or "
                    f"remove it, and quote any value that contains {delimiter!r}."
                )
            record_count += 1
        if row_count not in (None, record_count):
            raise InputError(
                f"{self.file} has {record_count:,} records, but {row_count:,} were parsed. "
                "Check its quotes, or save it as Parquet."
            )

    def _validate_quotes(
        self, lines: list[str], line_number: int, delimiter: str, field_count: int
    ) -> None:
        """Reject a record whose quote is not closed, or is closed by a stray one in a later row."""
        try:
            next(csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True))
        except csv.Error as error:
            raise self._build_quote_error(line_number) from error
        rows = [line.split(delimiter) for line in lines if line.strip()]
        if len(rows) > 1 and all(len(row) >= field_count and has_number(row) for row in rows):
            raise self._build_quote_error(line_number)

    def _build_quote_error(self, line_number: int) -> InputError:
        return InputError(
            f"The row at line {line_number} of {self.file} has an unclosed quote. Close or remove "
            'it, and write a quote inside a quoted value as "".'
        )


def _has_one_row_per_line(body: pa.Buffer, row_count: int) -> bool:
    # Arrow rejects a row that spans more than two blocks, so this slice contains the last line.
    tail = body[-min(len(body), 2 * BLOCK_BYTES) :].to_pybytes()
    last_line = tail[tail.rfind(b"\n", 0, -1) + 1 :]
    line_count = sum(part.count(b"\n") for part in iterate_slices(body))
    return line_count + (not tail.endswith(b"\n")) == row_count and last_line.count(b'"') % 2 == 0


def _drop_blank_rows(table: pa.Table) -> pa.Table:
    """Remove the rows that consist of delimiters and whitespace."""
    is_filled = np.zeros(len(table), bool)
    for column in table.columns:
        is_blank = pc.or_(pc.equal(pc.binary_length(column), 0), pc.utf8_is_space(column))
        is_filled |= ~is_blank.fill_null(True).to_numpy()
        if is_filled.all():
            return table
    return table.filter(is_filled)
