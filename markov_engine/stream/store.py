"""The growing arrays that a stream's state lives in, and how they go into a snapshot."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from markov_engine.arrays import Indices, text_buffers, with_room
from markov_engine.errors import InputError
from markov_engine.io.model_file import Fields


class Rows:
    """Named arrays with a row for each of something. Rows are appended, and now and then culled."""

    def __init__(self, blank: dict[str, Any]) -> None:
        self._blank = {name: np.asarray(value) for name, value in blank.items()}
        self._arrays = {
            name: np.empty((0, *each.shape), each.dtype) for name, each in self._blank.items()
        }
        self.size = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name][: self.size]

    def append(self, count: int) -> None:
        for name, blank in self._blank.items():
            self._arrays[name] = with_room(self._arrays[name], self.size, self.size + count)
            self._arrays[name][self.size : self.size + count] = blank
        self.size += count

    def keep(self, rows: Indices) -> None:
        """Drop all but these rows, given in order. It is done in place, a stretch at a time."""
        for array in self._arrays.values():
            for at in range(0, len(rows), 1 << 14):
                stretch = rows[at : at + (1 << 14)]
                array[at : at + len(stretch)] = array[stretch]
        self.size = len(rows)

    def to_fields(self, prefix: str) -> Fields:
        return {prefix + name: self[name] for name in self._arrays}

    def restore(self, prefix: str, fields: Fields, size: int) -> None:
        for name, blank in self._blank.items():
            array = fields[prefix + name]
            if array.dtype != blank.dtype or array.shape != (size, *blank.shape):
                raise InputError(f"its {prefix}{name} has the wrong type or shape")
            self._arrays[name] = np.array(array, order="C")
        self.size = size


def table_bytes(table: pa.Table) -> NDArray[np.uint8]:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(stream.getvalue(), np.uint8)


def table_from(stored: NDArray[np.uint8]) -> pa.Table:
    table = pa.ipc.open_stream(pa.py_buffer(stored)).read_all()
    table.validate(full=True)
    return table


def joined(tables: list[pa.Table]) -> pa.Table:
    """Return tables as one, in the types of the last: a stream's types only ever widen."""
    schema = tables[-1].schema
    return pa.concat_tables(each if each.schema == schema else each.cast(schema) for each in tables)


def widen_schema(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """Return a schema that holds the values of both. Types with no common one become strings."""

    def widen_field(field: pa.Field) -> pa.Field:
        pair = [pa.schema([field]), pa.schema([other.field(field.name)])]
        try:
            return pa.unify_schemas(pair, promote_options="permissive").field(0)
        except pa.ArrowTypeError:
            return field.with_type(pa.string())

    return pa.schema(map(widen_field, schema))


def check_within(name: str, values: NDArray[Any], least: int, limit: Any) -> None:
    """Refuse stored indices that would take a kernel out of bounds."""
    if not ((values >= least) & (values < limit)).all():
        raise InputError(f"its {name} are out of range")


class Blobs:
    """A run of bytes for each row of some `Rows`, which hold where it lies. It begins empty."""

    _bytes: NDArray[np.uint8]
    _bounds: Indices
    _count: int  # of the runs

    def __init__(self, name: str) -> None:
        self._name, self.blank = name, {name: np.int64(0)}
        self._reset(np.empty(0, np.uint8), np.zeros(1, np.int64))

    def get(self, owners: Rows, rows: Indices | slice) -> pa.Array:
        buffers = [None, pa.py_buffer(self._bounds), pa.py_buffer(self._bytes)]
        held = pa.Array.from_buffers(pa.large_binary(), self._count, buffers)
        return held.take(owners[self._name][rows])

    def put(self, owners: Rows, rows: Indices, content: NDArray[np.uint8], bounds: Indices) -> None:
        if self._bounds[self._count] + 8 * self._count > self._tidy_at:
            self._tidy(owners)
        count, used = self._count, self._bounds[self._count]
        content, filled = content[bounds[0] : bounds[-1]], np.diff(bounds) > 0
        ends = used + bounds[1:][filled] - bounds[0]
        self._bytes = with_room(self._bytes, used, used + len(content))
        self._bounds = with_room(self._bounds, count + 1, count + 1 + len(ends))
        self._bytes[used : used + len(content)] = content
        self._bounds[count + 1 : count + 1 + len(ends)] = ends
        owners[self._name][rows] = (count - 1 + np.cumsum(filled)) * filled
        self._count += len(ends)

    def _reset(self, content: NDArray[np.uint8], bounds: Indices) -> None:
        self._bytes, self._bounds, self._count = content.copy(), np.append(0, bounds), len(bounds)
        self._tidy_at = 2 * (len(content) + 8 * len(bounds)) + (1 << 20)

    def _tidy(self, owners: Rows) -> None:
        """Drop the runs that were replaced, or whose rows have gone."""
        self._reset(*text_buffers(self.get(owners, np.s_[:])))
        owners[self._name][:] = 1 + np.arange(owners.size)

    def to_fields(self, owners: Rows) -> Fields:
        return {f"{self._name}s": table_bytes(pa.table({"run": self.get(owners, np.s_[:])}))}

    def restore(self, fields: Fields, owners: Rows) -> None:
        runs = table_from(fields[f"{self._name}s"])["run"].cast(pa.large_binary()).combine_chunks()
        self._reset(*text_buffers(runs))
        owners[self._name][:] = 1 + np.arange(len(runs)).reshape(owners.size)
