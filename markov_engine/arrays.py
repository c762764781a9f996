"""Names for the kinds of array that pass between modules."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from markov_engine.compiled import lean_kernel

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Codes = NDArray[np.int32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

CACHE_LINE = 8  # in float64s


def frozen[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return a contiguous, read-only view.

    Arrow's buffers are read-only and numba compiles a kernel again for each mix of read-only and
    writable arguments, so data always reaches the kernels in this form.
    """
    if (array := np.ascontiguousarray(array)).flags.writeable:
        (array := array.view()).setflags(write=False)
    return array


def as_immutable[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return a contiguous array that no other reference can modify, copying unless it is one.

    The read-only flag doesn't guarantee that: the base of a view may be writable, and an Arrow
    array may wrap a NumPy array. Only memory that belongs to a `bytes` object is trusted.
    """
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, bytes) and array.flags.c_contiguous:
        return array
    return np.ndarray(array.shape, array.dtype, array.tobytes())


def concatenate_immutable(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Return `as_immutable(np.concatenate(parts))` with one copy. The parts share one dtype."""
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.ndarray(shape, parts[0].dtype, b"".join(map(np.ascontiguousarray, parts)))


def aligned(size: int, fill: float | None = 0.0) -> Vector:
    """Return floats that begin on a cache line. With `fill` None they hold what was in memory."""
    memory = np.empty(size + CACHE_LINE)
    if fill is not None:
        memory.fill(fill)
    skip = _to_cache_line(memory)
    return memory[skip : skip + size]


@lean_kernel
def _to_cache_line(memory: Vector) -> int:
    """NumPy's own `ctypes` takes microseconds."""
    return -(np.int64(memory.ctypes.data) // 8) % CACHE_LINE  # type: ignore[return-value]


def text_buffers(values: pa.Array) -> tuple[NDArray[np.uint8], Indices]:
    """Return the bytes of strings, or of integers written out, and where each one begins."""
    values = values if values.type == pa.large_binary() else values.cast(pa.large_string())
    _, bounds, text = values.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(values) + 1, 8 * values.offset)
    return frozen(np.frombuffer(text or b"", np.uint8)), frozen(offsets)


def lines_of(text: bytes | memoryview) -> pa.Array:
    """Return each line with its line end, as bytes, without copying."""
    ends = np.flatnonzero(np.frombuffer(text, np.uint8)[:-1] == ord("\n")) + 1
    bounds = np.concatenate([[0], ends, [len(text)] * bool(len(text))]).astype(np.int64)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


def end_to_end(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Return `np.concatenate(parts)`, with no copy of a lone part."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def as_lists(flat: Any, width: int) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.arange(0, len(flat) + 1, width), flat)


def stable_order(values: NDArray[Any]) -> Indices:
    """Return `np.argsort(values, kind="stable")`, by NumPy's much quicker unstable sorts."""
    bits = len(values).bit_length()
    if len(values) < 100:
        return np.argsort(values, kind="stable")
    if values.dtype.kind == "i" and not (int(values.max()) - int(values.min())) >> (63 - bits):
        packed, order = values.astype(np.int64) - values.min(), np.arange(len(values))
    else:
        order = np.argsort(values)
        if (rises := np.diff(values[order]) != 0).all():
            return order
        packed = offsets_of(rises)
    packed <<= bits
    packed |= order
    packed.sort()
    return np.bitwise_and(packed, (1 << bits) - 1, out=packed)


def ranked(values: Indices) -> tuple[Indices, Indices]:
    """Return `np.unique(values, return_inverse=True)`, several times as fast."""
    ordered, ranks = values.take(order := stable_order(values)), np.empty(len(values), np.int64)
    return ordered[: _rank(ordered, order, ranks)].copy(), ranks


@lean_kernel
def _rank(ordered: Indices, order: Indices, ranks: Indices) -> int:
    """Move the distinct values to the front, and return how many there are."""
    count = 0
    for at in range(len(order)):
        count += at == 0 or ordered[at] != ordered[count - 1]
        ordered[count - 1], ranks[order[at]] = ordered[at], count - 1
    return count


def row_order(rows: Codes) -> Indices:
    """Return the order that sorts a table's rows, by packing as many columns as fit into a key."""
    least, keys, size = int(rows.min(initial=0)), np.zeros(len(rows), np.int64), 1
    base, room = int(rows.max(initial=0)) - least + 1, 1 << 63 - len(rows).bit_length()
    for column in rows.T:
        if size * base >= room:
            distinct, keys = ranked(keys)
            size = len(distinct)
        keys, size = keys * base + (column - least), size * base
    return stable_order(keys)


def with_room(array: NDArray[Any], used: int, wanted: int) -> NDArray[Any]:
    """Return `array` if it has `wanted` rows, or else a longer copy of its first `used`."""
    if wanted <= len(array):
        return array
    longer = np.empty((wanted + wanted // 2, *array.shape[1:]), array.dtype)
    longer[:used] = array[:used]
    return longer


def offsets_of(lengths: NDArray[np.integer]) -> Indices:
    """Return where each of several runs laid end to end begins, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(offsets: Indices, runs: Indices) -> Indices:
    """Return the positions of all that lies in the chosen runs, one run after another."""
    firsts = offsets[:-1][runs]
    lengths = offsets[1:][runs] - firsts
    positions = np.repeat(firsts - offsets_of(lengths)[:-1], lengths)
    positions += np.arange(len(positions))
    return positions


def totals(groups: NDArray[np.integer], values: ArrayLike, count: int) -> Vector:
    """Return the sum of the values in each of `count` groups."""
    return np.bincount(groups, np.asarray(values), count).astype(np.float64, copy=False)


def run_totals(values: ArrayLike, offsets: Indices) -> Vector:
    """Return the sum of each run of values."""
    sums, filled = np.zeros(len(offsets) - 1), offsets[1:] > offsets[:-1]
    sums[filled] = np.add.reduceat(np.asarray(values, np.float64), offsets[:-1][filled])
    return sums


def log(probabilities: NDArray[np.float64] | float) -> NDArray[np.float64]:
    """Return natural logs, with -inf for 0 and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
