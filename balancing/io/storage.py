"""The bytes and the text of one file, on any of Arrow's filesystems."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from compression import zstd
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.fs

from balancing.errors import InputError, format_names

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
# Without this restriction, short Windows-1252 files are detected as other single-byte encodings.
DETECTED_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
HEAD_BYTES = 2**16
SCAN_BYTES = 2**17  # a slice of this size stays in the CPU cache
READ_ERRORS = (
    *(OSError, EOFError, pa.ArrowException),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError),
    RuntimeError,  # a ZIP member that is encrypted or has an unsupported compression method
)


@dataclass(frozen=True)
class SourceFile:
    """One file of a log.

    Attributes
    ----------
    filesystem : pyarrow.fs.FileSystem
    path : str
        The absolute path in `filesystem`.
    display_name : str
        The path or URL in error messages.
    partition_values : mapping of str to str or None
        The keys and values of its Hive partition directories.
    """

    filesystem: pyarrow.fs.FileSystem
    path: str
    display_name: str
    partition_values: Mapping[str, str | None] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.display_name

    @contextmanager
    def convert_errors(self, *other_errors: type[Exception]) -> Iterator[None]:
        """Raise `InputError` for any of `READ_ERRORS` or `other_errors` in the `with` block."""
        error_types: tuple[type[Exception], ...] = (*READ_ERRORS, *other_errors)
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self} cannot be decoded ({error}). Pass its encoding with --encoding."
            ) from error
        except error_types as error:
            cause = str(error).partition("\n")[0][:300].rstrip(".")
            raise InputError(
                f"{self} cannot be read: {cause}. If it is truncated or corrupt, export it again."
            ) from error

    def open_raw(self) -> pa.NativeFile:
        """Open the file for random access, without decompressing it."""
        return self.filesystem.open_input_file(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content. Read errors in the `with` block become `InputError`."""
        suffix = PurePosixPath(self.path).suffix.lower()
        with self.convert_errors(), self.open_raw() as raw:
            if suffix == ".zip":
                with zipfile.ZipFile(raw) as archive, archive.open(self._find_member(archive)) as f:
                    yield f
            elif suffix in DECOMPRESSORS:
                with DECOMPRESSORS[suffix](raw) as decompressed:
                    yield decompressed
            else:
                yield raw

    def _find_member(self, archive: zipfile.ZipFile) -> str:
        """Return the only member, ignoring directories and the metadata that macOS adds."""
        members = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")
        ]
        if len(members) != 1:
            raise InputError(
                f"{self} contains {len(members)} files ({format_names(members, 3)}), not 1. "
                "Extract it, and pass the log's files."
            )
        return members[0]

    def find_content_suffix(self) -> str:
        """Return the lowercase suffix of the decompressed content: ".csv" for "log.csv.gz"."""
        path = PurePosixPath(self.path.lower())
        if path.suffix == ".zip":
            with self.convert_errors(), self.open_raw() as raw, zipfile.ZipFile(raw) as archive:
                return PurePosixPath(self._find_member(archive).lower()).suffix
        return path.with_suffix("").suffix if path.suffix in DECOMPRESSORS else path.suffix

    def read_bytes(self, max_bytes: int | None = None) -> bytes:
        """Return the decompressed content, or its first `max_bytes`."""
        with self.open() as stream:
            return stream.read() if max_bytes is None else stream.read(max_bytes)

    def read_buffer(self) -> pa.Buffer:
        """Return the decompressed content in memory that Arrow owns. See `copy_to_arrow`."""
        is_compressed = PurePosixPath(self.path).suffix.lower() in (".zip", *DECOMPRESSORS)
        if isinstance(self.filesystem, pyarrow.fs.LocalFileSystem) and not is_compressed:
            # Not every filesystem supports memory mapping.
            with suppress(OSError), pa.memory_map(self.path) as mapped:
                return mapped.read_buffer()
        return copy_to_arrow(self.read_bytes())

    def _detect_encoding(self, content: bytes) -> str:
        detected = chardet.detect(
            content, max_bytes=len(content) + 1, include_encodings=DETECTED_ENCODINGS
        )
        if detected["encoding"] is None:
            raise InputError(
                f"{self} is binary ({detected['mime_type']}), not text. Pass a CSV, JSON Lines, "
                "Parquet or Excel file with the usual suffix, or its encoding with --encoding."
            )
        return detected["encoding"]

    def read_utf8(self, encoding: str | None) -> pa.Buffer:
        """Return the content as UTF-8 without a byte-order mark. None detects the `encoding`."""
        buffer = self.read_buffer()
        if encoding is None and _is_ascii_text(buffer):
            return buffer  # ASCII is already UTF-8
        content = buffer.to_pybytes()
        with self.convert_errors():
            text = content.decode(encoding or self._detect_encoding(content))
            return copy_to_arrow(text.removeprefix("\ufeff").encode())

    def read_first_lines(self, encoding: str | None, line_count: int) -> list[str]:
        """Return at least `line_count` lines if they exist, without reading the whole file."""
        max_bytes = HEAD_BYTES
        while True:
            head = self.read_bytes(max_bytes)
            # The last character may be incomplete. `read_utf8` reports real decoding errors.
            text = head.decode(encoding or self._detect_encoding(head), errors="replace")
            lines = io.StringIO(text.removeprefix("\ufeff"), newline="").readlines()
            if len(head) < max_bytes:
                return lines
            if len(lines) > line_count:
                return lines[:-1]
            max_bytes *= 8


def _is_ascii_text(content: pa.Buffer) -> bool:
    """Return whether `content` is ASCII, without the null bytes of UTF-16 at its start."""
    codes = np.frombuffer(content, np.uint8)
    return bool(codes[:HEAD_BYTES].all() and codes.max(initial=0) < 128)


def copy_to_arrow(content: bytes) -> pa.Buffer:
    """Copy `content` to memory that Arrow owns.

    Arrow's threads can outlive a failed read. Releasing a Python object there requires the GIL,
    which deadlocks or aborts an interpreter that is exiting.
    """
    buffer = pa.allocate_buffer(len(content))
    pa.FixedSizeBufferWriter(buffer).write(content)
    return buffer


def iterate_slices(content: pa.Buffer) -> Iterator[bytes]:
    """Iterate over `content` in slices, to use the methods of `bytes` without a full copy."""
    view = memoryview(content)
    return (view[start : start + SCAN_BYTES].tobytes() for start in range(0, len(view), SCAN_BYTES))


def iterate_lines(content: pa.Buffer) -> Iterator[str]:
    """Iterate over the lines of UTF-8 `content`, each with its LF, CRLF or CR terminator."""
    return io.TextIOWrapper(pa.BufferReader(content), encoding="utf-8", newline="")
