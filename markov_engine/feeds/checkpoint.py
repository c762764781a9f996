"""A stream's checkpoint: its scorer, source position and sinks' memories, in one file.

The directory also holds a copy of each model with open sessions, for when another takes over.
"""

import fcntl
import fnmatch
import os
from dataclasses import asdict, dataclass
from typing import Any

from markov_engine.errors import InputError, naming
from markov_engine.io.model_file import checking, header_of, pack, read_fields
from markov_engine.io.storage import (
    FileType,
    absolute,
    check_folder,
    file_type,
    is_url,
    names_in,
    remove,
    replacing,
)
from markov_engine.load import load
from markov_engine.stream.scorer import StreamScorer

_WHAT = "checkpoint"


@dataclass(frozen=True)
class HostState:
    """What a checkpoint holds beside the scorer."""

    run: str
    model_name: str
    source: str
    position: Any
    outputs: dict[str, str | None]  # where each kind of row goes
    memories: dict[str, Any]  # of each kind's sink

    def __post_init__(self) -> None:
        if not self.run.replace("-", "").isalnum() or self.outputs.keys() != self.memories.keys():
            raise InputError("its run or its outputs are not as written")


class Checkpoint:
    def __init__(self, folder: str) -> None:
        check_folder(folder, absolute(folder))
        self.name, self._folder, self._lock = folder, absolute(folder).rstrip("/"), None
        self._file = f"{self._folder}/stream.checkpoint"
        self._saved_models: set[str] = set()
        if not is_url(folder):  # An object store has no locks.
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            self._lock = os.open(f"{self._folder}/stream.lock", os.O_CREAT | os.O_RDWR, 0o600)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.close()
                raise InputError(f"{folder}: another stream is using this checkpoint") from None
        self._remove(".stream.*.tmp")

    def _remove(self, pattern: str) -> None:
        for name in fnmatch.filter(names_in(self._folder), pattern):
            if (path := f"{self._folder}/{name}") not in self._saved_models:
                remove(path)

    def read(self) -> tuple[StreamScorer, HostState] | None:
        if file_type(self._file) == FileType.NotFound:
            return None
        fields = read_fields(self._file, _WHAT)
        with naming(str(self._file)):
            with checking(_WHAT):
                host = HostState(**fields["host"])
                model, *replaced_models = (
                    load(self._model_file(entry["model"]))
                    for entry in (fields, *fields["replaced"])
                )
            return StreamScorer.from_fields(model, fields, replaced_models), host

    def write(self, scorer: StreamScorer, host: HostState) -> None:
        models = {
            self._model_file(model.fingerprint): model
            for model in (*scorer.replaced_models, scorer.model)
        }
        for path in models.keys() - self._saved_models:
            models[path].save(path)
        with replacing(self._file) as stream:
            pack(
                header_of("stream", None) | scorer.to_fields() | {"host": asdict(host)},
                stream,
                compress=False,
            )
        if models.keys() != self._saved_models:
            self._saved_models = set(models)
            self._remove("stream.????????????????.model")

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def _model_file(self, fingerprint: str) -> str:
        return f"{self._folder}/stream.{int(fingerprint[:16], 16):016x}.model"
