"""Powers of the matrix, and how fast they settle."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import linalg

from markov_engine.analysis.graph import Sparse
from markov_engine.analysis.large import SolverError
from markov_engine.analysis.structure import Structure
from markov_engine.arrays import Matrix, Vector
from markov_engine.errors import InputError

MAX_DENSE_STATES = 2000
MAX_WORK = 3e10  # multiplications, in stepping a sparse chain
_MOST_DOUBLINGS = 62


def dense(transitions: Sparse, what: str, instead: str) -> Matrix:
    if (size := transitions.shape[0]) > MAX_DENSE_STATES:
        raise InputError(
            f"{what} needs a dense matrix, and {size:,} states is past the limit of "
            f"{MAX_DENSE_STATES:,}; {instead}"
        )
    return np.asarray(transitions.toarray())


def _squared(matrix: Matrix) -> Matrix:
    # Each squaring would otherwise double the error in the rows' sums.
    product = matrix @ matrix
    return product / product.sum(axis=1, keepdims=True)


def times_power(left: Matrix, matrix: Matrix, steps: int) -> Matrix:
    while steps:
        left = left @ matrix if steps % 2 else left
        steps //= 2
        matrix = _squared(matrix) if steps else matrix
    return left


def _most_steps(transitions: Sparse) -> int:
    return int(MAX_WORK / (transitions.nnz + 20_000))


def after(transitions: Sparse, start: Vector, steps: int) -> Vector:
    if len(start) <= MAX_DENSE_STATES and steps > 1000:
        return times_power(start, transitions.toarray(), steps)
    if steps > _most_steps(transitions):
        raise InputError(
            f"a chain this large can be stepped up to {_most_steps(transitions):,} times"
        )
    backward = transitions.T
    for _ in range(steps):
        start = backward @ start
    return start


def eigenvalues(structure: Structure, count: int) -> NDArray[np.complex128]:
    """Each class is taken alone, since ARPACK would miss the repeats of an eigenvalue."""
    matrix = structure.graph.transitions
    parts = [matrix.diagonal()[structure.sizes[structure.labels] == 1]]
    for members in map(structure.members, np.flatnonzero(structure.sizes > 1).tolist()):
        parts.append(_of_class(matrix[members][:, members], count))
    values = np.concatenate(parts).astype(np.complex128)
    order = np.lexsort((-values.imag, -values.real.round(12), -np.abs(values).round(12)))
    return values[order[:count]]


def _of_class(block: Sparse, count: int) -> NDArray[Any]:
    size = block.shape[0]
    if size > max(MAX_DENSE_STATES, count + 3):
        first, room = np.random.default_rng(0).random(size), min(2 * count + 60, size)
        with suppress(linalg.ArpackError):
            rounds = int(np.clip(2e6 / size, 20, 200))
            return np.asarray(
                linalg.eigs(block, count + 1, v0=first, ncv=room, tol=1e-10, maxiter=rounds)[0]
            )
        if size > 2 * MAX_DENSE_STATES:
            raise SolverError("the eigenvalues didn't converge: they lie too close together")
    return np.linalg.eigvals(block.toarray())


def _distance(rows: Matrix, limit: Vector) -> float:
    return float(np.abs(rows - limit).sum(axis=-1).max() / 2)


def mixing_time(transitions: Sparse, limit: Vector, within: float, start: Vector | None) -> int:
    """The distance never rises, so powers of two are tried first, and the rest by bisection."""
    if start is not None and len(start) > MAX_DENSE_STATES:
        for steps in range(_most_steps(transitions)):
            if _distance(start, limit) <= within:
                return steps
            start = after(transitions, start, 1)
        raise SolverError(f"it hadn't mixed after {_most_steps(transitions):,} steps")
    powers = [dense(transitions, "the mixing time from the worst start", "give a start")]
    rows, steps = np.eye(len(limit)) if start is None else start, 0
    if _distance(rows, limit) <= within:
        return 0
    while _distance(powers[-1] if start is None else start @ powers[-1], limit) > within:
        if len(powers) > _MOST_DOUBLINGS:
            raise SolverError(f"it hadn't mixed after 2**{_MOST_DOUBLINGS} steps")
        powers.append(_squared(powers[-1]))
    for exponent in reversed(range(len(powers) - 1)):
        if _distance(later := rows @ powers[exponent], limit) > within:
            rows, steps = later, steps + 2**exponent
    return steps + 1
