"""Hashes that are the same in every process, and finding equal runs of codes by them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from markov_engine.arrays import Codes, Indices, Vector, frozen, text_buffers
from markov_engine.compiled import inlined, lean_kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def mixed(so_far: np.uint64, value: int) -> np.uint64:
    """Return a hash with one more integer folded in. Its high bits are the best mixed."""
    product = (so_far + np.uint64(value) + np.uint64(1)) * _GOLDEN
    return product ^ (product >> np.uint64(32))


@inlined
def hash_of(values: NDArray[Any], begin: int, end: int) -> np.uint64:
    """Return the hash of a run of bytes or codes."""
    digest = np.uint64(0)
    for at in range(begin, end):
        digest = mixed(digest, values[at])
    return digest


@inlined
def slot_of(digest: np.uint64, slots: int) -> int:
    """Map a hash evenly onto range(slots), for up to 2**32 slots."""
    return np.int64(((digest * _GOLDEN) >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32))  # type: ignore[return-value]


def digests_of(values: pa.Array) -> NDArray[np.uint64]:
    """Return the hash of each string, or of each integer written out."""
    return run_digests(*text_buffers(values))


def run_digests(values: NDArray[Any], offsets: Indices) -> NDArray[np.uint64]:
    digests = np.empty(len(offsets) - 1, np.uint64)
    _digest(frozen(values), frozen(offsets), digests)
    return digests


def coded_digests(
    by_code: NDArray[np.uint64], codes: Codes, offsets: Indices
) -> NDArray[np.uint64]:
    """Return `run_digests(by_code[codes], offsets)`."""
    digests = np.zeros(len(offsets) - 1, np.uint64)
    _digest_codes(by_code, frozen(codes), frozen(offsets), digests)
    return digests


@lean_kernel
def _digest_codes(
    by_code: NDArray[np.uint64], codes: Codes, offsets: Indices, digests: NDArray[np.uint64]
) -> None:
    for run in range(len(digests)):
        for at in range(offsets[run], offsets[run + 1]):
            digests[run] = mixed(digests[run], by_code[codes[at]])


def pair_digests(digests: NDArray[np.uint64], numbers: Indices) -> NDArray[np.uint64]:
    """Return a hash of each hash with an integer."""
    pairs = np.column_stack([digests, numbers.astype(np.uint64)])
    return run_digests(pairs.ravel(), np.arange(len(pairs) + 1) * 2) * _GOLDEN


@lean_kernel
def _digest(values: NDArray[Any], offsets: Indices, digests: NDArray[np.uint64]) -> None:
    for run in range(len(digests)):
        digests[run] = hash_of(values, offsets[run], offsets[run + 1])


@lean_kernel
def _tally(
    values: Codes,
    offsets: Indices,
    weights: Vector,
    slots: Codes,
    firsts: Indices,
    sums: Vector,
    sets: Codes,
) -> int:
    distinct = 0
    for run in range(len(weights)):
        begin, length = offsets[run], offsets[run + 1] - offsets[run]
        slot = slot_of(hash_of(values, begin, begin + length), len(slots))
        while slots[slot]:
            other = firsts[slots[slot] - 1]
            same, shift = 0, offsets[other] - begin
            if offsets[other + 1] - offsets[other] == length:
                while same < length and values[begin + same] == values[begin + same + shift]:
                    same += 1
                if same == length:
                    break
            slot = slot + 1 if slot + 1 < len(slots) else 0
        if not slots[slot]:
            firsts[distinct], sums[distinct] = run, 0.0
            distinct += 1
            slots[slot] = distinct
        sets[run] = slots[slot] - 1
        sums[sets[run]] += weights[run]
    return distinct


def tally(values: Codes, offsets: Indices, weights: Vector) -> tuple[Indices, Vector, Codes]:
    """Return the first and the total weight of each set of equal runs, and each run's set."""
    runs = len(weights)
    slots, firsts, sums = np.zeros(2 * runs + 1, np.int32), np.empty(runs, np.int64), np.empty(runs)
    sets = np.empty(runs, np.int32)
    distinct = _tally(frozen(values), frozen(offsets), frozen(weights), slots, firsts, sums, sets)
    return firsts[:distinct].copy(), sums[:distinct].copy(), sets
