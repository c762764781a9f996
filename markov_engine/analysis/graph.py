"""A chain as a sparse matrix over named states. A fitted one is taken from its raw counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from markov_engine.arrays import Codes, Indices, Mask, Vector, totals
from markov_engine.chain import windows as tokens
from markov_engine.chain.counts import GramCounts
from markov_engine.errors import InputError, unknown
from markov_engine.hashing import tally
from markov_engine.probabilities import normalize_rows
from markov_engine.symbols import Symbol, arrow_array, as_names, positions

MAX_ORDER_0_SYMBOLS = 5000
MAX_BACKOFF_TRANSITIONS = 10_000_000  # for each length of suffix
Sparse = Any  # a scipy CSR array


@dataclass(frozen=True, eq=False)
class Graph:
    """With `has_end`, END is one more state after the named ones."""

    transitions: Sparse  # (n, n)
    start: Vector
    symbols: pa.Array
    contexts: Codes  # (named states, order): symbols' codes, oldest first, or START
    never_left: Mask  # (n,) absorbing only because nothing was seen to follow
    has_end: bool = False
    counts: Sparse | None = None
    seen: Vector | None = None  # how often each state was entered

    @classmethod
    def given(cls, transitions: Any, start: Vector, symbols: pa.Array) -> Graph:
        contexts = np.arange(len(symbols), dtype=np.int32)[:, None]
        matrix = normalize_rows(sparse.csr_array(transitions))
        return cls(matrix, normalize_rows(start), symbols, contexts, np.zeros(len(start), bool))

    @classmethod
    def counted(cls, grams: GramCounts, order: int, end: bool) -> Graph:
        """A context with no successor backs off as a chain does, or else is `never_left`."""
        grams = grams if grams.order == max(order, 1) else grams.of_order(order)
        windows, weights = (grams.windows, grams.counts) if order else _order_blind(grams)
        both = np.concatenate([windows[:, :-1], windows[:, 1:]])
        named = (both[:, 0] != tokens.UNKNOWN) & (both[:, -1] >= 0)
        contexts, ranks = _distinct_rows(both[named])
        size, places = len(contexts) + end, np.full(len(both), -1)
        places[named] = ranks
        if end:
            places[both[:, -1] == tokens.END] = size - 1
        sources, targets = np.split(places, 2)
        moves = (sources >= 0) & (targets >= 0)
        counts = sparse.csr_array((weights[moves], (sources[moves], targets[moves])), (size, size))
        first = (windows[:, -2] == tokens.START) & (targets >= 0)
        start = totals(targets[first], weights[first], size)
        if not len(contexts) or not start.any():
            raise InputError("every sequence begins with a null, so the chain has no known start")
        seen, matrix = totals(targets[targets >= 0], weights[targets >= 0], size), counts.copy()
        if end:
            # Moves into nulls were not counted, but all ends were: the known moves stand for them.
            ends = counts[:, [size - 1]].toarray()[:, 0]
            onward = counts.sum(axis=1) - ends
            boosts = np.maximum((seen - ends) / np.where(onward > 0, onward, np.inf), 1)
            matrix.data *= np.where(
                matrix.indices == size - 1, 1, np.repeat(boosts, np.diff(matrix.indptr))
            )
        matrix = _add_backoff_rows(matrix, contexts, windows, weights, targets)
        left = matrix.sum(axis=1)
        never_left = (left == 0) & (np.arange(size) < len(contexts))
        matrix = sparse.diags_array(1 / np.where(left > 0, left, 1)) @ matrix
        matrix = sparse.csr_array(matrix + sparse.diags_array((left == 0) * 1.0))
        matrix.eliminate_zeros()
        start /= start.sum()
        return cls(matrix, start, grams.symbols, contexts, never_left, end, counts, seen)

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def sources(self) -> Indices:
        """Each transition's state, beside `transitions.indices`."""
        return np.repeat(np.arange(len(self)), np.diff(self.transitions.indptr))

    @cached_property
    def end_name(self) -> str:
        name, taken = "END", set(self.symbols.to_pylist())
        while name in taken:
            name = f"<{name}>"
        return name

    @cached_property
    def names(self) -> pa.Array:
        """The symbols; at a higher order, contexts such as "a > b". With END, all are text."""
        if self.contexts.shape[1] == 1 and not self.has_end:
            return self.symbols.take(self.contexts[:, 0])
        text = self.symbols.cast(pa.string())
        parts = (text.take(pa.array(each, mask=each < 0)) for each in self.contexts.T)
        joined = pc.binary_join_element_wise(*parts, " > ", null_handling="skip")
        return pa.concat_arrays([joined, pa.array([self.end_name] * self.has_end, pa.string())])

    @cached_property
    def last_symbols(self) -> Codes:
        """(n,) the symbol that each state ends in; V for END."""
        return np.append(
            self.contexts[:, -1], np.full(int(self.has_end), len(self.symbols), np.int32)
        )

    def codes_of(self, symbols: Symbol | Iterable[Symbol]) -> Codes:
        """Return the codes of a symbol or several. END's name stands for END."""
        wanted = (
            [symbols]
            if isinstance(symbols, str) or not isinstance(symbols, Iterable)
            else list(symbols)
        )
        names = as_names(arrow_array("symbols", [str(each) for each in wanted]))
        codes = positions(names, self.symbols, -1)[:-1].copy()
        for at in np.flatnonzero(codes < 0):
            if not self.has_end or wanted[at] != self.end_name:
                raise InputError(
                    unknown("state", wanted[at], self.symbols.cast("string").to_pylist())
                )
            codes[at] = len(self.symbols)
        if not len(codes):
            raise InputError("name at least one state")
        return codes

    def ending_in(self, symbols: Symbol | Iterable[Symbol]) -> Mask:
        """Return the states that end in some symbols; or the one context that is so called."""
        if self.contexts.shape[1] > 1 and isinstance(symbols, str) and " > " in symbols:
            named = pc.equal(self.names, symbols).to_numpy(zero_copy_only=False)
            if named.any():
                return np.asarray(named)
        return np.isin(self.last_symbols, self.codes_of(symbols))


def _distinct_rows(rows: Codes) -> tuple[Codes, Indices]:
    """Return the distinct rows, sorted, and each row's place among them."""
    offsets = np.arange(0, rows.size + 1, rows.shape[1])
    firsts, _, sets = tally(rows.ravel(), offsets, np.ones(len(rows)))
    order = np.lexsort(rows[firsts].T[::-1])
    return rows[firsts[order]], np.argsort(order)[sets]


def _add_backoff_rows(
    matrix: Sparse, contexts: Codes, windows: Codes, weights: Vector, targets: Indices
) -> Sparse:
    """Fill each context's empty row with the pooled counts of its longest suffix that has any.

    targets: (windows,) the state that each window enters, or -1.
    """
    is_counted = targets >= 0
    for length in range(contexts.shape[1] - 1, 0, -1):
        states = np.flatnonzero(matrix.sum(axis=1)[: len(contexts)] == 0)
        if not len(states):
            break
        suffixes, indices = _distinct_rows(
            np.concatenate([contexts[states, -length:], windows[is_counted, -1 - length : -1]])
        )
        by_state, by_window = np.split(indices, [len(states)])
        shape = len(suffixes), matrix.shape[0]
        pooled = sparse.csr_array((weights[is_counted], (by_window, targets[is_counted])), shape)
        if np.diff(pooled.indptr)[by_state].sum() > MAX_BACKOFF_TRANSITIONS:
            break
        selector = sparse.csr_array((np.ones(len(states)), (states, by_state)), shape[::-1])
        matrix = matrix + selector @ pooled
    return matrix


def _order_blind(grams: GramCounts) -> tuple[Codes, Vector]:
    """Return the 2-grams that would be expected if order played no part."""
    count = len(grams.symbols)
    if count > MAX_ORDER_0_SYMBOLS:
        raise InputError(
            f"an order-0 chain's matrix is dense, and {count:,} symbols is past the limit of "
            f"{MAX_ORDER_0_SYMBOLS:,}; fit order 1"
        )
    sizes = np.append(grams.unigrams, grams.sequences)
    before, after = (np.append(np.arange(count), each) for each in (tokens.START, tokens.END))
    windows = np.column_stack([np.repeat(before, count + 1), np.tile(after, count + 1)])
    return windows.astype(np.int32), np.outer(sizes, sizes / sizes.sum()).ravel()
