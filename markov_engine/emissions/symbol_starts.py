"""Starts for categorical HMMs, made from 2-gram counts alone, so that sharding can't change them.

Symbols that one state emits are preceded and followed by the same things. So symbols are clustered
by their neighbours, a cluster a state, and the transitions are counted between the clusters.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from markov_engine.arrays import Matrix, Vector
from markov_engine.chain.counts import GramCounts

_CLUSTER_ROUNDS = 10


@dataclass(frozen=True)
class _Style:
    sharpness: float  # how wholly a symbol belongs to its nearest cluster
    doubt: float  # the share spread evenly, since EM is slow to grow a probability from near 0
    noise: float  # tells apart states that share a cluster, as some must if symbols are few


# Restarts take these in turn. Firm clusters suit large vocabularies; loose ones suit states that
# emit the same symbols.
_STYLES = (_Style(3, 0.3, 0.7), _Style(30, 0.1, 0.3), _Style(10, 0.7, 0.7), _Style(3, 0.3, 1.2))


def start_from_bigrams(
    counts: GramCounts, states: int, attempt: int, random: np.random.Generator
) -> tuple[Vector, Matrix, Matrix]:
    """Return a start (K,), transitions (K, K) and emission probabilities (K, V)."""
    bigrams, unigrams = counts.bigrams, counts.unigrams
    style = _STYLES[attempt % len(_STYLES)]
    members = _cluster(_neighbours(bigrams), unigrams, states, style.sharpness, random)
    blurred = _softened(members, style.doubt) * random.lognormal(0, style.noise, members.shape)
    transitions = _softened(members.T @ (bigrams @ members), style.doubt)
    transitions *= random.lognormal(0, style.noise, transitions.shape)
    start = _softened(counts.initial @ members, style.doubt)
    return start, _normalised(transitions), _normalised(blurred.T * unigrams)


def _neighbours(bigrams: Any) -> Any:
    """Return a unit row for each symbol, whose dot products are Bhattacharyya coefficients."""
    from scipy.sparse import hstack  # slow to import, and most commands don't need it

    both = hstack([bigrams, bigrams.T], format="csr")
    both.data = np.sqrt(both.data / np.repeat(both.sum(axis=1), np.diff(both.indptr)))
    return both


def _cluster(
    points: Any, weights: Vector, count: int, sharpness: float, random: np.random.Generator
) -> Matrix:
    """Return (V, count) soft memberships from spherical k-means, seeded as in k-means++.

    They are soft so that rounding in the counts can't flip a symbol from one cluster to another.
    """
    likeness = np.empty((len(weights), count))
    distances = np.ones(len(weights))
    for cluster in range(count):
        odds = weights * (distances + 1e-6)
        seed = random.choice(len(weights), p=odds / odds.sum())
        likeness[:, cluster] = points @ points[[seed]].toarray()[0]
        distances = np.clip(1 - likeness[:, cluster], 0, distances)
    for _ in range(_CLUSTER_ROUNDS):
        centres = points.T @ (
            _memberships(likeness, weights, sharpness) * (weights / weights.max())[:, None]
        )
        likeness = points @ (centres / np.maximum(np.linalg.norm(centres, axis=0), 1e-300))
    return _memberships(likeness, weights, sharpness)


def _memberships(likeness: Matrix, weights: Vector, sharpness: float) -> Matrix:
    # Likeness is judged against its usual spread, which is small where states emit alike.
    shortfall = likeness.max(axis=1, keepdims=True) - likeness
    spread = np.average(shortfall.mean(axis=1), weights=weights) + 1e-6
    return _normalised(np.exp(-np.minimum(sharpness * shortfall / spread, 100)))


def _normalised(rows: Matrix) -> Matrix:
    return rows / rows.sum(axis=-1, keepdims=True)


def _softened(counts: Matrix, doubt: float) -> Matrix:
    return (1 - doubt) * _normalised(counts + 1e-200) + doubt / counts.shape[-1]
