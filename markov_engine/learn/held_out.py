"""Setting a fifth of the data aside, by key, so that it doesn't depend on order or sharding."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from markov_engine.arrays import Mask, Matrix, Vector
from markov_engine.hashing import digests_of, pair_digests
from markov_engine.sequences import Sequences

FOLDS = 5
_LEAST_SEQUENCES = 3


def held_out(data: Sequences, seed: int) -> Mask:
    """Return (N,) whether each sequence is set aside. One with no key goes by its events."""
    digests = data.digests() if data.keys.null_count else digests_of(data.keys)
    return is_in_held_out_fold(digests, seed)


def is_in_held_out_fold(digests: NDArray[np.uint64], seed: int) -> Mask:
    mixed = pair_digests(digests, np.full(len(digests), seed % 2**63))
    return np.equal((mixed >> np.uint64(32)) % np.uint64(FOLDS), 0)


def sides(seed: int, data: Sequences) -> Vector:
    """Return how many sequences would be trained on, and how many set aside."""
    used = (data.weights > 0) & (data.lengths > 0)
    return np.bincount(held_out(data, seed)[used], minlength=2).astype(np.float64)


def enough(counts: Vector) -> bool:
    return bool(counts.min() >= _LEAST_SEQUENCES)


def side(seed: int, aside: bool, data: Sequences) -> Sequences:
    return data.take(np.flatnonzero(held_out(data, seed) == aside))


@dataclass(frozen=True, eq=False)
class Comparison:
    """Sums of several candidates' scores of the same sequences."""

    totals: Vector  # (C,)
    shortfalls: Vector  # (C,) from each sequence's best score
    products: Matrix  # (C, C) of the shortfalls
    weight: float

    @classmethod
    def of(cls, scores: Matrix, weights: Vector) -> Comparison:
        """scores: (C, N)."""
        scores, weights = scores[:, weights > 0], weights[weights > 0]
        finite = np.maximum(scores, -1e100)
        short = finite.max(axis=0) - finite
        totals = (scores * weights).sum(axis=1)
        return cls(totals, short @ weights, short * weights @ short.T, float(weights.sum()))

    def __add__(self, other: Comparison) -> Comparison:
        return Comparison(*(value + getattr(other, name) for name, value in vars(self).items()))

    @property
    def standard_errors(self) -> Vector:
        """(C,) of each total's difference from the best one's."""
        best = self.shortfalls.argmin()
        squares = self.products.diagonal() - 2 * self.products[best] + self.products[best, best]
        gaps = self.shortfalls - self.shortfalls[best]
        return np.sqrt(np.maximum(squares - gaps**2 / (self.weight or 1), 0))

    def is_within(self, error_count: float) -> Mask:
        """Return (C,) whether each is within `error_count` standard errors of the best."""
        close = self.shortfalls - self.shortfalls.min() <= error_count * self.standard_errors
        return close & (self.totals > -np.inf)
