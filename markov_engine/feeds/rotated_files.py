"""The rotated versions of one local file, and which of them have not been read."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterable
from compression import zstd
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markov_engine.feeds.file_identity import (
    HEAD_BYTES,
    Fingerprint,
    compile_rotated_pattern,
    get_rotation_order,
)

DECOMPRESSION_ERRORS = (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError)
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lzma": lzma.open,
    ".zst": zstd.open,
}
_UNSUPPORTED_COMPRESSIONS = (".zip", ".lz4", ".Z")


class OpenFile:
    """A plain or compressed file that stays readable when it is renamed or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._raw = open(path, "rb", buffering=0)  # noqa: SIM115
        self._stream = _DECOMPRESSORS.get(path.suffix, lambda raw: raw)(self._raw)

    @property
    def is_compressed(self) -> bool:
        return self._stream is not self._raw

    def get_status(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    def read_at(self, offset: int, size: int) -> bytes:
        """Raises one of `DECOMPRESSION_ERRORS` once all that precedes the damage is returned."""
        if self.path.suffix in _UNSUPPORTED_COMPRESSIONS:
            raise OSError(f"{self.path.suffix} compression is not supported")
        self._stream.seek(offset)
        data = bytearray()
        try:
            while len(data) < size and (block := self._read_block(size - len(data))):
                data += block
        except DECOMPRESSION_ERRORS:
            if not data:
                raise
        return bytes(data)

    def read_head(self) -> bytes:
        """Return the first `HEAD_BYTES`, decompressed; or as they are stored, if that fails."""
        try:
            return self.read_at(0, HEAD_BYTES)
        except DECOMPRESSION_ERRORS:
            return os.pread(self._raw.fileno(), HEAD_BYTES, 0)

    def _read_block(self, size: int) -> bytes:
        block: bytes = self._stream.read1(size) if self.is_compressed else self._raw.read(size)
        return block

    def close(self) -> None:
        self._stream.close()
        self._raw.close()


@dataclass(frozen=True)
class RotatedFile:
    path: Path
    mtime: int  # in nanoseconds
    head: bytes

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix in (*_DECOMPRESSORS, *_UNSUPPORTED_COMPRESSIONS)


class RotatedFiles:
    def __init__(self, path: Path, read_fingerprints: Iterable[Fingerprint]) -> None:
        self._path = path
        self._pattern = compile_rotated_pattern(path.name)
        self.read_fingerprints = list(read_fingerprints)
        self._cache: dict[tuple[str, int, int, int], RotatedFile] = {}

    def list_all(self) -> list[RotatedFile]:
        """Return the files that are not empty, oldest first."""
        while True:
            try:
                self._cache = dict(self._scan())
                break
            except FileNotFoundError:
                if not self._path.parent.is_dir():
                    raise
                # Otherwise a rotation renamed a file during the scan.
        heads = {file.path: file.head for file in self._cache.values()}

        def is_being_compressed(file: RotatedFile) -> bool:
            return file.is_compressed and file.path.with_suffix("") in heads

        files = [
            file for file in self._cache.values() if file.head and not is_being_compressed(file)
        ]
        return sorted(
            files,
            key=lambda file: get_rotation_order(
                file.path.name, file.mtime, is_compressed=file.is_compressed
            ),
        )

    def list_unread(self) -> list[RotatedFile]:
        """Return the unread files, oldest first, and forget the read files that are gone."""
        unread = self.list_all()
        remaining_fingerprints = []
        # Files may begin alike, so each fingerprint accounts for one file only.
        for fingerprint in self.read_fingerprints:
            if match := next((file for file in unread if fingerprint.matches(file.head)), None):
                unread.remove(match)
                remaining_fingerprints.append(fingerprint)
        self.read_fingerprints = remaining_fingerprints
        return unread

    def skip_until(self, mtime: float) -> None:
        """Treat the files that were last modified by `mtime` as read."""
        self.read_fingerprints += [
            Fingerprint.from_bytes(file.head) for file in self.list_unread() if file.mtime <= mtime
        ]

    def _scan(self) -> Iterable[tuple[tuple[str, int, int, int], RotatedFile]]:
        for entry in list(os.scandir(self._path.parent)):
            if self._pattern.fullmatch(entry.name) and entry.is_file():
                status = entry.stat()
                key = entry.name, status.st_ino, status.st_size, status.st_mtime_ns
                path = Path(entry.path)
                yield key, self._cache.get(key) or RotatedFile(path, key[-1], _read_head(path))


def _read_head(path: Path) -> bytes:
    with closing(OpenFile(path)) as file:
        return file.read_head()
