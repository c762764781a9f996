"""The jointly likeliest symbols for an HMM's nulls, with the states summed out.

That is NP-hard, so it is a search over partial fillings. Each has a bound: what it could come to if
every later null were the best symbol for each state. One is dropped if that is below a greedy
filling's probability, or if its forward vector is nowhere above another's. If too many are left,
the lowest go, and the result is known to be exact only if none of those could have beaten it.
"""

import math
from typing import NamedTuple

import numpy as np

from markov_engine.arrays import Indices, Mask, Matrix, Vector, spans
from markov_engine.compiled import kernel
from markov_engine.hmm import inference
from markov_engine.hmm.evidence import Dynamics, Evidence, Likelihoods
from markov_engine.hmm.logspace import LogProblem, step_in_logs

_CELLS_A_NULL = 1 << 18
_WIDTHS = 8, 512
_SLACK = 1e-290  # keeps a bound above whatever underflowed in it


class _Search(NamedTuple):
    problem: LogProblem  # Its table's last row, for a wanted event, is each state's best symbol.
    transitions: Matrix
    shares: Matrix  # (P, K) each symbol's likelihood over that best
    log_betas: Matrix


def contenders(probabilities: Matrix) -> Indices:
    """Return the symbols for which no other is at least as likely in every state."""
    order = np.argsort(-probabilities.sum(axis=0), kind="stable")
    return _undominated(np.ascontiguousarray(probabilities.T), order, len(order))[0]


def fill(
    dynamics: Dynamics, evidence: Evidence, wanted: Mask, emitted: Matrix
) -> tuple[Indices, Mask]:
    """Return a row of `emitted`, (P, K), for each wanted event or else -1; and (N,) if exact."""
    chosen, exact = np.full(len(wanted), -1), np.ones(len(evidence), bool)
    width = int(np.clip(_CELLS_A_NULL // emitted.size, *_WIDTHS))
    table, most = evidence.table, emitted.max(axis=0)
    hopeful = Likelihoods(probabilities=np.vstack([table.scaled, most]))
    rows = np.where(wanted, np.int32(table.count), evidence.rows)
    gapped = np.flatnonzero(evidence.per_sequence(wanted))
    part = Evidence(hopeful, rows, evidence.offsets).take(gapped)
    search = _Search(
        inference.in_logs(dynamics, part),
        dynamics.transitions,
        np.ascontiguousarray(emitted / np.where(most > 0, most, 1.0)),
        inference.log_backward(dynamics, part),
    )
    events = spans(evidence.offsets, gapped)
    found, sure = chosen[events], exact[gapped]
    _fill(search, width, found, sure)
    chosen[events], exact[gapped] = found, sure
    return chosen, exact


@kernel
def _undominated(vectors: Matrix, order: Indices, most: int) -> tuple[Indices, int]:
    """Return up to `most` rows that no earlier one dominates, and the next such row or -1."""
    kept, size = np.empty(most, np.int64), 0
    for row in order:
        dominated = False
        for other in range(size):
            dominated = True
            for state in range(vectors.shape[1]):
                if vectors[row, state] > vectors[kept[other], state]:
                    dominated = False
                    break
            if dominated:
                break
        if not dominated:
            if size == most:
                return kept, row
            kept[size] = row
            size += 1
    return kept[:size], -1


@kernel
def _weighed(
    forward: Matrix, evidence: Vector, shares: Matrix, log_betas: Vector
) -> tuple[Matrix, Vector, Vector, float]:
    """Return each path times each row of shares, and the bounds; after each, its units in logs.

    Each state has its own unit, so what underflows is far behind another path in the same state.
    """
    count, states = len(forward) * len(shares), len(evidence)
    products, bounds = np.zeros((count, states)), np.full(count, _SLACK)
    units, unit = np.empty(states), -np.inf
    for state in range(states):
        units[state] = forward[:, state].max() + evidence[state]
        unit = max(unit, units[state] + log_betas[state])
    for state in range(states):
        if units[state] + log_betas[state] > -np.inf:
            after = math.exp(units[state] + log_betas[state] - unit)
            for path in range(len(forward)):
                own = math.exp(forward[path, state] + evidence[state] - units[state])
                for row in range(len(shares)):
                    at = path * len(shares) + row
                    products[at, state] = own * shares[row, state]
                    bounds[at] += products[at, state] * after
    return products, units, bounds, unit


@kernel
def _fill(search: _Search, width: int, chosen: Indices, exact: Mask) -> None:
    _, _, table, rows, offsets = search.problem
    for sequence in range(len(exact)):
        first, last = offsets[sequence], offsets[sequence + 1]
        while rows[last - 1] != len(table) - 1:
            last -= 1
        best = -np.inf
        for most in (1, width):
            best, rival = _beam(search, first, last, most, best, chosen)
            exact[sequence] = best >= rival and best > -np.inf
            if exact[sequence]:
                break


@kernel
def _beam(
    search: _Search, first: int, last: int, width: int, to_beat: float, chosen: Indices
) -> tuple[float, float]:
    """Write a filling if it beats the one there.

    Returns the winner's log-probability, and the highest bound that there was no room for.
    """
    start, log_transitions, table, rows, _ = search.problem
    forward, best, rival = start.copy().reshape(1, -1), 0.0, -np.inf
    known, terms = np.ones((1, len(start))), np.empty(len(start))
    choices = []  # for each null: its event, and of each kept path, its parent * P + its symbol
    alive = np.zeros(1, np.int64)  # each forward vector's place among the last choices
    for event in range(first, last):
        wanted = rows[event] == len(table) - 1
        shares = search.shares if wanted else known
        products, units, bounds, unit = _weighed(
            forward, table[rows[event]], shares, search.log_betas[event]
        )
        order = np.flatnonzero(bounds > math.exp(to_beat - unit))
        if not len(order):
            return to_beat, rival
        if len(order) > 1:
            order = order[np.argsort(-bounds[order], kind="mergesort")]
        kept, left = _undominated(products, order, width)
        if left >= 0:
            rival = max(rival, math.log(bounds[left]) + unit)
        best = math.log(bounds[kept[0]]) + unit
        if wanted:
            choices.append((event, alive[kept // len(shares)] * len(shares) + kept % len(shares)))
        alive = np.arange(len(kept)) if wanted else alive[kept]
        forward = np.empty((len(kept), len(start)))
        for path in range(len(kept)):
            logs = products[kept[path]]
            for state in range(len(start)):
                logs[state] = math.log(logs[state]) + units[state]
            step_in_logs(search.transitions, log_transitions, logs, terms, forward[path])
    path = 0
    for event, made in choices[::-1]:
        path, chosen[event] = divmod(made[path], len(search.shares))
    return best, rival
