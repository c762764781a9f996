"""How a stream's times, of whatever type, are counted in whole ticks."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices
from markov_engine.errors import InputError
from markov_engine.times import Duration, are_steps, nanoseconds_in_unit, ticks

# Times stay within this many ticks of 0, and spans within half of it, so no sum of them overflows.
FOREVER = 1 << 62


@dataclass(frozen=True)
class Timeline:
    """Fixed by the first times that a stream sees. A tick is a microsecond, or a nanosecond."""

    kind: pa.DataType  # of the times that come out
    unit: int  # nanoseconds in one of the column's own units; steps count as seconds
    steps: bool  # the times are plain numbers that no clock can be compared with

    @classmethod
    def of(cls, times: pa.Array) -> Timeline:
        if pa.types.is_duration(times.type):
            raise InputError(f"holds {times.type}, where a stream needs timestamps or numbers")
        return cls(times.type, nanoseconds_in_unit(times), are_steps(times))

    @property
    def _tick(self) -> int:
        return min(self.unit, 1000)

    def widened(self, times: pa.Array) -> Timeline:
        """Return the timeline that can give these times back as well as the earlier ones."""
        if pa.types.is_floating(times.type) or (
            self.unit > 1000 and _is_finer(times.type, self.kind)
        ):
            kind = (
                times.type if pa.types.is_floating(times.type) else pa.timestamp("us", self.kind.tz)
            )
            return replace(self, kind=kind)
        return self

    def to_ticks(self, times: pa.Array) -> Indices:
        """Return times from `as_times` as ticks."""
        if _family(times.type) != _family(self.kind):
            raise InputError(
                f"holds {_family(times.type)}, but this stream's are {_family(self.kind)}"
            )
        values = ticks(times)
        unit = nanoseconds_in_unit(times) if pa.types.is_timestamp(times.type) else self.unit
        if (
            len(values)
            and max(-float(values.min()), float(values.max())) * unit >= FOREVER * self._tick
        ):
            raise InputError("holds a time that is out of range")
        if unit < self._tick:
            return np.asarray(values // (self._tick // unit))
        scaled = values * (unit // self._tick)
        return scaled if scaled.dtype == np.int64 else np.rint(scaled).astype(np.int64)

    def from_ticks(self, values: Indices) -> pa.Array:
        if pa.types.is_floating(self.kind):
            return pa.array(values / (self.unit // self._tick))
        unit = (
            nanoseconds_in_unit(pa.array([], self.kind))
            if pa.types.is_timestamp(self.kind)
            else self.unit
        )
        return pa.array(values // (unit // self._tick)).view(self.kind)

    def span(self, name: str, text: object) -> int:
        """Return a duration in ticks."""
        duration = Duration.parse(name, str(text))
        # Raises where the duration and the times don't go together.
        duration.in_ticks(self.from_ticks(np.array([0 if self.steps else FOREVER // 2])))
        return min(
            int(duration.amount * (1 if duration.has_unit else self.unit) / self._tick),
            FOREVER // 2,
        )

    def from_seconds(self, seconds: float) -> int:
        return max(-FOREVER, min(round(Fraction(seconds) * 10**9 / self._tick), FOREVER))

    def to_microseconds(self, values: Indices) -> Indices:
        return values // (1000 // self._tick)

    def to_seconds(self, value: int) -> float:
        return value * self._tick / 1e9


def _family(kind: pa.DataType) -> str:
    if not pa.types.is_temporal(kind):
        return "numbers"
    if not pa.types.is_timestamp(kind):
        return "durations"
    return "times with a zone" if kind.tz else "times with no zone"


def _is_finer(kind: pa.DataType, other: pa.DataType) -> bool:
    units = ("s", "ms", "us", "ns")
    return pa.types.is_timestamp(kind) and units.index(kind.unit) > units.index(other.unit)
