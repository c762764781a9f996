"""Fitting a classifier. All classes share each pass over the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Vector
from markov_engine.chain.counts import GramCounts, count_grams
from markov_engine.chain.model import ChainOptions, MarkovChain
from markov_engine.chain.windows import UNKNOWN
from markov_engine.classify import mmi, naive_bayes
from markov_engine.classify.model import DENSITIES, Classifier, class_codes, has_class, with_classes
from markov_engine.columns import Columns
from markov_engine.emissions.survey import EventSample
from markov_engine.errors import InputError, naming, quoted, unknown, whole_number
from markov_engine.hmm import training
from markov_engine.hmm.options import HMMOptions, Survey
from markov_engine.io.read import as_sequences
from markov_engine.learn import held_out
from markov_engine.learn.held_out import Comparison
from markov_engine.learn.passes import (
    Done,
    Learner,
    Pass,
    Progress,
    fit,
    on,
    summed,
    then,
    together,
)
from markov_engine.readings import spell_decimals
from markov_engine.sequences import Sequences
from markov_engine.symbols import encode

MAX_CLASSES = 1000
OBJECTIVES = ("ml", "mmi")
_MOST_TRIED_POSITIONS = 1000
_HMM_ONLY = ("covariance", "components", "structure", "restarts", "tolerance", "pseudo_count")


@dataclass(frozen=True)
class _Census:
    labels: GramCounts  # as sequences of one event
    kept_labels: GramCounts  # of the side that isn't held out
    sides: Vector
    events: GramCounts | EventSample
    lengths: frozenset[int]  # the least and the greatest
    columns: Columns | None

    def __add__(self, other: _Census) -> _Census:
        if type(self.events) is not type(other.events):
            raise InputError("some of the events are symbols and some numbers; give --emission")
        names = ("labels", "kept_labels", "sides", "events")
        sums: Any = [getattr(self, name) + getattr(other, name) for name in names]
        lengths = _extremes(np.array([*self.lengths, *other.lengths], np.int64))
        return _Census(*sums, lengths, self.columns or other.columns)  # type: ignore[call-arg]

    @property
    def can_hold_out(self) -> bool:
        return held_out.enough(self.sides) and self.kept_labels.symbols.equals(self.labels.symbols)


def _extremes(lengths: Any) -> frozenset[int]:
    return frozenset((int(lengths.min()), int(lengths.max())) if len(lengths) else ())


def _label_counts(data: Sequences) -> GramCounts:
    symbols, codes = encode(data.labels)
    labels = Sequences(codes, np.arange(len(data) + 1), symbols, data.keys, data.weights)
    return count_grams(labels, 0, 1)


@dataclass(frozen=True)
class ClassifierOptions:
    """`fit_classifier` explains each."""

    density: str | None = None
    order: int | None = None
    smoothing: str = ChainOptions.smoothing
    states: int | None = None
    emission: str | None = None
    objective: str = "ml"
    covariance: str = HMMOptions.covariance
    components: int = HMMOptions.components
    structure: Any = HMMOptions.structure
    restarts: int = HMMOptions.restarts
    seed: int = HMMOptions.seed
    max_iterations: int = 50
    tolerance: float = 1e-4
    pseudo_count: float = 0.1

    def __post_init__(self) -> None:
        implied = {"chain": self.order, "hmm": self.states}
        kinds = {kind for kind, size in implied.items() if size is not None} | {self.density} - {
            None
        }
        if len(kinds) > 1:
            raise InputError("--order is for a chain and --states for an HMM; choose one density")
        object.__setattr__(self, "density", kinds.pop() if kinds else None)
        if self.density not in (None, *DENSITIES):
            raise InputError(unknown("density", self.density, DENSITIES))
        if self.objective not in OBJECTIVES:
            raise InputError(unknown("objective", self.objective, OBJECTIVES))
        suited = {"chain": (), "naive-bayes": ("gaussian",)}.get(
            str(self.density), (self.emission,)
        )
        if self.emission not in (None, "categorical", *suited):
            raise InputError(f"a {self.density} can't have {self.emission} events; give --states")
        changed = [
            name
            for name in _HMM_ONLY
            if str(getattr(self, name)) != str(getattr(ClassifierOptions, name))
        ]
        if changed and self.density in ("chain", "naive-bayes"):
            raise InputError(f"{changed[0]} is for an HMM, and each class is a {self.density}")
        self._chain_options()
        self._hmm_options(numeric=True)

    def _chain_options(self) -> ChainOptions:
        return ChainOptions(1 if self.order is None else self.order, self.smoothing)

    def _hmm_options(self, numeric: bool) -> HMMOptions:
        shared = {name: getattr(self, name) for name in vars(self) if hasattr(HMMOptions, name)}
        shared["emission"] = self.emission or ("gaussian" if numeric else "categorical")
        options = HMMOptions(**shared)
        return options if options.states else replace(options, states=1, restarts=1)

    @property
    def reads_numbers(self) -> bool | None:
        """None where the events' type is to decide."""
        if self.emission is None and self.density != "chain":
            return None
        return self.emission not in (None, "categorical")

    @property
    def most_passes(self) -> int:
        fitting = 1 if self.density == "chain" else max(self.max_iterations + 1, naive_bayes.ROUNDS)
        return 2 + fitting + 2 * mmi.MOST_TRIALS * (self.objective == "mmi")

    def prepared(self, data: Sequences) -> Sequences:
        data = replace(with_classes(data), times=None, details=None)
        if self.reads_numbers is not None:
            data = data.as_numbers() if self.reads_numbers else data.as_symbols()
        used = (data.weights > 0) & has_class(data)
        return data if used.all() else data.take(np.flatnonzero(used))

    def learner(self) -> Pass:
        return Pass(self._census, self._fit)

    def _census(self, data: Sequences) -> _Census:
        return _Census(
            _label_counts(data),
            _label_counts(held_out.side(self.seed, False, data)),
            held_out.sides(self.seed, data),
            EventSample.of(data) if data.dimensions else count_grams(data, 0, 1),
            _extremes(data.lengths),
            data.columns,
        )

    def _fit(self, census: _Census) -> Learner:
        whole_number("the number of classes", len(census.labels.symbols), 2, MAX_CLASSES)
        numeric = isinstance(census.events, EventSample)
        if not len(getattr(census.events, "weights" if numeric else "symbols")):
            raise InputError("there are no events to fit to")
        if self.reads_numbers is None and spell_decimals(getattr(census.events, "symbols", None)):
            raise InputError(
                "the events are text that spells decimal numbers; give --emission gaussian, or "
                "--emission categorical if they are symbols"
            )
        kinds = [self.density or ("hmm" if numeric else "chain")]
        aligned = len(census.lengths) == 1 and max(census.lengths) <= _MOST_TRIED_POSITIONS
        plain = self.emission in (None, "categorical", "gaussian")
        if self.density is None and aligned and plain and census.can_hold_out:
            kinds.insert(0, "naive-bayes")
        on_all = together(self._classifier(kind, census, census.labels) for kind in kinds)
        if len(kinds) == 1 and self.objective == "ml":
            return then(on_all, itemgetter(0))
        if not census.can_hold_out:
            raise InputError("there are too few sequences to hold some out, as MMI must; use ml")
        on_part = together(self._classifier(kind, census, census.kept_labels) for kind in kinds)
        fits = together([on(partial(held_out.side, self.seed, False), on_part), on_all])
        return then(fits, self._compare)

    def _compare(self, fits: Any) -> Any:
        return then(summed(partial(self._scores, fits[0])), partial(self._finish, *fits))

    def _scores(self, models: list[Classifier], data: Sequences) -> Comparison:
        aside = held_out.side(self.seed, True, data)
        # One confident mistake shouldn't outweigh many right answers.
        chances = np.exp([mmi.label_scores(each, aside) for each in models])
        return Comparison.of(chances, aside.weights)

    def _finish(self, on_part: Any, on_all: Any, comparison: Comparison) -> Any:
        at = int(comparison.totals.argmax())
        return (
            mmi.refined(self.seed, on_part[at], on_all[at])
            if self.objective == "mmi"
            else on_all[at]
        )

    def _classifier(self, kind: str, census: _Census, counted: GramCounts) -> Any:
        labels = counted.symbols
        densities = together(
            on(partial(_of_class, labels, at), self._density(kind, census, label))
            for at, label in enumerate(labels.to_pylist())
        )
        priors = counted.unigrams / counted.events
        return then(densities, partial(Classifier, labels, priors, columns=census.columns))

    def _density(self, kind: str, census: _Census, label: Any) -> Learner:
        if kind == "naive-bayes":
            return naive_bayes.positions_learner(census.events, max(census.lengths))
        if kind == "chain":
            counts = partial(count_grams, order=self._chain_options().order, threads=1)
            return Pass(counts, partial(self._chain, census.events))
        options = self._hmm_options(isinstance(census.events, EventSample))
        return Pass(options.build_survey_function(), partial(_hmm, options, census.events, label))

    def _chain(self, everything: Any, counts: GramCounts) -> Learner:
        # Add-one already gives every symbol its one.
        weight = 1e-9 if self.smoothing in ("add-one", "none") else 1.0
        chain: MarkovChain = self._chain_options().chain(
            _covering(counts, everything.symbols, weight)
        )
        return Done(chain)


def _of_class(labels: pa.Array, at: int, data: Sequences) -> Sequences:
    return replace(data.take(np.flatnonzero(class_codes(labels, data) == at)), columns=None)


def _covering(counts: GramCounts, symbols: pa.Array, weight: float) -> GramCounts:
    """Add each symbol once, with no context, so that all classes have one vocabulary."""
    windows = np.full((len(symbols), counts.order + 1), UNKNOWN, np.int32)
    windows[:, -1] = np.arange(len(symbols))
    return counts + GramCounts(symbols, windows, np.full(len(symbols), weight))


def _hmm(options: HMMOptions, everything: Any, label: Any, survey: Survey) -> Learner:
    if isinstance(everything, GramCounts):
        survey = replace(survey, emission=_covering(survey.emission, everything.symbols, 1.0))
    else:
        survey = replace(survey, emission=everything.for_class(survey.emission))
    with naming(f"class {quoted(label)}"):
        return training.from_survey(options, survey)


def fit_classifier(
    data: Any,
    *,
    threads: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Classifier:
    """Fit a density to each class of labelled sequences.

    density: "chain", "hmm" or "naive-bayes". `order` implies a chain, and `states` an HMM. With
        none of these, it is a first-order chain for symbols and one Gaussian for numbers, or naive
        Bayes if the sequences are all of one length and it does better on held-out ones.
    objective: "ml" fits each class alone; "mmi" then refines them together.
    The other options are those of `fit_chain` and `fit_hmm` that `ClassifierOptions` lists.
    """
    model: Classifier = fit(ClassifierOptions(**options), as_sequences(data), threads, progress)
    return model
