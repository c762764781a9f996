"""Event times, and durations between them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from markov_engine import dates
from markov_engine.decimals import with_points
from markov_engine.errors import InputError, quoted

Ticks = NDArray[Any]  # int64 or float64

_NANOSECONDS = {
    "w": 7 * 86400 * 10**9,
    "d": 86400 * 10**9,
    "h": 3600 * 10**9,
    "m": 60 * 10**9,
    "min": 60 * 10**9,
    "s": 10**9,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
_NUMBER = r"\d{1,19}(?:\.\d{0,19})?|\.\d{1,19}"
_TERM = re.compile(rf"({_NUMBER})\s*(min|ms|us|ns|[wdhms])\s*")
# Epoch times in seconds stay below 1e11 until the year 5138; finer units pass it in 1973.
_EPOCH_BOUNDS = np.array([1e11, 1e14, 1e17])
_LEAST_EPOCH = 1e8  # 1973, in seconds
_EPOCH_UNITS = ("s", "ms", "us", "ns")
_TEXT_TYPES = (
    pa.int64(),
    pa.float64(),
    *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in ("UTC", None)),
)


@dataclass(frozen=True)
class Duration:
    """A length of time in nanoseconds or, if it has no unit, in a numeric column's own steps."""

    amount: Fraction
    has_unit: bool

    @classmethod
    def parse(cls, name: str, value: str | float | timedelta) -> Duration:
        if isinstance(value, timedelta) and value >= timedelta(0):
            return cls(Fraction(value // timedelta(microseconds=1) * 1000), True)
        text = np.format_float_positional(value) if isinstance(value, float) else str(value).strip()
        if re.fullmatch(_NUMBER, text):
            return cls(Fraction(text), False)
        if not text or _TERM.sub("", text):
            raise InputError(
                f"{name} must be a duration such as 30m, 1h30m, 10s or 500ms, or a plain number "
                f"of steps, not {quoted(value)}"
            )
        terms = (Fraction(count) * _NANOSECONDS[unit] for count, unit in _TERM.findall(text))
        return cls(Fraction(round(sum(terms))), True)

    def __str__(self) -> str:
        if not self.has_unit:
            whole = self.amount.denominator == 1
            return str(self.amount) if whole else np.format_float_positional(float(self.amount))
        if not self.amount:
            return "0s"
        unit = next(unit for unit, size in _NANOSECONDS.items() if self.amount % size == 0)
        return f"{self.amount // _NANOSECONDS[unit]}{unit}"

    def in_ticks(self, times: pa.Array) -> Ticks:
        """Return this duration in the units of `ticks(times)`: one value, or one for each time.

        Beside a duration with a unit, numbers are epoch times, and their size tells their unit.
        """
        if pa.types.is_temporal(times.type):
            if self.amount and not self.has_unit:
                raise InputError(f"the duration {self} needs a unit, such as {self}s or {self}m")
            amounts = [self.amount / _NANOSECONDS[times.type.unit]]
        elif self.has_unit:
            if self.amount and len(times) and are_steps(times):
                raise InputError(
                    f"times such as {times[0]} are too small to be epoch times, so their unit is "
                    f"unknown; instead of {self}, give a plain number in the column's own units"
                )
            amounts = [self.amount / _NANOSECONDS[unit] for unit in _EPOCH_UNITS]
        else:
            amounts = [self.amount]
        floating = pa.types.is_floating(times.type)
        sizes = np.array([float(each) if floating else min(int(each), 2**62) for each in amounts])
        if len(sizes) == 1:
            return sizes
        return sizes[np.searchsorted(_EPOCH_BOUNDS, np.abs(ticks(times)), side="right")]


def as_times(values: pa.Array, form: str | None = None) -> pa.Array:
    """Return a column as timestamps, durations, int64 or float64. What isn't finite is null.

    `form` is an order of day and month, or a format for strptime.
    """
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_times(values.dictionary_decode(), form)
    if dates.is_format(form) and pa.types.is_integer(kind):
        return as_times(values.cast(pa.string()), form)
    if pa.types.is_timestamp(kind):
        return values.view(pa.timestamp(kind.unit, kind.tz and "UTC"))
    if pa.types.is_duration(kind):
        return values
    if pa.types.is_date(kind):
        return values.cast(pa.timestamp("ms"))
    if pa.types.is_integer(kind) or pa.types.is_null(kind):
        return values.cast(pa.int64())
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        values = values.cast(pa.float64())
        return pc.if_else(pc.is_finite(values), values, None)
    if dates.is_text(kind):
        return as_times(_parsed(pc.utf8_trim_whitespace(values.cast(pa.string())), form))
    raise InputError(f"holds {kind}, where timestamps, dates or numbers are needed")


def ticks(times: pa.Array) -> Ticks:
    """Return times from `as_times`, none of them null, as numbers."""
    return (times.view(pa.int64()) if pa.types.is_temporal(times.type) else times).to_numpy()


def are_steps(times: pa.Array) -> bool:
    """Tell whether times are plain numbers, too small to count from the epoch in any unit."""
    return not pa.types.is_temporal(times.type) and np.abs(ticks(times)).max() < _LEAST_EPOCH


def nanoseconds_in_unit(times: pa.Array) -> int:
    """Return the length of the unit that timestamps have, or that most of these numbers suggest."""
    if pa.types.is_temporal(times.type):
        return _NANOSECONDS[times.type.unit]
    usual = np.median(np.abs(ticks(times)[:: len(times) // 1000 + 1]))
    return _NANOSECONDS[_EPOCH_UNITS[np.searchsorted(_EPOCH_BOUNDS, usual, side="right")]]


def microseconds(times: pa.Array) -> NDArray[np.int64]:
    """Return times from `as_times`, none of them null, in one unit. Steps count as seconds."""
    values, unit = ticks(times), nanoseconds_in_unit(times) if len(times) else 1000
    scaled = values // (1000 // unit) if unit < 1000 else values
    scaled = values * (unit // 1000) if unit > 1000 else scaled
    return np.asarray(scaled if scaled.dtype == np.int64 else np.rint(scaled), np.int64)


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        # Arrow words an error for every value that fails, so try a few before all.
        text[:16].cast(kind)
        return text.cast(kind)
    return None


def _read_alike(text: pa.Array) -> pa.Array | None:
    return next((times for kind in _TEXT_TYPES if (times := _cast(text, kind)) is not None), None)


def _parsed(written: pa.Array, form: str | None) -> pa.Array:
    if not dates.is_format(form) and (times := _read_alike(written)) is not None:
        return times
    if (times := _read_alike(text := with_points(dates.in_iso(written, form)))) is not None:
        return times
    written, text = written.drop_null(), text.drop_null()
    good, bad = 0, len(text)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if _read_alike(text[:middle]) is None else (middle, bad)
    if _read_alike(text[good:bad]) is not None:
        raise InputError(
            f"mixes times like {quoted(written[0])} and {quoted(written[good])}; write them all in "
            "one way, all with a time zone or all without"
        )
    if form is not None:
        raise InputError(
            f"holds {quoted(written[good])}, which is no time in the form {quoted(form)}"
        )
    raise InputError(
        f"holds {quoted(written[good])}, which is neither a number nor a time such as "
        "2024-01-31T09:30:00Z; describe it with --time-format, such as '%d %b %Y %H:%M'"
    )
