"""Sequences of like length, gathered in blocks that step through time together.

One sequence's step must wait for the step before it; a block's steps are independent work, and one
matrix product. A block is stored step by step, longest sequence first, so that the sequences still
running at any step are its first rows.
"""

from typing import NamedTuple

import numpy as np

from markov_engine.arrays import CACHE_LINE, Codes, Indices, Vector
from markov_engine.compiled import inlined, kernel, prefetch
from markov_engine.hmm.evidence import Evidence
from markov_engine.hmm.simd import Lanes, item
from markov_engine.hmm.tiles import TILE_ROWS, Tiling, blank_rows, stride_of, width_of

BLOCK_ROWS = 64
EVENTS_AHEAD = 32
_CACHED_TABLE = 1 << 16  # in float64s
_LONGEST_COUNTED = 1 << 12
_CACHE_BYTES = 256 << 10
_TRELLIS_BYTES = 16 << 20
_LONG_TRELLIS_BYTES = 512 << 20


class Blocks(NamedTuple):
    """The sequences to run, and room for one block of them."""

    rows: Codes  # (events,) each event's row of likelihoods
    offsets: Indices
    order: Indices  # the sequences that have events, longest first
    most: int  # the most sequences that a block may hold
    capacity: int  # the most events that a block may hold
    firsts: Indices  # (BLOCK_ROWS,) where each sequence of the present block begins
    lengths: Indices
    trellis: Vector  # a padded row for each event of the block, or for two steps of it


def plan_blocks(
    tiling: Tiling, evidence: Evidence, *, keep_steps: bool, most: int = BLOCK_ROWS
) -> Blocks:
    """Order the sequences, and make room to keep every step of a block or just the last two."""
    lengths = evidence.lengths
    order = _longest_first(lengths)
    if len(order) > 1 and lengths[order[1]] >= _LONGEST_COUNTED:
        long = order[: np.count_nonzero(lengths >= _LONGEST_COUNTED)]
        long[:] = long[np.argsort(-lengths[long], kind="stable")]
    capacity, room = len(evidence.rows), 2 * BLOCK_ROWS
    if keep_steps:
        leading, row_bytes = lengths[order[:BLOCK_ROWS]].tolist(), 8 * tiling.stride
        full_block = min(sum(leading), _TRELLIS_BYTES // row_bytes)
        if tiling.width <= 16:  # Narrow rows gain more from the cache than from a full block.
            full_block = min(full_block, max(sum(leading[:16]), _CACHE_BYTES // row_bytes))
        full_tile = min(sum(leading[:TILE_ROWS]), _LONG_TRELLIS_BYTES // row_bytes)
        capacity = room = max(full_block, full_tile, *leading[:1])
    firsts, block_lengths = np.empty(BLOCK_ROWS, np.int64), np.empty(BLOCK_ROWS, np.int64)
    trellis = blank_rows(tiling, room, None)
    return Blocks(
        evidence.rows, evidence.offsets, order, most, capacity, firsts, block_lengths, trellis
    )


@kernel
def _longest_first(lengths: Indices) -> Indices:
    """Return the sequences that have events, sorted by counting; very long ones first, unsorted."""
    longest = 0
    for length in lengths:
        longest = max(longest, length)
    places = np.zeros(min(longest, _LONGEST_COUNTED) + 1, np.int64)
    for length in lengths:
        places[min(length, _LONGEST_COUNTED)] += 1
    done = 0
    for length in range(len(places) - 1, -1, -1):
        places[length], done = done, done + places[length]
    order, filled = np.empty(len(lengths), np.int64), places[0]
    for sequence, length in enumerate(lengths):
        order[places[min(length, _LONGEST_COUNTED)]] = sequence
        places[min(length, _LONGEST_COUNTED)] += 1
    return order[:filled]


@inlined
def take_block(blocks: Blocks, done: int) -> int:
    """Make the sequences after the first `done` the present block, and return how many it has."""
    count = events = 0
    while count < blocks.most and done + count < len(blocks.order):
        sequence = blocks.order[done + count]
        first = blocks.offsets[sequence]
        length = blocks.offsets[sequence + 1] - first
        events += length
        if events > blocks.capacity:
            return count - count % TILE_ROWS if count > TILE_ROWS else count
        blocks.firsts[count], blocks.lengths[count] = first, length
        count += 1
    return count


@inlined
def still_running(blocks: Blocks, running: int, step: int) -> int:
    """Return how many of the block's first `running` sequences have an event at `step`."""
    while running and blocks.lengths[running - 1] <= step:
        running -= 1
    return running


@inlined
def seen_by(tiling: Tiling, blocks: Blocks, row: int, step: int) -> int:
    """Return where, in a padded table of likelihoods, the row of a sequence's event begins."""
    return item(blocks.rows, item(blocks.firsts, row) + step) * stride_of(tiling)


@inlined
def look_ahead(tiling: Tiling, blocks: Blocks, running: int, at: int, direction: int) -> None:
    """Fetch a later step's part of the trellis, which for long sequences outgrows the cache."""
    size = running * stride_of(tiling)
    if direction and blocks.lengths[0] * size > 1 << 16:
        at += direction * max(2 * size, 1024)
        for ahead in range(at, at + size, 8):
            prefetch(blocks.trellis, ahead)


@inlined
def fetch_two_rows(
    tiling: Tiling, blocks: Blocks, first: int, last: int, step: int, table: Vector
) -> None:
    """Fetch two steps' rows for sequences that are just beginning, which no earlier step did."""
    for row in range(first, last if len(table) > _CACHED_TABLE else 0):
        for column in range(0, width_of(tiling), CACHE_LINE):
            fetch_row(tiling, (0,), blocks, row, step, column, table)
            fetch_row(tiling, (0,), blocks, row, step + 1, column, table)


@inlined
def fetch_row(
    tiling: Tiling, lanes: Lanes, blocks: Blocks, row: int, step: int, column: int, table: Vector
) -> None:
    """Fetch what a step to come needs of a table that outgrows the cache. Any step is safe."""
    if width_of(tiling) > 4 and len(table) > _CACHED_TABLE:
        event = min(np.uint64(item(blocks.firsts, row) + step), np.uint64(len(blocks.rows) - 1))
        for ahead in range(0, len(lanes), CACHE_LINE):
            prefetch(table, item(blocks.rows, event) * stride_of(tiling) + column + ahead)
