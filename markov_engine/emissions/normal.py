"""Gaussian densities and moments. All is done about each state's own mean, so 1e9 ± 1 is exact.

The SIMD lanes are events, but for the moments of full covariances, where they are dimensions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from markov_engine.arrays import Indices, Matrix, Vector, aligned, frozen
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.hmm.simd import WIDE_REGISTERS, Lanes, item, lane_sum, load, spread, store
from markov_engine.hmm.tiles import transpose

# Four panels, or one tile, make eight vectors, which can stay in registers.
_PANEL, _TILE = (16, 64) if WIDE_REGISTERS else (8, 32)
_EIGHT, _SIXTEEN, _WHOLE_PANEL, _WHOLE_TILE = (0,) * 8, (0,) * 16, (0,) * _PANEL, (0,) * _TILE
_MOMENT_ROWS, _DIAGONAL_ROWS = 64, 256
_GAP_CELLS = 1 << 20


class Densities:
    """K Gaussians. whiteners: (K, D, D), the inverses of their Cholesky factors."""

    def __init__(self, means: Matrix, whiteners: Matrix, diagonal: bool) -> None:
        (states, dimensions), scales = means.shape, np.einsum("kii->ki", whiteners)
        peaks, factors = np.log(scales).sum(axis=1) - dimensions / 2 * np.log(2 * np.pi), scales**2
        if not diagonal:  # Spare rows of zeros let rows be taken four at a time.
            factors = np.zeros((states, dimensions + 3, dimensions + 3))
            factors[:, :dimensions, :dimensions] = whiteners
        self._given = means, factors.ravel(), peaks, diagonal

    def logs(self, values: Matrix) -> Matrix:
        """Return (K, events)."""
        states, dimensions = self._given[0].shape
        logs = np.empty(states * len(values) + _TILE)
        room = aligned(dimensions * _TILE), aligned((dimensions + 3) * _TILE)
        _densities(frozen(values).ravel(), *self._given, *room, logs)
        return logs[:-_TILE].reshape(states, -1)


@lean_kernel
def _densities(
    values: Vector,
    means: Matrix,
    factors: Vector,
    peaks: Vector,
    diagonal: bool,
    columns: Vector,
    centred: Vector,
    logs: Vector,
) -> None:
    states, dimensions = means.shape
    events, size, half = len(values) // dimensions, dimensions + 3, spread(-0.5, _WHOLE_PANEL)
    # The short last tile goes first: it runs over into rows that are then written again.
    for first in range((events - 1) // _TILE * _TILE, -1, -_TILE):
        count = min(_TILE, events - first)
        transpose(values, first * dimensions, dimensions, count, dimensions, columns, 0, _TILE)
        for state in range(states):
            out, mean = state * events + first, state * dimensions
            total = spread(0.0, _WHOLE_TILE)
            for i in range(dimensions):
                x = load(columns, i * _TILE, _WHOLE_TILE) + spread(
                    -item(means, mean + i), _WHOLE_TILE
                )
                if diagonal:
                    total = total + x * x * spread(item(factors, mean + i), _WHOLE_TILE)
                else:
                    store(centred, i * _TILE, x)
            store(logs, out, total * spread(-0.5, _WHOLE_TILE) + spread(peaks[state], _WHOLE_TILE))
            for at in range(0, 0 if diagonal else _TILE, _PANEL):
                squares = spread(0.0, _WHOLE_PANEL)
                for i in range(0, dimensions, 4):
                    row = (state * size + i) * size
                    squares = squares + _four_squares(
                        factors, row, size, centred, at, min(i + 4, dimensions)
                    )
                store(logs, out + at, squares * half + spread(peaks[state], _WHOLE_PANEL))


@inlined
def _four_squares(
    factors: Vector, row: int, size: int, centred: Vector, at: int, count: int
) -> Any:
    a = b = c = d = spread(0.0, _WHOLE_PANEL)
    for j in range(count):
        x = load(centred, j * _TILE + at, _WHOLE_PANEL)
        a = a + x * spread(item(factors, row + j), _WHOLE_PANEL)
        b = b + x * spread(item(factors, row + size + j), _WHOLE_PANEL)
        c = c + x * spread(item(factors, row + 2 * size + j), _WHOLE_PANEL)
        d = d + x * spread(item(factors, row + 3 * size + j), _WHOLE_PANEL)
    return a * a + b * b + c * c + d * d


def moments(values: Matrix, weights: Matrix, means: Matrix, diagonal: bool) -> Matrix:
    """Return (K, D + 1, D + 1) the weighted sums of outer products of (1, value - mean)."""
    states, dimensions = means.shape
    sums = np.zeros((states, dimensions + 1, dimensions + 1))
    if diagonal:
        room = aligned(dimensions * _DIAGONAL_ROWS), aligned(states * _DIAGONAL_ROWS)
        if 8 not in weights.strides:
            weights = np.ascontiguousarray(weights)
        steps = weights.strides[0] // 8, weights.strides[1] // 8
        _diagonal_moments(frozen(values), weights, *steps, frozen(means), *room, sums)
        return sums
    width = dimensions + -dimensions % 8
    sizes, (negated, linear) = np.zeros(states), np.zeros((2, states, width))
    negated[:, :dimensions] = -means
    squares = np.zeros((states, width, width))
    room = aligned(_MOMENT_ROWS * width), aligned(_MOMENT_ROWS * width)
    # A vector may read up to 7 values past its row, so the last rows are given room for that.
    cut = max(len(values) - 8, 0)
    for flat, own in (
        (values.ravel(), weights[:cut]),
        (np.append(values[cut:], np.zeros(8)), weights[cut:]),
    ):
        _moments(frozen(flat), dimensions, own, negated, *room, sizes, linear, squares)
    sums[:, 0, 0] = sizes
    sums[:, 0, 1:] = sums[:, 1:, 0] = linear[:, :dimensions]
    lower = np.tril(squares[:, :dimensions, :dimensions])
    sums[:, 1:, 1:] = lower + np.tril(lower, -1).swapaxes(1, 2)
    return sums


@lean_kernel
def _diagonal_moments(
    values: Matrix,
    weights: Matrix,
    down: int,
    across: int,
    means: Matrix,
    columns: Vector,
    shares: Vector,
    sums: Matrix,
) -> None:
    """From one of `weights` to the next event's is `down`, and to the next state's `across`."""
    (states, dimensions), size = means.shape, _DIAGONAL_ROWS
    for first in range(0, len(values), size):
        count = min(size, len(values) - first)
        transpose(values, first * dimensions, dimensions, count, dimensions, columns, 0, size)
        if across == 1:
            transpose(weights, first * down, down, count, states, shares, 0, size)
        for state in range(states):
            own = shares[state * size : (state + 1) * size]
            for t in range(0 if across == 1 else count):
                own[t] = item(weights, state * across + first + t)
            for t in range(count, size):
                own[t] = 0.0
            for i in range(dimensions):
                mean = spread(-means[state, i], _SIXTEEN)
                firsts = seconds = spread(0.0, _SIXTEEN)
                for t in range(0, count, len(_SIXTEEN)):
                    x = load(columns, i * size + t, _SIXTEEN) + mean
                    y = x * load(own, t, _SIXTEEN)
                    firsts, seconds = firsts + y, seconds + x * y
                sums[state, 0, i + 1] = sums[state, i + 1, 0] = sums[state, 0, i + 1] + lane_sum(
                    firsts
                )
                sums[state, i + 1, i + 1] += lane_sum(seconds)
            sizes = spread(0.0, _SIXTEEN)
            for t in range(0, count, len(_SIXTEEN)):
                sizes = sizes + load(own, t, _SIXTEEN)
            sums[state, 0, 0] += lane_sum(sizes)


@lean_kernel
def _moments(
    values: Vector,
    dimensions: int,
    weights: Matrix,
    negated: Matrix,
    centred: Vector,
    weighted: Vector,
    sizes: Vector,
    linear: Matrix,
    squares: Matrix,
) -> None:
    states, width = negated.shape
    for first in range(0, len(weights), _MOMENT_ROWS):
        count = min(_MOMENT_ROWS, len(weights) - first)
        for state in range(states):
            for i in range(0, width, 8):
                mean, size = load(negated, state * width + i, _EIGHT), 0.0
                firsts = spread(0.0, _EIGHT)
                for t in range(count):
                    weight = weights[np.uint64(first + t), np.uint64(state)]
                    x = load(values, (first + t) * dimensions + i, _EIGHT) + mean
                    y = x * spread(weight, _EIGHT)
                    size, firsts = size + weight, firsts + y
                    store(centred, t * width + i, x)
                    store(weighted, t * width + i, y)
                sizes[state] += 0.0 if i else size
                _add(linear, state * width + i, firsts, _EIGHT)
            for i in range(0, dimensions, 4):
                for j in range(0, i + 1, _PANEL):
                    block = squares, (state * width + i) * width + j, width, count
                    if j + 8 > i:
                        _add_products(block, weighted, i, centred, j, _EIGHT)
                    else:
                        _add_products(block, weighted, i, centred, j, _WHOLE_PANEL)


@inlined
def _add_products(block: Any, left: Vector, i: int, right: Vector, j: int, lanes: Lanes) -> None:
    """Add four rows of a tile's outer products."""
    squares, corner, width, count = block
    a = b = c = d = spread(0.0, lanes)
    for t in range(count):
        x = load(right, t * width + j, lanes)
        a = a + x * spread(item(left, t * width + i), lanes)
        b = b + x * spread(item(left, t * width + i + 1), lanes)
        c = c + x * spread(item(left, t * width + i + 2), lanes)
        d = d + x * spread(item(left, t * width + i + 3), lanes)
    _add(squares, corner, a, lanes)
    _add(squares, corner + width, b, lanes)
    _add(squares, corner + 2 * width, c, lanes)
    _add(squares, corner + 3 * width, d, lanes)


@inlined
def _add(sums: Matrix, at: int, vector: Any, lanes: Lanes) -> None:
    store(sums, at, load(sums, at, lanes) + vector)


@dataclass(frozen=True)
class Gaps:
    """Events that each lack M of their numbers, and what each state makes of them."""

    events: Indices  # (n,)
    columns: Indices  # (n, M) the missing ones
    centred: Matrix  # (K, n, D) value - mean, with the expected value where one is missing
    covariances: Matrix  # (K, n, M, M) of the missing numbers, given the rest


def gaps_in(values: Matrix, means: Matrix, precisions: Matrix) -> Iterator[Gaps]:
    """Yield the events that lack some of their numbers but not all."""
    missing = np.isnan(values)
    counts, (states, dimensions) = missing.sum(axis=1), means.shape
    for count in np.unique(counts[(counts > 0) & (counts < dimensions)]):
        alike = np.flatnonzero(counts == count)
        parts = len(alike) * states * (count**2 + dimensions) // _GAP_CELLS + 1
        for events in np.array_split(alike, parts):
            columns = np.nonzero(missing[events])[1].reshape(-1, count)
            cells = np.s_[:], np.arange(len(events))[:, None], columns
            centred = np.nan_to_num(values[events] - means[:, None])
            covariances: Any = np.linalg.inv(precisions[:, columns[:, :, None], columns[:, None]])
            centred[cells] = -np.einsum("knij,knj->kni", covariances, (centred @ precisions)[cells])
            yield Gaps(events, columns, centred, covariances)
