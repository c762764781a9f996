"""The times that an input covers, estimated so that a few wrong timestamps change nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from markov_engine.arrays import Indices

SECOND = 10**6  # in microseconds
MAX_OUTLIER_COUNT = 16  # at each end of a range
_REFERENCE_COUNT = 48  # inner times whose span is compared with an interval between outer times
_EXTREME_COUNT = MAX_OUTLIER_COUNT + _REFERENCE_COUNT + 1
_MAX_RANGE_COUNT = 1000
_HOLE_SPACINGS = 30
_MIN_HOLE = 60 * SECOND


def find_robust_minimum(times: Indices, resolution: int = SECOND) -> int:
    """Return the minimum of `times` (not empty) without their low outliers.

    The lowest times are outliers if the interval after them exceeds both `resolution` and the
    span of the next `_REFERENCE_COUNT` times. At most a third of the times are outliers.
    """
    return _trim_outliers(_select_lowest(times).tolist(), len(times), resolution)


def find_robust_maximum(times: Indices, resolution: int = SECOND) -> int:
    return -find_robust_minimum(-times, resolution)


def _select_lowest(times: Indices) -> Indices:
    """Return the lowest `_EXTREME_COUNT` times, sorted."""
    if len(times) > 64 * _EXTREME_COUNT:
        # A strided sample bounds the result from above, so most times are never partitioned.
        bound = _select_lowest(times[::32])[-1]
        times = np.append(times[times < bound], np.full(_EXTREME_COUNT, bound))
    return np.sort(times)[:_EXTREME_COUNT]


def _trim_outliers(lowest: list[int], total_count: int, resolution: int) -> int:
    for index in range(min(MAX_OUTLIER_COUNT, total_count // 3), 0, -1):
        reference_index = min(index + _REFERENCE_COUNT, 3 * total_count // 4)
        reference_span = lowest[reference_index] - lowest[index]
        if lowest[index] - lowest[index - 1] > max(reference_span, resolution):
            return lowest[index]
    return lowest[0]


class TimeRange(NamedTuple):
    """The first and last time of one file or part of one, in microseconds."""

    first: int
    last: int
    event_count: int

    def merge(self, other: TimeRange) -> TimeRange:
        return TimeRange(
            min(self.first, other.first),
            max(self.last, other.last),
            self.event_count + other.event_count,
        )


@dataclass(frozen=True, eq=False)
class ExtremeTimes:
    """The lowest and highest times of a file: a mergeable summary that gives its `TimeRange`."""

    lowest: Indices = field(default_factory=lambda: np.empty(0, np.int64))  # ascending
    highest: Indices = field(default_factory=lambda: np.empty(0, np.int64))  # descending
    event_count: int = 0

    @classmethod
    def from_times(cls, times: Indices) -> ExtremeTimes:
        return cls(_select_lowest(times), -_select_lowest(-times), len(times))

    def __add__(self, other: ExtremeTimes) -> ExtremeTimes:
        return ExtremeTimes(
            _select_lowest(np.append(self.lowest, other.lowest)),
            -_select_lowest(-np.append(self.highest, other.highest)),
            self.event_count + other.event_count,
        )

    def estimate_range(self) -> TimeRange:
        """Return the range without outliers. There must be at least one event."""
        last = -_trim_outliers((-self.highest).tolist(), self.event_count, SECOND)
        first = _trim_outliers(self.lowest.tolist(), self.event_count, SECOND)
        return TimeRange(first, last, self.event_count)


def compact_ranges(ranges: Iterable[TimeRange]) -> tuple[TimeRange, ...]:
    """Merge the ranges that overlap. If too many remain, merge across the shortest intervals."""
    merged = _merge_within(sorted(ranges), 0)
    if len(merged) > _MAX_RANGE_COUNT:
        intervals = sorted(later.first - earlier.last for earlier, later in pairwise(merged))
        merged = _merge_within(merged, intervals[-_MAX_RANGE_COUNT // 2])
    return tuple(merged)


def _merge_within(sorted_ranges: list[TimeRange], max_interval: float) -> list[TimeRange]:
    merged = sorted_ranges[:1]
    for time_range in sorted_ranges[1:]:
        if time_range.first - merged[-1].last > max_interval:
            merged.append(time_range)
        else:
            merged[-1] = merged[-1].merge(time_range)
    return merged


def merge_ranges(ranges: Iterable[TimeRange], gap: int) -> list[TimeRange]:
    """Return the ranges in order of time, merged unless a hole separates them.

    A hole is longer than `_HOLE_SPACINGS` mean inter-arrival times, and than the lesser of `gap`
    and a minute. So the boundary between two files of one continuous input is not a hole.
    """
    ranges = sorted(ranges)
    interval_count = sum(time_range.event_count - 1 for time_range in ranges)
    if not interval_count:
        # Files of one event each give no inter-arrival time.
        return [TimeRange(ranges[0].first, ranges[-1].last, len(ranges))] if ranges else []
    total_span = sum(time_range.last - time_range.first for time_range in ranges)
    min_hole = max(_HOLE_SPACINGS * total_span / interval_count, min(gap, _MIN_HOLE))
    return _merge_within(ranges, min_hole)


@dataclass(frozen=True, eq=False)
class InputIntervals:
    """The disjoint intervals in which an input has events, and its session gap; in microseconds."""

    starts: Indices
    ends: Indices
    gap: int

    @classmethod
    def from_ranges(cls, ranges: Iterable[TimeRange], gap: int) -> InputIntervals:
        bounds = np.array(merge_ranges(ranges, gap), np.int64).reshape(-1, 3)
        return cls(bounds[:, 0], bounds[:, 1], gap)

    def measure_distances(self, times: Indices) -> tuple[Indices, Indices]:
        """Return each time's distance from the start and the end of its interval; 0 if outside."""
        if not len(self.starts):
            return np.zeros_like(times), np.zeros_like(times)
        indices = np.maximum(np.searchsorted(self.starts, times, side="right") - 1, 0)
        from_start = times - self.starts[indices]
        to_end = self.ends[indices] - times
        is_inside = (from_start >= 0) & (to_end >= 0)
        return from_start * is_inside, to_end * is_inside
