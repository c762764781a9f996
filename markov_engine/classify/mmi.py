"""Maximum mutual information: raising the log-probability of the labels, given the sequences.

A class's gradient is that of its own sequences, less that of all sequences weighted by its
posterior. Both come from expected counts. Left to run, this overfits; so it runs first on part of
the data, to find the number of steps that does best on the rest, and then that long on all of it.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from markov_engine.arrays import Vector, totals
from markov_engine.classify.model import Classifier, class_codes, normalised
from markov_engine.hmm.history import Training
from markov_engine.learn import held_out
from markov_engine.learn.ascent import Ascent
from markov_engine.learn.passes import Done, Learner, Pass, Progress, then
from markov_engine.probabilities import Slope, from_logits, logits, slope_of
from markov_engine.sequences import Sequences
from markov_engine.sums import Sums

MOST_TRIALS = 60
_PATIENCE = 8


def label_scores(model: Classifier, data: Sequences) -> Vector:
    """Return (N,) the log-probability of each sequence's label."""
    logs = normalised(model.log_joint(data))[0]
    return logs[np.arange(len(data)), class_codes(model.labels, data)]


def parameters(model: Classifier) -> list[Vector]:
    return [logits(model.priors), *(each.parameters() for each in model.densities)]


def with_parameters(model: Classifier, flat: Vector) -> Classifier:
    priors, *rest = np.split(flat, np.cumsum(list(map(len, parameters(model))))[:-1])
    densities = (each.with_parameters(own) for each, own in zip(model.densities, rest, strict=True))
    return replace(model, priors=from_logits(model.priors, priors), densities=tuple(densities))


def objective_sums(model: Classifier, data: Sequences) -> Sums:
    """Return the objective; then, as labelled and as the model sees it, each part's counts."""
    logs, classes = normalised(model.log_joint(data))[0], class_codes(model.labels, data)
    believed = np.exp(logs) * data.weights[:, None]
    labelled: list[Any] = [totals(classes, data.weights, len(model.labels))]
    expected: list[Any] = [believed.sum(axis=0)]
    for at, density in enumerate(model.densities):
        labelled.append(density.expected_counts(data.take(np.flatnonzero(classes == at)), 1))
        expected.append(density.expected_counts(replace(data, weights=believed[:, at]), 1))
    value = float(logs[np.arange(len(data)), classes] @ data.weights)
    return Sums((value, Sums(tuple(labelled)), Sums(tuple(expected))))


def slope(model: Classifier, sums: Sums) -> Slope:
    def of(counts: Sums) -> Slope:
        own = (
            each.slope(part) for each, part in zip(model.densities, counts.parts[1:], strict=True)
        )
        return Slope.joined([slope_of(model.priors, counts.parts[0], 0.0), *own])

    up, down = map(of, sums.parts[1:])
    return Slope(up.gradient - down.gradient, up.information + down.information, up.reach / 4)


@dataclass(frozen=True)
class _Climb:
    """seed: of the held-out side, if there is one. steps: the most to take."""

    seed: int | None
    steps: int
    trial: Classifier
    ascent: Ascent
    best: Classifier
    values: tuple[float, ...] = ()  # at each accepted point
    judged: tuple[float, ...] = ()  # the same, on the held-out side
    trials: int = 0

    @classmethod
    def begin(cls, seed: int | None, steps: int, model: Classifier) -> Learner:
        return cls(seed, steps, model, Ascent(np.concatenate(parameters(model))), model).learner()

    def learner(self) -> Learner:
        progress = Progress(self.trials, self.values[-1], 1) if self.values else None
        stale = self.judged and len(self.judged) - np.argmax(self.judged) > _PATIENCE
        if stale or len(self.values) > self.steps or self.trials == MOST_TRIALS:
            return Done(self, progress)
        cost = 200 * len(self.trial.densities)
        return Pass(partial(_sums, self.seed, self.trial), self._step, progress, cost)

    def _step(self, sums: Sums) -> Learner:
        value, climb = sums.parts[0].parts[0], self
        ascent = self.ascent.told(value, slope(self.trial, sums.parts[0]))
        if not ascent.rejections:
            values, judged = (*self.values, value), self.judged + sums.parts[1:]
            climb = replace(self, best=self.trial, values=values, judged=judged)
        trial = with_parameters(self.trial, ascent.trial)
        return replace(climb, trial=trial, ascent=ascent, trials=self.trials + 1).learner()


def _sums(seed: int | None, model: Classifier, data: Sequences) -> Sums:
    if seed is None:
        return Sums((objective_sums(model, data),))
    kept, aside = (held_out.side(seed, each, data) for each in (False, True))
    return Sums((objective_sums(model, kept), float(label_scores(model, aside) @ aside.weights)))


def refined(seed: int, on_part: Classifier, on_all: Classifier) -> Learner:
    """Return the learner of `on_all`, refined. `on_part` was fitted without the held-out side."""
    learner: Learner = then(_Climb.begin(seed, MOST_TRIALS, on_part), partial(_repeat, on_all))
    return learner


def _repeat(model: Classifier, trial_run: _Climb) -> Any:
    steps = int(np.argmax(trial_run.judged))
    reason = f"held-out sequences did best after {steps} steps"
    return then(_Climb.begin(None, steps, model), partial(_finish, reason))


def _finish(reason: str, climb: _Climb) -> Classifier:
    return replace(climb.best, training=Training(climb.values, climb.values, True, reason))
