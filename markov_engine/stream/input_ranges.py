"""The time ranges that a stream has read so far, for a detector's test of truncated sessions."""

import numpy as np

from markov_engine.arrays import Indices
from markov_engine.io.model_file import Fields
from markov_engine.stream.timeline import FOREVER
from markov_engine.time_ranges import ExtremeTimes, InputIntervals, TimeRange, compact_ranges

_MIN_COUNT_FOR_START = 8


class InputRanges:
    """All times are in microseconds."""

    def __init__(self, gap: int) -> None:
        self._gap = gap
        self._finished_ranges: list[TimeRange] = []
        self._current_file = ExtremeTimes()
        self.input_ended = False

    def start_file(self) -> None:
        self._finished_ranges = list(compact_ranges(self._list_ranges()))
        self._current_file = ExtremeTimes()

    def add_times(self, times: Indices) -> None:
        self._current_file += ExtremeTimes.from_times(times)

    def get_intervals(self) -> InputIntervals:
        """Return the intervals so far. Its last interval has no end until the input has ended."""
        intervals = InputIntervals.from_ranges(self._list_ranges(), self._gap)
        if not self.input_ended:
            intervals.ends[-1:] = FOREVER
        return intervals

    def _list_ranges(self) -> list[TimeRange]:
        if not self._current_file.event_count:
            return self._finished_ranges
        current = self._current_file.estimate_range()
        if current.event_count < _MIN_COUNT_FOR_START and not self._finished_ranges:
            # These are too few times to recognize an outlier, so any of them may be the start.
            current = current._replace(first=current.last)
        return [*self._finished_ranges, current]

    def to_fields(self) -> Fields:
        return {
            "input_ranges": {
                "ranges": self._finished_ranges,
                "lowest": self._current_file.lowest.tolist(),
                "highest": self._current_file.highest.tolist(),
                "event_count": self._current_file.event_count,
            }
        }

    def restore(self, fields: Fields) -> None:
        stored = fields["input_ranges"]
        self._finished_ranges = [TimeRange(*map(int, row)) for row in stored["ranges"]]
        self._current_file = ExtremeTimes(
            np.array(stored["lowest"], np.int64),
            np.array(stored["highest"], np.int64),
            int(stored["event_count"]),
        )
        self.get_intervals()  # Raises if the stored values are inconsistent.
