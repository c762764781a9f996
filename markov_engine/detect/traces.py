"""All that is kept of a session to judge it by. It is the same however the events are batched.

A batch job follows whole sessions from blank traces. A stream follows the events of each push.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from markov_engine.arrays import Codes, Indices, Vector, frozen
from markov_engine.chain.automaton import Automaton, follow
from markov_engine.compiled import lean_kernel
from markov_engine.detect.bags import Bags
from markov_engine.errors import InputError

ORDERS = (1, 2)
STALL = len(ORDERS)  # the place of the waits' finding, after each chain's
START, END = -1, -2  # as an event's code
NOVEL_PRIORITY, ERROR_PRIORITY = 100.0, 200.0  # a rare event's priority is its rarity

EVENT = np.dtype(
    [("code", np.int32), ("file", np.int32), ("line", np.int64), ("position", np.int64)], align=True
)
FINDING = np.dtype(
    [
        ("worst", np.float64),
        ("second", np.float64),
        ("event", EVENT),  # the worst
        ("previous", np.int64),  # the code before it
        ("context", np.int64),  # the chain's state before it, or the wait
    ],
    align=True,
)
MARKS = np.dtype(
    [
        ("findings", FINDING, (len(ORDERS) + 1,)),
        ("states", np.int32, (len(ORDERS),)),
        ("blind", np.int32, (len(ORDERS),)),  # events to come before each chain knows its context
        ("last", EVENT),
        ("time", np.int64),
        ("cut_start", np.bool_),
        ("has_nulls", np.bool_),
    ],
    align=True,
)
Marks = NDArray[np.void]


@dataclass(frozen=True)
class Traces:
    marks: Marks
    bags: Bags
    # The event that a reason must name: the first rare error line, else the first novel event, else
    # the rarest. A `FINDING` for each session, whose `worst` is the event's priority; 0 for none.
    notable: Marks
    notable_texts: pa.Array

    @classmethod
    def blank(cls, count: int) -> Traces:
        return cls(
            np.repeat(blank_marks()[None], count),
            Bags.empty(count),
            np.zeros(count, FINDING),
            pa.repeat("", count),
        )

    def take(self, which: Indices) -> Traces:
        return Traces(
            self.marks[which],
            self.bags.take(which),
            self.notable[which],
            self.notable_texts.take(which),
        )


def blank_marks() -> Marks:
    marks = np.zeros((), MARKS)
    marks["last"] = START, -1, 0, -1
    return marks


def check_traces(traces: Traces, automata: Sequence[Automaton], files: int) -> None:
    """Refuse stored traces that would take a kernel out of bounds."""
    marks, pairs, width = traces.marks, traces.bags.pairs, automata[0].symbols + 2
    findings, states = marks["findings"], [len(each.shorter) for each in automata]
    ranges = [
        (marks["states"], 0, states),
        (findings["context"][:, :STALL], 0, states),
        (findings["previous"], START, width),
        (findings["event"]["code"], 0, width),
        (findings["event"]["file"], -1, max(files, 1)),
        (traces.notable["context"], 0, states[0]),
        (traces.notable["previous"], START, width),
        (traces.notable["event"]["code"], 0, width),
        (traces.notable["event"]["file"], -1, max(files, 1)),
        (marks["last"]["code"], START, width),
        (pairs[::2], 0, width),
        (pairs[1::2], 1, 2**31),
        (traces.bags.offsets % 2, 0, 1),
    ]
    if not all(((each >= least) & (each < limit)).all() for each, least, limit in ranges):
        raise InputError("its sessions' traces are out of range")


def walk(
    automaton: Automaton, at: int, marks: Marks, codes: Codes, offsets: Indices
) -> tuple[Vector, Codes]:
    """Move each session's `at`-th chain on, and return each event's surprisal and prior state.

    What comes before a cut or a null is unknown, so only a novel event just after one surprises.
    """
    states, blind = marks["states"][:, at].copy(), marks["blind"][:, at].copy()
    surprisals, contexts = np.empty(len(codes)), np.empty(len(codes), np.int32)
    _walk(
        automaton, ORDERS[at], frozen(codes), frozen(offsets), states, blind, surprisals, contexts
    )
    marks["states"][:, at], marks["blind"][:, at] = states, blind
    return surprisals, contexts


def keep_two_worst(findings: Marks, scores: Vector, offsets: Indices) -> tuple[Indices, Indices]:
    """Update findings' scores, and return the sessions that have a new worst event, and those."""
    worst, second = findings["worst"].copy(), findings["second"].copy()
    events = np.full(len(findings), -1)
    _two_worst(scores, frozen(offsets), worst, second, events)
    findings["worst"], findings["second"] = worst, second
    return np.flatnonzero(events >= 0), events[events >= 0]


@lean_kernel
def _walk(
    automaton: Automaton,
    order: int,
    codes: Codes,
    offsets: Indices,
    states: Codes,
    blind: Codes,
    surprisals: Vector,
    contexts: Codes,
) -> None:
    null = automaton.symbols
    for session in range(len(states)):
        state, unknown = int(states[session]), int(blind[session])
        for event in range(offsets[session], offsets[session + 1]):
            code, contexts[event] = codes[event], state
            if code == null:
                surprisals[event], state, unknown = 0.0, 0, order
                continue
            log_step, state = follow(automaton, state, null if code == END else code)
            surprisals[event] = 0.0 if unknown and code < null else -log_step
            unknown = max(unknown - 1, 0)
        states[session], blind[session] = state, unknown


@lean_kernel
def _two_worst(
    scores: Vector, offsets: Indices, worst: Vector, second: Vector, events: Indices
) -> None:
    for session in range(len(worst)):
        for event in range(offsets[session], offsets[session + 1]):
            if scores[event] > worst[session]:
                second[session], worst[session] = worst[session], scores[event]
                events[session] = event
            elif scores[event] > second[session]:
                second[session] = scores[event]
