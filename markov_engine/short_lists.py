"""`Sequences` from a few events, for which Arrow's calls would cost more than the model."""

from contextlib import suppress
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Codes, Matrix, frozen
from markov_engine.readings import MAX_SIZE
from markov_engine.sequences import Sequences
from markov_engine.symbols import as_names

_MOST_SEQUENCES, _MOST_SYMBOLS, _MOST_EVENTS = 16, 64, 1000
_KEYS = [pa.array(np.arange(count)) for count in range(_MOST_SEQUENCES + 1)]
_WEIGHTS = [frozen(np.ones(count)) for count in range(_MOST_SEQUENCES + 1)]
_ROW_TYPES = {list, tuple, np.ndarray}
_EXACT_TYPES = {str, int, type(None)}  # True and 1.0 would pass for 1


class ShortLists:
    def __init__(self, vocabulary: pa.Array, dimensions: int) -> None:
        self._vocabulary, self._dimensions = vocabulary, dimensions

    @cached_property
    def _codes(self) -> dict[Any, int]:
        """The code of None, and of each symbol that normalization leaves unchanged."""
        pairs = zip(
            self._vocabulary.to_pylist(), as_names(self._vocabulary).to_pylist(), strict=True
        )
        codes = {symbol: code for code, (symbol, name) in enumerate(pairs) if symbol == name}
        return codes | {None: len(self._vocabulary)}

    def coded(self, lists: list[Any]) -> Sequences | None:
        """Return None unless these are short lists of known symbols, or of floats."""
        if not 0 < len(lists) <= _MOST_SEQUENCES or not _ROW_TYPES.issuperset(map(type, lists)):
            return None
        with suppress(TypeError, ValueError):  # The usual path explains what is wrong.
            offsets = [0, *accumulate(map(len, lists))]
            if offsets[-1] > _MOST_EVENTS:
                return None
            values = self._rows_of(lists) if self._dimensions else self._codes_of([*chain(*lists)])
            if values is not None:
                rest = {"keys": _KEYS[len(lists)], "weights": _WEIGHTS[len(lists)]}
                return self._made(values, rest | {"offsets": frozen(np.array(offsets, np.int64))})
        return None

    def recoded(self, data: Sequences) -> Sequences:
        """Return a few symbols in the vocabulary's codes, if it has them all."""
        small = len(data.values) <= _MOST_EVENTS and len(data.symbols) <= _MOST_SYMBOLS
        if not small or data.symbols is self._vocabulary:
            return data
        codes = self._codes_of([*data.symbols.to_pylist(), None])
        return data if codes is None else self._made(codes.take(data.values), vars(data))

    def _codes_of(self, events: list[Any]) -> Codes | None:
        if not _EXACT_TYPES.issuperset(map(type, events)):
            return None
        codes = list(map(self._codes.get, events))
        return None if None in codes else np.array(codes, np.int32)

    def _rows_of(self, lists: list[Any]) -> Matrix | None:
        rows = np.concatenate(lists)
        rows = rows[:, None] if rows.ndim == 1 else rows
        suits = rows.dtype == np.float64 and rows.shape[1:] == (self._dimensions,)
        return rows if suits and not (np.abs(rows) > MAX_SIZE).any() else None

    def _made(self, values: Codes | Matrix, rest: dict[str, Any]) -> Sequences:
        # These can't fail the constructor's checks, which take longer than all the rest.
        data = object.__new__(Sequences)
        vars(data).update(rest, values=frozen(values), symbols=self._vocabulary)
        return data
