"""An analysis in plain sentences, and as a table with a row a state."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.analysis.chain import Analysis
from markov_engine.analysis.large import SolverError
from markov_engine.arrays import Vector, totals
from markov_engine.errors import quoted
from markov_engine.wording import counted, percent

_LISTED = 5
_MOST_FOR_SPECTRUM = 500


def listed(names: Sequence[Any], total: int | None = None) -> str:
    rest = (len(names) if total is None else total) - len(names[:_LISTED])
    return ", ".join(map(quoted, names[:_LISTED])) + f" and {rest:,} more" * (rest > 0)


def leaders(analysis: Analysis, values: Vector) -> str:
    shares = sorted(analysis.by_symbol(values).items(), key=lambda each: -round(each[1], 12))
    return ", ".join(f"{quoted(name)} ({percent(each)})" for name, each in shares[:_LISTED] if each)


def runs_out(analysis: Analysis) -> bool:
    """Tell whether the long run lies mostly where the data stops, and so says little."""
    graph = analysis.graph
    if graph.counts is None:
        return False
    left = graph.counts.sum(axis=1)
    return bool(left[analysis.structure.recurrent].sum() <= 0.5 * left.sum())


def event_shares(analysis: Analysis) -> Vector:
    """Return each state's share of the events, which is its long run if sequences start again."""
    graph = analysis.graph
    assert graph.seen is not None
    seen = graph.seen * (graph.last_symbols < len(graph.symbols))
    return seen / seen.sum()


def origin_of(analysis: Analysis, start: Any) -> str:
    if start is not None:
        return quoted(start)
    uniform = analysis.graph.counts is None and np.ptp(analysis.graph.start) == 0
    return "a state picked at random" if uniform else "the start"


def state_table(analysis: Analysis, start: Any = None) -> pa.Table:
    structure = analysis.structure
    kinds = structure.closed * (1 + (structure.sizes == 1))
    names = pa.array(["transient", "recurrent", "absorbing", "never left"])
    periods = structure.periods[structure.labels]
    return analysis.named(
        **{"class": structure.labels},
        kind=names.take(kinds[structure.labels] + analysis.graph.never_left),
        period=pa.array(periods, mask=periods == 0),
        stationary=analysis.class_shares,
        limit=analysis.limit(start),
        return_time=analysis.return_times,
    )


def findings(analysis: Analysis, start: Any = None) -> list[str]:
    sentences = list(_structure(analysis))
    for part in (_long_run, _endings):
        try:
            sentences += part(analysis, start)
        except SolverError as error:
            sentences.append(f"Part of the analysis is left out, since {error}.")
    return [*sentences, *_order(analysis)]


def _structure(analysis: Analysis) -> Iterator[str]:
    structure, graph = analysis.structure, analysis.graph
    states = counted(len(graph), "state")
    if graph.contexts.shape[1] > 1:
        yield f"Each state is the last {graph.contexts.shape[1]} events."
    if analysis.irreducible:
        yield f"The chain has {states}, and each can be reached from every other."
    else:
        transient = int((~structure.recurrent).sum())
        yield (
            f"The chain has {states} in {counted(len(structure.closed), 'class')}, "
            f"{structure.closed.sum():,} of them closed. "
            + f"Sooner or later it leaves {counted(transient, 'state')} for good."
            * (transient > 0 and not runs_out(analysis))
        ).strip()
        if runs_out(analysis) and graph.counts is not None:
            traffic = totals(structure.labels, graph.counts.sum(axis=1), 0)
            busiest, share = int(traffic.argmax()), traffic.max() / (traffic.sum() or 1)
            yield (
                f"The busiest class has {counted(int(structure.sizes[busiest]), 'state')} and "
                f"{percent(share)} of the traffic. Closed classes have little of it, so "
                "the long run says little."
            )
    alone = (structure.closed & (structure.sizes == 1))[structure.labels]
    named = np.arange(len(graph)) < len(graph.contexts)
    for chosen, words in (
        (
            alone & named & ~graph.never_left & (len(graph) > 1),
            "Dead ends, which lead only to themselves",
        ),
        (graph.never_left, "Never left, since nothing was seen to follow them"),
    ):
        if chosen.any():
            names = graph.names.take(np.flatnonzero(chosen)[:_LISTED]).to_pylist()
            yield f"{words}: {listed(names, int(chosen.sum()))}."
    for each in structure.classes(np.flatnonzero(structure.closed & (structure.periods > 1))[:3]):
        yield f"The closed class of {listed(each.states)} goes round with period {each.period}."


def _long_run(analysis: Analysis, start: Any) -> Iterator[str]:
    if runs_out(analysis):
        yield f"The commonest events are {leaders(analysis, event_shares(analysis))}."
        return
    ends = analysis.graph.counts is not None and analysis.grams.sequences > 1
    where = (
        f"{'if sequences never ended, ' * ends}the largest shares of the long run go to "
        f"{leaders(analysis, analysis.limit(start))}"
    )
    if not analysis.unique:
        yield f"The long run depends on the start. From {origin_of(analysis, start)}, {where}."
        return
    yield f"From any start, {where}."
    if len(analysis.closed_classes[0]) > 1:
        direction = "the same" if analysis.reversible else "different"
        bits = analysis.entropy_rate / math.log(2)
        yield (
            f"Each step then carries {bits:.3g} bits, and the chain looks {direction} run "
            "backwards."
        )
    if analysis.aperiodic and 1 < len(analysis.graph) <= _MOST_FOR_SPECTRUM:
        with suppress(SolverError):
            yield (
                "It mostly forgets its start within "
                f"{counted(int(analysis.mixing_time()), 'step')} (the mixing time); "
                f"the spectral gap is {analysis.spectral_gap:.3g}."
            )


def _endings(analysis: Analysis, start: Any) -> Iterator[str]:
    lone = analysis.graph.counts is not None and analysis.grams.sequences <= 1
    if lone or analysis.with_end.structure.recurrent.all():
        return
    table, origin = analysis.visits(start), origin_of(analysis, start)
    visits = table["visits"].to_numpy()
    length = visits[np.isfinite(visits)].sum()
    if "last" not in table.column_names:
        yield f"From {origin}, it takes {length:,.4g} steps on average to enter a closed class."
    elif (last := table["last"].to_numpy()).sum() > 0.5:
        yield (
            f"From {origin}, the chain gives a sequence {length:,.1f} events on average, and "
            f"most often ends it at {leaders(analysis, last)}."
        )


def _order(analysis: Analysis) -> Iterator[str]:
    if analysis.graph.counts is not None and (test := analysis.order_test()).expected:
        chance = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.2g}"
        verdict = "tells more" if test.p_value < 0.01 else "doesn't clearly tell more"
        yield (
            f"Order {test.order + 1} {verdict} about the next event than order {test.order} "
            f"({chance})."
        )
