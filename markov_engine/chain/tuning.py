"""A chain's gradient. Each context chooses among its own arcs and backing off, and those choices'
probabilities can be tuned by a log factor each: first the arcs', then the contexts'.
"""

import math

import numpy as np

from markov_engine.arrays import Codes, Indices, Vector, offsets_of, totals
from markov_engine.chain.automaton import Automaton, find_arc, follow
from markov_engine.chain.levels import Level
from markov_engine.chain.smoothing import Estimate
from markov_engine.compiled import lean_kernel
from markov_engine.errors import InputError
from markov_engine.probabilities import Slope


def tuned(levels: list[Level], estimates: list[Estimate], tuning: Vector) -> list[Estimate]:
    first = estimates[0]
    estimates = [Estimate(first.own + first.backoff / len(first.own), np.zeros(1)), *estimates[1:]]
    sizes = [len(each.own) for each in estimates] + [len(each.backoff) for each in estimates]
    if tuning.shape != (sum(sizes),) or not np.isfinite(tuning).all():
        raise InputError("its tuning doesn't suit its counts")
    factors = np.split(np.exp(np.clip(tuning, -200, 200)), offsets_of(np.array(sizes))[1:-1])
    result = []
    for at, (level, estimate) in enumerate(zip(levels, estimates, strict=True)):
        own, backoff = estimate.own * factors[at], estimate.backoff * factors[len(levels) + at]
        whole = level.per_context(own) + backoff
        result.append(Estimate(own / whole[level.contexts], backoff / whole))
    return result


def choice_counts(automaton: Automaton, events: Codes, offsets: Indices, weights: Vector) -> Vector:
    """Return how often each choice is expected to have been made. A null cuts the context short."""
    counts = np.zeros(len(automaton.keys) + len(automaton.shorter))
    _count(automaton, events, offsets, weights, counts)
    return counts


def slope_of_choices(automaton: Automaton, counts: Vector) -> Slope:
    contexts = np.arange(len(automaton.shorter))
    owners = np.append(automaton.keys // (automaton.symbols + 1), contexts)
    chances = np.append(automaton.own, np.exp(automaton.log_backoffs) * (contexts > 0))
    expected = chances * totals(owners, counts, len(contexts))[owners]
    return Slope(counts - expected, np.maximum(counts, expected))


@lean_kernel
def _count(
    automaton: Automaton, events: Codes, offsets: Indices, weights: Vector, counts: Vector
) -> None:
    for sequence in range(len(weights)):
        state = automaton.start
        for token in events[offsets[sequence] : offsets[sequence + 1]]:
            if token >= automaton.symbols:
                state = 0
                continue
            context = state
            log_whole, state = follow(automaton, state, token)
            mass = weights[sequence] * math.exp(-log_whole) if log_whole > -700 else 0.0
            while context >= 0:
                arc = find_arc(automaton, context, token)[1]
                if arc >= automaton.arc_offsets[context]:
                    counts[arc] += mass * automaton.own[arc]
                mass *= math.exp(automaton.log_backoffs[context])
                shorter = automaton.shorter[context]
                if shorter >= 0:
                    below = math.exp(follow(automaton, shorter, token)[0])
                    counts[len(automaton.keys) + context] += mass * below
                context = shorter
