"""Writing results: to one file, or to a folder of Parquet parts."""

import operator
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from markov_engine.errors import InputError
from markov_engine.io.listing import BEING_REPLACED
from markov_engine.io.storage import (
    PathLike,
    absolute,
    check_folder,
    check_writable,
    file_type,
    is_url,
    locate,
    names_in,
    open_file,
    replacing,
    sync_folder,
)
from markov_engine.io.text_rows import csv_lines, json_lines

_SUFFIXES = (".parquet", ".csv", ".jsonl")
_PART_NAME = re.compile(r"markov-\d{5,}\.parquet")
_OURS = {b"written-by": b"markov-engine"}


def is_folder(output: PathLike) -> bool:
    """Tell whether an output is a folder of parts, and refuse it if it can't be written."""
    suffix = PurePosixPath(os.fspath(output)).suffix.lower()
    found = file_type(output)
    if found == fs.FileType.Directory or os.fspath(output).endswith("/") or not suffix:
        check_folder(output, absolute(output))
        return True
    if suffix not in _SUFFIXES:
        raise InputError(f"{output}: name a .parquet, .csv or .jsonl file, or a folder ending in /")
    check_writable(output)
    return False


def check_file(output: PathLike) -> None:
    if is_folder(output):
        raise InputError(f"{output}: name a .parquet, .csv or .jsonl file")


def write_file(path: PathLike, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write batches whole or not at all: as CSV or JSON Lines if so named, else as Parquet."""
    suffix = PurePosixPath(os.fspath(path)).suffix.lower()
    with replacing(path) as stream:
        if suffix not in (".csv", ".jsonl"):
            with pq.ParquetWriter(
                stream, schema.with_metadata(_OURS), compression="zstd"
            ) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        else:
            for at, batch in enumerate(batches):
                stream.write(
                    csv_lines(batch, header=not at) if suffix == ".csv" else json_lines(batch)
                )


def read_part(path: PathLike, schema: pa.Schema) -> list[pa.RecordBatch]:
    with open_file(path) as stream:
        return list(pq.ParquetFile(stream).read(use_threads=False).cast(schema).to_batches())


def replace_parts(folder: PathLike, drafts: Sequence[str]) -> None:
    """Make Parquet files, which lie below `folder`, its parts. No one else's file is touched."""
    system, root = locate(folder)
    there = set(names_in(folder))
    ours = {
        name for name in there if _PART_NAME.fullmatch(name) and _is_ours(system, f"{root}/{name}")
    }
    moves = {f"markov-{at:05d}.parquet": locate(draft)[1] for at, draft in enumerate(drafts)}
    for name in there.intersection(moves) - ours:
        raise InputError(f"{root}/{name}: is in the way and wasn't written by markov; move it")
    if ours and isinstance(system, fs.LocalFileSystem):
        _copy_modes(root, ours, moves)
    holders = {PurePosixPath(each).relative_to(root).parts[0] for each in moves.values()}
    at_once = len(moves) == 1 and ours <= moves.keys()
    if not at_once and not is_url(folder) and there <= ours | holders and _swapped(root, moves):
        return
    marker = f"{root}/{BEING_REPLACED}"
    if not at_once:
        system.open_output_stream(marker).close()
    for name, draft in moves.items():
        system.move(draft, f"{root}/{name}")
    for stale in ours.difference(moves):
        system.delete_file(f"{root}/{stale}")
    if not at_once or BEING_REPLACED in there:
        system.delete_file(marker)


def _copy_modes(root: str, old_names: set[str], drafts: dict[str, str]) -> None:
    """Give each draft the mode of the part that it replaces, or else what all old parts allow."""
    modes = {name: os.stat(f"{root}/{name}").st_mode & 0o777 for name in old_names}
    common_mode = reduce(operator.and_, modes.values())
    for name, draft in drafts.items():
        os.chmod(draft, modes.get(name, common_mode))


def _swapped(root: str, moves: dict[str, str]) -> bool:
    """Put a whole new folder in place of one that holds only our files, where that can be done."""
    parent, name = os.path.split(root)
    fixed = os.path.islink(root) or os.path.ismount(root) or os.path.samefile(root, os.curdir)
    if fixed or not os.access(parent, os.W_OK) or os.stat(root).st_uid != os.getuid():
        return False
    with tempfile.TemporaryDirectory(prefix=f".{name[:100]}.", dir=parent) as aside:
        os.mkdir(new := f"{aside}/new")
        shutil.copystat(root, new)
        for part, draft in moves.items():
            os.rename(draft, f"{new}/{part}")
        os.rename(root, f"{aside}/old")
        try:
            os.rename(new, root)
        except BaseException:
            if not os.path.exists(root):
                os.rename(f"{aside}/old", root)
            raise
    sync_folder(parent)
    return True


def _is_ours(system: fs.FileSystem, name: str) -> bool:
    with suppress(pa.ArrowException, OSError):
        return _OURS.items() <= (pq.read_schema(name, filesystem=system).metadata or {}).items()
    return False
