"""Figures that share one look, and that show in a notebook without pyplot."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

from markov_engine.errors import InputError

try:
    import matplotlib
    from matplotlib.figure import Figure
except ImportError as error:
    raise InputError(
        "pictures need matplotlib: in the project's folder, pip install '.[report]'"
    ) from error

BLUE, ORANGE, GREY = "#2b6cb0", "#d9620f", "#8a94a0"
_COLOURS = (
    *(BLUE, ORANGE, "#2f9e6e", "#b5479b", "#c9a400", "#4fb3d9"),
    *("#c53030", "#6b52c8", "#7b5a3c", "#8fbf3f", "#f29bb5", "#1d4d55"),
)
_STYLE: Any = {
    "text.parse_math": False,  # a symbol may hold dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "markov",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 10),
    "legend.frameon": False,
}
MOST_COLOURS = len(_COLOURS)


def colour(number: int) -> str:
    return _COLOURS[number] if number < MOST_COLOURS else GREY


class Picture(Figure):
    """A matplotlib figure. `note` says what it leaves out."""

    note = ""

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            # The viewer's fonts draw the text, so a glyph that matplotlib's lack is no loss.
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            self.savefig(
                text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
            )
        return text.getvalue()[text.getvalue().index("<svg") :]


def blank(height: float, *notes: str) -> Picture:
    picture = Picture(figsize=(9, height), layout="constrained")
    picture.note = " ".join(filter(None, notes))
    return picture


def styled[**Arguments](draw: Callable[Arguments, Picture]) -> Callable[Arguments, Picture]:
    @wraps(draw)
    def in_style(*arguments: Arguments.args, **options: Arguments.kwargs) -> Picture:
        with matplotlib.rc_context(_STYLE):
            return draw(*arguments, **options)

    return in_style


def check_kind(model: Any, kind: Any) -> None:
    if not isinstance(model, kind):
        raise InputError(f"that picture is of a {kind.__name__}, not a {type(model).__name__}")


def left_out(shown: int, total: int, what: str) -> str:
    return f"These are {shown} of {total:,} {what}." * (shown < total)


def bars(axes: Any, names: list[str], shares: Any, shade: Any = BLUE) -> None:
    """Draw shares as labelled bars, the first at the top."""
    drawn = axes.barh(range(len(names)), shares, color=shade)
    axes.bar_label(drawn, [f"{100 * each:.3g}%" for each in shares], padding=3, color="#444")
    axes.set_yticks(range(len(names)), names)
    axes.set(xticks=[], xlim=(0, max(shares) * 1.4 or 1), ylim=(len(names) - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(length=0)
