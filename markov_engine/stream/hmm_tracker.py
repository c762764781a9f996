"""Forward filtering, an event at a time, for many sessions at once.

A session holds the distribution of its next state. Up to a block of events from different sessions
share one matrix product, the one that the batch recursion uses. Where a state is about to underflow
and might matter, that session moves to logs, and it moves back once all its states are in range.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Codes, Indices, Mask, Matrix, Vector, as_lists, frozen, log
from markov_engine.compiled import inlined, lean_kernel, prefetch
from markov_engine.hmm.blocks import BLOCK_ROWS
from markov_engine.hmm.forward import LEAST_MASS, LEAST_SAFE_TRANSITION
from markov_engine.hmm.logspace import step_in_logs, weigh_in_logs
from markov_engine.hmm.model import HMM
from markov_engine.hmm.products import product
from markov_engine.hmm.simd import Lanes, store
from markov_engine.hmm.tiles import Tiling, blank_rows
from markov_engine.io.model_file import Fields
from markov_engine.sequences import Sequences
from markov_engine.stream.store import Rows
from markov_engine.stream.tracker import Steps

_LEAST_EXACT = 1e-290
_LOG_BACK_IN_RANGE = -600.0


class _Chain(NamedTuple):
    tiling: Tiling
    transitions: Vector  # in panels
    plain_transitions: Matrix
    log_transitions: Matrix
    least_weight: float  # below this, a state's value could underflow in the next product
    filtered: Vector  # a block of rows to work in
    predicted: Vector
    logs: Matrix  # (2, K) to work in


class _Seen(NamedTuple):
    rows: Codes
    scaled: Matrix
    logs: Matrix
    shifts: Vector


class _Held(NamedTuple):
    predicted: Matrix  # (sessions, K)
    in_logs: Mask
    in_block: Mask


class _Results(NamedTuple):
    surprisals: Vector
    states: Codes
    probabilities: Vector
    filtered: Matrix  # (events, K), or no rows if not wanted
    predicted: Matrix


class HMMTracker:
    def __init__(self, model: HMM, belief: bool, next_events: int) -> None:
        self._model, self._belief, self._top = (
            model,
            belief,
            min(next_events, len(model.vocabulary)),
        )
        dynamics = model.dynamics
        self.blank = {"predicted": dynamics.start, "in_logs": False, "in_block": False}
        least_weight = 0.0
        if dynamics.least_transition < LEAST_SAFE_TRANSITION:
            least_weight = _LEAST_EXACT / dynamics.least_possible
        rows = blank_rows(dynamics.tiling, BLOCK_ROWS), blank_rows(dynamics.tiling, BLOCK_ROWS)
        self._chain = _Chain(
            dynamics.tiling,
            dynamics.tiled.transitions,
            dynamics.transitions.copy(),
            log(dynamics.transitions),
            float(least_weight),
            *rows,
            np.empty((2, model.states)),
        )

    def advance(self, sessions: Rows, rows: Indices, events: Sequences) -> Steps:
        count, states, emission = len(rows), self._model.states, self._model.emission
        evidence = emission.evidence(events)
        results = _Results(
            np.empty(count),
            np.empty(count, np.int32),
            np.empty(count),
            np.empty((count if self._belief else 0, states)),
            np.empty((count if self._top else 0, states)),
        )
        held = _Held(*(sessions[name] for name in _Held._fields))
        table = evidence.table
        shifts = np.zeros(table.count) if table.shifts is None else table.shifts
        seen = _Seen(evidence.rows, frozen(table.scaled), frozen(table.logs), shifts)
        _filter(self._chain, held, rows, seen, results)
        extras = {"belief": as_lists(results.filtered.ravel(), states)} if self._belief else {}
        if self._top:
            extras |= self._model.likeliest(results.predicted, self._top).columns(
                emission.vocabulary
            )
        likeliest_states = self._model.named(
            pa.array(results.states, mask=results.probabilities == 0)
        )
        return Steps(results.surprisals, likeliest_states, pa.array(results.probabilities), extras)

    def finish(self, sessions: Rows, rows: Indices) -> Vector:
        return np.zeros(len(rows))

    def to_fields(self) -> Fields:
        return {}

    def restore(self, fields: Fields, sessions: Rows) -> None:
        sessions["in_block"][:] = False


@inlined
def _weigh(chain: _Chain, predicted: Vector, seen: _Seen, row: int, filtered: Vector) -> float:
    """Write the filtered belief and return the event's log-probability; NaN if logs are needed."""
    total, lost = 0.0, False
    for state in range(len(predicted)):
        weight = predicted[state] * seen.scaled[row, state]
        if weight < chain.least_weight:
            lost |= predicted[state] > 0 and seen.logs[row, state] > -np.inf
        filtered[state] = weight
        total += weight
    if lost or not total >= LEAST_MASS:
        return np.nan
    for state in range(len(predicted)):
        filtered[state] *= 1 / total
    return math.log(total) + seen.shifts[row]


@inlined
def _step_in_logs(chain: _Chain, predicted: Vector, logs: Vector, filtered: Vector) -> float:
    """Do what `_weigh` does, and move `predicted`, which is in logs, on to the next event."""
    belief, terms = chain.logs[0], chain.logs[1]
    for state in range(len(predicted)):
        belief[state] = predicted[state]
    log_probability = weigh_in_logs(belief, logs)
    for state in range(len(predicted)):
        filtered[state] = math.exp(belief[state])
    step_in_logs(chain.plain_transitions, chain.log_transitions, belief, terms, predicted)
    return log_probability


@inlined
def _leave_logs_if_in_range(predicted: Vector) -> bool:
    for value in predicted:
        if -np.inf < value < _LOG_BACK_IN_RANGE:
            return False
    for state in range(len(predicted)):
        predicted[state] = math.exp(predicted[state])
    return True


@inlined
def _keep(tiling: Tiling, _: Lanes, out: Vector, row: int, column: int, values: Any) -> None:
    store(out, row * tiling.stride + column, values)


_multiply = product(_keep)


@lean_kernel
def _filter(chain: _Chain, held: _Held, rows: Indices, seen: _Seen, results: _Results) -> None:
    states, stride, done = chain.tiling.states, chain.tiling.stride, 0
    while done < len(rows):
        end = done
        while end < min(done + BLOCK_ROWS, len(rows)) and not held.in_block[rows[end]]:
            row, at = rows[end], (end - done) * stride
            later = rows[min(end + 16, len(rows) - 1)]
            prefetch(held.in_logs, later)
            prefetch(held.in_block, later)
            for state in range(0, states + 7, 8):
                prefetch(held.predicted, later * states + state)
            predicted, filtered = held.predicted[row], chain.filtered[at : at + states]
            step = (
                np.nan
                if held.in_logs[row]
                else _weigh(chain, predicted, seen, seen.rows[end], filtered)
            )
            if np.isnan(step):
                for state in range(0 if held.in_logs[row] else states):
                    predicted[state] = math.log(predicted[state])
                held.in_logs[row] = True
                step = _step_in_logs(chain, predicted, seen.logs[seen.rows[end]], filtered)
            best = 0
            for state in range(states):
                best = state if filtered[state] > filtered[best] else best
            for state in range(states if len(results.filtered) else 0):
                results.filtered[end, state] = filtered[state]
            results.surprisals[end] = 0.0 - step
            results.states[end], results.probabilities[end] = best, filtered[best]
            held.in_block[row] = True
            end += 1
        _multiply(chain.tiling, (chain.filtered, 0, end - done, chain.transitions, chain.predicted))
        for event in range(done, end):
            row, at = rows[event], (event - done) * stride
            held.in_block[row] = False
            if held.in_logs[row]:
                held.in_logs[row] = not _leave_logs_if_in_range(held.predicted[row])
            else:
                for state in range(states):
                    held.predicted[row, state] = chain.predicted[at + state]
            for state in range(states if len(results.predicted) else 0):
                results.predicted[event, state] = chain.predicted[at + state]
        done = end
