"""How long each step normally takes, and what follows from that: stalls, cuts and the gap.

Times are microseconds, and a step of a numeric time counts as a second.
"""

from dataclasses import dataclass

import numpy as np

from markov_engine.arrays import Codes, Indices, Mask, Vector, offsets_of, stable_order
from markov_engine.time_ranges import SECOND

MAX_OUTLIERS = 3  # among the waits of one step or symbol
_OUTLIER_RATIO = 3  # to the next shorter wait
_MARGIN = 2  # times the longest wait seen, for a wait to be unusual
_GAP_MARGIN = 3
_FEW = 0.01
_ENOUGH = 30  # observations, for their longest to say anything
_LEAST_GRAIN, _LEAST_GAP = SECOND // 10, 5 * SECOND
_ROUND_SECONDS = (5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400)


@dataclass(frozen=True, eq=False)
class Waits:
    """The longest waits seen, except outliers. An entry with too few has the longest of all.

    The arrays by symbol have two more entries, for a null and a novel symbol.
    """

    steps: Indices  # sorted: previous * (V + 2) + code, for the steps seen often
    longest: Indices  # of each of those
    before: Indices  # by symbol; -1 if it only ever begins a session
    after: Indices  # -1 if it only ever ends one
    grain: int  # waits are known to about this
    timed: bool = True  # false if they are counts of lines, which tell nothing of a stall

    @classmethod
    def of(cls, codes: Codes, offsets: Indices, times: Indices, symbols: int, timed: bool) -> Waits:
        later, waits = list_steps(offsets, times)
        width = symbols + 2
        grain = estimate_grain(waits)
        previous, following = codes[later - 1].astype(np.int64), codes[later]
        steps, which, counts = np.unique(
            previous * width + following, return_inverse=True, return_counts=True
        )
        occurrences = np.bincount(codes, minlength=width)
        rare = occurrences < _ENOUGH

        def by_symbol(owners: Indices | Codes) -> Indices:
            seen = np.bincount(owners, minlength=width)
            # A few long waits don't put in doubt a symbol that very many sessions begin or end at.
            ignored = ((occurrences - seen) * _FEW).astype(np.int64)
            longest = _longest(owners, waits, width, ignored, grain)
            unsure = rare | ((seen > ignored) & (seen < _ENOUGH))
            return np.where(unsure, waits.max(initial=0), longest)

        often = counts >= _ENOUGH
        longest = _longest(which, waits, len(steps), 0, grain)[often]
        return cls(steps[often], longest, by_symbol(following), by_symbol(previous), grain, timed)

    @property
    def gap_seconds(self) -> int:
        return compute_gap_seconds(int(self.after[-1]), self.grain)

    def usual(self, previous: Codes, codes: Codes) -> Indices:
        """Return the longest wait seen for each step, or for a rare one the longest of all."""
        steps = previous.astype(np.int64) * len(self.after) + codes
        at = np.minimum(np.searchsorted(self.steps, steps), len(self.steps) - 1)
        otherwise = np.full(len(steps), self.after[-1])
        if not len(self.steps):
            return otherwise
        return np.where(self.steps[at] == steps, self.longest[at], otherwise)

    def stalls(self, previous: Codes, codes: Codes, waits: Indices) -> Vector:
        """Return the log of how many times too long each wait is, or 0."""
        scores = np.zeros(len(waits))
        if self.timed:
            long = np.flatnonzero(waits > self._bound(int(self.longest.min(initial=0))))
            bounds = self._bound(self.usual(previous[long], codes[long]))
            scores[long] = np.log(np.maximum(waits[long] / bounds, 1))
        return scores

    def may_be_cut(self, longest: Indices, distances: Indices, gap: int) -> Mask:
        """Tell whether a normal wait could reach over each distance to the edge of the input."""
        return (longest >= 0) & (distances <= np.minimum(self._bound(longest), gap))

    def _bound(self, longest: Indices | int) -> Indices:
        return np.asarray(_MARGIN * (longest + self.grain))


def list_steps(offsets: Indices, times: Indices) -> tuple[Indices, Indices]:
    """Return the index of each event that follows another in its session, and the wait for it."""
    follows = np.ones(len(times), bool)
    follows[offsets[:-1][offsets[:-1] < len(times)]] = False
    indices = np.flatnonzero(follows)
    return indices, times[indices] - times[indices - 1]


def estimate_grain(waits: Indices) -> int:
    return max(int(np.gcd.reduce(np.append(waits[waits > 0], SECOND))), _LEAST_GRAIN)


def compute_gap_seconds(longest_wait: int, grain: int) -> int:
    """Return a round length of silence that such waits don't come near."""
    seconds = -(-max(_GAP_MARGIN * (longest_wait + grain), _LEAST_GAP) // SECOND)
    days = -(-seconds // _ROUND_SECONDS[-1]) * _ROUND_SECONDS[-1]
    return next((length for length in _ROUND_SECONDS if length >= seconds), days)


def _longest(
    owners: Indices | Codes, waits: Indices, count: int, ignored: Indices | int, grain: int
) -> Indices:
    """Return each owner's longest wait but for `ignored` and outliers; -1 if it has no other."""
    bounds = offsets_of(np.bincount(owners, minlength=count))
    order = stable_order(waits)
    ordered = np.append(waits[order[stable_order(owners[order].astype(np.int64))]], -1)
    indices = bounds[1:] - 1 - ignored
    longest = ordered[np.where(indices < bounds[:-1], -1, indices)]
    eligible = np.flatnonzero(indices - bounds[:-1] >= _ENOUGH)
    for outlier_count in range(1, MAX_OUTLIERS + 1):
        shorter = ordered[indices[eligible] - outlier_count]
        is_outlier = ordered[indices[eligible] - outlier_count + 1] > _OUTLIER_RATIO * (
            shorter + grain
        )
        longest[eligible[is_outlier]] = shorter[is_outlier]
    return longest
