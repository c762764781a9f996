"""From log densities to likelihoods whose largest is 1, in loops that LLVM can vectorise."""

import math

from markov_engine.arrays import Matrix, Vector
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.hmm.simd import (
    doubled,
    item,
    larger,
    load,
    reinterpret,
    spread,
    store,
    where_positive,
)
from markov_engine.hmm.tiles import transpose

TILE = 128
_LANES, _EXP_LANES = (0,) * 8, (0,) * 16
_ROUNDER = 1.5 * 2**52  # adding it leaves a whole number in the low bits
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 1, -2))
_LAST_TERM = 1 / math.factorial(13)


@inlined
def exp_of_negatives(values: Vector, count: int) -> None:
    """Replace numbers up to 0 by e to their power, within two units in the last place.

    Results below 1e-307 are 0. `count` is rounded up to a multiple of 16.
    """
    lanes = _EXP_LANES
    for at in range(0, count, len(lanes)):
        x = load(values, at, lanes)
        rounded = x * spread(1 / math.log(2), lanes) + spread(_ROUNDER, lanes)
        twos = rounded + spread(-_ROUNDER, lanes)
        rest = x + twos * spread(-_LOG_2_HIGH, lanes) + twos * spread(-_LOG_2_LOW, lanes)
        series = spread(_LAST_TERM, lanes)
        for term in _EXP_SERIES:
            series = series * rest + spread(term, lanes)
        store(values, at, where_positive(doubled(series, rounded), x + spread(707.0, lanes)))


@inlined
def log_of_positive(x: float) -> float:
    """Return the log of a normal number above 0, within two units in the last place."""
    twos = reinterpret(x * math.sqrt(2)) >> 52
    rest = reinterpret(reinterpret(x) - (twos - 1023 << 52))
    ratio = (rest - 1) / (rest + 1)
    square, series = ratio * ratio, 0.0
    for term in _ATANH_SERIES:
        series = (series + term) * square
    whole = reinterpret(reinterpret(_ROUNDER) + twos) - (_ROUNDER + 1023)
    return whole * _LOG_2_HIGH + (2 * ratio + (ratio * series + whole * _LOG_2_LOW))


@inlined
def largest_of(logs: Matrix, first: int, count: int, peaks: Vector) -> None:
    """Write the largest in some columns of row-major logs; a very low number if all are -inf."""
    for t in range(count):
        peaks[t] = -1e308
    for row in range(len(logs)):
        at, whole = row * logs.shape[1] + first, count - count % len(_LANES)
        for t in range(0, whole, len(_LANES)):
            store(peaks, t, larger(load(logs, at + t, _LANES), load(peaks, t, _LANES)))
        for t in range(whole, count):
            peaks[t] = max(peaks[t], item(logs, at + t))


@lean_kernel
def scale(logs: Matrix, shifts: Vector, room: Vector, rows: Vector, stride: int) -> None:
    """Take (K, R) logs, and write (R,) shifts and R padded rows of likelihoods.

    room: a tile of zeros for each place in a row.
    """
    for first in range(0, len(shifts), TILE):
        peaks = shifts[first : first + TILE]
        largest_of(logs, first, len(peaks), peaks)
        for state in range(len(logs)):
            own, out = logs[state, first : first + TILE], room[state * TILE :]
            for t in range(len(peaks)):
                out[t] = own[t] - peaks[t]
            exp_of_negatives(out, len(peaks))
        transpose(room, 0, TILE, stride, len(peaks), rows, first * stride, stride)
        for t in range(len(peaks)):
            peaks[t] = peaks[t] if peaks[t] > -1e308 else 0.0
