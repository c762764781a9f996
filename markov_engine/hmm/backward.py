"""The backward recursion, in scaled arithmetic: posteriors and expected transitions."""

from typing import Any, NamedTuple

import numpy as np

from markov_engine.arrays import Matrix, Vector
from markov_engine.compiled import inlined, lean_kernel, prefetch
from markov_engine.hmm.blocks import (
    BLOCK_ROWS,
    EVENTS_AHEAD,
    Blocks,
    fetch_row,
    fetch_two_rows,
    look_ahead,
    seen_by,
    take_block,
)
from markov_engine.hmm.evidence import Tiled
from markov_engine.hmm.forward import Scales, rescales_at, sweep_forward
from markov_engine.hmm.products import add_outer_products, product
from markov_engine.hmm.simd import Lanes, item, load, spread, store, where_positive
from markov_engine.hmm.tiles import (
    Tiling,
    blank_rows,
    scale_row,
    stride_of,
    width_of,
    write_row,
)

_UNUSED = np.empty(0)


class Tallies(NamedTuple):
    """Padded rows that the backward sweep adds to, and room to work in."""

    start: Vector  # times the start, entry by entry, its expected counts
    pairs: Vector  # in panels; times the transitions, entry by entry, their expected counts
    occupancy: Vector  # a row for each row of likelihoods
    per_event: bool  # Write only `occupancy`, as a flat (events, K) matrix.
    messages: Vector  # two steps of a block: betas times the likelihoods of the step's events
    held_alphas: Vector
    held_messages: Vector


def blank_tallies(tiling: Tiling, table_rows: int) -> Tallies:
    sums = (blank_rows(tiling, count) for count in (1, tiling.width, table_rows))
    room = (blank_rows(tiling, 2 * BLOCK_ROWS, None) for _ in range(3))
    return Tallies(*sums, False, *room)  # type: ignore[call-arg, arg-type]


def tallies_by_event(tiling: Tiling, out: Matrix) -> Tallies:
    """Return tallies that write each event's posterior to `out`, and add up nothing."""
    messages = blank_rows(tiling, 2 * BLOCK_ROWS, None)
    return Tallies(_UNUSED, _UNUSED, out.ravel(), True, messages, _UNUSED, _UNUSED)


@inlined
def _add_pairs(
    tiling: Tiling,
    alphas: Vector,
    at: int,
    sent: int,
    count: int,
    tallies: Tallies,
    held: int,
    last: bool,
) -> int:
    """Add a step's outer products of alphas and messages, and return how many are held back.

    A step with few rows is held until there are enough to be worth a pass over the K x K sums.
    """
    messages, stride = tallies.messages, stride_of(tiling)
    if len(tiling.vectors) != 1 and (held or count < BLOCK_ROWS // 2):
        for row in range(count):
            to = (held + row) * stride
            scale_row(tiling, alphas, at + row * stride, 1.0, tallies.held_alphas, to)
            scale_row(tiling, messages, sent + row * stride, 1.0, tallies.held_messages, to)
        alphas, messages, at, sent = tallies.held_alphas, tallies.held_messages, 0, 0
        count += held
        if count < BLOCK_ROWS and not last:
            return count
    add_outer_products(tiling, (alphas, at, messages, sent, count, tallies.pairs))
    return 0


@inlined
def _tally(tiling: Tiling, lanes: Lanes, task: Any, row: int, column: int, beta: Any) -> None:
    """Write the message to the step before, and add up the posterior or put it in alpha's place."""
    table, blocks, tallies, step, at, to = task
    here, seen = row * stride_of(tiling) + column, seen_by(tiling, blocks, row, step) + column
    fetch_row(tiling, lanes, blocks, row, step - 2, column, table)
    gamma = load(blocks.trellis, at + here, lanes) * beta
    store(tallies.messages, to + here, beta * load(table, seen, lanes))
    if tallies.per_event:
        store(blocks.trellis, at + here, gamma)
    else:
        fetch_row(tiling, lanes, blocks, row, step - 2, column, tallies.occupancy)
        store(tallies.occupancy, seen, load(tallies.occupancy, seen, lanes) + gamma)


_retreat = product(_tally)


@inlined
def _sweep_backward(
    tiling: Tiling,
    reverse: Vector,
    table: Vector,
    blocks: Blocks,
    count: int,
    scales: Scales,
    at: int,
    stacked: int,
    tallies: Tallies,
) -> None:
    """Run the present block backward, each sequence's betas beginning at its `scales.masses`.

    The forward factors are applied again, so alpha times beta needs no normalising.
    """
    lanes, stride, trellis = tiling.lanes, stride_of(tiling), blocks.trellis
    messages, occupancy = tallies.messages, tallies.occupancy
    running = held = to = 0
    for step in range(blocks.lengths[0] - 1, -1, -1):
        later = running
        while running < count and blocks.lengths[running] > step:
            running += 1
        at, sent, to = at - running * stride, to, BLOCK_ROWS * stride - to
        look_ahead(tiling, blocks, running, at, -1)
        if not tallies.per_event:
            fetch_two_rows(tiling, blocks, later, running, step - 1, occupancy)
            held = _add_pairs(tiling, trellis, at, sent, later, tallies, held, step == 0)
        task = table, blocks, tallies, step, at, to
        _retreat(tiling, (messages, sent, later, reverse, task))
        for row in range(later, running):
            for column in range(0, width_of(tiling), len(lanes)):
                _tally(tiling, lanes, task, row, column, spread(scales.masses[row], lanes))
        for row in range(running if tallies.per_event else 0):
            event = item(blocks.firsts, row) + step
            write_row(tiling, trellis, at + row * stride, 1.0, occupancy, event)
        if rescales_at(step):
            stacked -= running
            for row in range(running):
                prefetch(blocks.rows, item(blocks.firsts, row) + step - EVENTS_AHEAD)
                factor = spread(item(scales.factors, stacked + row), lanes)
                # Nothing bounds the beta of a state that can't be reached, and nothing needs it.
                for here in range(row * stride, row * stride + width_of(tiling), len(lanes)):
                    message = load(messages, to + here, lanes) * factor
                    store(
                        messages,
                        to + here,
                        where_positive(message, load(trellis, at + here, lanes)),
                    )
    for column in range(0, 0 if tallies.per_event else width_of(tiling), len(lanes)):
        starts = load(tallies.start, column, lanes)
        for here in range(column, count * stride, stride):
            starts = starts + load(messages, to + here, lanes)
        store(tallies.start, column, starts)


@lean_kernel
def forward_backward(
    tiling: Tiling,
    dynamics: Tiled,
    reverse: Vector,
    table: Vector,
    blocks: Blocks,
    scales: Scales,
    weights: Vector,
    log_likelihoods: Vector,
    tallies: Tallies,
) -> None:
    """Add each sequence's weighted posteriors to `tallies`, and fill in its log-likelihood.

    A sequence whose log-likelihood is NaN adds nothing.
    """
    done, no_beliefs = 0, log_likelihoods[:0]
    while done < len(blocks.order):
        count = take_block(blocks, done)
        at, stacked = sweep_forward(
            tiling, dynamics, table, blocks, count, scales, True, no_beliefs
        )
        for row in range(count):
            sequence = blocks.order[done + row]
            log_likelihoods[sequence] = found = scales.log_likelihoods[row]
            scales.masses[row] = 0.0 if np.isnan(found) else weights[sequence] / scales.masses[row]
        _sweep_backward(tiling, reverse, table, blocks, count, scales, at, stacked, tallies)
        done += count
