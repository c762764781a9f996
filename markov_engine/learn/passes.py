"""Training as a pure value: either the next pass over the data, or the result.

A host adds up `sums` over all batches and hands the total to `step`, which gives the next learner.
Both are functions or partials of them, so that a learner can travel between machines.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from markov_engine.errors import InputError
from markov_engine.sequences import Sequences
from markov_engine.sums import Sums, total


@dataclass(frozen=True)
class Progress:
    """Where training stands after a pass over the data."""

    iteration: int
    log_likelihood: float  # of the run that leads
    running: int  # the restarts that took part in the pass
    events_per_second: float = 0.0  # each restart's events count


@dataclass(frozen=True)
class Pass:
    sums: Callable[[Sequences], Any]
    step: Callable[[Any], Learner]
    progress: Progress | None = None
    cost: float = 40  # an event's, roughly, in multiplications


@dataclass(frozen=True)
class Done:
    result: Any
    progress: Progress | None = None


Learner = Pass | Done


class Task(Protocol):
    """The options of a fit."""

    @property
    def most_passes(self) -> int: ...

    def prepared(self, data: Sequences) -> Sequences:
        """Return what every pass needs of a batch."""

    def learner(self) -> Pass: ...


def stepped(learner: Pass, sums: Any) -> Learner:
    if sums is None:
        raise InputError("there are no events to fit to")
    return learner.step(sums)


def learn(
    learner: Learner,
    host: Callable[[Pass], Any],
    events: int = 0,
    progress: Callable[[Progress], None] | None = None,
) -> Any:
    """Return the result. `host` makes one pass over `events` events, and returns its total."""
    while isinstance(learner, Pass):
        began = time.perf_counter()
        learner = stepped(learner, host(learner))
        if progress and (now := learner.progress):
            rate = events * now.running / (time.perf_counter() - began)
            progress(replace(now, events_per_second=rate))
    return learner.result


def in_memory(data: Sequences, threads: int | None, learner: Pass) -> Any:
    """The host that is threads."""
    return total(data.map_batches(learner.sums, threads))


def fit(
    task: Task,
    data: Sequences,
    threads: int | None,
    progress: Callable[[Progress], None] | None = None,
) -> Any:
    host = partial(in_memory, task.prepared(data), threads)
    return learn(task.learner(), host, len(data.values), progress)


def summed(sums: Callable[[Sequences], Any]) -> Pass:
    """Return the learner whose result is the total of one pass."""
    return Pass(sums, Done)


def then(learner: Learner, following: Callable[[Any], Any]) -> Any:
    """Return a learner that goes on from this one's result, to a result or another learner."""
    if isinstance(learner, Pass):
        return replace(learner, step=partial(_step_then, learner.step, following))
    after = following(learner.result)
    after = after if isinstance(after, Learner) else Done(after)
    return replace(after, progress=after.progress or learner.progress)


def on(select: Callable[[Sequences], Sequences], learner: Learner) -> Learner:
    """Return a learner that sees only what `select` gives it of each batch."""
    if isinstance(learner, Done):
        return learner
    sums, step = partial(_sums_on, select, learner.sums), partial(_step_on, select, learner.step)
    return replace(learner, sums=sums, step=step)


def together(learners: Iterable[Learner]) -> Learner:
    """Return a learner whose result is the tuple of theirs. They share each pass."""
    learners = tuple(learners)
    passes = [each for each in learners if isinstance(each, Pass)]
    standings = [each.progress for each in learners if each.progress]
    now = max(standings, key=lambda each: each.iteration, default=None)
    if now is not None:
        now = replace(now, running=sum(each.running for each in standings))
    if not passes:
        return Done(tuple(each.result for each in learners if isinstance(each, Done)), now)
    sums = partial(_sums_together, [each.sums for each in passes])
    return Pass(sums, partial(_step_together, learners), now, sum(each.cost for each in passes))


def _step_then(step: Any, following: Any, sums: Any) -> Any:
    return then(step(sums), following)


def _sums_on(select: Any, sums: Any, data: Sequences) -> Any:
    return sums(select(data))


def _step_on(select: Any, step: Any, sums: Any) -> Learner:
    return on(select, step(sums))


def _sums_together(functions: list[Any], data: Sequences) -> Sums:
    return Sums(tuple(function(data) for function in functions))


def _step_together(learners: tuple[Learner, ...], sums: Sums) -> Learner:
    parts = iter(sums.parts)
    return together(
        each.step(next(parts)) if isinstance(each, Pass) else Done(each.result) for each in learners
    )
