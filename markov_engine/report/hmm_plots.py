"""Pictures of an HMM. A state has one colour in all of them."""

from typing import Any

import numpy as np

from markov_engine.emissions.categorical import Categorical
from markov_engine.emissions.numeric import NumericEmission
from markov_engine.errors import InputError
from markov_engine.hmm import forecasting
from markov_engine.hmm.model import HMM
from markov_engine.report.canvas import (
    BLUE,
    GREY,
    MOST_COLOURS,
    Picture,
    bars,
    blank,
    check_kind,
    colour,
    left_out,
    styled,
)
from markov_engine.sequences import Sequences
from markov_engine.symbols import vocabulary
from markov_engine.wording import shown

MOST_SEQUENCES = 12
_MOST_DIMENSIONS, _TOP_SYMBOLS, _MOST_SYMBOLS, _MOST_POINTS = 6, 6, 40, 2000


def state_names(model: HMM) -> list[str]:
    names = vocabulary(model.state_names, model.states).to_pylist()
    return [shown(name, 20) if model.state_names else f"state {name}" for name in names]


def _dimension_names(model: HMM) -> list[str]:
    names = model.columns.event_columns if model.columns else ()
    if len(names) == model.dimensions:
        return [shown(name, 24) for name in names]
    return [f"number {at + 1}" for at in range(model.dimensions)]


def _legend(picture: Picture, model: HMM) -> None:
    names = state_names(model)[:MOST_COLOURS] + ["the rest"] * (model.states > MOST_COLOURS)
    marks = [picture.axes[0].plot([], [], "s", color=colour(at))[0] for at in range(len(names))]
    picture.legend(marks, names, loc="outside lower center", ncols=7)


@styled
def training(model: HMM) -> Picture:
    """Each restart's log-likelihood, pass by pass."""
    check_kind(model, HMM)
    if model.training is None or not model.training.iterations:
        raise InputError("this model has no record of training")
    kept, picture = model.training.log_likelihoods, blank(3)
    axes, runs = picture.subplots(), [each.log_likelihoods for each in model.training.restarts]
    for at, run in enumerate(each for each in runs if each != kept):
        axes.plot(
            range(1, len(run) + 1),
            run,
            color=GREY,
            lw=1,
            marker="o",
            ms=3,
            markevery=[-1],
            label="_" * bool(at) + "other restarts",
        )
    axes.plot(range(1, len(kept) + 1), kept, color=BLUE, lw=2, label="the restart that was kept")
    low, high = min(run[min(2, len(run) - 1)] for run in [*runs, kept]), max(kept)
    if high - low > 1e-6 * abs(high):
        axes.set_ylim(low - 0.05 * (high - low), high + 0.08 * (high - low))
    axes.set(xlabel="iteration", ylabel="log-likelihood")
    axes.locator_params("x", integer=True)
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axes.legend(loc="lower right")
    return picture


@styled
def emissions(model: HMM) -> Picture:
    """Each state's likeliest symbols, or its density in each dimension."""
    check_kind(model, HMM)
    emission, count = model.emission, min(model.states, MOST_COLOURS)
    note = left_out(count, model.states, "states")
    if isinstance(emission, NumericEmission):
        return _densities(model, emission, count, note)
    assert isinstance(emission, Categorical)
    top = np.argsort(-emission.probabilities[:count], axis=1, kind="stable")[:, :_TOP_SYMBOLS]
    labels = [[shown(model.symbols[at], 44) for at in row] for row in top]
    columns = min(count, 4 if max(len(each) for row in labels for each in row) <= 12 else 2)
    rows = -(-count // columns)
    rest = f"Each shows its likeliest {_TOP_SYMBOLS} of {len(model.symbols):,} symbols."
    picture = blank(
        rows * (0.45 + 0.2 * top.shape[1]), note, rest * (len(model.symbols) > _TOP_SYMBOLS)
    )
    for state, name in enumerate(state_names(model)[:count]):
        axes = picture.add_subplot(rows, columns, state + 1, title=name)
        chances = emission.probabilities[state, top[state]]
        kept = int((chances >= min(0.001, chances[0])).sum())
        bars(axes, labels[state][:kept], chances[:kept], colour(state))
        axes.set_ylim(top.shape[1] - 0.5, -0.5)
    return picture


def _densities(model: HMM, emission: NumericEmission, count: int, note: str) -> Picture:
    names, states = _dimension_names(model)[:_MOST_DIMENSIONS], np.eye(model.states)[:count]
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    picture = blank(0.6 + 2.2 * rows, note, left_out(len(names), model.dimensions, "dimensions"))
    panels = [
        picture.add_subplot(rows, columns, at + 1, xlabel=name, yticks=[])
        for at, name in enumerate(names)
    ]
    lows, highs = (forecasting.quantiles(emission, states, share) for share in (0.001, 0.999))
    for state, (low, high) in enumerate(zip(lows, highs, strict=True)):
        edges = np.linspace(low, high, 120)
        if (np.append(low, high) % 1 == 0).all():  # counts
            edges = low - 0.5 + np.arange(120)[:, None] * np.ceil((high - low + 1) / 119)
        heights = np.diff(emission.below(edges)[:, state], axis=0) / np.diff(edges, axis=0)
        for at, axes in enumerate(panels):
            inside = edges[:-1, at] <= high[at]
            middles = (edges[1:, at] + edges[:-1, at])[inside] / 2
            axes.fill_between(middles, heights[inside, at], color=colour(state), alpha=0.2, lw=0)
            axes.plot(middles, heights[inside, at], color=colour(state))
    for axes in panels:
        axes.spines["left"].set_visible(False)
        axes.set_ylim(bottom=0)
    _legend(picture, model)
    return picture


@styled
def decoded(model: HMM, data: Any) -> Picture:
    """The first few sequences, with each event coloured by its state on the likeliest path."""
    check_kind(model, HMM)
    data = model.own(data)
    most = 3 if model.dimensions else MOST_SEQUENCES
    some = data.take(np.flatnonzero(data.lengths)[:most])
    if not len(some):
        raise InputError("there are no events to draw")
    paths = Sequences.from_arrow(model.decode(some)["states"]).codes_in(
        vocabulary(model.state_names, model.states)
    )
    shades = np.split(
        np.array([colour(at) for at in range(model.states)])[paths], some.offsets[1:-1]
    )
    impossible = model.score(some) == -np.inf
    shades = [
        np.full(len(own), "#222222") if out else own
        for own, out in zip(shades, impossible, strict=True)
    ]
    limit = _MOST_POINTS if model.dimensions else _MOST_SYMBOLS
    notes = [f"Each is cut at {limit:,} events." * bool(some.lengths.max() > limit)]
    notes.append("Those in black are impossible under the model." * bool(impossible.any()))
    heads = some.heads(np.minimum(some.lengths, limit))
    picture = (_series if model.dimensions else _strips)(model, heads, shades, notes)
    _legend(picture, model)
    return picture


def _series(model: HMM, data: Sequences, shades: list[Any], notes: list[str]) -> Picture:
    more = f"This is the first of {model.dimensions} dimensions." * (model.dimensions > 1)
    picture = blank(0.6 + 2.2 * len(data), *notes, more)
    for at, axes in enumerate(picture.subplots(len(data), squeeze=False)[:, 0]):
        one = data.slice(at, at + 1)
        times, values = one.detail("time"), one.values[:, 0]
        places = one.positions if times is None else times.to_numpy(zero_copy_only=False)
        axes.plot(places, values, color=GREY, lw=0.6, zorder=0)
        axes.scatter(
            places, values, c=shades[at][: len(values)], s=min(3000 / len(values), 20) + 3, lw=0
        )
        axes.set(ylabel=_dimension_names(model)[0], title=shown(one.keys[0]) * (len(data) > 1))
    return picture


def _strips(model: HMM, data: Sequences, shades: list[Any], notes: list[str]) -> Picture:
    picture, width = blank(1.1 + 0.32 * len(data), *notes), int(data.lengths.max())
    axes, room = picture.subplots(), 125 // width
    labels = [["" if each is None else shown(each) for each in row] for row in data.to_lists()]
    legible = room >= min(max(len(each) for row in labels for each in row), 3)
    for at, row in enumerate(labels):
        axes.barh(at, 0.96, 0.8, np.arange(len(row)) - 0.48, color=shades[at][: len(row)])
        for place, label in enumerate(row if legible else ()):
            short = label and shown(label, room)
            axes.text(place, at, short, ha="center", va="center", color="white", size=6.5)
    axes.set_yticks(range(len(data)), [shown(key, 20) for key in data.keys.to_pylist()])
    axes.set(xlim=(-0.6, width - 0.4), ylim=(len(data) - 0.5, -0.5), xlabel="position")
    axes.locator_params("x", integer=True)
    return picture
