"""The forward recursion, in scaled arithmetic: likelihoods and filtered beliefs.

docs/algorithms.md derives the bounds that tell when scaled arithmetic is exact. Here a sequence for
which it may not be gets NaN, and `inference` does it again in logs.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from markov_engine.arrays import Vector
from markov_engine.compiled import inlined, lean_kernel, prefetch
from markov_engine.hmm.blocks import (
    BLOCK_ROWS,
    EVENTS_AHEAD,
    Blocks,
    fetch_row,
    fetch_two_rows,
    look_ahead,
    seen_by,
    still_running,
    take_block,
)
from markov_engine.hmm.evidence import Tiled
from markov_engine.hmm.products import product
from markov_engine.hmm.simd import (
    Lanes,
    item,
    lane_sum,
    load,
    reinterpret,
    spread,
    store,
    where_positive,
)
from markov_engine.hmm.tiles import (
    Tiling,
    row_sum,
    scale_row,
    stride_of,
    width_of,
    write_row,
)

RESCALE_EVERY = 8
LEAST_MASS = 1e-150
LEAST_SAFE_TRANSITION = 1e-100
LEAST_SAFE_VALUE = 1e-250
_FLOOR = 1e-280
_LEAST_SAFE_LOG_LIKELIHOOD = math.log(LEAST_SAFE_VALUE)
_LOG_2 = math.log(2.0)


class Scales(NamedTuple):
    """What keeps a block's forward values in range, and what they come to."""

    safe: float  # a value this large can't underflow before the next rescaling
    factors: Vector  # a stack: one per running sequence at each rescaling
    doublings: Vector  # (BLOCK_ROWS,) log2 of the product of a sequence's factors, or NaN
    floors: Vector  # (BLOCK_ROWS,) what is added to each of a sequence's values at each step
    masses: Vector  # (BLOCK_ROWS,) the sum of a sequence's last row; then its last beta
    log_likelihoods: Vector  # (BLOCK_ROWS,)


def blank_scales(safe: float, events: int) -> Scales:
    """Return room for the scales of a block of `events` events, or with 0 for totals alone."""
    factors = np.empty(events // RESCALE_EVERY + BLOCK_ROWS)
    return Scales(safe, factors, *[np.empty(BLOCK_ROWS) for _ in range(4)])


@inlined
def rescales_at(step: int) -> bool:
    return step & (RESCALE_EVERY - 1) == RESCALE_EVERY - 1


@inlined
def _rescale(tiling: Tiling, trellis: Vector, at: int, scales: Scales, row: int) -> float:
    """Bring a row's sum into [1, 2) by a power of two, which rounds nothing; return the factor."""
    mass = row_sum(tiling, trellis, at)
    if not mass >= LEAST_MASS:
        scales.doublings[row] = np.nan
        return 1.0
    doublings = 1023 - (reinterpret(mass) >> 52)
    factor = reinterpret((1023 + doublings) << 52)
    scale_row(tiling, trellis, at, factor, trellis, at)
    scales.doublings[row] += doublings
    return factor


@inlined
def _floor_for(tiling: Tiling, rows: Vector, at: int, safe: float) -> float:
    """Return the floor if any of a row's values lies between 0 and `safe`, and else 0."""
    lanes = tiling.lanes
    shortfall = spread(0.0, lanes)
    for column in range(0, width_of(tiling), len(lanes)):
        values = load(rows, at + column, lanes)
        short = spread(safe, lanes) + values * spread(-1.0, lanes)
        shortfall = shortfall + where_positive(where_positive(short, short), values)
    return _FLOOR if lane_sum(shortfall) > 0 else 0.0


@inlined
def _weigh(tiling: Tiling, lanes: Lanes, task: Any, row: int, column: int, predicted: Any) -> None:
    table, blocks, floors, step, at = task
    fetch_row(tiling, lanes, blocks, row, step + 2, column, table)
    seen = load(table, seen_by(tiling, blocks, row, step) + column, lanes)
    alpha = predicted * seen + spread(item(floors, row), lanes)
    store(blocks.trellis, at + row * stride_of(tiling) + column, alpha)


_advance = product(_weigh)


@inlined
def _differs(states: int, rows: Vector, at: int, share: float, beliefs: Vector, event: int) -> bool:
    differing = 0
    for state in range(states):
        differing += (
            abs(item(rows, at + state) * share - item(beliefs, event * states + state)) > 1e-14
        )
    return differing > 0


@inlined
def _sweep(
    tiling: Tiling,
    dynamics: Tiled,
    table: Vector,
    blocks: Blocks,
    count: int,
    scales: Scales,
    keep_steps: bool,
    beliefs: Vector,
    again: bool,
) -> tuple[int, int]:
    """Run the present block forward. A sequence gets a floor from when it might underflow.

    With `again` there are no floors, and a sequence whose beliefs differ from before gets NaN.
    """
    lanes, stride, trellis, floors = tiling.lanes, stride_of(tiling), blocks.trellis, scales.floors
    safe = 0.0 if again else scales.safe
    at = stacked = step = 0
    fetch_two_rows(tiling, blocks, 0, count, 0, table)
    floor = _floor_for(tiling, dynamics.start, 0, safe)
    for row in range(count):
        scales.doublings[row], floors[row] = 0.0, floor
        for column in range(0, width_of(tiling), len(lanes)):
            start = load(dynamics.start, column, lanes)
            _weigh(tiling, lanes, (table, blocks, floors, step, at), row, column, start)
    while count:
        look_ahead(tiling, blocks, count, at, 1 if keep_steps else 0)
        if rescales_at(step):
            for row in range(count):
                prefetch(blocks.rows, item(blocks.firsts, row) + step + EVENTS_AHEAD)
                here = at + row * stride
                scales.factors[stacked + row] = _rescale(tiling, trellis, here, scales, row)
                if safe and not floors[row]:
                    floors[row] = _floor_for(tiling, trellis, here, safe)
            stacked += count if keep_steps else 0
        for row in range(count if len(beliefs) else 0):
            here, event = at + row * stride, item(blocks.firsts, row) + step
            share = 1.0 / max(row_sum(tiling, trellis, here), LEAST_MASS)
            if again and _differs(tiling.states, trellis, here, share, beliefs, event):
                scales.doublings[row] = np.nan
            write_row(tiling, trellis, here, share, beliefs, event)
        before, running, step = at, count, step + 1
        at = at + running * stride if keep_steps else BLOCK_ROWS * stride - at
        count = still_running(blocks, running, step)
        for row in range(count, running):
            scales.masses[row] = row_sum(tiling, trellis, before + row * stride)
        task = table, blocks, floors, step, at
        _advance(tiling, (trellis, before, count, dynamics.transitions, task))
    return at, stacked


@inlined
def sweep_forward(
    tiling: Tiling,
    dynamics: Tiled,
    table: Vector,
    blocks: Blocks,
    count: int,
    scales: Scales,
    keep_steps: bool,
    beliefs: Vector,
) -> tuple[int, int]:
    """Fill in the present block's log-likelihoods and, unless it is empty, `beliefs`.

    Returns how much of the trellis and of the stack of factors it filled. A sweep that used a
    floor gives upper bounds, so it is done again for the lower ones, and the two must agree.
    """
    again = False
    while True:
        filled = _sweep(tiling, dynamics, table, blocks, count, scales, keep_steps, beliefs, again)
        unsure = False
        for row in range(count):
            mass, found = scales.masses[row], np.nan
            if mass >= LEAST_MASS:
                found = math.log(mass) - scales.doublings[row] * _LOG_2
            if again and not scales.log_likelihoods[row] - found <= 1e-13 - 1e-15 * found:
                found = np.nan
            scales.log_likelihoods[row] = found
            if scales.floors[row]:
                unsure |= keep_steps or len(beliefs) > 0 or found < _LEAST_SAFE_LOG_LIKELIHOOD
        if not unsure:
            return filled
        again = True


@lean_kernel
def forward(
    tiling: Tiling,
    dynamics: Tiled,
    table: Vector,
    blocks: Blocks,
    scales: Scales,
    log_likelihoods: Vector,
    beliefs: Vector,
) -> None:
    """Fill in the log-likelihoods and, unless `beliefs` is empty, each event's belief."""
    done = 0
    while done < len(blocks.order):
        count = take_block(blocks, done)
        sweep_forward(tiling, dynamics, table, blocks, count, scales, False, beliefs)
        for row in range(count):
            log_likelihoods[blocks.order[done + row]] = scales.log_likelihoods[row]
        done += count
