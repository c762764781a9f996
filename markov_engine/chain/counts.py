"""N-gram counts: a sparse sum that carries its own vocabulary."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Codes, Vector, frozen, row_order, totals
from markov_engine.chain.windows import END, START, UNKNOWN, count_windows, distinct
from markov_engine.columns import Columns
from markov_engine.errors import InputError, whole_number
from markov_engine.hashing import coded_digests, digests_of
from markov_engine.io.read import as_sequences
from markov_engine.sequences import Sequences
from markov_engine.spelling import normalize_integer_column
from markov_engine.sums import total
from markov_engine.symbols import as_names, positions, sorted_union, vocabulary

MAX_ORDER = 32


@dataclass(frozen=True, eq=False, repr=False)
class GramCounts:
    """How often each window of tokens was seen. Counts of all shorter n-grams follow from these.

    There is one window for each event that isn't null and one for each sequence's END: the token
    and those before it. Where a sequence's beginning or a null cuts a window short, it is filled on
    the left with START or UNKNOWN.
    """

    symbols: pa.Array  # sorted, each seen at least once
    windows: Codes  # (G, order + 1), distinct
    counts: Vector  # (G,), all above 0
    columns: Columns | None = None

    @property
    def order(self) -> int:
        """The highest order of chain that these counts can give."""
        return self.windows.shape[1] - 1

    @property
    def sequences(self) -> float:
        return float(self.counts[self.windows[:, -1] == END].sum())

    @property
    def events(self) -> float:
        """The weighted number of events that aren't null."""
        return float(self.counts[self.windows[:, -1] >= 0].sum())

    @property
    def unigrams(self) -> Vector:
        """(V,) how often each symbol was seen."""
        return self._by_symbol(self.windows[:, -1], True)

    @property
    def initial(self) -> Vector:
        """(V,) how often each symbol began a sequence."""
        return self._by_symbol(self.windows[:, -1], self.windows[:, -2] == START)

    @property
    def final(self) -> Vector:
        """(V,) how often each symbol ended a sequence."""
        return self._by_symbol(self.windows[:, -2], self.windows[:, -1] == END)

    @property
    def absorptions(self) -> Vector:
        """(V,) how many sequences ended in each symbol that no symbol ever followed; else 0.

        If nulls only pad the ends of sequences, a sequence ends in its last known symbol.
        """
        previous, is_symbol = self.windows[:, -2], self.windows[:, -1] >= 0
        has_gaps = (is_symbol & (previous == UNKNOWN)).any()
        is_followed = self._by_symbol(previous, is_symbol) > 0
        return np.where(is_followed, 0.0, self.final if has_gaps else self.unigrams)

    @property
    def bigrams(self) -> Any:
        """(V, V) how often each symbol followed each, as a scipy sparse array."""
        from scipy.sparse import csr_array  # slow to import, and most commands don't need it

        pairs, counts = self._whole(2)
        return csr_array((counts, tuple(pairs.T)), shape=(len(self.symbols),) * 2)

    def grams(self, n: int, top: int | None = None) -> pa.Table:
        """Return the n-grams of symbols, commonest first, as columns gram and count."""
        grams, counts = self._whole(whole_number("n", n, 1, self.order + 1))
        commonest = np.lexsort((*grams.T[::-1], -counts))[:top]
        flat = self.symbols.take(grams[commonest].ravel())
        lists = pa.LargeListArray.from_arrays(np.arange(len(commonest) + 1) * n, flat)
        return pa.table({"gram": lists, "count": counts[commonest]})

    def __repr__(self) -> str:
        return f"<GramCounts: {len(self.counts):,} windows of {self.order + 1} tokens>"

    def __add__(self, other: GramCounts) -> GramCounts:
        if self.order != other.order:
            raise InputError(f"counts of order {self.order} and {other.order} can't be added")
        symbols = sorted_union([self.symbols, other.symbols])
        windows = np.concatenate([self._windows_in(symbols), other._windows_in(symbols)])
        merged = distinct(windows, np.concatenate([self.counts, other.counts]))
        columns = self.columns or other.columns
        if columns and other.columns and columns.time_format != other.columns.time_format:
            columns = columns if columns.templates else replace(columns, time_format=None)
        return GramCounts(symbols, *merged, columns)

    def normalize_symbols(self) -> GramCounts:
        """Return the counts with equivalent spellings merged, as reading their input would."""
        names = normalize_integer_column(as_names(self.symbols))
        if names.equals(self.symbols):
            return self
        symbols = sorted_union([names])
        windows = replace(self, symbols=names)._windows_in(symbols)
        return GramCounts(symbols, *distinct(windows, self.counts), self.columns)

    def of_order(self, order: int) -> GramCounts:
        """Return what counting for a lower order would have given."""
        windows = self.windows[:, -1 - max(order, 1) :]
        return GramCounts(self.symbols, *distinct(windows, self.counts), self.columns)

    def shards(self, count: int) -> Iterator[tuple[int, GramCounts]]:
        """Split the windows by a hash of their symbols, the same whatever the vocabulary."""
        by_code = np.append(digests_of(self.symbols), np.arange(3, dtype=np.uint64))
        offsets = np.arange(0, self.windows.size + 1, self.order + 1)
        numbers = (
            coded_digests(by_code, self.windows.ravel(), offsets) >> np.uint64(33)
        ) % np.uint64(count)
        for number in np.unique(numbers):
            own = numbers == number
            yield (
                int(number),
                _compact(self.symbols, self.windows[own], self.counts[own], self.columns),
            )

    def canonical(self) -> GramCounts:
        """Return the same counts with their windows sorted, whatever order they were added in."""
        order = row_order(self.windows)
        windows, counts = frozen(self.windows.take(order, 0)), frozen(self.counts[order])
        return GramCounts(self.symbols, windows, counts, self.columns)

    def _windows_in(self, symbols: pa.Array) -> Codes:
        codes = positions(self.symbols, symbols, 0)
        return np.append(codes, np.array([UNKNOWN, END, START], np.int32))[self.windows]

    def _by_symbol(self, tokens: Codes, wanted: Any) -> Vector:
        wanted = wanted & (tokens >= 0)
        return totals(tokens[wanted], self.counts[wanted], len(self.symbols))

    def _whole(self, n: int) -> tuple[Codes, Vector]:
        whole = (self.windows[:, -n] >= 0) & (self.windows[:, -1] >= 0)
        return distinct(self.windows[whole, -n:], self.counts[whole])


def count_grams(data: Any, order: int = 1, threads: int | None = None) -> GramCounts:
    """Count what a chain of this order needs, and at least the 2-grams."""
    width = max(whole_number("order", order, 0, MAX_ORDER), 1) + 1
    return total(as_sequences(data).map_batches(lambda batch: _count(batch, width), threads))


def checked_counts(
    symbols: Any, windows: Codes, counts: Vector, columns: Columns | None
) -> GramCounts:
    """Return counts from a file, if counting could have given them."""
    names = vocabulary(symbols, len(symbols))
    if windows.dtype != np.int32 or windows.ndim != 2 or not 2 <= windows.shape[1] <= MAX_ORDER + 1:
        raise InputError("its windows are not a table of tokens")
    if counts.dtype != np.float64 or counts.shape != windows.shape[:1]:
        raise InputError("its counts don't match its windows")
    if not ((counts > 0) & (counts < 1e100)).all():
        raise InputError("its counts are not all positive numbers")
    if not np.array_equal(np.unique(windows[:, -1]), [END, *range(len(names))]):
        raise InputError("its windows don't end in just its symbols and END")
    contexts = windows[:, :-1]
    known = (contexts >= UNKNOWN) & (contexts != END) & (contexts < len(names))
    filled = (contexts[:, 1:] >= 0) | (contexts[:, 1:] == contexts[:, :-1])
    if not (known.all() and filled.all()):
        raise InputError("its windows hold tokens that can't stand there")
    return GramCounts(names, windows, counts, columns)


def _count(data: Sequences, width: int) -> GramCounts:
    data = data.as_symbols()
    return _compact(data.symbols, *count_windows(data, width), data.columns)


def _compact(
    symbols: pa.Array, windows: Codes, counts: Vector, columns: Columns | None
) -> GramCounts:
    """Return counts over just the symbols that the windows hold, sorted."""
    seen = np.zeros(len(symbols) - UNKNOWN, bool)
    seen[windows] = True
    own = symbols.filter(seen[:UNKNOWN]).sort()
    return GramCounts(own, GramCounts(symbols, windows, counts)._windows_in(own), counts, columns)
