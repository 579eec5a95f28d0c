"""The bytes and the text of one file, on any of Arrow's filesystems."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, filterfalse, islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

import chardet
import pyarrow as pa
import pyarrow.fs

from balancing.errors import BalancingError, InputError, format_names, raise_from_library

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
HEAD_BYTES = 2**16
SCAN_BYTES = 2**17  # a slice of this size stays in the CPU cache
SAMPLE_SLICES = 4
# On a few accented letters, chardet's ranking is noise, and Windows-1252 is the most common.
MIN_CONFIDENCE, MIN_UNREPORTED_CONFIDENCE = 0.015, 0.1
FIELD = re.compile(rb".[^,;\t\n]*", re.DOTALL)  # the leading delimiter keeps UTF-16 aligned
LINE_END = re.compile(rb"[\r\n]")
PRINTABLE_ASCII = re.compile(rb"[\t-\r -~]*")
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
        The absolute path in `filesystem`, which may contain credentials.
    display_name : str
        The path, or the URL without its credentials.
    partition_values : mapping of str to str or None
        The keys and values of its Hive partition directories.
    has_credentials : bool
        Whether the URL has user info or a query.
    """

    filesystem: pyarrow.fs.FileSystem = field(repr=False)
    path: str = field(repr=False)
    display_name: str
    partition_values: Mapping[str, str | None] = field(default_factory=dict)
    has_credentials: bool = False

    def __str__(self) -> str:
        return self.display_name

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pyarrow.fs.LocalFileSystem)

    @property
    def public_path(self) -> Path | str:
        """The absolute path of a local file, or else the URL without its credentials."""
        return Path(self.path) if self.is_local else self.display_name

    @contextmanager
    def convert_errors(self, *other_errors: type[Exception]) -> Iterator[None]:
        """Raise `InputError` for any of `READ_ERRORS` or `other_errors` in the `with` block."""
        # Each of fsspec's filesystems raises the exceptions of its own client library.
        error_types = (*READ_ERRORS, *other_errors) if self.is_local else (Exception,)
        try:
            yield
        except BalancingError, MemoryError:
            raise
        except UnicodeError as error:
            raise InputError(
                f"{self} cannot be decoded ({error}). Pass its encoding with --encoding."
            ) from error
        except error_types as error:
            remedy = "If it is truncated or corrupt, export it again."
            raise_from_library(f"{self} cannot be read", error, remedy, self.has_credentials)

    def open_raw(self) -> pa.NativeFile:
        """Open the file for random access, without decompressing it."""
        return self.filesystem.open_input_file(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content. Read errors in the `with` block become `InputError`."""
        suffix = PurePosixPath(self.display_name).suffix.lower()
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
        path = PurePosixPath(self.display_name.lower())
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
        with self.open() as stream:
            if self.is_local and isinstance(stream, pa.NativeFile):  # not compressed
                with pa.memory_map(self.path) as mapped:
                    return mapped.read_buffer()
            return copy_to_arrow(stream.read())

    def _detect_encoding(self, content: pa.Buffer | bytes) -> str:
        sample = _sample_encoded_fields(content)
        era = chardet.EncodingEra.MODERN_WEB
        detected = chardet.detect(sample, encoding_era=era, prefer_superset=True)
        if detected["encoding"] is None:
            raise InputError(
                f"{self} is binary, not text. Pass a CSV, JSON Lines, Parquet or Excel file with "
                "the usual suffix, or its encoding with --encoding."
            )
        encoding = detected["encoding"] if detected["confidence"] > MIN_CONFIDENCE else "cp1252"
        texts = {each: sample.decode(each, "replace") for each in (detected["encoding"], "cp1252")}
        if detected["confidence"] < MIN_UNREPORTED_CONFIDENCE and len(set(texts.values())) > 1:
            warnings.warn(
                f"The encoding of {self} is ambiguous. It is decoded as {encoding}, which gives "
                f"{texts[encoding].strip(',;')[:40]!r}. If that is wrong, pass --encoding.",
                stacklevel=1,
            )
        return encoding

    def read_utf8(self, encoding: str | None) -> pa.Buffer:
        """Return the content as UTF-8 without a byte-order mark. None detects the `encoding`."""
        content = self.read_buffer()
        codec = codecs.lookup(encoding or self._detect_encoding(content)).name
        with self.convert_errors():
            if codec != "utf-8" or not _is_valid_utf8(content):
                content = copy_to_arrow(str(content, codec).encode())
        return content[3:] if content[:3].to_pybytes() == codecs.BOM_UTF8 else content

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


def _sample_encoded_fields(content: pa.Buffer | bytes) -> bytes:
    """Return the distinct fields whose text depends on the encoding.

    chardet scores only the first 16 KB of its input, which in a log may be all digits.
    """
    slices = iterate_slices(content)
    selected = chain(islice(slices, 1), filterfalse(bytes.isascii, slices))
    fields = dict.fromkeys(FIELD.findall(b"".join(islice(selected, SAMPLE_SLICES))))
    return b"".join(filterfalse(PRINTABLE_ASCII.fullmatch, fields))


def _is_valid_utf8(content: pa.Buffer) -> bool:
    """Validate `content` as one Arrow string, which unlike `str` needs no copy."""
    offsets = pa.array([0, len(content)]).buffers()[1]
    try:
        pa.LargeStringArray.from_buffers(1, offsets, content).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def copy_to_arrow(content: bytes) -> pa.Buffer:
    """Copy `content` to memory that Arrow owns.

    Arrow's threads can outlive a failed read. Releasing a Python object there requires the GIL,
    which deadlocks or aborts an interpreter that is exiting.
    """
    buffer = pa.allocate_buffer(len(content))
    pa.FixedSizeBufferWriter(buffer).write(content)
    return buffer


def iterate_slices(content: pa.Buffer | bytes) -> Iterator[bytes]:
    """Iterate over `content` in slices of whole lines, to scan it without a full copy."""
    view, start = memoryview(content), 0
    while start < len(view):
        stop = match.end() if (match := LINE_END.search(view, start + SCAN_BYTES)) else len(view)
        yield view[start:stop].tobytes()
        start = stop


def iterate_lines(content: pa.Buffer) -> Iterator[str]:
    """Iterate over the lines of UTF-8 `content`, each with its LF, CRLF or CR terminator."""
    return io.TextIOWrapper(pa.BufferReader(content), encoding="utf-8", newline="")
