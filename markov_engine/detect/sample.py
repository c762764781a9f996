"""A bounded sample of sessions, as a sum: those of least hash, whatever the sharding."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from markov_engine.arrays import Indices, Mask
from markov_engine.detect.profile import times_of
from markov_engine.hashing import digests_of, run_digests
from markov_engine.sequences import Sequences

MAX_SESSIONS, MAX_EVENTS = 200_000, 5_000_000
_ALL = 2**64 - 1

Digests = NDArray[np.uint64]


def _session_digests(data: Sequences) -> Digests:
    """Copies that have no keys are told apart only by their places."""
    keys = digests_of(pc.fill_null(data.keys.cast("string"), ""))
    places = np.arange(len(data)) * (data.keys.null_count > 0)
    if (times := times_of(data)) is not None and len(times):
        places = times[np.minimum(data.offsets[:-1], len(times) - 1)]
    columns = np.column_stack([keys, data.digests(), places.astype(np.uint64)])
    return run_digests(columns.ravel(), np.arange(len(data) + 1) * 3) >> np.uint64(1)


@dataclass(frozen=True, eq=False)
class Sample:
    data: Sequences  # in order of hash
    digests: Digests
    limit: int  # it has every session whose hash is below this

    @classmethod
    def of(cls, data: Sequences) -> Sample:
        data = data.as_symbols()
        return cls._bounded(data, _session_digests(data), _ALL)

    def __add__(self, other: Sample) -> Sample:
        data = Sequences.concatenate([self.data, other.data])
        digests = np.concatenate([self.digests, other.digests])
        return self._bounded(data, digests, min(self.limit, other.limit))

    @property
    def is_whole(self) -> bool:
        return self.limit == _ALL

    @classmethod
    def _bounded(cls, data: Sequences, digests: Digests, limit: int) -> Sample:
        order: Indices = np.argsort(digests, kind="stable")
        order = order[data.weights[order] > 0]
        fitting = np.searchsorted(np.cumsum(data.lengths[order]), MAX_EVENTS) + 1
        for first_left_out in digests[order[min(fitting, MAX_SESSIONS) :][:1]]:
            limit = min(limit, int(first_left_out))
        kept = order[digests[order] < np.uint64(limit)]
        return cls(_compact_masked_lines(data.take(kept)), digests[kept], limit)


def _compact_masked_lines(data: Sequences) -> Sequences:
    """Drop the masked lines that only other sessions have."""
    if data.details is None or (masked := data.detail("masked")) is None:
        return data
    used = pc.dictionary_encode(masked.indices)
    masked = pa.DictionaryArray.from_arrays(used.indices, masked.dictionary.take(used.dictionary))
    return replace(
        data, details=data.details.drop_columns("masked").append_column("masked", masked)
    )


def left_out(data: Sequences, limit: int) -> Mask:
    return _session_digests(data) >= np.uint64(limit)
