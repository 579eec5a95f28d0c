"""Detection of tables whose own metadata, not their directory, lists their current files."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from pyarrow.fs import FileSelector, FileSystem, FileType

from balancing.errors import InputError
from balancing.io.storage import SourceFile

# By the name of the metadata directory: the kind of table, and a way to read its current rows.
TABLE_FORMATS = {
    "_delta_log": ("a Delta Lake table", "deltalake.DeltaTable"),
    ".hoodie": ("a Hudi table", "Spark"),
    "_spark_metadata": ("the output of a Spark stream", "Spark"),
    "metadata": ("an Iceberg table", "PyIceberg"),
}
ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?")


def _is_metadata_directory(filesystem: FileSystem, directory: str, name: str) -> bool:
    path = f"{directory}/{name}"
    with suppress(OSError):  # credentials need not give access to the parent directories
        if filesystem.get_file_info(path).type == FileType.Directory:
            return name != "metadata" or any(
                ICEBERG_METADATA.fullmatch(entry.base_name)
                for entry in filesystem.get_file_info(FileSelector(path))
            )
    return False


def reject_managed_tables(files: Sequence[SourceFile]) -> None:
    """Raise `InputError` if a directory above any of `files` is the root of such a table."""
    inspected: set[str] = set()
    for file in files:
        paths = [file.path, os.path.realpath(file.path)] if file.is_local else [file.path]
        for directory in (path.replace(os.sep, "/") for path in paths):
            while (directory := directory.rpartition("/")[0]) and directory not in inspected:
                inspected.add(directory)
                for name, (kind, library) in TABLE_FORMATS.items():
                    if _is_metadata_directory(file.filesystem, directory, name):
                        raise InputError(
                            f"{file} is in {kind} (see its {name} directory), whose files may "
                            f"have removed or uncommitted rows. Read it with {library}, and "
                            "export it as Parquet to a directory outside the table."
                        )
