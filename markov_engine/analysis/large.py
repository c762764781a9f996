"""The core of a large chain: iteration if it mixes fast, and else a sparse factorisation.

Neither is free of subtraction, and a small residual proves nothing where parts of a chain are
barely joined. So an answer counts only once an independent second one agrees with it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from markov_engine.analysis.graph import Sparse
from markov_engine.arrays import Matrix, Vector
from markov_engine.errors import InputError

_AGREEMENT = 1e-8
_MOST_ITERATIONS, _RESTARTS = 130, 3
_MOST_ENVELOPE = 2e9  # cells; a rough bound on the cost of factorising


class SolverError(InputError):
    """A result couldn't be computed accurately, so none is given."""


def _iterated(system: Any, given: Vector, first: Vector) -> Vector | None:
    for _ in range(_RESTARTS):  # BiCGSTAB may break down, and then goes on well from where it was.
        with np.errstate(all="ignore"):
            first, _ = linalg.bicgstab(system, given, first, rtol=1e-13, maxiter=_MOST_ITERATIONS)
            if np.abs(system @ first - given).max() <= 1e-11 * np.abs(first).max():
                return first
    return None


def _agreed(attempt: Callable[[int], Vector | None]) -> Vector | None:
    if (first := attempt(0)) is None or (second := attempt(1)) is None:
        return None
    close = np.abs(first - second).sum() <= _AGREEMENT * np.abs(first).sum()
    return np.maximum(first, 0) if close else None


def _factorised(system: Sparse) -> Any:
    pattern = sparse.csr_array(abs(system) + abs(system.T))
    places = np.argsort(csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True))
    envelope = places - np.minimum.reduceat(places[pattern.indices], pattern.indptr[:-1])
    if envelope.sum() > _MOST_ENVELOPE:
        raise _failure(len(places))
    try:
        options = {"SymmetricMode": True}
        return linalg.splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    except RuntimeError as error:
        raise _failure(len(places)) from error


def _failure(size: int) -> SolverError:
    return SolverError(
        f"the solver didn't converge on {size:,} well-connected states; parts of the chain are "
        "probably joined only by very rare transitions"
    )


def _noise(size: int, seed: int) -> Vector:
    return np.random.default_rng(seed).uniform(0.5, 1.5, size)


class LargeCore:
    def __init__(self, rates: Sparse, leaks: Vector) -> None:
        self._exits, size = rates.sum(axis=1) + leaks, len(leaks)
        self._system = sparse.csr_array(sparse.eye_array(size) - rates / self._exits[:, None])
        self._leaks, self._iterating = leaks / self._exits, True

    @cached_property
    def _factors(self) -> Any:
        factors = _factorised(self._system)
        # The chain leaves with probability 1, which shows how much rounding has cost.
        if not np.abs(factors.solve(self._leaks) - 1).max() <= _AGREEMENT:
            raise _failure(len(self._leaks))
        return factors

    def solve(self, given: Matrix, forward: bool) -> Matrix:
        if given.ndim == 2:
            return np.column_stack([self.solve(each, forward) for each in given.T])
        system, given = (self._system.T, given) if forward else (self._system, given / self._exits)
        found = given if not given.any() else None
        if found is None and self._iterating:
            scale = given.max()
            found = _agreed(lambda seed: _iterated(system, given, scale * _noise(len(given), seed)))
        if found is None:
            self._iterating = False
            found = np.maximum(self._factors.solve(given, "T" if forward else "N"), 0)
        return found / self._exits if forward else found


def large_stationary(rates: Sparse) -> Vector:
    """Solve for the flow through each state, which is its probability times its exit rate."""
    exits, size = rates.sum(axis=1), rates.shape[0]
    system = sparse.csr_array((sparse.eye_array(size) - rates / exits[:, None]).T)
    # Adding the flows' mean to every equation makes the system regular, with that mean 1.
    regular = linalg.LinearOperator(system.shape, lambda flow: system @ flow + flow.mean())

    def pinned(seed: int) -> Vector:
        busiest = np.argsort(system.sum(axis=1))[seed]
        others = np.arange(size) != busiest
        rows = system[np.flatnonzero(others)]
        found = _factorised(rows[:, others]).solve(-rows[:, [busiest]].toarray()[:, 0])
        return np.insert(found, busiest, 1.0) / (found.sum() + 1)

    flows = _agreed(lambda seed: _iterated(regular, np.ones(size), _noise(size, seed)))
    if flows is None and (flows := _agreed(pinned)) is None:
        raise _failure(size)
    return flows / exits / (flows / exits).sum()
