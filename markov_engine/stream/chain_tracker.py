"""Walking a chain's automaton, an event at a time, for many sessions at once.

A session holds one state. After a null it holds a belief instead, until symbols settle it again.
"""

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Codes, Indices, Vector, offsets_of
from markov_engine.chain import scoring
from markov_engine.chain.automaton import Automaton, follow
from markov_engine.chain.beliefs import Belief, add, blank_belief, clear, log_probability, observe
from markov_engine.chain.model import MarkovChain
from markov_engine.compiled import lean_kernel
from markov_engine.errors import InputError
from markov_engine.generative import Forecast, likeliest
from markov_engine.io.model_file import Fields
from markov_engine.sequences import Sequences
from markov_engine.stream.store import Rows, check_within
from markov_engine.stream.tracker import Steps

_CERTAIN = np.zeros(1)


class ChainTracker:
    def __init__(
        self, model: MarkovChain, next_events: int, automaton: Automaton | None = None
    ) -> None:
        self._vocabulary, self._automaton = model.vocabulary, automaton or model.automaton
        self._top = min(next_events, len(model.vocabulary))
        # A state below 0 names an entry in `_beliefs`: states, and their log-probabilities.
        self.blank = {"state": np.int64(self._automaton.start)}
        self._beliefs: dict[int, tuple[Indices, Vector]] = {}
        self._last_name = 0
        self._room = blank_belief(self._automaton), blank_belief(self._automaton)

    def advance(self, sessions: Rows, rows: Indices, events: Sequences) -> Steps:
        codes, states = events.codes_in(self._vocabulary), sessions["state"]
        surprisals, after = np.empty(len(rows)), np.empty(len(rows), np.int64)
        unsettled, done = {}, 0
        while (done := _walk(self._automaton, rows, codes, done, states, surprisals, after)) < len(
            rows
        ):
            belief = self._take(states[rows[done]])
            surprisals[done] = 0.0 - _observe(self._automaton, *belief, *self._room, codes[done])
            after[done] = states[rows[done]] = self._keep()
            if self._top and after[done] < 0:
                row = np.exp(self._next(self._beliefs[after[done]], 0, len(self._vocabulary)))[None]
                unsettled[done] = likeliest(row.__getitem__, 1, row.size, self._top)
            done += 1
        extras = self._forecast(after, unsettled) if self._top else {}
        return Steps(
            surprisals, pa.nulls(len(rows), pa.int32()), pa.nulls(len(rows), pa.float64()), extras
        )

    def finish(self, sessions: Rows, rows: Indices) -> Vector:
        states, end = sessions["state"][rows], self._automaton.symbols
        logs = np.zeros(len(rows))
        if self._automaton.end:
            _follow_each(self._automaton, np.maximum(states, 0), end, logs)
        for at in np.flatnonzero(states < 0):
            belief = self._take(states[at])
            logs[at] = self._next(belief, end, end + 1)[0] if self._automaton.end else 0.0
        return logs

    def _take(self, state: int) -> tuple[Indices, Vector]:
        return self._beliefs.pop(state) if state < 0 else (np.array([state]), _CERTAIN)

    def _keep(self) -> int:
        """Move the belief out of the room that it was worked on in, and return a name for it."""
        belief = self._room[0]
        states = belief.states[: belief.size[0]].copy()
        logs = belief.logs[states]
        belief.logs[states], belief.size[0] = -np.inf, 0
        if len(states) <= 1:
            return int(states[0]) if len(states) else 0
        self._last_name -= 1
        self._beliefs[self._last_name] = states, logs
        return self._last_name

    def _next(self, belief: tuple[Indices, Vector], first: int, last: int) -> Vector:
        logs = np.empty(last - first)
        _predict(self._automaton, *belief, self._room[0], first, logs)
        return logs

    def _forecast(self, after: Indices, unsettled: dict[int, Forecast]) -> dict[str, pa.Array]:
        distinct, which = np.unique(np.maximum(after, 0), return_inverse=True)
        symbols = len(self._vocabulary)
        found = likeliest(
            lambda part: scoring.distributions_in(self._automaton, distinct[part])[:, :symbols],
            len(distinct),
            symbols,
            self._top,
        )
        codes, chances = found.codes[which], found.probabilities[which]
        for event, own in unsettled.items():
            codes[event], chances[event] = own.codes[0], own.probabilities[0]
        return Forecast(codes, chances).columns(self._vocabulary)

    def to_fields(self) -> Fields:
        held = list(self._beliefs.values())
        return {
            "belief_names": np.array(list(self._beliefs), np.int64),
            "belief_offsets": offsets_of(np.array([len(states) for states, _ in held], np.int64)),
            "belief_states": np.concatenate(
                [np.empty(0, np.int64), *(states for states, _ in held)]
            ),
            "belief_logs": np.concatenate([np.empty(0), *(logs for _, logs in held)]),
        }

    def restore(self, fields: Fields, sessions: Rows) -> None:
        names, cuts = fields["belief_names"].tolist(), fields["belief_offsets"][1:-1]
        states = fields["belief_states"].astype(np.int64).ravel()
        logs = fields["belief_logs"].astype(np.float64).reshape(states.shape)
        self._beliefs = dict(
            zip(names, zip(np.split(states, cuts), np.split(logs, cuts), strict=True), strict=False)
        )
        self._last_name, held = min(names, default=0), sessions["state"]
        check_within(
            "chain states", np.append(states, held[held >= 0]), 0, len(self._automaton.shorter)
        )
        if sorted(held[held < 0]) != sorted(self._beliefs) or not (logs <= 1).all():
            raise InputError("its beliefs don't match its sessions")


@lean_kernel
def _walk(
    automaton: Automaton,
    rows: Indices,
    codes: Codes,
    first: int,
    states: Indices,
    surprisals: Vector,
    after: Indices,
) -> int:
    """Take events from `first` on, and return the position of the first that needs a belief."""
    for event in range(first, len(rows)):
        if states[rows[event]] < 0 or codes[event] == automaton.symbols:
            return event
        log_step, after[event] = follow(automaton, states[rows[event]], codes[event])
        states[rows[event]], surprisals[event] = after[event], 0.0 - log_step
    return len(rows)


@lean_kernel
def _observe(
    automaton: Automaton, states: Indices, logs: Vector, belief: Belief, spare: Belief, code: int
) -> float:
    for at in range(len(states)):
        add(belief, states[at], logs[at])
    return observe(automaton, belief, spare, code)


@lean_kernel
def _predict(
    automaton: Automaton, states: Indices, logs: Vector, belief: Belief, first: int, out: Vector
) -> None:
    for at in range(len(states)):
        add(belief, states[at], logs[at])
    for token in range(len(out)):
        out[token] = log_probability(automaton, belief, first + token)
    clear(belief)


@lean_kernel
def _follow_each(automaton: Automaton, states: Indices, token: int, logs: Vector) -> None:
    for at in range(len(states)):
        logs[at] = follow(automaton, states[at], token)[0]
