"""`MarkovChain`: counts with an estimator, or a given matrix."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Codes, Indices, Mask, Matrix, Vector, frozen
from markov_engine.chain import filling, forecasting, scoring
from markov_engine.chain.automaton import Automaton, build_automaton
from markov_engine.chain.counts import MAX_ORDER, GramCounts, checked_counts
from markov_engine.chain.given import GivenMatrix
from markov_engine.chain.levels import build_absorbing_level, levels_of
from markov_engine.chain.smoothing import ESTIMATORS
from markov_engine.chain.tuning import choice_counts, slope_of_choices, tuned
from markov_engine.columns import Columns
from markov_engine.errors import InputError, unknown, whole_number
from markov_engine.generative import Filling, Forecast, Generative, selection_from
from markov_engine.io.model_file import Fields
from markov_engine.probabilities import Slope
from markov_engine.sequences import Sequences
from markov_engine.symbols import Symbol

MAX_DENSE_SYMBOLS = 10_000
_ORDER_TEST_LEVEL = 0.001


@dataclass(frozen=True)
class ChainOptions:
    """How counts become a chain."""

    order: int = 1
    smoothing: str = "witten-bell"
    end: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", whole_number("order", self.order, 0, MAX_ORDER))
        object.__setattr__(self, "end", bool(self.end))
        if self.smoothing not in ESTIMATORS:
            raise InputError(unknown("smoothing method", self.smoothing, ESTIMATORS))

    def __str__(self) -> str:
        return f"order {self.order}, smoothing {self.smoothing}, {'with' if self.end else 'no'} END"

    def chain(self, counts: GramCounts | None) -> MarkovChain:
        if counts is None or not len(counts.symbols):
            raise InputError("there are no events to fit to")
        if counts.order < self.order:
            raise InputError(f"counts of order {counts.order} can't give order {self.order}")
        return MarkovChain(counts.canonical(), self)


@dataclass(frozen=True, eq=False, repr=False)
class MarkovChain(Generative):
    """A chain in which each event depends on the `order` events before it."""

    kind: ClassVar[str] = "chain"
    _source: GramCounts | GivenMatrix
    options: ChainOptions
    selection: pa.Table | None = None
    tuning: Vector | None = None  # what gradient steps made of the estimates

    @classmethod
    def from_matrix(cls, transitions: Any, start: Any = None, symbols: Any = None) -> MarkovChain:
        """Make a first-order chain from lists, an array or a scipy sparse matrix, used as given.

        `start` defaults to uniform, and `symbols` to 0, 1, ...
        """
        return cls(GivenMatrix.checked(transitions, start, symbols), ChainOptions(1, "none"))

    @property
    def order(self) -> int:
        return self.options.order

    @property
    def smoothing(self) -> str:
        return self.options.smoothing

    @property
    def end(self) -> bool:
        return self.options.end

    @property
    def counts(self) -> GramCounts | None:
        """What it was fitted from; None for a given matrix."""
        return self._source if isinstance(self._source, GramCounts) else None

    @property
    def given_matrix(self) -> Any:
        """The scipy sparse array that it was made from; None if it was fitted."""
        return self._source.transitions if isinstance(self._source, GivenMatrix) else None

    @property
    def columns(self) -> Columns | None:  # type: ignore[override]
        return None if self.counts is None else self.counts.columns

    @property
    def vocabulary(self) -> pa.Array:
        return self._source.symbols

    @cached_property
    def automaton(self) -> Automaton:
        if isinstance(self._source, GivenMatrix):
            return self._source.automaton()
        levels, symbols = levels_of(self._source, self.order, self.end), len(self.vocabulary)
        estimator = ESTIMATORS[self.smoothing]
        estimates = estimator(levels, symbols + 1)
        if self.tuning is not None:
            estimates = tuned(levels, estimates, self.tuning)
        if not self._absorptions.any():
            return build_automaton(symbols, levels, estimates)
        level = build_absorbing_level(self._absorptions)
        absorbing = level, estimator([levels[0], level], symbols + 1)[1]
        return build_automaton(symbols, levels, estimates, absorbing)

    @cached_property
    def _absorptions(self) -> Vector:
        """(V,) the ends of sequences that count as self-transitions, since there is no END."""
        if self.counts is None or self.end or not self.order:
            return np.zeros(len(self.vocabulary))
        return self.counts.absorptions

    @cached_property
    def _is_tunable(self) -> Mask:
        """By arc and then by state: all but the absorbing ones, which come last in each."""
        absorbing_count = np.count_nonzero(self._absorptions)
        sizes = len(self.automaton.keys), len(self.automaton.shorter)
        return np.concatenate([np.arange(size) < size - absorbing_count for size in sizes])

    @property
    def novel_probability(self) -> float:
        """What a symbol that training never saw is given: half a bound below all known ones."""
        return float(np.exp(self.automaton.log_novel))

    @cached_property
    def start(self) -> Vector:
        """(V,) the first symbol's distribution. With END, the rest is the empty sequence's."""
        if isinstance(self._source, GivenMatrix):
            return self._source.start
        return frozen(self.probabilities([]))

    @cached_property
    def transitions(self) -> Matrix:
        """(V, V) the first-order estimate, dense. With END, the rest of each row is END's."""
        count = len(self.vocabulary)
        if count > MAX_DENSE_SYMBOLS:
            raise InputError(
                f"a dense matrix of {count:,} symbols is past the limit of {MAX_DENSE_SYMBOLS:,}; "
                "use probabilities(context) or counts, which are sparse"
            )
        if isinstance(self._source, GivenMatrix):
            return frozen(self._source.transitions.toarray())
        if self.order > 1:
            return MarkovChain(self._source, replace(self.options, order=1)).transitions
        rows = scoring.distributions_in(self.automaton, self.automaton.targets[:count])
        return frozen(rows[:, :count])

    def probabilities(self, context: Iterable[Symbol | None]) -> Vector:
        """Return (V,) the next symbol's distribution, given a sequence's events so far.

        With END, what is missing from 1 is `end_probability(context)`.
        """
        return self._next(context)[: len(self.vocabulary)]

    def end_probability(self, context: Iterable[Symbol | None]) -> float:
        """Return the probability that a sequence stops after these events; 0 without END."""
        return float(self._next(context)[-1]) if self.end else 0.0

    def __repr__(self) -> str:
        return f"<MarkovChain: {len(self.vocabulary):,} symbols, {self.options}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return MarkovChain, (self._source, self.options, self.selection, self.tuning)

    @property
    def stops(self) -> bool:
        return self.end

    def _next(self, context: Iterable[Symbol | None]) -> Vector:
        if isinstance(context, str):
            raise InputError(f"a context is a list of symbols, such as [{context!r}]")
        events = self.own([context]).codes_in(self.vocabulary)
        return scoring.next_probabilities(self.automaton, events)

    def _score_batch(self, data: Sequences) -> Vector:
        return scoring.log_likelihoods(self.automaton, *self._coded(data))

    @property
    def free_parameters(self) -> int:
        """One less than the tokens, for each context seen that no longer one extends."""
        automaton = self.automaton
        longest = len(automaton.shorter) - len(np.unique(automaton.shorter[1:]))
        longest -= int(np.count_nonzero(self._absorptions))
        return longest * (automaton.symbols + automaton.end - 1)

    def compute_deviance_threshold(self, added_parameter_count: int, event_count: float) -> float:
        """A likelihood-ratio test, and at least AIC's penalty, since sparse counts inflate it."""
        from scipy.special import chdtri  # slow to import, and most commands don't need it

        return max(
            float(chdtri(added_parameter_count, _ORDER_TEST_LEVEL)), 2 * added_parameter_count
        )

    def known_scores(self, data: Sequences, ended: bool = True) -> Vector:
        automaton = self.automaton._replace(log_novel=0.0, end=self.end and ended)
        return scoring.log_likelihoods(automaton, *self._coded(data))

    def one_step_forecasts(self, data: Sequences, top: int) -> Forecast:
        return forecasting.forecast(self.automaton, *self._coded(data), 1, top, every=True)

    def _predict_batch(self, data: Sequences, steps: int, top: int, level: float) -> Any:
        found = forecasting.forecast(self.automaton, *self._coded(data), steps, top, every=False)
        return found.columns(self.vocabulary)

    def _fill(self, data: Sequences, wanted: Mask, ended: bool) -> Filling:
        automaton = self.automaton._replace(log_novel=0.0)
        codes, chances = filling.fill(automaton, *self._coded(data), ended)
        failed = data.count(wanted & (codes == automaton.symbols)) > 0
        return Filling(self._with_codes(data, wanted, codes), chances, ~failed)

    def draw(
        self, count: int, length: int, prefix: Sequences, random: np.random.Generator
    ) -> Sequences:
        codes = prefix.codes_in(self.vocabulary)
        return self._drawn(*forecasting.draw(self.automaton, codes, count, length, random))

    def parameters(self) -> Vector:
        return np.zeros(self._is_tunable.sum()) if self.tuning is None else self.tuning

    def with_parameters(self, parameters: Vector) -> MarkovChain:
        return replace(self, tuning=parameters)

    def expected_counts(self, data: Sequences, threads: int | None = None) -> Vector:
        return choice_counts(self.automaton, *self._coded(data), data.weights)

    def slope(self, counts: Vector) -> Slope:
        slope = slope_of_choices(self.automaton, counts)
        return Slope(slope.gradient[self._is_tunable], slope.information[self._is_tunable])

    def _coded(self, data: Sequences) -> tuple[Codes, Indices]:
        return data.codes_in(self.vocabulary), data.offsets

    def to_fields(self) -> Fields:
        fields: Fields = {**vars(self.options), "symbols": self.vocabulary.to_pylist()}
        fields |= self._selection_field() | ({} if self.tuning is None else {"tuning": self.tuning})
        if isinstance(self._source, GramCounts):
            return fields | {"windows": self._source.windows, "counts": self._source.counts}
        entries = self._source.transitions.tocoo()
        pairs = np.column_stack([entries.row, entries.col]).astype(np.int32)
        return fields | {"start": self._source.start, "pairs": pairs, "entries": entries.data}

    @classmethod
    def from_fields(cls, fields: Fields, columns: Columns | None) -> MarkovChain:
        if "windows" in fields:
            counts = checked_counts(fields["symbols"], fields["windows"], fields["counts"], columns)
            options = ChainOptions(fields["order"], fields["smoothing"], fields["end"])
            return replace(
                options.chain(counts), selection=selection_from(fields), tuning=fields.get("tuning")
            )
        from scipy.sparse import coo_array  # slow to import, and most commands don't need it

        entries, shape = (
            (fields["entries"], tuple(fields["pairs"].T)),
            fields["start"].shape * 2,
        )
        return cls.from_matrix(coo_array(entries, shape), fields["start"], fields["symbols"])
