"""Summing out nulls: after one, a chain's state is uncertain until enough symbols have followed."""

import math
import threading
from typing import NamedTuple

import numpy as np

from markov_engine.arrays import Indices, Vector
from markov_engine.chain.automaton import Automaton, follow
from markov_engine.compiled import inlined

_kept = threading.local()


class Belief(NamedTuple):
    """A sparse distribution over an automaton's states, in logs so that none underflows."""

    size: Indices  # (1,)
    states: Indices  # (C,), of which the first `size` are held
    logs: Vector  # (C,) by state; -inf where not held


def blank_belief(automaton: Automaton) -> Belief:
    count = len(automaton.shorter)
    return Belief(np.zeros(1, np.int64), np.empty(count, np.int64), np.full(count, -np.inf))


def lent_beliefs(automaton: Automaton) -> tuple[Belief, Belief, Belief]:
    """Return blank beliefs that are this thread's until it asks again.

    Making them anew would cost a short call time in proportion to the model's size. They stay
    as large as the largest model that the thread has used: 48 bytes a state.
    """
    beliefs = getattr(_kept, "beliefs", None)
    if beliefs is None or len(beliefs[0].logs) < len(automaton.shorter):
        beliefs = _kept.beliefs = tuple(blank_belief(automaton) for _ in range(3))
    for size, states, logs in beliefs:
        if size[0]:
            logs[states[: size[0]]], size[0] = -np.inf, 0
    return beliefs


@inlined
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


@inlined
def add(belief: Belief, state: int, log_mass: float) -> None:
    if log_mass > -np.inf:
        if belief.logs[state] == -np.inf:
            belief.states[belief.size[0]] = state
            belief.size[0] += 1
        belief.logs[state] = _log_add(belief.logs[state], log_mass)


@inlined
def clear(belief: Belief) -> None:
    for held in range(belief.size[0]):
        belief.logs[belief.states[held]] = -np.inf
    belief.size[0] = 0


@inlined
def log_probability(automaton: Automaton, belief: Belief, token: int) -> float:
    """Return the log-probability that `token` comes next."""
    result = -np.inf
    for held in range(belief.size[0]):
        state = belief.states[held]
        result = _log_add(result, belief.logs[state] + follow(automaton, state, token)[0])
    return result


@inlined
def add_contexts(automaton: Automaton, belief: Belief, reached: Belief) -> None:
    """Add the mass that reaches each context from `belief`, by backing off or by being there."""
    for held in range(belief.size[0]):
        state = belief.states[held]
        log_mass = belief.logs[state]
        while state >= 0:
            add(reached, state, log_mass)
            log_mass += automaton.log_backoffs[state]
            state = automaton.shorter[state]


@inlined
def _spread_over_symbols(automaton: Automaton, belief: Belief, reached: Belief) -> None:
    """Move `belief` on by one unknown symbol, at the cost of the arcs that it can take.

    Each context's arcs carry all the mass that reaches it by backing off. That sends some down a
    shorter context's arc although a longer one has its own, so that much is then taken back.
    """
    add_contexts(automaton, belief, reached)
    clear(belief)
    for taking_back in range(2):
        for held in range(reached.size[0]):
            state = reached.states[held]
            backed_off = reached.logs[state] + automaton.log_backoffs[state]
            for arc in range(automaton.arc_offsets[state], automaton.arc_offsets[state + 1]):
                if automaton.keys[arc] - state * (automaton.symbols + 1) == automaton.symbols:
                    continue  # A null is an event, so it isn't END.
                if not taking_back:
                    log_mass = reached.logs[state] + automaton.log_probabilities[arc]
                    add(belief, automaton.targets[arc], log_mass)
                elif state and backed_off > -np.inf:
                    other = automaton.shorter_arcs[arc]
                    had = belief.logs[automaton.targets[other]]
                    share = math.exp(backed_off + automaton.log_probabilities[other] - had)
                    left = had + math.log1p(-share) if share < 1 else -np.inf
                    belief.logs[automaton.targets[other]] = left
    clear(reached)


@inlined
def observe(automaton: Automaton, belief: Belief, spare: Belief, event: int) -> float:
    """Update `belief` with a symbol or a null, and return the event's log-probability."""
    null = event == automaton.symbols
    if null:
        _spread_over_symbols(automaton, belief, spare)
    for held in range(belief.size[0]):
        state = belief.states[held]
        log_step, target = (0.0, state) if null else follow(automaton, state, event)
        add(spare, target, belief.logs[state] + log_step)
    clear(belief)
    log_total = -np.inf
    for held in range(spare.size[0]):
        log_total = _log_add(log_total, spare.logs[spare.states[held]])
    for held in range(spare.size[0]):
        add(belief, spare.states[held], spare.logs[spare.states[held]] - log_total)
    clear(spare)
    return log_total
