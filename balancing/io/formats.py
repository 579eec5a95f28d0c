"""The table of file formats, and the selection of a file's reader."""

from balancing.errors import InputError
from balancing.io import parquet
from balancing.io.delimited import DelimitedReader
from balancing.io.json_lines import JsonLinesReader
from balancing.io.reader import ReadOptions, TableReader
from balancing.io.storage import SourceFile
from balancing.io.workbook import WorkbookReader

READERS: dict[str, type[TableReader]] = {
    "csv": DelimitedReader,
    "jsonl": JsonLinesReader,
    "parquet": parquet.ParquetReader,
    "workbook": WorkbookReader,
}
FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys(parquet.SUFFIXES, "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
}


def detect_format(file: SourceFile) -> str:
    """Return a key of `READERS`, by the suffix or else by the first bytes."""
    if parquet.has_magic_bytes(file):  # includes "log.parquet.gz", whose pages are compressed
        return "parquet"
    head = file.read_bytes(64)
    if not head:
        return "csv"  # a part without rows, whatever its suffix is
    default = "jsonl" if head.lstrip().startswith(b"{") else "csv"
    return FORMATS_BY_SUFFIX.get(file.find_content_suffix(), default)


def open_reader(file: SourceFile, options: ReadOptions) -> TableReader:
    """Return the reader of the format of `file`."""
    file_format = detect_format(file)
    if options.sheet is not None and file_format != "workbook":
        raise InputError(f"sheet is {options.sheet!r}, but {file} is not a workbook. Omit sheet.")
    return READERS[file_format](file, options)
