"""The estimators. Each has the form P(x | c) = own(c, x) + backoff(c) * P(x | shorter c).

The shorter context lacks the oldest token. Below the empty context lies the uniform distribution.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from markov_engine.arrays import Vector
from markov_engine.chain.levels import Level

_FALLBACK_DISCOUNTS = np.array([0.5, 1.0, 1.5])


@dataclass(frozen=True)
class Estimate:
    """One level's share of the model."""

    own: Vector  # (A,)
    backoff: Vector  # (C,)


def _share_out(level: Level, kept: Vector, set_aside: Vector | float) -> Estimate:
    """Normalise the counts that the arcs keep and that each context sets aside for backing off."""
    totals = level.per_context(kept) + set_aside
    return Estimate(kept / totals[level.contexts], set_aside / totals)


def maximum_likelihood(levels: list[Level], start: int) -> list[Estimate]:
    return [_share_out(level, level.counts, 0.0) for level in levels]


def add_one(levels: list[Level], start: int) -> list[Estimate]:
    # Only a whole context counts: one of full length, or one that reaches back to START.
    tokens = len(levels[0].tokens)
    estimates = []
    for level in levels:
        whole = (level is levels[-1]) | (level.oldest[level.contexts] == start)
        estimates.append(_share_out(level, level.counts * whole, tokens))
    return estimates


def witten_bell(levels: list[Level], start: int) -> list[Estimate]:
    return maximum_likelihood(levels[:1], start) + [
        _share_out(level, level.counts, level.per_context(level.counts > 0)) for level in levels[1:]
    ]


def kneser_ney(levels: list[Level], start: int) -> list[Estimate]:
    estimates = []
    for level, above in zip(levels, [*levels[1:], None], strict=True):
        # Below the top, an arc counts the distinct tokens that came before its context.
        counts = level.cut_short
        if above is not None:
            counts = counts + np.bincount(above.shorter_arcs, minlength=len(counts))
        discounts = np.zeros(len(counts)) if level is levels[0] else _discounts(counts)
        estimates.append(_share_out(level, counts - discounts, level.per_context(discounts)))
    return estimates


def _discounts(counts: Vector) -> Vector:
    """Return each count's discount: Chen and Goodman's three, for counts of 1, 2, and 3 or more.

    A fractional count takes the discount of the next whole number, scaled down in proportion.
    """
    whole = np.maximum(np.ceil(counts - 1e-9), 1)
    n = np.bincount(np.minimum(whole, 5).astype(np.int64), minlength=6)[1:5]
    sizes, discounts = np.arange(1, 4), _FALLBACK_DISCOUNTS
    if n.all():
        estimated = sizes - (sizes + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:3]
        if (estimated > 0).all():
            discounts = estimated
    return discounts[np.minimum(whole, 3).astype(np.int64) - 1] * counts / whole


# Each takes the levels and the token for START.
ESTIMATORS: dict[str, Callable[[list[Level], int], list[Estimate]]] = {
    "none": maximum_likelihood,
    "add-one": add_one,
    "witten-bell": witten_bell,
    "kneser-ney": kneser_ney,
}
