"""Forward and backward in logs: slow, but exact where scaled arithmetic loses a state.

Each row is kept normalised, with the logs of the normalisers apart, so that a long sequence's large
totals don't swamp the digits of its beliefs.
"""

import math
from typing import NamedTuple

import numpy as np

from markov_engine.arrays import Codes, Indices, Matrix, Vector
from markov_engine.compiled import inlined, kernel


class LogProblem(NamedTuple):
    """A model and evidence, all in logs."""

    start: Vector
    transitions: Matrix
    table: Matrix
    rows: Codes
    offsets: Indices


@inlined
def _log_sum(terms: Vector) -> float:
    largest, total = -np.inf, 0.0
    for term in terms:
        largest = max(largest, term)
    for term in terms:
        if term > largest - 50.0:
            total += math.exp(term - largest)
    return largest + math.log(total)


@inlined
def step_in_logs(
    transitions: Matrix, logs: Matrix, before: Vector, terms: Vector, after: Vector
) -> None:
    """Write the log distribution of the next state, given that of this one.

    One product of probabilities serves each state that gets enough for underflow not to matter.
    """
    largest = -1e308
    for state in range(len(before)):
        largest, after[state] = max(largest, before[state]), 0.0
    for origin in range(len(before)):
        share = math.exp(before[origin] - largest)
        for state in range(len(after)):
            after[state] += share * transitions[origin, state]
    for state in range(len(after)):
        if after[state] > 1e-250:
            after[state] = largest + math.log(after[state])
        else:
            for origin in range(len(before)):
                terms[origin] = before[origin] + logs[origin, state]
            after[state] = _log_sum(terms)


@inlined
def weigh_in_logs(belief: Vector, likelihoods: Vector) -> float:
    """Update a belief with an event's likelihoods, and return the event's log-probability."""
    for state in range(len(belief)):
        belief[state] += likelihoods[state]
    total = _log_sum(belief)
    if total > -np.inf:
        for state in range(len(belief)):
            belief[state] -= total
    return total


@kernel
def forward_in_logs(problem: LogProblem) -> tuple[Matrix, Vector]:
    """Return (events, K) log filtered beliefs, and each event's log-probability given the past."""
    start, transitions, table, rows, offsets = problem
    beliefs, steps = np.empty((len(rows), len(start))), np.empty(len(rows))
    terms, plain = np.empty(len(start)), np.exp(transitions)
    for sequence in range(len(offsets) - 1):
        for event in range(offsets[sequence], offsets[sequence + 1]):
            if event == offsets[sequence]:
                for state in range(len(start)):
                    beliefs[event, state] = start[state]
            else:
                step_in_logs(plain, transitions, beliefs[event - 1], terms, beliefs[event])
            steps[event] = weigh_in_logs(beliefs[event], table[rows[event]])
    return beliefs, steps


@kernel
def backward_in_logs(problem: LogProblem, steps: Vector) -> Matrix:
    """Return (events, K) log betas, each less the sum of `steps` over the events after it."""
    start, transitions, table, rows, offsets = problem
    betas = np.zeros((len(rows), len(start)))
    message, terms = np.empty(len(start)), np.empty(len(start))
    reverse = transitions.T.copy()
    plain = np.exp(reverse)
    for sequence in range(len(offsets) - 1):
        for event in range(offsets[sequence + 1] - 1, offsets[sequence], -1):
            for state in range(len(start)):
                message[state] = betas[event, state] + table[rows[event], state] - steps[event]
            step_in_logs(plain, reverse, message, terms, betas[event - 1])
    return betas


@kernel
def transitions_in_logs(
    problem: LogProblem, beliefs: Matrix, steps: Vector, betas: Matrix, weights: Vector
) -> Matrix:
    """Return the weighted expected transitions, given what the two recursions above returned."""
    start, transitions, table, rows, offsets = problem
    counts = np.zeros((len(start), len(start)))
    for sequence in range(len(weights)):
        for event in range(offsets[sequence] + 1, offsets[sequence + 1]):
            for state in range(len(start)):
                message = betas[event, state] + table[rows[event], state] - steps[event]
                for origin in range(len(start)):
                    log_pair = beliefs[event - 1, origin] + transitions[origin, state] + message
                    counts[origin, state] += weights[sequence] * math.exp(log_pair)
    return counts


@kernel
def running_sums(steps: Vector, offsets: Indices) -> Vector:
    """Return the cumulative sums of `steps` within each sequence."""
    sums = steps.copy()
    for sequence in range(len(offsets) - 1):
        for event in range(offsets[sequence] + 1, offsets[sequence + 1]):
            sums[event] += sums[event - 1]
    return sums
