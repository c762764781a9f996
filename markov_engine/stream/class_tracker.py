"""Classifying as events come: a tracker for each class, and Bayes' rule over their totals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, Matrix, Vector, as_lists, log
from markov_engine.chain.model import MarkovChain
from markov_engine.classify.model import Classifier, Density, normalised
from markov_engine.classify.naive_bayes import Positions
from markov_engine.compiled import lean_kernel
from markov_engine.hmm.model import HMM
from markov_engine.io.model_file import Fields, prefixed, unprefixed
from markov_engine.sequences import Sequences
from markov_engine.stream.chain_tracker import ChainTracker
from markov_engine.stream.hmm_tracker import HMMTracker
from markov_engine.stream.store import Rows, check_within
from markov_engine.stream.tracker import Steps, Tracker


@dataclass(frozen=True)
class _Share:
    """One class's columns of the sessions."""

    sessions: Rows
    at: int

    def __getitem__(self, name: str) -> Any:
        return self.sessions[f"{self.at}.{name}"]


class _PositionTracker:
    def __init__(self, model: Positions) -> None:
        self._model, self.blank = model, {"seen": np.zeros(1)}

    def advance(self, sessions: Rows, rows: Indices, events: Sequences) -> Steps:
        seen = _running(sessions["seen"], rows, np.ones((len(rows), 1)))[1]
        logs = self._model.log_likelihoods_at(events, seen[:, 0].astype(np.int64) - 1)
        return Steps(-logs, pa.nulls(len(rows)), pa.nulls(len(rows)))

    def finish(self, sessions: Rows, rows: Indices) -> Vector:
        return np.zeros(len(rows))

    def to_fields(self) -> Fields:
        return {}

    def restore(self, fields: Fields, sessions: Rows) -> None:
        check_within("positions", sessions["seen"].astype(np.int64), 0, 1 << 62)


def _tracker(density: Density) -> Tracker:
    if isinstance(density, MarkovChain):
        return ChainTracker(density, 0, density.automaton._replace(log_novel=0.0))
    return HMMTracker(density, False, 0) if isinstance(density, HMM) else _PositionTracker(density)


class ClassTracker:
    def __init__(self, model: Classifier, belief: bool) -> None:
        self._model, self._belief = model, belief
        self._trackers = [_tracker(each) for each in model.densities]
        self.blank = {"joint": log(model.priors)} | prefixed(each.blank for each in self._trackers)

    def _each(self, sessions: Rows) -> list[tuple[Tracker, Any]]:
        return [(each, _Share(sessions, at)) for at, each in enumerate(self._trackers)]

    def advance(self, sessions: Rows, rows: Indices, events: Sequences) -> Steps:
        novel, first = self._model.novel(events), self._model.densities[0]
        events = first.without_novel(events) if isinstance(first, HMM) else events
        steps = [each.advance(own, rows, events).surprisals for each, own in self._each(sessions)]
        before, after = _running(sessions["joint"], rows, -np.column_stack(steps))
        logs, evidence = normalised(after)
        surprisals = np.maximum(normalised(before)[1], -1e308) - evidence
        surprisals[novel] -= log(self._model.novel_probability)
        chances = np.exp(logs)
        best = pa.array(chances.argmax(axis=1), mask=~chances.any(axis=1))
        extras = {"belief": as_lists(chances.ravel(), len(steps))} if self._belief else {}
        return Steps(
            surprisals, self._model.labels.take(best), pa.array(chances.max(axis=1)), extras
        )

    def finish(self, sessions: Rows, rows: Indices) -> Vector:
        endings = np.column_stack([each.finish(own, rows) for each, own in self._each(sessions)])
        return normalised(normalised(sessions["joint"][rows])[0] + endings)[1]

    def verdicts(self, sessions: Rows, rows: Indices) -> dict[str, Any]:
        chances = np.exp(normalised(sessions["joint"][rows])[0])
        best = pa.array(chances.argmax(axis=1), mask=~chances.any(axis=1))
        return {"label": self._model.labels.take(best), "probability": chances.max(axis=1)}

    def to_fields(self) -> Fields:
        return prefixed(each.to_fields() for each in self._trackers)

    def restore(self, fields: Fields, sessions: Rows) -> None:
        for each, own in self._each(sessions):
            each.restore(unprefixed(fields, own.at), own)


def _running(held: Matrix, rows: Indices, steps: Matrix) -> tuple[Matrix, Matrix]:
    """Add each step to its session's row, and return that row before and after."""
    before = np.empty(steps.shape)
    _add(held, rows, np.ascontiguousarray(steps), before)
    return before, before + steps


@lean_kernel
def _add(held: Matrix, rows: Indices, steps: Matrix, before: Matrix) -> None:
    for event in range(len(rows)):
        for column in range(steps.shape[1]):
            before[event, column] = held[rows[event], column]
            held[rows[event], column] += steps[event, column]
