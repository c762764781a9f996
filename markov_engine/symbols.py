"""Vocabularies: Arrow arrays of distinct strings or integers, which events refer to by position.

A null event has the code one past the last symbol.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Codes
from markov_engine.columns import is_list
from markov_engine.errors import InputError, quoted
from markov_engine.spelling import find_equivalent_spellings, has_variant_spellings, normalize_text

Symbol = str | int
_NUMERIC_ADVICE = 'fit an HMM with --emission gaussian (in Python, emission="gaussian")'


def arrow_array(name: str, values: Any) -> pa.Array:
    """Return a caller's values as one Arrow array, NaN as null. Mutable buffers are copied."""
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if isinstance(values, pa.Array):
        return values
    try:
        array = arrow_array(name, pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"{name} must all be of one type: {error}") from error
    return array if isinstance(values, list) else pa.concat_arrays([array])


def as_names(values: pa.Array) -> pa.Array:
    """Return an input's symbols or keys as integers, or as strings in their normal spelling."""
    if pa.types.is_dictionary(values.type):
        return as_names(values.dictionary).take(values.indices)
    names = cast_names(values)
    try:
        return normalize_text(names) if pa.types.is_string(names.type) else names
    except pa.ArrowInvalid as error:
        raise InputError(f"holds text that is not valid UTF-8: {error}") from error


def cast_names(values: pa.Array) -> pa.Array:
    """Return symbols or keys as integers if they are whole numbers, and else as exact strings."""
    if pa.types.is_dictionary(values.type):
        return cast_names(values.dictionary).take(values.indices)
    if values.type == pa.uuid():
        distinct = pc.dictionary_encode(values.storage)
        texts = [str(UUID(bytes=each)) for each in distinct.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(distinct.indices)
    if values.type == pa.uint64():
        return values
    if pa.types.is_integer(values.type):
        return values.cast(pa.int64())
    if pa.types.is_floating(values.type):
        # pandas turns an integer column with gaps into floats and NaN.
        values = pc.if_else(pc.is_nan(values), None, values.cast(pa.float64()))
        exact = pc.and_(pc.equal(values, pc.floor(values)), pc.less(pc.abs(values), 2.0**53))
        if len(inexact := values.filter(pc.invert(exact))):
            raise InputError(
                f"holds real numbers such as {inexact[0]}, where strings or integers are needed; "
                f"for events that are numbers, {_NUMERIC_ADVICE}"
            )
        return values.cast(pa.int64())
    try:
        return values.cast(pa.string())
    except pa.ArrowException as error:
        hint = f"; for events that are numbers, {_NUMERIC_ADVICE}" if is_list(values.type) else ""
        raise InputError(
            f"holds {values.type}, where strings or integers are needed{hint}"
        ) from error


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """Return the names in a key's columns as one: "acme,7", with a backslash before any comma."""
    if len(parts) == 1:
        return parts[0]
    texts = (pc.replace_substring(each.cast(pa.string()), "\\", "\\\\") for each in parts)
    return pc.binary_join_element_wise(
        *(pc.replace_substring(each, ",", "\\,") for each in texts), ","
    )


def as_labels(values: pa.Array) -> pa.Array:
    try:
        return as_names(values)
    except InputError:
        raise InputError(
            f"must hold strings or whole numbers as labels, not {values.type}"
        ) from None


def encode(
    events: pa.Array, convert: Callable[[pa.Array], pa.Array] = as_names
) -> tuple[pa.Array, Codes]:
    """Return the vocabulary of a column of events, and each event's code.

    convert: maps the distinct values to symbols. Values with equal results share a code.
    """
    if not pa.types.is_dictionary(events.type):
        events = pc.dictionary_encode(cast_names(events))
    # A dictionary may itself hold nulls, or one value twice.
    entries = pc.dictionary_encode(convert(events.dictionary))
    symbols, codes = entries.dictionary, events.indices
    if len(symbols) < len(entries):
        codes = entries.indices.take(codes)
    codes = codes if codes.type == pa.int32() else codes.cast(pa.int32())
    return symbols, (pc.fill_null(codes, len(symbols)) if codes.null_count else codes).to_numpy()


def drop_unused_symbols(symbols: pa.Array, codes: Codes) -> tuple[pa.Array, Codes]:
    """Return the symbols that `codes` refer to, in the same order, and the codes into those."""
    is_used = np.zeros(len(symbols) + 1, bool)
    is_used[codes] = True
    is_used[-1] = True  # The null code stays one past the last symbol.
    new_codes = np.cumsum(is_used, dtype=np.int32) - 1
    return symbols.filter(is_used[:-1]), new_codes.take(codes)


def vocabulary(symbols: Any, count: int) -> pa.Array:
    """Return the `count` symbols that a caller names, in their order; 0, 1, ... for None."""
    if symbols is None:
        return pa.array(np.arange(count, dtype=np.int64))
    given = arrow_array("symbols", list(symbols) if isinstance(symbols, str) else symbols)
    try:
        names = cast_names(given)  # A model's fingerprint depends on their exact spelling.
    except InputError as error:
        raise InputError(f"symbols {error}") from None
    if len(names) != count:
        raise InputError(f"there are {len(names)} symbols for {count} columns of probabilities")
    if names.null_count:
        raise InputError("None can't be a symbol: it stands for a missing event")
    tally = pc.value_counts(names)
    if len(repeated := tally.field("values").filter(pc.greater(tally.field("counts"), 1))):
        raise InputError(f"the symbol {quoted(repeated[0])} is given twice")
    return names


def alike(arrays: Sequence[pa.Array]) -> list[pa.Array]:
    """Return symbols or keys in one type. Beside strings, the integer 7 is "7"."""
    kinds = {array.type for array in arrays if len(array)} or {arrays[0].type}
    if kinds == {pa.int64(), pa.uint64()}:
        with suppress(pa.ArrowInvalid):
            return [array.cast(pa.int64()) for array in arrays]
    kind = kinds.pop() if len(kinds) == 1 else pa.string()
    return [array.cast(kind) for array in arrays]


def lookalikes(symbols: pa.Array) -> list[str]:
    """Return some symbols that differ only in outer spaces or in how their accents are encoded."""
    if symbols.type != pa.string():
        return []
    plain = normalize_text(symbols)
    tally = pc.value_counts(plain)
    shared = tally.field("values").filter(pc.greater(tally.field("counts"), 1))
    return list(symbols.filter(pc.is_in(plain, shared[:1])).to_pylist())


def same(symbols: pa.Array, others: pa.Array) -> bool:
    return symbols is others or bool(symbols.equals(others))


def sorted_union(vocabularies: Sequence[pa.Array]) -> pa.Array:
    return pc.unique(pa.concat_arrays(alike(vocabularies))).sort()


def positions(symbols: pa.Array, within: pa.Array, absent: int) -> Codes:
    """Return where each symbol stands in `within`, or `absent`; then the same for a null event.

    A symbol that isn't there exactly matches an equivalent spelling.
    """
    if same(symbols, within):
        return np.arange(len(within) + 1, dtype=np.int32)
    wanted, known = alike([symbols, within])
    indices = pc.index_in(wanted, value_set=known)
    if indices.null_count and (has_variant_spellings(wanted) or has_variant_spellings(known)):
        indices = pc.coalesce(indices, find_equivalent_spellings(wanted, known))
    return np.append(pc.fill_null(indices, absent).to_numpy(), np.int32(len(within)))
