"""The key of each line of a log: by a pattern, or by the window of time that it falls in."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.errors import InputError, quoted
from markov_engine.io.text_rows import iso_times
from markov_engine.times import Duration, ticks

_GROUP_OR_SKIPPED = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|(\(\?P?<\w+>|\((?!\?))", re.DOTALL
)


def key_regex(pattern: str) -> str:
    """Return a checked RE2 pattern whose one group is the first of `pattern`, or else all of it."""
    groups = iter(["(?P<key>"])
    named = _GROUP_OR_SKIPPED.sub(lambda each: next(groups, "(?:") if each[1] else each[0], pattern)
    regex = f"(?P<key>{pattern})" if next(groups, None) else named
    try:
        pc.match_substring_regex(pa.array([""]), pattern)
        pc.extract_regex(pa.array([""]), regex)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"--key-pattern {quoted(pattern)} is not an RE2 pattern, which has no lookaround or "
            f"backreferences: {error}"
        ) from error
    return regex


def matched_keys(lines: pa.Array, regex: str) -> pa.Array:
    keys = pc.extract_regex(pc.ascii_rtrim(lines, "\r\n"), regex).flatten()[0].cast(pa.string())
    empty = pc.equal(keys, "")
    return pc.if_else(empty, None, keys) if empty.true_count else keys


def window_keys(times: pa.Array, window: str) -> pa.Array:
    """Return where each time's window begins. A log with no times has line numbers for them."""
    size = max(int(Duration.parse("window", window).in_ticks(times[:1])[0]), 1)
    values = ticks(times)
    if not pa.types.is_timestamp(times.type):
        return pa.array((values - 1) // size * size + 1)
    starts, which = np.unique(values // size * size, return_inverse=True)
    stamps = pa.array(starts).view(times.type)
    whole = stamps if size % 10**6 else stamps.cast(pa.timestamp("s", times.type.tz))
    return iso_times(whole).cast(pa.string()).take(which)
