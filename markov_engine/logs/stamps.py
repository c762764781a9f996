"""Finding the timestamp in each line of a log.

Arrow's strptime takes whole cells and has no fractions, so a kernel follows the format here.
"""

import calendar
import re
import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from markov_engine.arrays import Indices, Mask, frozen, text_buffers
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.errors import InputError, quoted

Bytes = NDArray[np.uint8]

# Forms whose day and month could be either way round are left to --time-format.
USUAL_FORMATS = (
    "%Y-%m-%dT%H:%M:%S",
    "%Y/%m/%d %H:%M:%S",
    "%d/%b/%Y:%H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%b %d %Y %H:%M:%S",
    "%d %b %Y %H:%M:%S",
    "%b %d %H:%M:%S",
    "%Y%m%dT%H%M%S",
    "%y%m%d %H%M%S",
    "%s",
)
DAY = 86_400 * 10**6
YEAR = 365 * DAY
# In place of a timestamp's offset in its line:
_NO_TIME, _IMPOSSIBLE_DATE, _LEAP_DAY = -1, -2, -3  # the last is 29 February in an assumed year
_DAYS_IN_MONTH = frozen(np.array([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]))
_REACH, _LINE_START = 120, 4  # bytes into a line
_DIRECTIVES = "YymdHIMSfbBaApzZs%"
_MONTHS = frozen(np.frombuffer(b"janfebmaraprmayjunjulaugsepoctnovdec", np.uint8))
_YEAR, _MONTH, _DAY, _HOUR, _MINUTE, _SECOND, _MICROSECOND, _OFFSET, _ZONED = range(9)
# For each numeric directive: its field, the fewest and most digits, and the least and most value.
_NUMBERS = np.zeros((128, 5), np.int64)
for _letter, _rule in {
    "Y": (_YEAR, 4, 4, 1900, 2999),
    "y": (_YEAR, 2, 2, 0, 99),
    "m": (_MONTH, 1, 2, 1, 12),
    "d": (_DAY, 1, 2, 1, 31),
    "H": (_HOUR, 1, 2, 0, 23),
    "I": (_HOUR, 1, 2, 1, 12),
    "M": (_MINUTE, 1, 2, 0, 59),
    "S": (_SECOND, 1, 2, 0, 60),
}.items():
    _NUMBERS[ord(_letter)] = _rule
_PERCENT, _SPACE, _COLON, _PLUS, _MINUS, _POINT, _COMMA, _ZERO = b"% :+-.,0"
_B, _A, _P, _F, _Z, _S, _T, _Y = b"bapfzsty"
_LOWER = 0x20  # the bit that makes a letter lower case


@dataclass(frozen=True)
class Stamps:
    """One way of writing times."""

    format: str
    zoned: bool = False

    def __post_init__(self) -> None:
        letters = re.findall(r"%(.?)", self.format)
        if not letters or not all(each and each in _DIRECTIVES for each in letters):
            known = " ".join(f"%{each}" for each in _DIRECTIVES)
            raise InputError(f"--time-format {quoted(self.format)} must be made of {known}")

    @classmethod
    def find(cls, lines: pa.Array, given: str | None) -> Stamps | None:
        """Return the given format if any line has it, or else the usual one that the lines have.

        Stack traces may outnumber the records, so a format that begins a tenth of them will do.
        """
        best, merit = None, (0, 0, 0.0)
        for each in USUAL_FORMATS if given is None else (given,):
            _, places, zoned = cls(each)._scan(lines, 0)
            found = np.maximum(places[places != _NO_TIME], 0)
            leading = np.count_nonzero(found <= _LINE_START)
            # Long numbers in a message are more often ids than times.
            mostly = 2 * (leading if each == "%s" else len(found)) > len(lines)
            believed = given is not None or mostly or 10 * leading >= len(lines)
            if len(found) and believed:
                format_merit = len(found), int(np.count_nonzero(places >= 0)), -found.mean()
                if format_merit > merit:
                    best, merit = cls(each, zoned), format_merit
        return best

    @property
    def has_year(self) -> bool:
        return bool(re.search("%[Yys]", self.format))

    def read(self, lines: pa.Array, earliest: int) -> pa.Array:
        """Return each line's time, or null. One with no year is the first from `earliest` on."""
        times, places, _ = self._scan(lines, earliest)
        return pa.array(times, pa.timestamp("us", "UTC" if self.zoned else None), mask=places < 0)

    def find_impossible_dates(self, lines: pa.Array, earliest: int) -> Mask:
        """Return which lines have a timestamp with a date such as 31 February."""
        return self._scan(lines, earliest)[1] < _NO_TIME

    def has_leap_day(self, lines: pa.Array) -> bool:
        """Return whether a line is dated 29 February with no year."""
        return bool((self._scan(lines, 0)[1] == _LEAP_DAY).any())  # 1970 was no leap year.

    def _scan(self, lines: pa.Array, earliest: int) -> tuple[Indices, Indices, bool]:
        times, places = np.zeros(len(lines), np.int64), np.empty(len(lines), np.int64)
        steps = frozen(np.frombuffer(self.format.encode() + b"\0", np.uint8))
        # A fraction may follow the seconds, and a zone the whole, unless the format has its own.
        free = ("%f" not in self.format, "%z" not in self.format)
        fields = np.empty(9, np.int64)
        zoned = _scan(*text_buffers(lines), steps, free, earliest, fields, times, places)
        return times, places, zoned


def get_assumed_start(*, has_leap_day: bool) -> int:
    """Return the earliest time at which a log with no years is taken to begin, in microseconds."""
    now = int(time.time() * 1e6)
    if not has_leap_day:
        return now + DAY - YEAR
    leap_days = (
        calendar.timegm((year, 2, 29, 0, 0, 0)) * 10**6
        for year in range(time.gmtime().tm_year, 0, -1)
        if calendar.isleap(year)
    )
    return next(leap_day for leap_day in leap_days if leap_day <= now + DAY) + DAY - YEAR


@inlined
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@inlined
def _is_letter(byte: int) -> bool:
    return _A <= byte | _LOWER <= _Z


@inlined
def _number(text: Bytes, at: int, end: int) -> tuple[int, int]:
    value = 0
    while at < end and _is_digit(text[at]):
        value, at = 10 * value + np.int64(text[at]) - _ZERO, at + 1  # type: ignore[assignment]
    return value, at


@inlined
def _fraction(text: Bytes, at: int, end: int, fields: Indices) -> int:
    scale = 100_000
    while at < end and _is_digit(text[at]):
        fields[_MICROSECOND] += scale * (np.int64(text[at]) - _ZERO)
        scale, at = scale // 10, at + 1
    return at


@inlined
def _zone(text: Bytes, at: int, end: int, fields: Indices) -> int:
    """Read Z, +01, +0100 or +01:00, and return where it ends; -1 if there is none."""
    if at < end and text[at] == _Z - _LOWER:
        fields[_ZONED] = 1
        return at + 1
    spaced = at < end and text[at] == _SPACE
    at += spaced
    if at >= end or (text[at] != _PLUS and text[at] != _MINUS):
        return -1
    hours, middle = _number(text, at + 1, min(at + 3, end))
    colon = middle < end and text[middle] == _COLON
    minutes, after = _number(text, middle + colon, end)
    digits = after - middle - colon
    if middle != at + 3 or hours > 14 or minutes % 15 or not (digits == 2 or digits + spaced == 0):
        return -1
    fields[_OFFSET], fields[_ZONED] = (60 * hours + minutes) * (1 if text[at] == _PLUS else -1), 1
    return after


@inlined
def _epoch(text: Bytes, at: int, end: int, fields: Indices) -> int:
    seconds, after = _number(text, at, min(at + 10, end))
    if after != at + 10 or not 10**9 <= seconds < 3 * 10**9:
        return -1
    fields[_YEAR], fields[_SECOND] = 1970, seconds
    if after < end and text[after] == _POINT:
        return _fraction(text, after + 1, end, fields)
    last = _fraction(text, after, end, fields)
    return last if (last - after) % 3 == 0 and last - after <= 9 else -1


@inlined
def _word(text: Bytes, at: int, end: int, kind: int, fields: Indices) -> int:
    """Read the name of a month, a day or a zone, or AM or PM."""
    after = at
    while after < end and _is_letter(text[after]):
        after += 1
    if after - at < (3 if kind in (_A, _B) else 1):
        return -1
    if kind == _P:
        fields[_HOUR] = fields[_HOUR] % 12 + 12 * (text[at] | _LOWER == _P)
    if kind != _B:
        return after
    for month in range(12):
        same = 0
        while same < 3 and text[at + same] | _LOWER == _MONTHS[3 * month + same]:
            same += 1
        if same == 3:
            fields[_MONTH] = month + 1
            return after
    return -1


@inlined
def _match(
    text: Bytes, at: int, end: int, steps: Bytes, free: tuple[bool, bool], fields: Indices
) -> bool:
    for field in range(len(fields)):
        fields[field] = field in (_MONTH, _DAY)
    step = 0
    while steps[step] and 0 <= at < end:
        directive = steps[step] == _PERCENT
        byte, step = steps[step + directive], step + 1 + directive
        if not directive or byte == _PERCENT:
            if text[at] != byte and not (byte == _T - _LOWER and text[at] == _SPACE):
                return False
            at += 1
            while byte == _SPACE and at < end and text[at] == _SPACE:
                at += 1
        elif _NUMBERS[byte, 1]:
            # Numbers with nothing between them can only be told apart at their full width.
            packed = steps[step] == _PERCENT or (step > 3 and steps[step - 4] == _PERCENT)
            value, after = _number(text, at, min(at + _NUMBERS[byte, 2], end))
            if after - at < _NUMBERS[byte, 1 + packed]:
                return False
            if not _NUMBERS[byte, 3] <= value <= _NUMBERS[byte, 4]:
                return False
            century = (2000 if value < 69 else 1900) if byte == _Y else 0
            fields[_NUMBERS[byte, 0]], at = value + century, after
            if byte == _S - _LOWER and free[0] and at + 1 < end and _is_digit(text[at + 1]):
                marked = text[at] == _POINT or text[at] == _COMMA
                at = _fraction(text, at + 1, end, fields) if marked else at
        elif byte == _F:
            at = _fraction(text, at, end, fields) if _is_digit(text[at]) else -1
        elif byte == _Z:
            at = _zone(text, at, end, fields)
        elif byte == _S:
            at = _epoch(text, at, end, fields)
        else:
            at = _word(text, at, end, byte | _LOWER, fields)
    if steps[step] or at < 0 or (at < end and _is_digit(text[at])):
        return False
    if free[1]:
        _zone(text, at, end, fields)
    return True


@inlined
def _microseconds(year: int, fields: Indices) -> int:
    # Counting years from March puts the leap day last.
    year, month = year - (fields[_MONTH] <= 2), (fields[_MONTH] + 9) % 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5
    hours = 24 * (days + fields[_DAY] - 719_469) + fields[_HOUR]
    minutes = 60 * hours + fields[_MINUTE] - fields[_OFFSET]
    return (60 * minutes + fields[_SECOND]) * 10**6 + fields[_MICROSECOND]


@lean_kernel
def _scan(
    text: Bytes,
    bounds: Indices,
    steps: Bytes,
    free: tuple[bool, bool],
    earliest: int,
    fields: Indices,
    times: Indices,
    places: Indices,
) -> bool:
    zoned = False
    for line in range(len(times)):
        begin, end = bounds[line], bounds[line + 1]
        places[line] = _NO_TIME
        for at in range(begin, min(end, begin + _REACH)):
            inside = at > begin and (
                _is_digit(text[at - 1]) or (_is_letter(text[at - 1]) and _is_letter(text[at]))
            )
            if not inside and _match(text, at, end, steps, free, fields):
                year = fields[_YEAR] or 1969 + 4 * earliest // (1461 * DAY)
                while not fields[_YEAR] and _microseconds(year, fields) < earliest:
                    year += 1
                times[line], places[line] = _microseconds(year, fields), at - begin
                is_leap_year = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
                if fields[_DAY] > _DAYS_IN_MONTH[fields[_MONTH]]:
                    places[line] = _IMPOSSIBLE_DATE
                elif fields[_MONTH] == 2 and fields[_DAY] == 29 and not is_leap_year:
                    places[line] = _IMPOSSIBLE_DATE if fields[_YEAR] else _LEAP_DAY
                zoned |= fields[_ZONED] > 0
                break
    return zoned
