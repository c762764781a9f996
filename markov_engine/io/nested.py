"""Nested fields as columns: `page` in the struct `event`, or in a list of them, is `event.page`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from markov_engine.columns import is_list
from markov_engine.compiled import lean_kernel
from markov_engine.errors import InputError

MAX_DEPTH = 100
_TOO_DEEP = f"has values nested more than {MAX_DEPTH} deep; flatten them, or leave them out"
_QUOTE, _BACKSLASH, _OPEN_LIST, _END_LIST, _OPEN_OBJECT, _END_OBJECT = b'"\\[]{}'


def flattened(rows: pa.RecordBatch) -> pa.RecordBatch:
    if not any(_is_nested(field.type) for field in rows.schema):
        return rows
    found = [
        leaf
        for each in zip(rows.schema.names, rows.columns, strict=True)
        for leaf in _leaves(*each)
    ]
    return pa.record_batch([values for _, values in found], [name for name, _ in found])


def flat_schema(schema: pa.Schema) -> pa.Schema:
    if not any(_is_nested(field.type) for field in schema):
        return schema
    return flattened(
        pa.record_batch([pa.nulls(0, each.type) for each in schema], schema.names)
    ).schema


def check_json_depth(text: bytes) -> None:
    """Arrow would run out of stack as it worked out the type of a very deep value."""
    if _deepest(np.frombuffer(text, np.uint8)) > MAX_DEPTH:
        raise InputError(_TOO_DEEP)


@lean_kernel
def _deepest(text: NDArray[np.uint8]) -> int:
    depth = deepest = 0
    in_string = escaped = False
    for byte in text:
        if escaped:
            escaped = False
        elif byte == _QUOTE or in_string:
            in_string, escaped = in_string != (byte == _QUOTE), byte == _BACKSLASH
        else:
            depth += (byte in (_OPEN_LIST, _OPEN_OBJECT)) - (byte in (_END_LIST, _END_OBJECT))
            deepest = max(deepest, depth)
    return deepest


def _is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind.value_type if is_list(kind) else kind))


def _leaves(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if not _is_nested(values.type):
        yield name, values
    elif name.count(".") >= MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    elif is_list(values.type):
        lengths = pc.fill_null(pc.list_value_length(values), 0).cast(pa.int64())
        offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(lengths)])
        for inner, flat in _leaves(name, values.flatten()):
            yield inner, pa.LargeListArray.from_arrays(offsets, flat)
    else:
        for field, child in zip(values.type, values.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", child)
