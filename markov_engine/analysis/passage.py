"""Getting there: the chance of reaching some states, how long it takes, and what it depends on."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from markov_engine.analysis.elimination import MAX_DENSE_CORE, Transit
from markov_engine.analysis.graph import Graph
from markov_engine.analysis.structure import leading_to, reached_from
from markov_engine.arrays import Codes, Mask, Vector


@dataclass(frozen=True)
class Passage:
    probabilities: Vector  # from each state; 1 at a target
    certain: Mask
    steps: Vector  # the mean over the paths that get there; NaN where none does


def _chances(graph: Graph, targets: Mask, removed: Mask) -> tuple[Transit, Mask, Vector]:
    edges = csr_array(diags_array(1.0 * ~(targets | removed)) @ graph.transitions)
    edges.eliminate_zeros()
    between = leading_to(edges, targets) & ~targets
    transit = Transit(graph.transitions, between)
    return transit, between, np.minimum(transit.collected(graph.transitions @ targets) + targets, 1)


def passage(graph: Graph, targets: Mask) -> Passage:
    transit, between, chances = _chances(graph, targets, targets & False)
    edges = csr_array(diags_array(1.0 * between) @ graph.transitions)
    edges.eliminate_zeros()
    certain = ~leading_to(edges, ~between & ~targets)
    chances[certain] = 1.0
    with np.errstate(invalid="ignore"):
        return Passage(chances, certain, transit.collected(chances) / chances)


def removal_losses(
    graph: Graph, targets: Mask, start: Vector, symbols: Codes
) -> tuple[float, Vector]:
    """Return the chance of reaching the targets, and how much of it passes through each symbol."""
    transit, between, chances = _chances(graph, targets, targets & False)
    whole, losses = float(start @ chances), np.zeros(len(symbols))
    between &= reached_from(graph.transitions, start > 0)
    few = len(graph) <= MAX_DENSE_CORE
    visits, returns = transit.visits(start), transit.collected(np.eye(len(graph))) if few else None
    for at, symbol in enumerate(symbols):
        own = between & (graph.last_symbols == symbol)
        if returns is not None:
            # Visits to these states are their first entries times the visits that follow each.
            losses[at] = visits[own] @ np.linalg.solve(returns[np.ix_(own, own)], chances[own])
        elif own.any():
            losses[at] = whole - start @ _chances(graph, targets, own)[2]
    return whole, np.clip(losses, 0, whole)
