"""Rows of state values, padded to whole SIMD vectors."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from markov_engine.arrays import CACHE_LINE, Indices, Matrix, Vector, aligned
from markov_engine.compiled import inlined
from markov_engine.hmm.simd import (
    WIDE_REGISTERS,
    Lanes,
    item,
    lane_sum,
    load,
    spread,
    store,
    zipped,
)

TILE_ROWS = 4
_FOUR = (0,) * 4


class Tiling(NamedTuple):
    """How a row of K values lies in memory. Kernels are compiled once per pair of tuple lengths.

    A row of up to 12 values is one vector. A wider one is multiplied in panels, four rows of which
    fill the registers: 16 columns wide up to `wide`, 12 up to `split`, and 8 after it. Only AVX-512
    has room for the first.
    """

    lanes: Lanes
    vectors: tuple[int, ...]  # as long as a narrow row has vectors; empty for wide rows
    states: int
    width: int  # the states, rounded up to whole vectors
    stride: int  # from one row to the next
    wide: int
    split: int
    reach: int  # how far from the diagonal transitions lie; products skip the rest


@cache
def tiling_for(states: int) -> Tiling:
    """Return the layout that wastes least on `states` states."""
    width = 2 if states <= 2 else states + -states % 4
    lanes = width if width <= 12 else 4
    # Rows a multiple of 256 bytes apart would compete for a few sets of the cache.
    stride = width + CACHE_LINE if width % 32 == 0 else width
    vectors = width // lanes if width < 32 else 0
    wide = max(width - 12 * (width % 8 > 0), 0) // 16 * 16 * WIDE_REGISTERS
    rest = width - wide
    twelves = next((at for at in range(rest - rest % 12, 0, -12) if (rest - at) % 8 == 0), 0)
    return Tiling((0,) * lanes, (0,) * vectors, states, width, stride, wide, wide + twelves, width)


def blank_rows(tiling: Tiling, count: int, fill: float | None = 0.0) -> Vector:
    """Return `count` rows, flat and aligned, and spare ones for a last tile to run over.

    With `fill` None they hold whatever was in memory.
    """
    return aligned((count + TILE_ROWS) * tiling.stride, fill)


def unpadded(tiling: Tiling, rows: Vector) -> Matrix:
    """Return the (count, K) view of flat rows."""
    return rows.reshape(-1, tiling.stride)[:-TILE_ROWS, : tiling.states]


def padded(tiling: Tiling, matrix: Matrix, fill: float = 0.0) -> Vector:
    """Return a (count, K) matrix as flat rows."""
    rows = blank_rows(tiling, len(matrix), fill)
    unpadded(tiling, rows)[:] = matrix
    return rows


@lru_cache(maxsize=16)
def _panel_places(tiling: Tiling) -> Indices:
    """Return (K, K) where each entry of a matrix lies when its panels are laid end to end."""
    columns = np.arange(tiling.states)
    zones = np.searchsorted([tiling.wide, tiling.split], columns, side="right")
    widths = np.array([16, 12, min(tiling.width, 8)])[zones]
    within = (columns - np.array([0, tiling.wide, tiling.split])[zones]) % widths
    return (columns - within) * tiling.width + within + columns[:, None] * widths


def to_panels(tiling: Tiling, matrix: Matrix, fill: float = 0.0) -> Vector:
    """Return a K x K matrix in the order that products read it."""
    panels = blank_rows(tiling, tiling.width, fill)
    panels[_panel_places(tiling)] = matrix
    return panels


def from_panels(tiling: Tiling, panels: Vector) -> Matrix:
    return panels[_panel_places(tiling)]


@inlined
def width_of(tiling: Tiling) -> int:
    """Return `tiling.width`, as a constant where it can be one."""
    return len(tiling.lanes) * len(tiling.vectors) if len(tiling.vectors) else tiling.width


@inlined
def stride_of(tiling: Tiling) -> int:
    """Return `tiling.stride`, as a constant where it can be one."""
    return len(tiling.lanes) * len(tiling.vectors) if len(tiling.vectors) else tiling.stride


@inlined
def row_sum(tiling: Tiling, rows: Vector, at: int) -> float:
    """Return the sum of the row that begins at `at`."""
    sums = load(rows, at, tiling.lanes)
    for column in range(len(tiling.lanes), width_of(tiling), len(tiling.lanes)):
        sums = sums + load(rows, at + column, tiling.lanes)
    return lane_sum(sums)


@inlined
def scale_row(tiling: Tiling, rows: Vector, at: int, factor: float, out: Vector, to: int) -> None:
    """Write the row that begins at `at`, times `factor`, to `out` at `to`."""
    factors = spread(factor, tiling.lanes)
    for column in range(0, width_of(tiling), len(tiling.lanes)):
        store(out, to + column, load(rows, at + column, tiling.lanes) * factors)


@inlined
def transpose(
    source: Vector, at: int, down: int, rows: int, columns: int, out: Vector, to: int, across: int
) -> None:
    """Copy a matrix whose rows are `down` apart, from `at`, to one whose rows are its columns."""
    for row in range(0, rows - 3, 4):
        for column in range(0, columns - 3, 4):
            here, there = at + row * down + column, to + column * across + row
            a, b = zipped(load(source, here, _FOUR), load(source, here + 2 * down, _FOUR))
            c, d = zipped(load(source, here + down, _FOUR), load(source, here + 3 * down, _FOUR))
            for i, vector in enumerate(zipped(a, c) + zipped(b, d)):
                store(out, there + i * across, vector)
    for column in range(columns & -4, columns):
        for row in range(rows & -4):
            out[np.uint64(to + column * across + row)] = item(source, at + row * down + column)
    for row in range(rows & -4, rows):
        for column in range(columns):
            out[np.uint64(to + column * across + row)] = item(source, at + row * down + column)


@inlined
def write_row(tiling: Tiling, rows: Vector, at: int, factor: float, out: Vector, row: int) -> None:
    """Write the row that begins at `at`, times `factor`, to a flat (count, K) matrix."""
    states, factors = tiling.states, spread(factor, _FOUR)
    if width_of(tiling) <= 4 and states < 4:
        for column in range(states):
            out[np.uint64(row * states + column)] = item(rows, at + column) * factor
        return
    for column in range(0, width_of(tiling), 4):
        column = min(column, states - 4)  # The last vector overlaps the one before.
        store(out, row * states + column, load(rows, at + column, _FOUR) * factors)
