"""States that emit counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from markov_engine.arrays import Codes, Mask, Matrix, Vector, frozen, log
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.emissions.independent import Family
from markov_engine.emissions.survey import EventSample
from markov_engine.errors import InputError
from markov_engine.probabilities import Slope
from markov_engine.sequences import Sequences

_TABLED = 4096
_LEAST_RATE = 1e-10  # so that a count stays possible in a state that has only seen zeros
# The direct formula's terms grow as rate * log(rate), and cancel. Its error here is about 1e-10.
_MAX_DIRECT_RATE = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(Family):
    """rates: (K,), or (K, D) for several independent counts an event."""

    name = "poisson"
    rates: Matrix

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.rates > 0).all():
            raise InputError(f"rates must be above 0, not {self.rates.min():g}")

    def distribution(self) -> Any:
        from scipy.stats import poisson  # slow to import, and fitting doesn't need it

        return poisson(self.rates)

    @staticmethod
    def features(values: Matrix) -> Sequence[Matrix]:
        return (values,)

    @classmethod
    def from_means(cls, *means: Matrix) -> Poisson:
        return cls(np.maximum(means[0], _LEAST_RATE))

    @property
    def expectations(self) -> Matrix:
        return self.rates

    @property
    def modes(self) -> Matrix:
        return np.maximum(np.ceil(self.rates) - 1, 0)

    @classmethod
    def survey(cls, data: Sequences) -> EventSample:
        values = data.as_numbers().values
        for value in values[_not_counts(values)][:1]:
            raise InputError(f"Poisson events are counts, not {value:g}; try --emission gaussian")
        return super().survey(data)

    def _distinct(self, data: Sequences) -> tuple[Matrix, Codes]:
        """Single small counts share their rows of the table, as symbols do."""
        rows = np.empty(len(data.values), np.int32)
        if self.dimensions == 1 and (most := _code(data.values.ravel(), rows)) >= 0:
            return np.append(np.nan, np.arange(most + 1.0))[:, None], rows
        return super()._distinct(data)

    def log_densities(self, values: Matrix) -> Matrix:
        if self.rates.max() > _MAX_DIRECT_RATE:
            log_probs = np.empty((self.states, len(values)))
            _fill_stable_log_probs(frozen(values), self.rates, _factorial_table(), log_probs)
            return log_probs.T
        shared = np.empty(len(values))
        _log_factorials(values, _factorial_table(), shared)
        if np.isnan(values.sum()):
            logs = log(self.rates) @ np.nan_to_num(values).T - self.rates @ ~np.isnan(values).T
        else:
            logs = log(self.rates) @ values.T - self.rates.sum(axis=1, keepdims=True)
        return np.subtract(logs, shared, out=logs).T

    def sums(self, values: Matrix, weights: Matrix) -> Matrix:
        if np.isnan(values.sum()):
            return super().sums(values, weights)
        return np.array(
            np.broadcast_arrays((np.ones(len(values)) @ weights)[:, None], weights.T @ values)
        )

    def parameters(self) -> Vector:
        return log(self.rates).ravel()

    def with_parameters(self, parameters: Vector) -> Poisson:
        return self.from_means(np.exp(parameters).reshape(self.rates.shape))

    def slope(self, statistics: Matrix, pseudo_count: float) -> Slope:
        expected, seen = (statistics[0] * self.rates).ravel(), statistics[1].ravel()
        return Slope(seen - expected, np.maximum(seen, expected))


def _not_counts(values: Matrix) -> Mask:
    return (values < 0) | (values > np.floor(values))


@cache
def _factorial_table() -> Vector:
    return np.array([math.lgamma(count + 1) for count in range(_TABLED)])


@lean_kernel
def _code(values: Vector, rows: Codes) -> int:
    """Write 0 for NaN and else the count plus 1. Return the largest, or -1 if one won't fit."""
    most, misfits = 0, 0
    for event in range(len(values)):
        value = values[event] if values[event] == values[event] else -1.0
        count = np.int32(min(max(value, -1.0), _TABLED - 1.0))
        misfits += (count != value) | (values[event] < 0)
        rows[event], most = count + 1, max(most, count)  # type: ignore[assignment]
    return -1 if misfits else most


@lean_kernel
def _log_factorials(values: Matrix, table: Vector, sums: Vector) -> None:
    """Add up each event's log factorials; infinity where a value isn't a count."""
    for event in range(len(sums)):
        total = 0.0
        for column in range(values.shape[1]):
            value = values[event, column]
            if value >= 0 and value == np.floor(value):
                total += table[np.uint32(value)] if value < _TABLED else math.lgamma(value + 1)
            elif not np.isnan(value):
                total = np.inf
        sums[event] = total


@inlined
def _compute_stable_log_prob(count: float, rate: float, log_factorials: Vector) -> float:
    """Return a Poisson log-probability. Large counts use the deviance and Stirling's series."""
    if count < 0 or count != np.floor(count):
        return -np.inf
    if count < _TABLED:
        return count * math.log(rate) - rate - log_factorials[np.uint32(count)]
    excess = count - rate
    log_ratio = math.log1p(excess / rate) if abs(excess) < rate / 2 else math.log(count / rate)
    return excess - count * log_ratio - math.log(2 * math.pi * count) / 2 - 1 / (12 * count)


@lean_kernel
def _fill_stable_log_probs(
    values: Matrix, rates: Matrix, log_factorials: Vector, log_probs: Matrix
) -> None:
    """Fill `log_probs` (K, events) from `values` (events, D), with NaN values summed out."""
    for state in range(len(rates)):
        for event in range(len(values)):
            total = 0.0
            for column in range(values.shape[1]):
                count = values[event, column]
                if not np.isnan(count):
                    total += _compute_stable_log_prob(count, rates[state, column], log_factorials)
            log_probs[state, event] = total
