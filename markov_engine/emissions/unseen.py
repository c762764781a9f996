"""Categorical states that judge a symbol they never saw by the rare ones that look like it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Indices, Matrix, Vector
from markov_engine.emissions.categorical import Categorical
from markov_engine.errors import InputError
from markov_engine.hmm.evidence import Evidence, Likelihoods
from markov_engine.io.model_file import Fields
from markov_engine.probabilities import numbers, reestimated
from markov_engine.sequences import Sequences

_RARE = 10 + 1e-9  # times the least count; expected counts are whole only to rounding
_LONGEST_ENDING = 4
_MARKS = (r"^\p{Lu}", r"\p{Ll}", r"\d", r"[^\pL\d]")


def _forms(symbols: pa.Array) -> Iterator[pa.Array]:
    """Yield ever finer descriptions: none; the kinds of letter; those with longer endings."""
    text = symbols.cast(pa.string())
    yield pa.repeat("", len(text))
    marks = (
        pc.match_substring_regex(text, mark).cast(pa.int8()).cast(pa.string()) for mark in _MARKS
    )
    yield (kinds := pc.binary_join_element_wise(*marks, ""))
    for length in range(1, _LONGEST_ENDING + 1):
        ending = pc.utf8_slice_codeunits(pc.utf8_lower(text), -length)
        yield pc.binary_join_element_wise(kinds, ending, str(length))


class OpenCategorical(Categorical):
    """A `Categorical` that keeps its counts, (K, V), to estimate from."""

    name = "categorical-with-counts"

    def __init__(self, probabilities: Any, symbols: Any, counts: Any) -> None:
        super().__init__(probabilities, symbols)
        self.counts = numbers("counts", counts, 2)
        if self.counts.shape != self.probabilities.shape or not self.counts.min() >= 0:
            raise InputError("counts must be at least 0, and as many as the probabilities")
        totals = self.counts.sum(axis=0)
        self._once = totals[totals > 0].min()
        rare = np.flatnonzero((totals > 0) & (totals <= _RARE * self._once))
        shares, self._levels = (self.counts[:, rare] / totals[rare]).T, []
        for forms in map(pc.dictionary_encode, _forms(self.vocabulary.take(rare))):
            sums = np.zeros((len(forms.dictionary) + 1, self.states))
            np.add.at(sums, forms.indices.to_numpy(), shares)
            self._levels.append((forms.dictionary, sums))

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenCategorical, (self.probabilities, self.vocabulary, self.counts)

    def unseen(self, symbols: pa.Array) -> Matrix:
        """Return (n, K) the likelihoods of symbols as if each had been seen once.

        That once is shared among the states by `_estimate_state_fractions`.
        """
        shares = self._estimate_state_fractions(symbols)
        return shares * self._once / (self.counts.sum(axis=1) + self._once)

    def estimate_uncounted(self, frequencies: Vector, pseudo_count: float) -> OpenCategorical:
        """Return the emission in which each symbol with no count is treated as an unseen one.

        frequencies: (V,) the symbols' relative frequencies among all events, counted or not.
        """
        expected = self._estimate_state_fractions(self.vocabulary).T * frequencies
        counts = np.where(self.counts.any(axis=0), self.counts, expected * self.counts.sum())
        probabilities = reestimated(self.probabilities, counts, pseudo_count)
        return OpenCategorical(probabilities, self.vocabulary, self.counts)

    def _estimate_state_fractions(self, symbols: pa.Array) -> Matrix:
        """Return (n, K) the distribution of states among the rare symbols of each symbol's form.

        It uses Witten-Bell interpolation from the coarsest form to the finest.
        """
        shares = np.full((len(symbols), self.states), 1 / self.states)
        for forms, (known, sums) in zip(_forms(symbols), self._levels, strict=True):
            own = sums[pc.fill_null(pc.index_in(forms, known), -1).to_numpy()]
            kinds = np.maximum(np.count_nonzero(own, axis=1, keepdims=True), 1)
            shares = (own + kinds * shares) / (own.sum(axis=1, keepdims=True) + kinds)
        return shares

    def evidence(self, data: Sequences) -> Evidence:
        codes = self._codes_of(data)
        table, novel = self._by_code[codes], np.flatnonzero(codes > len(self.vocabulary))
        if len(novel):
            table[novel] = self.unseen(data.symbols.take(novel))
        return Evidence(Likelihoods(probabilities=table), data.values, data.offsets)

    def reordered(self, order: Indices) -> OpenCategorical:
        return OpenCategorical(self.probabilities[order], self.vocabulary, self.counts[order])

    def to_fields(self) -> Fields:
        return super().to_fields() | {"counts": self.counts}

    @classmethod
    def from_fields(cls, fields: Fields) -> OpenCategorical:
        return cls(fields["probabilities"], fields["symbols"], fields["counts"])
