"""What the recursions are told: how the hidden states move, and what each event says of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from markov_engine.arrays import (
    Codes,
    Indices,
    Matrix,
    Vector,
    aligned,
    frozen,
    log,
    offsets_of,
    run_totals,
    spans,
)
from markov_engine.hmm import scaling
from markov_engine.hmm.tiles import Tiling, blank_rows, padded, tiling_for, to_panels, unpadded


def _least_positive(values: Matrix) -> float:
    return float(values.min(initial=1.0) or values.min(where=values > 0, initial=1.0))


class Tiled(NamedTuple):
    """The hidden chain as the kernels read it."""

    start: Vector  # one padded row
    transitions: Vector  # in panels


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The hidden chain. start: (K,). transitions: (K, K), rows sum to 1."""

    start: Vector
    transitions: Matrix

    @cached_property
    def tiling(self) -> Tiling:
        states, possible = np.arange(len(self.start)), self.transitions > 0
        first, last = possible.argmax(axis=1), states[-1] - possible[:, ::-1].argmax(axis=1)
        reach = max((states - first).max(), (last - states).max())
        return tiling_for(len(states))._replace(reach=int(reach))

    @cached_property
    def least_transition(self) -> float:
        return float(self.transitions.min())

    @cached_property
    def least_possible(self) -> float:
        return _least_positive(self.transitions)

    @cached_property
    def tiled(self) -> Tiled:
        return Tiled(
            padded(self.tiling, self.start[None]), to_panels(self.tiling, self.transitions)
        )

    @cached_property
    def log_tiled(self) -> Tiled:
        start = padded(self.tiling, log(self.start[None]), -np.inf)
        return Tiled(start, to_panels(self.tiling, log(self.transitions), -np.inf))

    @cached_property
    def reverse(self) -> Vector:
        """The transposed transitions, in panels."""
        return to_panels(self.tiling, self.transitions.T)

    @cached_property
    def log_arrivals(self) -> Vector:
        """Padded rows: the log transitions into each state, then zeros."""
        rows = np.vstack([log(self.transitions.T), np.zeros(len(self.start))])
        return padded(self.tiling, rows, -np.inf)


class Likelihoods:
    """A table of R rows, each giving the likelihood of an observation under the K states.

    Give `probabilities` where no value exceeds 1, and `logs` for densities.
    """

    def __init__(self, *, probabilities: Matrix | None = None, logs: Matrix | None = None) -> None:
        self._logs = logs
        # (R,) what was taken out of each row's logs to bring its largest value to 1.
        self.shifts: Vector | None = None
        if logs is not None:
            tiling, self.shifts = tiling_for(logs.shape[1]), np.empty(len(logs))
            self.rows, stride = blank_rows(tiling, len(logs), None), tiling.stride
            room = aligned(stride * scaling.TILE)
            scaling.scale(np.ascontiguousarray(logs.T), self.shifts, room, self.rows, stride)
            probabilities = unpadded(tiling, self.rows)
        assert probabilities is not None
        self.scaled = probabilities
        self.count, self.states = probabilities.shape

    @cached_property
    def least_possible(self) -> float:
        """A bound below every likelihood that isn't 0. Scaled densities may have underflowed."""
        return _least_positive(self.scaled) if self._logs is None else 0.0

    @cached_property
    def logs(self) -> Matrix:
        return np.ascontiguousarray(log(self.scaled) if self._logs is None else self._logs)

    @cached_property
    def rows(self) -> Vector:
        return padded(tiling_for(self.states), self.scaled)

    @cached_property
    def log_rows(self) -> Vector:
        return padded(tiling_for(self.states), self.logs, -np.inf)


@dataclass(frozen=True, eq=False)
class Evidence:
    """A table of likelihoods, and each event's row in it.

    rows: (events,), all below `table.count`. offsets: (N + 1,), where each sequence begins.
    """

    table: Likelihoods
    rows: Codes
    offsets: Indices

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", frozen(self.rows))
        object.__setattr__(self, "offsets", frozen(self.offsets))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, sequences: Indices) -> Evidence:
        rows = self.rows[spans(self.offsets, sequences)]
        return Evidence(self.table, rows, offsets_of(self.lengths[sequences]))

    def per_sequence(self, values: ArrayLike) -> Vector:
        """Add up one value an event into one a sequence."""
        return run_totals(values, self.offsets)
