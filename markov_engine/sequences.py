"""`Sequences`, the one data type: a flat array of events, and where each sequence begins."""

import builtins
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from markov_engine.arrays import (
    Codes,
    Indices,
    Mask,
    Vector,
    as_immutable,
    concatenate_immutable,
    frozen,
    offsets_of,
    spans,
    stable_order,
)
from markov_engine.columns import Columns, is_list
from markov_engine.compaction import compact_array, compact_table, is_oversized_dictionary
from markov_engine.dates import is_text
from markov_engine.errors import InputError, naming
from markov_engine.extent import Extent
from markov_engine.hashing import coded_digests, digests_of, run_digests, tally
from markov_engine.logs.masked_lines import MaskedLines
from markov_engine.logs.templates import Templates
from markov_engine.python_lists import convert_lists
from markov_engine.readings import as_rows, holds_numbers, stacked, to_column, widened
from markov_engine.spelling import normalize_integer_column
from markov_engine.sums import total
from markov_engine.symbols import (
    alike,
    arrow_array,
    as_labels,
    as_names,
    cast_names,
    drop_unused_symbols,
    encode,
    positions,
    same,
    sorted_union,
)
from markov_engine.threads import in_threads, thread_count
from markov_engine.times import Duration, ticks

BATCH_EVENTS = 1 << 20
MAX_WEIGHT = 1e18
NO_SYMBOLS = pa.array([], pa.int64())
_LEAST_THREAD_EVENTS = 1 << 13


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """N sequences of symbols or numbers, with a key and a weight each. See `from_lists`."""

    # Symbols: int32 (events,), positions in `symbols`, and len(symbols) for a null.
    # Numbers: float64 (events, D), and NaN for a null.
    values: NDArray[Any]
    offsets: Indices  # (N + 1,)
    symbols: pa.Array  # distinct, in no particular order, and not all of them used
    keys: pa.Array
    weights: Vector
    times: pa.StructArray | None = None  # start_time and end_time
    columns: Columns | None = None  # what they were read from
    place: tuple[int, ...] = ()  # sorts the batches of one input into the input's order
    details: pa.Table | None = None  # a row an event: time; for logs, file, line and masked too
    extent: Extent | None = None
    labels: pa.Array | None = None  # one a sequence; those of events are among the details

    # Models check the coverage of a caller's whole input, but not of a batch, which may be all
    # novel by chance. This is not a field, so `replace`, slicing and pickling all reset it.
    is_whole_input: ClassVar[bool] = False
    __iter__: ClassVar[None] = None  # Otherwise `__getitem__` would make it look iterable.

    def __post_init__(self) -> None:
        # The kernels check no bounds, so all that they rely on is made immutable, then checked.
        flat = [("offsets", np.int64), ("weights", np.float64), ("values", np.int32)]
        if np.ndim(self.values) == 2:
            rows = np.asarray(self.values, np.float64)
            object.__setattr__(self, flat.pop()[0], as_immutable(rows))
        for name, kind in flat:
            array = np.asarray(getattr(self, name))
            if array.ndim != 1 or not np.can_cast(array.dtype, kind):
                raise InputError(f"{name} must be a flat array of {kind.__name__}")
            object.__setattr__(self, name, as_immutable(array.astype(kind, copy=False)))
        offsets, events = self.offsets, len(self.values)
        if (
            not len(offsets)
            or offsets[0]
            or offsets[-1] != events
            or (offsets[1:] < offsets[:-1]).any()
        ):
            raise InputError(f"offsets must rise from 0 to the number of events, {events}")
        if not self.dimensions and self.values.view(np.uint32).max(initial=0) > len(self.symbols):
            raise InputError(f"values must be from 0 to the number of symbols, {len(self.symbols)}")
        for name in ("keys", "weights", "times", "labels"):
            if (each := getattr(self, name)) is not None and len(each) != len(self):
                raise InputError(f"there are {len(each)} {name} for {len(self)} sequences")
        if self.details is not None and len(self.details) != events:
            raise InputError(f"there are {len(self.details)} rows of details for {events} events")
        check_weights("weights", self.weights)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        if is_oversized_dictionary(self.symbols, self.values.nbytes):
            state["symbols"], state["values"] = drop_unused_symbols(self.symbols, self.values)
        for name in ("symbols", "keys", "times", "labels"):
            if state[name] is not None:
                state[name] = compact_array(state[name])
        if self.details is not None:
            state["details"] = compact_table(self.details)
        return Sequences, tuple(state.values())

    @classmethod
    def from_lists(
        cls, lists: Iterable[Any], keys: Any = None, weights: Any = None, labels: Any = None
    ) -> Sequences:
        """Make sequences from lists of symbols or numbers, with None for a missing event.

        Keys default to 0, 1, ... and weights to 1. A string is a sequence of its letters, and a
        (T, D) array one of T events. labels: one for each sequence, or a list with one an event.
        """
        events = convert_lists(lists)
        try:
            data = cls.from_arrow(events, None if keys is None else _convert_keys(keys), weights)
            data = data.rename_symbols(normalize_integer_column(data.symbols))
            if labels is not None:
                data = data.labelled(arrow_array("labels", labels))._normalize_labels()
            return data.mark_whole_input()
        except InputError as error:
            raise InputError(f"Sequences.from_lists: {error}") from None

    @classmethod
    def from_arrow(
        cls, lists: pa.Array, keys: Any = None, weights: Any = None, numbers: bool | None = None
    ) -> Sequences:
        """Make sequences from an Arrow list column. A null list is an empty sequence.

        numbers: whether the events are numbers; by default, if they are floats or lists.
        """
        lists = arrow_array("events", lists)
        if not is_list(lists.type):
            raise InputError(f"events must be lists, not {lists.type}")
        events = lists.flatten()
        numbers = holds_numbers(events.type) if numbers is None else numbers
        symbols, values = (NO_SYMBOLS, as_rows(events)) if numbers else encode(events)
        offsets = offsets_of(pc.fill_null(pc.list_value_length(lists), 0).to_numpy())
        keys = arrow_array("keys", np.arange(len(lists)) if keys is None else keys)
        try:
            weights = np.ones(len(lists)) if weights is None else np.array(weights, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"weights must be numbers: {error}") from error
        return cls(values, offsets, symbols, keys, weights)

    @classmethod
    def concatenate(cls, batches: Sequence[Sequences]) -> Sequences:
        """Join one or more batches, whatever their vocabularies."""
        if len(batches) == 1:
            return batches[0]
        if any(batch.dimensions for batch in batches):
            symbols, values = NO_SYMBOLS, stacked([each.as_numbers().values for each in batches])
        else:
            symbols = sorted_union([batch.symbols for batch in batches])
            values = concatenate_immutable([batch.codes_in(symbols) for batch in batches])
        times = [batch.times for batch in batches]
        labels = [batch.labels for batch in batches]
        details = [batch.details for batch in batches]
        extents = list(dict.fromkeys(filter(None, (batch.extent for batch in batches))))
        return replace(
            batches[0],
            values=values,
            offsets=offsets_of(np.concatenate([batch.lengths for batch in batches])),
            symbols=symbols,
            keys=pa.concat_arrays(alike([batch.keys for batch in batches])),
            weights=np.concatenate([batch.weights for batch in batches]),
            times=None if any(each is None for each in times) else _joined_times(times),
            details=None if any(each is None for each in details) else _joined(details),
            labels=None
            if any(each is None for each in labels)
            else pa.concat_arrays(alike(labels)),
            extent=total(extents) if extents else None,
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: builtins.slice) -> Sequences:
        """Return a range of the sequences, as in `data[:100]`."""
        if not isinstance(index, builtins.slice):
            raise InputError(
                f"Sequences takes a slice such as data[:10], not {index!r}; for the events of one "
                "sequence, use data.to_lists()[index]"
            )
        return self.take(np.arange(len(self))[index]).mark_whole_input()

    def __repr__(self) -> str:
        return f"<Sequences: {len(self):,} sequences, {len(self.values):,} events>"

    @property
    def lengths(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def dimensions(self) -> int:
        """How many numbers an event is; 0 if events are symbols."""
        return int(self.values.shape[1]) if self.values.ndim == 2 else 0

    @property
    def missing(self) -> Mask:
        """(events,) whether nothing at all is known of each event."""
        if self.dimensions:
            return np.isnan(self.values).all(axis=1)
        return np.equal(self.values, len(self.symbols))

    @property
    def positions(self) -> Indices:
        """(events,) each event's position in its sequence, from 0."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)

    def count(self, chosen: Mask) -> Indices:
        """Return (N,) how many of the chosen events each sequence has."""
        return np.diff(np.searchsorted(np.flatnonzero(chosen), self.offsets))

    def digests(self) -> NDArray[np.uint64]:
        """Return (N,) a hash of each sequence's events, whatever their codes."""
        if self.dimensions:
            bits = (np.nan_to_num(self.values, nan=np.pi) + 0.0).view(np.uint64)
            return run_digests(bits.ravel(), self.offsets * self.dimensions)
        by_code = np.append(digests_of(self.symbols), np.uint64(0))
        return coded_digests(by_code, self.values, self.offsets)

    def as_numbers(self, dimensions: int | None = None) -> Sequences:
        """Return the events as numbers. Symbols must be integers, or spell numbers."""
        if self.dimensions and dimensions in (None, self.dimensions):
            return self
        with naming("each event", " "):
            rows = self.values if self.dimensions else as_rows(self._events())
        return replace(self, values=widened(rows, dimensions or 1), symbols=NO_SYMBOLS)

    def as_symbols(self) -> Sequences:
        """Return the events as symbols. Numbers must be whole, and one an event."""
        if not self.dimensions:
            return self
        with naming("the column of events", " "):
            symbols, values = encode(self._events())
        return replace(self, values=values, symbols=symbols)

    def labelled(self, labels: pa.Array) -> Sequences:
        """Return the sequences with a label each, or, given lists, with a label an event."""
        if not is_list(labels.type):
            return replace(self, labels=as_labels(labels))
        lengths = pc.fill_null(pc.list_value_length(labels), 0).to_numpy()
        if not np.array_equal(lengths, self.lengths):
            raise InputError("must hold as many labels as there are events, in every sequence")
        return replace(self, details=pa.table({"label": as_labels(labels.flatten())}))

    def _normalize_labels(self) -> Sequences:
        if self.labels is not None:
            return replace(self, labels=normalize_integer_column(self.labels))
        labels = normalize_integer_column(self.detail("label"))
        return replace(self, details=pa.table({"label": labels}))

    def rename_symbols(self, names: pa.Array) -> Sequences:
        """Return the sequences with `names` in place of `symbols`. Equal names are merged."""
        if names is self.symbols:
            return self
        symbols, codes = encode(names, cast_names)
        values = np.append(codes, np.int32(len(symbols))).take(self.values)
        return replace(self, values=values, symbols=symbols)

    def mark_whole_input(self, is_whole_input: bool = True) -> Sequences:
        """Return a shallow copy with `is_whole_input` set."""
        marked = object.__new__(Sequences)
        vars(marked).update(vars(self), is_whole_input=is_whole_input)
        return marked

    def codes_in(self, symbols: pa.Array) -> Codes:
        """Return the events as codes of another vocabulary: V for a null, V + 1 for a novel one."""
        if self.dimensions:
            return self.as_symbols().codes_in(symbols)
        if same(self.symbols, symbols):
            return self.values
        return frozen(positions(self.symbols, symbols, len(symbols) + 1).take(self.values))

    def to_arrow(self) -> pa.LargeListArray:
        """Return the events as an Arrow list column."""
        return pa.LargeListArray.from_arrays(self.offsets, self._events())

    def _events(self) -> pa.Array:
        if self.dimensions:
            return to_column(self.values)
        return self.symbols.take(pa.array(self.values, mask=self.missing))

    def to_lists(self) -> list[list[Any]]:
        return list(self.to_arrow().to_pylist())

    def table(self, **results: Any) -> pa.Table:
        """Return a row a sequence: its key, the given columns, and its times if it has any."""
        if self.times is not None:
            results["start_time"], results["end_time"] = self.times.flatten()
        return pa.table({"key": self.keys, **results})

    def event_table(self, **results: Any) -> pa.Table:
        """Return a row an event: key, position, its time if it has one, event and `results`."""
        keys = self.keys.take(np.repeat(np.arange(len(self)), self.lengths))
        times = {} if (time := self.detail("time")) is None else {"time": time}
        columns = {"key": keys, "position": self.positions, **times, "event": self._events()}
        return pa.table(columns | results)

    def restore_row_order[Results: (NDArray[Any], pa.Table)](self, results: Results) -> Results:
        """Reorder per-event results to follow the rows of the frame that a model was given.

        Results for any other input are returned unchanged, in the order of `values`.
        """
        if (rows := self.detail("row")) is None:
            return results
        order = stable_order(rows.to_numpy())
        return results[order] if isinstance(results, np.ndarray) else results.take(order)

    def take(self, indices: Indices) -> Sequences:
        """Return the sequences at `indices`."""
        offsets = offsets_of(self.lengths[indices])
        return self._part(indices, spans(self.offsets, indices), offsets)

    def folded(self) -> Sequences:
        """Return what a fit needs: each distinct sequence once, with its copies' total weight."""
        if self.dimensions:
            return self
        firsts, weights, _ = tally(self.values, self.offsets, self.weights)
        if (len(firsts) == len(self) and weights.all()) or weights.max(initial=0) > MAX_WEIGHT:
            return self
        distinct = replace(self, details=None).take(firsts[weights > 0])
        return replace(distinct, weights=weights[weights > 0])

    def anonymous(self) -> Sequences:
        """Return the same sequences without their keys and times, which a fit doesn't need."""
        return replace(self, keys=pa.nulls(len(self)), times=None, details=None, labels=None)

    def slice(self, first: int, last: int) -> Sequences:
        """Return the sequences from `first` up to `last`, without copying their events."""
        if first == 0 and last >= len(self):
            return self
        offsets = self.offsets[first : last + 1]
        return self._part(np.s_[first:last], np.s_[offsets[0] : offsets[-1]], offsets - offsets[0])

    def heads(self, lengths: Indices, which: Any = np.s_[:]) -> Sequences:
        """Return the first events of each sequence, or of those at `which`."""
        offsets = offsets_of(lengths)
        events = np.repeat(self.offsets[:-1][which] - offsets[:-1], lengths) + np.arange(
            offsets[-1]
        )
        return self._part(which, events, offsets)

    def stretch(self, first: int, last: int) -> Sequences:
        """Return some of the events of a lone sequence, without copying them."""
        return self._part(np.s_[:], np.s_[first:last], np.array([0, len(self.values[first:last])]))

    def regrouped(self, events: Indices, offsets: Indices) -> Sequences:
        """Return new sequences, numbered from 0, made of the events at these places."""
        count, details = len(offsets) - 1, _picked(self.details, events)
        keys, weights = pa.array(np.arange(count)), np.ones(count)
        return Sequences(self.values[events], offsets, self.symbols, keys, weights, details=details)

    def detail(self, name: str) -> pa.Array | None:
        """Return one of the `details`, if there is such a column."""
        if self.details is None or name not in self.details.column_names:
            return None
        column = self.details[name]
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def cut(self, gap: str) -> Sequences:
        """Return sessions, cut where a sequence's `time` details are further apart than `gap`."""
        if (times := self.detail("time")) is None or not len(times):
            return self
        silences = np.diff(ticks(times)) > Duration.parse("gap", gap).in_ticks(times[:-1])
        begins = np.concatenate([[True], silences, [True]])
        begins[self.offsets] = True
        offsets = np.flatnonzero(begins)
        owners = np.searchsorted(self.offsets, offsets[:-1], side="right") - 1
        return replace(
            self,
            offsets=offsets,
            keys=self.keys.take(owners),
            weights=self.weights[owners],
            times=self.times and first_and_last(times, offsets),
            columns=self.columns and replace(self.columns, gap=gap),
        )

    def in_templates(self, templates: Templates | None = None) -> Sequences:
        """Return a log's sequences with these templates, or else its own, as their symbols."""
        masked = self.detail("masked")
        if masked is None or self.columns is None:
            return self
        if templates is None:
            key_hashes = digests_of(self.keys) * np.uint64(not self.columns.one_sequence)
            lines = MaskedLines.of(masked, np.repeat(key_hashes, self.lengths))
            templates = lines.templates(keys_span_sessions=self.columns.keys_span_sessions)
        if templates == self.columns.templates:
            return self
        symbols, codes = encode(templates.match(masked.dictionary))
        columns = replace(self.columns, templates=templates)
        return replace(self, values=codes.take(masked.indices), symbols=symbols, columns=columns)

    def map_batches[Result](
        self,
        function: Callable[[Sequences], Result],
        threads: int | None,
        most_events: int = 2 * BATCH_EVENTS,
    ) -> Iterator[Result]:
        """Yield `function` of each of one or more consecutive batches of about equal size."""
        if len(bounds := self.batches(threads, most_events)) == 1:
            return iter([function(self)])
        return in_threads(lambda each: function(self.slice(*each)), bounds, threads)

    def batches(self, threads: int | None, most_events: int) -> list[tuple[int, int]]:
        """Return each batch's first sequence, and the one after its last."""
        events, count = len(self.values), 1
        most = events // max(min(_LEAST_THREAD_EVENTS, most_events), 1)
        if most > 1 or threads is not None:
            workers = thread_count(threads)
            count = min(workers * -(-events // (workers * max(most_events, 1))), most)
        if count <= 1:
            return [(0, len(self))]
        cuts = np.searchsorted(self.offsets, np.arange(count) * events // count)
        return list(pairwise(np.unique([*cuts, len(self)]).tolist()))

    def _part(self, rows: Any, events: Any, offsets: Indices) -> Sequences:
        """Take sequences and their events, each by a slice or by indices."""
        return replace(
            self,
            values=self.values[events],
            offsets=offsets,
            keys=_picked(self.keys, rows),
            weights=self.weights[rows],
            times=_picked(self.times, rows),
            details=_picked(self.details, events),
            labels=_picked(self.labels, rows),
        )


def _convert_keys(keys: Any) -> pa.Array:
    keys = arrow_array("keys", keys)
    return normalize_integer_column(as_names(keys)) if is_text(keys.type) else keys


def _picked(values: Any, which: Any) -> Any:
    if values is None:
        return None
    return values.take(which) if isinstance(which, np.ndarray) else values[which]


def first_and_last(times: pa.Array, offsets: Indices) -> pa.StructArray:
    ends = [times.take(offsets[:-1]), times.take(offsets[1:] - 1)]
    return pa.StructArray.from_arrays(ends, ["start_time", "end_time"])


def check_weights(name: str, weights: Vector) -> None:
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) <= MAX_WEIGHT):
        wrong = weights[~((weights >= 0) & (weights <= MAX_WEIGHT))][0]
        raise InputError(f"{name} must be numbers from 0 to {MAX_WEIGHT:g}, not {wrong}")


def _joined_times(times: list[pa.StructArray]) -> pa.StructArray:
    tables = [pa.Table.from_struct_array(each) for each in times]
    return _joined(tables).to_struct_array().combine_chunks()


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks()
