"""Lines on standard input, or from a named pipe."""

import os
import select
import stat

from markov_engine.feeds.source import READ_BYTES, WAIT_SECONDS, Chunk, Lines, origin_of

_BUSY_BYTES, _REFILL_SECONDS = 1 << 13, 0.002


class PipeSource:
    """It can't be read again, so it has no position."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lines = descriptor, Lines("-")
        self._live = not stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._at_end = self.ended = self.caught_up = False
        self.unread_line_files: list[str] = []

    def read(self) -> Chunk | None:
        blocks: list[bytes] = []
        size = 0
        wait = WAIT_SECONDS
        while not self._at_end and size < READ_BYTES and self._ready(wait):
            blocks.append(os.read(self._descriptor, READ_BYTES))
            size, self._at_end = size + len(blocks[-1]), not blocks[-1]
            # A pipe holds little, so a writer that nearly filled it is given time to go on.
            wait = _REFILL_SECONDS if len(blocks[-1]) >= _BUSY_BYTES else 0.0
        self.caught_up, origin = not blocks and not self._at_end, origin_of(live=self._live)
        if size:
            return self._lines.feed(b"".join(blocks), origin)
        self.ended = self._at_end
        return self._lines.flush(origin, ended=self.ended)

    def _ready(self, seconds: float) -> bool:
        return bool(select.select([self._descriptor], [], [], seconds)[0])

    def position(self) -> None:
        return None

    def close(self) -> None:
        os.close(self._descriptor)
