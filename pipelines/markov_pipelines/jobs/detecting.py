"""Fitting and evaluating a detector on Beam."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

import markov_engine as me
from markov_engine.detect import evaluation
from markov_engine.detect.fit import DetectorOptions, Sieve, finish
from markov_engine.detect.sample import Sample
from markov_engine.extent import Extent
from markov_pipelines.jobs.applying import add_up
from markov_pipelines.jobs.reading import reading
from markov_pipelines.jobs.running import Execution
from markov_pipelines.transforms import ReadSequences
from markov_pipelines.transforms.summing import SumOf


def fit_detector(
    read: ReadSequences, options: DetectorOptions, execution: Execution
) -> me.Detector:
    """Do what `FitDetector` does, with no side input, and with no second pass over small data."""
    with execution.scratch() as scratch:
        source = reading(read, execution, scratch)
        sample = execution.compute(scratch, lambda begin: begin | source | SumOf(Sample.of))
        sieve, rest = Sieve.of(sample, options), None
        if not sample.is_whole:
            rest = execution.compute(scratch, lambda begin: begin | source | SumOf(sieve.sift_rest))
    return finish(options, sample, sieve, rest)


@dataclass(frozen=True)
class Judged:
    """A few numbers for each session. They are gathered on the driver."""

    tables: tuple[pa.Table, ...]
    extent: Extent | None

    def __add__(self, other: Judged) -> Judged:
        return Judged(self.tables + other.tables, self.extent)


def judge(
    read: ReadSequences, detector: me.Detector, rate: float | None, execution: Execution
) -> Judged:
    judged: Judged = add_up(read, execution, _judged, detector, rate)
    return judged


def _judged(batch: Any, detector: Any, rate: float | None) -> Any:
    return Judged((evaluation.judged(detector, batch, rate),), batch.extent)
