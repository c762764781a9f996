"""`Sequences` batches and a model to Arrow batches of results."""

import json
from dataclasses import astuple
from typing import Any

import apache_beam as beam
import pyarrow as pa

import markov_engine as me
from markov_engine.compaction import compact_batch
from markov_engine.coverage import Coverage, validate_coverage
from markov_engine.detect.model import checked_rate
from markov_engine.errors import whole_number
from markov_engine.extent import Extent
from markov_engine.generative import MAX_STEPS, Generative, check_forecast
from markov_engine.hmm.model import check_decoder
from markov_pipelines.transforms.models import ModelSource, model_argument, of_kind
from markov_pipelines.transforms.summing import KeyedSumOf

_PLACE, _EXTENT = b"markov-place", b"markov-extent"
_COVERAGE = b"markov-coverage"


class _Apply(beam.PTransform):
    """Gives the rows that one of a model's methods makes of each batch."""

    def __init__(self, model: ModelSource, kind: type, call: str, **options: Any) -> None:
        super().__init__()
        self._arguments = model_argument(model, kind), kind, call, options

    def expand(self, sequences: beam.PCollection) -> beam.PCollection:
        results = sequences | self.without_coverage_check()
        if results.is_bounded and results.windowing.is_default():
            _ = results | KeyedSumOf(get_coverage) | "Check" >> beam.Map(_validate_total)
        return results

    def without_coverage_check(self) -> beam.PTransform:
        """Return the transform with no second leaf, for a job that checks the coverage itself."""
        return beam.FlatMap(_apply, *self._arguments)


class Score(_Apply):
    """Gives key, length, log_likelihood, surprisal_per_event and novel_events for each sequence."""

    def __init__(self, model: ModelSource) -> None:
        super().__init__(model, me.Model, "score_table")


class Decode(_Apply):
    """Gives key, states and log_probability for each sequence, as `HMM.decode` does."""

    def __init__(
        self,
        model: ModelSource,
        method: str = "viterbi",
        conditional: bool = False,
        per_event: bool = False,
    ) -> None:
        check_decoder(method)
        options = {"method": method, "conditional": conditional, "per_event": per_event}
        super().__init__(model, me.HMM, "decode", **options)


class Detect(_Apply):
    """Gives each session's verdict, as `Detector.detect` does."""

    def __init__(self, model: ModelSource, false_alarm_rate: float | None = None) -> None:
        rate = None if false_alarm_rate is None else checked_rate(false_alarm_rate)
        super().__init__(model, me.Detector, "detect", false_alarm_rate=rate)


class Classify(_Apply):
    """Gives key, label and probability for each sequence, as `Classifier.classify` does."""

    def __init__(self, model: ModelSource, every: bool = False) -> None:
        super().__init__(model, me.Classifier, "classify", every=every)


class Predict(_Apply):
    """Gives each sequence's forecast, as a chain's or an HMM's `predict` does."""

    def __init__(
        self, model: ModelSource, steps: int = 1, top: int = 5, level: float = 0.95
    ) -> None:
        check_forecast(steps, top, level)
        super().__init__(model, Generative, "predict", steps=steps, top=top, level=level)


class Continue(_Apply):
    """Gives each sequence's likeliest `continuation`."""

    def __init__(self, model: ModelSource, length: int) -> None:
        length = whole_number("length", length, 1, MAX_STEPS)
        super().__init__(model, Generative, "continuation", length=length)


class Impute(_Apply):
    """Gives each sequence with its nulls filled, as a chain's or an HMM's `impute` does."""

    def __init__(self, model: ModelSource, per_event: bool = False) -> None:
        super().__init__(model, Generative, "impute", per_event=per_event)


class ToRows(beam.PTransform):
    """Turns Arrow batches into a dict a row."""

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | beam.FlatMap(_rows)


def place_of(results: pa.RecordBatch) -> tuple[int, ...]:
    """Return the `place` of the sequences that these results are for."""
    return tuple(json.loads(results.schema.metadata[_PLACE]))


def extent_of(results: pa.RecordBatch) -> Extent:
    """Return the line counts of the input that these results are for."""
    return Extent((), *json.loads(results.schema.metadata[_EXTENT]))


def get_coverage(results: Any) -> Any:
    """Return the `Coverage` of the sequences that these results are for."""
    return Coverage(*json.loads(results.schema.metadata[_COVERAGE]))


def placed(
    results: pa.Table,
    place: tuple[int, ...],
    extent: Extent | None = None,
    coverage: Coverage | None = None,
) -> list[Any]:
    metadata = {
        _PLACE: json.dumps(place),
        _EXTENT: json.dumps(astuple(extent or Extent())[1:]),
        _COVERAGE: json.dumps(astuple(coverage or Coverage())),
    }
    batches = results.replace_schema_metadata(metadata).combine_chunks().to_batches()
    return [compact_batch(batch) for batch in batches]


def _apply(batch: Any, model: Any, kind: type, call: str, options: dict[str, Any]) -> list[Any]:
    batch = of_kind(model, kind).own(batch.mark_whole_input(False))
    results = getattr(model, call)(batch, threads=1, **options)
    coverage = model.measure_coverage(batch, allow_novel=call == "detect")
    return placed(results, batch.place, batch.extent, coverage)


def _validate_total(keyed_coverage: Any) -> None:
    validate_coverage(keyed_coverage[1])


def _rows(batch: Any) -> list[dict[str, Any]]:
    return list(batch.to_pylist())
