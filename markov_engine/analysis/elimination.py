"""Solving a chain's linear systems by taking states out, with no subtraction (GTH).

A system is the transitions among some states, without the diagonal, and each state's leak to all
others. Taking states out sends their traffic straight on. What leaves a state is always found as a
sum, never as 1 minus what stays, so a rate of 1e-14 keeps all its digits.

States with few neighbours go first, many at a time, while the matrix stays sparse. A small core is
then taken out in dense blocks, and a large one is left to `analysis.large`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from markov_engine.analysis.graph import Sparse
from markov_engine.analysis.large import LargeCore, SolverError, large_stationary
from markov_engine.arrays import Indices, Mask, Matrix, Vector, offsets_of, totals
from markov_engine.compiled import lean_kernel

MAX_DENSE_CORE = 4000
_BLOCK = 64
_LEAST_EXIT = 1e-250
_LEAST_SHARE_A_ROUND = 0.1
_MOST_FILL = 4


@dataclass(frozen=True)
class _Round:
    out: Any  # the states taken out, and those kept: indices or slices
    kept: Any
    stay: Any  # (out, out) the expected visits before leaving those states
    into: Any  # (kept, out)
    onward: Any  # (out, kept) where they are left for

    def joined(self, own: Any, rest: Any) -> Any:
        whole = np.empty((len(own) + len(rest), *rest.shape[1:]))
        whole[self.out], whole[self.kept] = own, rest
        return whole


def off_diagonal(matrix: Sparse) -> Sparse:
    matrix = sparse.csr_array(matrix, copy=True)
    matrix.data[np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)) == matrix.indices] = 0
    matrix.eliminate_zeros()
    return matrix


def _cheap_states(rates: Sparse, exits: Vector) -> Mask:
    """Return states that have no transition between them, and whose removal adds few."""
    size = len(exits)
    outs, ins = np.diff(rates.indptr).astype(np.int64), np.bincount(rates.indices, minlength=size)
    fill = ins * outs - ins - outs
    cheap = (fill <= _MOST_FILL) & (exits > _LEAST_EXIT)
    if cheap.sum() < _LEAST_SHARE_A_ROUND * size:
        return cheap & False
    ranks = np.where(cheap, fill + np.random.default_rng(0).random(size), np.inf)
    sources, targets = np.repeat(np.arange(size), outs), rates.indices
    cheap[np.where(ranks[sources] > ranks[targets], sources, targets)] = False
    return cheap


def _sparse_rounds(rates: Sparse, leaks: Vector) -> tuple[list[_Round], Sparse, Vector]:
    rounds = []
    while (chosen := _cheap_states(rates, exits := rates.sum(axis=1) + leaks)).any():
        out, kept = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        stay, rows = sparse.diags_array(1 / exits[out]), rates[kept]
        rounds.append(step := _Round(out, kept, stay, rows[:, out], stay @ rates[out][:, kept]))
        rates = off_diagonal(rows[:, kept] + step.into @ step.onward)
        leaks = leaks[kept] + step.into @ (stay @ leaks[out])
    return rounds, rates, leaks


def _dense_rounds(rates: Matrix, leaks: Vector, leave: int) -> list[_Round]:
    """Take out all but the last `leave` states. The diagonal of `rates` is ignored."""
    rounds = []
    while count := min(_BLOCK, len(leaks) - leave):
        out, kept, stay = np.s_[:count], np.s_[count:], np.eye(count)
        _invert(rates[out, out].copy(), leaks[out] + rates[out, kept].sum(axis=1), stay)
        rounds.append(
            step := _Round(out, kept, stay, rates[kept, out].copy(), stay @ rates[out, kept])
        )
        rates[kept, kept] += step.into @ step.onward
        rates, leaks = rates[kept, kept], leaks[kept] + step.into @ (stay @ leaks[out])
    return rounds


@lean_kernel
def _invert(rates: Matrix, leaks: Vector, visits: Matrix) -> None:
    """Turn an identity matrix into the expected visits, by Gauss-Jordan elimination."""
    size = len(leaks)
    for pivot in range(size):
        exits = leaks[pivot] + rates[pivot, pivot + 1 :].sum()
        leaks[pivot] /= exits
        for at in range(size):
            rates[pivot, at] /= exits
            visits[pivot, at] /= exits
        for row in range(size):
            if row != pivot and rates[row, pivot] > 0:
                share = rates[row, pivot]
                leaks[row] += share * leaks[pivot]
                for at in range(size):
                    rates[row, at] += share * rates[pivot, at]
                    visits[row, at] += share * visits[pivot, at]


class Transit:
    """The chain while it stays among some states, each of which it can leave for good."""

    def __init__(self, transitions: Sparse, among: Mask) -> None:
        rows = transitions[np.flatnonzero(among)]
        self._among, self._core = among, None
        self._rounds, rates, leaks = _sparse_rounds(off_diagonal(rows[:, among]), rows @ ~among)
        if len(leaks) > MAX_DENSE_CORE:
            self._core = LargeCore(rates, leaks)
        else:
            with np.errstate(all="ignore"):
                self._rounds += _dense_rounds(rates.toarray(), leaks, 0)

    def collected(self, rewards: Matrix) -> Matrix:
        """Return each state's expected total of a reward for each visit: (n,) or (n, columns)."""
        return self._solve(rewards, forward=False)

    def visits(self, start: Vector) -> Vector:
        """Return the expected visits to each state."""
        return self._solve(start, forward=True)

    def _solve(self, given: Matrix, forward: bool) -> Matrix:
        values, held, result = given[self._among].astype(np.float64), [], np.zeros(given.shape)
        with np.errstate(all="ignore"):
            for step in self._rounds:
                own = values[step.out]
                held.append(own if forward else step.stay @ own)
                values = values[step.kept] + (
                    own @ step.onward if forward else step.into @ held[-1]
                )
            values = values if self._core is None else self._core.solve(values, forward)
            for step in reversed(self._rounds):
                own = held.pop()
                own = (
                    (own + values @ step.into) @ step.stay
                    if forward
                    else own + step.onward @ values
                )
                values = step.joined(own, values)
        result[self._among] = _finite(values)
        return result


def stationary(transitions: Sparse, labels: Indices) -> Vector:
    """Return the stationary distributions of closed classes, side by side. labels: 0, 1, ..."""
    rounds, rates, _ = _sparse_rounds(off_diagonal(transitions), np.zeros(len(labels)))
    layers = [labels]
    for step in rounds:
        layers.append(layers[-1][step.kept])
    sizes, order = np.bincount(layers[-1]), np.argsort(layers[-1], kind="stable")
    shares, offsets, rates = np.ones(len(order)), offsets_of(sizes), rates[order][:, order]
    with np.errstate(all="ignore"):
        for number in np.flatnonzero(sizes > 1):
            own = np.s_[offsets[number] : offsets[number + 1]]
            solve = large_stationary if sizes[number] > MAX_DENSE_CORE else _dense_stationary
            shares[order[own]] = solve(rates[own, own])
        for step, layer in zip(rounds[::-1], layers[-2::-1], strict=True):
            shares = step.joined(shares @ step.into @ step.stay, shares)
            shares /= totals(layer, shares, 0)[layer]
    return _finite(shares)


def _dense_stationary(rates: Sparse) -> Vector:
    # The likeliest states should go last, or a steep chain's ratios could overflow.
    rough, kept = np.ones(rates.shape[0]), np.maximum(1 - rates.sum(axis=1), 0)
    for _ in range(_BLOCK if rates.nnz < len(rough) ** 2 / 4 else 0):
        rough = rough * kept + rough @ rates
    order, shares = np.argsort(rough, kind="stable"), np.ones(1)
    for step in reversed(_dense_rounds(rates.toarray()[np.ix_(order, order)], rough * 0, 1)):
        shares = step.joined(shares @ step.into @ step.stay, shares)
        shares /= shares.sum()
    return shares[np.argsort(order)]


def _finite(values: Matrix) -> Matrix:
    if not np.isfinite(values).all():
        raise SolverError("the answer involves ratios beyond the range of float64")
    return values
