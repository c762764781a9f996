"""Moving rows into groups, and sorting within each, with few misses of the cache."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from markov_engine.arrays import Codes, Indices, frozen, offsets_of, stable_order
from markov_engine.compiled import lean_kernel
from markov_engine.times import Ticks

_MOST_BY_COUNTING = 400  # a longer run is sorted by NumPy


def destinations(codes: Codes, count: int) -> tuple[Codes, Indices]:
    """Return where a stable sort by code puts each row, and where each code's run begins."""
    sizes, places = np.zeros(count, np.int64), np.empty(len(codes), np.int32)
    _place(frozen(codes), sizes, places)
    offsets = offsets_of(sizes)
    _place(frozen(codes), offsets.copy(), places)
    return places, offsets


def moved(values: NDArray[Any], places: Codes) -> NDArray[Any]:
    """Return values, each at its place. Reading in order is far quicker than taking at random."""
    result, unsigned = np.empty_like(values), f"u{values.itemsize}"
    _move(frozen(values).view(unsigned), places, result.view(unsigned))
    return result


def moved_column(column: pa.Array, places: Codes) -> pa.Array:
    kind, size = column.type, len(column)
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(
            moved_column(column.indices, places), column.dictionary, safe=False
        )
    if kind == pa.string() and not column.null_count:
        bounds = frozen(np.frombuffer(column.buffers()[1], np.int32, size + 1, 4 * column.offset))
        offsets, text = np.zeros(size + 1, np.int32), np.empty(bounds[-1] - bounds[0], np.uint8)
        _move_text(
            frozen(np.frombuffer(column.buffers()[2] or b"", np.uint8)),
            bounds,
            places,
            offsets,
            text,
        )
        return pa.StringArray.from_buffers(size, pa.py_buffer(offsets), pa.py_buffer(text))
    if pa.types.is_primitive(kind) and kind.bit_width >= 32 and not column.null_count:
        values = np.frombuffer(
            column.buffers()[1], f"u{kind.byte_width}", size, kind.byte_width * column.offset
        )
        return pa.Array.from_buffers(kind, size, [None, pa.py_buffer(moved(values, places))])
    return column.take(moved(np.arange(size, dtype=np.int32), places))


def sort_runs(times: Ticks, order: Codes, offsets: Indices) -> None:
    """Sort each run of `times`, stably and in place, and `order` with it."""
    _sort_short_runs(
        times,
        order,
        offsets,
        np.empty(_MOST_BY_COUNTING, times.dtype),
        *np.empty((2, _MOST_BY_COUNTING), np.int32),
    )
    for run in np.flatnonzero(np.diff(offsets) > _MOST_BY_COUNTING):
        own, rows = (each[offsets[run] : offsets[run + 1]] for each in (times, order))
        if (own[1:] < own[:-1]).any():
            rows[:] = rows[stable_order(own)]
            own.sort()


@lean_kernel
def _place(codes: Codes, next_free: Indices, places: Codes) -> None:
    for row in range(len(codes)):
        code = np.uint32(codes[row])
        places[row] = next_free[code]
        next_free[code] += 1


@lean_kernel
def _move(values: NDArray[Any], places: Codes, result: NDArray[Any]) -> None:
    for row in range(len(places)):
        result[np.uint32(places[row])] = values[row]


@lean_kernel
def _move_text(
    text: NDArray[np.uint8], bounds: Codes, places: Codes, offsets: Codes, result: NDArray[np.uint8]
) -> None:
    for row in range(len(places)):
        offsets[np.uint32(places[row] + 1)] = bounds[row + 1] - bounds[row]
    for row in range(len(places)):
        offsets[row + 1] += offsets[row]
    for row in range(len(places)):
        at, end, to = (
            np.uint64(bounds[row]),
            np.uint64(bounds[row + 1]),
            np.uint64(offsets[np.uint32(places[row])]),
        )
        while at < end:
            result[to] = text[at]
            at, to = at + np.uint64(1), to + np.uint64(1)


@lean_kernel
def _sort_short_runs(
    times: Ticks, order: Codes, offsets: Indices, own: Ticks, rows: Codes, ties: Codes
) -> None:
    """A row's place is the number of earlier times, which SIMD counts, and of earlier ties."""
    for run in range(len(offsets) - 1):
        first, count, falls = offsets[run], offsets[run + 1] - offsets[run], 0
        if count > len(own):
            continue
        for at in range(count):
            own[at], rows[at] = times[np.uint64(first + at)], order[np.uint64(first + at)]
            ties[at] = 0
            falls += at > 0 and own[at] < own[at - 1]
        for at in range(count if falls else 0):
            earlier, time = 0, own[at]
            for other in range(count):
                earlier += own[other] < time
            place = first + earlier + ties[earlier]
            ties[earlier] += 1
            times[place], order[place] = time, rows[at]
