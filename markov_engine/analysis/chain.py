"""`Analysis`: what can be asked of a chain. Each result is computed when it is first wanted."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse, special

from markov_engine.analysis import certainty, elimination, mixing
from markov_engine.analysis.certainty import OrderTest
from markov_engine.analysis.elimination import Transit
from markov_engine.analysis.graph import Graph
from markov_engine.analysis.matrix_file import read_matrix
from markov_engine.analysis.passage import passage, removal_losses
from markov_engine.analysis.structure import CommunicatingClass, Structure, reached_from
from markov_engine.arrays import Indices, Mask, Matrix, Vector, totals
from markov_engine.chain.counts import GramCounts
from markov_engine.chain.model import MarkovChain
from markov_engine.detect.model import Detector
from markov_engine.errors import InputError, whole_number
from markov_engine.hmm.model import HMM
from markov_engine.load import load
from markov_engine.model import Model
from markov_engine.probabilities import distributions, normalize_rows
from markov_engine.report.markup import tag
from markov_engine.symbols import Symbol, vocabulary

MAX_CELLS = 100_000_000
MAX_PASSAGE_MATRIX = 500
MAX_REMOVALS = 100  # in a chain too large for a dense matrix, where each costs a solve

Symbols = Symbol | Iterable[Symbol]
Start = Symbol | Mapping[Symbol, float] | Iterable[float] | None


@dataclass(frozen=True)
class Hitting:
    probability: float  # from the start
    steps: float  # the mean number of transitions, in the sequences that get there
    by_state: pa.Table  # state, probability and steps


@dataclass(frozen=True)
class Absorption:
    classes: tuple[CommunicatingClass, ...]  # the closed ones
    states: tuple[Symbol, ...]
    probabilities: Matrix  # (states, classes)
    steps: Vector  # (states,) until any closed class is entered


class Analysis:
    """Vectors and matrices follow `states`. docs/analysis.md explains each result.

    A `start` is a symbol, probabilities by symbol, a vector over `states`, or None for the model's.
    """

    def __init__(
        self,
        graph: Graph,
        grams: GramCounts | None = None,
        ended: Callable[[], Graph] | None = None,
    ) -> None:
        self.graph, self._grams, self._ended = graph, grams, ended

    def __repr__(self) -> str:
        return f"<Analysis: {len(self.graph):,} states>"

    def _repr_html_(self) -> str:
        from markov_engine.analysis.findings import findings  # which imports this module

        return str(tag("ul", *(tag("li", each) for each in findings(self))))

    @cached_property
    def with_end(self) -> Analysis:
        """The same chain with END as a state, if it was fitted; otherwise this one."""
        return self if self._ended is None else Analysis(self._ended(), self._grams)

    @cached_property
    def states(self) -> tuple[Symbol, ...]:
        return tuple(self.graph.names.to_pylist())

    def named(self, **columns: Any) -> pa.Table:
        """Return vectors as a table, with a row a state."""
        return pa.table({"state": self.graph.names, **columns})

    def by_symbol(self, values: Vector) -> dict[Symbol, float]:
        """Add a vector up by the symbol that each state ends in."""
        graph = self.graph
        names = [*graph.symbols.to_pylist(), *[graph.end_name] * graph.has_end]
        return dict(
            zip(names, totals(graph.last_symbols, values, len(names)).tolist(), strict=True)
        )

    # Structure

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.graph)

    @cached_property
    def classes(self) -> tuple[CommunicatingClass, ...]:
        return self.structure.classes(np.arange(len(self.structure.closed)))

    @cached_property
    def closed_classes(self) -> tuple[CommunicatingClass, ...]:
        return self.structure.classes(np.flatnonzero(self.structure.closed))

    @property
    def irreducible(self) -> bool:
        return len(self.structure.closed) == 1

    @property
    def aperiodic(self) -> bool:
        """Whether every closed class has period 1."""
        return bool((self.structure.periods[self.structure.closed] == 1).all())

    @property
    def recurrent(self) -> tuple[Symbol, ...]:
        return self._names(self.structure.recurrent)

    @property
    def transient(self) -> tuple[Symbol, ...]:
        return self._names(~self.structure.recurrent)

    @property
    def absorbing(self) -> tuple[Symbol, ...]:
        structure = self.structure
        return self._names((structure.closed & (structure.sizes == 1))[structure.labels])

    @property
    def never_left(self) -> tuple[Symbol, ...]:
        """The states that are absorbing only because nothing was seen to follow them."""
        return self._names(self.graph.never_left)

    def accessible(self, source: Symbols) -> tuple[Symbol, ...]:
        """Return the states that can be reached from a symbol, in no steps or more."""
        return self._names(reached_from(self.graph.transitions, self.graph.ending_in(source)))

    # The long run

    @cached_property
    def _closed_numbers(self) -> Indices:
        """Each recurrent state's place among the closed classes."""
        structure = self.structure
        return (np.cumsum(structure.closed) - 1)[structure.labels[structure.recurrent]]

    @cached_property
    def class_shares(self) -> Vector:
        """(n,) each state's probability in its own class's stationary distribution."""
        own, shares = self.structure.recurrent, np.zeros(len(self.graph))
        within = self.graph.transitions if own.all() else self.graph.transitions[own][:, own]
        shares[own] = elimination.stationary(within, self._closed_numbers)
        return shares

    @cached_property
    def stationary(self) -> Matrix:
        """A row for each closed class. Every stationary distribution is a mixture of these."""
        return self._by_closed_class("stationary", "class_shares").T.toarray() * self.class_shares

    @property
    def unique(self) -> bool:
        return bool(self.structure.closed.sum() == 1)

    @property
    def return_times(self) -> Vector:
        """(n,) the mean steps between visits; infinite for a transient state."""
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / self.class_shares

    def limit(self, start: Start = None) -> Vector:
        """Return the long-run share of time in each state. If aperiodic, that is `after(inf)`."""
        first, structure = self._start(start), self.structure
        if self.unique:
            return self.class_shares
        entered = (
            first + self._transit.visits(first) @ self.graph.transitions
        ) * structure.recurrent
        return totals(structure.labels, entered, 0)[structure.labels] * self.class_shares

    def after(self, steps: int, start: Start = None) -> Vector:
        """Return the distribution after some transitions."""
        return mixing.after(
            self.graph.transitions, self._start(start), whole_number("steps", steps, 0)
        )

    def n_step(self, steps: int) -> Matrix:
        matrix = mixing.dense(
            self.graph.transitions, "the n-step matrix", "use after(steps, start)"
        )
        return mixing.times_power(np.eye(len(matrix)), matrix, whole_number("steps", steps, 0))

    def eigenvalues(self, count: int = 5) -> NDArray[np.complex128]:
        """Return those of greatest modulus, largest first."""
        return mixing.eigenvalues(self.structure, whole_number("count", count, 1, 2000))

    @cached_property
    def spectral_gap(self) -> float:
        """One minus the second-largest modulus of an eigenvalue."""
        if not (self.unique and self.aperiodic):
            return 0.0
        return max(1 - float(np.abs(self.eigenvalues(2))[1:].sum()), 0.0)

    def mixing_time(self, within: float = 0.25, start: Start = None) -> float:
        """Return the steps until the total variation from the stationary distribution is `within`.

        With no `start`, it is from the worst one. It is infinite unless `unique` and `aperiodic`.
        """
        if not 1e-12 <= within < 1:
            raise InputError(f"within must be from 1e-12 up to 1, not {within!r}")
        if not (self.unique and self.aperiodic):
            return math.inf
        first = None if start is None else self._start(start)
        return mixing.mixing_time(self.graph.transitions, self.class_shares, within, first)

    @cached_property
    def entropy_rate(self) -> float:
        """In nats an event, in the long run from the model's start."""
        entropies = special.entr(self.graph.transitions.data)
        return float(self.limit()[self.graph.sources] @ entropies)

    @cached_property
    def reversible(self) -> bool:
        """Whether, in the long run, each transition is as frequent as its reverse."""
        flows = sparse.diags_array(self.class_shares) @ self.graph.transitions
        return bool((abs(flows - flows.T) - 1e-7 * (flows + flows.T)).max() <= 1e-290)

    # Getting there. A fitted chain's sequences may end first, so these go by `with_end`.

    def hitting(self, target: Symbols, start: Start = None) -> Hitting:
        """Return the chance of ever reaching one of some symbols, and how long that takes."""
        graph, first = self.with_end.graph, self._start_with_end(start)
        found = passage(graph, graph.ending_in(target))
        chance, size = float(first @ found.probabilities), len(self.graph)
        steps = (
            first @ np.nan_to_num(found.probabilities * found.steps) / chance
            if chance
            else math.nan
        )
        columns = {"probability": found.probabilities[:size], "steps": found.steps[:size]}
        table = self.named(
            **{name: pa.array(each, from_pandas=True) for name, each in columns.items()}
        )
        return Hitting(min(chance, 1.0), float(steps), table)

    def passage_times(self, target: Symbols) -> Vector:
        """Return (n,) the mean first-passage times; infinite where it may never be reached."""
        return self._passage_times(self.graph.ending_in(target))

    def passage_matrix(self) -> Matrix:
        """Return the mean first-passage time from each state to each, with 0 on the diagonal."""
        if len(self.graph) > MAX_PASSAGE_MATRIX:
            raise InputError(
                f"that is for up to {MAX_PASSAGE_MATRIX} states; use passage_times(target)"
            )
        return np.transpose(
            [self._passage_times(each) for each in np.eye(len(self.graph), dtype=bool)]
        )

    @cached_property
    def absorption(self) -> Absorption:
        if (own := self.with_end) is not self:
            return own.absorption
        members = self._by_closed_class("absorption", "limit(start) or hitting(target)")
        chances = self._transit.collected((self.graph.transitions @ members).toarray()) + members
        steps = self._transit.collected(np.ones(len(self.graph)))
        return Absorption(self.closed_classes, self.states, np.minimum(chances, 1), steps)

    def visits(self, start: Start = None) -> pa.Table:
        """Return state, its expected visits and, if fitted, last: the chance of ending there."""
        own, first, size = self.with_end, self._start_with_end(start), len(self.graph)
        visits, graph = own._transit.visits(first), own.graph
        last = visits * (graph.transitions @ (graph.last_symbols == len(graph.symbols)))
        visits[own.structure.recurrent & reached_from(graph.transitions, first > 0)] = np.inf
        return self.named(visits=visits[:size], **({"last": last[:size]} if graph.has_end else {}))

    def removal_effects(
        self, target: Symbols, start: Start = None, symbols: Symbols | None = None
    ) -> pa.Table:
        """Return symbol, effect and share, greatest first.

        The effect is the part of the chance of reaching the target that is lost if sequences stop
        at that symbol. Shares are effects over their sum.
        """
        graph, first = self.with_end.graph, self._start_with_end(start)
        others = np.setdiff1d(np.arange(len(graph.symbols)), graph.codes_of(target))
        codes = others if symbols is None else np.intersect1d(others, graph.codes_of(symbols))
        if symbols is None and not self.can_remove_all:
            raise InputError(f"with {len(graph):,} states, name the symbols to remove")
        whole, losses = removal_losses(graph, graph.ending_in(target), first, codes)
        if not whole:
            raise InputError("the target can't be reached from the start")
        columns = {"effect": losses / whole, "share": losses / (losses.sum() or 1)}
        table = pa.table({"symbol": graph.symbols.take(codes), **columns})
        return table.take(np.argsort(-(losses / whole).round(12), kind="stable"))

    @property
    def can_remove_all(self) -> bool:
        graph = self.with_end.graph
        return len(graph) <= elimination.MAX_DENSE_CORE or len(graph.symbols) <= MAX_REMOVALS

    # How sure

    def intervals(self, level: float = 0.95) -> pa.Table:
        """Return state, next, count, total, probability, lower and upper, for each one seen."""
        return certainty.intervals(self.graph, level)

    def order_test(self, order: int | None = None) -> OrderTest:
        """Test an order against the next; by default, the one below the chain's own."""
        grams = self.grams
        order = grams.order - 1 if order is None else whole_number("order", order, 0)
        if order >= grams.order:
            raise InputError(f"testing order {order} needs a chain fitted with order {order + 1}")
        return certainty.order_test(grams, order)

    def changes_from(self, before: Analysis) -> pa.Table:
        """Return how each transition differs from an earlier chain's, surest first."""
        order = min(each.graph.contexts.shape[1] for each in (before, self))
        return certainty.changes(
            *(Graph.counted(each.grams, order, True) for each in (before, self))
        )

    @property
    def grams(self) -> GramCounts:
        if self._grams is None:
            raise InputError(certainty.NEEDS_COUNTS)
        return self._grams

    def _names(self, chosen: Mask) -> tuple[Symbol, ...]:
        return tuple(self.graph.names.filter(chosen).to_pylist())

    def _passage_times(self, targets: Mask) -> Vector:
        found = passage(self.graph, targets)
        return np.where(found.certain, found.steps, np.inf)

    @cached_property
    def _transit(self) -> Transit:
        return Transit(self.graph.transitions, ~self.structure.recurrent)

    def _by_closed_class(self, what: str, instead: str) -> Any:
        """Return (n, closed classes), sparse: 1 where a state is in a class."""
        shape = len(self.graph), int(self.structure.closed.sum())
        if math.prod(shape) > MAX_CELLS:
            raise InputError(f"{what} would be {shape[0]:,} by {shape[1]:,}; use {instead}")
        cells = np.flatnonzero(self.structure.recurrent), self._closed_numbers
        return sparse.csr_array((np.ones(len(cells[0])), cells), shape)

    def _start(self, start: Start) -> Vector:
        graph = self.graph
        if start is None:
            return graph.start
        if isinstance(start, str) or not isinstance(start, Iterable):
            start = {start: 1.0}
        if not isinstance(start, Mapping):
            if len(given := distributions("start", start, 1)) != len(graph):
                raise InputError(f"start has {len(given)} values for {len(graph)} states")
            return normalize_rows(given)
        # At a higher order, a symbol stands for its contexts, as often as each was seen.
        seen = np.ones(len(graph)) if graph.seen is None else graph.seen + 1e-100
        first = np.zeros(len(graph))
        for name, chance in zip(
            start, distributions("start", list(start.values()), 1), strict=True
        ):
            own = graph.ending_in(name)
            first[own] += chance * seen[own] / seen[own].sum()
        return normalize_rows(first)

    def _start_with_end(self, start: Start) -> Vector:
        graph = self.with_end.graph
        return (
            graph.start
            if start is None
            else np.pad(self._start(start), (0, len(graph) - len(self.graph)))
        )


def opened(model: Any) -> Model:
    """Return a model as it is, or the one in a model's file, a matrix's file or a matrix."""
    if isinstance(model, str | os.PathLike):
        is_table = os.fspath(model).lower().endswith((".csv", ".tsv"))
        return read_matrix(model) if is_table else load(model)
    if isinstance(model, Model):
        return model
    if isinstance(model, Analysis):
        raise InputError("give the model itself, not its analysis")
    names = getattr(model, "columns", None)
    if names is not None and hasattr(model, "loc") and set(model.index) == set(names):
        model = model.loc[names]
    elif (
        names is not None and hasattr(model, "loc") and list(model.index) != list(range(len(model)))
    ):
        raise InputError("the frame's index and its columns must name the same states")
    return MarkovChain.from_matrix(model, symbols=names)


def analyze(model: Any) -> Analysis:
    """Analyse a chain, an HMM's hidden chain, a detector's chain, a matrix, or the file of one."""
    if isinstance(model, Analysis):
        return model
    if isinstance(model := opened(model), HMM):
        names = vocabulary(model.state_names, model.states)
        return Analysis(Graph.given(model.transitions, model.start, names))
    chain = model.chain if isinstance(model, Detector) else model
    if not isinstance(chain, MarkovChain):
        raise InputError(
            f"a {chain.kind} has a density for each class; analyse one of its `densities`"
        )
    if (grams := chain.counts) is None:
        return Analysis(Graph.given(chain.given_matrix, chain.start, chain.vocabulary))
    ended = None if chain.end else lambda: Graph.counted(grams, chain.order, True)
    return Analysis(Graph.counted(grams, chain.order, chain.end), grams, ended)


def compare(before: Any, after: Any) -> pa.Table:
    """Return the transitions of two fitted chains, from the surest change to the least."""
    return analyze(after).changes_from(analyze(before))
