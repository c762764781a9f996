"""Pictures of a chain. Each takes whatever `analyze` does."""

from typing import Any

import numpy as np

from markov_engine.analysis.chain import analyze
from markov_engine.analysis.findings import event_shares, runs_out
from markov_engine.arrays import Matrix, Vector
from markov_engine.errors import whole_number
from markov_engine.hmm.model import HMM
from markov_engine.report.canvas import BLUE, GREY, Picture, bars, blank, colour, styled
from markov_engine.report.hmm_plots import state_names
from markov_engine.report.sketch import Sketch, importance
from markov_engine.wording import percent, shown

_LABELLED_ARROWS = 16


@styled
def diagram(model: Any, most: int = 16) -> Picture:
    """The transition diagram. Colours mark classes or, in an HMM, states."""
    sketch = Sketch.of(analyze(model), most)
    count = len(sketch.names)
    picture = blank(2.2 if count <= 2 else 5.2 if count <= 8 else 6.2, sketch.note)
    axes, turns = picture.subplots(), np.pi - 2 * np.pi * np.arange(count) / count
    places = np.column_stack([np.cos(turns), np.sin(turns)])
    radii = 5 + 8 * np.sqrt(sketch.weights / (sketch.weights.max() or 1))
    _arrows(axes, sketch, places, radii)
    looks, names = _looks(sketch), [shown(name, 34) for name in sketch.names]
    if isinstance(model, HMM):
        names = [state_names(model)[at] for at in sketch.states]
        looks = [("", {"color": colour(at)}) for at in sketch.states]
    loops = {source for source, target, _ in sketch.arrows if source == target}
    for at, (x, y) in enumerate(places):
        axes.plot(x, y, "o", ms=2 * radii[at], zorder=5, **looks[at][1])
        side = "center" if abs(x) < 0.1 else "left" if x > 0 else "right"
        out = 1.32 if at in loops else 1.17
        axes.text(out * x, out * y, names[at], ha=side, va="center", size=10.5)
    if legend := [each for each in dict(looks).items() if each[0]][:6]:
        marks = [axes.plot([], [], "o", ms=8, **look)[0] for _, look in legend]
        picture.legend(marks, [label for label, _ in legend], loc="outside lower center", ncols=6)
    reach = 0.45 if count <= 2 else 1.4
    axes.set(xlim=(-2.3, 2.3), ylim=(-reach, reach), aspect="equal")
    axes.set_axis_off()
    return picture


def _arrows(axes: Any, sketch: Sketch, places: Matrix, radii: Vector) -> None:
    taken = list(places)
    for source, target, chance in sorted(sketch.arrows, key=lambda each: -each[2]):
        line = {"color": "#39434f", "alpha": 0.3 + 0.45 * chance**0.5, "lw": 0.6 + 3 * chance}
        a, b = places[source], places[target]
        if source == target:
            turn = np.linspace(0, 2 * np.pi, 40)
            axes.plot(a[0] * 1.14 + 0.1 * np.cos(turn), a[1] * 1.14 + 0.1 * np.sin(turn), **line)
            middle = a * 1.14 + 0.22 * np.array([a[1], -a[0]])
        else:
            ends = {"shrinkA": radii[source] + 2, "shrinkB": radii[target] + 3}
            style = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.14", "mutation_scale": 14}
            axes.annotate("", b, a, arrowprops=line | ends | style)
            across = np.array([b[1] - a[1], a[0] - b[0]])
            # A short arrow has no room for its label, which goes beside it.
            middle = (a + b) / 2 + across * (0.07 if np.hypot(*across) > 0.7 else 0.3)
        clear = (np.abs(taken - middle) / (0.18, 0.09)).max(axis=1).min() > 1
        if clear and (len(sketch.arrows) <= _LABELLED_ARROWS or chance >= 0.25):
            taken.append(middle)
            box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.85}
            axes.text(
                *middle,
                percent(chance),
                ha="center",
                va="center",
                size=7.5,
                color="#555",
                bbox=box,
                zorder=4,
            )


def _looks(sketch: Sketch) -> list[tuple[str, dict[str, Any]]]:
    """Return each state's label in the legend, and its marker: hollow if it is transient."""
    numbers: dict[int, int] = {}
    looks = []
    for number, closed in zip(sketch.classes.tolist(), sketch.closed, strict=True):
        label, shade = "transient", GREY
        if closed or (sketch.classes == number).sum() > 1:
            own = numbers.setdefault(number, len(numbers))
            label, shade = f"class {own + 1}: {'closed' if closed else 'transient'}", colour(own)
        looks.append((label, {"color": shade, "mfc": shade if closed else "white", "mew": 2}))
    return looks


def _shares(values: dict[Any, float], most: int, *notes: str) -> Picture:
    ranked = sorted(
        (each for each in values.items() if each[1] > 0), key=lambda each: -round(each[1], 12)
    )
    top, rest = ranked[: whole_number("most", most, 1)], sum(share for _, share in ranked[most:])
    more = f"The other {len(ranked) - most:,} have {percent(rest)} together." * (len(ranked) > most)
    picture = blank(0.3 + 0.23 * len(top), *notes, more)
    bars(picture.subplots(), [shown(name) for name, _ in top], [share for _, share in top])
    return picture


@styled
def unigrams(model: Any, most: int = 20) -> Picture:
    """A fitted chain's commonest symbols."""
    grams = analyze(model).grams
    return _shares(
        dict(zip(grams.symbols.to_pylist(), grams.unigrams / grams.events, strict=True)), most
    )


@styled
def stationary(model: Any, most: int = 20) -> Picture:
    """The long-run share of each symbol."""
    analysis = analyze(model)
    if runs_out(analysis):
        note = (
            "Left alone, this chain runs out where the data stops. So here each sequence is "
            "followed by a new one, which gives each symbol its share of the events."
        )
        return _shares(analysis.by_symbol(event_shares(analysis)), most, note)
    note = (
        "There are several stationary distributions. This is the one that the model's start "
        "leads to."
    )
    return _shares(analysis.by_symbol(analysis.limit()), most, note * (not analysis.unique))


@styled
def bigrams(model: Any, most: int = 30) -> Picture:
    """A Hinton diagram: a square's area is how often a pair was seen or, with no counts, P."""
    analysis = analyze(model)
    fitted, graph = analysis.graph.counts is not None, analysis.graph
    weights = analysis.grams.unigrams if fitted else importance(analysis)
    matrix = analysis.grams.bigrams if fitted else graph.transitions
    chosen = np.sort(np.argsort(-weights, kind="stable")[: whole_number("most", most, 1)])
    part, names = matrix[chosen][:, chosen].toarray(), graph.symbols.take(chosen).to_pylist()
    note = ""
    if len(chosen) < len(weights):
        share = f", with {percent(part.sum() / (matrix.sum() or 1))} of all pairs" * fitted
        note = f"These are the busiest {len(chosen)} of {len(weights):,} symbols{share}."
    labels = [shown(name, 28) for name in names]
    longest = max(map(len, labels))
    picture = blank(min(1.6 + 0.35 * len(chosen), 6.5) + 0.05 * longest, note)
    axes, sides = picture.subplots(), 0.92 * np.sqrt(part / (part.max() or 1))
    rows, columns = np.nonzero(sides > 0.02)
    sides = sides[rows, columns]
    axes.bar(columns, sides, sides, rows - sides / 2, color=BLUE, lw=0)
    axes.set_xticks(range(len(labels)), labels, rotation=90 * (longest > 2))
    axes.set_yticks(range(len(labels)), labels)
    edges = -0.5, len(labels) - 0.5
    axes.set(
        xlim=edges,
        ylim=edges[::-1],
        aspect="equal",
        xlabel="to",
        ylabel="from",
        facecolor="#f4f6f8",
    )
    axes.tick_params(length=0)
    return picture
