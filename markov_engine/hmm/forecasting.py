"""What comes next in an HMM: distributions of states, intervals of numbers, and draws."""

import numpy as np

from markov_engine.arrays import Codes, Mask, Matrix, Vector
from markov_engine.compiled import lean_kernel
from markov_engine.emissions.numeric import NumericEmission
from markov_engine.hmm import inference
from markov_engine.hmm.evidence import Dynamics, Evidence
from markov_engine.probabilities import choice

_HALVINGS = 48


def before_each(dynamics: Dynamics, evidence: Evidence) -> Matrix:
    """Return (events, K) the state's distribution at each event, given the events before it."""
    beliefs = np.roll(inference.filtered(dynamics, evidence) @ dynamics.transitions, 1, axis=0)
    beliefs[evidence.offsets[:-1][evidence.lengths > 0]] = dynamics.start
    return beliefs


def next_states(dynamics: Dynamics, evidence: Evidence) -> Matrix:
    """Return (N, K) the state's distribution just after each sequence's last event."""
    rows = np.empty((1 + len(evidence.rows), len(dynamics.start)))
    rows[0] = 0.0
    inference.filtered(dynamics, evidence, rows[1:])
    beliefs = rows.take(evidence.offsets[1:], axis=0) @ dynamics.transitions
    beliefs[evidence.lengths == 0] = dynamics.start
    return beliefs


def quantiles(emission: NumericEmission, beliefs: Matrix, share: float) -> Matrix:
    """Return (N, D) the least value of each number that has `share` of the probability below."""

    def reached(values: Matrix) -> Mask:
        return np.einsum("nk,nkd->nd", beliefs, emission.below(values)) >= share * mass

    mass, low = beliefs.sum(axis=1, keepdims=True), beliefs @ emission.expectations
    high, width = low.copy(), np.abs(low) * 1e-9 + 1e-9
    while (outside := (reached(low) | ~reached(high)) & (mass > 0) & (width < 1e200)).any():
        low, high, width = low - width * outside, high + width * outside, width * 16
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        above = reached(middle)
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.where(reached(np.floor(high)), np.floor(high), high)  # whole, for counts


def draw_states(
    first: Vector, transitions: Matrix, count: int, length: int, random: np.random.Generator
) -> Codes:
    """Return `count` paths of states, end to end, each begun from the distribution `first`."""
    states, rows = np.empty((count, length), np.int32), np.vstack([transitions, first])
    _walk(rows.cumsum(axis=1), random.random(states.shape), states)
    return states.ravel()


@lean_kernel
def _walk(cumulative: Matrix, uniforms: Matrix, states: Codes) -> None:
    for path in range(len(states)):
        state = len(cumulative) - 1
        for step in range(states.shape[1]):
            states[path, step] = state = choice(cumulative[state], uniforms[path, step], 0.0)
