"""What the local loop asks of a source, and cutting bytes into lines for it."""

import codecs
import json
import time
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import pyarrow as pa

from markov_engine.arrays import lines_of
from markov_engine.io.text import MAX_ROW_BYTES
from markov_engine.stream.ordering import Origin
from markov_engine.stream.rejects import rejects

READ_BYTES = 4 << 20
WAIT_SECONDS = 0.1  # the longest that a read blocks
_SAMPLE_BYTES = 1000
_FINISHED_FILE_SECONDS = 3600


@dataclass(frozen=True)
class ReadMode:
    follow: bool  # the source waits for more at its end
    resumable: bool = False  # a later run continues from a checkpoint

    def is_last_line_final(self, mtime_seconds: float) -> bool:
        """Return whether to read a file's unterminated last line, which may be half written."""
        is_finished = time.time() - mtime_seconds > _FINISHED_FILE_SECONDS
        return not self.follow and (is_finished or not self.resumable)


@dataclass(frozen=True)
class Chunk:
    """Some of a source: lines or messages as bytes, or rows, or news of what couldn't be read."""

    records: pa.Array | None = None
    rows: pa.RecordBatch | None = None
    rejected: pa.Table | None = None
    origin: Origin = field(default_factory=Origin)
    file: str | None = None
    line: int | None = None  # the number of the first record, if they are lines
    is_gap: bool = False  # `rejected` describes input that can no longer be read


def report_gap(subject: str, detail: str) -> Chunk:
    return Chunk(rejected=rejects("malformed", detail, [subject]), is_gap=True)


class Source(Protocol):
    @property
    def ended(self) -> bool: ...

    @property
    def caught_up(self) -> bool:
        """Whether it is live, connected, and has given all that there is."""

    @property
    def unread_line_files(self) -> list[str]:
        """The files whose unterminated last line has not been read."""

    def read(self) -> Chunk | None:
        """Return the next chunk, or None after a short wait."""

    def position(self) -> Any:
        """Return, as JSON values, where to go on from after the chunks given so far."""

    def close(self) -> None: ...


def origin_of(*, live: bool, horizon: float | None = None) -> Origin:
    return Origin(now=time.time() if live else None, horizon=horizon)


class Lines:
    """Cuts bytes into whole lines. `offset` is how many bytes have gone out, or been rejected."""

    def __init__(self, file: str, offset: int = 0, line: int = 1) -> None:
        self._file, self.offset, self.line = file, offset, line
        self._tail, self._dropped = b"", 0

    @property
    def consumed(self) -> int:
        """How many bytes have been fed in."""
        return self.offset + self._dropped + len(self._tail)

    def feed(self, data: bytes, origin: Origin) -> Chunk | None:
        rejected = None
        if self._dropped or len(self._tail) > MAX_ROW_BYTES:
            line, newline, data = data.partition(b"\n")
            self._dropped += len(self._tail[_SAMPLE_BYTES:]) + len(line) + len(newline)
            self._tail = self._tail[:_SAMPLE_BYTES]
            if not newline:
                return None
            rejected = self._reject_long_line()
        whole, newline, self._tail = (self._tail + data).rpartition(b"\n")
        if not newline and rejected is None:
            return None
        chunk = self._chunk(whole + newline, origin, rejected)
        self.line += len(chunk.records or ())
        return chunk

    def flush(self, origin: Origin, *, ended: bool) -> Chunk | None:
        """Give a last line that has no line end, if the input has ended or the line is whole."""
        if self._dropped:
            return Chunk(rejected=self._reject_long_line()) if ended else None
        if not self._tail or not (ended or _is_whole_object(self._tail)):
            return None
        line, self._tail = self._tail, b""
        return self._chunk(line, origin)

    def _chunk(self, text: bytes, origin: Origin, rejected: pa.Table | None = None) -> Chunk:
        origin = replace(origin, starts_file=self.offset == 0)
        self.offset += len(text)
        lines = lines_of(text.removeprefix(codecs.BOM_UTF8))
        return Chunk(lines, None, rejected, origin, self._file, self.line)

    def _reject_long_line(self) -> pa.Table:
        detail = f"the line at byte {self.offset} is over {MAX_ROW_BYTES:,} bytes; it begins so"
        start = self._tail.decode(errors="backslashreplace")
        self.offset, self._tail, self._dropped = self.consumed, b"", 0
        self.line += 1
        return rejects("malformed", detail, [start])


def _is_whole_object(line: bytes) -> bool:
    try:
        return line.rstrip().endswith(b"}") and isinstance(json.loads(line), dict)
    except ValueError, RecursionError:
        return False
