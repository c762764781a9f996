"""The part of a chain that is worth drawing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from markov_engine.analysis.chain import Analysis
from markov_engine.arrays import Indices, Matrix, Vector
from markov_engine.errors import whole_number
from markov_engine.wording import counted, percent

_ARROWS_A_STATE = 3
_ALL_ARROWS_UP_TO = 40


def importance(analysis: Analysis) -> Vector:
    """Return each state's share of what was seen or, with no counts, of the first 50 steps."""
    graph = analysis.graph
    if graph.counts is not None:
        weights = np.maximum(graph.counts.sum(axis=0), graph.counts.sum(axis=1))
        return np.asarray(weights / weights.sum() if weights.any() else graph.start)
    now, total = graph.start, graph.start.copy()
    for _ in range(49):
        total += (now := now @ graph.transitions)
    return total / total.sum()


def _tour(start: Vector, transitions: Matrix) -> list[int]:
    """Return an order that follows likely transitions, so that most arrows are short."""
    order, pull = list[int](), start.copy()
    for _ in start:
        order.append(int(pull.argmax()))
        pull = 0.1 * pull + transitions[order[-1]]
        pull[order] = -np.inf
    return order


@dataclass(frozen=True)
class Sketch:
    states: Indices  # those shown, class by class
    names: list[Any]
    weights: Vector
    classes: Indices
    closed: list[bool]
    arrows: list[tuple[int, int, float]]  # between places in `states`, with probabilities
    note: str  # what is left out

    @classmethod
    def of(cls, analysis: Analysis, most: int) -> Sketch:
        graph, structure, weights = analysis.graph, analysis.structure, importance(analysis)
        states = np.sort(np.argsort(-weights, kind="stable")[: whole_number("most", most, 1, 1000)])
        states = states[_tour(graph.start[states], graph.transitions[states][:, states].toarray())]
        _, firsts, classes = np.unique(
            structure.labels[states], return_index=True, return_inverse=True
        )
        states = states[np.argsort(firsts[classes], kind="stable")]
        moves = graph.transitions[states][:, states].tocoo()
        ended = graph.last_symbols == len(graph.symbols)
        ranked = np.lexsort((-moves.data, moves.row))
        ranked = ranked[~(graph.never_left | ended)[states[moves.row[ranked]]]]
        rows = moves.row[ranked]
        few = np.arange(len(rows)) - np.searchsorted(rows, rows) < _ARROWS_A_STATE
        flows = weights[states[rows]] * moves.data[ranked] * (rows != moves.col[ranked])
        inward = np.lexsort((-flows, moves.col[ranked]))
        few[inward[np.unique(moves.col[ranked][inward], return_index=True)[1]]] = True
        kept = ranked[few | (len(rows) <= _ALL_ARROWS_UP_TO)]
        notes = []
        if len(states) < len(graph):
            share = percent(weights[states].sum())
            notes.append(
                f"These are the busiest {len(states)} of {len(graph):,} states, with "
                f"{share} of the traffic."
            )
        if hidden := len(rows) - len(kept):
            notes.append(
                f"Each has its {_ARROWS_A_STATE} likeliest arrows and its busiest way in, "
                f"which leaves out {counted(hidden, 'arrow')}."
            )
        return cls(
            states,
            graph.names.take(states).to_pylist(),
            weights[states],
            structure.labels[states],
            structure.recurrent[states].tolist(),
            [(int(moves.row[at]), int(moves.col[at]), float(moves.data[at])) for at in kept],
            " ".join(notes),
        )
