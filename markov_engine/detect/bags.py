"""A session's events as counts, whatever their order, and how far they are from normal ones.

The distance is sum |a - b| / sum max(a, b). A session that may yet grow is charged only for what it
has in excess: that is the least distance that it could come to.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from markov_engine.arrays import (
    Codes,
    Indices,
    Mask,
    Matrix,
    Vector,
    frozen,
    offsets_of,
    spans,
    totals,
)
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.hashing import tally

_COMMON_SHARE, _AT_A_TIME, _FEW = 16, 64, 128


class Bags(NamedTuple):
    pairs: Codes  # flat: code, count, code, count; by code within a bag
    offsets: Indices  # into `pairs`

    @classmethod
    def empty(cls, count: int) -> Bags:
        return cls(frozen(np.empty(0, np.int32)), frozen(np.zeros(count + 1, np.int64)))

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    def take(self, which: Indices) -> Bags:
        lengths = np.diff(self.offsets)[which]
        return Bags(frozen(self.pairs[spans(self.offsets, which)]), frozen(offsets_of(lengths)))

    def counts(self, at: int) -> dict[int, int]:
        pairs = self.pairs[self.offsets[at] : self.offsets[at + 1]].tolist()
        return dict(zip(pairs[::2], pairs[1::2], strict=True))

    def most(self, values: Vector) -> Vector:
        """Return the greatest of a value by code, which is at least 0, in each bag."""
        found = np.maximum.reduceat(np.append(values[self.pairs[::2]], 0.0), self.offsets[:-1] // 2)
        return np.where(np.diff(self.offsets) > 0, found, 0.0)

    def adding(self, codes: Codes, offsets: Indices, symbols: int) -> Bags:
        """Return these bags with a run of events added to each. All novel symbols count as one."""
        pairs, ends = np.empty(len(self.pairs) + 2 * len(codes), np.int32), np.zeros_like(offsets)
        room = np.zeros(symbols + 2, np.int32), np.empty(symbols + 2, np.int32)
        _add(self, frozen(codes), frozen(offsets), *room, pairs, ends)
        return Bags(frozen(pairs[: ends[-1]].copy()), frozen(ends))

    def distinct(self, weights: Vector) -> tuple[Indices, Vector]:
        """Return the first of each set of equal bags, in order, and the set's weight."""
        return tally(self.pairs, self.offsets, weights)[:2]


class _Postings(NamedTuple):
    """The bags that hold each code. A common code lists every bag, which SIMD adds up quickly."""

    offsets: Indices  # by code
    bags: Codes
    counts: Codes
    totals: Vector  # of each bag


@dataclass(frozen=True, eq=False)
class References:
    """The bags of normal sessions."""

    bags: Bags
    symbols: int

    @cached_property
    def _postings(self) -> _Postings:
        codes, counts, size = self.bags.pairs[::2], self.bags.pairs[1::2], self.bags.size
        owners = np.repeat(np.arange(self.bags.size), np.diff(self.bags.offsets) // 2)
        held = np.bincount(codes, minlength=self.symbols + 2)
        common, order = _COMMON_SHARE * held > size, np.argsort(codes, kind="stable")
        offsets, codes, owners = (
            offsets_of(np.where(common, size, held)),
            codes[order],
            owners[order],
        )
        ranks = np.arange(len(codes)) - offsets_of(held)[codes]
        places = offsets[codes] + np.where(common[codes], owners, ranks)
        bags, listed = np.zeros((2, offsets[-1]), np.int32)
        bags[places], listed[places] = owners, counts[order]
        return _Postings(offsets, bags, listed, totals(owners, counts[order], size))

    @cached_property
    def few(self) -> References:
        """Some of them. No bag is nearer to these than to all, and they are quick to search."""
        return References(
            self.bags.take(np.arange(self.bags.size)[:: self.bags.size // _FEW + 1]), self.symbols
        )

    @property
    def lengths(self) -> Vector:
        return self._postings.totals

    def nearest(self, bags: Bags, may_grow: Mask) -> tuple[Vector, Indices]:
        """Return each bag's distance from its nearest reference, and which one that is."""
        firsts, _, which = tally(bags.pairs, bags.offsets, np.ones(bags.size))
        distances, found = np.empty((2, len(firsts))), np.empty((2, len(firsts)), np.int64)
        _nearest(
            self._postings, bags.take(firsts), np.empty(self.bags.size, np.int32), distances, found
        )
        cells = may_grow.astype(np.int64), which
        return distances[cells], found[cells]

    def mutual_distances(self) -> Matrix:
        shared = np.empty((self.bags.size,) * 2, np.int32)
        _all_shared(self._postings, self.bags, shared)
        union = self.lengths + self.lengths[:, None] - shared
        return (union - shared) / np.maximum(union, 1)


@lean_kernel
def _add(
    bags: Bags,
    codes: Codes,
    offsets: Indices,
    counts: Codes,
    seen: Codes,
    pairs: Codes,
    ends: Indices,
) -> None:
    null, size = len(counts) - 2, 0
    for bag in range(len(offsets) - 1):
        kinds = 0
        for at in range(bags.offsets[bag], bags.offsets[bag + 1], 2):
            seen[kinds], counts[bags.pairs[at]] = bags.pairs[at], bags.pairs[at + 1]
            kinds += 1
        for event in range(offsets[bag], offsets[bag + 1]):
            code = codes[event]
            if code != null and not counts[code]:
                at = kinds
                while at and seen[at - 1] > code:
                    seen[at], at = seen[at - 1], at - 1
                seen[at], kinds = code, kinds + 1
            counts[code] += code != null and counts[code] < 2**31 - 1
        for at in range(kinds):
            pairs[size], pairs[size + 1], counts[seen[at]] = seen[at], counts[seen[at]], 0
            size += 2
        ends[bag + 1] = size


@inlined
def _share(postings: _Postings, bags: Bags, bag: int, shared: Codes) -> float:
    """Write sum min(a, b) for each reference b, and return sum a."""
    total = 0.0
    for reference in range(len(shared)):
        shared[reference] = 0
    for at in range(bags.offsets[bag], bags.offsets[bag + 1], 2):
        code, count = bags.pairs[at], bags.pairs[at + 1]
        first, last = postings.offsets[code], postings.offsets[code + 1]
        total += count
        if last - first == len(shared):
            for reference in range(len(shared)):
                shared[reference] += min(count, postings.counts[np.uint64(first + reference)])
        else:
            for entry in range(np.uint64(first), np.uint64(last)):
                shared[np.uint32(postings.bags[entry])] += min(count, postings.counts[entry])
    return total


@inlined
def _gaps(
    postings: _Postings, shared: Codes, reference: int, total: float
) -> tuple[float, float, float]:
    """Return the numerators of the distance, whole and while growing, and their divisor."""
    common = shared[np.uint64(reference)]
    union = total + postings.totals[np.uint64(reference)] - common
    return union - common, total - common, union if union > 1.0 else 1.0


@lean_kernel
def _nearest(
    postings: _Postings, bags: Bags, shared: Codes, distances: Matrix, found: Indices
) -> None:
    for bag in range(len(bags.offsets) - 1):
        total = _share(postings, bags, bag, shared)
        whole = growing = 2.0
        for first in range(0, len(shared), _AT_A_TIME):
            # Few stretches hold a nearer one, and SIMD can tell which.
            count, nearer = min(_AT_A_TIME, len(shared) - first), 0
            for at in range(count):
                apart, excess, divisor = _gaps(postings, shared, first + at, total)
                nearer += (apart < whole * divisor) | (excess < growing * divisor)
            for reference in range(first, first + count if nearer else 0):
                apart, excess, divisor = _gaps(postings, shared, reference, total)
                if apart < whole * divisor:
                    whole, found[0, bag] = apart / divisor, reference
                if excess < growing * divisor:
                    growing, found[1, bag] = excess / divisor, reference
        distances[0, bag], distances[1, bag] = whole, growing


@lean_kernel
def _all_shared(postings: _Postings, bags: Bags, shared: Codes) -> None:
    for bag in range(len(shared)):
        _share(postings, bags, bag, shared[bag])
