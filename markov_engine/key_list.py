"""A list of strings that is searched by hash, with no Python object for any of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from markov_engine.arrays import Codes, Indices, Mask, text_buffers, with_room
from markov_engine.compiled import inlined, lean_kernel, prefetch
from markov_engine.hashing import run_digests, slot_of

_AHEAD = 12


class Strings(NamedTuple):
    text: NDArray[np.uint8]
    bounds: Indices
    digests: NDArray[np.uint64]

    @classmethod
    def of(cls, values: pa.Array) -> Strings:
        """Return the bytes of strings, or of integers written out. None may be null."""
        buffers = text_buffers(values)
        return cls(*buffers, run_digests(*buffers))


class Index(NamedTuple):
    """The kernels' view of a `KeyList`."""

    text: NDArray[np.uint8]
    bounds: Indices
    slots: Codes  # the last entry with each key; -1 where empty
    size: Indices  # (1,)


@inlined
def look_ahead(index: Index, keys: Strings, at: int) -> int:
    """Fetch what later searches will read, and return an entry that one will probably find.

    A search reads a slot, then bounds, then text, and each can miss the cache.
    """
    if at + 3 * _AHEAD >= len(keys.digests):
        return 0
    slots = len(index.slots)
    prefetch(index.slots, slot_of(keys.digests[at + 3 * _AHEAD], slots))
    prefetch(index.bounds, index.slots[slot_of(keys.digests[at + 2 * _AHEAD], slots)])
    entry = max(index.slots[slot_of(keys.digests[at + _AHEAD], slots)], 0)
    prefetch(index.text, index.bounds[entry])
    return entry


@inlined
def slot_for(index: Index, keys: Strings, at: int) -> int:
    """Return the slot that holds a key's last entry, or the empty one where that would go."""
    begin, length = keys.bounds[at], keys.bounds[at + 1] - keys.bounds[at]
    slot = slot_of(keys.digests[at], len(index.slots))
    while index.slots[slot] >= 0:
        other = index.bounds[index.slots[slot]]
        if index.bounds[index.slots[slot] + 1] - other == length:
            same = 0
            while same < length and index.text[other + same] == keys.text[begin + same]:
                same += 1
            if same == length:
                break
        slot = slot + 1 if slot + 1 < len(index.slots) else 0
    return slot


@inlined
def append(index: Index, keys: Strings, at: int, slot: int) -> int:
    """Add an entry for a key, given its slot, and return the entry's number."""
    entry = index.size[0]
    end = index.bounds[entry]
    for byte in range(keys.bounds[at], keys.bounds[at + 1]):
        index.text[end] = keys.text[byte]
        end += 1
    index.bounds[entry + 1], index.slots[slot], index.size[0] = end, entry, entry + 1
    return entry


class KeyList:
    """Entries are only appended. A key may have several, and a search finds the last."""

    def __init__(self, keys: pa.Array | None = None) -> None:
        self.index = Index(
            np.empty(0, np.uint8),
            np.zeros(1, np.int64),
            np.full(1, -1, np.int32),
            np.zeros(1, np.int64),
        )
        if keys is not None:
            strings = Strings.of(keys)
            _append_all(self.with_room_for(strings), strings)

    def __len__(self) -> int:
        return int(self.index.size[0])

    def to_arrow(self) -> pa.Array:
        bounds = self.index.bounds[: len(self) + 1]
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self.index.text[: bounds[-1]])]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    def entries_of(self, keys: pa.Array) -> Codes:
        """Return each key's entry, appending those that have none."""
        strings, entries = Strings.of(keys), np.empty(len(keys), np.int32)
        _find_or_append(self.with_room_for(strings), strings, entries)
        return entries

    def with_room_for(self, keys: Strings) -> Index:
        """Return the index, grown so that all of `keys` could be appended."""
        text, bounds, slots, size = self.index
        used, entries = bounds[len(self)], len(self) + len(keys.bounds) - 1
        text = with_room(text, used, used + keys.bounds[-1] - keys.bounds[0])
        bounds = with_room(bounds, len(self) + 1, entries + 1)
        self.index = Index(text, bounds, slots, size)
        if len(slots) <= 2 * entries:
            self.index = Index(text, bounds, np.full(3 * entries + 1, -1, np.int32), size)
            held = Strings.of(self.to_arrow())
            size[0] = 0
            _append_all(self.index, held)
        return self.index


class RecentIds:
    """The ids seen lately: at least the last `least`, and at most about twice as many."""

    def __init__(
        self, least: int, older: pa.Array | None = None, newer: pa.Array | None = None
    ) -> None:
        self._least, self.older, self.newer = least, KeyList(older), KeyList(newer)

    def repeats(self, ids: pa.Array) -> Mask:
        """Tell which ids have been seen before, and remember the rest."""
        if len(self.newer) >= self._least:
            self.older, self.newer = self.newer, KeyList()
        strings, seen = Strings.of(ids), np.empty(len(ids), bool)
        _mark_repeats(self.older.index, self.newer.with_room_for(strings), strings, seen)
        return seen


@lean_kernel
def _append_all(index: Index, keys: Strings) -> None:
    for at in range(len(keys.digests)):
        look_ahead(index, keys, at)
        append(index, keys, at, slot_for(index, keys, at))


@lean_kernel
def _mark_repeats(older: Index, newer: Index, ids: Strings, seen: Mask) -> None:
    for at in range(len(seen)):
        look_ahead(newer, ids, at)
        look_ahead(older, ids, at)
        slot = slot_for(newer, ids, at)
        seen[at] = newer.slots[slot] >= 0 or older.slots[slot_for(older, ids, at)] >= 0
        if not seen[at]:
            append(newer, ids, at, slot)


@lean_kernel
def _find_or_append(index: Index, keys: Strings, entries: Codes) -> None:
    for at in range(len(entries)):
        slot = slot_for(index, keys, at)
        entries[at] = index.slots[slot] if index.slots[slot] >= 0 else append(index, keys, at, slot)
