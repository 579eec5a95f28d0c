"""What calamine does not report: formulas in .xlsx files, and merged cells in .ods files."""

import io
import re
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

FORMULA_TAG = re.compile(rb"[<:]f[ />]")
ROW_SPAN = re.compile(rb'number-rows-spanned="(?!1")')
CELL_REFERENCE = re.compile(r"([A-Z]+)([0-9]+)")


def has_member(content: bytes, name: str) -> bool:
    """Return whether `content` is a ZIP archive with the member `name`."""
    return is_zipfile(stream := io.BytesIO(content)) and name in ZipFile(stream).namelist()


def has_row_spans(content: bytes) -> bool:
    """Return whether an OpenDocument workbook has a cell that is merged across rows."""
    with ZipFile(io.BytesIO(content)) as archive:
        return ROW_SPAN.search(archive.read("content.xml")) is not None


def _read_sheet(archive: ZipFile, workbook: ElementTree.Element, title: str) -> bytes:
    (sheet,) = (each for each in workbook.iterfind("{*}sheets/*") if each.get("name") == title)
    (identifier,) = (value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    (target,) = (each.attrib["Target"] for each in relationships if each.get("Id") == identifier)
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def find_uncalculated_cells(content: bytes, title: str, first_row: int) -> dict[int, int]:
    """Map each column's index to the number of a row whose formula was never calculated.

    Libraries that write formulas do not calculate them. openpyxl stores no value. XlsxWriter
    stores 0 by default, and requests a recalculation when the workbook is opened.
    """
    if not has_member(content, "xl/workbook.xml"):
        return {}
    with ZipFile(io.BytesIO(content)) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        sheet = _read_sheet(archive, workbook, title)
    if not FORMULA_TAG.search(sheet):
        return {}
    first_rows: dict[int, dict[str | None, int]] = {}  # by column and by cached value
    for _, element in ElementTree.iterparse(io.BytesIO(sheet)):
        reference = CELL_REFERENCE.fullmatch(element.get("r", ""))
        if reference and element.find("{*}f") is not None and int(reference[2]) >= first_row:
            column = sum(26**i * (ord(c) - 64) for i, c in enumerate(reversed(reference[1]))) - 1
            is_text = element.get("t") in ("str", "inlineStr")  # a result may be the empty text
            value = "" if is_text else element.findtext("{*}v") or None
            first_rows.setdefault(column, {}).setdefault(value, int(reference[2]))
        elif element.tag.endswith("}row"):
            element.clear()
    is_stale = any(e.get("fullCalcOnLoad") in ("1", "true") for e in workbook.iterfind("{*}calcPr"))
    return {
        column: rows.get(None) or rows["0"]
        for column, rows in first_rows.items()
        if None in rows or (is_stale and list(rows) == ["0"])
    }
