"""Detecting a stream that can use almost none of its input, as after a change of format."""

from collections import Counter

import pyarrow as pa

from markov_engine import InputError
from markov_engine.coverage import (
    MIN_CHECKED_EVENTS,
    Coverage,
    describe_coverage_error,
    validate_coverage,
)
from markov_engine.errors import quoted

_MIN_STREAK = 100  # consecutive unusable records, in a stream that has had usable ones
_STREAK_MARGIN = 4  # times the longest streak that usable records have followed
_MIN_RECORDS_FOR_FRACTION = 20
_MAX_MALFORMED_FRACTION = 0.9
_COVERAGE_WINDOW_EVENTS = 100


class InputHealth:
    """Counts one run's records. A record is unusable if it is malformed or has no key.

    A streak is the unusable records of consecutive chunks in which few or none are usable.
    """

    def __init__(self, earlier_counts: Counter[str]) -> None:
        """`earlier_counts` are the totals of the checkpoint's earlier runs."""
        self._had_usable_records = earlier_counts["events"] > 0
        self._run_counts = Counter[str]()
        self._streak_counts = Counter[str]()
        # Many logs have lines without a key as a matter of course.
        keyless_per_event = earlier_counts["keyless"] // max(earlier_counts["events"], 1)
        self._longest_streak = _MIN_STREAK * keyless_per_event
        self._example = ""
        self._run_coverage = Coverage()
        self._window_coverage = Coverage()
        self._coverage_error: str | None = None  # of the latest events

    @property
    def streak(self) -> int:
        return self._streak_counts["malformed"] + self._streak_counts["keyless"]

    @property
    def _is_streak_long(self) -> bool:
        return self.streak >= max(_MIN_STREAK, _STREAK_MARGIN * self._longest_streak)

    @property
    def is_unusable(self) -> bool:
        return self._has_unusable_records or self._coverage_error is not None

    @property
    def _has_unusable_records(self) -> bool:
        """Whether no record has been usable, or too many in a row have not."""
        return self._is_streak_long or (self.streak > 0 and not self._had_usable_records)

    @property
    def is_conclusive(self) -> bool:
        """Whether `is_unusable` rests on more than the first few records."""
        return self._is_streak_long or self._coverage_error is not None

    @property
    def has_used_input(self) -> bool:
        has_records = self._run_counts["usable"] > 0 and not _is_mostly_malformed(self._run_counts)
        return has_records and describe_coverage_error(self._run_coverage) is None

    def add_chunk(self, *, usable: int, malformed: int, keyless: int) -> None:
        counts = Counter(usable=usable, malformed=malformed, keyless=keyless)
        self._run_counts += counts
        if usable and not _is_mostly_malformed(counts):
            if self._had_usable_records and not self._is_streak_long:
                self._longest_streak = max(self._longest_streak, self.streak)
            self._had_usable_records = True
            self._streak_counts.clear()
        else:
            self._streak_counts += counts

    def add_events(self, coverage: Coverage) -> None:
        """Take the counts of newly scored events."""
        if coverage.event_count:
            self._run_coverage += coverage
            self._window_coverage += coverage
            if self._window_coverage.event_count >= MIN_CHECKED_EVENTS:
                self._coverage_error = describe_coverage_error(self._window_coverage)
            if self._window_coverage.event_count >= _COVERAGE_WINDOW_EVENTS:
                self._window_coverage = Coverage()

    def add_rejects(self, rejected: pa.Table) -> None:
        for row in rejected[-1:].to_pylist():
            if row["reason"] == "malformed":
                self._example = f"the last was {quoted(row['record'].strip())}: {row['detail']}"

    def describe_problem(self) -> str:
        if self._coverage_error is not None and not self._has_unusable_records:
            return self._coverage_error
        counts = self._streak_counts
        causes = []
        if counts["keyless"]:
            causes.append(f"{counts['keyless']:,} have no key (check --key-pattern or --key)")
        if counts["malformed"]:
            causes.append(f"{counts['malformed']:,} are malformed ({self._example})")
        return f"of the last {counts.total():,} records, {' and '.join(causes)}"

    def check_finite_run(self) -> None:
        validate_coverage(self._run_coverage)
        if self._has_unusable_records and not self.has_used_input:
            raise InputError(f"the stream cannot use its input: {self.describe_problem()}")


def _is_mostly_malformed(counts: Counter[str]) -> bool:
    """In a JSON array with an element on each line, the last element is a usable record."""
    record_count = counts["usable"] + counts["malformed"]
    return (
        record_count >= _MIN_RECORDS_FOR_FRACTION
        and counts["malformed"] > _MAX_MALFORMED_FRACTION * record_count
    )
