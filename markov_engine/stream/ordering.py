"""Putting valid events in order of time: buffering, lateness and clock changes.

An event table has the columns key, time (in ticks), event and offset; a log's also has file, line
and masked. `time` includes `offset`, the sum of the clock changes before the event.
"""

import time as wall_clock
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from markov_engine.arrays import Indices, Mask
from markov_engine.errors import InputError
from markov_engine.hashing import digests_of
from markov_engine.io.model_file import Fields
from markov_engine.stream.input_ranges import InputRanges
from markov_engine.stream.partition_clock import (
    FULL_VOTE,
    JUMPS_AHEAD,
    LATE,
    STEPS_BACK,
    ClockPolicy,
    assign_votes,
)
from markov_engine.stream.rejects import rejects
from markov_engine.stream.store import joined, table_bytes, table_from
from markov_engine.stream.timeline import FOREVER, Timeline
from markov_engine.stream.waiting import Waiting
from markov_engine.stream.watermark import Classification, Watermark
from markov_engine.time_ranges import find_robust_maximum, find_robust_minimum

_MAX_FIRST_EVENT_LEAD_SECONDS = 10 * 365 * 86400
_MAX_SKEW_SECONDS = 600
_TOLERANCE_SECONDS = 60
_SUSPECT_TYPES = {
    "record": pa.string(),
    "partition": pa.int64(),
    "deadline": pa.int64(),
    "is_late": pa.bool_(),
}


@dataclass(frozen=True)
class Origin:
    """Where a batch comes from. The default describes a single, finite source."""

    partition: int = 0
    behind: Collection[int] = ()  # partitions with more to read, which hold the watermark back
    now: float | None = None  # the wall time, on a live source
    horizon: float | None = None  # the epoch time of events that are known to be still unread
    starts_file: bool = False
    external_watermark: bool = False  # only `advance_to` moves the watermark


@dataclass(frozen=True)
class Spans:
    """A stream's durations, in ticks."""

    gap: int = 2 * FOREVER - 1
    lateness: int = 0
    max_jump: int = FOREVER // 2


class Horizons(NamedTuple):
    release: int  # events up to this time can be scored
    expiry: int  # sessions whose gap has run out by this time can be closed


class EventOrder:
    """Events that step back in time are held as suspects until a clock change is ruled out."""

    def __init__(self, *, is_log: bool, has_times: bool, has_keys: bool) -> None:
        self._is_log = is_log
        self._has_times = has_times
        self._has_keys = has_keys
        self.timeline = Timeline(pa.int64(), 1, steps=True)
        self.spans = Spans()
        self.watermark = Watermark()
        self.waiting = Waiting()
        self._suspects: pa.Table | None = None  # events, and the columns of `_SUSPECT_TYPES`
        self._immediate_horizon = -FOREVER
        self.input_ranges: InputRanges | None = None  # if set, it gets the accepted events' times
        self.rejected: list[pa.Table] = []
        self.clock_change_count = 0

    def __len__(self) -> int:
        return len(self.waiting) + len(self._suspects or ())

    @property
    def _second(self) -> int:
        return self.timeline.from_seconds(1)

    def add(
        self, events: pa.Table, format_records: Callable[[Indices], pa.Array], origin: Origin
    ) -> None:
        """Take events in source order, without `offset`. `format_records` gives rows as text."""
        policy = self._build_policy(origin)
        votes = self._assign_votes(events["key"].combine_chunks(), origin.partition)
        raw_times = events["time"].to_numpy()
        start = 0
        while True:
            result = self.watermark.classify(
                origin.partition, raw_times[start:], votes[start:], policy
            )
            end = start + len(result.times)
            part = _set_times(events[start:end], result.times, result.times - raw_times[start:end])
            if len(flagged := np.flatnonzero(result.flags & (LATE | STEPS_BACK))):
                records = format_records(start + flagged)
                self._add_suspects(part, flagged, records, result, origin.partition)
                part = part.filter(result.flags & (LATE | STEPS_BACK) == 0)
            self._accept(part)
            self._update_immediate_horizon(result, policy)
            self._resolve_expired_suspects()
            if end == len(events):
                break
            self._change_clock(origin.partition, int(raw_times[end]), policy)
            start = end
        self._resolve_interrupted_suspects(origin.partition)

    def take_horizons(self) -> Horizons:
        """Return how far the events added since the last call let the stream proceed."""
        release = max(self.watermark.value, self._immediate_horizon)
        self._immediate_horizon = -FOREVER
        return Horizons(release, self.watermark.value)

    def idle(self, seconds: float, gap: int) -> Horizons:
        """Return how far the stream can proceed after `seconds` without an event."""
        watermark, lateness = self.watermark, self.spans.lateness
        if watermark.max_time == -FOREVER:
            return Horizons(-FOREVER, -FOREVER)
        duration = 0 if self.timeline.steps else self.timeline.from_seconds(seconds)
        watermark.idle_duration = duration
        expiry = max(watermark.estimate_current_time() - lateness, watermark.value)
        release = expiry
        if len(recent_times := watermark.recent_times):
            # Suspects wait for as long as the feed usually takes to fill a window of votes.
            if duration >= lateness + 2 * (watermark.last_arrival - int(np.median(recent_times))):
                self.resolve_suspects()
            if duration >= lateness:
                tolerance = lateness + _TOLERANCE_SECONDS * self._second + duration
                release = max(release, min(watermark.max_time, watermark.last_arrival + tolerance))
        if duration > gap + lateness:
            release = expiry = watermark.max_time + duration - lateness
        return Horizons(min(release, FOREVER), min(expiry, FOREVER))

    def estimate_latest_time(self) -> int:
        return self.watermark.estimate_latest_time(self._second)

    def resolve_suspects(self, selected: Mask | None = None) -> None:
        """Reject the selected suspects that are late, and accept the others. By default, all."""
        if self._suspects is None:
            return
        resolved = self._remove_suspects(selected)
        late = resolved.filter(resolved["is_late"])
        detail = "it came more than the lateness after later events"
        self.rejected.append(rejects("late", detail, late["record"].combine_chunks()))
        accepted = resolved.filter(pc.invert(resolved["is_late"]))
        self._accept(accepted.drop_columns(list(_SUSPECT_TYPES)))

    def _accept(self, events: pa.Table) -> None:
        self.waiting.add(events)
        if self.input_ranges is not None and len(events):
            self.input_ranges.add_times(self.timeline.to_microseconds(events["time"].to_numpy()))

    def _build_policy(self, origin: Origin) -> ClockPolicy:
        timeline, spans = self.timeline, self.spans

        def convert_to_ticks(seconds: float | None, default: int) -> int:
            return default if seconds is None or timeline.steps else timeline.from_seconds(seconds)

        # Threads and processes write a log out of order, which harms no other key's session.
        late_margin = min(spans.gap, FOREVER) if self._is_log else 0
        step_margin = min(late_margin, convert_to_ticks(_MAX_SKEW_SECONDS, FOREVER))
        horizon = min(convert_to_ticks(origin.horizon, FOREVER) + self.watermark.offset, FOREVER)
        cap = min(self.watermark.compute_cap(origin.partition, origin.behind), horizon)
        return ClockPolicy(
            lateness=spans.lateness,
            late_margin=late_margin,
            step_margin=FOREVER if origin.external_watermark else step_margin,
            tolerance=_TOLERANCE_SECONDS * self._second,
            max_jump=spans.max_jump,
            max_first_time=convert_to_ticks(
                wall_clock.time() + _MAX_FIRST_EVENT_LEAD_SECONDS, FOREVER
            ),
            wall_time=convert_to_ticks(origin.now, -FOREVER),
            max_skew=convert_to_ticks(_MAX_SKEW_SECONDS, 0),
            horizon=horizon,
            cap=-FOREVER if origin.external_watermark else cap,
            needs_votes=self._has_times,
        )

    def _assign_votes(self, keys: pa.Array, partition: int) -> NDArray[np.uint8]:
        votes = np.full(len(keys), FULL_VOTE, np.uint8)
        if self._has_keys and self._has_times:
            state = self.watermark.get_state(partition)
            first_hash, last_hash = digests_of(keys.take([0, len(keys) - 1]))
            key_changes = np.empty(len(keys), bool)
            key_changes[0] = state["vote_count"][0] > 0 and state["key_hash"][0] != first_hash
            key_changes[1:] = pc.not_equal(keys[1:], keys[:-1]).to_numpy(zero_copy_only=False)
            state["key_hash"] = last_hash
            assign_votes(state, key_changes, votes)
        return votes

    def _update_immediate_horizon(self, result: Classification, policy: ClockPolicy) -> None:
        """With no lateness, events are scored at once, unless a later arrival contradicts them."""
        if policy.lateness == 0:
            times = result.times[result.flags & (LATE | STEPS_BACK | JUMPS_AHEAD) == 0]
            if len(times):
                horizon = int(times[times <= times[-1] + policy.tolerance].max())
                self._immediate_horizon = max(self._immediate_horizon, min(horizon, policy.cap))

    def _add_suspects(
        self,
        events: pa.Table,
        indices: Indices,
        records: pa.Array,
        result: Classification,
        partition: int,
    ) -> None:
        flags = result.flags[indices]
        columns = {
            "record": records,
            "partition": np.full(len(indices), partition),
            "deadline": np.where(flags & STEPS_BACK, result.deadlines[indices], -FOREVER - 1),
            "is_late": flags & LATE > 0,
        }
        suspects = events.take(indices)
        for name, dtype in _SUSPECT_TYPES.items():
            suspects = suspects.append_column(name, pa.array(columns[name]).cast(dtype))
        if self._suspects is not None:
            suspects = joined([self._suspects, suspects]).combine_chunks()
        self._suspects = suspects

    def _remove_suspects(self, selected: Mask | None) -> pa.Table:
        assert self._suspects is not None
        suspects = self._suspects
        if selected is None or selected.all():
            self._suspects = None
            return suspects
        self._suspects = suspects.filter(~selected)
        return suspects.filter(selected)

    def _resolve_expired_suspects(self) -> None:
        if self._suspects is not None:
            is_expired = self._suspects["deadline"].to_numpy() < self.watermark.value
            if is_expired.any():
                self.resolve_suspects(is_expired)

    def _find_current_run(self, partition: int) -> Mask:
        """Return which suspects no accepted event of their partition has followed."""
        assert self._suspects is not None
        in_partition = self._suspects["partition"].to_numpy() == partition
        run_length = self.watermark.states[partition]["step_back_length"][0]
        return in_partition & (np.cumsum(in_partition[::-1])[::-1] <= run_length)

    def _resolve_interrupted_suspects(self, partition: int) -> None:
        """A suspect that is not late is delayed only while its run continues."""
        if self._suspects is not None:
            selected = self._suspects["partition"].to_numpy() == partition
            selected &= ~self._suspects["is_late"].to_numpy() & ~self._find_current_run(partition)
            if selected.any():
                self.resolve_suspects(selected)

    def _change_clock(self, partition: int, raw_time: int, policy: ClockPolicy) -> None:
        """Apply a clock change, if the run that ends at `raw_time` is one."""
        suspect_times = run_times = np.empty(0, np.int64)
        if (suspects := self._suspects) is not None:
            suspect_times = suspects["time"].to_numpy() - suspects["offset"].to_numpy()
            run_times = suspect_times[self._find_current_run(partition)]
        run_times = np.append(run_times, raw_time)
        if not self.watermark.end_step_back(partition, run_times, policy.lateness):
            return

        # Events from both sides of the change interleave, so some precede the run.
        margin = 2 * policy.lateness + policy.tolerance
        run_start = find_robust_minimum(run_times, self._second)
        run_end = find_robust_maximum(run_times, self._second)
        is_changed = (suspect_times >= run_start - margin) & (suspect_times <= run_end + margin)
        first_time = int(suspect_times[is_changed].min(initial=run_start))
        offset = self.watermark.change_clock(partition, first_time, policy, self._second)
        if offset is None:
            return
        self.clock_change_count += 1
        if is_changed.any():
            events = self._remove_suspects(is_changed).drop_columns([*_SUSPECT_TYPES, "offset"])
            times = suspect_times[is_changed] + offset
            self._accept(_set_times(events, times, np.full(len(times), offset)))

    def to_fields(self) -> Fields:
        tables = {"waiting": self.waiting.to_table(), "suspects": self._suspects}
        stored = {
            name: None if table is None else table_bytes(table) for name, table in tables.items()
        }
        return stored | self.watermark.to_fields()

    def restore(self, fields: Fields) -> None:
        self.watermark.restore(fields)
        log_columns = ["file", "line", "masked"] if self._is_log else []
        names = ["key", "time", "event", *log_columns, "offset"]
        if fields["waiting"] is not None:
            self.waiting.add(_decode_events(fields["waiting"], names))
        if fields["suspects"] is not None:
            self._suspects = _decode_events(fields["suspects"], [*names, *_SUSPECT_TYPES])


def _set_times(events: pa.Table, times: Indices, offsets: Indices) -> pa.Table:
    return events.set_column(1, "time", [times]).append_column("offset", [offsets])


def _decode_events(stored: NDArray[np.uint8], names: list[str]) -> pa.Table:
    events = table_from(stored).select(names)
    for name in ("time", "offset"):
        if events[name].type != pa.int64() or events[name].null_count:
            raise InputError(f"column {name} of its buffered events must hold int64 values")
    if events["key"].null_count:
        raise InputError("column key of its buffered events has nulls")
    return events
