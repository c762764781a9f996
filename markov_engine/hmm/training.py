"""Training as a pure step, `(state, sums) -> state`, with restarts and convergence inside it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Vector
from markov_engine.columns import Columns
from markov_engine.errors import InputError
from markov_engine.hmm.history import Training
from markov_engine.hmm.model import HMM, ExpectedCounts
from markov_engine.hmm.options import GROUPS, HMMOptions, Survey
from markov_engine.learn.ascent import Ascent
from markov_engine.learn.passes import Done, Learner, Pass, Progress
from markov_engine.probabilities import reestimated
from markov_engine.sequences import Sequences
from markov_engine.sums import Sums
from markov_engine.threads import in_threads

# Objectives that differ by less than this share of their size, plus this much an event, are equal.
_ROUNDING = 1e-11
# A run is dropped if this many more updates at its best recent pace would leave it behind.
_CATCH_UP_UPDATES = 100
_RECENT_UPDATES = 10
# How runs warm up on a sample. The pseudo-count keeps what the sample lacks within reach.
_WARM_UP = {"max_iterations": 40, "tolerance": 1e-4, "pseudo_count": 0.1}
_IMPOSSIBLE_EVENTS = (
    "the initial model gives some of the sequences probability 0, and training keeps its "
    "zeros; leave those sequences out, or start from a model that allows them"
)
_IMPOSSIBLE_LABELS = (
    "the structure or the initial model gives some of the labelled sequences probability 0; "
    "a structure's rows must follow the labels in sorted order"
)


@dataclass(frozen=True, eq=False)
class Momentum:
    """Heavy-ball extrapolation of EM, with over-relaxation. Both grow while steps succeed."""

    updated: Vector  # the parameters that the last M-step gave
    steps: int = 0

    def beyond(self, tried: Vector, updated: Vector) -> Vector:
        """Return how far to go past an M-step from `tried` to `updated`."""
        inertia, excess = min(self.steps / (self.steps + 2), 0.9), min(1.2**self.steps, 1.5) - 1
        return inertia * (updated - self.updated) + excess * (updated - tried)


@dataclass(frozen=True)
class Run:
    """One restart."""

    model: HMM
    history: Training = Training()  # noqa: RUF009
    occupancy: Vector | None = None
    before: HMM | None = None  # the model before the last update
    ascent: Ascent | None = None  # with L-BFGS, whose trial point `model` is
    settled: HMM | None = None  # where `model` is a trial: the EM update of the best point so far
    momentum: Momentum | None = None

    @property
    def running(self) -> bool:
        return not self.history.reason

    @property
    def objective(self) -> float:
        return max(self.history.objectives, default=-math.inf)

    def stopped(self, reason: str, converged: bool = False) -> Run:
        history = replace(self.history, reason=reason, converged=converged)
        return Run(self.settled or self.model, history, self.occupancy)


@dataclass(frozen=True)
class TrainingState:
    options: HMMOptions
    columns: Columns | None
    runs: tuple[Run, ...]
    labels: pa.Array | None = None  # of the first states, which labelled events are clamped to

    @property
    def models(self) -> tuple[HMM, ...]:
        """The models whose expected counts the next step needs; none once training is over."""
        return tuple(run.model for run in self.runs if run.running)

    @property
    def iteration(self) -> int:
        return max(run.history.iterations for run in self.runs)

    @property
    def best(self) -> Run:
        """The run that leads; of several that are level to rounding, the first."""
        top = max(run.objective for run in self.runs)
        return next(run for run in self.runs if run.objective >= top - _ROUNDING * (abs(top) + 1))


def begin(options: HMMOptions, survey: Survey) -> TrainingState:
    """Return the state before the first step."""
    if not survey.observed:
        raise InputError("there are no events to fit to")
    sample = survey.sample and survey.sample.warm_up()
    # Runs on a sample are cheap, so twice as many are tried.
    guesses = options.guesses(survey, options.restarts * (2 if sample else 1))
    models = [HMM(each.start, each.transitions, each.emission) for each in guesses]
    models = _warmed_up(models, options, sample) if sample else models
    return TrainingState(
        options, survey.columns, tuple(_limited(Run(each), options) for each in models)
    )


def _warmed_up(models: list[HMM], options: HMMOptions, sample: Sequences) -> list[HMM]:
    """Return the better half of some starts, fitted roughly to a sample."""
    settings: Any = _WARM_UP | {
        "max_iterations": min(options.max_iterations, _WARM_UP["max_iterations"])
    }
    state = TrainingState(replace(options, **settings), None, tuple(map(Run, models)))
    while running := state.models:
        counts = in_threads(lambda model: model.expected_counts(sample, 1), running, None)
        state = step(state, Sums(tuple(counts)))
    ranked = sorted(state.runs, key=lambda run: -float(f"{run.objective:.8g}"))
    return [run.model for run in ranked[: options.restarts]]


def from_survey(options: HMMOptions, survey: Survey) -> Learner:
    return _learner(begin(options, survey), None)


def train_clamped(
    options: HMMOptions, columns: Columns | None, models: Sequence[HMM], labels: pa.Array
) -> Learner:
    """Return the learner that runs from each of `models`, with labelled events clamped."""
    runs = tuple(_limited(Run(model), options) for model in models)
    return _learner(TrainingState(options, columns, runs, labels), None)


def _learner(state: TrainingState, progress: Progress | None) -> Learner:
    if not (models := state.models):
        return Done(finish(state), progress)
    cost = models[0].states ** 2 + 40 + 10 * models[0].states * bool(models[0].dimensions)
    e_step = expect if state.labels is None else partial(compute_clamped_counts, state.labels)
    return Pass(partial(e_step, models), partial(_next, state), progress, cost)


def _next(before: TrainingState, sums: Sums) -> Learner:
    state = step(before, sums)
    lead = state.best.history.log_likelihoods[-1]
    return _learner(state, Progress(state.iteration, lead, len(before.models)))


def expect(models: Sequence[HMM], data: Sequences) -> Sums:
    """Return one batch's expected counts under each model."""
    return Sums(tuple(model.expected_counts(data, threads=1) for model in models))


def compute_clamped_counts(labels: pa.Array, models: Sequence[HMM], data: Sequences) -> Sums:
    return Sums(tuple(model.compute_clamped_counts(data, labels) for model in models))


def step(state: TrainingState, sums: Sums) -> TrainingState:
    """Update every running model from its expected counts, and stop the runs that are done."""
    if not state.iteration and any(part.log_likelihood == -math.inf for part in sums.parts):
        raise InputError(_IMPOSSIBLE_EVENTS if state.labels is None else _IMPOSSIBLE_LABELS)
    counts = iter(sums.parts)
    runs = [
        _updated(run, next(counts), state.options) if run.running else run for run in state.runs
    ]
    lead = max(run.objective for run in runs)
    kept = (run.stopped("dropped: far behind") if _hopeless(run, lead) else run for run in runs)
    return replace(state, runs=tuple(kept))


def finish(state: TrainingState) -> HMM:
    """Return the best run's model, its states in canonical order unless the options set one."""
    best = state.best
    model, order = best.model, np.arange(best.model.states)
    if not state.options.keeps_order and best.occupancy is not None:
        order = model.emission.canonical_order(best.occupancy)
        named_count = 0 if state.labels is None else len(state.labels)
        order = np.append(np.arange(named_count), order[order >= named_count])
    return replace(
        model.reorder_states(order),
        training=replace(best.history, restarts=tuple(run.history for run in state.runs)),
        columns=state.columns,
        state_names=state.options.initial.state_names if state.options.initial else None,
    )


def _updated(run: Run, counts: ExpectedCounts, options: HMMOptions) -> Run:
    model, past, prior = run.model, run.history, options.pseudo_count
    objective = counts.log_likelihood + model.log_prior(prior)
    gain = objective - past.objectives[-1] if past.iterations else math.inf
    history = Training(
        (*past.log_likelihoods, counts.log_likelihood), (*past.objectives, objective)
    )
    if options.method == "lbfgs":
        run = _ascended(run, counts, history, options)
        assert run.ascent is not None
        gain = max(gain, run.ascent.promise)
    elif run.momentum is not None and run.settled is not None and not gain >= 0:
        return _limited(Run(run.settled, _unchanged(past), run.occupancy), options)
    elif run.before is None or gain >= -max(
        _ROUNDING * (abs(past.objectives[-1]) + counts.events),
        options.tolerance * counts.events * 1e-3,
    ):
        plain = Run(_maximised(model, counts, options), history, counts.occupancy, model)
        # Only a plain step's gain can show convergence.
        gain = gain if run.settled is None else math.inf
        run = (
            _extrapolated(plain, run.momentum, counts, options)
            if _extrapolates(options, model)
            else plain
        )
    else:
        return replace(run, model=run.before).stopped(f"the objective fell by {-gain:.3g}")
    if max(gain, 0.0) < options.tolerance * counts.events:
        return run.stopped(f"the gain per event fell below {options.tolerance:g}", converged=True)
    return _limited(run, options)


def _maximised(model: HMM, counts: ExpectedCounts, options: HMMOptions) -> HMM:
    """The M-step."""
    prior, fixed = options.pseudo_count, options.fixed
    start, transitions = (
        getattr(model, name)
        if name in fixed
        else reestimated(getattr(model, name), getattr(counts, name), prior)
        for name in ("start", "transitions")
    )
    if "emission" in fixed:
        return HMM(start, transitions, model.emission)
    return HMM(start, transitions, model.emission.updated(counts.emission, prior, fixed))


def _unchanged(past: Training) -> Training:
    """A trial that is rejected is an update that changes nothing."""
    return Training(*((*each, each[-1]) for each in (past.log_likelihoods, past.objectives)))  # type: ignore[arg-type]


def _extrapolates(options: HMMOptions, model: HMM) -> bool:
    free = model.emission.has_gradient or "emission" in options.fixed
    return options.method == "accelerated" and free and set(options.fixed) <= set(GROUPS)


def _extrapolated(
    plain: Run, momentum: Momentum | None, counts: ExpectedCounts, options: HMMOptions
) -> Run:
    """Go beyond a plain update, unless it gains so little that it may be the last."""
    assert plain.before is not None
    tried, updated = (each.parameters(options.fixed) for each in (plain.before, plain.model))
    if momentum is None or not len(momentum.updated) == len(tried) == len(updated):
        return replace(plain, momentum=Momentum(updated, 1))
    slope = plain.before.slope(counts, options.pseudo_count, options.fixed)
    if slope.gradient @ (updated - tried) < options.tolerance * counts.events:
        return plain
    further = np.clip(momentum.beyond(tried, updated), -slope.reach / 2, slope.reach / 2)
    trial = plain.model.with_parameters(updated + further, options.fixed)
    return replace(
        plain, model=trial, settled=plain.model, momentum=Momentum(updated, momentum.steps + 1)
    )


def _ascended(run: Run, counts: ExpectedCounts, history: Training, options: HMMOptions) -> Run:
    """Take a step of L-BFGS."""
    model, past = run.model, run.history
    ascent = run.ascent or Ascent(model.parameters(options.fixed))
    slope = model.slope(counts, options.pseudo_count, options.fixed)
    ascent = ascent.told(history.objectives[-1], slope)
    run = replace(run, model=model.with_parameters(ascent.trial, options.fixed), ascent=ascent)
    if ascent.rejections:
        return replace(run, history=_unchanged(past))
    settled = _maximised(model, counts, options)
    return replace(run, history=history, occupancy=counts.occupancy, settled=settled)


def _limited(run: Run, options: HMMOptions) -> Run:
    if run.history.iterations < options.max_iterations:
        return run
    return run.stopped(f"the limit of {options.max_iterations} iterations was reached")


def _hopeless(run: Run, lead: float) -> bool:
    if not run.running or run.history.iterations <= _RECENT_UPDATES:
        return False
    gains = np.diff(run.history.objectives[-_RECENT_UPDATES - 1 :])
    # A run that speeds up is leaving a plateau, and its pace says nothing of where it will end.
    slowing = gains[-1] <= gains[-2]
    behind = lead - run.objective - _ROUNDING * abs(lead)
    return bool(slowing and behind > _CATCH_UP_UPDATES * max(gains.max(), 0.0))
