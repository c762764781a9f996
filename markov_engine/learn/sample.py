"""A sample of distinct sequences for training to warm up on, the same in any sharding."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from markov_engine.arrays import totals
from markov_engine.hashing import pair_digests
from markov_engine.learn.segments import split_into_segments
from markov_engine.sequences import Sequences

MOST_VALUES = 1 << 18
MAX_SEQUENCE_LENGTH = 2048
_SEGMENT_LENGTH = 256
_MOST_SHARE, _LEAST_SEQUENCES = 4, 50
_ALL = 2**63


@dataclass(frozen=True, eq=False)
class SequenceSample:
    data: Sequences  # in order of hash
    digests: NDArray[np.uint64]
    limit: int  # it has every sequence whose hash is below this

    @classmethod
    def of(cls, data: Sequences) -> SequenceSample:
        digests = pair_digests(data.digests(), data.lengths) >> np.uint64(1)
        return cls._least(
            replace(data.anonymous(), columns=None, extent=None, place=()), digests, _ALL
        )

    def __add__(self, other: SequenceSample) -> SequenceSample:
        data, digests = (
            Sequences.concatenate([self.data, other.data]),
            np.append(self.digests, other.digests),
        )
        return self._least(data, digests, min(self.limit, other.limit))

    @classmethod
    def _least(cls, data: Sequences, digests: NDArray[np.uint64], limit: int) -> SequenceSample:
        used = np.flatnonzero(
            (data.weights > 0) & (data.lengths > 0) & (digests < np.uint64(limit))
        )
        digests, firsts, copies = np.unique(digests[used], return_index=True, return_inverse=True)
        weights, firsts = totals(copies, data.weights[used], len(firsts)), used[firsts]
        lengths = np.minimum(data.lengths[firsts], MAX_SEQUENCE_LENGTH)
        count = np.searchsorted(
            np.cumsum(lengths), MOST_VALUES // max(data.dimensions // 4, 1), "right"
        )
        kept = data.heads(lengths[:count], firsts[:count])
        limit = int(digests[count]) if count < len(digests) else limit
        return cls(replace(kept, weights=np.minimum(weights[:count], 1e18)), digests[:count], limit)

    def warm_up(self) -> Sequences | None:
        """Return at most a quarter of the distinct sequences, or None if that is too few."""
        count = min(len(self.data), int(len(self.data) * _ALL / self.limit / _MOST_SHARE))
        return self._draw(count) if count >= _LEAST_SEQUENCES else None

    def draw_segments(self, max_events: int) -> Sequences:
        """Return all the sequences if they have at most `max_events`, else about that many."""
        if len(self.data.values) <= max_events:
            return self.data
        sample = SequenceSample.of(split_into_segments(self.data, _SEGMENT_LENGTH))
        return sample._draw(-(-len(sample.data) * max_events // len(sample.data.values)))

    def _draw(self, count: int) -> Sequences:
        """Favour heavy sequences, and reweight the others to make up for it (priority sampling)."""
        priorities = self.data.weights * self.limit / (self.digests + 1.0)
        order = np.argsort(-priorities, kind="stable")
        weights = np.maximum(self.data.weights, priorities[order[count:]].max(initial=0))[
            order[:count]
        ]
        return replace(
            self.data.take(order[:count]), weights=np.minimum(weights / weights.min(), 1e18)
        )
