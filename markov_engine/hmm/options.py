"""How an HMM is to be fitted, and the starts that follow from that."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from markov_engine.columns import Columns
from markov_engine.emissions.categorical import Categorical
from markov_engine.emissions.emission import Emission, Guess, Shape, family
from markov_engine.emissions.gaussian import Gaussian
from markov_engine.emissions.mixture import GaussianMixture
from markov_engine.emissions.numeric import NumericEmission
from markov_engine.errors import InputError, unknown, whole_number
from markov_engine.hmm.model import HMM, MAX_STATES
from markov_engine.hmm.start_search import MAX_SAMPLE_EVENTS, StartSearch
from markov_engine.hmm.structure import allowed_by, checked_structure, constrained, is_ordered
from markov_engine.learn.sample import MAX_SEQUENCE_LENGTH, SequenceSample
from markov_engine.learn.segments import split_into_segments
from markov_engine.sequences import Sequences

METHODS = ("accelerated", "baum-welch", "lbfgs")
COVARIANCES = ("full", "diagonal")
GROUPS = ("start", "transitions", "emission")
MAX_RESTARTS = 1000
MAX_COMPONENTS = 256


@dataclass(frozen=True)
class Survey:
    """What the pass before training finds."""

    emission: Any  # the family's own survey
    observed: float  # the weight of the events that aren't null
    sequences: float
    columns: Columns | None
    sample: SequenceSample | None = None

    def __add__(self, other: Survey) -> Survey:
        return Survey(
            self.emission + other.emission,
            self.observed + other.observed,
            self.sequences + other.sequences,
            self.columns or other.columns,
            self.sample and other.sample and self.sample + other.sample,
        )


@dataclass(frozen=True, eq=False)
class HMMOptions:
    """`fit_hmm` explains each."""

    states: int | None = None
    emission: str = "categorical"
    restarts: int = 4
    seed: int = 0
    method: str = "accelerated"
    max_iterations: int = 200
    tolerance: float = 1e-6
    pseudo_count: float = 1e-3
    initial: HMM | None = None
    covariance: str = "full"
    components: int = 2
    structure: Any = "full"
    fixed: Any = ()

    def __post_init__(self) -> None:
        family(self.emission)
        structure = checked_structure(self.structure)
        names = self.fixed.split(",") if isinstance(self.fixed, str) else self.fixed
        object.__setattr__(self, "structure", structure)
        object.__setattr__(self, "fixed", tuple(str(name).strip() for name in names))
        if self.states is None and not isinstance(structure, str):
            object.__setattr__(self, "states", len(structure))
        if self.states is not None:
            allowed_by(structure, whole_number("states", self.states, 1, MAX_STATES))
        self._check_initial()
        whole_number("restarts", self.restarts, 1, MAX_RESTARTS)
        whole_number("components", self.components, 1, MAX_COMPONENTS)
        whole_number("seed", self.seed, 0)
        whole_number("max_iterations", self.max_iterations, 0)
        for name, known in (("method", METHODS), ("covariance", COVARIANCES)):
            if getattr(self, name) not in known:
                raise InputError(unknown(name, getattr(self, name), known))
        for name, suited in (
            ("components", GaussianMixture),
            ("covariance", Gaussian | GaussianMixture),
        ):
            if getattr(self, name) != getattr(HMMOptions, name) and not issubclass(
                self.family, suited
            ):
                raise InputError(f"{self.family.name} emissions have no {name}; see --emission")
        if not isinstance(self.tolerance, numbers.Real) or math.isnan(self.tolerance):
            raise InputError(f"tolerance must be a number, not {self.tolerance!r}")
        if not isinstance(self.pseudo_count, numbers.Real) or not 0 <= self.pseudo_count < math.inf:
            raise InputError(
                f"pseudo_count must be a number of at least 0, not {self.pseudo_count!r}"
            )
        for name in ("tolerance", "pseudo_count"):
            object.__setattr__(self, name, float(getattr(self, name)))

    def _check_initial(self) -> None:
        if self.initial is None:
            if self.fixed:
                raise InputError("what is fixed keeps its values in an initial model; give one")
            return
        if not isinstance(self.initial, HMM):
            raise InputError(f"initial must be an HMM, not a {type(self.initial).__name__}")
        if self.states not in (None, self.initial.states):
            raise InputError(
                f"states is {self.states}, but the initial model has {self.initial.states}"
            )
        known = GROUPS + (() if self.method == "lbfgs" else self.initial.emission.groups)
        for name in set(self.fixed).difference(known):
            raise InputError(f"with {self.method}, there is {unknown('group', name, known)}")

    @property
    def family(self) -> type[Emission]:
        return family(self.emission) if self.initial is None else type(self.initial.emission)

    @property
    def reads_numbers(self) -> bool:
        return not issubclass(self.family, Categorical)

    @property
    def keeps_order(self) -> bool:
        """Whether states' numbers mean something to the caller."""
        free = isinstance(self.structure, str) and self.structure == "full"
        return self.initial is not None or not free

    def typed(self, data: Sequences) -> Sequences:
        return data.as_numbers() if self.reads_numbers else data.as_symbols()

    @property
    def searches_starts(self) -> bool:
        """Whether starts come from `StartSearch`, which needs segments of long sequences."""
        if not (self._uses_sample and issubclass(self.family, NumericEmission)):
            return False
        if isinstance(self.structure, str):
            return self.structure == "full"
        return not is_ordered(self.structure)

    @property
    def _uses_sample(self) -> bool:
        return self.method == "accelerated" and self.initial is None and self.max_iterations > 0

    def build_survey_function(self) -> Callable[[Sequences], Survey]:
        """Return the first pass's function. A checkpoint knows a pass by its arguments."""
        return partial(self.survey, in_segments=True) if self.searches_starts else self.survey

    def survey(self, data: Sequences, in_segments: bool = False) -> Survey:
        """in_segments: sample all parts of long sequences, and not only their beginnings."""
        data = self.typed(data)
        observed = float((data.lengths - data.count(data.missing)) @ data.weights)
        sampled = split_into_segments(data, MAX_SEQUENCE_LENGTH) if in_segments else data
        sample = SequenceSample.of(sampled) if self._uses_sample else None
        return Survey(
            self.family.survey(data), observed, float(data.weights.sum()), data.columns, sample
        )

    def guesses(self, survey: Survey, count: int) -> list[Guess]:
        """Return where each run begins."""
        if (model := self.initial) is not None:
            held = "emission" in self.fixed
            emission = model.emission if held else model.emission.covering(survey.emission)
            return [constrained(Guess(model.start, model.transitions, emission), self.structure)]
        assert self.states is not None
        allowed = allowed_by(self.structure, self.states)
        shape = Shape(self.states, self.covariance, self.components, is_ordered(allowed))
        *randoms, search_rng = np.random.default_rng(self.seed).spawn(count + 1)
        guesses = []
        if self.searches_starts and survey.sample is not None and self.states > 1:
            assert issubclass(self.family, NumericEmission)
            data = survey.sample.draw_segments(MAX_SAMPLE_EVENTS)
            search = StartSearch(
                self.family, shape, allowed, data, survey.emission, self.max_iterations, search_rng
            )
            # A sample can mislead, so some starts come from the survey alone.
            guesses = search.find_starts(self.restarts)[: count - count // 4]
        for attempt, random in enumerate(randoms[: count - len(guesses)]):
            guesses.append(self.family.guess(survey.emission, shape, attempt, random))
        length = survey.observed / survey.sequences
        return [constrained(guess, self.structure, length) for guess in guesses]
