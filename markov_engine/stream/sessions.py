"""The open sessions: a row each, with its key, its running totals, and whatever its model needs."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from markov_engine.arrays import Codes, Indices, Mask, Vector, frozen, with_room
from markov_engine.compiled import inlined, lean_kernel, prefetch
from markov_engine.io.model_file import Fields
from markov_engine.key_list import Index, KeyList, Strings, append, look_ahead, slot_for
from markov_engine.stream.store import Rows, table_bytes, table_from
from markov_engine.stream.timeline import FOREVER

_CLOSED = FOREVER  # as a row's last time
_TOTALS = {
    "first": np.int64(0),  # the time of the first event, without its offset
    "offset": np.int64(0),  # of the last event
    "length": np.int64(0),
    "novel": np.int64(0),
    "log_likelihood": 0.0,
}
# In place of an event's row:
OUT_OF_ORDER = -1  # its session has a later event
NO_SESSION = -2  # it belongs to no open session, and none may be opened
# A wrong timestamp opens a session of its own, so a key's earlier sessions are searched too.
_MAX_SEARCH_DEPTH = 4


class AssignmentPolicy(NamedTuple):
    gap: int
    may_open: bool
    # After this many consecutive out-of-order events, a session's last time is taken to be wrong.
    max_out_of_order: int
    corroborated_time: int  # a session's last time is not moved back before this


class _Links(NamedTuple):
    """The columns that are written for a row inside the kernel that appends it."""

    last: Indices  # the time of the last event
    previous: Codes  # the row of the same key that was opened before; -1 if none
    out_of_order_count: NDArray[np.int8]


class Sessions:
    def __init__(self, blank: dict[str, Any]) -> None:
        self.rows = Rows(_TOTALS | blank)
        self._keys = KeyList()
        self._links = _Links(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.int8))
        self._closed = 0
        self._quietest = FOREVER  # no open session's last event is earlier

    def __len__(self) -> int:
        return self.rows.size - self._closed

    @property
    def last(self) -> Indices:
        """The time of each row's last event."""
        return self._links.last[: self.rows.size]

    @property
    def quietest(self) -> int:
        return self._quietest

    def keys(self, rows: Indices) -> pa.Array:
        return self._keys.to_arrow().take(rows)

    def assign(self, keys: pa.Array, times: Indices, policy: AssignmentPolicy) -> Indices:
        """Return the row of each event, `OUT_OF_ORDER` or `NO_SESSION`. `times` are sorted."""
        if self._closed > max(len(self) // 8, 1024):
            self._cull()
        strings = Strings.of(keys)
        rows = np.empty(len(times), np.int64)
        size = self.rows.size
        self._links = _Links(*(with_room(array, size, size + len(times)) for array in self._links))
        starts = self.rows["first"], self.rows["offset"]
        index = self._keys.with_room_for(strings)
        _assign(index, strings, frozen(times), policy, self._links, starts, rows)
        self.rows.append(len(self._keys) - size)
        self._quietest = min(self._quietest, int(times[0]))
        return rows

    def add_up(
        self, rows: Indices, times: Indices, offsets: Indices, surprisals: Vector, novel: Mask
    ) -> Vector:
        """Add events to their sessions' totals, and return the log-likelihood so far at each."""
        so_far = np.empty(len(rows))
        totals = tuple(self.rows[name] for name in _TOTALS)
        _add_up(rows, frozen(times), frozen(offsets), surprisals, novel, totals, so_far)
        return so_far

    def silent_since(self, time: int) -> Indices:
        """Return the open sessions whose last event is before `time`, earliest first."""
        if time <= self._quietest:
            return np.empty(0, np.int64)
        rows = np.flatnonzero(self.last < min(time, _CLOSED))
        self._quietest = int(self.last.min(initial=FOREVER)) if not len(rows) else time
        return rows[np.argsort(self.last[rows], kind="stable")]

    def least_active(self, count: int) -> Indices:
        return np.argsort(self.last, kind="stable")[:count]

    def close(self, rows: Indices) -> None:
        self.last[rows] = _CLOSED
        self._closed += len(rows)
        self._quietest = int(self.last.min(initial=FOREVER))

    def _cull(self) -> None:
        kept = np.flatnonzero(self.last != _CLOSED)
        self._rebuild_index(self.keys(kept), self.last[kept], self._links.out_of_order_count[kept])
        self._closed = 0
        self.rows.keep(kept)

    def _rebuild_index(
        self, keys: pa.Array, last: Indices, out_of_order_count: NDArray[np.int8]
    ) -> None:
        self._keys = KeyList()
        self._links = _Links(last, np.empty(len(keys), np.int32), out_of_order_count)
        strings = Strings.of(keys)
        _link_rows(self._keys.with_room_for(strings), strings, self._links.previous)

    def to_fields(self) -> Fields:
        if self._closed:
            self._cull()
        keys = table_bytes(pa.table({"key": self._keys.to_arrow()}))
        return {
            "session_keys": keys,
            "session_last": self.last,
            "session_out_of_order": self._links.out_of_order_count[: self.rows.size],
            **self.rows.to_fields("session_"),
        }

    def restore(self, fields: Fields) -> None:
        keys = table_from(fields["session_keys"])["key"].combine_chunks()
        self.rows.restore("session_", fields, len(keys))
        self._rebuild_index(
            keys,
            np.array(fields["session_last"], np.int64).reshape(len(keys)),
            np.array(fields["session_out_of_order"], np.int8).reshape(len(keys)),
        )
        self.close(np.flatnonzero(self.last >= _CLOSED))


@lean_kernel
def _link_rows(index: Index, keys: Strings, previous: Codes) -> None:
    for row in range(len(previous)):
        look_ahead(index, keys, row)
        slot = slot_for(index, keys, row)
        previous[row] = index.slots[slot]
        append(index, keys, row, slot)


@inlined
def _find_session(row: int, time: int, gap: int, links: _Links, starts: Any) -> int:
    """Return the open session within `gap` of `time`, among `row` and those before it; or -1."""
    first, offset = starts
    for _ in range(_MAX_SEARCH_DEPTH):
        if row < 0:
            break
        last = links.last[row]
        # Times are sorted, so a session with a later event predates this batch: `first` is set.
        is_near = time - last <= gap if last <= time else first[row] + offset[row] - time <= gap
        if last != _CLOSED and is_near:
            return row
        row = links.previous[row]
    return -1


@lean_kernel
def _assign(
    index: Index,
    keys: Strings,
    times: Indices,
    policy: AssignmentPolicy,
    links: _Links,
    starts: Any,
    rows: Indices,
) -> None:
    for event in range(len(times)):
        prefetch(links.last, look_ahead(index, keys, event))
        slot = slot_for(index, keys, event)
        newest_row = index.slots[slot]
        time = times[event]
        row = _find_session(newest_row, time, policy.gap, links, starts)
        if row < 0:
            if not policy.may_open:
                rows[event] = NO_SESSION
                continue
            row = append(index, keys, event, slot)
            links.previous[row] = newest_row
        elif time < links.last[row]:
            if links.out_of_order_count[row] < policy.max_out_of_order:
                links.out_of_order_count[row] += 1
                rows[event] = OUT_OF_ORDER
                continue
            time = max(time, min(links.last[row], policy.corroborated_time))
        rows[event] = row
        links.last[row] = time
        links.out_of_order_count[row] = 0


@lean_kernel
def _add_up(
    rows: Indices,
    times: Indices,
    offsets: Indices,
    surprisals: Vector,
    novel: Mask,
    totals: Any,
    so_far: Vector,
) -> None:
    first, offset, length, novel_events, log_likelihood = totals
    for event in range(len(rows)):
        row, later = rows[event], rows[min(event + 16, len(rows) - 1)]
        prefetch(length, later)
        prefetch(offset, later)
        prefetch(novel_events, later)
        prefetch(log_likelihood, later)
        if not length[row]:
            first[row] = times[event] - offsets[event]
        offset[row] = offsets[event]
        length[row] += 1
        novel_events[row] += novel[event]
        log_likelihood[row] -= surprisals[event]
        so_far[event] = log_likelihood[row]
