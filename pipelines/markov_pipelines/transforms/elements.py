"""The elements of users' PCollections, as Arrow batches."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import pyarrow as pa
from apache_beam.utils.timestamp import Timestamp

from markov_engine import InputError
from markov_engine.columns import find_column
from markov_engine.errors import quoted, unknown
from markov_engine.io.nested import flattened
from markov_engine.symbols import arrow_array


def is_arrow(element: Any) -> bool:
    return isinstance(element, pa.RecordBatch | pa.Table)


def row_count(element: Any) -> int:
    return len(element) if is_arrow(element) else 1


def fields_of(row: Any) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        return dict(row._asdict())
    raise InputError(f"expected dicts, Rows or Arrow batches, not {type(row).__name__}")


def plain(value: Any) -> Any:
    return value.to_utc_datetime(has_tz=True) if isinstance(value, Timestamp) else value


def to_arrow(elements: Any, wanted: list[str] | None) -> Iterator[Any]:
    """Yield the rows in a list of elements. Every row must have the `wanted` fields.

    Other fields may be of any type, or of several, so they are kept in name only.
    """
    for element in filter(is_arrow, elements):
        yield from map(flattened, filter(len, pa.table(element).to_batches()))
    rows = [fields_of(element) for element in elements if not is_arrow(element)]
    if rows:
        names = list(rows[0])
        read = names if wanted is None else [find_column(name, names) or name for name in wanted]
        unread = {name: pa.nulls(len(rows)) for name in names}
        yield pa.record_batch(unread | {name: _column(name, rows) for name in read})


def _column(name: str, rows: list[Mapping[str, Any]]) -> pa.Array:
    try:
        values = [plain(row[name]) for row in rows]
    except KeyError:
        lacking = next(row for row in rows if name not in row)
        raise InputError(f"a row has {unknown('field', name, lacking)}") from None
    if len({each.tzinfo is None for each in values if isinstance(each, datetime)}) > 1:
        raise InputError(f"field {quoted(name)} mixes times that have a zone and times that don't")
    return arrow_array(f"the values of {quoted(name)}", values)
