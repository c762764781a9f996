"""From what a user names (files, folders, globs, URLs) to the files to read, in source order."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from pyarrow import fs

from markov_engine.errors import InputError
from markov_engine.io.storage import PathLike, absolute, is_url, locate, open_file

_FORMATS = {
    **dict.fromkeys(("", ".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz"}
_PARQUET_CODECS = (".gzip", ".snappy", ".zstd", ".brotli", ".lz4")
_LOG_NAME = re.compile(r"[^.]*|.*\.(?:log|out|err|txt)(?:[._-].*)?|.*[._-][\d._-]+")
BEING_REPLACED = "_markov-incomplete"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    path: str  # absolute, or a URL
    label: str  # as messages name it
    size: int
    partition: tuple[tuple[str, str | None], ...]  # from folders called name=value
    is_log: bool = False  # whatever its name says
    modified: int = 0  # in nanoseconds
    limit: int | None = None  # of text that is still being written: the bytes to read
    prose: str | None = None  # for text to split into letters or words: "lines" or "whole"
    encoding: str | None = None  # of text that isn't UTF-8
    checksum: str | None = None  # set only in a batch plan, by `pin_files`

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.path.lower()).suffix)

    @property
    def format(self) -> str | None:
        if self.is_log:
            return "prose" if self.prose else "log"
        name = PurePosixPath(self.path.lower())
        if name.stem.endswith(".parquet") and name.suffix in _PARQUET_CODECS:
            return "parquet"
        return _FORMATS.get((name.with_suffix("") if self.compression else name).suffix)


def list_files(inputs: Sequence[PathLike], *, logs: bool = False) -> list[File]:
    """Return each file once, in natural order: part-2 comes before part-10."""
    files: dict[str, File] = {}
    for each in inputs:
        found = files_of(os.fspath(each), logs=logs)
        if not found:
            raise InputError(f"{each}: no Parquet, CSV, JSON Lines or log files there")
        files |= {file.path: file for file in found}
    if not files:
        raise InputError("no input was given")
    return [files[path] for path in sorted(files, key=natural_order)]


def is_plain_text(path: str) -> bool:
    """Tell whether a file that is named outright is lines of text, whatever else it is called."""
    file = _file(path, 0)
    return file.compression is None and (file.format == "jsonl" or not _is_data(file))


def natural_order(path: str) -> list[tuple[list[str | int], str]]:
    def split(name: str) -> list[str | int]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]

    return [(split(name), name) for name in path.split("/")]


def files_of(given: str, *, logs: bool = False) -> list[File]:
    """Return the data files that one path, pattern or URL names, in any order.

    Where there are both tables and logs, `logs` says which are meant. JSON Lines may be either.
    """
    return wanted_of(list(candidates(given)), logs=logs)


def wanted_of(found: list[File], *, logs: bool) -> list[File]:
    tables = [file for file in found if not file.is_log]
    if tables and not (logs and len(tables) < len(found)):
        return tables
    return [file for file in found if file.format in ("log", "jsonl")]


def candidates(given: str) -> Iterator[File]:
    """Yield the tables, and the files that could be logs."""
    system, name = locate(given)
    info = system.get_file_info(name)
    if info.type == fs.FileType.File:
        file = replace(_file(given, info.size), modified=info.mtime_ns or 0)
        yield replace(file, is_log=not _is_data(file))
        return
    if info.type == fs.FileType.Directory:
        base = given.rstrip("/")
        entries = system.get_file_info(fs.FileSelector(name, recursive=True))
        if any(entry.base_name == BEING_REPLACED for entry in entries):
            raise InputError(
                f"{given}: a job is replacing its parts, or died doing so; wait, or run it again"
            )
        for entry in entries:
            below = entry.path[len(name) :]
            if entry.is_file and not _hidden(below):
                file = replace(_file(base + below, entry.size), modified=entry.mtime_ns or 0)
                file = replace(file, path=base + quote(below)) if is_url(base) else file
                if _is_data(file):
                    yield file
                elif _is_named_as_log(file):
                    yield replace(file, is_log=True)
        return
    if not glob.has_magic(given):
        raise InputError(f"{given}: no such file or folder")
    if is_url(given):
        folder = re.split(r"[*?[]", given)[0].rpartition("/")[0]
        pattern = given.removeprefix(f"{folder}/")
        for file in candidates(folder):
            below = PurePosixPath(file.label.removeprefix(f"{folder}/"))
            if any(each.full_match(pattern) for each in (below, *below.parents[:-1])):
                yield file
        return
    fixed = os.path.dirname(re.split(r"[*?[]", given)[0])
    found = {}
    for match in glob.iglob(os.path.expanduser(given), recursive=True):
        if not _hidden(os.path.relpath(match, os.path.expanduser(fixed) or ".")):
            found.update({file.path: file for file in candidates(match)})
    yield from found.values()


def _is_data(file: File) -> bool:
    """Hive gives Parquet files no ending, but then a README has none either."""
    if file.compression and file.format == "parquet":
        return False
    if PurePosixPath(file.path).suffix:
        return file.format is not None
    with open_file(file.path) as stream:
        return bool(stream.read(4) == b"PAR1")


def _is_named_as_log(file: File) -> bool:
    name = PurePosixPath(file.path.lower())
    return _LOG_NAME.fullmatch(name.stem if file.compression else name.name) is not None


def _hidden(below: str) -> bool:
    return any(part[0] in "._" and "=" not in part for part in below.split("/") if part.strip("."))


def _file(label: str, size: int) -> File:
    folders = (part.partition("=") for part in label.split("/")[:-1] if "=" in part[1:])
    partition = {
        unquote(name): None if value == _HIVE_NULL else unquote(value) for name, _, value in folders
    }
    return File(absolute(label), label, size, tuple(partition.items()))
