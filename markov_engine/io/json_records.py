"""Records of JSON text to a batch of the columns that are wanted. No bad record stops it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from markov_engine.arrays import Indices
from markov_engine.columns import find_column
from markov_engine.errors import InputError, quoted, unknown
from markov_engine.io.nested import MAX_DEPTH, flattened

_VECTOR = pa.list_(pa.float64())
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_RECORDS_TO_SEE_A_FIELD = 100
_Path = tuple[str, ...]


@dataclass(frozen=True)
class Parsed:
    batch: pa.RecordBatch
    records: pa.Array  # each row's text
    rows: Indices  # each row's place among the records given
    faults: list[str] = field(default_factory=list)
    faulty: list[str] = field(default_factory=list)  # the records that have those faults


def nonblank(lines: pa.Array) -> pa.Array:
    """Return lines of bytes, trimmed, without those that are blank."""
    lines = pc.ascii_trim_whitespace(lines.view(pa.large_string())).view(pa.large_binary())
    return lines.filter(pc.greater(pc.binary_length(lines), 0))


class JsonParser:
    """Parses a batch in Arrow, with the types of its first record; if that fails, one by one."""

    def __init__(
        self,
        names: Iterable[str],
        check_first: Callable[[Iterable[str]], None] | None = None,
        vector: str | None = None,
    ) -> None:
        self._vector = vector  # the field that holds a list of numbers
        self._names, self._check_first = list(dict.fromkeys(names)), check_first
        self._spelled: dict[str, _Path] = {}  # the fields seen so far, as the records spell them
        self._fields: dict[str, None] = {}
        self._objects = 0

    def parse(self, records: pa.Array) -> Parsed:
        records = records.cast(pa.large_binary())
        if len(self._spelled) == len(self._names) or self._learn_from(records[:1]):
            with suppress(
                ValueError, pa.ArrowException, RecursionError, LookupError, AttributeError
            ):
                return self._parse_together(records)
        return self._parse_apart(records)

    def check_fields(self, *, ended: bool = False) -> None:
        """Refuse a field that none of the first records has: its name is probably wrong."""
        if self._objects >= (1 if ended else _RECORDS_TO_SEE_A_FIELD):
            for name in self._names:
                if name not in self._spelled:
                    raise InputError(unknown("field", name, self._fields))

    def _learn_from(self, records: pa.Array) -> bool:
        for record in records.to_pylist():
            if isinstance(found := _loaded(record), dict):
                self._learn(found)
        return len(self._spelled) == len(self._names)

    def _learn(self, record: dict[str, Any]) -> None:
        if len(self._spelled) == len(self._names):
            return
        if not self._objects and self._check_first:
            self._check_first(record)
        self._objects += 1
        paths = {".".join(path): path for path in _paths(record)}
        self._fields |= dict.fromkeys(paths) if self._objects <= _RECORDS_TO_SEE_A_FIELD else {}
        for name in self._names:
            with suppress(InputError):
                if found := find_column(name, list(paths)):
                    self._spelled.setdefault(name, paths[found])

    def _parse_together(self, records: pa.Array) -> Parsed:
        text = records.cast(pa.large_string())
        first = json.loads(text[0].as_py())
        fields = [self._spelled[name] for name in self._names]
        types = {each: _TYPES.get(type(_value(first, each)), pa.string()) for each in fields}
        schema = pa.schema(
            _fields(types | ({self._spelled[self._vector]: _VECTOR} if self._vector else {}))
        )
        # Arrow would pass over a record that is two objects, or join two that make one.
        if not pc.all(pc.and_(pc.starts_with(text, "{"), pc.ends_with(text, "}"))).as_py():
            raise ValueError("not an object a record")
        whole = pa.LargeListArray.from_arrays([0, len(text)], text)
        buffer = pc.binary_join(whole, pa.scalar("\n", text.type))[0].as_buffer()
        table = pyarrow.json.read_json(
            pa.BufferReader(buffer),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(buffer) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        if len(table) != len(records):
            raise ValueError("not an object a record")
        table.validate(full=True)
        flat = flattened(table.combine_chunks().to_batches()[0])
        batch = pa.record_batch([flat[".".join(each)] for each in fields], self._names)
        return Parsed(batch, text, np.arange(len(text)))

    def _parse_apart(self, records: pa.Array) -> Parsed:
        rows, kept, faults, texts = [], [], [], []
        for at, record in enumerate(records.to_pylist()):
            row = self._row(_loaded(record))
            if isinstance(row, str):
                faults.append(row)
                texts.append(record.decode(errors="backslashreplace"))
            else:
                rows.append(row)
                kept.append(at)
        columns = [
            (partial(pa.array, type=_VECTOR) if name == self._vector else _column)(
                [row[at] for row in rows]
            )
            for at, name in enumerate(self._names)
        ]
        places = np.array(kept, np.int64)
        text = records.take(places).cast(pa.large_string())
        return Parsed(pa.record_batch(columns, self._names), text, places, faults, texts)

    def _row(self, record: Any) -> list[Any] | str:
        """Return a record's values, or what is wrong with it."""
        if not isinstance(record, dict):
            return f"not JSON: {record}" if isinstance(record, Exception) else "not a JSON object"
        self._learn(record)
        values = [_value(record, self._spelled.get(name, (name,))) for name in self._names]
        for name, value in zip(self._names, values, strict=True):
            if name == self._vector:
                try:
                    pa.scalar(value, _VECTOR)
                except pa.ArrowException, TypeError, OverflowError:
                    return f"field {quoted(name)} is not a list of numbers"
            elif isinstance(value, list | dict):
                return f"field {quoted(name)} holds several values"
            if (
                isinstance(value, str)
                and not value.isascii()
                and value != value.encode(errors="replace").decode()
            ):
                return f"field {quoted(name)} is not valid Unicode"
        return values


def _paths(record: dict[str, Any], above: _Path = ()) -> Iterator[_Path]:
    for name, value in record.items():
        yield (path := (*above, name))
        if isinstance(value, dict) and len(path) < MAX_DEPTH:
            yield from _paths(value, path)


def _value(record: Any, path: _Path) -> Any:
    for name in path:
        record = record.get(name) if isinstance(record, dict) else None
    return record


def _fields(types: dict[_Path, pa.DataType]) -> dict[str, pa.DataType]:
    def of(name: str) -> pa.DataType:
        below = {path[1:]: kind for path, kind in types.items() if path[0] == name}
        return below[()] if () in below else pa.struct(_fields(below))

    return {path[0]: of(path[0]) for path in types}


def _loaded(record: bytes) -> Any:
    try:
        return json.loads(record.decode())
    except (ValueError, RecursionError) as error:
        return error


def _column(values: list[Any]) -> pa.Array:
    """Return values in their own type if they share one, and else as they would be written."""
    if _count_types(values) > 1:
        values = [int(value) if _is_integral_float(value) else value for value in values]
    if _count_types(values) <= 1:
        with suppress(OverflowError):
            return pa.array(values)
    return pa.array(
        [each if isinstance(each, str | None) else json.dumps(each) for each in values], pa.string()
    )


def _count_types(values: list[Any]) -> int:
    return len({type(value) for value in values} - {type(None)})


def _is_integral_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < 2**53
