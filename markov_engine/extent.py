"""What is known of an input as a whole, which every batch read from it carries."""

from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa

from markov_engine.errors import InputError
from markov_engine.time_ranges import ExtremeTimes, TimeRange, compact_ranges
from markov_engine.times import microseconds


@dataclass(frozen=True)
class Extent:
    """The ranges of its event times; and for a log, what became of its lines."""

    ranges: tuple[TimeRange, ...] = ()  # disjoint, and in order of time
    records: int = 0  # lines that begin a record
    keyless: int = 0  # records that were passed over, having no key
    unreadable: int = 0  # records with no readable message or time

    @classmethod
    def of(cls, times: pa.Array | None, **counts: int) -> Extent:
        if times is None or not len(times):
            return cls((), **counts)
        return cls((ExtremeTimes.from_times(microseconds(times)).estimate_range(),), **counts)

    def fill_holes(self) -> Extent:
        """Return the extent with one range, for the parts of one file."""
        return (
            replace(self, ranges=(reduce(TimeRange.merge, self.ranges),)) if self.ranges else self
        )

    def check_usable(self) -> None:
        if self.records and self.records == self.keyless + self.unreadable:
            cause = "has a key; check the pattern or field" if self.keyless else "can be read"
            raise InputError(f"none of the log's {self.records:,} records {cause}")

    def __add__(self, other: Extent) -> Extent:
        return Extent(
            compact_ranges(self.ranges + other.ranges),
            self.records + other.records,
            self.keyless + other.keyless,
            self.unreadable + other.unreadable,
        )
