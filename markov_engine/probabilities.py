"""Distributions as arrays: checking them, fitting them to counts, and drawing from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from markov_engine.arrays import Codes, Matrix, Vector, frozen, log
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.errors import InputError

# Wide enough for float32 or six printed digits a value.
_SUM_TOLERANCE = 1e-5
_ROUNDING_TOLERANCE = 1e-13


def numbers(name: str, values: Any, dimensions: int) -> Matrix:
    """Return a float64 copy of a list, an array or a scipy sparse matrix."""
    try:
        array = np.array(values.toarray() if hasattr(values, "toarray") else values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, in rows of one length: {error}") from error
    if array.ndim != dimensions or not array.size:
        kind = "a list of numbers" if dimensions == 1 else "a matrix"
        raise InputError(f"{name} must be {kind}, but has shape {array.shape}")
    return array


def check_rows(name: str, sums: Vector, minima: Vector, *, numbered: bool = True) -> None:
    """Refuse the first row that isn't a distribution, given each row's sum and least value."""
    for row in np.flatnonzero(~((minima >= 0) & (np.abs(sums - 1) <= _SUM_TOLERANCE)))[:1]:
        fault = f"sums to {sums[row]:.10g}, not 1"
        if not minima[row] >= 0 or np.isnan(sums[row]):
            fault = "holds NaN" if np.isnan(sums[row]) else f"holds {minima[row]:g}, below 0"
        raise InputError(f"{name}: row {row} {fault}" if numbered else f"{name} {fault}")


def distributions(name: str, values: Any, dimensions: int) -> Matrix:
    """Return a distribution, or a matrix with one a row, checked, read-only and as given."""
    array = numbers(name, values, dimensions)
    rows = np.atleast_2d(array)
    check_rows(name, rows.sum(axis=1), rows.min(axis=1), numbered=dimensions == 2)
    return frozen(array)


def normalize_rows(rows: Any) -> Any:
    """Return dense or CSR distributions that sum to 1; `rows` itself if they do so to rounding.

    A model stores its rows as given, and computes with these: an error within `_SUM_TOLERANCE`
    would otherwise compound at every step.
    """
    sums = rows.sum(axis=-1)
    if np.abs(sums - 1).max() <= _ROUNDING_TOLERANCE:
        return rows
    if isinstance(rows, np.ndarray):
        return frozen(rows / sums[..., None])
    return (rows / sums[:, None]).tocsr()


def reestimated(previous: Matrix, counts: Matrix, pseudo_count: float) -> Matrix:
    """Return the most probable distributions given counts. Zeros of `previous` stay zeros.

    A row with no counts at all says nothing new, and is kept.
    """
    counts = np.where(previous > 0, counts + pseudo_count, 0.0)
    totals = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, totals, out=previous.copy(), where=totals > 0)


def log_prior(probabilities: Matrix, pseudo_count: float) -> float:
    """Return the log density, up to a constant, of the Dirichlet prior behind `reestimated`."""
    if not pseudo_count:
        return 0.0
    return pseudo_count * float(log(probabilities[probabilities > 0]).sum())


def by_state(name: str, values: Any) -> Matrix:
    """Return finite parameters, given as (K,) or (K, D), as (K, D)."""
    flat = np.ndim(np.asarray(values, object)) == 1
    array = numbers(name, values, 1)[:, None] if flat else numbers(name, values, 2)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite")
    return frozen(array)


@dataclass(frozen=True)
class Slope:
    """How an objective depends on each of a model's parameters."""

    gradient: Vector
    information: Vector  # roughly how sharply it curves
    reach: Vector | float = 4.0  # the longest step that is worth a try

    @classmethod
    def joined(cls, parts: Sequence[Slope]) -> Slope:
        rows = (np.broadcast_arrays(*vars(part).values()) for part in parts)
        return cls(*map(np.concatenate, zip(*rows, strict=True)))


def logits(probabilities: Matrix) -> Vector:
    """Return the free parameters of distributions: the logs of all that isn't 0."""
    return log(probabilities[probabilities > 0])


def from_logits(previous: Matrix, parameters: Vector) -> Matrix:
    """Return distributions that have the zeros of `previous`, and no others."""
    logs = np.full(previous.shape, -np.inf)
    logs[previous > 0] = parameters
    odds = np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -600)) * (previous > 0)
    return odds / odds.sum(axis=-1, keepdims=True)


def slope_of(probabilities: Matrix, counts: Matrix, pseudo_count: float) -> Slope:
    """Return the slope in `logits` of the log-likelihood that gave these expected counts."""
    free = probabilities > 0
    counts = np.where(free, counts + pseudo_count, 0.0)
    expected = probabilities * counts.sum(axis=-1, keepdims=True)
    return Slope((counts - expected)[free], np.maximum(counts, expected)[free])


def choices(rows: Matrix, which: Codes, random: np.random.Generator) -> Codes:
    """Draw a column from each of the chosen rows."""
    chosen = np.empty(len(which), np.int32)
    _choose(np.cumsum(rows, axis=1), frozen(which), random.random(len(which)), chosen)
    return chosen


@inlined
def choice(cumulative: Vector, uniform: float, base: float) -> int:
    """Return the first place where a running total from `base` passes a share of its rise."""
    low, high, wanted = 0, len(cumulative) - 1, base + uniform * (cumulative[-1] - base)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative[middle] > wanted else (middle + 1, high)
    return low


@lean_kernel
def _choose(cumulative: Matrix, which: Codes, uniforms: Vector, chosen: Codes) -> None:
    for at in range(len(which)):
        chosen[at] = choice(cumulative[which[at]], uniforms[at], 0.0)
