"""Validation and deduplication of a stream's records, independent of the model."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Indices, Mask
from markov_engine.columns import Columns, column_called, is_list
from markov_engine.errors import InputError, naming, quoted
from markov_engine.io.model_file import Fields
from markov_engine.io.nested import flattened
from markov_engine.key_list import RecentIds
from markov_engine.readings import as_rows, to_column, widened
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.ordering import EventOrder, Origin, Spans
from markov_engine.stream.rejects import format_records, rejects
from markov_engine.stream.store import table_bytes, table_from
from markov_engine.stream.timeline import FOREVER, Timeline
from markov_engine.symbols import alike, as_names, joined
from markov_engine.times import as_times

DEFAULT_LATENESS, DEFAULT_MAX_JUMP = "10s", "1d"
_VOTERS = 100


class _Sieve:
    """A batch whose unusable rows are being taken out."""

    def __init__(self, batch: pa.RecordBatch, records: pa.Array | None) -> None:
        self._records = batch if records is None else records
        self._rows = np.arange(len(batch))
        self.columns: dict[str, pa.Array] = {}
        self.rejected: list[pa.Table] = []

    def __len__(self) -> int:
        return len(self._rows)

    def format_records(self, indices: Indices) -> pa.Array:
        return format_records(self._records.take(self._rows[indices]))

    def reject(self, unwanted: Mask, reason: str, detail: str | list[str]) -> None:
        if unwanted.any():
            self.rejected.append(rejects(reason, detail, self._records.take(self._rows[unwanted])))
            self._rows, kept = self._rows[~unwanted], np.flatnonzero(~unwanted)
            self.columns = {role: values.take(kept) for role, values in self.columns.items()}

    def convert(self, role: str, name: str, function: Callable[[pa.Array], pa.Array]) -> None:
        """Convert a column, halving it until the values that can't be converted stand alone."""
        # A recursive closure would be a cycle, and hold every batch until the next collection.
        parts, faults, untried = [], {}, [(0, self.columns.pop(role))]
        while untried:
            first, values = untried.pop()
            try:
                parts.append(function(values))
            except (InputError, pa.ArrowException) as error:
                if half := len(values) // 2:
                    untried += [(first + half, values[half:]), (first, values[:half])]
                elif len(values):
                    faults[first] = f"column {quoted(name)} {error}"
        self.reject(np.isin(np.arange(len(self)), list(faults)), "malformed", [*faults.values()])
        self.columns[role] = pa.concat_arrays(alike(parts)) if parts else pa.array([], pa.int64())

    def require(self, role: str, name: str) -> None:
        if self.columns[role].null_count:
            missing = self.columns[role].is_null().to_numpy(zero_copy_only=False)
            self.reject(missing, "malformed", f"column {quoted(name)} has no value")


class Intake:
    def __init__(self, options: StreamOptions) -> None:
        self.options = options
        self.timeline: Timeline | None = None
        self.order = EventOrder(
            is_log=options.log,
            has_times=options.has_times,
            has_keys=options.window is None and "key" in options.names,
        )
        self.types: dict[str, pa.DataType] = {}  # of key and events, as they come out
        self._ids = RecentIds(options.max_buffered)
        self.valid_count = 0  # events passed to `order` since this object was made
        self._time_format = None if options.log else options.time_format or options.fitted_format
        self._sources = ("file", "line", "masked") if options.log else ()
        if "time" not in options.names:
            self.timeline = self.order.timeline

    def accept(
        self, batch: pa.RecordBatch, records: pa.Array | None, origin: Origin
    ) -> list[pa.Table]:
        """Add a batch's valid events to `order`, and return the rest as rejects."""
        sieve, names = _Sieve(batch, records), self.options.names
        sieve.columns = self._columns_of(flattened(batch))
        keys = [role for role in names if role.startswith("key")]
        for role in (*keys, "id") if self.options.dimensions else (*keys, "events", "id"):
            if role in names:
                sieve.convert(role, names[role], as_names)
        if self.options.dimensions:
            self._join_numbers(sieve)
        for role in keys:
            sieve.require(role, names[role])
        if keys:
            sieve.columns["key"] = joined([sieve.columns.pop(role) for role in keys])
        if "time" in names:
            sieve.require("time", names["time"])
            self._start_timeline(sieve.columns["time"])
            sieve.convert("time", names["time"], self._ticks)
        if "id" in names:
            sieve.reject(self._repeats(sieve.columns), "duplicate", "its key and id came before")
        if "time" not in names:
            sieve.columns["time"] = pa.array(
                max(self.order.watermark.max_time, 0) + 1 + np.arange(len(sieve))
            )
        key = sieve.columns.get("key", pa.array(np.zeros(len(sieve), np.int64)))
        columns = {"key": self._typed("key", key), "time": sieve.columns["time"]}
        columns["event"] = self._typed("events", sieve.columns["events"])
        if len(sieve):
            events = pa.table(columns | {name: sieve.columns[name] for name in self._sources})
            self.order.add(events, sieve.format_records, origin)
        self.valid_count += len(sieve)
        return sieve.rejected

    def _join_numbers(self, sieve: _Sieve) -> None:
        names = {
            role: name for role, name in self.options.names.items() if role.startswith("events")
        }
        width = 1 if len(names) > 1 else self.options.dimensions
        for role, name in names.items():
            sieve.convert(role, name, lambda values: to_column(widened(as_rows(values), width)))
        parts = [widened(as_rows(sieve.columns.pop(role)), width) for role in names]
        sieve.columns["events"] = to_column(widened(np.hstack(parts), self.options.dimensions))

    def times(self, values: Indices) -> pa.Array:
        """Return ticks as the times that go out."""
        if self.timeline is None or not self.options.has_times:
            return pa.nulls(len(values), pa.timestamp("us"))
        return self.timeline.from_ticks(values)

    def _columns_of(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        columns = {}
        for role, name in self.options.names.items():
            found = column_called(name, batch.schema.names)
            if is_list(batch[found].type) and not (
                role == "events" and self.options.dimensions > 1
            ):
                raise InputError(
                    f"column {quoted(name)} holds lists; a stream takes a row an event"
                )
            columns[role] = batch[found]
        self.options.check_keyless(batch.schema.names)
        return columns | {name: batch[name] for name in self._sources}

    def _typed(self, role: str, values: pa.Array) -> pa.Array:
        """Keep to the type that a column first had, unless integers are followed by strings."""
        if values.null_count < len(values):
            self.types[role] = (
                values.type if self.types.get(role, values.type) == values.type else pa.string()
            )
        return values.cast(self.types.get(role, values.type))

    def _start_timeline(self, values: pa.Array) -> None:
        """Go by the commonest kind of the first times, and refuse options that don't suit them."""
        if self.timeline is None and len(values) and not self.options.log:
            fitted = Columns(time_format=self.options.fitted_format)
            self._time_format = self.options.columns.dated(
                [("the stream", values)], fitted
            ).time_format
        votes: Counter[Timeline] = Counter()
        for at in range(len(values) if self.timeline is None else 0):
            with suppress(InputError, pa.ArrowException):
                times = as_times(values[at : at + 1], self._time_format).drop_null()
                votes.update([Timeline.of(times)] if len(times) else [])
            if votes.total() == _VOTERS:
                break
        for timeline, _ in votes.most_common(1):
            self._use(timeline)

    def _use(self, timeline: Timeline) -> None:
        texts = {name: getattr(self.options, name) for name in vars(Spans())}
        if not timeline.steps:
            texts["lateness"] = texts["lateness"] or DEFAULT_LATENESS
        with naming(f"column {quoted(self.options.names['time'])}"):
            spans = {name: timeline.span(name, text) for name, text in texts.items() if text}
        if not timeline.steps and "max_jump" not in spans:
            usual = 2 * (spans.get("gap", 0) + spans["lateness"])
            spans["max_jump"] = min(
                max(timeline.span("max_jump", DEFAULT_MAX_JUMP), usual), FOREVER // 2
            )
        self.timeline = self.order.timeline = timeline
        self.order.spans = Spans(**spans)

    def _ticks(self, values: pa.Array) -> pa.Array:
        times = as_times(values, self._time_format)
        if times.null_count or self.timeline is None:
            raise InputError("holds no usable time")
        result = pa.array(self.timeline.to_ticks(times))
        self.timeline = self.timeline.widened(times)
        return result

    def _repeats(self, columns: dict[str, pa.Array]) -> Mask:
        """Ids are told apart within a key, so they may be global or each key's own counter."""
        known = columns["id"].is_valid().to_numpy(zero_copy_only=False)
        parts = [columns[role].cast(pa.string()) for role in ("key", "id") if role in columns]
        repeats = np.zeros(len(known), bool)
        repeats[known] = self._ids.repeats(pc.binary_join_element_wise(*parts, "\0").drop_null())
        return repeats

    def to_fields(self) -> Fields:
        timeline = self.timeline
        types = self.types | ({} if timeline is None else {"time": timeline.kind})
        fields: dict[str, Any] = {
            "types": table_bytes(pa.schema(types).empty_table()),
            "timeline": timeline and {"unit": timeline.unit, "steps": bool(timeline.steps)},
            "time_format": self._time_format,
            **self.order.to_fields(),
        }
        ids = {"older_ids": self._ids.older, "newer_ids": self._ids.newer}
        return fields | {
            name: table_bytes(pa.table({"id": each.to_arrow()})) for name, each in ids.items()
        }

    def restore(self, fields: Fields) -> None:
        self.types = {each.name: each.type for each in table_from(fields["types"]).schema}
        kind = self.types.pop("time", None)
        self._time_format = Columns(time_format=fields["time_format"]).time_format
        if kind is not None and "time" in self.options.names:
            self._use(Timeline(kind, **fields["timeline"]))
        self.order.restore(fields)
        ids = (
            table_from(fields[name])["id"].combine_chunks() for name in ("older_ids", "newer_ids")
        )
        self._ids = RecentIds(self.options.max_buffered, *ids)
