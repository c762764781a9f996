"""The event-time clock of one partition of a source, and the kernel that advances it.

The clock is the highest value that the minimum of `WINDOW_SIZE` consecutive votes has reached, so
fewer wrong timestamps than that cannot advance it. Consecutive events of one key cast one vote,
unless there are very many, so neither can a burst from one client.

After a clock change, `offset` is added to each timestamp. All times here include it, so they never
step backwards.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from markov_engine.arrays import Indices, Mask
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.stream.timeline import FOREVER

WINDOW_SIZE = 16
MIN_EVENTS_TO_CONFIRM_JUMP = 100

# The strength of an event's vote. A client that uploads its backlog is far commoner than one whose
# clock is ahead, so one key needs more events to confirm a clock change than to advance the clock.
NO_VOTE, ADVANCE_VOTE, FULL_VOTE = range(3)
_REPEATS_PER_ADVANCE_VOTE = 6
_REPEATS_PER_FULL_VOTE = 60

# Flags that `classify_events` sets for an event.
LATE = 1  # it is rejected, unless a clock change explains it
STEPS_BACK = 2  # it may be the start of a clock change
JUMPS_AHEAD = 4  # it is more than `max_jump` ahead, and the jump is not confirmed

CLOCK_STATE = np.dtype(
    [
        ("clock", np.int64),
        ("window", np.int64, (WINDOW_SIZE,)),  # a ring of the latest votes' times
        ("vote_count", np.int64),
        ("repeat_count", np.int64),  # of the latest key; -1 while there has been only one key
        ("key_hash", np.uint64),  # of the latest key
        ("max_time", np.int64),  # of the events without `JUMPS_AHEAD`
        ("jump_count", np.int64),  # consecutive events with `JUMPS_AHEAD`
        ("jump_time", np.int64),  # the value of `max_time` if that jump is confirmed
        ("step_back_votes", np.int64),  # in the current run of events with `STEPS_BACK`
        ("step_back_length", np.int64),  # events in that run
        ("offset", np.int64),
        ("other_offset", np.int64),  # for events from the other side of the last clock change
        ("other_max_time", np.int64),  # of the events from before that change
        ("other_count", np.int64),  # consecutive events that took `other_offset`
    ]
)
ClockState = NDArray[np.void]  # shape (1,)


class ClockPolicy(NamedTuple):
    """The constants of one call of `classify_events`. Times and durations are in ticks."""

    lateness: int
    late_margin: int  # an event is `LATE` if it is further behind the watermark than this
    step_margin: int  # and `STEPS_BACK` if it is further behind than this
    tolerance: int  # the disorder, beyond the lateness, that is expected at a clock change
    max_jump: int
    max_first_time: int  # a first event after this is treated as a jump
    wall_time: int  # -FOREVER unless the source is live
    max_skew: int  # a feed this near to `wall_time` cannot be further ahead of it than this
    horizon: int  # the clock stops here, since a later file of the partition begins here
    cap: int  # the clock advances the watermark only up to this time
    needs_votes: bool  # false if times are counters, which cannot be wrong


class RecentVotes(NamedTuple):
    """The latest votes of all partitions, for estimating event time while a live source is idle."""

    times: Indices  # (WINDOW_SIZE,) a ring
    idle_totals: Indices  # (WINDOW_SIZE,) the source's total idle time when each vote arrived
    vote_count: Indices  # (1,)


def create_clock_state() -> ClockState:
    state = np.zeros(1, CLOCK_STATE)
    state["clock"] = state["max_time"] = -FOREVER
    state["repeat_count"] = -1
    return state


@inlined
def _is_vote(repeat_count: int, repeats_per_vote: int) -> bool:
    """Once one key has filled the window, each of its events votes."""
    return repeat_count % repeats_per_vote == 0 or repeat_count >= repeats_per_vote * WINDOW_SIZE


@lean_kernel
def assign_votes(state: ClockState, key_changes: Mask, votes: NDArray[np.uint8]) -> None:
    """Give a vote to the first event of each run of one key, and to a few of a long run."""
    repeat_count = state[0]["repeat_count"]
    for index in range(len(votes)):
        if key_changes[index]:
            repeat_count = 0
        elif repeat_count >= 0:
            repeat_count += 1
        if repeat_count < 0 or _is_vote(repeat_count, _REPEATS_PER_FULL_VOTE):
            votes[index] = FULL_VOTE
        elif _is_vote(repeat_count, _REPEATS_PER_ADVANCE_VOTE):
            votes[index] = ADVANCE_VOTE
        else:
            votes[index] = NO_VOTE
    state[0]["repeat_count"] = repeat_count


@inlined
def _apply_offset(clock: Any, raw_time: int, watermark: int, policy: ClockPolicy) -> int:
    """Add `offset`, or `other_offset` if the event is from the other side of a clock change."""
    time = min(raw_time + clock["offset"], FOREVER - 1)
    if abs(clock["other_offset"] - clock["offset"]) <= 2 * policy.tolerance:
        return time  # The two sides of so small a change cannot be told apart.
    other_time = min(raw_time + clock["other_offset"], FOREVER - 1)
    current_time = max(clock["clock"], watermark + policy.lateness)
    # A higher offset belongs to a change that another partition has already confirmed.
    expected_time = current_time if other_time > time else clock["other_max_time"]
    is_expected = abs(other_time - expected_time) <= policy.lateness + policy.tolerance
    if not is_expected or abs(other_time - current_time) >= abs(time - current_time):
        clock["other_count"] = 0
        return time
    clock["other_max_time"] = max(clock["other_max_time"], other_time)
    clock["other_count"] += 1
    if clock["other_count"] == WINDOW_SIZE:
        clock["offset"], clock["other_offset"] = clock["other_offset"], clock["offset"]
        clock["other_count"] = 0
    return other_time


@inlined
def _is_unconfirmed_jump(clock: Any, time: int, policy: ClockPolicy) -> bool:
    """Update `max_time`, and return whether `time` is too far ahead to be part of it."""
    max_time = clock["max_time"]
    limit = policy.max_first_time if max_time == -FOREVER else max_time + policy.max_jump
    is_plausible = time <= limit
    if policy.wall_time > -FOREVER:
        wall_time = policy.wall_time + clock["offset"]
        is_skewed = abs(max_time - wall_time) <= policy.max_skew < time - wall_time
        is_plausible = (is_plausible or abs(time - wall_time) <= policy.max_jump) and not is_skewed
    if is_plausible:
        clock["max_time"] = max(max_time, time)
        clock["jump_count"] = 0
        return False
    # The minimum of the run's second half keeps up with the run, and no outlier determines it.
    clock["jump_count"] += 1
    is_second_half = clock["jump_count"] > MIN_EVENTS_TO_CONFIRM_JUMP // 2
    clock["jump_time"] = min(clock["jump_time"], time) if is_second_half else time
    if clock["jump_count"] >= MIN_EVENTS_TO_CONFIRM_JUMP:
        clock["max_time"] = max(max_time, clock["jump_time"])
        clock["jump_count"] = 0
    return True


@inlined
def _record_vote(clock: Any, time: int, is_vote: bool, horizon: int) -> None:
    """Add a vote to the window. An event that is no vote updates the latest one."""
    window = clock["window"]
    if is_vote or clock["vote_count"] == 0:
        clock["vote_count"] += 1
    window[(clock["vote_count"] - 1) % WINDOW_SIZE] = time
    if clock["vote_count"] >= WINDOW_SIZE:
        corroborated_time = min(clock["max_time"], horizon)
        for slot in range(WINDOW_SIZE):
            corroborated_time = min(corroborated_time, window[slot])
        clock["clock"] = max(clock["clock"], corroborated_time)


@lean_kernel
def classify_events(
    state: ClockState,
    recent: RecentVotes,
    idle_total: int,
    watermark: int,
    policy: ClockPolicy,
    raw_times: Indices,
    votes: NDArray[np.uint8],
    times: Indices,
    flags: NDArray[np.uint8],
    deadlines: Indices,
) -> tuple[int, int]:
    """Write each event's time and flags, in source order, and advance the clock.

    For an event that `STEPS_BACK`, `deadlines` gets the watermark at which a clock change would
    have been confirmed. Stops before an event that confirms one. Returns the number of events
    processed and the new watermark.
    """
    clock = state[0]
    for index in range(len(raw_times)):
        time = times[index] = _apply_offset(clock, raw_times[index], watermark, policy)
        flags[index] = LATE if time + policy.late_margin < watermark else 0
        threshold = max(watermark, clock["clock"] - policy.lateness)
        if clock["step_back_length"] and clock["vote_count"]:
            # The clock lags, so the events after a small step pass it before they catch up.
            last_vote = clock["window"][(clock["vote_count"] - 1) % WINDOW_SIZE]
            threshold = max(threshold, last_vote - policy.lateness)
        if time + policy.step_margin < threshold:
            clock["step_back_votes"] += votes[index] == FULL_VOTE
            if clock["step_back_votes"] >= WINDOW_SIZE:
                return index, watermark
            clock["step_back_length"] += 1
            flags[index] |= STEPS_BACK
            previous_time = recent.times[(recent.vote_count[0] - 1) % WINDOW_SIZE]
            deadlines[index] = (
                time if time >= watermark else max(previous_time, watermark) + policy.lateness
            )
        if flags[index]:
            continue
        clock["step_back_votes"] = clock["step_back_length"] = 0
        if _is_unconfirmed_jump(clock, time, policy):
            flags[index] = JUMPS_AHEAD
        is_vote = votes[index] != NO_VOTE
        _record_vote(clock, time, is_vote, policy.horizon)
        if not policy.needs_votes:
            clock["clock"] = clock["max_time"]
        recent.vote_count[0] += is_vote or recent.vote_count[0] == 0
        slot = (recent.vote_count[0] - 1) % WINDOW_SIZE
        recent.times[slot] = time
        recent.idle_totals[slot] = idle_total
        watermark = max(watermark, min(clock["clock"], policy.cap) - policy.lateness)
    return len(raw_times), watermark
