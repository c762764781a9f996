"""Hiding the variables in log lines.

A mask is the digit 0, which nothing else in a masked line can be. `masked` sees every line, so it
is one quick pass; `tidied` sees only the distinct results, and can afford patterns.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from markov_engine.arrays import Indices, frozen, text_buffers
from markov_engine.compiled import inlined, lean_kernel

MASK = "0"
MOST_BYTES = 1000  # of a masked line; the rest plays no part in its template
NAMES_IN_DATES = "Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"

_WORD, _DIGIT, _BLANK, _BREAK = 1, 2, 4, 8
_KINDS = np.zeros(256, np.uint8)
_KINDS[[*range(ord("a"), ord("z") + 1), *range(ord("A"), ord("Z") + 1), *b"_.-/\\+%~"]] = _WORD
_KINDS[list(b"0123456789")] = _WORD | _DIGIT
_KINDS[[*range(ord(" ") + 1), 0x7F]] = _BLANK
_KINDS[ord("\n")] = _BREAK
_MASK_BYTE, _SPACE, _SLASH, _QUOTE, _FIVE, _NINE = (MASK + ' /"59').encode()
_CLIENT_FAILED, _SERVER_FAILED = tuple(b"bad"), tuple(b"err")

_VARIABLES = (
    r"\b[a-z]+:0[^\s,;)\]\"']*",  # a URL, whose path is already masked
    r"[\w.+-]+@[\w.-]*(?:0|\.[a-z]+)",
    r"\b(?:[a-z][a-z-]*\.){2,}[a-z]+\b|\b[a-z][a-z-]*\.(?:com|org|net|edu|gov|io|local)\b",
    r"\b(?:[a-f]{8,}|[A-F]{8,})\b",
    r"(?i)(?:\b[a-f]{1,4}::?)+0|0(?:::?[a-f]{1,4}\b)+",  # the letters of a MAC or IPv6 address
    rf"\b(?:(?:{NAMES_IN_DATES}),? )+0|0 (?:{NAMES_IN_DATES}|UTC|GMT|[A-Z][SD]T|[AP]M)\b",
    r"0 (?:[KMGT]i?B|kB|B|[mun]?s|secs?|min)\b",
    r"0(?:[ ,:;@#]+0)+",
)


def masked(lines: pa.Array) -> pa.DictionaryArray:
    """Return each text's first line, with paths and words that hold a digit masked."""
    text, bounds = text_buffers(lines)
    out, ends = np.empty(bounds[-1] - bounds[0] + 1, np.uint8), np.zeros(len(bounds), np.int64)
    _mask(text, bounds, frozen(_KINDS), out, ends)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(out)]
    found = pc.dictionary_encode(pa.Array.from_buffers(pa.large_string(), len(lines), buffers))
    return pa.DictionaryArray.from_arrays(found.indices, found.dictionary.cast(pa.string()))


def tidied(messages: pa.Array) -> pa.Array:
    """Mask addresses, dates and units too, and make one mask of several in a row."""
    for pattern in _VARIABLES:
        messages = pc.replace_substring_regex(messages, pattern, MASK)
    return messages


@inlined
def _is_http_failure(out: NDArray[np.uint8], word: np.uint64) -> bool:
    """Tell whether 4xx or 5xx stands where an access log has its status: after a quoted request."""
    at = np.int64(word)
    quoted = out[at - 1] == _SPACE and out[at - 2] == _QUOTE and out[at - 3] == _MASK_BYTE
    digits = _MASK_BYTE <= out[at + 1] <= _NINE and _MASK_BYTE <= out[at + 2] <= _NINE
    return bool(quoted and digits and _FIVE - 1 <= out[at] <= _FIVE)


@lean_kernel
def _mask(
    text: NDArray[np.uint8],
    bounds: Indices,
    kinds: NDArray[np.uint8],
    out: NDArray[np.uint8],
    ends: Indices,
) -> None:
    one, size = np.uint64(1), np.uint64(0)  # unsigned indices need no test for wrapping
    for line in range(len(bounds) - 1):
        at, end, first = np.uint64(bounds[line]), np.uint64(bounds[line + 1]), size
        # A character of several bytes is never cut: its later bytes are 10xxxxxx.
        while at < end and (size - first < MOST_BYTES or text[at] >> 6 == 2):
            kind = kinds[text[at]]
            if kind & _WORD:
                word, seen = size, kind
                while at < end and kinds[text[at]] & _WORD:
                    out[size], seen = text[at], seen | kinds[text[at]]
                    at, size = at + one, size + one
                path = out[word] == _SLASH and size - word > one
                if size - word == 3 and word - first > 8 and _is_http_failure(out, word):
                    name = _SERVER_FAILED if out[word] == _FIVE else _CLIENT_FAILED
                    out[word], out[word + one], out[word + one + one] = name
                elif seen & _DIGIT or path or size - word > MOST_BYTES:
                    out[word], size = _MASK_BYTE, word + one
                continue
            if kind & _BREAK and size > first:
                break
            if not kind:
                out[size], size = text[at], size + one
            elif size > first and out[size - one] != _SPACE:
                out[size], size = _SPACE, size + one
            at += one
        if size > first and out[size - one] == _SPACE:
            size -= one
        ends[line + 1] = size
