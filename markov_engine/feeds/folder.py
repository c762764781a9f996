"""A folder that files land in, read in path order. A pattern, or one whole file, is read alike."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

from markov_engine.errors import InputError, naming
from markov_engine.feeds.file_identity import get_base_path, get_rotation_order
from markov_engine.feeds.ledger import Ledger, Progress
from markov_engine.feeds.source import READ_BYTES, WAIT_SECONDS, Chunk, Lines, ReadMode, origin_of
from markov_engine.io.formats import open_reader, read_columns, schema_of
from markov_engine.io.listing import File, candidates, natural_order, wanted_of
from markov_engine.io.log_files import first_time
from markov_engine.io.storage import open_file
from markov_engine.io.text import open_text
from markov_engine.logs.records import LogParser
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.ordering import Origin
from markov_engine.stream.rejects import rejects

_TEXT = ("jsonl", "log")
_CHUNK_ROWS = 1 << 16
# A file that can't be read may still be being written, until its size has stood for this long.
SETTLE_SECONDS = 10.0


@dataclass(frozen=True)
class _RotatedTable(File):
    """A file such as `a.jsonl.1`, which has the format of `a.jsonl`."""

    @property
    def format(self) -> str | None:
        return File(get_base_path(self.path) or "", "", 0, ()).format


class FolderSource:
    """A file that grows is read on from where it was left."""

    def __init__(
        self, location: str, options: StreamOptions, mode: ReadMode, position: Any = None
    ) -> None:
        self._location = location
        self._options = options
        self._mode = mode
        self._follow = mode.follow
        self.unread_line_files: list[str] = []
        self._ledger = Ledger(position)
        self._unsettled: tuple[File, float] | None = None
        self._chunks: Iterator[Chunk] = self._pass()
        self._next_listing, self._quiet = 0.0, False
        self.ended = self.caught_up = False

    def read(self) -> Chunk | None:
        if (chunk := next(self._chunks, None)) is not None:
            self.caught_up = self._quiet = False
            return chunk
        self.ended, self.caught_up = not self._follow, self._quiet and self._unsettled is None
        if self._follow:
            if time.monotonic() >= self._next_listing:
                self._chunks = self._pass()
            else:
                time.sleep(WAIT_SECONDS / 2)
        return None

    def position(self) -> dict[str, Any] | None:
        return self._ledger.position()

    def close(self) -> None:
        self._chunks = iter(())

    def _pass(self) -> Iterator[Chunk]:
        began, logs = time.monotonic(), self._options.log
        found = [
            replace(each, encoding=self._options.encoding) for each in candidates(self._location)
        ]
        files = wanted_of(found, logs=True) if logs else _select_tables(found)
        files.sort(key=_get_read_order)
        rotated: set[File] = {file for file in files if isinstance(file, _RotatedTable)}
        # A large folder is listed less often.
        self._next_listing = time.monotonic() + WAIT_SECONDS + 10 * (time.monotonic() - began)
        if len(files) == len(rotated) and not self._follow and not self._ledger.entries:
            raise InputError(f"{self._location}: no files there that the model can read")
        self._quiet = True
        self.unread_line_files = []
        changed = self._ledger.update(files, rotated)
        firsts = {file: first_time(file, self._options.columns) if logs else 0 for file in changed}
        changed.sort(key=firsts.__getitem__)
        for file, following in zip_longest(changed, changed[1:]):
            # Logs may overlap in time, so the watermark waits for the next one's first line.
            progress, horizon = self._ledger.entries[file.path], firsts.get(following, 0) / 1e6
            origin = partial(origin_of, live=self._follow, horizon=horizon or None)
            try:
                with naming(file.label):
                    whole = self._whole_lines(file, is_newest=following is None)
                    read = self._lines if file.format in _TEXT else self._rows
                    yield from read(whole, progress, origin)
            except InputError as error:
                if self._may_be_unfinished(file):
                    return  # Later files wait too, or this one's events would come late.
                alone = len(self._ledger.entries) == 1 and not progress.read
                if alone and (not self._follow or "no column" in str(error)):
                    raise
                progress.finish(whole := file)
                yield Chunk(rejected=rejects("malformed", str(error), [file.label]))
            if whole.limit not in (None, file.size):
                self.unread_line_files.append(file.label)
            elif self._follow or file.label not in self.unread_line_files[-1:]:
                progress.finish(file)
            self._unsettled = None

    def _whole_lines(self, file: File, *, is_newest: bool) -> File:
        """Leave out a CSV file's last line while it may be half written."""
        if file.compression or "\n".encode(file.encoding or "utf-8") != b"\n":
            return file
        mtime = file.modified / 1e9
        may_grow = time.time() - mtime < SETTLE_SECONDS
        if not self._follow:
            may_grow = is_newest and not self._mode.is_last_line_final(mtime)
        if not may_grow or file.format != "csv":
            return file
        with open_file(file.path) as source:
            first = max(file.size - READ_BYTES, 0)
            return replace(
                file, limit=first + source.read_at(file.size - first, first).rfind(b"\n") + 1
            )

    def _may_be_unfinished(self, file: File) -> bool:
        if self._unsettled is None or self._unsettled[0] != file:
            self._unsettled = file, time.monotonic()
        return self._follow and time.monotonic() - self._unsettled[1] < SETTLE_SECONDS

    def _lines(
        self, file: File, progress: Progress, origin: Callable[[], Origin]
    ) -> Iterator[Chunk]:
        seekable = not (file.compression or file.encoding)
        offset = 0 if seekable and file.size < progress.read else progress.read
        with open_text(file, "replace" if self._options.log else "strict") as stream:
            if seekable:
                stream.seek(offset)
            passed = offset if seekable else 0
            lines = Lines(file.label, offset, progress.line if offset else 1)
            is_rotated = file.compression is not None or get_base_path(file.path) is not None
            ended = is_rotated or self._mode.is_last_line_final(file.modified / 1e9)
            while True:
                data = stream.read(READ_BYTES)
                if data and passed < offset:
                    data, passed = data[offset - passed :], passed + len(data)
                    if not data:
                        continue
                chunk = lines.feed(data, origin()) if data else lines.flush(origin(), ended=ended)
                progress.read, progress.line = lines.offset, lines.line
                if chunk is not None:
                    yield chunk
                if not data:
                    break
            if lines.consumed > lines.offset:
                self.unread_line_files.append(file.label)

    def _rows(
        self, file: File, progress: Progress, origin: Callable[[], Origin]
    ) -> Iterator[Chunk]:
        names = self._options.names
        reader, passed = open_reader(file, names.values()), 0
        if not len(reader.schema):
            return
        reader.ragged = ragged = list[str]()
        self._options.check_keyless(there := schema_of(file, reader).names)
        if self._options.log:
            names = LogParser(self._options.columns).learn_fields(there)
        for unit in reader.units(names["events"]):
            if unit.rows is not None and passed + unit.rows <= progress.read:
                passed += unit.rows
                continue
            for rows in read_columns(
                file, reader, unit, names, numbers=bool(self._options.dimensions)
            ):
                for at in range(max(progress.read - passed, 0), len(rows), _CHUNK_ROWS):
                    chunk_origin = replace(origin(), starts_file=progress.read == 0)
                    progress.read = passed + min(at + _CHUNK_ROWS, len(rows))
                    yield Chunk(rows=rows[at : at + _CHUNK_ROWS], origin=chunk_origin)
                passed += len(rows)
        if new := ragged[progress.line - 1 :]:
            progress.line += len(new)
            yield Chunk(rejected=rejects("malformed", "it has too many or too few cells", new))


def _select_tables(files: list[File]) -> list[File]:
    rotated = (_RotatedTable(**vars(file)) for file in files if file.is_log)
    tables = [file for file in files if not file.is_log]
    return tables + [file for file in rotated if file.format in ("jsonl", "csv")]


def _get_read_order(file: File) -> tuple[Any, ...]:
    """Sort by path, with the rotated versions of a file before it, oldest first."""
    if (base_path := get_base_path(file.path)) is None:
        return natural_order(file.path), True, ()
    order = get_rotation_order(file.path, file.modified, is_compressed=bool(file.compression))
    return natural_order(base_path), False, order
