"""The most probable path. Maxima are kept going forward; predecessors are found on the path."""

from typing import Any

import numpy as np

from markov_engine.arrays import Codes, Indices, Matrix, Vector
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.hmm.blocks import Blocks, fetch_row, seen_by, still_running, take_block
from markov_engine.hmm.evidence import Tiled
from markov_engine.hmm.products import product
from markov_engine.hmm.simd import Lanes, item, load, store
from markov_engine.hmm.tiles import Tiling, stride_of, width_of


@inlined
def _add_evidence(
    tiling: Tiling, lanes: Lanes, task: Any, row: int, column: int, best: Any
) -> None:
    table, blocks, step, at = task
    fetch_row(tiling, lanes, blocks, row, step + 2, column, table)
    seen = load(table, seen_by(tiling, blocks, row, step) + column, lanes)
    store(blocks.trellis, at + row * stride_of(tiling) + column, best + seen)


_advance = product(_add_evidence, maximum=True)


@inlined
def _sweep_maxima(
    tiling: Tiling, dynamics: Tiled, table: Vector, blocks: Blocks, count: int
) -> int:
    """Fill the trellis with the best path's log-probability to each state; return its size."""
    lanes, at, step = tiling.lanes, 0, 0
    for row in range(count):
        for column in range(0, width_of(tiling), len(lanes)):
            start = load(dynamics.start, column, lanes)
            _add_evidence(tiling, lanes, (table, blocks, step, at), row, column, start)
    while count:
        before, at, step = at, at + count * stride_of(tiling), step + 1
        count = still_running(blocks, count, step)
        task = table, blocks, step, at
        _advance(tiling, (blocks.trellis, before, count, dynamics.transitions, task))
    return at


@inlined
def _best_way(
    tiling: Tiling, trellis: Vector, at: int, arrivals: Vector, into: int
) -> tuple[float, int]:
    """Return the log-probability of the best path into a state, and where it comes from."""
    low, high, best, choice = 0, width_of(tiling), -np.inf, 0
    if len(tiling.vectors) != 1 and into < tiling.states:
        low, high = max(into - tiling.reach, 0), min(into + tiling.reach + 1, tiling.states)
    for state in range(low, high):
        value = item(trellis, at + state) + item(arrivals, into * stride_of(tiling) + state)
        choice, best = (state, value) if value > best else (choice, best)
    return best, choice


@lean_kernel
def viterbi(
    tiling: Tiling,
    dynamics: Tiled,
    arrivals: Vector,
    table: Vector,
    blocks: Blocks,
    states: Codes,
    log_probabilities: Vector,
) -> None:
    """Fill in each event's state and each path's log-probability. All tables hold logs.

    arrivals: padded rows, the transitions into each state and then zeros for a path's end.
    Ties go to the lower state, so every runner gives the same path.
    """
    stride, done = stride_of(tiling), 0
    while done < len(blocks.order):
        count = take_block(blocks, done)
        at = _sweep_maxima(tiling, dynamics, table, blocks, count)
        running = 0
        for step in range(blocks.lengths[0] - 1, -1, -1):
            later = running
            while running < count and blocks.lengths[running] > step:
                running += 1
            at -= running * stride
            for row in range(running):
                event = item(blocks.firsts, row) + step
                into = item(states, event + 1) if row < later else tiling.states
                best, choice = _best_way(tiling, blocks.trellis, at + row * stride, arrivals, into)
                states[np.uint64(event)] = choice
                if row >= later:
                    log_probabilities[blocks.order[done + row]] = best
        done += count


@lean_kernel
def score_paths(
    log_start: Vector,
    log_transitions: Matrix,
    table: Matrix,
    rows: Codes,
    offsets: Indices,
    states: Codes,
    log_probabilities: Vector,
) -> None:
    """Fill in the log-probability of each given path together with its observations."""
    for sequence in range(len(log_probabilities)):
        total, first = 0.0, offsets[sequence]
        for event in range(first, offsets[sequence + 1]):
            state = states[event]
            total += (
                log_start[state] if event == first else log_transitions[states[event - 1], state]
            )
            total += table[rows[event], state]
        log_probabilities[sequence] = total
