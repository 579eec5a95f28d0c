"""Expansion of paths, directories, glob patterns and URLs to files, as Spark and Hive do it."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset
from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem

from balancing.errors import InputError, suggest_name
from balancing.io.storage import SourceFile

type PathInput = str | os.PathLike[str]

URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")
ARROW_SCHEMES = {"file", "s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "hf"}
WILDCARD = re.compile(r"[*?[]")
# Hidden entries, writers' markers and uncommitted output. "_key=value" is a partition directory.
IGNORED_NAME = re.compile(r"\..*|_[^=]*|~\$.*|.*(\._COPYING_|_\$folder\$)|Thumbs\.db|desktop\.ini")
IGNORED_SUFFIXES = {".crc", ".html", ".ipynb", ".md", ".npz", ".pdf", ".png", ".py"}
TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


@dataclass(frozen=True)
class _Location:
    """One entry of the `path` argument, as a `base` path and a glob `pattern` relative to it."""

    filesystem: FileSystem
    base: PurePosixPath
    pattern: str
    display_base: str

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def get_type(self, path: PurePosixPath | str) -> FileType:
        return self.filesystem.get_file_info(str(path)).type

    def matches_path(self, path: PurePosixPath) -> bool:
        """Return whether a file at `path` belongs to this directory or pattern."""
        if not path.is_relative_to(self.base) or path.suffix.lower() in IGNORED_SUFFIXES:
            return False
        relative = path.relative_to(self.base)
        if any(map(IGNORED_NAME.fullmatch, relative.parts)):
            return False
        candidates = [relative, *relative.parents[:-1]]
        return not self.pattern or any(each.full_match(self.pattern) for each in candidates)

    def list_directory(self, directory: PurePosixPath | str) -> list[str]:
        for name, table_format in TRANSACTION_LOGS.items():
            if self.get_type(f"{directory}/{name}") == FileType.Directory:
                raise InputError(
                    f"{directory} is a {table_format} table, whose files may contain deleted rows. "
                    "Export its current version as Parquet."
                )
        # Given a schema, Arrow lists the files without opening them, so they may have any format.
        return pyarrow.dataset.dataset(
            str(directory), pa.schema([]), filesystem=self.filesystem, ignore_prefixes=["."]
        ).files

    def list_candidates(self) -> list[str]:
        """Return a superset of the selected files."""
        if self.get_type(self.base) != FileType.Directory:
            return []
        if not self.pattern:
            return self.list_directory(self.base)
        if self.is_local:
            names = glob.glob(self.pattern, root_dir=self.base, recursive=True)
            entries = self.filesystem.get_file_info([str(self.base / name) for name in names])
        else:
            first_component = self.pattern.partition("/")[0]
            entries = self.filesystem.get_file_info(FileSelector(str(self.base)))
            entries = [e for e in entries if PurePosixPath(e.base_name).full_match(first_component)]
        paths = [entry.path for entry in entries if entry.is_file]
        for entry in entries:
            if entry.type == FileType.Directory and not IGNORED_NAME.fullmatch(entry.base_name):
                paths += self.list_directory(entry.path)
        return paths

    def build_file(self, path: PurePosixPath) -> SourceFile:
        """Describe `path`, with the partition directories below `base` or at the end of it."""
        relative = path.relative_to(self.base)
        directory = self.base if relative.parts else self.base.parent
        trailing = list(takewhile(lambda name: "=" in name, reversed(directory.parts)))
        partitions = [name for name in (*trailing[::-1], *relative.parent.parts) if "=" in name]
        display_name = os.path.join(self.display_base, *relative.parts)
        return SourceFile(self.filesystem, str(path), display_name, _parse_partitions(partitions))


def _parse_partitions(directory_names: list[str]) -> dict[str, str | None]:
    """Parse "key=value" names. The values stay text, so that "01" and "1" are not merged."""
    values: dict[str, str | None] = {}
    for name in directory_names:
        key = unquote(name.partition("=")[0])
        partitioning = pyarrow.dataset.HivePartitioning(pa.schema([(key, pa.string())]))
        values[key] = pyarrow.dataset.get_partition_keys(partitioning.parse(f"/{name}/")).get(key)
    return values


def _parse_location(entry: PathInput) -> _Location:
    text = os.fspath(entry)
    url = URL.match(text)
    # In a URL, "?" starts the filesystem's options.
    text, separator, query = text.partition("?") if url else (os.path.expanduser(text), "", "")
    components = text.split("/") if url else list(Path(text).parts)
    base_length = len(components)
    while any(map(WILDCARD.search, components[:base_length])):
        if not url and Path(*components[:base_length]).exists():  # such as "export [2]/"
            break
        base_length -= 1
    pattern = "/".join(filter(None, components[base_length:]))
    if not url:
        base = Path(*components[:base_length])
        absolute = base.resolve() if ".." in base.parts else base.absolute()
        display_base = str(base) if base.parts else ""
        return _Location(LocalFileSystem(), PurePosixPath(absolute), pattern, display_base)
    base_url = "/".join(components[:base_length])
    prefix = "" if url[1] in ARROW_SCHEMES or url[1].startswith("fsspec+") else "fsspec+"
    filesystem, path = FileSystem.from_uri(prefix + base_url + separator + query)
    return _Location(filesystem, PurePosixPath(path), pattern, base_url)


def _compute_natural_key(path: PurePosixPath) -> list[object]:
    """Return a sort key that puts "part2" before "part10"."""
    return [int(text) if i % 2 else text for i, text in enumerate(re.split("([0-9]+)", str(path)))]


def _expand_entry(entry: PathInput) -> tuple[list[SourceFile], bool]:
    location = _parse_location(entry)
    if not location.pattern and location.get_type(location.base) == FileType.File:
        return [location.build_file(location.base)], False
    paths = set(filter(location.matches_path, map(PurePosixPath, location.list_candidates())))
    if paths:
        return [location.build_file(p) for p in sorted(paths, key=_compute_natural_key)], True
    if not location.pattern and location.get_type(location.base) == FileType.Directory:
        raise InputError(f"There is no file in {entry}. Check the path.")
    siblings = Path(entry).parent.glob("*") if location.is_local else ()
    names = [each.name for each in siblings if each.is_file()]
    hint = suggest_name(Path(entry).name, names) if names else "Check the path."
    raise InputError(f"There is no file {entry}. {hint}")


def _remove_duplicates(files: list[SourceFile]) -> list[SourceFile]:
    """Keep one path to each file: that with the most partition keys, as "latest/" has none."""
    unique: dict[str, SourceFile] = {}
    for file in files:
        is_local = isinstance(file.filesystem, LocalFileSystem)
        key = os.path.realpath(file.path) if is_local else file.display_name
        if key not in unique or len(file.partition_values) > len(unique[key].partition_values):
            unique[key] = file
    return list(unique.values())


def find_files(path: PathInput | Sequence[PathInput]) -> tuple[list[SourceFile], bool]:
    """Find the files of a log.

    Parameters
    ----------
    path : path-like or sequence of path-like
        Files, directories, glob patterns or URLs.

    Returns
    -------
    files : list of SourceFile
        Each file once, in the order of `path`, and in natural sort order within one entry.
    is_dataset : bool
        Whether `path` is anything other than one file.

    Raises
    ------
    InputError
        If an entry selects no file, or its filesystem is unavailable.
    """
    entries = list(path) if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    if not entries or not all(isinstance(each, str | os.PathLike) and each for each in entries):
        raise InputError("path must name a file, a directory or a pattern. For a frame, use Log.")
    files, is_dataset = [], len(entries) > 1
    for entry in entries:
        try:
            entry_files, is_expanded = _expand_entry(entry)
        except InputError:
            raise
        except (OSError, ValueError, ImportError, pa.ArrowException) as error:
            raise InputError(f"{entry} cannot be opened: {error}. Check the path.") from error
        files += entry_files
        is_dataset |= is_expanded
    return _remove_duplicates(files), is_dataset


def reject_output_in_dataset(output_path: PathInput, entries: Sequence[PathInput]) -> None:
    """Raise `InputError` if `find_files(entries)` would select a new file at `output_path`."""
    output = Path(output_path).expanduser()
    for entry in entries:
        location = _parse_location(entry)
        if not location.is_local:
            continue
        base = Path(location.base).resolve()
        for path in (output.resolve(), output.parent.resolve() / output.name):
            if path.is_relative_to(base) and location.matches_path(
                location.base / path.relative_to(base)
            ):
                raise InputError(
                    f"{output_path} would be read as a part of the log {entry} in the next run. "
                    "Write it to another directory, or start its name with an underscore."
                )
