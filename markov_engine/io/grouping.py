"""From event rows in any order to sequences: split by a hash of the key, then order each bucket."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from markov_engine.arrays import Codes, Indices, Vector, frozen
from markov_engine.columns import NO_TIMES, Columns
from markov_engine.compaction import compact_batch, prune_dictionary
from markov_engine.compiled import lean_kernel
from markov_engine.errors import InputError, quoted
from markov_engine.hashing import hash_of, mixed, slot_of
from markov_engine.io.input_summary import InputSummary, get_key_roles
from markov_engine.io.reordering import destinations, moved, moved_column, sort_runs
from markov_engine.key_list import KeyList
from markov_engine.readings import as_rows, stacked
from markov_engine.sequences import NO_SYMBOLS, Sequences, first_and_last
from markov_engine.spelling import make_partition_keys, strip_zero_fractions
from markov_engine.symbols import alike, cast_names, encode, positions, sorted_union
from markov_engine.times import ticks

_KEYS_AT_A_TIME = 1 << 15


@dataclass(frozen=True)
class Fragment:
    """Some of a bucket's rows, as `event_rows` gives them, and where in the source they stood."""

    place: tuple[int, ...]
    rows: pa.RecordBatch
    file: str | None = None  # if it is a log

    def __reduce__(self) -> tuple[Any, ...]:
        return Fragment, (self.place, compact_batch(self.rows), self.file)


def buckets_of(keys: pa.Array, count: int) -> Codes:
    """Return each key's bucket, the same in every process. Keys are integers or strings."""
    buckets = np.empty(len(keys), np.int32)
    if pa.types.is_integer(keys.type):
        _hash_integers(frozen(keys.to_numpy().view(np.int64)), count, buckets)
    else:
        _, offsets, text = keys.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(keys) + 1, 4 * keys.offset)
        _hash_strings(frozen(np.frombuffer(text or b"", np.uint8)), frozen(bounds), count, buckets)
    return buckets


def split(
    fragment: Fragment, count: int, *, as_text: bool = False
) -> Iterator[tuple[int, Fragment]]:
    """Yield the part of a fragment that belongs to each of `count` buckets, rows kept in order."""
    if count == 1 or "key" not in fragment.rows.schema.names:
        yield 0, fragment
        return
    keys = fragment.rows["key"].cast(pa.string()) if as_text else fragment.rows["key"]
    places, offsets = destinations(buckets_of(make_partition_keys(keys), count), count)
    columns = [moved_column(each, places) for each in fragment.rows.columns]
    ordered = pa.record_batch(columns, fragment.rows.schema.names)
    for bucket in np.flatnonzero(np.diff(offsets)):
        rows = ordered[offsets[bucket] : offsets[bucket + 1]]
        rows = rows.set_column(0, "events", prune_dictionary(rows["events"]))
        yield int(bucket), replace(fragment, rows=rows)


def to_every_bucket(summary: InputSummary, count: int) -> Iterator[tuple[int, InputSummary]]:
    """Sent beside the fragments, this lets each bucket know the whole input with no other pass."""
    return ((bucket, summary) for bucket in range(count if summary != InputSummary() else 0))


def split_with_summary(
    fragment: Fragment, summary: InputSummary, count: int, *, as_text: bool = False
) -> Iterator[tuple[int, Fragment | InputSummary]]:
    yield from split(fragment, count, as_text=as_text)
    yield from to_every_bucket(summary, count)


def assemble(
    bucket: int, contents: Iterable[Fragment | InputSummary], columns: Columns
) -> list[Sequences]:
    """Return a bucket's sequences, as one batch or none."""
    fragments, summary = [], InputSummary()
    for each in contents:
        if isinstance(each, InputSummary):
            summary += each
        elif len(each.rows):
            fragments.append(each)
    summary.extent.check_usable()
    if not fragments:
        return []
    fragments.sort(key=lambda each: each.place)
    data = _ordered(fragments, replace(columns, templates=None), summary.text_roles)
    data = replace(data, place=(bucket,), extent=summary.extent)
    return [data.in_templates(columns.templates) if columns.templates else data]


def _ordered(fragments: list[Fragment], columns: Columns, text_roles: frozenset[str]) -> Sequences:
    """Return sequences by key and then by time. The fragments' order breaks ties in time."""
    files, sizes = [each.file for each in fragments], [len(each.rows) for each in fragments]
    # Each column is let go as it is used, since one key may have a great many rows.
    parts = {
        role: [each.rows[role] for each in fragments] for role in fragments[0].rows.schema.names
    }
    fragments.clear()
    _strip_integer_columns(parts, columns, text_roles)
    symbols, events = _joined_events(parts.pop("events"))
    keyed = "key" in parts and not columns.one_sequence
    keys, ranks = (
        _ranked(parts.pop("key")) if keyed else (pa.array([0]), np.zeros(len(events), np.int32))
    )
    places, offsets = destinations(ranks, len(keys))
    order = moved(np.arange(len(places), dtype=np.int32), places)
    spans, details = None, {}
    if "time" in parts:
        times = _joined_times(parts.pop("time"), columns.time or "time")
        kind, times = times.type, moved(ticks(times), places)
        del ranks, places
        sort_runs(times, order, offsets)
        details["time"] = pa.array(times).view(kind)
        if columns.time_format != NO_TIMES:
            spans = first_and_last(details["time"], offsets)
    events = events.take(order, axis=0)
    if "label" in parts:
        details["label"] = pa.concat_arrays(alike(parts["label"])).take(order)
    if "row" in parts:
        details["row"] = pa.concat_arrays(parts["row"]).take(order)
    if "line" in parts:
        names = pc.dictionary_encode(pa.array(files))
        details["file"] = names.take(np.repeat(np.arange(len(sizes)), sizes)[order])
        details["line"] = pa.concat_arrays(parts["line"]).take(order)
        details["masked"] = pa.DictionaryArray.from_arrays(events, symbols)
    data = Sequences(events, offsets, symbols, keys, np.ones(len(keys)), spans, columns)
    data = replace(data, details=pa.table(details) if details else None)
    data = data if columns.gap is None else data.cut(columns.gap)
    if columns.weight is not None:
        each = pa.concat_arrays(parts["weight"]).to_numpy()[order]
        data = replace(data, weights=_one_weight_each(each, data, columns.weight))
    return data if keyed else replace(data, keys=pa.array(np.arange(len(data))))


def _strip_integer_columns(
    parts: dict[str, list[pa.Array]], columns: Columns, text_roles: frozenset[str]
) -> None:
    """Rewrite `1.0` as `1`, in place, in the columns that hold only integers in the whole input."""
    for role in {"events", "label"}.intersection(parts) - text_roles:
        parts[role] = [strip_zero_fractions(part) for part in parts[role]]
    for index, role in enumerate(get_key_roles(columns)):
        if "key" in parts and role not in text_roles:
            parts["key"] = [strip_zero_fractions(part, index) for part in parts["key"]]


def _one_weight_each(weights: Vector, data: Sequences, column: str) -> Vector:
    firsts = weights[data.offsets[:-1]]
    for mixed_up in np.flatnonzero(weights != np.repeat(firsts, data.lengths))[:1]:
        key = data.keys[np.searchsorted(data.offsets, mixed_up, side="right") - 1]
        raise InputError(
            f"column {quoted(column)} changes within a sequence of key {quoted(key)}; "
            "a weight belongs to a whole sequence"
        )
    return firsts


def _joined_events(parts: list[pa.Array]) -> tuple[pa.Array, NDArray[Any]]:
    if not all(pa.types.is_dictionary(part.type) for part in parts):
        return NO_SYMBOLS, stacked([as_rows(part) for part in parts])
    encoded = [encode(part, cast_names) for part in parts]  # Masked log lines must stay exact.
    symbols = sorted_union([own for own, _ in encoded])
    return symbols, np.concatenate(
        [positions(own, symbols, 0).take(codes) for own, codes in encoded]
    )


def _joined_times(parts: list[pa.Array], name: str) -> pa.Array:
    tables = [pa.table({"time": part}) for part in parts]
    try:
        return pa.concat_tables(tables, promote_options="permissive")["time"].combine_chunks()
    except pa.ArrowException as error:
        kinds = " and ".join(sorted({str(part.type) for part in parts}))
        raise InputError(
            f"column {quoted(name)} holds {kinds} in different parts of the input; "
            "write all times in one way"
        ) from error


def _ranked(parts: list[pa.Array]) -> tuple[pa.Array, Codes]:
    """Return the distinct keys, sorted, and each row's position among them."""
    if pa.types.is_integer((parts := alike(parts))[0].type):
        encoded = pc.dictionary_encode(pa.concat_arrays(parts))
        keys, entries = encoded.dictionary, encoded.indices.to_numpy()
    else:
        # Taken a little at a time, the table grows with the distinct keys, and stays in the cache.
        found, step = KeyList(), _KEYS_AT_A_TIME
        entries = np.concatenate(
            [
                found.entries_of(part[at : at + step])
                for part in parts
                for at in range(0, len(part), step)
            ]
        )
        keys = found.to_arrow().cast(pa.string())
    order = pc.sort_indices(keys).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return keys.take(order), ranks[entries]


@lean_kernel
def _hash_integers(keys: Indices, count: int, buckets: Codes) -> None:
    for row in range(len(buckets)):
        buckets[row] = slot_of(mixed(np.uint64(0), keys[row]), count)


@lean_kernel
def _hash_strings(text: NDArray[np.uint8], bounds: Codes, count: int, buckets: Codes) -> None:
    for row in range(len(buckets)):
        # Mixed once more, or a bucket's keys would crowd one stretch of a `KeyList`'s table.
        buckets[row] = slot_of(mixed(hash_of(text, bounds[row], bounds[row + 1]), 1), count)
