"""Expansion of paths, directories, glob patterns and URLs to files, as Spark and Hive do it."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset
from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem

from balancing.errors import (
    URL_USER_INFO,
    InputError,
    raise_from_library,
    redact_urls,
    suggest_name,
)
from balancing.io.managed_tables import reject_managed_tables
from balancing.io.storage import SourceFile

type PathInput = str | os.PathLike[str]

USER_INFO = URL_USER_INFO.replace(r"\s", "")  # unlike in a message, a space does not end the URL
URL = re.compile(rf"([a-zA-Z][a-zA-Z0-9+.-]+)://({USER_INFO})([^?]*)(.*)", re.DOTALL)
ARROW_SCHEMES = {"file", "s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "hf"}
WILDCARD = re.compile(r"[*?[]")
# Hidden entries, writers' markers and uncommitted output. "_key=value" is a partition directory.
IGNORED_NAME = re.compile(r"\..*|_[^=]*|~\$.*|.*(\._COPYING_|_\$folder\$)|Thumbs\.db|desktop\.ini")
IGNORED_SUFFIXES = {".crc", ".html", ".ipynb", ".md", ".npz", ".pdf", ".png", ".py"}


@dataclass(frozen=True)
class _Location:
    """One entry of the `path` argument, as a `base` path and a glob `pattern` relative to it.

    A filesystem such as HTTP has whole URLs as paths. Their `scheme` and `query` are kept outside
    `base`, which would lose the double slash.
    """

    filesystem: FileSystem = field(repr=False)
    base: PurePosixPath = field(repr=False)
    pattern: str
    display_base: str
    scheme: str = ""
    query: str = field(default="", repr=False)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def format_path(self, path: PurePosixPath) -> str:
        return f"{self.scheme}{path}{self.query if path == self.base else ''}"

    def get_type(self, path: PurePosixPath) -> FileType:
        return self.filesystem.get_file_info(self.format_path(path)).type

    def matches_path(self, path: PurePosixPath) -> bool:
        """Return whether a file at `path` belongs to this directory or pattern."""
        if not path.is_relative_to(self.base) or path.suffix.lower() in IGNORED_SUFFIXES:
            return False
        relative = path.relative_to(self.base)
        if any(map(IGNORED_NAME.fullmatch, relative.parts)):
            return False
        candidates = [relative, *relative.parents[:-1]]
        return not self.pattern or any(each.full_match(self.pattern) for each in candidates)

    def list_directory(self, directory: str) -> list[str]:
        # Given a schema, Arrow lists the files without opening them, so they may have any format.
        return pyarrow.dataset.dataset(
            directory, pa.schema([]), filesystem=self.filesystem, ignore_prefixes=["."]
        ).files

    def list_candidates(self) -> list[str]:
        """Return a superset of the selected files."""
        if self.get_type(self.base) != FileType.Directory:
            return []
        if not self.pattern:
            return self.list_directory(self.format_path(self.base))
        if self.is_local:
            names = glob.glob(self.pattern, root_dir=self.base, recursive=True)
            entries = self.filesystem.get_file_info([str(self.base / name) for name in names])
        else:
            first_component = self.pattern.partition("/")[0]
            entries = self.filesystem.get_file_info(FileSelector(self.format_path(self.base)))
            entries = [e for e in entries if PurePosixPath(e.base_name).full_match(first_component)]
        paths = [entry.path for entry in entries if entry.is_file]
        for entry in entries:
            if entry.type == FileType.Directory and not IGNORED_NAME.fullmatch(entry.base_name):
                paths += self.list_directory(entry.path)
        return paths

    def build_file(self, path: PurePosixPath, has_credentials: bool) -> SourceFile:
        """Describe `path`, with the partition directories below `base` or at the end of it."""
        relative = path.relative_to(self.base)
        base = self.base if self.is_local else PurePosixPath(self.display_base)
        directory = base if relative.parts else base.parent
        trailing = list(takewhile(lambda name: "=" in name, reversed(directory.parts)))
        partitions = [name for name in (*trailing[::-1], *relative.parent.parts) if "=" in name]
        return SourceFile(
            self.filesystem,
            self.format_path(path),
            os.path.join(self.display_base, *relative.parts),
            _parse_partitions(partitions),
            has_credentials,
        )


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
    # In a URL, "?" starts the query, and the user info has no wildcards.
    components = url[3].split("/") if url else list(Path(os.path.expanduser(text)).parts)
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
    scheme, user_info, _, query = url.groups()
    base_text = "/".join(components[:base_length])
    prefix = "" if scheme in ARROW_SCHEMES or scheme.startswith("fsspec+") else "fsspec+"
    filesystem, path = FileSystem.from_uri(f"{prefix}{scheme}://{user_info}{base_text}{query}")
    query = query if path.endswith(query) else ""
    path_scheme = f"{kept[1]}://" if (kept := URL.match(path)) else ""
    base_path = PurePosixPath(path.removeprefix(path_scheme).removesuffix(query))
    display_base = redact_urls(f"{scheme}://{base_text}")
    return _Location(filesystem, base_path, pattern, display_base, path_scheme, query)


def _compute_natural_key(path: PurePosixPath) -> list[object]:
    """Return a sort key that puts "part2" before "part10"."""
    return [int(text) if i % 2 else text for i, text in enumerate(re.split("([0-9]+)", str(path)))]


def _expand_entry(entry: PathInput, has_credentials: bool) -> tuple[list[SourceFile], bool]:
    location = _parse_location(entry)
    if not location.pattern and location.get_type(location.base) == FileType.File:
        paths = {location.base}
    else:
        candidates = (each.removeprefix(location.scheme) for each in location.list_candidates())
        paths = set(filter(location.matches_path, map(PurePosixPath, candidates)))
    if paths:
        ordered = sorted(paths, key=_compute_natural_key)
        files = [location.build_file(path, has_credentials) for path in ordered]
        if not location.scheme.startswith("http"):  # HTTP has no directories to inspect
            reject_managed_tables(files)
        return files, location.base not in paths
    name = _format_entry(entry)
    if not location.pattern and location.get_type(location.base) == FileType.Directory:
        raise InputError(f"There is no file in {name}. Check the path.")
    siblings = Path(entry).parent.glob("*") if location.is_local else ()
    names = [each.name for each in siblings if each.is_file()]
    hint = suggest_name(Path(entry).name, names) if names else "Check the path."
    raise InputError(f"There is no file {name}. {hint}")


def _format_entry(entry: PathInput) -> str:
    """Return `entry` without credentials, even if its query has spaces."""
    url = URL.match(os.fspath(entry))
    return redact_urls(f"{url[1]}://{url[3]}" if url else os.fspath(entry))


def _remove_duplicates(files: list[SourceFile]) -> list[SourceFile]:
    """Keep one path to each file: that with the most partition keys, as "latest/" has none."""
    unique: dict[object, SourceFile] = {}
    for file in files:
        key = os.path.realpath(file.path) if file.is_local else (file.display_name, file.path)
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
        If an entry selects no file, is in a table such as Delta Lake's, or its filesystem is
        unavailable.
    """
    entries = list(path) if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    if not entries or not all(isinstance(each, str | os.PathLike) and each for each in entries):
        raise InputError("path must name a file, a directory or a pattern. For a frame, use Log.")
    files, is_dataset = [], len(entries) > 1
    for entry in entries:
        name = _format_entry(entry)
        has_credentials = name != os.fspath(entry)
        try:
            entry_files, is_expanded = _expand_entry(entry, has_credentials)
        except InputError:
            raise
        except Exception as error:  # each of fsspec's filesystems has its own exception types
            remedy = "Check the path."
            raise_from_library(f"{name} cannot be opened", error, remedy, has_credentials)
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
