"""States that emit real numbers, each from a mixture of Gaussians."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from markov_engine.arrays import Codes, Matrix, Vector, log
from markov_engine.compiled import lean_kernel
from markov_engine.emissions.emission import Shape
from markov_engine.emissions.gaussian import Gaussian
from markov_engine.emissions.numeric import NumericEmission
from markov_engine.emissions.survey import EventSample
from markov_engine.errors import InputError
from markov_engine.hmm.scaling import TILE, exp_of_negatives, largest_of, log_of_positive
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

_MODE_ROUNDS = 50


@dataclass(frozen=True, eq=False, repr=False)
class GaussianMixture(NumericEmission):
    """weights: (K, M), rows sum to 1. The rest are `Gaussian`'s, with (K, M) in place of K."""

    name = "gaussian-mixture"
    groups = ("weights", "means", "covariances")
    weights: Matrix
    means: Matrix
    covariances: Matrix
    diagonal: bool = False
    floors: Matrix = 0.0  # type: ignore[assignment]

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", distributions("weights", self.weights, 2))
        for name, value in _nested(self.weights, self.components).items():
            object.__setattr__(self, name, value)

    @cached_property
    def components(self) -> Gaussian:
        """All K * M of them, state by state."""

        def flat(name: str) -> Any:
            if not (array := np.asarray(getattr(self, name))).ndim:
                return array
            if array.shape[:2] != self.weights.shape:
                raise InputError(
                    f"{name} has shape {array.shape}, but weights {self.weights.shape}"
                )
            return array.reshape(-1, *array.shape[2:])

        return Gaussian(flat("means"), flat("covariances"), self.diagonal, flat("floors"))

    @cached_property
    def _normalized_weights(self) -> Matrix:
        return normalize_rows(self.weights)

    @cached_property
    def expectations(self) -> Matrix:
        return np.einsum("km,kmd->kd", self._normalized_weights, self.means)

    @property
    def free_parameters(self) -> int:
        return self.components.free_parameters + int(np.count_nonzero(self.weights)) - self.states

    def _shares(self, values: Matrix) -> tuple[Matrix, Matrix]:
        """Return the log densities, (K, events), and each component's share, (K, M, events)."""
        shares = self.components.log_densities(values).T.reshape(*self.weights.shape, -1)
        logs = np.empty((self.states, len(values)))
        _share_out(shares, log(self._normalized_weights), logs, np.empty(TILE), np.zeros(TILE))
        return logs, shares

    def log_densities(self, values: Matrix) -> Matrix:
        return self._shares(values)[0].T

    def sums(self, values: Matrix, weights: Matrix) -> Matrix:
        return self._sums(values, self._shares(values)[1], weights)

    def _sums(self, values: Matrix, shares: Matrix, weights: Matrix) -> Matrix:
        shares *= np.ascontiguousarray(weights.T)[:, None]
        return self.components.sums(values, shares.reshape(self.weights.size, -1).T)

    def tabulate(self, data: Sequences) -> tuple[Matrix, Codes, Callable[[Matrix], Any]]:
        values, rows = self._distinct(data)
        logs, shares = self._shares(values)
        return logs.T, rows, partial(self._sums, values, shares)

    def count_collapsed_events(self, statistics: Matrix) -> Vector:
        return (
            self.components.count_collapsed_events(statistics).reshape(self.states, -1).sum(axis=1)
        )

    @classmethod
    def estimate_density_cost(cls, shape: Shape, dimensions: int) -> int:
        return shape.components * Gaussian.estimate_density_cost(shape, dimensions)

    def _sizes(self, statistics: Matrix) -> Matrix:
        return statistics[:, 0, 0].reshape(self.weights.shape)

    def updated(
        self, statistics: Matrix, pseudo_count: float, fixed: Collection[str] = ()
    ) -> GaussianMixture:
        weights = reestimated(self.weights, self._sizes(statistics), pseudo_count)
        components = self.components.updated(statistics, pseudo_count, fixed)
        return _mixture(self.weights if "weights" in fixed else weights, components)

    def log_prior(self, pseudo_count: float) -> float:
        return log_prior(self.weights, pseudo_count) + self.components.log_prior(pseudo_count)

    def covering(self, survey: EventSample) -> GaussianMixture:
        return _mixture(self.weights, self.components.covering(survey))

    @classmethod
    def of_groups(
        cls, sample: EventSample, weights: Matrix, shape: Shape, random: np.random.Generator
    ) -> GaussianMixture:
        parts = []
        for own in weights.T:
            members = replace(sample, weights=own)
            groups = np.where(own > 0, members.groups(shape.components, 0, random), -1)
            parts.append(members.memberships(groups, shape.components))
        sizes = np.array([part.sum(axis=0) for part in parts])
        components = Gaussian.of_groups(sample, np.hstack(parts), shape, random)
        return _mixture(sizes / sizes.sum(axis=1, keepdims=True), components)

    def below(self, values: Matrix) -> Matrix:
        each = self.components.below(values).reshape(-1, *self.means.shape)
        return np.einsum("km,nkmd->nkd", self._normalized_weights, each)

    def draw(self, states: Codes, random: np.random.Generator) -> Matrix:
        chosen = states * self.weights.shape[1] + choices(self.weights, states, random)
        return self.components.draw(chosen, random)

    def completed(self, values: Matrix, states: Codes) -> Matrix:
        """Climb from each component's likeliest values, and keep the highest peak."""
        count, rows, missing = self.weights.shape[1], np.arange(len(values)), np.isnan(values)
        parts = states[:, None] * count + np.arange(count)
        precisions, peaks = self.components.precisions[parts], []
        both = missing[:, :, None] & missing[:, None]
        for first in parts.T:
            point = self.components.completed(values, first)
            for _ in range(_MODE_ROUNDS):
                weighted = self._shares(point)[1][states, :, rows][:, :, None, None] * precisions
                pull = np.einsum("nmij,nmj->ni", weighted, self.means[states] - point[:, None])
                system = np.where(both, weighted.sum(axis=1), np.eye(self.dimensions))
                point = point + np.linalg.solve(system, (pull * missing)[:, :, None])[:, :, 0]
            peaks.append(point)
        best = np.argmax([self.log_densities(each)[rows, states] for each in peaks], axis=0)
        return np.array(peaks)[best, rows]

    def parameters(self) -> Vector:
        return np.append(logits(self.weights), self.components.parameters())

    def with_parameters(self, parameters: Vector) -> GaussianMixture:
        own, rest = np.split(parameters, [np.count_nonzero(self.weights)])
        return _mixture(from_logits(self.weights, own), self.components.with_parameters(rest))

    def slope(self, statistics: Matrix, pseudo_count: float) -> Slope:
        own = slope_of(self.weights, self._sizes(statistics), pseudo_count)
        return Slope.joined([own, self.components.slope(statistics, pseudo_count)])


@lean_kernel
def _share_out(
    shares: Matrix, log_weights: Matrix, logs: Matrix, total: Vector, room: Vector
) -> None:
    """Turn components' log densities into shares. Write each state's to `logs`."""
    for state in range(len(shares)):
        own = shares[state]
        for first in range(0, own.shape[1], TILE):
            peak = logs[state, first : first + TILE]
            for part in range(len(own)):
                row, weight = own[part, first : first + TILE], log_weights[state, part]
                for t in range(len(row)):
                    row[t], total[t] = row[t] + weight, 0.0
            largest_of(own, first, len(peak), peak)
            for part in range(len(own)):
                row = own[part, first : first + TILE]
                for t in range(len(row)):
                    room[t] = row[t] - peak[t]
                exp_of_negatives(room, len(row))
                for t in range(len(row)):
                    row[t], total[t] = room[t], total[t] + room[t]
            for t in range(len(peak)):
                peak[t] = peak[t] + log_of_positive(total[t]) if total[t] else -np.inf
                total[t] = 1 / total[t] if total[t] else 0.0
            for part in range(len(own)):
                row = own[part, first : first + TILE]
                for t in range(len(row)):
                    row[t] *= total[t]


def _nested(weights: Matrix, components: Gaussian) -> dict[str, Any]:
    return {
        name: value.reshape(*weights.shape, *value.shape[1:]) if np.ndim(value) else value
        for name, value in components.to_fields().items()
    }


def _mixture(weights: Matrix, components: Gaussian) -> GaussianMixture:
    return GaussianMixture(weights, **_nested(weights, components))
