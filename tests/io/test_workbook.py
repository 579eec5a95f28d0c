"""Cells that a workbook does not store as plain values."""

import datetime
from contextlib import contextmanager

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

import balancing as bl


@contextmanager
def write_sheet(path):
    """Yield the second sheet of a workbook, with four rows in which column A, "x", is empty."""
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Notes").write_formula("A5", "=1+1", None, "")
        sheet = workbook.add_worksheet("Log")
        sheet.write_row(1, 0, ["x", "y", "action", "reward"])
        for row in range(2, 6):
            sheet.write_row(row, 1, [row, "ab"[row % 2], row % 3])
        yield workbook, sheet


def test_merged_ranges_apply_to_every_cell(tmp_path):
    with write_sheet(path := tmp_path / "log.xlsx") as (_, sheet):
        sheet.merge_range("A1:D1", "2026")
        sheet.merge_range("A3:A4", 7)
        sheet.merge_range("A5:B6", 9)
    assert bl.read_log(path, ["x", "y"]).contexts.to_dict("list") == {
        "x": [7, 7, 9, 9],
        "y": [2, 3, 9, 9],
    }


def test_record_that_spans_two_rows_is_read_once(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, cells in enumerate([["x", "action", "reward"], [1, "a", 0], [2, "b", 1]]):
            for column, cell in enumerate(cells):
                sheet.merge_range(2 * index, column, 2 * index + 1, column, cell)
    assert bl.read_log(path, "x").rewards.tolist() == [0, 1]


def test_merged_cells_of_opendocument_are_rejected(tmp_path):
    frame = pd.DataFrame({"x": [*"nnss"], "y": range(4), "action": [*"abab"], "reward": 1})
    frame.set_index(["x", "y"]).to_excel(path := tmp_path / "log.ods", engine="odf")
    assert len(bl.read_log(path, "y")) == 4
    with pytest.raises(bl.InputError, match=r"'x' has .* merged at row 3 .*\.xlsx"):
        bl.read_log(path, "x")


@pytest.mark.parametrize("values", [[""] * 4, [0] * 4, ["", 6, 8, 10]])
def test_formula_without_a_calculated_value_is_rejected(tmp_path, values):
    with write_sheet(path := tmp_path / "log.xlsx") as (_, sheet):
        for row, value in enumerate(values, 3):
            sheet.write_formula(f"A{row}", f"=2*B{row}", None, value)
    assert len(bl.read_log(path, "y")) == 4
    with pytest.raises(bl.InputError, match=r"'x' has a formula .* row 3 of sheet 'Log'"):
        bl.read_log(path, "x")


def test_cached_values_are_read_until_openpyxl_discards_them(tmp_path):
    with write_sheet(path := tmp_path / "log.xlsx") as (_, sheet):
        for row in range(3, 7):
            sheet.write_formula(f"A{row}", f"=B{row}-2", None, row - 3)
    assert bl.read_log(path, "x").contexts["x"].tolist() == [0, 1, 2, 3]
    openpyxl.load_workbook(path).save(path)
    with pytest.raises(bl.InputError, match="'x' has a formula"):
        bl.read_log(path, "x")


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#REF!"])
def test_error_cell_is_never_a_level(tmp_path, error):
    with write_sheet(path := tmp_path / "log.xlsx") as (_, sheet):
        sheet.write_column("A3", ["north", "south", "north"])
        sheet.write_formula("A6", "=B1", None, error)
    if error == "#N/A":
        assert bl.read_log(path, "x").contexts["x"].isna().tolist() == [False, False, False, True]
    else:
        with pytest.raises(bl.InputError, match=f"'x' has the error {error} at row 6"):
            bl.read_log(path, "x")


@pytest.mark.parametrize("number_format", ["[h]:mm", "mm:ss", "h:mm AM/PM"])
def test_duration_is_rejected_except_as_a_label(tmp_path, number_format):
    with write_sheet(path := tmp_path / "log.xlsx") as (workbook, sheet):
        durations = [datetime.timedelta(minutes=minutes) for minutes in (5, 10, 5, 10)]
        sheet.write_column("A3", durations, workbook.add_format({"num_format": number_format}))
    assert len(bl.read_log(path, "y", action="x").labels) == 2
    with pytest.raises(bl.InputError, match=r"'x' has the time or duration .* row 3"):
        bl.read_log(path, "x")
