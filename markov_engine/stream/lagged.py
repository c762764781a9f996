"""Fixed-lag Viterbi decoding. An event's row is held until `lag` more of its session have come.

Held events form a list for each session, newest first, and each keeps its best predecessors. The
sums are those of the batch recursion, in its order, so that even ties fall the same way.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from markov_engine.arrays import Codes, Indices, Matrix, Vector, frozen, log, offsets_of
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.hmm.model import HMM
from markov_engine.io.model_file import Fields
from markov_engine.sequences import Sequences
from markov_engine.stream.store import Rows, check_within, joined, table_bytes, table_from

_HELD, _GONE = -1, -2  # in place of a decoded state
_MOST_TABLES = 64
_RECENTRE_BELOW = -1e9


class _Paths(NamedTuple):
    best: Matrix  # (sessions, K) the best path's log-probability to each state
    newest: Indices  # (sessions,) its newest held event; -1 before its first
    before: Indices  # (events,) the session's event before; -1 for its first
    choices: NDArray[np.int16]  # (events, K)
    state: Codes  # (events,)


class LaggedDecoder:
    def __init__(self, model: HMM, lag: int) -> None:
        self._model, self._lag = model, lag
        self._logs = log(model.dynamics.start), log(model.dynamics.transitions)
        self.blank = {"best": np.zeros(model.states), "newest": np.int64(-1), "steps": np.int64(0)}
        self._events = Rows(
            {
                "before": np.int64(-1),
                "choices": np.zeros(model.states, np.int16),
                "state": np.int32(_HELD),
            }
        )
        self._tables: list[pa.Table] = []  # the rows of `_events`, as they will go out
        self.held = 0

    def advance(
        self, sessions: Rows, rows: Indices, events: Sequences, table: pa.Table
    ) -> pa.Table:
        """Hold these events' rows, and return those that are now decoded."""
        if self._events.size > 2 * self.held + 1024 or len(self._tables) > _MOST_TABLES:
            self._cull(sessions)
        evidence, first = self._model.emission.evidence(events), self._events.size
        self._events.append(len(rows))
        self._tables.append(table)
        self.held += len(rows)
        decided, table_logs = np.empty(len(rows), np.int64), frozen(evidence.table.logs)
        problem = (*self._logs, table_logs, evidence.rows, np.empty(self._model.states))
        count = _extend(
            problem, self._paths(sessions), sessions["steps"], rows, first, self._lag, decided
        )
        return self._let_go(decided[:count])

    def finish(self, sessions: Rows, rows: Indices) -> pa.Table | None:
        """Decode and return all that these sessions hold."""
        decided = np.empty(self.held, np.int64)
        count = _finish(self._paths(sessions), rows, decided)
        return self._let_go(decided[:count]) if count else None

    def _paths(self, sessions: Rows) -> _Paths:
        return _Paths(
            sessions["best"],
            sessions["newest"],
            *(self._events[name] for name in _Paths._fields[2:]),
        )

    def _let_go(self, events: Indices) -> pa.Table:
        events = np.sort(events)
        starts = offsets_of(np.array([len(table) for table in self._tables]))
        cuts = np.searchsorted(events, starts)
        parts = [
            table.take(events[cuts[at] : cuts[at + 1]] - starts[at])
            for at, table in enumerate(self._tables)
            if cuts[at] < cuts[at + 1]
        ]
        rows = joined([*parts, self._tables[-1][:0]])
        states = self._events["state"][events]
        self._events["state"][events] = _GONE
        self.held -= len(events)
        rows = rows.rename_columns(
            {"state": "filtered_state", "state_probability": "filtered_probability"}
        )
        named = self._model.named(pa.array(states))
        return rows.add_column(rows.column_names.index("filtered_state"), "state", named)

    def _cull(self, sessions: Rows) -> None:
        kept = np.flatnonzero(self._events["state"] == _HELD)
        renumbered = np.full(self._events.size + 1, -1)
        renumbered[kept] = np.arange(len(kept))
        self._tables = [joined(self._tables).take(kept).combine_chunks()] if self._tables else []
        self._events.keep(kept)
        self._events["before"][:] = renumbered[self._events["before"]]
        sessions["newest"][:] = renumbered[sessions["newest"]]

    def to_fields(self, sessions: Rows) -> Fields:
        self._cull(sessions)
        return {
            "held": table_bytes(self._tables[0]) if self._tables else None,
            **self._events.to_fields("held_"),
        }

    def restore(self, fields: Fields, sessions: Rows) -> None:
        self._tables = [] if fields["held"] is None else [table_from(fields["held"])]
        self.held = sum(map(len, self._tables))
        self._events.restore("held_", fields, self.held)
        check_within("held events", self._events["before"], -1, np.arange(self.held))
        check_within("held events", sessions["newest"], -1, self.held)
        check_within("held states", self._events["choices"], 0, self._model.states)
        check_within("held states", self._events["state"], _HELD, _HELD + 1)


@inlined
def _likeliest(best: Vector) -> int:
    state = 0
    for other in range(len(best)):
        state = other if best[other] > best[state] else state
    return state


@inlined
def _is_held(paths: _Paths, event: int) -> bool:
    return event >= 0 and paths.state[event] == _HELD


@lean_kernel
def _extend(
    problem: tuple[Vector, Matrix, Matrix, Codes, Vector],
    paths: _Paths,
    steps: Indices,
    rows: Indices,
    first: int,
    lag: int,
    decided: Indices,
) -> int:
    start, transitions, table, seen, arriving = problem
    count = 0
    for at in range(len(rows)):
        row, event = rows[at], first + at
        best, choices = paths.best[row], paths.choices[event]
        for state in range(len(best)):
            arriving[state] = -np.inf if steps[row] else start[state]
        for origin in range(len(best) if steps[row] else 0):
            for state in range(len(best)):
                value = best[origin] + transitions[origin, state]
                choices[state] = origin if value > arriving[state] else choices[state]
                arriving[state] = max(arriving[state], value)
        for state in range(len(best)):
            best[state] = arriving[state] + table[seen[at], state]
        state = _likeliest(best)
        if -np.inf < best[state] < _RECENTRE_BELOW:
            for other in range(len(best)):
                best[other] -= _RECENTRE_BELOW
        paths.before[event], paths.newest[row] = paths.newest[row], event
        steps[row] += 1
        if steps[row] > lag:
            while _is_held(paths, paths.before[event]):
                state, event = paths.choices[event, state], paths.before[event]
            paths.state[event], decided[count] = state, event
            count += 1
    return count


@lean_kernel
def _finish(paths: _Paths, rows: Indices, decided: Indices) -> int:
    count = 0
    for row in rows:
        state, event = _likeliest(paths.best[row]), paths.newest[row]
        while _is_held(paths, event):
            paths.state[event], decided[count] = state, event
            state, event = paths.choices[event, state], paths.before[event]
            count += 1
    return count
