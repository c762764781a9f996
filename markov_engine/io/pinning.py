"""Pinning the input of a batch job, so that every pass reads the same bytes or fails.

A local text file may grow, and only its pinned prefix is read. Any other change is an error.
"""

import hashlib
import heapq
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa
from pyarrow import fs

from markov_engine.errors import InputError, naming
from markov_engine.io.listing import File
from markov_engine.io.storage import locate, open_file
from markov_engine.io.text import MAX_ROW_BYTES
from markov_engine.threads import in_threads

# A checksum of every byte would make the driver read the whole input before any worker starts.
_SAMPLE_BLOCK_COUNT = 64
_SAMPLE_BLOCK_BYTES = 4096
# How long an unterminated last line must stay unchanged to count as complete.
_LINE_TIMEOUT_SECONDS = 0.1
_MAX_RECENT_FILES = 64
_OBJECT_VERSION_KEYS = ("ETag", "generation")  # of S3, and of Cloud Storage
_ADVICE = "run the job again, or read a copy that doesn't change"


def pin_files(files: Sequence[File]) -> list[File]:
    """Return the files with the size and checksum that `verify_unchanged` requires."""
    return list(in_threads(_pin_file, files, None))


@contextmanager
def verify_unchanged(file: File) -> Iterator[None]:
    """Raise `InputError` if a pinned file changes before or during the block that reads it.

    The change replaces any error from the block, since it is the likely cause.
    """
    _verify_file(file)
    try:
        yield
    except Exception:
        _verify_file(file)
        raise
    _verify_file(file)


@dataclass(frozen=True)
class PinnedListing:
    """A bounded description of pinned files, for a worker that lists the input again."""

    recent_files: tuple[File, ...]  # the last modified, which are those that may be growing
    digest: str

    @classmethod
    def from_files(cls, files: Sequence[File]) -> PinnedListing:
        recent_files = heapq.nlargest(_MAX_RECENT_FILES, files, key=lambda file: file.modified)
        return cls(tuple(recent_files), _digest_listing(files))

    def restore_files(self, listed_files: Sequence[File]) -> list[File]:
        """Return the originally pinned files from a new listing, without any created since."""
        recent_by_path = {file.path: file for file in self.recent_files}
        last_modified = self.recent_files[0].modified

        def restore_file(file: File) -> File:
            if file.path in recent_by_path:
                return replace(recent_by_path[file.path], label=file.label)
            return _pin_file(file)

        known_files = [
            file
            for file in listed_files
            if file.path in recent_by_path or file.modified <= last_modified
        ]
        files = list(in_threads(restore_file, known_files, None))
        if _digest_listing(files) != self.digest:
            raise InputError(
                f"input files were added, removed or modified after the job listed them; {_ADVICE}"
            )
        return files


def _digest_listing(files: Sequence[File]) -> str:
    entries = [(file.path, file.size, file.modified, file.checksum) for file in files]
    return hashlib.sha256(repr(entries).encode()).hexdigest()


def _pin_file(file: File) -> File:
    filesystem, path = locate(file.path)
    with naming(file.label):
        if not isinstance(filesystem, fs.LocalFileSystem):
            return replace(file, checksum=_fetch_object_version(file))
        with pa.OSFile(path) as stream:
            status = os.fstat(stream.fileno())
            if status.st_size < file.size:
                raise _make_change_error("truncated or replaced")
            file = replace(file, size=status.st_size, modified=status.st_mtime_ns)
            if file.format != "parquet":
                size = _find_complete_size(file, stream)
                file = replace(file, size=size, limit=size)
            return replace(file, checksum=_sample_checksum(stream, file.size))


def _find_complete_size(file: File, stream: pa.NativeFile) -> int:
    """Return the size of a text file without a last line that is still being written."""
    has_byte_newlines = not file.compression and "\n".encode(file.encoding or "utf-8") == b"\n"
    if not (file.size and has_byte_newlines) or stream.read_at(1, file.size - 1) == b"\n":
        return file.size
    remaining_seconds = file.modified / 1e9 + _LINE_TIMEOUT_SECONDS - time.time()
    time.sleep(min(max(remaining_seconds, 0), _LINE_TIMEOUT_SECONDS))
    if os.fstat(stream.fileno()).st_size == file.size:
        return file.size
    start = max(file.size - MAX_ROW_BYTES, 0)
    return start + stream.read_at(file.size - start, start).rfind(b"\n") + 1


def _verify_file(file: File) -> None:
    if file.checksum is None:
        return
    try:
        change = _detect_change(file)
    except FileNotFoundError:
        change = "removed or renamed"
    if change is not None:
        raise _make_change_error(change)


def _detect_change(file: File) -> str | None:
    filesystem, path = locate(file.path)
    if not isinstance(filesystem, fs.LocalFileSystem):
        return None if _fetch_object_version(file) == file.checksum else "replaced"
    with pa.OSFile(path) as stream:
        status = os.fstat(stream.fileno())
        if status.st_size < file.size:
            return "truncated or replaced"
        is_unmodified = (status.st_size, status.st_mtime_ns) == (file.size, file.modified)
        has_grown = status.st_size > file.size and file.limit is not None
        has_same_prefix = _sample_checksum(stream, file.size) == file.checksum
    return None if has_same_prefix and (is_unmodified or has_grown) else "modified or replaced"


def _sample_checksum(stream: pa.NativeFile, size: int) -> str:
    """Hash evenly spaced blocks of the first `size` bytes, including the first and last block."""
    if size <= _SAMPLE_BLOCK_COUNT * _SAMPLE_BLOCK_BYTES:
        sample = stream.read_at(size, 0)
    else:
        last_offset = size - _SAMPLE_BLOCK_BYTES
        offsets = (
            index * last_offset // (_SAMPLE_BLOCK_COUNT - 1) for index in range(_SAMPLE_BLOCK_COUNT)
        )
        sample = b"".join(stream.read_at(_SAMPLE_BLOCK_BYTES, offset) for offset in offsets)
    return f"{zlib.crc32(sample):08x}"


def _fetch_object_version(file: File) -> str:
    with open_file(file.path) as stream:
        metadata = stream.metadata()
        return repr((stream.size(), *map(metadata.get, _OBJECT_VERSION_KEYS)))


def _make_change_error(change: str) -> InputError:
    return InputError(f"was {change} while the job was reading it; {_ADVICE}")
