"""A fit's checkpoint: the total of each pass so far.

Steps are pure, so going through the same totals leads to the same state, whatever is being fitted.
Each entry names the question that it answers; one that doesn't fit is simply computed again.
"""

import hashlib
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.errors import InputError
from markov_engine.io.model_file import Fields, checking, read_fields, write_fields
from markov_engine.io.storage import FileType, absolute, check_folder, file_type, names_in, remove
from markov_engine.model import Model
from markov_engine.stream.store import table_bytes, table_from

_KIND = "fit"
_ENTRY = re.compile(r"fit-\d{6}\.checkpoint")
_COLLECTIONS = {each.__name__: each for each in (tuple, list, frozenset)}
# Only these can be made from a file.
_SUMS = {
    "sums": ("Sums",),
    "hmm.model": ("ExpectedCounts",),
    "hmm.options": ("Survey",),
    "chain.counts": ("GramCounts",),
    "emissions.survey": ("EventSample",),
    "learn.sample": ("SequenceSample",),
    "learn.held_out": ("Comparison",),
    "classify.fit": ("_Census",),
    "sequences": ("Sequences",),
    "columns": ("Columns",),
    "logs.templates": ("Templates",),
}


def _flattened(value: Any, arrays: Fields) -> Any:
    """Return JSON for a value, with its arrays put in `arrays`."""
    if isinstance(value, pa.Array):
        return {"arrow": _flattened(table_bytes(pa.table({"values": value})), arrays)}
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple | list | frozenset):
        items = sorted(value) if isinstance(value, frozenset) else value
        return {type(value).__name__: [_flattened(each, arrays) for each in items]}
    if isinstance(value, Model):
        value = value.to_fields()
    if isinstance(value, partial):
        value = {"call": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, dict):
        return {"dict": {name: _flattened(each, arrays) for name, each in value.items()}}
    if is_dataclass(value):
        own = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"class": type(value).__name__} | _flattened(own, arrays)
    if callable(value):
        return [value.__name__, _flattened(getattr(value, "__self__", None), arrays)]
    return value


def _restored(value: Any, arrays: Fields) -> Any:
    if not isinstance(value, dict):
        return value
    kind, contents = next(iter(value.items()))
    if kind == "class":
        (module,) = (module for module, names in _SUMS.items() if contents in names)
        own = {name: _restored(each, arrays) for name, each in value["dict"].items()}
        return getattr(sys.modules[f"markov_engine.{module}"], contents)(**own)
    if kind == "arrow":
        return table_from(_restored(contents, arrays))["values"].combine_chunks()
    if kind == "array":
        return arrays[contents]
    return _COLLECTIONS[kind](_restored(each, arrays) for each in contents)


def digest_of(value: Any) -> str:
    """Return a digest that the last bits of floats, which differ by processor, seldom change."""
    arrays: Fields = {}
    digest = hashlib.sha256(json.dumps(_flattened(value, arrays)).encode())
    with np.errstate(over="ignore"):
        for array in arrays.values():
            digest.update(
                (array.astype(np.float32) if array.dtype.kind == "f" else array).tobytes()
            )
    return digest.hexdigest()


class Journal:
    def __init__(self, folder: str, inputs: Any, options: Any) -> None:
        check_folder(folder, absolute(folder))
        self.folder, self._next = folder.rstrip("/"), 0
        self._subject = {"input": digest_of(inputs), "options": digest_of(options)}
        self.replayed = 0
        self.found_other_pass = False  # whether an entry of this fit answered another question

    def _name(self, number: int) -> str:
        return f"{self.folder}/fit-{number:06d}.checkpoint"

    def what_changed(self) -> str | None:
        """Return "input" or "options" if the folder holds a fit that differs in that."""
        if file_type(self._name(0)) != FileType.File:
            return None
        saved = read_fields(self._name(0), "checkpoint")
        # A migration sets a digest to None if it can no longer be compared.
        differences = (
            name
            for name, digest in self._subject.items()
            if saved.get(name, "") not in (digest, None)
        )
        return next(differences, None)

    def total(self, question: Any, compute: Callable[[], Any]) -> Any:
        """Return the next pass's total: from the folder, or else computed and saved."""
        name, asked = self._name(self._next), self._subject | {"question": digest_of(question)}
        if self.replayed == self._next:
            with suppress(InputError), checking("checkpoint"):
                saved = read_fields(name, "checkpoint")
                if all(saved[key] == each for key, each in asked.items()):
                    found = _restored(saved["total"], saved)
                    self.replayed = self._next = self._next + 1
                    return found
                self.found_other_pass = all(
                    saved[key] in (asked[key], None) for key in self._subject
                )
        found, arrays = compute(), Fields()
        write_fields(name, _KIND, None, asked | {"total": _flattened(found, arrays)} | arrays)
        self._next += 1
        return found

    def clear(self) -> None:
        """Remove the entries, and the folder if nothing else is in it."""
        for name in filter(_ENTRY.fullmatch, names_in(self.folder)):
            remove(f"{self.folder}/{name}")
        remove(self.folder)
