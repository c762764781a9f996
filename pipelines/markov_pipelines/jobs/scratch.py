"""A temporary folder that a job's driver and workers share."""

import os
import pickle
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from markov_engine.io.storage import absolute, is_url, locate, open_file


@dataclass(frozen=True)
class Scratch:
    """Every file gets a new name, and counts only if that name reaches the job's sum.

    So a bundle that is retried leaves a stray file, and is never counted twice.
    """

    folder: str

    def new_name(self, suffix: str = "") -> str:
        return f"{self.folder}/{uuid.uuid4().hex}{suffix}"

    def put(self, value: Any, name: str | None = None) -> str:
        name = name or self.new_name()
        system, path = locate(name)
        with system.open_output_stream(path, compression=None) as stream:
            pickle.dump(value, stream, protocol=5)
        return name


def fetch(name: str, *, remove: bool = False) -> Any:
    """Return what `Scratch.put` stored."""
    with open_file(name) if is_url(name) else pa.memory_map(name) as stream:
        value = pickle.loads(stream.read_buffer())
    if remove:
        system, path = locate(name)
        system.delete_file(path)
    return value


@contextmanager
def scratch_in(location: str | None) -> Iterator[Scratch]:
    """Yield a new, private folder in `location` or the system's, and remove it afterwards.

    Folders that were made to hold it go too, unless something has been put in them.
    """
    folder = f"{absolute(location or tempfile.gettempdir()).rstrip('/')}/_markov-{uuid.uuid4().hex}"
    system, path = locate(folder)
    made = [] if is_url(folder) else [each for each in Path(path).parents if not each.exists()]
    if not is_url(folder):
        os.makedirs(path, mode=0o700)
    try:
        yield Scratch(folder)
    finally:
        with suppress(OSError):
            system.delete_dir(path)
            for parent in made:
                parent.rmdir()
