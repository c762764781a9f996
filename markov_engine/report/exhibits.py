"""What a report shows of an input: a small sum, whatever the input's size."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from markov_engine.arrays import Vector
from markov_engine.detect.findings import Findings
from markov_engine.detect.model import Detector
from markov_engine.evaluation import Measures
from markov_engine.hmm.model import HMM
from markov_engine.model import Model
from markov_engine.sequences import Sequences
from markov_engine.sums import total

SCORE_EDGES = np.append(0, np.geomspace(0.05, 1000, 600))
_SEQUENCES, _EVENTS = 12, 100_000
_MOST_EXAMPLES = 1000
_BEFORE, _AFTER = 5, 2


@dataclass(frozen=True)
class Example:
    """An outlier's verdict, and the events around its most surprising step."""

    verdict: dict[str, Any]
    first: int  # the position of the first of them
    events: list[Any]
    lines: list[int | None]
    length: int


@dataclass(frozen=True, eq=False)
class Exhibits:
    place: tuple[int, ...]  # of the earliest batch in it
    sequences: int
    measures: Measures | None = None
    firsts: tuple[Sequences, ...] = ()  # for an HMM
    findings: Findings = Findings()  # noqa: RUF009
    scores: Vector = field(default_factory=lambda: np.zeros(len(SCORE_EDGES)))
    examples: dict[str, Example] = field(default_factory=dict)  # by cause

    @classmethod
    def gathered(cls, model: Model, data: Any) -> Exhibits:
        if isinstance(data, Exhibits):
            return data
        return total(model.own(data).map_batches(lambda batch: cls.of(batch, model), None))

    @classmethod
    def of(cls, data: Sequences, model: Model) -> Exhibits:
        data = model.own(data)
        if isinstance(model, Detector):
            return cls._judged(model.sessions(data), model)
        some = data.take(np.flatnonzero(data.lengths)[: _SEQUENCES * isinstance(model, HMM)])
        firsts = (some.heads(np.minimum(some.lengths, _EVENTS)),) if len(some) else ()
        return cls(data.place, len(data), Measures.of(data.anonymous(), model, 5), firsts)

    @classmethod
    def _judged(cls, data: Sequences, model: Detector) -> Exhibits:
        verdicts = model.detect(data, threads=1)
        findings, examples = Findings.of(verdicts), {}
        for cause in (row["cause"] for row in findings.rows()[:_MOST_EXAMPLES]):
            at = pc.index(verdicts["cause"], cause).as_py()
            (verdict,), one = verdicts[at : at + 1].to_pylist(), data.slice(at, at + 1)
            length, position = len(one.values), verdict["position"] or 0
            window = np.arange(max(position - _BEFORE, 0), min(position + _AFTER + 1, length))
            part = one.regrouped(window, np.array([0, len(window)]))
            lines = part.detail("line")
            numbers = [None] * len(window) if lines is None else lines.to_pylist()
            examples[cause] = Example(
                verdict, max(position - _BEFORE, 0), part.to_lists()[0], numbers, length
            )
        bins = np.searchsorted(SCORE_EDGES[1:], verdicts["score"].to_numpy(), side="right")
        scores = np.bincount(bins, minlength=len(SCORE_EDGES)).astype(np.float64)
        return cls(data.place, len(data), None, (), findings, scores, examples)

    def __add__(self, other: Exhibits) -> Exhibits:
        first, second = sorted((self, other), key=lambda each: each.place)
        findings, examples = first.findings + second.findings, second.examples | first.examples
        kept = (row["cause"] for row in findings.rows()[:_MOST_EXAMPLES])
        return replace(
            first,
            sequences=first.sequences + second.sequences,
            measures=first.measures and second.measures and first.measures + second.measures,
            firsts=tuple(sorted(first.firsts + second.firsts, key=lambda each: each.place))[
                :_SEQUENCES
            ],
            findings=findings,
            scores=first.scores + second.scores,
            examples={cause: examples[cause] for cause in kept if cause in examples},
        )
