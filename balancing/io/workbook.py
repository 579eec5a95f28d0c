"""Excel and OpenDocument workbooks, read by calamine."""

import datetime
import io
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    CellErrorType,
    SheetTypeEnum,
)

from balancing.data.labels import to_python_scalar
from balancing.errors import InputError, format_names, suggest_name
from balancing.io.header import (
    MAX_HEADER_ROW,
    build_column_names,
    count_matches,
    select_header,
    validate_title_row,
)
from balancing.io.numbers import NumberFormat, find_decimal_marks, format_float
from balancing.io.reader import TableReader
from balancing.io.workbook_xml import find_uncalculated_cells, has_member, has_row_spans

SAMPLE_ROWS = 100


class Worksheet(NamedTuple):
    """The table on one sheet."""

    title: str
    names: list[str]
    title_rows: list[list[Any]]  # the rows above the header
    rows: dict[int, list[Any]]  # the rows that are not blank, by their number in the sheet


def _format_cell(cell: Any) -> str:
    return cell.value if isinstance(cell, CellError) else str(to_python_scalar(cell))


class WorkbookReader(TableReader):
    """Reads `options.sheet`, or by default the only sheet that has the requested columns."""

    @cached_property
    def _content(self) -> bytes:
        return self.file.read_bytes()

    @cached_property
    def _is_opendocument(self) -> bool:
        return has_member(self._content, "content.xml")

    def _read_sheets(self) -> list[CalamineSheet]:
        requested = self.options.sheet
        with self.file.convert_errors(CalamineError):
            workbook = CalamineWorkbook.from_filelike(io.BytesIO(self._content))
            titles = [s.name for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            if requested is not None and requested not in titles:
                hint = suggest_name(requested, titles)
                raise InputError(f"{self.file} has no sheet {requested!r}. {hint}")
            return [
                workbook.get_sheet_by_name(title, load_merged_cells=not self._is_opendocument)
                for title in (titles if requested is None else [requested])
            ]

    def _find_table(self, sheet: CalamineSheet) -> Worksheet:
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        head = [list(map(_format_cell, row)) for row in rows[:MAX_HEADER_ROW]]
        candidates = zip(head, range(len(head)), strict=True)
        header, index = select_header(candidates, self.options.header_patterns)
        filled_rows = {
            number: row
            for number, row in enumerate(rows[index + 1 :], index + 2)
            if any(not isinstance(cell, str) or cell.strip() for cell in row)
        }
        # Only the first cell of a merged range stores its value.
        merged_ranges = [] if self._is_opendocument else sheet.merged_cell_ranges
        for (top, left), (bottom, right) in merged_ranges:
            if top > index:
                columns = range(left, min(right + 1, len(header)))
                for row, column in product(rows[top : bottom + 1], columns):
                    row[column] = rows[top][left]
        return Worksheet(sheet.name, build_column_names(header), head[:index], filled_rows)

    @cached_property
    def _sheet(self) -> Worksheet:
        sheets = [self._find_table(sheet) for sheet in self._read_sheets() if sheet.height]
        if not sheets:
            return Worksheet("", [], [], {})
        counts = [count_matches(sheet.names, self.options.header_patterns) for sheet in sheets]
        best = [sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts)]
        sheet, *others = [each for each in best if each.rows] or best
        if max(counts) < len(self.options.header_patterns) and not self.file.partition_values:
            return sheet  # `read_log` reports the missing column
        if others:
            titles = format_names(each.title for each in (sheet, *others))
            raise InputError(
                f"{self.file} has the requested columns on several sheets ({titles}). "
                "Select one with --sheet."
            )
        for number, cells in enumerate(sheet.title_rows, 1):
            validate_title_row(cells, sheet.names, f"row {number} of {self.file}")
        return sheet

    @property
    def stored_names(self) -> list[str]:
        return self._sheet.names

    @property
    def is_empty(self) -> bool:
        is_header = count_matches(self.stored_names, self.options.header_patterns) > 0
        return not self.stored_names or (is_header and not self.row_count)

    @property
    def row_count(self) -> int:
        return len(self._sheet.rows)

    @cached_property
    def number_format(self) -> NumberFormat:
        sample = list(self._sheet.rows.values())[:SAMPLE_ROWS]
        texts = (cell for row in sample for cell in row if isinstance(cell, str))
        return NumberFormat(find_decimal_marks(texts))

    def format_location(self, row: int) -> str:
        return f"row {list(self._sheet.rows)[row]} of sheet {self._sheet.title!r} in {self.file}"

    def load_columns(self, names: list[str], as_labels: bool) -> list[pa.ChunkedArray]:
        return [self._load_column(self.stored_names.index(name), as_labels) for name in names]

    @cached_property
    def _uncalculated_cells(self) -> dict[int, int]:
        with self.file.convert_errors(KeyError, SyntaxError, ValueError):
            first_row = len(self._sheet.title_rows) + 2
            return find_uncalculated_cells(self._content, self._sheet.title, first_row)

    def _validate_column(self, index: int, cells: list[Any], as_labels: bool) -> None:
        """Reject the cells that would otherwise be read as missing values or as levels."""

        def build_error(content: str, number: int, remedy: str) -> InputError:
            return InputError(
                f"The column {self.stored_names[index]!r} has {content} at row {number} of sheet "
                f"{self._sheet.title!r} in {self.file}. {remedy}"
            )

        if number := self._uncalculated_cells.get(index):
            remedy = "Recalculate and save the workbook in a spreadsheet program, or write values."
            raise build_error("a formula without a calculated value", number, remedy)
        if self._is_opendocument and "" in cells and has_row_spans(self._content):
            number = list(self._sheet.rows)[cells.index("")]
            remedy = "Merged cells are not read from .ods files. Save it as .xlsx."
            raise build_error("an empty cell that may be merged", number, remedy)
        for number, cell in zip(self._sheet.rows, cells, strict=True):
            if isinstance(cell, CellError) and cell.type != CellErrorType.NA:
                raise build_error(f"the error {cell.value}", number, "Correct or clear that cell.")
            if isinstance(cell, datetime.time | datetime.timedelta) and not as_labels:
                remedy = "Format the column as a number, which is in days."
                raise build_error(f"the time or duration {cell}", number, remedy)

    def _load_column(self, index: int, as_labels: bool) -> pa.ChunkedArray:
        cells = [row[index] for row in self._sheet.rows.values()]
        self._validate_column(index, cells, as_labels)
        cells = ["" if isinstance(cell, CellError) else cell for cell in cells]  # #N/A is missing
        if not as_labels and all(isinstance(cell, int | float) or cell == "" for cell in cells):
            return pa.chunked_array([[None if c == "" else float(c) for c in cells]], pa.float64())
        texts = [
            format_float(_format_cell(cell))
            if isinstance(cell, float) and not as_labels
            else _format_cell(cell)
            for cell in cells
        ]
        return pa.chunked_array([texts], pa.string())
