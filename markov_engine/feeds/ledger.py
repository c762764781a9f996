"""How far each file of a directory has been read. Files are identified by their bytes."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from markov_engine.feeds.file_identity import HEAD_BYTES, Fingerprint
from markov_engine.io.listing import File
from markov_engine.io.storage import open_file
from markov_engine.io.text import decompress_stream


@dataclass
class Progress:
    read: int = 0  # bytes of lines, else rows
    line: int = 1  # the number of the next line; in CSV, of the next ragged row
    size: int = -1  # the file's, when all of it had been read
    modified: int = 0  # likewise
    fingerprint: Fingerprint = Fingerprint.from_bytes(b"")  # of `_read_identifying_bytes`  # noqa: RUF009
    is_skipped: bool = False  # it had been rotated before the stream first ran

    @classmethod
    def from_row(cls, row: list[Any]) -> Progress:
        read, line, size, modified, digest, digest_size, is_skipped = row
        fingerprint = Fingerprint(int(digest_size), str(digest))
        return cls(int(read), int(line), int(size), int(modified), fingerprint, bool(is_skipped))

    def to_row(self) -> list[Any]:
        digest_size, digest = self.fingerprint
        return [
            self.read,
            self.line,
            self.size,
            self.modified,
            digest,
            digest_size,
            self.is_skipped,
        ]

    def finish(self, file: File) -> None:
        self.size, self.modified = file.size, file.modified


class Ledger:
    def __init__(self, position: Any) -> None:
        rows = position["files"] if position else {}
        self.entries = {path: Progress.from_row(row) for path, row in rows.items()}
        # Unknown rotated files that were modified by this time are not part of the stream.
        self._skip_until = position.get("skip_until", -math.inf) if position else math.inf

    def position(self) -> dict[str, Any] | None:
        if self._skip_until == math.inf:
            return None
        position = {"files": {path: progress.to_row() for path, progress in self.entries.items()}}
        return position if self._skip_until < 0 else position | {"skip_until": self._skip_until}

    def update(self, files: list[File], rotated: set[File]) -> list[File]:
        """Take a listing, and return what is left to read. Files that have gone are forgotten.

        rotated: those of `files` that are tables under a name such as `a.jsonl.1`.
        """
        earlier, paths = self.entries, {file.path: file for file in files}
        files = [file for file in files if not _is_packed_copy(file, paths)]
        heads = {file: _read_identifying_bytes(file) for file in files if not self._is_read(file)}
        current = {
            file.path: earlier[file.path]
            for file in files
            if file.path in earlier
            and (file not in heads or _is_same_file(earlier[file.path], heads[file]))
        }
        gone = {
            progress.fingerprint: progress
            for path, progress in earlier.items()
            if path not in current
        }
        sizes = sorted({fingerprint.size for fingerprint in gone if fingerprint.size}, reverse=True)
        for file, head in heads.items():
            if file.path not in current:
                fingerprints = (Fingerprint.from_bytes(head[:size]) for size in sizes)
                if match := next((prefix for prefix in fingerprints if prefix in gone), None):
                    current[file.path] = replace(gone.pop(match), size=-1)
                else:
                    is_skipped = file in rotated and file.modified <= self._skip_until
                    current[file.path] = Progress(is_skipped=is_skipped)
            current[file.path].fingerprint = Fingerprint.from_bytes(head)
            if current[file.path].is_skipped:
                current[file.path].finish(file)
        self.entries = current or earlier
        self._skip_until = -math.inf
        unread = [file for file in heads if not current[file.path].is_skipped]
        return sorted(unread, key=lambda file: not current[file.path].read)

    def _is_read(self, file: File) -> bool:
        known = self.entries.get(file.path)
        return known is not None and (known.size, known.modified) == (file.size, file.modified)


def _is_same_file(progress: Progress, head: bytes) -> bool:
    """A file that was empty has no identity: another may have been rotated to its name."""
    return progress.fingerprint.size > 0 and progress.fingerprint.matches(head)


def _read_identifying_bytes(file: File) -> bytes:
    """Return how text begins, or how a Parquet file ends: its footer describes all of it."""
    with suppress(OSError, pa.ArrowException), open_file(file.path) as source:
        if file.format == "parquet":
            source.seek(max(source.size() - 16 * HEAD_BYTES, 0))
            return bytes(source.read())
        return bytes(decompress_stream(source, file.compression).read(HEAD_BYTES))
    return b""


def _is_packed_copy(file: File, paths: dict[str, File]) -> bool:
    """Tell whether a file is being compressed from one beside it, or was and that one was kept."""
    original = paths.get(file.path.rpartition(".")[0]) if file.compression else None
    if original is None:
        return False
    return _read_identifying_bytes(original).startswith(_read_identifying_bytes(file))
