"""Equivalent spellings of a symbol, key or label.

Outer whitespace and the encoding of accents never matter, so they are normalized value by value.
A zero fraction, as in `1.0`, can be dropped only from a whole column of integers: elsewhere it may
be a version number. A string array that needs no change is returned as it is, without a copy.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_SPACE, _POINT, _ZERO = b" .0"
_FIRST_NON_ASCII_BYTE = 0x80
_FIRST_COMBINING_BYTE = 0xCC  # Code points below U+0300 are unchanged by NFC.
_INTEGER = r"^-?\d+(\.0)?$"
_KEY_FIELD = r"(?:[^,\\]|\\.)*,"  # in a composite key, as `symbols.joined` escapes it
_PROBE_LENGTH = 16


def normalize_text(values: pa.Array) -> pa.Array:
    """Return strings in NFC and without outer whitespace. An all-whitespace string is kept."""
    if not _may_need_normalization(values):
        return values
    trimmed = pc.utf8_trim_whitespace(values)
    normalized = compose_accents(pc.if_else(pc.equal(trimmed, ""), values, trimmed))
    return values if normalized.equals(values) else normalized


def compose_accents(values: pa.Array) -> pa.Array:
    """Return strings in Unicode normalization form NFC."""
    content, _ = _get_buffers(values)
    if content.max(initial=0) < _FIRST_COMBINING_BYTE:
        return values
    return pc.utf8_normalize(values, "NFC")


def is_integer_column(values: pa.Array) -> bool:
    """Return whether every string is an integer, written as `1` or `1.0`. Other types pass."""
    if len(values) > _PROBE_LENGTH and not is_integer_column(values[:_PROBE_LENGTH]):
        return False
    if pa.types.is_dictionary(values.type):
        return is_integer_column(values.dictionary.take(pc.unique(values.indices)))
    if not pa.types.is_string(values.type):
        return True
    non_digits = values.filter(pc.invert(pc.ascii_is_decimal(values)))
    return not pc.match_substring_regex(non_digits, _INTEGER).false_count


def strip_zero_fractions(values: pa.Array, field_index: int | None = None) -> pa.Array:
    """Return strings with `1.0` as `1`; with `field_index`, in that field of composite keys."""
    if pa.types.is_dictionary(values.type):
        dictionary = strip_zero_fractions(values.dictionary, field_index)
        return pa.DictionaryArray.from_arrays(values.indices, dictionary, safe=False)
    if not _may_have_zero_fraction(values):
        return values
    if field_index is not None:
        pattern = rf"(?s)^((?:{_KEY_FIELD}){{{field_index}}}-?\d+)\.0(,|$)"
        return pc.replace_substring_regex(values, pattern, r"\1\2")
    if not pc.ends_with(values, ".0").true_count:
        return values
    return pc.replace_substring_regex(values, r"^(-?\d+)\.0$", r"\1")


def normalize_integer_column(values: pa.Array) -> pa.Array:
    """Return a whole column without zero fractions, if all of its values are integers."""
    stripped = strip_zero_fractions(values)
    return stripped if stripped is not values and is_integer_column(values) else values


def make_partition_keys(keys: pa.Array) -> pa.Array:
    """Return values to hash, which are equal for keys that may prove to be one key."""
    return pc.replace_substring(keys, ".0", "") if _may_have_zero_fraction(keys) else keys


def has_variant_spellings(values: pa.Array) -> bool:
    """Return whether any string has outer whitespace, decomposed accents or a zero fraction."""
    if not pa.types.is_string(values.type):
        return False
    return strip_zero_fractions(normalize_text(values)) is not values


def find_equivalent_spellings(symbols: pa.Array, vocabulary: pa.Array) -> pa.Array:
    """Return the index in `vocabulary` of an equivalent spelling of each string, or null.

    The result for one symbol doesn't depend on the others, so it is the same in any batch. `1.0`
    matches `1` only in a vocabulary of integers. `1` matches `1.0` in any, because a reader drops
    the fraction from an input that happens to hold only the versions `1.0` and `2.0`.
    """
    symbols = normalize_text(symbols)
    vocabulary = normalize_text(vocabulary)
    if is_integer_column(vocabulary):
        symbols = strip_zero_fractions(symbols)
    return pc.coalesce(
        pc.index_in(symbols, vocabulary), pc.index_in(symbols, strip_zero_fractions(vocabulary))
    )


def _may_need_normalization(values: pa.Array) -> bool:
    content, offsets = _get_buffers(values)
    if content.max(initial=0) >= _FIRST_NON_ASCII_BYTE:
        return True
    if content.min(initial=_SPACE + 1) > _SPACE:
        return False
    boundaries = offsets.astype(np.intp) - offsets[0]
    first_bytes = content.take(boundaries, mode="clip")
    last_bytes = content.take(boundaries - 1, mode="clip")
    return bool(np.minimum(first_bytes, last_bytes).min() <= _SPACE)


def _may_have_zero_fraction(values: pa.Array) -> bool:
    if not pa.types.is_string(values.type):
        return False
    content, _ = _get_buffers(values)
    is_point = content[:-1] == _POINT
    return bool(is_point.any() and (is_point & (content[1:] == _ZERO)).any())


def _get_buffers(values: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.integer]]:
    """Return the bytes of just these strings, and their offsets in the underlying buffer.

    Unlike `text_buffers`, this makes no cast, which would cost more than the checks themselves.
    """
    if not len(values):
        return np.empty(0, np.uint8), np.zeros(1, np.int32)
    _, offset_buffer, buffer = values.buffers()
    offset_type: type[np.integer] = np.int32 if pa.types.is_string(values.type) else np.int64
    offsets = np.frombuffer(offset_buffer, offset_type, values.offset + len(values) + 1)
    offsets = offsets[values.offset :]
    return np.frombuffer(buffer or b"", np.uint8)[offsets[0] : offsets[-1]], offsets
