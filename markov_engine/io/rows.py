"""Checking a batch of rows, in either layout, and bringing its columns to the engine's types."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Indices, offsets_of
from markov_engine.columns import Columns, is_list
from markov_engine.dates import is_text
from markov_engine.decimals import with_points
from markov_engine.errors import InputError, naming, quoted
from markov_engine.io.splitting import split_text
from markov_engine.readings import as_rows, holds_numbers, to_column
from markov_engine.sequences import Sequences, check_weights
from markov_engine.symbols import as_labels, as_names, encode, joined
from markov_engine.times import Duration, as_times


def sequence_rows(rows: pa.RecordBatch, columns: Columns, first_row: int | None) -> Sequences:
    """Return rows that each hold a sequence. With no key they are numbered from `first_row`."""
    if columns.key is not None:
        keys = joined([_converted(rows, name, as_names) for name in columns.key_columns])
    elif first_row is None:
        keys = pa.nulls(len(rows), pa.int64())
    else:
        keys = np.arange(first_row, first_row + len(rows))
    weights = None if columns.weight is None else _filled(rows, columns.weight, _weights, first_row)
    numbers, parts = True if columns.more_events else columns.numbers, []
    for name in columns.event_columns:
        with naming(f"column {quoted(name)}", " "):
            lists = rows[name] if columns.split is None else split_text(rows[name], columns.split)
            parts.append(Sequences.from_arrow(lists, keys, weights, numbers))
            if not np.array_equal(parts[-1].offsets, parts[0].offsets):
                raise InputError(f"holds lists of other lengths than {quoted(columns.events)}")
    data = replace(parts[0], columns=columns)
    if columns.more_events:
        data = replace(data, values=np.hstack([part.values for part in parts]))
    if columns.label is None:
        return data
    if is_list(rows[columns.label].type):
        labels = _expand_null_lists(rows[columns.label], data.lengths)
    else:
        labels = _filled(rows, columns.label, as_labels, first_row)
    with naming(f"column {quoted(columns.label)}", " "):
        data = data.labelled(labels)
    if (event_labels := data.detail("label")) is None:
        return data
    return replace(data, details=pa.table({"label": untype_if_all_null(event_labels)}))


def untype_if_all_null(labels: pa.Array) -> pa.Array:
    """Give labels that are all null the null type, which joins with strings and with integers."""
    return pa.nulls(len(labels)) if labels.null_count == len(labels) else labels


def event_rows(rows: pa.RecordBatch, columns: Columns, first_row: int | None) -> pa.RecordBatch:
    """Return rows that each hold an event, as columns named after their roles."""
    result = {"events": _events(rows, columns)}
    if columns.key is not None:
        result["key"] = joined(
            [_filled(rows, name, as_names, first_row) for name in columns.key_columns]
        )
    times = partial(as_times, form=columns.time_format)
    converters: dict[str, Any] = {"time": times, "weight": _weights}
    for role, convert in converters.items():
        if role in columns.names:
            result[role] = _filled(rows, columns.names[role], convert, first_row)
    if columns.label is not None:
        result["label"] = untype_if_all_null(_converted(rows, columns.label, as_labels))
    if columns.gap is not None:
        Duration.parse("gap", columns.gap).in_ticks(result["time"][:0])
    return pa.record_batch(result)


def _events(rows: pa.RecordBatch, columns: Columns) -> pa.Array:
    """Return symbols as a dictionary array, or numbers."""
    names = columns.event_columns
    typed = columns.numbers is None and holds_numbers(rows[names[0]].type)
    if columns.numbers or columns.more_events or typed:
        return to_column(np.hstack([_converted(rows, name, as_rows) for name in names]))
    return _converted(rows, names[0], as_dictionary)


def _expand_null_lists(labels: pa.Array, lengths: Indices) -> pa.Array:
    """Replace each null list of labels by as many null labels as its sequence has events."""
    if not labels.null_count:
        return labels
    is_present = np.asarray(labels.is_valid())
    sizes = np.where(is_present, pc.fill_null(pc.list_value_length(labels), 0), lengths)
    has_value = np.repeat(is_present, sizes)
    values = labels.flatten().take(pa.array(np.cumsum(has_value) - 1, mask=~has_value))
    return pa.LargeListArray.from_arrays(offsets_of(sizes), values)


def _converted(rows: pa.RecordBatch, name: str, convert: Callable[[pa.Array], Any]) -> Any:
    with naming(f"column {quoted(name)}", " "):
        return convert(rows[name])


def _filled(
    rows: pa.RecordBatch, name: str, convert: Callable[[pa.Array], pa.Array], first_row: int | None
) -> pa.Array:
    values = _converted(rows, name, convert)
    if values.null_count:
        row = pc.index(values.is_null(), True).as_py()
        where = "a row" if first_row is None else f"row {first_row + row + 1}"
        raise InputError(
            f"column {quoted(name)} has no value in {where}; fill it in or remove the row"
        )
    return values


def as_dictionary(events: pa.Array) -> pa.DictionaryArray:
    symbols, codes = encode(events)
    missing = codes == len(symbols)
    return pa.DictionaryArray.from_arrays(
        pa.array(codes, mask=missing if missing.any() else None), symbols
    )


def _weights(values: pa.Array) -> pa.Array:
    values = with_points(values.cast(pa.string())) if is_text(values.type) else values
    try:
        weights = values.cast(pa.float64(), safe=False)
    except pa.ArrowException as error:
        raise InputError(f"must hold numbers, to serve as weights: {error}") from error
    check_weights("holds weights, which", weights.drop_null().to_numpy())
    return weights
