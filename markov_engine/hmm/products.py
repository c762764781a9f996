"""Matrix products over padded rows.

Every recursion is a run of small products: a few sequences' rows times the transition matrix. BLAS
would pack that matrix again at each step, and its call costs more than a small model's whole step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from markov_engine.arrays import Vector
from markov_engine.compiled import INLINED, inlined
from markov_engine.hmm.simd import WIDE_REGISTERS, Lanes, item, larger, load, spread, store
from markov_engine.hmm.tiles import TILE_ROWS, Tiling, stride_of, width_of

_SIXTEEN, _TWELVE, _EIGHT = (0,) * 16, (0,) * 12, (0,) * 8


@inlined
def _band(tiling: Tiling, lanes: Lanes, column: int) -> tuple[int, int]:
    """Return the rows of a panel that may have entries. The first is a multiple of four."""
    if len(tiling.vectors) == 1:
        return 0, tiling.states
    last = min(column + len(lanes) + tiling.reach, tiling.states)
    return max(column - tiling.reach, 0) & -TILE_ROWS, last


@inlined
def _fold(so_far: Any, left: float, right: Any, lanes: Lanes, maximum: bool) -> Any:
    if maximum:
        return larger(spread(left, lanes) + right, so_far)
    return so_far + spread(left, lanes) * right


@inlined
def _tile(
    lanes: Lanes,
    left: Vector,
    at: int,
    down: int,
    across: int,
    right: Vector,
    column: int,
    below: int | None,
    depth: int,
    maximum: bool,
) -> Any:
    """Return four rows by one vector of a product, held in registers throughout.

    For k below `depth`, the left factor's entry (i, k) is `left[at + i * down + k * across]`, and
    the right factor's row k begins at `column + k * below`; None means that it is a panel.
    """
    if below is None and len(lanes) <= 4:  # LLVM only unrolls what is constant before inlining.
        depth = len(lanes)
    a = b = c = d = spread(-np.inf if maximum else 0.0, lanes)
    for _ in range(depth):
        values = load(right, column, lanes)
        a = _fold(a, item(left, at), values, lanes, maximum)
        b = _fold(b, item(left, at + down), values, lanes, maximum)
        c = _fold(c, item(left, at + 2 * down), values, lanes, maximum)
        d = _fold(d, item(left, at + 3 * down), values, lanes, maximum)
        at += across
        column += len(lanes) if below is None else below
    return a, b, c, d


def _over_panels(work: Callable[..., None]) -> Callable[[Tiling, Any], None]:
    """Return a function for kernels that calls `work(tiling, lanes, column, given)` on each panel.

    It goes by the tiling's type, so that only the widths of panel in use are compiled.
    """

    def narrow(tiling: Tiling, given: Any) -> None:
        work(tiling, tiling.lanes, 0, given)

    def wide(tiling: Tiling, given: Any) -> None:
        if WIDE_REGISTERS:
            for column in range(0, tiling.wide, 16):
                work(tiling, _SIXTEEN, column, given)
        for column in range(tiling.wide, tiling.split, 12):
            work(tiling, _TWELVE, column, given)
        for column in range(tiling.split, tiling.width, 8):
            work(tiling, _EIGHT, column, given)

    def either(tiling: Tiling, given: Any) -> None:
        raise NotImplementedError

    @overload(either, jit_options=INLINED, strict=False)
    def _choose(tiling: Any, given: Any) -> Any:
        return narrow if len(tiling[Tiling._fields.index("vectors")]) == 1 else wide

    return either


def product(finish: Callable[..., None], *, maximum: bool = False) -> Callable[..., None]:
    """Return `multiply(tiling, (rows, at, count, matrix, task))`, for kernels to call.

    It multiplies `count` rows from `at` by a matrix in panels, in max-plus arithmetic if `maximum`.
    Each vector of the result goes to `finish(tiling, lanes, task, row, column, vector)` while it is
    in registers, so that a recursion's whole step is one pass.
    """

    @inlined
    def multiply_panel(tiling: Tiling, lanes: Lanes, column: int, given: Any) -> None:
        rows, at, count, matrix, task = given
        stride, (low, high) = stride_of(tiling), _band(tiling, lanes, column)
        panel, at, depth = column * width_of(tiling) + low * len(lanes), at + low, high - low
        if count == 1:  # The compiler drops the three rows that aren't used.
            tile = _tile(lanes, rows, at, 0, 1, matrix, panel, None, depth, maximum)
            finish(tiling, lanes, task, 0, column, tile[0])
            return
        # A wide tile is worth working out for two rows. A narrow one can't afford the test.
        narrow = len(tiling.vectors) == 1
        tiled = count - count % TILE_ROWS if narrow else count
        for row in range(0, tiled, TILE_ROWS):
            first = at + row * stride
            tile = _tile(lanes, rows, first, stride, 1, matrix, panel, None, depth, maximum)
            for i in range(TILE_ROWS):
                if narrow or row + i < count:
                    finish(tiling, lanes, task, row + i, column, tile[i])
        for row in range(tiled, count):
            first = at + row * stride
            tile = _tile(lanes, rows, first, 0, 1, matrix, panel, None, depth, maximum)
            finish(tiling, lanes, task, row, column, tile[0])

    return _over_panels(multiply_panel)


@_over_panels
@inlined
def add_outer_products(tiling: Tiling, lanes: Lanes, column: int, given: Any) -> None:
    """Add to `sums`, in panels, the outer products of `count` rows from `at` and from `other`."""
    left, at, right, other, count, sums = given
    stride, (low, high) = stride_of(tiling), _band(tiling, lanes, column)
    to = column * width_of(tiling) + low * len(lanes)
    for row in range(low, high, TILE_ROWS):
        tile = _tile(lanes, left, at + row, 1, stride, right, other + column, stride, count, False)
        for i in range(min(len(lanes), TILE_ROWS)):
            store(sums, to, load(sums, to, lanes) + tile[i])
            to += len(lanes)
