"""Waits in training that come from a reused key or a wrong timestamp, and say nothing of a step."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, Mask
from markov_engine.detect.profile import times_of
from markov_engine.detect.waits import (
    MAX_OUTLIERS,
    SECOND,
    compute_gap_seconds,
    estimate_grain,
    list_steps,
)
from markov_engine.sequences import Sequences
from markov_engine.times import Duration, are_steps

_MIN_REUSE_GAPS = 10  # a shorter wait from an end to a start may be a loop within a session
_BOUNDARY_FRACTION = 0.5  # of a symbol's occurrences, for it to mark the start or end of a session


@dataclass(frozen=True, eq=False)
class WaitOutliers:
    vocabulary: pa.Array
    ends_session: Mask  # by code
    starts_session: Mask
    gap_seconds: int  # a longer wait is an outlier

    @classmethod
    def fit(cls, data: Sequences, vocabulary: pa.Array, max_count: int) -> WaitOutliers | None:
        """Find the gap that all waits give, except for reused keys and up to `max_count` others."""
        if (times := times_of(data)) is None:
            return None
        codes = data.codes_in(vocabulary)
        nonempty = np.flatnonzero(data.lengths)
        occurrences = np.bincount(codes, minlength=len(vocabulary) + 2)

        def find_boundary_symbols(indices: Indices) -> Mask:
            counts = np.bincount(codes[indices], minlength=len(occurrences))
            return (counts > 0) & (counts >= _BOUNDARY_FRACTION * occurrences)

        ends_session = find_boundary_symbols(data.offsets[nonempty + 1] - 1)
        starts_session = find_boundary_symbols(data.offsets[nonempty])
        indices, waits = list_steps(data.offsets, times)
        is_reuse = ends_session[codes[indices - 1]] & starts_session[codes[indices]]
        if not len(waits):
            return None
        if not is_reuse.all():
            other_waits = waits[~is_reuse]
            other_gap = compute_gap_seconds(int(other_waits.max()), estimate_grain(other_waits))
            waits = waits[~is_reuse | (waits <= _MIN_REUSE_GAPS * other_gap * SECOND)]
        waits = np.sort(waits)[::-1]
        grain = estimate_grain(waits)
        gap_seconds = compute_gap_seconds(int(waits[0]), grain)
        for count in range(1, min(max(max_count, MAX_OUTLIERS), len(waits) // 10) + 1):
            shorter_gap = compute_gap_seconds(int(waits[count]), grain)
            if waits[count - 1] > shorter_gap * SECOND:
                gap_seconds = shorter_gap
        return cls(vocabulary, ends_session, starts_session, gap_seconds)

    def find_sessions(self, data: Sequences) -> Mask:
        """Return which sessions have an outlying wait that a reused key does not explain."""
        has_outlier = np.zeros(len(data.values), bool)
        if (times := times_of(data)) is not None:
            codes = data.codes_in(self.vocabulary)
            indices, waits = list_steps(data.offsets, times)
            indices = indices[waits > self.gap_seconds * SECOND]
            is_reuse = self.ends_session[codes[indices - 1]] & self.starts_session[codes[indices]]
            has_outlier[indices[~is_reuse]] = True
        return data.count(has_outlier) > 0

    def split_sessions(self, data: Sequences) -> Sequences:
        """Cut at the outlying waits, as the detector will cut new data. A user's gap stands."""
        if not learns_gap(data):
            return data
        sessions = replace(data, labels=None).cut(format_gap(data, self.gap_seconds))
        return replace(sessions, columns=data.columns)


def learns_gap(data: Sequences) -> bool:
    return data.columns is not None and data.columns.gap is None and data.columns.window is None


def format_gap(data: Sequences, gap_seconds: int) -> str:
    unit = "" if are_steps(data.detail("time")) else "s"
    return str(Duration.parse("gap", f"{gap_seconds}{unit}"))
