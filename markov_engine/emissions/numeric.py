"""What the families whose events are numbers have in common."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from markov_engine.arrays import Codes, Indices, Matrix, Vector
from markov_engine.emissions.emission import Emission, Guess, Shape
from markov_engine.emissions.survey import EventSample
from markov_engine.hmm.evidence import Evidence, Likelihoods
from markov_engine.io.model_file import Fields
from markov_engine.sequences import Sequences

_FIRST_STAYS = (0.8, 0.9, 0.5, 0.2)


@cache
def _reuse_memory() -> None:
    """Once it has freed a block this large, glibc keeps smaller ones instead of mapping them anew.

    Page faults would otherwise cost more than a batch's arithmetic.
    """
    np.empty(30 << 20, np.uint8)


@dataclass(frozen=True, eq=False, repr=False)
class NumericEmission(Emission):
    """A dataclass whose arrays all have a row a state."""

    @property
    @abstractmethod
    def expectations(self) -> Matrix:
        """(K, D) each state's mean."""

    @abstractmethod
    def log_densities(self, values: Matrix) -> Matrix:
        """Return (events, K), with NaN values summed out. Column-major is quickest."""

    @abstractmethod
    def sums(self, values: Matrix, weights: Matrix) -> Any:
        """Return the statistics of values, (events, D), given their weights, (events, K)."""

    @abstractmethod
    def below(self, values: Matrix) -> Matrix:
        """Return (events, K, D) the probability that each number is at most the one given."""

    @abstractmethod
    def completed(self, values: Matrix, states: Codes) -> Matrix:
        """Return values with the likeliest numbers, given each event's state, in place of NaN."""

    @classmethod
    @abstractmethod
    def of_groups(
        cls, sample: EventSample, weights: Matrix, shape: Shape, random: np.random.Generator
    ) -> Self:
        """Return an emission whose states fit groups of the sample. weights: (events, K)."""

    @property
    def states(self) -> int:
        return len(self.expectations)

    @property
    def dimensions(self) -> int:
        return int(self.expectations.shape[1])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.states} states, {self.dimensions} dimensions>"

    def _distinct(self, data: Sequences) -> tuple[Matrix, Codes]:
        """Return the values that the table of likelihoods is for, and each event's row in it."""
        _reuse_memory()
        return data.values, np.arange(len(data.values), dtype=np.int32)

    def evidence(self, data: Sequences) -> Evidence:
        return self.expect(data)[0]

    def expect(self, data: Sequences) -> tuple[Evidence, Any]:
        log_densities, rows, compute_statistics = self.tabulate(data)
        return Evidence(Likelihoods(logs=log_densities), rows, data.offsets), compute_statistics

    def tabulate(self, data: Sequences) -> tuple[Matrix, Codes, Callable[[Matrix], Any]]:
        """Return (R, K) log densities, each event's row, and `expect`'s function of weights."""
        values, rows = self._distinct(data)
        return self.log_densities(values), rows, partial(self.sums, values)

    def count_collapsed_events(self, statistics: Any) -> Vector:
        """Return (K,) the weight that each state has in densities fitted to too few events."""
        return np.zeros(self.states)

    @classmethod
    def estimate_density_cost(cls, shape: Shape, dimensions: int) -> int:
        """Return roughly the multiplications of an E-step for one event and one state."""
        return 10 + 4 * dimensions

    @classmethod
    def survey(cls, data: Sequences) -> EventSample:
        return EventSample.of(data)

    @classmethod
    def guess(
        cls, survey: EventSample, shape: Shape, attempt: int, random: np.random.Generator
    ) -> Guess:
        count, stay = shape.states, _FIRST_STAYS[attempt % len(_FIRST_STAYS)]
        survey = survey.fullest()
        groups = (survey.stages if shape.ordered else survey.groups)(count, attempt, random)
        weights = survey.memberships(groups, count)
        shares = weights.sum(axis=0) / weights.sum()
        transitions = stay * np.eye(count) + (1 - stay) * shares
        return Guess(shares, transitions, cls.of_groups(survey, weights, shape, random))

    def canonical_order(self, occupancy: Vector) -> Indices:
        """Return the states from the lowest mean to the highest."""
        return np.lexsort((-occupancy, *self.expectations.T[::-1]))

    def reordered(self, order: Indices) -> Self:
        arrays = {name: each for name, each in self.to_fields().items() if np.ndim(each)}
        return replace(self, **{name: each[order] for name, each in arrays.items()})

    def to_fields(self) -> Fields:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_fields(cls, stored: Fields, /) -> Self:
        return cls(**{field.name: stored[field.name] for field in fields(cls)})
