"""Running sequences through a chain's automaton."""

import numpy as np

from markov_engine.arrays import Codes, Indices, Matrix, Vector
from markov_engine.chain.automaton import Automaton, follow
from markov_engine.chain.beliefs import Belief, add, clear, lent_beliefs, log_probability, observe
from markov_engine.compiled import inlined, lean_kernel


def log_likelihoods(automaton: Automaton, events: Codes, offsets: Indices) -> Vector:
    """Return each sequence's log-likelihood. Events are coded as the automaton takes them."""
    results = np.empty(len(offsets) - 1)
    if _score(automaton, events, offsets, results):
        beliefs = lent_beliefs(automaton)[:2]
        _score_with_nulls(automaton, events, offsets, *beliefs, results)
    return results


def next_probabilities(automaton: Automaton, events: Codes) -> Vector:
    """Return the distribution of the token after a sequence's first events: symbols, then END."""
    logs = np.empty(automaton.symbols + automaton.end)
    _predict(automaton, events, *lent_beliefs(automaton)[:2], logs)
    return np.exp(logs)


def distributions_in(automaton: Automaton, states: Indices) -> Matrix:
    """Return the distribution of the next token in each of `states`."""
    logs = np.empty((len(states), automaton.symbols + automaton.end))
    _fill_rows(automaton, states, logs)
    return np.exp(logs, out=logs)


@lean_kernel
def _score(automaton: Automaton, events: Codes, offsets: Indices, results: Vector) -> bool:
    """Score each sequence, leaving NaN for one that holds a null, and tell whether any does."""
    nulls = False
    for sequence in range(len(results)):
        total, state = 0.0, automaton.start
        for event in range(offsets[sequence], offsets[sequence + 1]):
            if events[event] == automaton.symbols:
                total, nulls = np.nan, True
                break
            log_step, state = follow(automaton, state, events[event])
            total += log_step
        if automaton.end:
            total += follow(automaton, state, automaton.symbols)[0]
        results[sequence] = total
    return nulls


@lean_kernel
def _score_with_nulls(
    automaton: Automaton,
    events: Codes,
    offsets: Indices,
    belief: Belief,
    spare: Belief,
    results: Vector,
) -> None:
    for sequence in range(len(results)):
        if np.isnan(results[sequence]):
            total = 0.0
            add(belief, automaton.start, 0.0)
            for event in range(offsets[sequence], offsets[sequence + 1]):
                total += observe(automaton, belief, spare, events[event])
            if automaton.end:
                total += log_probability(automaton, belief, automaton.symbols)
            results[sequence] = total
            clear(belief)


@inlined
def observe_anyway(automaton: Automaton, belief: Belief, spare: Belief, event: int) -> None:
    """Observe an event; if the model rules it out, go on from the context that it makes."""
    state = belief.states[0] if belief.size[0] == 1 else 0
    if observe(automaton, belief, spare, event) == -np.inf:
        add(belief, 0 if event == automaton.symbols else follow(automaton, state, event)[1], 0.0)


@lean_kernel
def _predict(
    automaton: Automaton, events: Codes, belief: Belief, spare: Belief, logs: Vector
) -> None:
    add(belief, automaton.start, 0.0)
    for event in range(len(events)):
        observe_anyway(automaton, belief, spare, events[event])
    for token in range(len(logs)):
        logs[token] = log_probability(automaton, belief, token)


@lean_kernel
def _fill_rows(automaton: Automaton, states: Indices, logs: Matrix) -> None:
    for row in range(len(states)):
        for token in range(logs.shape[1]):
            logs[row, token] = follow(automaton, states[row], token)[0]
