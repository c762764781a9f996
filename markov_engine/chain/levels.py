"""The contexts that were seen, arranged by length: what the estimators work on.

Here symbols keep their codes 0 to V - 1, END is V and START is V + 1.
"""

from typing import Any, NamedTuple

import numpy as np

from markov_engine.arrays import Codes, Indices, Mask, Vector, row_order, stable_order, totals
from markov_engine.chain.counts import GramCounts
from markov_engine.chain.windows import END, START, UNKNOWN
from markov_engine.compiled import lean_kernel


class Level(NamedTuple):
    """The contexts of one length, and an arc for each token seen after each of them."""

    shorter: Indices  # (C,) the context without its oldest token, in the level below
    oldest: Indices  # (C,) that token; contexts are sorted by (shorter, oldest)
    contexts: Indices  # (A,) each arc's context; arcs are sorted by (context, token)
    tokens: Indices  # (A,)
    shorter_arcs: Indices  # (A,) the arc for the same token from the shorter context
    counts: Vector  # (A,)
    cut_short: Vector  # (A,) the part of the count that no longer context shares

    def per_context(self, values: Vector | Mask) -> Vector:
        """Add up one value an arc into one a context."""
        return totals(self.contexts, values, len(self.shorter))


class _Windows(NamedTuple):
    """Windows sorted by their contexts, newest token first, so that each context's lie together."""

    tokens: Codes  # (order + 1, G): the next token, then ever older ones; -1 past a context's end
    counts: Vector
    contexts: Indices  # each window's context and arc, in the level last made
    arcs: Indices


def levels_of(grams: GramCounts, order: int, end: bool) -> list[Level]:
    """Return the levels for contexts of length 0 to `order`. The first has every token."""
    symbols = len(grams.symbols)
    rows = np.flatnonzero(end | (grams.windows[:, -1] != END))
    codes = np.arange(symbols - UNKNOWN, dtype=np.int32)
    codes[[END, START, UNKNOWN]] = symbols, symbols + 1, -1
    tokens = codes.take(grams.windows.take(rows, 0).T[::-1][: order + 1])
    tokens[1:][tokens[:-1] == symbols + 1] = -1
    by_context = row_order(tokens[1:].T)
    windows = _Windows(
        tokens.take(by_context, 1),
        grams.counts[rows[by_context]],
        *np.zeros((2, len(rows)), np.int64),
    )
    by_arc, regrouped = stable_order(windows.tokens[0]), np.empty(len(rows), np.int64)
    levels, cursors = [], np.empty(len(rows), np.int64)
    for length in range(order + 1):
        room = Level._make(np.empty(len(by_arc), kind) for kind in ["int64"] * 5 + ["float64"] * 2)
        contexts, going_on = _split_contexts(windows, length, by_arc, cursors, regrouped, room)
        by_arc, regrouped = regrouped[:going_on], by_arc
        arcs = _gather_arcs(windows, length, by_arc, room)
        sizes = [contexts] * 2 + [arcs] * 5
        levels.append(Level(*[_cut(each, size) for each, size in zip(room, sizes, strict=True)]))
    return levels


def build_absorbing_level(absorptions: Vector) -> Level:
    """Return contexts of length 1 that count each of `absorptions` (V,) as a self-transition."""
    symbols = np.flatnonzero(absorptions)
    contexts, counts = np.arange(len(symbols)), absorptions[symbols]
    return Level(np.zeros_like(symbols), symbols, contexts, symbols, symbols, counts, counts)


def _cut(array: Any, size: int) -> Any:
    """Return an array's beginning, copied if a view would hold on to much more."""
    return array[:size] if 2 * size > len(array) else array[:size].copy()


@lean_kernel
def _split_contexts(
    windows: _Windows,
    length: int,
    by_arc: Indices,
    cursors: Indices,
    regrouped: Indices,
    level: Level,
) -> tuple[int, int]:
    """Make the contexts one token longer, and return how many there are, and how many windows.

    by_arc: the windows in the order of their arcs. They are written to `regrouped` in the new one.
    """
    count = size = 0
    for row in range(len(windows.counts)):
        shorter, oldest = windows.contexts[row], windows.tokens[length, row] if length else 0
        if oldest >= 0:
            if (
                not count
                or shorter != level.shorter[count - 1]
                or oldest != level.oldest[count - 1]
            ):
                level.shorter[count], level.oldest[count], cursors[count] = shorter, oldest, size
                count += 1
            windows.contexts[row] = count - 1
            size += 1
    for row in by_arc:
        if windows.tokens[length, row] >= 0:
            regrouped[cursors[windows.contexts[row]]] = row
            cursors[windows.contexts[row]] += 1
    return count, size


@lean_kernel
def _gather_arcs(windows: _Windows, length: int, by_arc: Indices, level: Level) -> int:
    """Fill in a level's arcs, and return how many there are."""
    arc = -1
    for row in by_arc:
        context, token = windows.contexts[row], windows.tokens[0, row]
        if arc < 0 or context != level.contexts[arc] or token != level.tokens[arc]:
            arc += 1
            level.contexts[arc], level.tokens[arc] = context, token
            level.shorter_arcs[arc] = windows.arcs[row]
            level.counts[arc] = level.cut_short[arc] = 0.0
        windows.arcs[row] = arc
        level.counts[arc] += windows.counts[row]
        if length + 1 == len(windows.tokens) or windows.tokens[length + 1, row] < 0:
            level.cut_short[arc] += windows.counts[row]
    return arc + 1
