"""Paths and URLs, through Arrow's file systems; and writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from markov_engine.errors import InputError

PathLike = str | os.PathLike[str]
FileType = fs.FileType

_SETTINGS = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"),
    "gs": ("STORAGE_EMULATOR_HOST",),
}


def is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def locate(path: PathLike) -> tuple[fs.FileSystem, str]:
    """Return the file system that a path or URL is in, and its full name there."""
    text = os.fspath(path)
    if not is_url(text):
        return fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text))
    scheme, _, name = text.partition("://")
    try:
        if (
            scheme in ("s3", "gs")
            and "=" not in name.partition("?")[2]
            and "@" not in name.partition("/")[0]
        ):
            settings = tuple(map(os.environ.get, _SETTINGS[scheme]))
            return _object_store(scheme, name.partition("/")[0], settings, os.getpid()), unquote(
                name
            ).rstrip("/")
        system, name = fs.FileSystem.from_uri(text)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{text}: {error}") from error
    return system, name.rstrip("/")


@lru_cache(maxsize=64)
def _object_store(
    scheme: str, bucket: str, settings: tuple[str | None, ...], _: int
) -> fs.FileSystem:
    """Making a client is slow, so each process keeps one for each bucket."""
    if scheme == "s3":
        endpoint, region = settings[0] or settings[1], settings[2] or settings[3]
        region = region or (None if endpoint else fs.resolve_s3_region(bucket))
        return fs.S3FileSystem(endpoint_override=endpoint, region=region)
    if emulator := settings[0]:
        protocol, _marker, host = emulator.rpartition("://")
        return fs.GcsFileSystem(anonymous=True, scheme=protocol or "http", endpoint_override=host)
    return fs.GcsFileSystem()


def absolute(path: PathLike) -> str:
    """Return a name that means the same in any working directory."""
    return os.fspath(path) if is_url(path) else locate(path)[1]


def file_type(path: PathLike) -> fs.FileType:
    system, name = locate(path)
    return system.get_file_info(name).type


def open_file(path: PathLike) -> pa.NativeFile:
    system, name = locate(path)
    return system.open_input_file(name)


def names_in(folder: PathLike) -> list[str]:
    system, name = locate(folder)
    return [
        each.base_name for each in system.get_file_info(fs.FileSelector(name, allow_not_found=True))
    ]


def remove(path: PathLike) -> None:
    """Remove a file, or a folder if it is empty."""
    system, name = locate(path)
    with suppress(OSError):
        if file_type(path) == FileType.File:
            system.delete_file(name)
        elif not is_url(path):
            os.rmdir(name)


def check_writable(path: PathLike) -> None:
    """Refuse, before any long work, a place where no file can be put."""
    if (found := file_type(path)) not in (fs.FileType.File, fs.FileType.NotFound):
        what = "a folder" if found == fs.FileType.Directory else "a pipe or a device"
        raise InputError(f"{path}: is {what}; name a file")
    check_folder(path, os.path.dirname(absolute(path)))


def check_folder(path: PathLike, folder: str) -> None:
    """Refuse `path` if files can't be made in `folder`, which need not exist yet."""
    if is_url(folder):
        return
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path}: can't be written, since {folder} is not a writable folder")


def sync_folder(folder: str) -> None:
    """Make renames in a local folder outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: PathLike) -> Iterator[pa.NativeFile]:
    """Yield a stream that becomes `path` only once all of it is written.

    Until then its name begins with a dot, so that readers of the folder pass over it.
    """
    check_writable(path)
    system, name = locate(path if is_url(path) else os.path.realpath(absolute(path)))
    folder, base = os.path.split(name)
    draft = f"{folder}/.{base[:100]}.{uuid.uuid4().hex}.tmp"
    local = isinstance(system, fs.LocalFileSystem)
    if local:
        system.create_dir(folder)
    try:
        with system.open_output_stream(draft, compression=None) as stream:
            if local and os.path.exists(name):
                os.chmod(draft, os.stat(name).st_mode & 0o777)
            yield stream
        if local:
            with open(draft, "rb+") as written:
                os.fsync(written.fileno())
        system.move(draft, name)
        if local:
            sync_folder(folder)
    except BaseException:
        with suppress(OSError):
            system.delete_file(draft)
        raise
