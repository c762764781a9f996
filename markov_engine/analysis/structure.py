"""What follows from which transitions are possible, however unlikely: classes and periods."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph, csr_array

from markov_engine.analysis.graph import Graph, Sparse
from markov_engine.arrays import Indices, Mask, offsets_of
from markov_engine.symbols import Symbol


def reached_from(edges: Sparse, sources: Mask) -> Mask:
    """Return the states that some source leads to, the sources included."""
    size, firsts = len(sources), np.flatnonzero(sources)
    indices, bounds = (
        np.append(edges.indices, firsts),
        np.append(edges.indptr, edges.nnz + len(firsts)),
    )
    rooted = csr_array((np.ones(len(indices)), indices, bounds), (size + 1, size + 1))
    reached = np.zeros(size + 1, bool)
    reached[csgraph.breadth_first_order(rooted, size, return_predecessors=False)] = True
    return reached[:-1]


def leading_to(edges: Sparse, targets: Mask) -> Mask:
    return reached_from(edges.T.tocsr(), targets)


class Structure:
    """Communicating classes are numbered in order of their first states."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        count, labels = csgraph.connected_components(graph.transitions, connection="strong")
        firsts = np.unique(labels, return_index=True)[1]
        self.firsts: Indices = np.sort(firsts)
        self.labels: Indices = np.argsort(np.argsort(firsts))[labels]
        self.sizes: Indices = np.bincount(self.labels)
        self._inside = labels[graph.sources] == labels[graph.transitions.indices]
        self.closed: Mask = np.ones(count, bool)
        self.closed[self.labels[graph.sources[~self._inside]]] = False
        self.recurrent: Mask = self.closed[self.labels]

    @cached_property
    def periods(self) -> Indices:
        """By class; 0 for a lone state that is never returned to."""
        sources = self.graph.sources[self._inside]
        targets, size = self.graph.transitions.indices[self._inside], len(self.graph)
        periods = np.zeros(len(self.closed), np.int64)
        periods[self.labels[sources[sources == targets]]] = 1
        if (open_edges := periods[self.labels[sources]] == 0).any():
            sources, targets = sources[open_edges], targets[open_edges]
            edges = csr_array((np.ones(len(sources)), (sources, targets)), (size, size))
            depths = csgraph.dijkstra(edges, indices=self.firsts, min_only=True)
            slips = (depths[sources] + 1 - depths[targets]).astype(np.int64)
            np.gcd.at(periods, self.labels[sources], slips)
        return periods

    @cached_property
    def _members(self) -> tuple[Indices, Indices]:
        return np.argsort(self.labels, kind="stable"), offsets_of(self.sizes)

    def members(self, number: int) -> Indices:
        order, offsets = self._members
        return order[offsets[number] : offsets[number + 1]]

    def classes(self, numbers: Indices) -> tuple[CommunicatingClass, ...]:
        return tuple(CommunicatingClass(self, number) for number in numbers.tolist())


@dataclass(frozen=True, repr=False)
class CommunicatingClass:
    """States that all lead to each other."""

    _structure: Structure = field(compare=False)
    number: int

    @property
    def states(self) -> tuple[Symbol, ...]:
        structure = self._structure
        return tuple(structure.graph.names.take(structure.members(self.number)).to_pylist())

    @property
    def closed(self) -> bool:
        """Whether it is never left, so that its states are recurrent."""
        return bool(self._structure.closed[self.number])

    @property
    def period(self) -> int | None:
        """The greatest common divisor of the lengths of its cycles; None if it has none."""
        return int(self._structure.periods[self.number]) or None

    def __len__(self) -> int:
        return int(self._structure.sizes[self.number])

    def __repr__(self) -> str:
        states = self.states if len(self) <= 8 else f"{len(self):,} states"
        return f"<{'Closed' if self.closed else 'Open'} class: {states}, period {self.period}>"
