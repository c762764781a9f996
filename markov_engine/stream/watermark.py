"""The watermark: the event time before which no more events are expected.

It trails the partitions' clocks by the lateness. All times are in ticks, and include the offsets
of clock changes.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from markov_engine.arrays import Indices, frozen
from markov_engine.io.model_file import Fields
from markov_engine.stream.partition_clock import (
    CLOCK_STATE,
    WINDOW_SIZE,
    ClockPolicy,
    ClockState,
    RecentVotes,
    classify_events,
    create_clock_state,
)
from markov_engine.stream.store import check_within
from markov_engine.stream.timeline import FOREVER
from markov_engine.time_ranges import find_robust_maximum

_MAX_OFFSET = FOREVER // 4
_ZONE_STEP_SECONDS = 900  # time zones differ by multiples of this


class Classification(NamedTuple):
    """The results of `classify_events` for the events that it processed."""

    times: Indices
    flags: NDArray[np.uint8]
    deadlines: Indices


class Watermark:
    def __init__(self) -> None:
        self.value = -FOREVER
        self.states: dict[int, ClockState] = {}  # by partition
        self._recent = RecentVotes(
            np.zeros(WINDOW_SIZE, np.int64), np.zeros(WINDOW_SIZE, np.int64), np.zeros(1, np.int64)
        )
        self._idle_total = 0  # before the latest event
        self.idle_duration = 0  # since the latest event

    @property
    def max_time(self) -> int:
        """The latest time of any event, except for unconfirmed jumps."""
        return max((int(state["max_time"][0]) for state in self.states.values()), default=-FOREVER)

    @property
    def offset(self) -> int:
        """The offset of the partition whose clock is furthest ahead."""
        if not self.states:
            return 0
        return int(self.states[max(self.states, key=self.get_clock)]["offset"][0])

    @property
    def last_arrival(self) -> int:
        """The time of the event that was accepted last. There must be one."""
        return int(self._recent.times[(self._recent.vote_count[0] - 1) % WINDOW_SIZE])

    @property
    def recent_times(self) -> Indices:
        """The times of the latest votes, in no particular order."""
        return self._recent.times[: self._recent.vote_count[0]]

    def get_clock(self, partition: int) -> int:
        return int(self.states[partition]["clock"][0]) if partition in self.states else -FOREVER

    def get_state(self, partition: int) -> ClockState:
        if partition not in self.states:
            state = create_clock_state()
            state["offset"] = state["other_offset"] = self.offset
            self.states[partition] = state
        return self.states[partition]

    def compute_cap(self, partition: int, behind: Collection[int]) -> int:
        """Return the lowest clock among the other partitions that have more to read."""
        return min(
            (self.get_clock(other) for other in behind if other != partition), default=FOREVER
        )

    def advance(self, value: int) -> None:
        self.value = max(self.value, value)

    def classify(
        self, partition: int, raw_times: Indices, votes: NDArray[np.uint8], policy: ClockPolicy
    ) -> Classification:
        """Take events in source order, up to the first that confirms a clock change."""
        self._idle_total = min(self._idle_total + self.idle_duration, _MAX_OFFSET)
        self.idle_duration = 0
        times = np.empty(len(raw_times), np.int64)
        deadlines = np.empty(len(raw_times), np.int64)
        flags = np.empty(len(raw_times), np.uint8)
        count, self.value = classify_events(
            self.get_state(partition),
            self._recent,
            self._idle_total,
            self.value,
            policy,
            frozen(raw_times),
            votes,
            times,
            flags,
            deadlines,
        )
        return Classification(times[:count], flags[:count], deadlines[:count])

    def estimate_latest_time(self, second: int) -> int:
        """Return the latest time that is no outlier. `second` is the number of ticks in one."""
        if not len(self.recent_times):
            return self.max_time
        latest = min(find_robust_maximum(self.recent_times, second), self.max_time)
        return max(latest, *map(self.get_clock, self.states))

    def estimate_current_time(self) -> int:
        """Return a lower bound of the present event time of an idle live source.

        Each recent vote gives an estimate: its time plus the idle time since. The least is taken.
        """
        if not len(times := self.recent_times):
            return self.max_time + self.idle_duration
        idle_since = self._idle_total - self._recent.idle_totals[: len(times)]
        return min(int((times + idle_since).min()), self.max_time) + self.idle_duration

    def end_step_back(self, partition: int, run_times: Indices, lateness: int) -> bool:
        """End a run of events that stepped back, and return whether it is a clock change.

        It is not if most of its events are later than most of those before it.
        """
        state = self.states[partition]
        state["step_back_votes"] = state["step_back_length"] = 0
        earlier_times = np.sort(state["window"][0, : state["vote_count"][0]])
        threshold = self.value + lateness
        if len(earlier_times):
            threshold = max(threshold, int(earlier_times[(len(earlier_times) - 1) // 2]))
        return bool(np.median(run_times[:WINDOW_SIZE] + state["offset"]) < threshold)

    def change_clock(
        self, partition: int, first_raw_time: int, policy: ClockPolicy, second: int
    ) -> int | None:
        """Set the offset at which `first_raw_time` continues the times so far, and return it.

        Returns None, and changes no offset, if later times could overflow.
        """
        state = self.states[partition]
        # A partition that is ahead of the watermark continues its own times.
        is_ahead = self.get_clock(partition) - policy.lateness > self.value
        votes = state["window"][0] if is_ahead else self.recent_times
        latest = max(self.get_clock(partition), self.value + policy.lateness)
        uncertainty = policy.lateness + second
        if len(votes) and state["vote_count"][0]:
            latest = max(latest, min(find_robust_maximum(votes, second), self.max_time))
            uncertainty += min(latest - int(np.median(votes)), 2 * policy.tolerance)

        old_offset = int(state["offset"][0])
        step = latest - first_raw_time - old_offset
        zone_step = _ZONE_STEP_SECONDS * second
        rounded_step = round(step / zone_step) * zone_step
        if rounded_step and -policy.lateness <= rounded_step - step <= uncertainty:
            step = rounded_step
        if abs(new_offset := old_offset + step) > _MAX_OFFSET:
            return None

        for other_state in self.states.values():
            if other_state["offset"][0] < new_offset:
                other_state["other_offset"] = new_offset
        state["offset"] = new_offset
        state["other_offset"] = old_offset
        state["other_max_time"] = latest
        state["other_count"] = 0
        return new_offset

    def to_fields(self) -> Fields:
        clocks = {
            partition: {name: state[name][0].tolist() for name in CLOCK_STATE.names or ()}
            for partition, state in self.states.items()
        }
        recent = {name: values.tolist() for name, values in self._recent._asdict().items()}
        return {
            "watermark": self.value,
            "clocks": clocks,
            "recent_votes": recent,
            "idle_ticks": self._idle_total + self.idle_duration,
        }

    def restore(self, fields: Fields) -> None:
        self.value = int(fields["watermark"])
        self._idle_total = int(fields["idle_ticks"])
        for name, values in fields["recent_votes"].items():
            getattr(self._recent, name)[:] = values
        check_within("recent votes", self._recent.vote_count, 0, FOREVER)
        times = [self.value, self._idle_total, *self._recent.times]
        for partition, values in fields["clocks"].items():
            self.states[int(partition)] = state = create_clock_state()
            for name, value in values.items():
                state[name] = value
            times += [state[name][0] for name in ("clock", "max_time", "offset", "other_offset")]
        check_within("clocks", np.array(times, np.int64), -FOREVER, FOREVER + 1)
