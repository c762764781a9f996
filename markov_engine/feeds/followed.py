"""One local file of lines, followed through rotation.

A file is identified by its first bytes, not by its name or inode. So the file that was being read
is found again beside the path, whether it was renamed, compressed, or copied and then truncated.
"""

import math
import os
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from markov_engine.feeds.file_identity import HEAD_BYTES, Fingerprint
from markov_engine.feeds.rotated_files import DECOMPRESSION_ERRORS, OpenFile, RotatedFiles
from markov_engine.feeds.source import (
    READ_BYTES,
    WAIT_SECONDS,
    Chunk,
    Lines,
    ReadMode,
    origin_of,
    report_gap,
)

# After a rename, a writer may go on with the old file for a moment.
GRACE_SECONDS = 2.0
_POLL_SECONDS = WAIT_SECONDS / 10
_NO_FINGERPRINT = Fingerprint.from_bytes(b"")


class FollowedFile:
    def __init__(self, path: str, mode: ReadMode, position: Any = None) -> None:
        self._path = Path(path)
        self._mode = mode
        self._file: OpenFile | None = None  # None until the file at the position has been found
        if position is None:
            self._lines = Lines(path)
            self._fingerprint = _NO_FINGERPRINT
            self._rotated = RotatedFiles(self._path, ())
            self._rotated.skip_until(math.inf)
        else:
            self._lines = Lines(path, int(position["offset"]), int(position["line"]))
            self._fingerprint = Fingerprint(int(position["head_size"]), position["head"])
            read_files = (Fingerprint(*row) for row in position["read_files"])
            self._rotated = RotatedFiles(self._path, read_files)
            self._rotated.skip_until(position.get("skip_until", -math.inf))
        if self._path.exists():
            self._file = OpenFile(self._path)
        self.ended = self.caught_up = False

    @property
    def unread_line_files(self) -> list[str]:
        return [str(self._path)] if self._lines.consumed > self._lines.offset else []

    def read(self) -> Chunk | None:
        self.caught_up = False
        if (file := self._file) is None:
            return self._relocate()
        try:
            data = file.read_at(self._lines.consumed, READ_BYTES)
        except DECOMPRESSION_ERRORS as error:
            if file.path == self._path:
                raise
            return self._skip_current(f"is damaged ({error})", file.path)
        # Tested after reading, so that bytes from a file that was just rewritten are never used.
        if not file.is_compressed and not self._is_at_position(file):
            return self._relocate()
        if not self._fingerprint.size and (unread_path := self._find_unread_file()):
            # Nothing identifies an empty file, so it may have been filled and rotated.
            self._start_file(unread_path)
            return None
        if not data:
            return self._handle_end_of_file(file)
        if self._fingerprint.size < HEAD_BYTES and not file.is_compressed:
            head_size = min(HEAD_BYTES, self._lines.consumed + len(data))
            self._fingerprint = Fingerprint.from_bytes(file.read_at(0, head_size))
        return self._lines.feed(data, origin_of(live=self._mode.follow))

    def position(self) -> dict[str, Any]:
        return {
            "offset": self._lines.offset,
            "line": self._lines.line,
            "head": self._fingerprint.digest,
            "head_size": self._fingerprint.size,
            "read_files": self._rotated.read_fingerprints,
        }

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _is_at_position(self, file: OpenFile) -> bool:
        is_long_enough = file.get_status().st_size >= self._lines.consumed
        return is_long_enough and self._fingerprint.matches(file.read_at(0, self._fingerprint.size))

    def _relocate(self) -> Chunk | None:
        """Find the file that was being read among the rotated files, or else go on to the next."""
        self.close()
        if not self._fingerprint.size:
            self._start_next_file()
            if self._file is None:
                self._wait()
            return None
        for rotated in (*self._rotated.list_unread(), *reversed(self._rotated.list_all())):
            if self._fingerprint.matches(rotated.head):
                self._file = OpenFile(rotated.path)
                if rotated.is_compressed or self._is_at_position(self._file):
                    return None
                self.close()
        return self._skip_current("was replaced or truncated", self._path)

    def _skip_current(self, problem: str, path: Path) -> Chunk:
        detail = f"the file {problem}; nothing after byte {self._lines.offset:,} was read"
        if path != self._path:
            self._rotated.read_fingerprints.append(self._fingerprint)
        self._start_next_file()
        return report_gap(str(path), detail)

    def _handle_end_of_file(self, file: OpenFile) -> Chunk | None:
        origin = origin_of(live=self._mode.follow)
        status = file.get_status()
        has_successor = self._has_successor(status)
        has_grown = not file.is_compressed and file.get_status().st_size > self._lines.consumed
        if has_grown:
            return None
        is_final = has_successor or self._mode.is_last_line_final(status.st_mtime)
        last_line = self._lines.flush(origin, ended=is_final)
        if has_successor:
            if self._fingerprint.size:
                self._rotated.read_fingerprints.append(self._fingerprint)
            self._start_next_file()
        elif last_line is None:
            self._wait()
        return last_line

    def _has_successor(self, status: os.stat_result) -> bool:
        """Return whether the open file was rotated, and a later file has content."""
        try:
            live_status = self._path.stat()
        except FileNotFoundError:
            live_status = None
        if live_status is not None and os.path.samestat(status, live_status):
            return False
        if self._mode.follow and 0 <= time.time() - status.st_ctime < GRACE_SECONDS:
            return False
        if live_status is not None and live_status.st_size:
            return True
        unread = self._rotated.list_unread()
        return len(unread) > any(self._fingerprint.matches(file.head) for file in unread)

    def _wait(self) -> None:
        if self._mode.follow:
            self.caught_up = True
            time.sleep(_POLL_SECONDS)
        else:
            self.ended = True

    def _find_unread_file(self) -> Path | None:
        """Return the oldest unread rotated file, unless it is a copy that awaits the truncation."""
        if not (unread := self._rotated.list_unread()):
            return None
        oldest = unread[0]
        with suppress(FileNotFoundError), closing(OpenFile(self._path)) as live_file:
            is_copy = not oldest.is_compressed and live_file.read_head().startswith(oldest.head)
            if is_copy and live_file.get_status().st_size >= oldest.path.stat().st_size:
                return None
        return oldest.path

    def _start_next_file(self) -> None:
        self._start_file(self._find_unread_file() or self._path)

    def _start_file(self, path: Path) -> None:
        self.close()
        self._lines = Lines(str(self._path))
        self._fingerprint = _NO_FINGERPRINT
        try:
            self._file = OpenFile(path)
        except FileNotFoundError:
            return
        if path != self._path:
            self._fingerprint = Fingerprint.from_bytes(self._file.read_head())
