"""A first-order chain whose probabilities were given, not estimated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Vector
from markov_engine.chain.automaton import Automaton, build_automaton
from markov_engine.chain.levels import Level
from markov_engine.chain.smoothing import Estimate
from markov_engine.errors import InputError
from markov_engine.probabilities import check_rows, distributions, normalize_rows, numbers
from markov_engine.symbols import vocabulary


@dataclass(frozen=True, eq=False)
class GivenMatrix:
    symbols: pa.Array
    start: Vector
    transitions: Any  # (V, V), a scipy CSR array

    @classmethod
    def checked(cls, transitions: Any, start: Any, symbols: Any) -> GivenMatrix:
        from scipy import sparse  # slow to import, and most commands don't need it

        given = (
            transitions if sparse.issparse(transitions) else numbers("transitions", transitions, 2)
        )
        if len(given.shape) != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
            raise InputError(f"transitions must be a square matrix, but has shape {given.shape}")
        matrix = sparse.csr_array(given, dtype=np.float64, copy=True)
        matrix.check_format()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        check_rows("transitions", matrix.sum(axis=1), matrix.min(axis=1).toarray().ravel())
        count = matrix.shape[0]
        start = distributions("start", np.full(count, 1 / count) if start is None else start, 1)
        if len(start) != count:
            raise InputError(f"start has {len(start)} values for {count} rows of transitions")
        return cls(vocabulary(symbols, count), start, matrix)

    def automaton(self) -> Automaton:
        count, entries = len(self.start), normalize_rows(self.transitions).tocoo()
        everything, nothing = np.arange(count), np.zeros(count, np.int64)
        uniform = np.full(count, 1 / count)
        empty = Level(nothing[:1], nothing[:1], nothing, everything, nothing, uniform, uniform)
        # A context for each symbol, then one for START.
        contexts = np.append(entries.row, np.full(count, count)).astype(np.int64)
        tokens = np.append(entries.col, everything).astype(np.int64)
        values = np.append(entries.data, normalize_rows(self.start))
        oldest = np.append(everything, count + 1)
        first = Level(np.zeros_like(oldest), oldest, contexts, tokens, tokens, values, values)
        estimates = [Estimate(uniform, np.zeros(1)), Estimate(values, np.zeros(count + 1))]
        return build_automaton(count, [empty, first], estimates)
