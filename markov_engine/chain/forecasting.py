"""What comes next in a chain: the likeliest symbols, and draws."""

import math

import numpy as np

from markov_engine.arrays import Codes, Indices, Matrix, Vector
from markov_engine.chain.automaton import Automaton, follow
from markov_engine.chain.beliefs import Belief, add, add_contexts, clear, lent_beliefs, observe
from markov_engine.chain.scoring import observe_anyway
from markov_engine.compiled import inlined, kernel, lean_kernel
from markov_engine.generative import Forecast, keep_likeliest
from markov_engine.probabilities import choice


def forecast(
    automaton: Automaton, events: Codes, offsets: Indices, steps: int, top: int, every: bool
) -> Forecast:
    """Look `steps` ahead from each sequence's end or, with `every`, from just before each event."""
    rows = len(events) if every else len(offsets) - 1
    codes, chances, ended = np.empty((rows, top), np.int64), np.empty((rows, top)), np.empty(rows)
    beliefs, states = lent_beliefs(automaton), len(automaton.shorter)
    # Remembering each state's answer isn't worth its table for a few rows.
    room = (
        np.empty(automaton.symbols + 1),
        np.full(states * (rows * automaton.symbols > states), -1),
    )
    _forecast(automaton, events, offsets, steps, every, beliefs, *room, codes, chances, ended)
    return Forecast(codes, chances, ended if automaton.end else None)


@inlined
def _look_ahead(
    automaton: Automaton, belief: Belief, spare: Belief, steps: int, distribution: Vector
) -> float:
    """Write the symbols' probabilities, and return that of an END first. `belief` is used up."""
    log_going = 0.0
    for _ in range(steps - 1):
        log_going += observe(automaton, belief, spare, automaton.symbols)
    for token in range(len(distribution)):
        distribution[token] = 0.0
    add_contexts(automaton, belief, spare)
    for held in range(spare.size[0]):
        state = spare.states[held]
        mass, base = math.exp(spare.logs[state] + log_going), state * (automaton.symbols + 1)
        for arc in range(automaton.arc_offsets[state], automaton.arc_offsets[state + 1]):
            distribution[automaton.keys[arc] - base] += mass * automaton.own[arc]
    clear(belief)
    clear(spare)
    return distribution[-1] - math.expm1(log_going)


@lean_kernel
def _forecast(
    automaton: Automaton,
    events: Codes,
    offsets: Indices,
    steps: int,
    every: bool,
    beliefs: tuple[Belief, ...],
    distribution: Vector,
    known_rows: Indices,
    codes: Indices,
    chances: Matrix,
    ended: Vector,
) -> None:
    belief, spare, ahead = beliefs
    row = 0
    for sequence in range(len(offsets) - 1):
        add(belief, automaton.start, 0.0)
        end = offsets[sequence + 1]
        for event in range(offsets[sequence], end + 1):
            if every == (event < end):
                certain = belief.size[0] == 1 and len(known_rows) > 0
                known = known_rows[belief.states[0]] if certain else -1
                if known >= 0:
                    ended[row] = ended[known]
                    for at in range(codes.shape[1]):
                        codes[row, at], chances[row, at] = codes[known, at], chances[known, at]
                else:
                    for held in range(belief.size[0]):
                        add(ahead, belief.states[held], belief.logs[belief.states[held]])
                    ended[row] = _look_ahead(automaton, ahead, spare, steps, distribution)
                    keep_likeliest(distribution[:-1], codes[row], chances[row])
                    if certain:
                        known_rows[belief.states[0]] = row
                row += 1
            if event < end:
                observe_anyway(automaton, belief, spare, events[event])
        clear(belief)


def draw(
    automaton: Automaton, prefix: Codes, count: int, length: int, random: np.random.Generator
) -> tuple[Codes, Indices]:
    """Return the events and lengths of `count` continuations, which stop at END or `length`."""
    belief, spare, _ = lent_beliefs(automaton)
    _settle(automaton, prefix, belief, spare)
    states = belief.states[: belief.size[0]]
    firsts = random.choice(states, count, p=np.exp(belief.logs[states]))
    events, lengths = np.empty(count * length, np.int32), np.zeros(count, np.int64)
    _walk(automaton, np.append(0, automaton.own).cumsum(), firsts, length, random, events, lengths)
    return events[: lengths.sum()].copy(), lengths


@lean_kernel
def _settle(automaton: Automaton, events: Codes, belief: Belief, spare: Belief) -> None:
    add(belief, automaton.start, 0.0)
    for event in events:
        observe_anyway(automaton, belief, spare, event)


@kernel
def _walk(
    automaton: Automaton,
    cumulative: Vector,
    firsts: Indices,
    length: int,
    random: np.random.Generator,
    events: Codes,
    lengths: Indices,
) -> None:
    done = 0
    for sequence in range(len(firsts)):
        state = firsts[sequence]
        while lengths[sequence] < length:
            context = state
            while context and random.random() < math.exp(automaton.log_backoffs[context]):
                context = automaton.shorter[context]
            first, last = automaton.arc_offsets[context], automaton.arc_offsets[context + 1]
            arc = first + choice(
                cumulative[first + 1 : last + 1], random.random(), cumulative[first]
            )
            token = automaton.keys[arc] - context * (automaton.symbols + 1)
            if token == automaton.symbols:
                break
            events[done], state = token, follow(automaton, state, token)[1]
            done += 1
            lengths[sequence] += 1
