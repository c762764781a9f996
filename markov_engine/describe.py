"""What is said of a model: on a terminal, in a notebook and in a report."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from markov_engine.arrays import Vector
from markov_engine.chain.model import MarkovChain
from markov_engine.classify.model import Classifier
from markov_engine.detect.model import Detector
from markov_engine.detect.screen import RULES, WAIT_RULE
from markov_engine.emissions.categorical import Categorical
from markov_engine.emissions.gaussian import Gaussian
from markov_engine.hmm.model import HMM
from markov_engine.model import Model
from markov_engine.wording import amount, counted, shown

_MOST_STATES = 100


def summary(model: Model) -> str:
    symbols = f"{len(model.vocabulary):,} symbols"
    if isinstance(model, MarkovChain):
        if model.counts is None:
            return f"a chain of {symbols}, from a given matrix"
        data = (
            f"{counted(model.counts.events, 'event')} in "
            f"{counted(model.counts.sequences, 'sequence')}"
        )
        return f"a chain of {symbols} ({model.options}), from {data}"
    if isinstance(model, Detector):
        gap = f", gap {model.columns.gap}" if model.columns and model.columns.gap else ""
        return (
            f"a detector of {symbols} (false-alarm rate {model.supported_rate():.2g}{gap}), from "
            f"{amount(model.fitting.sessions)} sessions ({amount(model.fitting.partial)} partial)"
        )
    if model.dimensions:
        symbols = f"{model.dimensions} number{'s' * (model.dimensions > 1)} an event"
    if isinstance(model, Classifier):
        refined = f", refined by MMI: {model.training.reason}" if model.training else ""
        kind = model.densities[0].kind
        return f"a classifier of {len(model.labels)} classes and {symbols}, by {kind}{refined}"
    assert isinstance(model, HMM)
    text = f"an HMM of {model.states} states and {symbols}"
    text += f" ({model.emission.name})" * bool(model.dimensions)
    if (training := model.training) is not None and training.iterations:
        outcome = "converged" if training.converged else f"not converged: {training.reason}"
        text += f", log-likelihood {training.log_likelihoods[-1]:,.2f}"
        text += f" at iteration {training.iterations}, {outcome}"
    return text


def rate_notice(detector: Detector, rate: float | None) -> str:
    asked = detector.false_alarm_rate if rate is None else rate
    if detector.supported_rate(rate) == asked:
        return ""
    return (
        f"Too few sessions for a false-alarm rate of {asked:g}, which takes {1 / asked - 1:,.0f}: "
        f"these support {detector.supported_rate(rate):.2g}. "
        "What is stranger than all of them is flagged."
    )


def detector_notes(detector: Detector, top: int) -> Iterator[str]:
    if notice := rate_notice(detector, None):
        yield notice
    if len(detector.vocabulary) == 1:
        yield "All events are of one kind, so only sessions' lengths and waits can be judged."
    if detector.fitting.set_aside:
        count = amount(detector.fitting.set_aside)
        yield f"Sessions set aside as faults: {count} (--keep-all keeps them)"
    for rule in (*RULES, WAIT_RULE):
        if keys := [str(key) for key, own in detector.fitting.listed if own == rule]:
            more = f" and {len(keys) - top:,} more (see `markov show --json`)" * (len(keys) > top)
            yield f"  {rule}: {', '.join(keys[:top])}{more}"


def main_table(model: Model, top: int) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Return the names and rows of the table that says most of a model."""
    if isinstance(model, Classifier):
        return ["class", "prior"], list(zip(model.classes, model.priors.tolist(), strict=True))
    if isinstance(model, HMM):
        names = range(model.states) if model.state_names is None else model.state_names.to_pylist()
        return ["state", "start", "emits", "moves to"], [
            (
                name,
                f"{model.start[at]:.3f}",
                _emits(model, at, top),
                likeliest(model.transitions[at], names, top),
            )
            for at, name in enumerate(names[:_MOST_STATES])
        ]
    chain = model.chain if isinstance(model, Detector) else model
    assert isinstance(chain, MarkovChain)
    moves, seen = chain.given_matrix, chain.start
    if chain.counts is not None:
        moves, seen = chain.counts.bigrams, chain.counts.unigrams
    rows = []
    for at in np.argsort(-seen, kind="stable")[:top]:
        row = moves[[at]].toarray()[0]
        rows.append(
            (shown(chain.symbols[at]), likeliest(row / (row.sum() or 1), chain.symbols, top))
        )
    return ["symbol", "moves to"], rows


def _emits(model: HMM, state: int, top: int) -> str:
    emission: Any = model.emission
    if isinstance(emission, Categorical):
        return likeliest(emission.probabilities[state], model.symbols, top)
    means = [
        f"{each:.10g}" if abs(each) > 1e4 else f"{each:.4g}"
        for each in emission.expectations[state]
    ]
    if isinstance(emission, Gaussian):
        spreads = np.sqrt(emission.variances[state])
        means = [f"{mean} ± {spread:.3g}" for mean, spread in zip(means, spreads, strict=True)]
    return ", ".join(means[:top]) + ", ..." * (len(means) > top)


def likeliest(probabilities: Vector, names: Sequence[Any], top: int) -> str:
    order = np.argsort(-probabilities, kind="stable")[:top]
    kept = [at for at in order if probabilities[at] >= 0.005] or order[probabilities[order] > 0]
    return ", ".join(f"{shown(names[at])} ({probabilities[at]:.2g})" for at in kept)
