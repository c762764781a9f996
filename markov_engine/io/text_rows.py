"""Result rows as JSON Lines or CSV, built a column at a time in Arrow."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from markov_engine.arrays import offsets_of, text_buffers
from markov_engine.columns import is_list

_TEXT = pa.large_string()
_CONTROL = r"[\x00-\x1f\x7f-\x9f]"
_SUSPECT_BYTES = np.isin(np.arange(256), [*range(0x20), *b'"\\\x7f\xc2'])  # C1 codes begin with C2
# A spreadsheet runs a cell that begins like this, unless it is just a number.
_FORMULA, _NUMBER = r"^(\s*[=+\-@]|[\t\r])", r"^[+\-]?\d+(\.\d+)?$"


def json_objects(rows: pa.RecordBatch) -> pa.Array:
    """Return each row as the text of an object."""
    return _join(*_objects(rows.schema.names, rows.columns))


def json_lines(rows: pa.RecordBatch) -> pa.Buffer:
    """Return an object a row. JSON has no infinity, so that is written as a number too large."""
    if not len(rows):
        return pa.py_buffer(b"")
    lines = _join(*_objects(rows.schema.names, rows.columns), "\n")
    _, offsets, text = lines.buffers()
    return text[: np.frombuffer(offsets, np.int64)[len(lines)]]


def csv_lines(rows: pa.RecordBatch, *, header: bool) -> pa.Buffer:
    """Return a line a row. Lists are JSON, and text that could be a formula gets a leading '."""
    cells = pa.record_batch([_cell(column) for column in rows.columns], rows.schema.names)
    stream = pa.BufferOutputStream()
    pyarrow.csv.write_csv(cells, stream, pyarrow.csv.WriteOptions(include_header=header))
    return stream.getvalue()


def _cell(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        return _json(values)
    if pa.types.is_timestamp(values.type):
        return iso_times(values)
    if pa.types.is_string(values.type):
        risky = pc.and_not(
            pc.match_substring_regex(values, _FORMULA), pc.match_substring_regex(values, _NUMBER)
        )
        return pc.if_else(risky, _join("'", values), values)
    return values


def iso_times(times: pa.Array) -> pa.Array:
    """Return timestamps as ISO 8601 text, in UTC if they have a zone."""
    return _join(*_iso_parts(times))


def _iso_parts(times: pa.Array) -> list[pa.Array | str]:
    text = times.cast(pa.timestamp(times.type.unit)).cast(_TEXT)
    return [pc.replace_substring(text, " ", "T"), "Z" if times.type.tz else ""]


def _join(*parts: pa.Array | str) -> pa.Array:
    typed = []
    for fixed, run in groupby(parts, lambda part: isinstance(part, str)):
        own: list[Any] = list(run)
        typed += [pa.scalar("".join(own), _TEXT)] if fixed else [each.cast(_TEXT) for each in own]
    return pc.binary_join_element_wise(*typed, pa.scalar("", _TEXT))


def _objects(names: Sequence[str], columns: Sequence[pa.Array]) -> list[pa.Array | str]:
    """Return parts to join. Joining is most of the cost, so it is left to be done once."""
    parts: list[pa.Array | str] = []
    for name, column in zip(names, columns, strict=True):
        parts += [f"{',' if parts else '{'}{json.dumps(name)}:"]
        parts += (not column.null_count and _quoted(column)) or [_json(column)]
    return [*parts, "}"]


def _quoted(values: pa.Array) -> list[pa.Array | str] | None:
    if pa.types.is_timestamp(values.type):
        return ['"', *_iso_parts(values), '"']
    if values.type in (pa.string(), _TEXT, pa.string_view()):
        return ['"', _escaped(values.cast(_TEXT)), '"']
    return None


def _json(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_dictionary(kind):
        text = _json(values.dictionary).take(values.indices)
    elif is_list(kind):
        offsets = offsets_of(pc.fill_null(pc.list_value_length(values), 0).to_numpy())
        items = pa.LargeListArray.from_arrays(
            offsets, _json(values.flatten()), mask=values.is_null()
        )
        text = _join("[", pc.binary_join(items, pa.scalar(",", _TEXT)), "]")
    elif pa.types.is_struct(kind) and kind.num_fields:
        objects = _join(*_objects([field.name for field in kind], values.flatten()))
        text = pc.if_else(values.is_valid(), objects, None)
    elif parts := _quoted(values):
        text = _join(*parts)
    elif pa.types.is_floating(kind):
        text = values.cast(_TEXT)
        if not pc.all(pc.is_finite(values)).as_py():
            text = pc.if_else(pc.is_nan(values), None, pc.replace_substring(text, "inf", "1e999"))
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        text = values.cast(_TEXT)
    else:
        # Only a rejected record's own columns can be of other types.
        text = pa.array([json.dumps(each, default=str) for each in values.to_pylist()], _TEXT)
    return pc.fill_null(text, "null")


def _escaped(text: pa.Array) -> pa.Array:
    content, bounds = text_buffers(text)
    if not _SUSPECT_BYTES.take(content[bounds[0] : bounds[-1]]).any():
        return text
    text = pc.replace_substring_regex(text, r'(["\\])', r"\\\1")
    if pc.any(pc.match_substring_regex(text, _CONTROL)).as_py():
        for code in (*range(0x20), *range(0x7F, 0xA0)):
            text = pc.replace_substring(text, chr(code), f"\\u{code:04x}")
    return text
