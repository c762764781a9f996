"""Rewriting an input in the spellings of a model's vocabulary, or of another input's keys."""

import unicodedata
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.sequences import Sequences
from markov_engine.spelling import (
    find_equivalent_spellings,
    has_variant_spellings,
    strip_zero_fractions,
)
from markov_engine.symbols import alike, cast_names, encode

# Accents, and the vowels and final consonants of decomposed Hangul.
_COMBINING_LETTER = r"[\p{M}\x{1160}-\x{11FF}]"


class SpellingMatcher:
    """Input is normalized, but a vocabulary that was stored or given may not be."""

    def __init__(self, vocabulary: pa.Array) -> None:
        self._vocabulary = vocabulary
        self._has_variants = has_variant_spellings(vocabulary)

    def respell(self, data: Sequences) -> Sequences:
        """Return `data` with each novel symbol replaced by an equivalent known one, if any."""
        if data.symbols is self._vocabulary:
            return data
        if self._decomposed_alphabet and _may_hold_letters(data):
            data = self._decompose_letters(data)
        if not (self._has_variants or has_variant_spellings(data.symbols)):
            return data
        symbols, vocabulary = alike([data.symbols, self._vocabulary])
        if not pa.types.is_string(symbols.type):
            return data
        respelled = _respell(symbols, vocabulary, find_equivalent_spellings(symbols, vocabulary))
        return data if respelled.equals(symbols) else data.rename_symbols(respelled)

    @cached_property
    def _decomposed_alphabet(self) -> frozenset[str]:
        """The vocabulary, if it is single letters and some are combining marks; else empty."""
        vocabulary = self._vocabulary
        if (
            pa.types.is_string(vocabulary.type)
            and pc.max(pc.utf8_length(vocabulary)).as_py() == 1
            and pc.match_substring_regex(vocabulary, _COMBINING_LETTER).true_count
        ):
            return frozenset(vocabulary.to_pylist())
        return frozenset()

    def _decompose_letters(self, data: Sequences) -> Sequences:
        """Split each novel composed letter into the known letter and marks that it stands for."""
        alphabet = self._decomposed_alphabet

        def decompose(symbol: str) -> list[str]:
            letters = list(unicodedata.normalize("NFD", symbol))
            is_novel_letter = len(symbol) == 1 and symbol not in alphabet
            return letters if is_novel_letter and alphabet.issuperset(letters) else [symbol]

        expansions: list[list[Any]] = [*map(decompose, data.symbols.to_pylist()), [None]]
        if all(len(letters) == 1 for letters in expansions):
            return data
        events = pa.array(expansions, pa.large_list(pa.string())).take(data.values)
        symbols, values = encode(events.flatten(), cast_names)
        offsets = np.asarray(events.offsets)[data.offsets]
        return replace(data, values=values, offsets=offsets, symbols=symbols)


def respell_keys(keys: pa.Array, known_keys: pa.Array, field_count: int) -> pa.Array:
    """Return string keys as `known_keys` spell them, where they differ only in zero fractions."""
    stripped_keys, stripped_known_keys = (
        reduce(strip_zero_fractions, range(field_count), array) for array in (keys, known_keys)
    )
    return _respell(keys, known_keys, pc.index_in(stripped_keys, stripped_known_keys))


def _respell(values: pa.Array, known_values: pa.Array, equivalent_indices: pa.Array) -> pa.Array:
    indices = pc.coalesce(pc.index_in(values, known_values), equivalent_indices)
    return pc.coalesce(known_values.take(indices), values)


def _may_hold_letters(data: Sequences) -> bool:
    """Events that were rows, or that have labels, must keep their number."""
    is_split_text = data.columns is None or data.columns.split == "letters"
    return is_split_text and data.details is None and pa.types.is_string(data.symbols.type)
