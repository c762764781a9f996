"""States that emit real numbers, each from one Gaussian."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from markov_engine.arrays import Codes, Mask, Matrix, Vector, frozen
from markov_engine.emissions import normal
from markov_engine.emissions.emission import Shape
from markov_engine.emissions.numeric import NumericEmission
from markov_engine.emissions.survey import EventSample
from markov_engine.errors import InputError
from markov_engine.probabilities import Slope, by_state, numbers

# Gradient steps keep a covariance above this share of the floor, so that it can reach the floor.
_FLOOR_SHARE = 0.999


def diagonals(matrices: Matrix) -> Matrix:
    return np.einsum("...ii->...i", matrices)


def as_matrices(variances: Matrix) -> Matrix:
    return variances[..., None] * np.eye(variances.shape[-1])


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(NumericEmission):
    """means: (K,) or (K, D). covariances: (K, D, D), or variances in the shape of `means`.

    They are kept as (K, D) and (K, D, D). Given variances, training keeps them `diagonal`.
    """

    name = "gaussian"
    groups = ("means", "covariances")
    means: Matrix
    covariances: Matrix
    diagonal: bool = False
    floors: Matrix = 0.0  # type: ignore[assignment]  # (K, D) the least variances in training

    def __post_init__(self) -> None:
        means, given = by_state("means", self.means), self.covariances
        variances = np.ndim(given) < 3
        full = (
            as_matrices(by_state("variances", given))
            if variances
            else numbers("covariances", given, 3)
        )
        if full.shape != (*means.shape, means.shape[1]):
            raise InputError(
                f"covariances of shape {np.shape(given)} don't suit means {means.shape}"
            )
        diagonal = bool(self.diagonal or variances or means.shape[1] == 1)
        full = as_matrices(diagonals(full)) if diagonal else full
        floors = frozen(np.broadcast_to(np.asarray(self.floors, np.float64), means.shape))
        for name, value in zip(
            self.to_fields(), (means, frozen(full), diagonal, floors), strict=True
        ):
            object.__setattr__(self, name, value)
        scales = np.sqrt(np.abs(diagonals(full)))
        lopsided = np.abs(full - full.swapaxes(1, 2)) > 1e-5 * scales[:, None] * scales[:, :, None]
        if lopsided.any() or not np.isfinite(full).all() or not _positive(full):
            raise InputError("covariances must be symmetric and positive definite")

    @property
    def expectations(self) -> Matrix:
        return self.means

    @property
    def variances(self) -> Matrix:
        return diagonals(self.covariances)

    @property
    def free_parameters(self) -> int:
        return self.states * (self.dimensions + int(self._free.sum()))

    @cached_property
    def _whiteners(self) -> Matrix:
        return np.tril(np.linalg.inv(np.linalg.cholesky(self.covariances)))

    @cached_property
    def precisions(self) -> Matrix:
        return self._whiteners.swapaxes(1, 2) @ self._whiteners

    @cached_property
    def _densities(self) -> normal.Densities:
        return normal.Densities(self.means, self._whiteners, self.diagonal)

    def log_densities(self, values: Matrix) -> Matrix:
        logs = self._densities.logs(values)
        if np.isnan(logs[0].sum()):
            logs[:, np.isnan(values).all(axis=1)] = 0.0
            peaks = -np.linalg.slogdet(2 * np.pi * self.covariances)[1][:, None] / 2
            for gaps in normal.gaps_in(values, self.means, self.precisions):
                distances = ((gaps.centred @ self._whiteners.swapaxes(1, 2)) ** 2).sum(axis=2)
                volumes = np.linalg.slogdet(2 * np.pi * gaps.covariances)[1]
                logs[:, gaps.events] = peaks + (volumes - distances) / 2
        return logs.T

    def sums(self, values: Matrix, weights: Matrix) -> Matrix:
        """Return (K, D + 1, D + 1) the expected sums of outer products of (1, value - mean)."""
        sums = normal.moments(values, weights, self.means, self.diagonal)
        if not np.isnan(sums[:, 0]).any():
            return sums
        whole = ~np.isnan(values).any(axis=1)
        sums = normal.moments(values[whole], weights[whole], self.means, self.diagonal)
        for gaps in normal.gaps_in(values, self.means, self.precisions):
            shares, at = weights[gaps.events].T[:, :, None], gaps.columns + 1
            rows = np.insert(gaps.centred, 0, 1.0, axis=2)
            sums += (shares * rows).swapaxes(1, 2) @ rows
            cells = np.s_[:], at[:, :, None], at[:, None]
            np.add.at(sums, cells, shares[..., None] * gaps.covariances)  # type: ignore[arg-type]
        return sums

    def count_collapsed_events(self, statistics: Matrix) -> Vector:
        sizes, min_size = statistics[:, 0, 0], 2 if self.diagonal else self.dimensions + 1
        return np.where(sizes < 2 * min_size, sizes, 0.0)

    @classmethod
    def estimate_density_cost(cls, shape: Shape, dimensions: int) -> int:
        products = dimensions**2 if shape.covariance == "full" else 0
        return super().estimate_density_cost(shape, dimensions) + products

    def _shrinkage(self, pseudo_count: float) -> int:
        """How many events' worth of weight pulls a covariance toward a diagonal one."""
        return 0 if self.diagonal or not pseudo_count else self.dimensions - 1

    def _pull(self, pseudo_count: float) -> Matrix:
        return self._shrinkage(pseudo_count) * as_matrices(1 / diagonals(self.precisions))

    def log_prior(self, pseudo_count: float) -> float:
        """Each state is charged its divergence from the nearest diagonal Gaussian, times D - 1."""
        logs = np.log(diagonals(self.precisions)) - 2 * np.log(diagonals(self._whiteners))
        return -self._shrinkage(pseudo_count) * float(logs.sum()) / 2

    def updated(
        self, statistics: Matrix, pseudo_count: float, fixed: Collection[str] = ()
    ) -> Gaussian:
        seen = statistics[:, :1, :1] > 1e-100
        sizes = np.where(seen, statistics[:, :1, :1], 1.0)
        moves = statistics[:, 1:, :1] / sizes * ("means" not in fixed)
        scatter = statistics[:, 1:, 1:] - sizes * moves * moves.swapaxes(1, 2)
        found = (scatter + self._pull(pseudo_count)) / (sizes + self._shrinkage(pseudo_count))
        seen &= "covariances" not in fixed
        covariances = np.where(seen, self._floored(found), self.covariances)
        return replace(self, means=self.means + moves[:, :, 0], covariances=covariances)

    def _floored(self, covariances: Matrix) -> Matrix:
        """Return the likeliest covariances that are nowhere narrower than the floor."""
        floors = np.maximum(self.floors, 1e-200)
        if self.diagonal:
            return as_matrices(np.maximum(diagonals(covariances), floors))
        covariances = (covariances + covariances.swapaxes(1, 2)) / 2
        for matrix, floor in zip(covariances, floors, strict=True):
            floor = np.maximum(floor, 1e-12 * diagonals(matrix))
            if not _positive(matrix - np.diag(floor)):
                scales = np.outer(np.sqrt(floor), np.sqrt(floor))
                widths, axes = np.linalg.eigh(matrix / scales)
                matrix[:] = (axes * np.maximum(widths, 1)) @ axes.T * scales
        return covariances

    def covering(self, survey: EventSample) -> Gaussian:
        """Take the floor from the data, but never above where a state already is."""
        narrowest = 1 / (self.dimensions * diagonals(self.precisions))
        return replace(self, floors=np.minimum(survey.variance_floor, narrowest))

    @classmethod
    def of_groups(
        cls, sample: EventSample, weights: Matrix, shape: Shape, random: np.random.Generator
    ) -> Gaussian:
        values, floor, sizes = sample.filled, sample.variance_floor, weights.sum(axis=0)[:, None]
        means = values[0] + weights.T @ (values - values[0]) / sizes
        scatter = diagonals(normal.moments(values, weights, means, True))[:, 1:]
        # One event's worth of the usual spread keeps a small group from starting as a spike.
        unit = sample.weights.mean()
        variances = (scatter + unit * scatter.sum(axis=0) / sizes.sum()) / (sizes + unit) + floor
        return cls(means, as_matrices(variances), shape.covariance == "diagonal", floor)

    def below(self, values: Matrix) -> Matrix:
        from scipy.special import ndtr  # slow to import, and fitting doesn't need it

        return np.asarray(ndtr((values[:, None] - self.means) / np.sqrt(self.variances)))

    def draw(self, states: Codes, random: np.random.Generator) -> Matrix:
        values = random.standard_normal((len(states), self.dimensions))
        for state, factor in enumerate(np.linalg.cholesky(self.covariances)):
            values[states == state] @= factor.T
        return values + self.means[states]

    def completed(self, values: Matrix, states: Codes) -> Matrix:
        expected = self.means[states]
        for gaps in normal.gaps_in(values, self.means, self.precisions):
            expected[gaps.events] += gaps.centred[states[gaps.events], np.arange(len(gaps.events))]
        return np.where(np.isnan(values), expected, values)

    @property
    def _free(self) -> Mask:
        return (np.eye if self.diagonal else np.tri)(self.dimensions, dtype=bool)

    @cached_property
    def _factors(self) -> Matrix:
        """A covariance is the floor plus L L'. The parameters are L, with logs on its diagonal."""
        spare = as_matrices(1e-13 * self.variances - _FLOOR_SHARE * self.floors)
        return np.asarray(np.linalg.cholesky(self.covariances + spare), np.float64)

    def _packed(self, means: Matrix, factors: Matrix, own: Matrix) -> Vector:
        factors = np.where(np.eye(self.dimensions, dtype=bool), own[:, :, None], factors)
        return np.append(means, factors[:, self._free])

    def parameters(self) -> Vector:
        return self._packed(self.means, self._factors, np.log(diagonals(self._factors)))

    def with_parameters(self, parameters: Vector) -> Gaussian:
        means, rest = np.split(parameters, [self.means.size])
        factors = np.zeros_like(self.covariances)
        factors[:, self._free] = rest.reshape(self.states, -1)
        np.exp(diagonals(factors), out=diagonals(factors))
        covariances = factors @ factors.swapaxes(1, 2) + as_matrices(_FLOOR_SHARE * self.floors)
        return replace(self, means=means.reshape(self.means.shape), covariances=covariances)

    def slope(self, statistics: Matrix, pseudo_count: float) -> Slope:
        precisions, factors = self.precisions, self._factors
        sizes = statistics[:, :1, :1] + self._shrinkage(pseudo_count)
        excess = statistics[:, 1:, 1:] + self._pull(pseudo_count) - sizes * self.covariances
        by_factor = precisions @ excess @ precisions @ factors
        by_mean = (precisions @ statistics[:, 1:, :1])[:, :, 0]
        by_log = diagonals(by_factor) * diagonals(factors)
        sharp, ones = diagonals(precisions), np.ones_like(factors)
        return Slope(
            self._packed(by_mean, by_factor, by_log),
            self._packed(
                sizes[:, 0] * sharp, sizes * sharp[:, :, None] * ones, 2 * sizes[:, 0] * ones[:, 0]
            ),
            self._packed(3 / np.sqrt(sharp), ones / np.sqrt(sharp)[:, :, None], ones[:, 0]),
        )


def _positive(matrices: Matrix) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True
