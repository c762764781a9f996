"""Fitting chains, and merging them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import pyarrow as pa

from markov_engine.chain.counts import MAX_ORDER, GramCounts, count_grams
from markov_engine.chain.model import ChainOptions, MarkovChain
from markov_engine.columns import Columns
from markov_engine.errors import InputError
from markov_engine.io.read import as_sequences
from markov_engine.learn.passes import Learner, fit, summed, then
from markov_engine.learn.selection import Selection, sizes_of
from markov_engine.logs.templates import Templates
from markov_engine.model import Model
from markov_engine.sums import total


@dataclass(frozen=True)
class _Orders:
    """The counts for the highest order give all the others."""

    options: ChainOptions
    most_passes = 1
    uses_event_labels = False

    def of_sizes(self, sizes: tuple[int, ...]) -> Learner:
        counts = summed(partial(count_grams, order=sizes[-1], threads=1))
        return then(counts, partial(self._chains, sizes))

    def _chains(self, sizes: tuple[int, ...], counts: GramCounts) -> list[MarkovChain]:
        return [replace(self.options, order=size).chain(counts.of_order(size)) for size in sizes]


def chain_task(order: Any = ChainOptions.order, **options: Any) -> ChainOptions | Selection:
    """Return one order's options, which a single sum serves, or the task of choosing an order."""
    sizes = sizes_of("order", order, 0, MAX_ORDER)
    checked = ChainOptions(sizes[0], **options)
    return Selection(_Orders(checked), "order", sizes) if len(sizes) > 1 else checked


def fit_chain(
    data: Any,
    order: Any = ChainOptions.order,
    smoothing: str = ChainOptions.smoothing,
    end: bool = False,
    threads: int | None = None,
) -> MarkovChain:
    """Fit a chain to sequences, or to their `GramCounts`.

    order: a number, or several such as "0..4" to choose from.
    smoothing: "none", "add-one", "witten-bell" or "kneser-ney". end: model where sequences stop.
    """
    task = chain_task(order, smoothing=smoothing, end=end)
    if isinstance(task, Selection):
        chosen: MarkovChain = fit(task, as_sequences(data), threads)
        return chosen
    return task.chain(
        data if isinstance(data, GramCounts) else count_grams(data, task.order, threads)
    )


def merge(*chains: MarkovChain) -> MarkovChain:
    """Return the chain that one fit on all these chains' data would give."""
    if not chains:
        raise InputError("give at least one chain to merge")
    for chain in chains:
        check_mergeable(chain, chains[0])
    counts = total(_unify_templates([chain.counts for chain in chains if chain.counts]))
    return chains[0].options.chain(counts.normalize_symbols())


def _get_templates(columns: Columns | None) -> Templates | None:
    return None if columns is None else columns.templates


def _unify_templates(all_counts: list[GramCounts]) -> Iterator[GramCounts]:
    """Give the counts of logs one set of symbols: a template may be a digest in only some."""
    all_templates = [_get_templates(counts.columns) for counts in all_counts]
    if None in all_templates:
        yield from all_counts
        return
    combined = reduce(Templates.combine, filter(None, all_templates))
    for counts, templates in zip(all_counts, all_templates, strict=True):
        assert counts.columns is not None
        assert templates is not None
        texts = dict(zip(templates.texts, combined.texts, strict=True))
        symbols = pa.array([texts.get(text, text) for text in counts.symbols.to_pylist()])
        yield replace(counts, symbols=symbols, columns=replace(counts.columns, templates=combined))


def check_mergeable(model: Model, first: MarkovChain | None) -> MarkovChain:
    """Return a model if its counts can be added to those of `first`."""
    if not isinstance(model, MarkovChain) or model.counts is None:
        raise InputError("only fitted chains can be merged, since only they keep their counts")
    first = first or model
    if model.options != first.options:
        raise InputError(f"this chain has {model.options}, but the first has {first.options}")
    if model.columns and first.columns and model.columns.gap != first.columns.gap:
        raise InputError(
            f"this chain's sessions were cut with gap {model.columns.gap}, "
            f"but the first's with gap {first.columns.gap}"
        )
    templates, first_templates = _get_templates(model.columns), _get_templates(first.columns)
    if (templates and (templates.header, templates.digests)) != (
        first_templates and (first_templates.header, first_templates.digests)
    ):
        raise InputError("this chain and the first have different templates; fit on all the logs")
    return model
