"""The jointly likeliest symbols for a chain's nulls: Viterbi over the automaton's states.

A gap lasts from a null until the state is certain again, and is solved alone. A step over a null
costs the arcs that can be reached, not states times symbols.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from markov_engine.arrays import Codes, Indices, Vector
from markov_engine.chain.automaton import Automaton, find_arc, follow
from markov_engine.chain.beliefs import Belief, add, clear, lent_beliefs, observe
from markov_engine.compiled import inlined, kernel


class _Room(NamedTuple):
    belief: Belief
    spare: Belief
    best: Vector  # by state: the best path's log-probability into the next layer; else -inf
    sources: Indices  # by state: where in the layer before that path comes from
    tokens: Indices  # by state: and by which token
    reached: Indices  # the states of the next layer
    later: Vector  # by state: the probability, up to a factor, of what follows; else 0
    sums: Vector  # by context: the same, a step earlier


def fill(
    automaton: Automaton, events: Codes, offsets: Indices, ended: bool
) -> tuple[Codes, Vector]:
    """Return the events with their nulls filled, and each filled one's posterior probability.

    Sequences that haven't `ended` are being continued, which needs no posteriors: there are none.
    """
    count, filled, chances = len(automaton.shorter), events.copy(), np.zeros(len(events) * ended)
    places = (np.zeros(count, np.int64) for _ in range(3))
    beliefs = lent_beliefs(automaton)[:2]
    room = _Room(*beliefs, np.full(count, -np.inf), *places, np.zeros(count), np.zeros(count))  # type: ignore[call-arg, arg-type]
    _fill(automaton, events, offsets, ended and automaton.end, room, filled, chances)
    return filled, chances


@kernel
def _fill(
    automaton: Automaton,
    events: Codes,
    offsets: Indices,
    ended: bool,
    room: _Room,
    filled: Codes,
    chances: Vector,
) -> None:
    tails = np.zeros((len(room.best), 2), np.int64)  # by state: a run of last nulls, now solved
    for sequence in range(len(offsets) - 1):
        state, at, end = automaton.start, offsets[sequence], offsets[sequence + 1]
        tail = end
        while tail > at and events[tail - 1] == automaton.symbols:
            tail -= 1
        while at < end:
            if events[at] != automaton.symbols:
                state, at = follow(automaton, state, events[at])[1], at + 1
            elif at >= tail and tails[state, 1] == end - at:
                for step in range(end - at):
                    filled[at + step] = filled[tails[state, 0] + step]
                    if len(chances):
                        chances[at + step] = chances[tails[state, 0] + step]
                break
            else:
                if at >= tail:
                    tails[state, 0], tails[state, 1] = at, end - at
                state, steps = _solve(
                    automaton, state, events[at:end], ended, room, filled[at:end], chances[at:end]
                )
                at += steps


@kernel
def _solve(
    automaton: Automaton,
    state: int,
    events: Codes,
    ended: bool,
    room: _Room,
    filled: Codes,
    chances: Vector,
) -> tuple[int, int]:
    """Fill the gap that these events begin with. Return the state after it, and its length."""
    states, best, layers = np.full(1, state), np.zeros(1), []  # type: ignore[var-annotated]
    add(room.belief, state, 0.0)
    while len(layers) < len(events) and (len(states) > 1 or not layers):
        event, size = events[len(layers)], 0
        if event == automaton.symbols:
            size = _extend_by_any(automaton, states, best, room)
        for source in range(0 if event == automaton.symbols else len(states)):
            log_step, target = follow(automaton, states[source], event)
            size = _offer(room, size, target, best[source] + log_step, source, event)
        reached = room.reached[:size].copy()
        layers.append(
            (states, room.belief.logs[states], room.sources[reached], room.tokens[reached])
        )
        if len(chances):
            observe(automaton, room.belief, room.spare, event)
        states, best = reached, room.best[reached]
        for each in reached:
            room.best[each] = -np.inf
    clear(room.belief)
    after = np.ones(len(states))
    for at in range(len(states) if ended and len(layers) == len(events) else 0):
        log_end = follow(automaton, states[at], automaton.symbols)[0]
        best[at], after[at] = best[at] + log_end, math.exp(log_end)
    if not len(states) or best.max() == -np.inf:
        return 0, len(layers)
    pick = best.argmax()
    last = states[pick]
    for step in range(len(layers) - 1, -1, -1):
        before, logs, sources, tokens = layers[step]
        filled[step] = tokens[pick]
        if len(chances):
            largest = max(after.max(), 1e-300)
            for at in range(len(states)):
                room.later[states[at]] = after[at] / largest
            after = _onward_by(automaton, before, tokens[pick], room.later)
            if events[step] == automaton.symbols:
                chosen, after = after, _onward_by_any(automaton, before, room)
                share = (np.exp(logs) * chosen).sum() / max((np.exp(logs) * after).sum(), 1e-300)
                chances[step] = min(share, 1.0)
            for each in states:
                room.later[each] = 0.0
        states, pick = before, sources[pick]
    return last, len(layers)


@inlined
def _offer(room: _Room, size: int, target: int, score: float, source: int, token: int) -> int:
    if score > room.best[target]:
        if room.best[target] == -np.inf:
            room.reached[size] = target
            size += 1
        room.best[target], room.sources[target], room.tokens[target] = score, source, token
    return size


@kernel
def _contexts(automaton: Automaton, states: Indices, best: Vector) -> list[Any]:
    """Return (context, -score, source) for all that the states back off to, sorted."""
    entries = []
    for source in range(len(states)):
        context, score = states[source], best[source]
        while context >= 0 and score > -np.inf:
            entries.append((context, -score, source))
            context, score = automaton.shorter[context], score + automaton.log_backoffs[context]
    entries.sort()
    return entries


@kernel
def _extend_by_any(automaton: Automaton, states: Indices, best: Vector, room: _Room) -> int:
    """Each arc is taken from the best source that has no longer context's arc for its token."""
    entries, size = _contexts(automaton, states, best), 0
    for first in range(len(entries)):
        context = entries[first][0]
        if first and entries[first - 1][0] == context:
            continue
        for arc in range(automaton.arc_offsets[context], automaton.arc_offsets[context + 1]):
            token, at = automaton.keys[arc] - context * (automaton.symbols + 1), first
            while token < automaton.symbols and at < len(entries) and entries[at][0] == context:
                _, cost, source = entries[at]
                if (
                    states[source] == context
                    or find_arc(automaton, states[source], token)[1] == arc
                ):
                    score = automaton.log_probabilities[arc] - cost
                    size = _offer(room, size, automaton.targets[arc], score, source, token)
                    break
                at += 1
    return size


@kernel
def _onward_by(automaton: Automaton, states: Indices, token: int, later: Vector) -> Vector:
    onward = np.empty(len(states))
    for at in range(len(states)):
        log_step, target = follow(automaton, states[at], token)
        onward[at] = math.exp(log_step) * later[target]
    return onward


@kernel
def _onward_by_any(automaton: Automaton, states: Indices, room: _Room) -> Vector:
    """A context's sum is that of its arcs, and its shorter context's less the arcs it replaces."""
    done = -1
    for context, _, _ in _contexts(automaton, states, np.zeros(len(states))):
        if context != done:
            done, own, rest = context, 0.0, room.sums[automaton.shorter[context]]
            for arc in range(automaton.arc_offsets[context], automaton.arc_offsets[context + 1]):
                if automaton.keys[arc] - context * (automaton.symbols + 1) < automaton.symbols:
                    own += _onward(automaton, arc, room.later)
                    rest -= _onward(automaton, automaton.shorter_arcs[arc], room.later)
            share = math.exp(automaton.log_backoffs[context]) if context else 0.0
            room.sums[context] = own + share * max(rest, 0.0)
    return room.sums[states]


@inlined
def _onward(automaton: Automaton, arc: int, later: Vector) -> float:
    return math.exp(automaton.log_probabilities[arc]) * later[automaton.targets[arc]]
