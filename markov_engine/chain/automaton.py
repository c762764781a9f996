"""A chain of any order as a backoff automaton, whose state is the longest context seen in training.

A token with no arc from the state is looked up in ever shorter contexts, paying each one's backoff
weight. The empty context, state 0, has an arc for every token, numbered as the token is.
"""

from typing import Any, NamedTuple

import numpy as np

from markov_engine.arrays import Codes, Indices, Vector, log, offsets_of
from markov_engine.chain.levels import Level
from markov_engine.chain.smoothing import Estimate
from markov_engine.compiled import inlined, lean_kernel, prefetch
from markov_engine.hashing import slot_of

_MOST_TABULATED = 1 << 20


class Automaton(NamedTuple):
    symbols: int  # V. As input, V is a null and V + 1 a novel symbol; on an arc, V is END.
    end: bool
    start: int  # the state before the first event
    log_novel: float
    shorter: Indices  # (C,) the state to back off to; -1 for state 0
    log_backoffs: Vector  # (C,)
    arc_offsets: Indices  # (C + 1,)
    keys: Indices  # (A,) state * (V + 1) + token
    log_probabilities: Vector  # (A,) the whole probability, backoff included
    own: Vector  # (A,) the part of it that isn't backoff; for state 0, all of it
    targets: Indices  # (A,)
    shorter_arcs: Indices  # (A,)
    slots: Codes  # a hash table of arcs by key; -1 where empty
    # For a small automaton, what `follow` gives at each key; else empty.
    step_logs: Vector
    step_targets: Codes


def build_automaton(
    symbols: int,
    levels: list[Level],
    estimates: list[Estimate],
    absorbing: tuple[Level, Estimate] | None = None,
) -> Automaton:
    """Join the levels, working out each arc's whole probability and the state that it leads to.

    absorbing: the self-transitions of one or more symbols that are in no context of `levels`.
    """
    tokens = len(levels[0].tokens)
    first_state = offsets_of(np.array([len(level.shorter) for level in levels]))
    first_arc = offsets_of(np.array([len(level.tokens) for level in levels]))
    shorter, keys, probabilities, targets, shorter_arcs = [], [], [], [], []
    fans = [np.bincount(level.contexts, minlength=len(level.shorter)) for level in levels]
    whole, target = np.array([1 / tokens]), np.zeros(1, np.int64)
    least, lowest = np.ones(1), 1.0  # a bound below each context's probabilities, and below all
    for length, (level, estimate) in enumerate(zip(levels, estimates, strict=True)):
        whole = estimate.own + estimate.backoff[level.contexts] * whole[level.shorter_arcs]
        least = estimate.backoff * least[level.shorter] if length else whole.min(keepdims=True)
        complete = fans[length] == tokens  # An arc of probability 0 settles `lowest` by itself.
        lowest = min(lowest, whole.min(initial=1), least[~complete].min(initial=1))
        target = target[level.shorter_arcs]
        if length + 1 < len(levels):
            # Context and token together are a state if the shorter arc's were, and extend to one.
            extension = level.oldest[level.contexts] if length else level.tokens
            above = levels[length + 1]
            bounds = offsets_of(np.bincount(above.shorter, minlength=len(level.shorter)))
            _extend(target, first_state[length], extension, bounds, above.oldest)
        shorter.append(level.shorter + (first_state[length - 1] if length else -1))
        keys.append((level.contexts + first_state[length]) * (symbols + 1) + level.tokens)
        shorter_arcs.append(level.shorter_arcs + first_arc[max(length - 1, 0)])
        probabilities.append(whole)
        targets.append(target)
    starts = [np.flatnonzero(level.oldest == symbols + 1) + 1 for level in levels[1:2]]
    automaton = Automaton(
        symbols=symbols,
        end=tokens > symbols,
        start=int(np.concatenate([*starts, [0]])[0]),
        log_novel=float(log(lowest / 2)),
        shorter=np.concatenate(shorter),
        log_backoffs=log(np.concatenate([estimate.backoff for estimate in estimates])),
        arc_offsets=offsets_of(np.concatenate(fans)),
        keys=np.concatenate(keys),
        log_probabilities=log(np.concatenate(probabilities)),
        own=np.concatenate([probabilities[0], *(each.own for each in estimates[1:])]),
        targets=np.concatenate(targets),
        shorter_arcs=np.concatenate(shorter_arcs),
        slots=np.empty(0, np.int32),
        step_logs=np.empty(0),
        step_targets=np.empty(0, np.int32),
    )
    if absorbing is not None:
        automaton = _append_absorbing_states(automaton, *absorbing)
    return _build_lookup_tables(automaton)


def _append_absorbing_states(automaton: Automaton, level: Level, estimate: Estimate) -> Automaton:
    """Add a state for each context of `level`, whose symbol led to the empty context until now.

    They are numbered last, so the state numbers in a stream's snapshot don't depend on them.
    """
    width, added = automaton.symbols + 1, np.arange(len(level.tokens))
    states, root_probs = len(automaton.shorter) + added, automaton.own[: automaton.symbols]
    state_by_token = np.zeros(width, np.int64)
    state_by_token[level.tokens] = states
    redirected = state_by_token[automaton.keys % width]
    log_min_prob = log(estimate.backoff.min() * root_probs.min())
    appended: dict[str, Any] = {
        "shorter": level.shorter,
        "log_backoffs": log(estimate.backoff),
        "arc_offsets": automaton.arc_offsets[-1] + 1 + added,
        "keys": states * width + level.tokens,
        "log_probabilities": log(estimate.own + estimate.backoff * root_probs[level.tokens]),
        "own": estimate.own,
        "targets": states,
        "shorter_arcs": level.shorter_arcs,
    }
    automaton = automaton._replace(
        log_novel=min(automaton.log_novel, float(log_min_prob - np.log(2))),
        targets=np.where(redirected > 0, redirected, automaton.targets),
    )
    for name, values in appended.items():
        appended[name] = np.append(getattr(automaton, name), values)
    return automaton._replace(**appended)


def _build_lookup_tables(automaton: Automaton) -> Automaton:
    cells = len(automaton.shorter) * (automaton.symbols + 1)
    cells = cells if cells <= _MOST_TABULATED else 0
    automaton = automaton._replace(
        slots=np.full(2 * len(automaton.keys) + 1, -1, np.int32),
        step_logs=np.empty(cells),
        step_targets=np.empty(cells, np.int32),
    )
    _fill_slots(automaton.keys, automaton.slots)
    _tabulate(automaton)
    return automaton


@lean_kernel
def _tabulate(automaton: Automaton) -> None:
    """A state's row is its shorter state's, backed off, but for its own arcs."""
    logs, targets, width = automaton.step_logs, automaton.step_targets, automaton.symbols + 1
    for state in range(len(logs) // width):
        row, below = state * width, automaton.shorter[state] * width
        for token in range(width):
            backoff = automaton.log_backoffs[state]
            logs[row + token] = backoff + logs[below + token] if state else -np.inf
            targets[row + token] = targets[below + token] if state else 0
        for arc in range(automaton.arc_offsets[state], automaton.arc_offsets[state + 1]):
            logs[automaton.keys[arc]] = automaton.log_probabilities[arc]
            targets[automaton.keys[arc]] = automaton.targets[arc]


@lean_kernel
def _extend(
    targets: Indices, first: int, tokens: Indices, bounds: Indices, oldest: Indices
) -> None:
    """Move each target in the level that begins at state `first` to its extension by a token.

    bounds: where each of that level's contexts has its extensions among the next level's `oldest`.
    """
    for arc in range(len(targets)):
        if targets[arc] >= first:
            at, end = bounds[targets[arc] - first], bounds[targets[arc] - first + 1]
            count = end - at
            while count > 1:
                at += count // 2 * (oldest[at + count // 2] <= tokens[arc])
                count -= count // 2
            if count and oldest[at] == tokens[arc]:
                targets[arc] = first + len(bounds) - 1 + at


@lean_kernel
def _fill_slots(keys: Indices, slots: Codes) -> None:
    for arc in range(len(keys)):
        prefetch(slots, slot_of(np.uint64(keys[min(arc + 16, len(keys) - 1)]), len(slots)))
        slot = slot_of(np.uint64(keys[arc]), len(slots))
        while slots[slot] >= 0:
            slot = slot + 1 if slot + 1 < len(slots) else 0
        slots[slot] = arc


@inlined
def find_arc(automaton: Automaton, state: int, token: int) -> tuple[float, int]:
    """Return the log weight of backing off until there is an arc for a token, and that arc."""
    slots, log_backoff = automaton.slots, 0.0
    while state:
        key = state * (automaton.symbols + 1) + token
        slot = slot_of(np.uint64(key), len(slots))
        while slots[slot] >= 0:
            if automaton.keys[slots[slot]] == key:
                return log_backoff, np.int64(slots[slot])  # type: ignore[return-value]
            slot = slot + 1 if slot + 1 < len(slots) else 0
        log_backoff += automaton.log_backoffs[state]
        state = automaton.shorter[state]
    return log_backoff, np.int64(token)  # type: ignore[return-value]


@inlined
def follow(automaton: Automaton, state: int, token: int) -> tuple[float, int]:
    """Return a token's log-probability in `state`, and the next state. Here V is END."""
    if token > automaton.symbols:
        return automaton.log_novel, 0
    if len(automaton.step_logs):
        key = np.uint64(state * (automaton.symbols + 1) + token)
        return automaton.step_logs[key], np.int64(automaton.step_targets[key])  # type: ignore[return-value]
    log_backoff, arc = find_arc(automaton, state, token)
    return log_backoff + automaton.log_probabilities[arc], automaton.targets[arc]
