"""Families that are made from a scipy distribution and the means of a few features."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from markov_engine.arrays import Codes, Matrix
from markov_engine.emissions.emission import Shape
from markov_engine.emissions.numeric import NumericEmission
from markov_engine.emissions.survey import EventSample
from markov_engine.errors import InputError
from markov_engine.probabilities import by_state

_MODE_SEARCH = np.linspace(1e-9, 1 - 1e-9, 4001)


@dataclass(frozen=True, eq=False, repr=False)
class Family(NumericEmission):
    """A family in which an event's numbers are independent, given the state.

    A subclass is a frozen dataclass of (K, D) arrays, with a `name` and the three methods below.
    """

    @abstractmethod
    def distribution(self) -> Any:
        """Return the frozen `scipy.stats` distribution that has these (K, D) parameters."""

    @staticmethod
    @abstractmethod
    def features(values: Matrix) -> Sequence[Matrix]:
        """Return the functions of the values whose means decide the parameters."""

    @classmethod
    @abstractmethod
    def from_means(cls, *means: Matrix) -> Self:
        """Return the likeliest parameters, given each feature's (K, D) means."""

    def __post_init__(self) -> None:
        for name, value in self.to_fields().items():
            object.__setattr__(self, name, by_state(name, value))
        if len({value.shape for value in self.to_fields().values()}) != 1:
            raise InputError(f"the parameters of {self.name} must all have one shape")

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(self.to_fields())

    @property
    def free_parameters(self) -> int:
        return sum(value.size for value in self.to_fields().values())

    @cached_property
    def expectations(self) -> Matrix:
        return np.asarray(self.distribution().mean())

    def _logs(self, values: Matrix) -> Matrix:
        frozen = self.distribution()
        return np.asarray((frozen.logpmf if hasattr(frozen, "logpmf") else frozen.logpdf)(values))

    def log_densities(self, values: Matrix) -> Matrix:
        return np.where(np.isnan(values[:, None]), 0.0, self._logs(values[:, None])).sum(axis=2)

    def sums(self, values: Matrix, weights: Matrix) -> Matrix:
        """Return (1 + features, K, D): the weight of the known values, and each feature's sum."""
        return self._sums(values, weights)

    @classmethod
    def _sums(cls, values: Matrix, weights: Matrix) -> Matrix:
        known = ~np.isnan(values)
        features = (np.where(known, each, 0.0) for each in cls.features(values))
        return np.array([weights.T @ each for each in (known.astype(np.float64), *features)])

    def updated(self, statistics: Matrix, pseudo_count: float, fixed: Collection[str] = ()) -> Self:
        seen, before = statistics[0] > 1e-100, self.to_fields()
        # A state that nothing visits keeps its parameters, so any valid means will do for it.
        pooled = statistics.sum(axis=1, keepdims=True)
        statistics = np.where(seen, statistics, pooled)
        after = self.from_means(*(statistics[1:] / statistics[0])).to_fields()
        free = (name for name in before if name not in fixed)
        return replace(self, **{name: np.where(seen, after[name], before[name]) for name in free})

    @classmethod
    def of_groups(
        cls, sample: EventSample, weights: Matrix, shape: Shape, random: np.random.Generator
    ) -> Self:
        # A little of every event keeps a start away from the edge of its parameters' range.
        sums = cls._sums(sample.filled, weights + 1e-3 * weights.mean(axis=1, keepdims=True))
        return cls.from_means(*(sums[1:] / sums[0]))

    def below(self, values: Matrix) -> Matrix:
        return np.asarray(self.distribution().cdf(values[:, None]))

    def draw(self, states: Codes, random: np.random.Generator) -> Matrix:
        frozen = self.reordered(states.astype(np.int64)).distribution()
        return np.asarray(frozen.rvs((len(states), self.dimensions), random), np.float64)

    @cached_property
    def modes(self) -> Matrix:
        """(K, D) the likeliest of 4,001 quantiles."""
        quantiles = self.distribution().ppf(_MODE_SEARCH[:, None, None])
        return np.take_along_axis(quantiles, self._logs(quantiles).argmax(axis=0)[None], 0)[0]

    def completed(self, values: Matrix, states: Codes) -> Matrix:
        return np.where(np.isnan(values), self.modes[states], values)
