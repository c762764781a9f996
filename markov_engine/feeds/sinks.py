"""Where a stream's rows go. A sink joins a checkpoint in two steps, so that none is doubled.

`prepare` makes what was written durable and returns what the checkpoint must remember. `commit`,
called once the checkpoint is safe, makes it final. A sink made from that memory finishes a commit
that was cut short, and discards whatever was written after it.
"""

import fnmatch
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from markov_engine.errors import InputError
from markov_engine.feeds.append_lock import AppendLock
from markov_engine.io.results import is_folder, read_part, replace_parts, write_file
from markov_engine.io.storage import (
    absolute,
    is_url,
    locate,
    names_in,
    open_file,
    replacing,
    sync_folder,
)
from markov_engine.io.text_rows import csv_lines, json_lines
from markov_engine.stream.store import joined, widen_schema


class Sink(Protocol):
    def write(self, rows: pa.Table) -> None: ...

    def prepare(self) -> Any: ...

    def commit(self) -> None: ...

    def close(self, *, finished: bool) -> None:
        """Let go of what it holds. `finished` is false after a failure."""


class CallbackSink:
    """Hands rows on at once, as to standard output. After a crash some may go out again."""

    def __init__(self, deliver: Callable[[pa.Table], None]) -> None:
        self._deliver = deliver

    def write(self, rows: pa.Table) -> None:
        if len(rows):
            self._deliver(rows)

    def prepare(self) -> None:
        pass

    def commit(self) -> None:
        pass

    def close(self, *, finished: bool) -> None:
        pass


class AppendedFile:
    """A local JSON Lines or CSV file that grows. Going back to a checkpoint cuts it short."""

    def __init__(self, path: str, memory: Any = None, checkpoint: str | None = None) -> None:
        """`checkpoint` is the absolute path of the stream's checkpoint directory, if it has one."""
        os.makedirs(os.path.dirname(absolute(path)), exist_ok=True)
        self._csv = path.lower().endswith(".csv")
        with ExitStack() as cleanup:
            self._file = cleanup.enter_context(open(absolute(path), "ab"))
            self._lock = AppendLock(self._file, checkpoint)
            if memory and memory["inode"] == self._inode and memory["size"] < self._file.tell():
                self._remove_uncommitted_rows(memory["size"], memory["is_locked"], checkpoint)
            # The first write follows a commit, which accounts for any rows of other streams.
            self._is_lock_acquired = False
            cleanup.pop_all()

    def _remove_uncommitted_rows(self, size: int, is_locked: bool, checkpoint: str | None) -> None:
        if not is_locked:
            # No marker tells whose rows these are, so they are moved and not deleted.
            backup_path = f"{checkpoint}/uncommitted-{os.path.basename(self._file.name)}"
            with open(self._file.name, "rb") as source, replacing(backup_path) as backup:
                source.seek(size)
                shutil.copyfileobj(source, backup)
        elif not self._lock.follows_crash:
            return
        self._file.truncate(size)
        self._file.seek(size)

    @property
    def _inode(self) -> int:
        return os.fstat(self._file.fileno()).st_ino

    def write(self, rows: pa.Table) -> None:
        for batch in filter(len, rows.to_batches()):
            if not self._is_lock_acquired:
                self._lock.acquire()
                self._is_lock_acquired = True
            if self._csv and self._file.tell():
                self._check_header(batch)
            self._file.write(
                csv_lines(batch, header=not self._file.tell()) if self._csv else json_lines(batch)
            )
        self._file.flush()

    def _check_header(self, batch: pa.RecordBatch) -> None:
        self._file.flush()
        wanted = bytes(csv_lines(batch[:1], header=True)).partition(b"\n")[0]
        with open(self._file.name, "rb") as file:
            if file.readline().rstrip() != wanted.rstrip():
                raise InputError(
                    f"{self._file.name}: has other columns; move it away, and run again"
                )

    def prepare(self) -> dict[str, int]:
        os.fsync(self._file.fileno())
        size = os.fstat(self._file.fileno()).st_size
        return {"inode": self._inode, "size": size, "is_locked": True}

    def commit(self) -> None:
        pass

    def close(self, *, finished: bool) -> None:
        if finished:
            self._lock.release()
        self._file.close()


class PartsFolder:
    """A Parquet part for each commit, named after the run so that runs never collide."""

    def __init__(self, folder: str, run: str, memory: Any = None) -> None:
        self._folder, self._run = absolute(folder).rstrip("/"), run
        self._system, self._root = locate(folder)
        self._parts, self._rows = int(memory or 0), list[pa.Table]()
        self._system.create_dir(self._root)
        self._drafted = False
        self._schema = pa.schema([])  # of the parts in the directory, once it is known
        for entry in self._system.get_file_info(fs.FileSelector(self._root)):
            if entry.base_name == f".{self.name_of(self._parts)}.draft":
                self._drafted = True
            elif entry.base_name.startswith(".") and entry.base_name.lstrip(".").startswith(
                f"stream-{run}-"
            ):
                self._system.delete_file(entry.path)
        self.commit()

    def name_of(self, part: int) -> str:
        return f"stream-{self._run}-{part:08d}.parquet"

    def write(self, rows: pa.Table) -> None:
        if len(rows):
            self._rows.append(rows)

    def prepare(self) -> int:
        if self._rows:
            table = self._unify_with_parts(joined(self._rows).combine_chunks())
            write_file(
                f"{self._folder}/.{self.name_of(self._parts + 1)}.draft",
                table.schema,
                table.to_batches(),
            )
            self._parts, self._rows, self._drafted = self._parts + 1, [], True
        return self._parts

    def _unify_with_parts(self, table: pa.Table) -> pa.Table:
        """Return `table` in a schema that all parts share, rewriting them if a type has widened."""
        known = self._schema
        if known.names == table.schema.names and widen_schema(known, table.schema) == known:
            return table.cast(known)
        names = fnmatch.filter(names_in(self._folder), "stream-*.parquet")
        paths = [f"{self._folder}/{name}" for name in sorted(names)]
        # Parts are rewritten in order, so if the last has the widest schema, all do.
        if paths and (last_schema := _read_schema(paths[-1])).names == table.schema.names:
            table = table.cast(widen_schema(last_schema, table.schema))
            for path in paths if last_schema != table.schema else ():
                if (
                    schema := _read_schema(path)
                ) != table.schema and schema.names == last_schema.names:
                    write_file(path, table.schema, read_part(path, table.schema))
        self._schema = table.schema
        return table

    def commit(self) -> None:
        if self._drafted:
            name = self.name_of(self._parts)
            self._system.move(f"{self._root}/.{name}.draft", f"{self._root}/{name}")
            sync_folder(self._root)
            self._drafted = False

    def close(self, *, finished: bool) -> None:
        pass


def _read_schema(path: str) -> pa.Schema:
    with open_file(path) as stream:
        return pq.read_schema(stream)


class WholeOutput:
    """A file or folder that is replaced when the stream ends, as a batch command's output is."""

    def __init__(self, path: str) -> None:
        self._path, self._schema = path, pa.schema([])
        self._scratch = tempfile.TemporaryDirectory(prefix="_markov-")
        self._parts = PartsFolder(self._scratch.name, "whole")

    def write(self, rows: pa.Table) -> None:
        self._schema = rows.schema
        self._parts.write(rows)

    def prepare(self) -> None:
        self._parts.prepare()

    def commit(self) -> None:
        self._parts.commit()

    def close(self, *, finished: bool) -> None:
        with self._scratch as scratch:
            if finished:
                nothing = pa.RecordBatch.from_pylist([], self._schema)
                parts = (
                    read_part(f"{scratch}/{name}", self._schema)
                    for name in sorted(os.listdir(scratch))
                )
                self._put(chain([nothing], chain.from_iterable(parts)))

    def _put(self, batches: Iterable[pa.RecordBatch]) -> None:
        if not is_folder(self._path):
            write_file(self._path, self._schema, batches)
            return
        draft = f"{absolute(self._path).rstrip('/')}/.{uuid.uuid4().hex}.draft"
        write_file(draft, self._schema, batches)
        replace_parts(self._path, [draft])


def file_sink(path: str, run: str, memory: Any, *, checkpoint: str | None, finite: bool) -> Sink:
    """Return a sink that adds to a file or folder, unless the run is like a batch job."""
    folder = is_folder(path)
    resumable = checkpoint is not None
    can_grow = folder or not (path.lower().endswith(".parquet") or is_url(path))
    if resumable and not can_grow:
        raise InputError(f"{path}: can't be added to, as --checkpoint needs; name a folder")
    if not resumable and (finite or not can_grow):
        return WholeOutput(path)
    return PartsFolder(path, run, memory) if folder else AppendedFile(path, memory, checkpoint)
