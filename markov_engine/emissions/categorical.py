"""States that emit symbols."""

from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Any

import numpy as np

from markov_engine.arrays import Codes, Indices, Matrix, Vector
from markov_engine.chain.counts import GramCounts, count_grams
from markov_engine.emissions.emission import Emission, Guess, Shape
from markov_engine.emissions.symbol_starts import start_from_bigrams
from markov_engine.errors import InputError
from markov_engine.hmm.evidence import Evidence, Likelihoods
from markov_engine.io.model_file import Fields
from markov_engine.probabilities import (
    Slope,
    choices,
    distributions,
    from_logits,
    log_prior,
    logits,
    normalize_rows,
    reestimated,
    slope_of,
)
from markov_engine.sequences import Sequences
from markov_engine.symbols import Symbol, positions, same, sorted_union, vocabulary

MAX_PROBABILITIES = 500_000_000


class Categorical(Emission):
    """A distribution over symbols for each state.

    probabilities: (K, V), rows sum to 1. symbols: V strings or integers; by default 0, 1, ...
    """

    name = "categorical"

    def __init__(self, probabilities: Any, symbols: Any = None) -> None:
        self._probabilities = distributions("emission probabilities", probabilities, 2)
        self.vocabulary = vocabulary(symbols, self._probabilities.shape[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Categorical, (self.probabilities, self.vocabulary)

    def __repr__(self) -> str:
        return f"<Categorical: {self.states} states, {len(self.vocabulary):,} symbols>"

    @property
    def probabilities(self) -> Matrix:
        return self._probabilities

    @cached_property
    def normalized_probabilities(self) -> Matrix:
        return normalize_rows(self.probabilities)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(self.vocabulary.to_pylist())

    @property
    def states(self) -> int:
        return len(self.probabilities)

    @property
    def free_parameters(self) -> int:
        return int(np.count_nonzero(self.probabilities)) - self.states

    @property
    def novel_probability(self) -> float:
        """What every state gives a symbol that training never saw: half the least known one's."""
        return float(self.probabilities.min()) / 2

    @cached_property
    def _by_code(self) -> Matrix:
        """(V + 2, K): a row for each symbol, then for a null and for a novel symbol."""
        null, novel = np.ones(self.states), np.full(self.states, self.novel_probability)
        return np.vstack([self.normalized_probabilities.T, null, novel])

    @cached_property
    def table(self) -> Likelihoods:
        """The likelihoods of events coded by `Sequences.codes_in(vocabulary)`."""
        return Likelihoods(probabilities=self._by_code)

    def _codes_of(self, data: Sequences) -> Any:
        return positions(data.symbols, self.vocabulary, len(self.vocabulary) + 1)

    def evidence(self, data: Sequences) -> Evidence:
        # Arranging the table to suit the data's codes is cheaper than recoding every event.
        table = (
            self.table
            if same(data.symbols, self.vocabulary)
            else Likelihoods(probabilities=self._by_code[self._codes_of(data)])
        )
        return Evidence(table, data.values, data.offsets)

    def expect(self, data: Sequences) -> tuple[Evidence, Callable[[Matrix], Matrix]]:
        return self.evidence(data), partial(self._counts, data)

    def _counts(self, data: Sequences, occupancy: Matrix) -> Matrix:
        """Return (K, V) how often each state is expected to have emitted each symbol."""
        if same(data.symbols, self.vocabulary):
            return occupancy[: len(data.symbols)].T
        counts = np.zeros_like(self._by_code)
        counts[self._codes_of(data)] = occupancy[: len(data.symbols) + 1]
        return counts[:-2].T

    def updated(
        self, statistics: Matrix, pseudo_count: float, fixed: Collection[str] = ()
    ) -> Categorical:
        return Categorical(
            reestimated(self.probabilities, statistics, pseudo_count), self.vocabulary
        )

    def log_prior(self, pseudo_count: float) -> float:
        return log_prior(self.probabilities, pseudo_count)

    @classmethod
    def survey(cls, data: Sequences) -> GramCounts:
        return count_grams(data, order=1, threads=1)

    @classmethod
    def guess(
        cls, survey: GramCounts, shape: Shape, attempt: int, random: np.random.Generator
    ) -> Guess:
        states = shape.states
        if states * len(survey.symbols) > MAX_PROBABILITIES:
            raise InputError(
                f"{states:,} states by {len(survey.symbols):,} symbols is past the limit of "
                f"{MAX_PROBABILITIES:,} emission probabilities; is that the column of events?"
            )
        start, transitions, probabilities = start_from_bigrams(survey, states, attempt, random)
        if shape.ordered:  # The order of the states tells them apart, so they can start alike.
            alike = survey.unigrams * random.lognormal(0, 0.2 * (attempt % 4), probabilities.shape)
            probabilities = alike / alike.sum(axis=1, keepdims=True)
        return Guess(start, transitions, cls(probabilities, survey.symbols))

    def covering(self, survey: GramCounts) -> Categorical:
        """Give each symbol that is new to this emission its overall frequency, in every state."""
        new = positions(survey.symbols, self.vocabulary, -1)[:-1] < 0
        if not new.any():
            return self
        symbols = sorted_union([self.vocabulary, survey.symbols])
        wider = np.zeros((self.states, len(symbols)))
        wider[:, positions(survey.symbols, symbols, 0)[:-1]] = survey.unigrams / survey.events
        wider[:, positions(self.vocabulary, symbols, 0)[:-1]] = self.probabilities
        return Categorical(wider / wider.sum(axis=1, keepdims=True), symbols)

    def canonical_order(self, occupancy: Vector) -> Indices:
        """Return the states from the most to the least visited, then by their likeliest symbol."""
        shares = np.round(occupancy / occupancy.sum(), 9)
        likeliest = np.round(self.probabilities, 9).argmax(axis=1)
        return np.lexsort((likeliest, -shares))

    def reordered(self, order: Indices) -> Categorical:
        return Categorical(self.probabilities[order], self.vocabulary)

    def draw(self, states: Codes, random: np.random.Generator) -> Codes:
        return choices(self.probabilities, states, random)

    def parameters(self) -> Vector:
        return logits(self.probabilities)

    def with_parameters(self, parameters: Vector) -> Categorical:
        return Categorical(from_logits(self.probabilities, parameters), self.vocabulary)

    def slope(self, statistics: Matrix, pseudo_count: float) -> Slope:
        return slope_of(self.probabilities, statistics, pseudo_count)

    def to_fields(self) -> Fields:
        return {"symbols": list(self.symbols), "probabilities": self.probabilities}

    @classmethod
    def from_fields(cls, fields: Fields) -> Categorical:
        return cls(fields["probabilities"], fields["symbols"])
