"""A sample of numeric events, and the groupings of it that training starts from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from markov_engine.arrays import Indices, Mask, Matrix, Vector, offsets_of, totals
from markov_engine.errors import InputError
from markov_engine.hashing import pair_digests
from markov_engine.readings import stacked
from markov_engine.sequences import Sequences

SAMPLE_EVENTS = 4096
_MOST_CANDIDATES = 1 << 20
_CLUSTER_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class EventSample:
    """The events with the least hashes of (sequence's content, position), in any sharding."""

    digests: NDArray[np.uint64]
    values: Matrix  # (n, D)
    progress: Vector  # how far through its sequence each one lies, from 0 to 1
    weights: Vector
    floor: Vector | None = None  # in place of its own

    @classmethod
    def of(cls, data: Sequences) -> EventSample:
        data = data.as_numbers()
        # Of a very long sequence, only evenly spaced events are candidates.
        strides = data.lengths // _MOST_CANDIDATES + 1
        counts = -(-data.lengths // strides)
        owners = np.repeat(np.arange(len(data)), counts)
        positions = (np.arange(len(owners)) - offsets_of(counts)[owners]) * strides[owners]
        values = (
            data.values
            if strides.max(initial=1) == 1
            else data.values[data.offsets[owners] + positions]
        )
        at = np.flatnonzero(~np.isnan(values).all(axis=1) & (data.weights[owners] > 0))
        digests = pair_digests(data.digests()[owners[at]], positions[at])
        if len(at) > (share := 8 * SAMPLE_EVENTS):
            # Sorting a few is quicker, and is enough unless they are mostly copies.
            low = digests <= np.partition(digests, share)[share]
            if len(np.unique(digests[low])) >= SAMPLE_EVENTS:
                at, digests = at[low], digests[low]
        progress = (positions[at] + 0.5) / data.lengths[owners[at]]
        return cls(digests, values[at], progress, (data.weights * strides)[owners[at]])._least()

    def __add__(self, other: EventSample) -> EventSample:
        return EventSample(
            np.append(self.digests, other.digests),
            stacked([self.values, other.values]),
            np.append(self.progress, other.progress),
            np.append(self.weights, other.weights),
        )._least()

    def _least(self) -> EventSample:
        digests, firsts, copies = np.unique(self.digests, return_index=True, return_inverse=True)
        weights, kept = totals(copies, self.weights, len(firsts)), np.s_[:SAMPLE_EVENTS]
        at = firsts[kept]
        return EventSample(digests[kept], self.values[at], self.progress[at], weights[kept])

    def fullest(self) -> EventSample:
        """Return the events that lack least, since made-up values would draw groups to them."""
        gaps = np.isnan(self.values)
        kept = gaps.sum(axis=1) <= np.median(gaps.sum(axis=1))
        if gaps[kept].all(axis=0).any():
            return self
        return self.select(kept)

    def select(self, kept: Mask | Indices) -> EventSample:
        arrays = {
            name: getattr(self, name)[kept] for name in ("digests", "values", "progress", "weights")
        }
        return replace(self, **arrays)

    @cached_property
    def filled(self) -> Matrix:
        """The values, with its column's median for each missing one."""
        if not np.isnan(self.values).any():
            return self.values
        for column in np.flatnonzero(np.isnan(self.values).all(axis=0))[:1]:
            raise InputError(f"number {column + 1} of each event is all but always missing")
        return np.where(np.isnan(self.values), np.nanmedian(self.values, axis=0), self.values)

    @cached_property
    def variance_floor(self) -> Vector:
        """(D,) the least variance that a state may have, so that none collapses onto one value.

        It is the noise of rounding to the usual gap between values, and at most 1e-4 of the whole
        variance. The whole variance alone would blur narrow states that lie far apart.
        """
        return self._floors(1e-4) if self.floor is None else self.floor

    @property
    def rounding_floor(self) -> Vector:
        """(D,) the whole noise of rounding to the usual gap between values."""
        return self._floors(np.inf) if self.floor is None else self.floor

    def for_class(self, own: EventSample) -> EventSample:
        """Return the sample that a class of these events starts from.

        All classes have one floor, the whole noise of rounding. Otherwise a number that happens to
        be constant in one of them would outweigh all the rest.
        """
        usable = len(own.values) and not np.isnan(own.values).all(axis=0).any()
        return replace(own if usable else self, floor=self.rounding_floor)

    def _floors(self, most_share: float) -> Vector:
        floors = []
        for column in self.filled.T:
            distinct = np.unique(column)
            if len(distinct) == 1:
                floors.append((1e-6 * (distinct[0] or 1.0)) ** 2)
            else:
                gap = np.quantile(np.diff(distinct), 0.25)
                floors.append(min(gap**2 / 12, most_share * distinct.var()))
        return np.maximum(floors, 1e-200)

    def groups(self, count: int, attempt: int, random: np.random.Generator) -> Indices:
        """Return a group for each event. Restarts take different ways in turn."""
        points = self.filled - np.average(self.filled, axis=0, weights=self.weights)
        spreads = np.sqrt(np.average(points**2, axis=0, weights=self.weights))
        points = np.divide(points, spreads, out=np.zeros_like(points), where=spreads > 0)
        if attempt % 4 == 1:  # States may differ in spread alone.
            return _slices((points**2).sum(axis=1), self.weights, count)
        if attempt % 4 == 2:
            return _slices(points @ random.normal(size=points.shape[1]), self.weights, count)
        return _k_means(points, self.weights, count, random)

    def stages(self, count: int, attempt: int, random: np.random.Generator) -> Indices:
        """Return a group for each event by where it lies in its sequence; evenly at first."""
        shares = random.dirichlet(np.full(count, 4.0)) if attempt else np.full(count, 1 / count)
        return np.searchsorted(np.cumsum(shares)[:-1], self.progress)

    def memberships(self, groups: Indices, count: int) -> Matrix:
        """Return (n, count) weights. A group with no events is given all of them."""
        members = np.equal.outer(groups, np.arange(count))
        return (members | ~members.any(axis=0)) * self.weights[:, None]


def _slices(scores: Vector, weights: Vector, count: int) -> Indices:
    """Cut the events into groups of equal weight, in order of their scores."""
    order, groups = np.argsort(scores.round(9), kind="stable"), np.empty(len(scores), np.int64)
    groups[order] = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum() * count
    return np.minimum(groups, count - 1)


def _k_means(points: Matrix, weights: Vector, count: int, random: np.random.Generator) -> Indices:
    """Seed as k-means++ does, keeping the best of a few candidates for each centre."""
    squared_norms = (points**2).sum(axis=1)[:, None]

    def distances(centres: Matrix) -> Matrix:
        squares = squared_norms + (centres**2).sum(axis=1)
        return np.maximum(squares - 2 * points @ centres.T, 0).round(12)

    centres, nearest = np.empty((count, points.shape[1])), np.full(len(points), 1e30)
    for at in range(count):
        odds = weights * (nearest + 1e-12)
        candidates = points[random.choice(len(points), 3 if at else 1, p=odds / odds.sum())]
        after = np.minimum(nearest[:, None], distances(candidates))
        best = (weights @ after).argmin()
        centres[at], nearest = candidates[best], after[:, best]
    for _ in range(_CLUSTER_ROUNDS):
        groups = distances(centres).argmin(axis=1)
        members = np.equal.outer(np.arange(count), groups) * weights
        sizes = members.sum(axis=1, keepdims=True)
        np.divide(members @ points, sizes, out=centres, where=sizes > 0)
    return groups
