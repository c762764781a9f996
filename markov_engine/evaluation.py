"""How well a model does on data that it wasn't fitted to. A detector has measures of its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Mask, Vector
from markov_engine.classify.model import Classifier, class_codes, has_class
from markov_engine.columns import Columns
from markov_engine.errors import InputError, whole_number
from markov_engine.generative import Generative
from markov_engine.hmm.clamping import known_states
from markov_engine.hmm.label_validation import match_decoded_states
from markov_engine.hmm.model import HMM
from markov_engine.io.read import as_sequences
from markov_engine.model import Model
from markov_engine.sequences import Sequences
from markov_engine.sums import total


@dataclass(frozen=True)
class Measures:
    """Weighted totals, and shares as (hits, out of)."""

    sums: dict[str, Any]

    def __add__(self, other: Measures) -> Measures:
        return Measures({name: value + other.sums[name] for name, value in self.sums.items()})

    @classmethod
    def of(cls, data: Sequences, model: Model, top: int) -> Measures:
        data = model.own(data)
        weights, by_event = data.weights, np.repeat(data.weights, data.lengths)
        sums: dict[str, Any] = {
            "sequences": weights.sum(),
            "events": by_event @ ~data.missing + weights.sum() * model.stops,
            "novel_events": by_event @ model.novel(data),
            "log_likelihood": np.where(weights > 0, model.score(data, 1), 0.0) @ weights,
        }
        if data.labels is not None or data.detail("label") is not None:
            sums |= _accuracy(model, data, by_event)
        if isinstance(model, Generative) and not model.dimensions:
            codes = model.one_step_forecasts(data, min(top, len(model.vocabulary))).codes
            hits = codes == data.codes_in(model.vocabulary)[:, None]
            asked = by_event * (~data.missing & (data.positions > 0))
            sums["next_event_top_1"] = _share(hits[:, 0], asked)
            sums[f"next_event_top_{top}"] = _share(hits.any(axis=1), asked)
        return cls(sums)

    def table(self) -> pa.Table:
        row = {
            name: _ratio(*value) if np.ndim(value) else float(value)
            for name, value in self.sums.items()
        }
        nats = _ratio(0.0 - self.sums["log_likelihood"], self.sums["events"])
        with np.errstate(over="ignore"):
            row["bits_per_event"] = None if nats is None else nats / np.log(2)
            row["perplexity"] = None if nats is None else float(np.exp(nats))
        return pa.table({name: pa.array([value], pa.float64()) for name, value in row.items()})


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _share(hits: Mask, weights: Vector) -> Vector:
    return np.array([weights @ hits, weights.sum()])


def _accuracy(model: Model, data: Sequences, by_event: Vector) -> dict[str, Any]:
    if isinstance(model, Classifier):
        classes = class_codes(model.labels, data)
        chances = model.probabilities(data, 1)
        right = (chances.argmax(axis=1) == classes) & chances.any(axis=1)
        weights = data.weights * has_class(data)
        unknown = weights @ (classes == len(model.labels))
        return {"accuracy": _share(right, weights), "unknown_labels": unknown}
    if not isinstance(model, HMM) or model.state_names is None:
        raise InputError("labels are for a classifier, or for an HMM that was fitted with labels")
    truth = known_states(data)
    states = truth.codes_in(model.state_names)
    share = _share(match_decoded_states(model, data), by_event * ~truth.missing)
    return {"accuracy": share, "unknown_labels": by_event @ (states > model.states)}


def labelled_reading(model: Model) -> Columns:
    """Return how to read data for a model, with its column of labels if that is there."""
    return replace(model.reading, label=model.columns.label if model.columns else None)


def evaluate(model: Model, data: Any, top: int = 5, threads: int | None = None) -> pa.Table:
    """Return one row of weighted measures; docs/commands.md explains each."""
    whole_number("top", top, 1)
    data = as_sequences(data, labelled_reading(model))
    return total(
        model.own(data).map_batches(lambda batch: Measures.of(batch, model, top), threads)
    ).table()
