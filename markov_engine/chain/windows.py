"""Counting the windows that `GramCounts` describes: in a table if they fit, else by hash."""

from dataclasses import dataclass

import numpy as np

from markov_engine.arrays import Codes, Indices, Vector
from markov_engine.compiled import lean_kernel
from markov_engine.hashing import tally
from markov_engine.sequences import Sequences
from markov_engine.sums import total

# Tokens beside the symbols' codes. They are negative, so no change of vocabulary touches them.
START, END, UNKNOWN = -1, -2, -3
STRETCH = 1 << 21  # the most windows written out at a time


def count_windows(data: Sequences, width: int) -> tuple[Codes, Vector]:
    """Return the distinct windows (G, width), in the data's own codes, and their weights."""
    given = data.values, data.offsets, data.weights, len(data.symbols), width
    room, bits = len(data.values) + len(data), (len(data.symbols) - 1 - UNKNOWN).bit_length()
    if 1 << bits * width <= 4 * min(room, STRETCH):
        table = np.zeros(1 << bits * width)
        _fill_table(*given, bits, table)
        seen = np.flatnonzero(table)
        tokens = seen[:, None] >> bits * np.arange(width)[::-1] & (1 << bits) - 1
        return (tokens + UNKNOWN).astype(np.int32), table[seen]
    flat, weights = np.empty(min(room, STRETCH) * width, np.int32), np.empty(min(room, STRETCH))

    def counted(first: int) -> _Windows:
        size = _slide(*given, first, flat, weights)
        return _Windows(*distinct(flat.reshape(-1, width)[:size], weights[:size]))

    found = total(map(counted, range(0, room or 1, STRETCH)))
    return found.windows, found.counts


@dataclass(frozen=True)
class _Windows:
    windows: Codes
    counts: Vector

    def __add__(self, other: _Windows) -> _Windows:
        return _Windows(
            *distinct(
                np.vstack([self.windows, other.windows]), np.append(self.counts, other.counts)
            )
        )


def distinct(windows: Codes, weights: Vector) -> tuple[Codes, Vector]:
    offsets = np.arange(0, windows.size + 1, windows.shape[1])
    firsts, counts, _ = tally(windows.ravel(), offsets, weights)
    return windows[firsts], counts


@lean_kernel
def _slide(
    values: Codes,
    offsets: Indices,
    weights: Vector,
    null: int,
    width: int,
    first: int,
    windows: Codes,
    window_weights: Vector,
) -> int:
    """Write out windows, flat, from the `first` event or END on, and return how many."""
    size = 0
    for sequence in range(len(weights)):
        if weights[sequence] == 0:
            continue
        known_from, end, filler = offsets[sequence], offsets[sequence + 1], START
        low, high = first - sequence, first - sequence + len(window_weights)
        for event in range(max(known_from, low - width), min(end + 1, high)):
            if event < end and values[event] == null:
                known_from, filler = event + 1, UNKNOWN
                continue
            if event < low:
                continue
            last = size * width + width - 1
            windows[last] = values[event] if event < end else END
            for back in range(1, width):
                windows[last - back] = (
                    values[event - back] if event - back >= known_from else filler
                )
            window_weights[size] = weights[sequence]
            size += 1
    return size


@lean_kernel
def _fill_table(
    values: Codes,
    offsets: Indices,
    weights: Vector,
    null: int,
    width: int,
    bits: int,
    table: Vector,
) -> None:
    """Count each window at the index made of its tokens, less UNKNOWN, as digits of `bits` bits."""
    mask, all_start = len(table) - 1, 0
    for _ in range(width):
        all_start = all_start << bits | START - UNKNOWN
    for sequence in range(len(weights)):
        window, weight = all_start, weights[sequence]
        for event in range(offsets[sequence], offsets[sequence + 1]):
            if values[event] == null:
                window = 0
            else:
                window = (window << bits | values[event] - UNKNOWN) & mask
                table[window] += weight
        table[(window << bits | END - UNKNOWN) & mask] += weight
