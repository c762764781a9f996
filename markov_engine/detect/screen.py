"""Setting aside the faults in training data, so that they aren't learned as normal.

Being rare is no fault: dropping the rarest share of clean data would raise the false-alarm rate by
that share. So a session is set aside only by a rule that clean data seldom meets at all.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Codes, Indices, Mask, Vector, totals
from markov_engine.detect.bags import Bags, References
from markov_engine.logs.error_lines import is_error_template
from markov_engine.sequences import Sequences

RULES = ("unlike the rest", "stops short", "has a rare error line", "has a very rare event")
WAIT_RULE = "has an outlying wait"
MAX_REFERENCES = 2048
MIN_SESSIONS = 200
_MOST_SHARE = 0.05  # a rule that would set aside more is describing the system, not its faults
_FAR, _COMMON_SHARE = 0.5, 0.02
_RARE_END, _USUAL_END = 0.02, 0.5
_EXPECTED, _RARE_ERROR = 0.9, 0.01
_MAX_FAULT_KINDS = 5
_RARITY_RATIO = 5


def bags_of(data: Sequences, codes: Codes, symbols: int) -> Bags:
    return Bags.empty(len(data)).adding(codes, data.offsets, symbols)


def references_of(bags: Bags, weights: Vector, symbols: int) -> tuple[References, Vector]:
    """Take bags in a random order, and return the first distinct ones with their weights."""
    firsts, weights = bags.distinct(weights)
    return References(bags.take(firsts[:MAX_REFERENCES]), symbols), weights[:MAX_REFERENCES]


@dataclass(frozen=True, eq=False)
class Screen:
    vocabulary: pa.Array
    common: References | None  # what a session mustn't be far from
    false_ends: Mask  # by code, as are the rest
    expected: Mask  # nearly every session has them
    errors: Mask
    rarest: Mask

    @classmethod
    def of(
        cls, data: Sequences, vocabulary: pa.Array, cuts: tuple[Mask, Mask], rate: float
    ) -> Screen | None:
        """Learn from sessions in a random order. None means that it found no fault."""
        total, symbols, cut = data.weights.sum(), len(vocabulary), cuts[0] | cuts[1]
        if total < MIN_SESSIONS:
            return None
        codes, nothing = data.codes_in(vocabulary), np.zeros(symbols + 2, bool)
        bags = bags_of(data, codes, symbols)
        holders = np.repeat(data.weights, np.diff(bags.offsets) // 2)
        shares, errors = totals(bags.pairs[::2], holders, symbols + 2) / total, nothing
        if data.columns is not None and data.columns.templates is not None:
            worded = [is_error_template(text) for text in vocabulary.to_pylist()]
            errors = np.append(worded, [False, False]) & (shares <= _RARE_ERROR)
        ends = totals(_last_codes(data, codes, symbols), data.weights * ~cuts[1], symbols + 2)
        common = _common(bags.take(np.flatnonzero(~cut)), data.weights[~cut], symbols)
        false_ends = _false_ends(ends / total, shares)
        trial = cls(vocabulary, common, false_ends, shares >= _EXPECTED, errors, nothing)
        broken = trial._broken(data, cut)
        far, short, erring, _ = believed = data.weights @ broken <= _MOST_SHARE * total
        faulty = (broken & believed).any(axis=1)
        if (found := data.weights @ faulty / total) == 0:
            return None
        left = totals(
            bags.pairs[::2], holders * ~np.repeat(faulty, np.diff(bags.offsets) // 2), symbols + 2
        )
        return replace(
            trial,
            common=common if far else None,
            false_ends=false_ends & short,
            errors=errors & erring,
            rarest=_rarest(left / total, float(found / 2 * (found > rate))),
        )

    def rules_broken(self, data: Sequences, cut_start: Mask, cut_end: Mask) -> Indices:
        """Return the first of `RULES` that each session meets, or -1."""
        broken = self._broken(data, cut_start | cut_end)
        return np.where(broken.any(axis=1), broken.argmax(axis=1), -1)

    def _broken(self, data: Sequences, cut: Mask) -> Mask:
        codes, far = data.codes_in(self.vocabulary), np.zeros(len(data), bool)
        bags = bags_of(data, codes, len(self.vocabulary))
        if self.common is not None:
            far = self.common.nearest(bags, cut)[0] > _FAR

        def how_many(chosen: Mask) -> Indices:
            places = np.flatnonzero(chosen[bags.pairs[::2]])
            return np.diff(np.searchsorted(places, bags.offsets // 2))

        short = self.false_ends[_last_codes(data, codes, len(self.vocabulary))] & ~cut
        short &= how_many(self.expected) < self.expected.sum()
        return np.column_stack([far, short, how_many(self.errors) > 0, how_many(self.rarest) > 0])


def _last_codes(data: Sequences, codes: Codes, null: int) -> Codes:
    return np.where(data.lengths > 0, np.append(codes, null)[data.offsets[1:] - 1], null)


def _common(bags: Bags, weights: Vector, symbols: int) -> References | None:
    """Return the bags that many sessions are near, if those far from them are no mere tail."""
    if not bags.size:
        return None
    references, own = references_of(bags, weights, symbols)
    is_near = references.mutual_distances() <= _FAR
    neighbour_fractions = is_near @ own / own.sum()
    crowded = neighbour_fractions >= _COMMON_SHARE
    if not crowded.any():
        return None
    common = References(references.bags.take(np.flatnonzero(crowded)), symbols)
    distances = common.nearest(bags, np.zeros(bags.size, bool))[0]
    far, between = distances > _FAR, (distances > _FAR / 2) & (distances <= _FAR)
    if weights[far].sum() <= 2 * weights[between].sum():
        return None
    # Faults are much rarer than any common kind of session, whereas a tail thins out gradually.
    is_center = crowded & (neighbour_fractions >= (is_near * neighbour_fractions).max(axis=1))
    if neighbour_fractions[is_center].min() < _RARITY_RATIO * weights[far].sum() / weights.sum():
        return None
    return common if _are_few_kinds(bags.take(np.flatnonzero(far)), symbols) else None


def _are_few_kinds(bags: Bags, symbols: int) -> bool:
    """Faults recur, whereas the tail of a large vocabulary gives sessions unlike each other."""
    for _ in range(_MAX_FAULT_KINDS):
        if bags.size:
            kind = References(bags.take(np.arange(1)), symbols)
            distances = kind.nearest(bags, np.zeros(bags.size, bool))[0]
            bags = bags.take(np.flatnonzero(distances > _FAR))
    return not bags.size


def _false_ends(ends: Vector, shares: Vector) -> Mask:
    """Find the symbols that sessions seldom end at, if most end at ones that mean the end.

    Takes the share of the sessions that end at each symbol, and the share that have it.
    """
    false = ends <= _RARE_END * shares
    false[-2:] = False
    return false & (ends[ends >= _USUAL_END * shares].sum() >= 0.75 * ends.sum())


def _rarest(shares: Vector, budget: float) -> Mask:
    """Where plain faults were found, subtler ones are likely, and mostly have events of their own.

    Returns the rarest symbols whose shares of the sessions add up to no more than `budget`.
    """
    ordered = np.sort(shares)
    too_common = ordered[np.cumsum(ordered) > budget].min(initial=np.inf)
    return (shares > 0) & (shares < too_common)
