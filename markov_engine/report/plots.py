"""The report's pictures, as matplotlib figures."""

from typing import Any

import numpy as np

from markov_engine.detect.model import Detector
from markov_engine.report.canvas import BLUE, GREY, ORANGE, Picture, blank, check_kind, styled
from markov_engine.report.chain_plots import bigrams, diagram, stationary, unigrams
from markov_engine.report.exhibits import SCORE_EDGES, Exhibits
from markov_engine.report.hmm_plots import decoded, emissions, training

__all__ = [
    "bigrams",
    "decoded",
    "diagram",
    "emissions",
    "scores",
    "stationary",
    "training",
    "unigrams",
]


@styled
def scores(detector: Detector, data: Any = None) -> Picture:
    """How many sessions score at least so much: held-out normal ones, and those of `data`."""
    check_kind(detector, Detector)
    tail, picture = detector.calibration.total, blank(3.2)
    axes, rate = picture.subplots(), detector.supported_rate()
    normal = tail.at_least[
        np.minimum(np.searchsorted(tail.scores, SCORE_EDGES), len(tail.scores) - 1)
    ]
    curves = {
        "normal sessions, held out in training": normal
        * (tail.scores[-1] >= SCORE_EDGES)
        / tail.sessions
    }
    if data is not None:
        counts = Exhibits.gathered(detector, data).scores
        curves["the input"] = counts[::-1].cumsum()[::-1] / counts.sum()
    for (label, shares), shade in zip(curves.items(), (GREY, BLUE), strict=False):
        axes.plot(SCORE_EDGES[shares > 0], shares[shares > 0], color=shade, lw=2, label=label)
    threshold = tail.scores[tail.p_values(tail.scores) > rate].max(initial=0)
    axes.axvline(
        threshold, color=ORANGE, ls="--", label=f"threshold, for a false-alarm rate of {rate:.2g}"
    )
    axes.set(yscale="log", xlabel="score", ylabel="share that score at least this")
    axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    axes.yaxis.set_minor_formatter("")
    picture.legend(loc="outside lower center", ncols=3)
    return picture
