"""Choosing a model's size by held-out and penalized likelihood. All sizes share each pass."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, Vector
from markov_engine.errors import InputError, whole_number
from markov_engine.generative import Generative
from markov_engine.learn import held_out
from markov_engine.learn.held_out import FOLDS, Comparison
from markov_engine.learn.passes import Learner, Pass, on, summed, then, together
from markov_engine.sequences import Sequences
from markov_engine.sums import Sums

MAX_SIZES = 64
_MIN_BLOCK_COUNT = 20  # held-out scores that a standard error is estimated from
_MAX_STANDARD_ERRORS = 3


class Sized(Protocol):
    """The options of a fit that has a size."""

    @property
    def most_passes(self) -> int: ...

    @property
    def uses_event_labels(self) -> bool: ...

    def of_sizes(self, sizes: tuple[int, ...]) -> Learner:
        """Return the learner of a tuple of models, one of each size."""


def sizes_of(name: str, value: Any, least: int, most: int) -> tuple[int, ...]:
    """Return the sizes that 4, "2..12", "2,4,8" or range(2, 13) stands for, smallest first."""
    if isinstance(value, str):
        if found := re.fullmatch(r"\s*(\d{1,9})\s*\.\.\s*(\d{1,9})\s*", value):
            value = range(int(found[1]), int(found[2]) + 1)
        elif re.fullmatch(r"\s*\d{1,9}\s*(,\s*\d{1,9}\s*)*", value):
            value = list(map(int, value.split(",")))
    several = isinstance(value, Iterable) and not isinstance(value, str)
    if several and not 1 <= len(value) <= MAX_SIZES:
        raise InputError(f"{name} must name 1 to {MAX_SIZES} sizes, smallest first, such as 2..12")
    sizes = {whole_number(name, each, least, most) for each in (value if several else [value])}
    return tuple(sorted(sizes))


@dataclass(frozen=True)
class Selection:
    options: Sized
    name: str  # of the size
    sizes: tuple[int, ...]
    seed: int = 0

    @property
    def most_passes(self) -> int:
        return self.options.most_passes + 2

    def prepared(self, data: Sequences) -> Sequences:
        details = data.details if self.options.uses_event_labels else None
        return replace(data, times=None, details=details)

    def learner(self) -> Pass:
        return Pass(partial(held_out.sides, self.seed), self._fit)

    def _fit(self, sides: Vector) -> Learner:
        """Fit each size twice: to be judged, and on all the data."""
        by_key = held_out.enough(sides)
        trained_on = partial(held_out.side, self.seed, False) if by_key else _beginnings
        fits = on(trained_on, self.options.of_sizes(self.sizes)), self.options.of_sizes(self.sizes)
        tested_count = sides[1] if by_key else sides.sum()
        block_count = math.ceil(_MIN_BLOCK_COUNT / max(tested_count, 1))
        return then(together(fits), partial(self._judge, by_key, block_count))

    def _judge(self, by_key: bool, block_count: int, fits: Any) -> Learner:
        scores = summed(partial(self._scores, by_key, block_count, *fits))
        return then(scores, partial(self._choose, by_key, fits[1]))

    def _scores(
        self,
        by_key: bool,
        block_count: int,
        judged: list[Generative],
        whole: list[Generative],
        data: Sequences,
    ) -> Sums:
        aside = held_out.side(self.seed, True, data) if by_key else data
        scores = np.array([_score_blocks(model, aside, by_key, block_count) for model in judged])
        comparison = Comparison.of(scores, np.tile(aside.weights, block_count))
        totals = Comparison.of(np.array([model.score(data, 1) for model in whole]), data.weights)
        event_counts = data.count(~data.missing)
        unweighted_events = float(event_counts @ (data.weights > 0))
        events = float(event_counts @ data.weights)
        return Sums((comparison, totals.totals, events, unweighted_events))

    def _choose(self, by_key: bool, models: list[Any], sums: Sums) -> Any:
        comparison, totals, events, unweighted_events = sums.parts
        free = np.array([model.free_parameters for model in models])
        # Large weights would pay for any size, so the tests scale them to a mean of 1.
        mean_weight = events / unweighted_events
        is_close = comparison.is_within(_MAX_STANDARD_ERRORS * math.sqrt(mean_weight))
        chosen = int(is_close.argmax())
        # A fifth of a small input shows little, so the fits on all of it can raise the choice.
        # Held-out keys may veto that. The end of a sequence may not: it can be a regime of its own.
        for index in range(chosen + 1, len(models)):
            deviance = 2 * (totals[index] - totals[chosen]) / mean_weight
            added_count = max(free[index] - free[chosen], 1)
            threshold = models[index].compute_deviance_threshold(added_count, unweighted_events)
            if deviance > threshold and (is_close[index] or not by_key):
                chosen = index
        table = {
            self.name: self.sizes,
            "held_out_log_likelihood": comparison.totals,
            "standard_error": comparison.standard_errors * math.sqrt(mean_weight),
            "log_likelihood": totals,
            "parameters": free,
            "aic": 2 * free - 2 * totals,
            "bic": np.log(events) * free - 2 * totals,
            "chosen": np.arange(len(models)) == chosen,
        }
        return replace(models[chosen], selection=pa.table(table))


def _count_training_events(data: Sequences) -> Indices:
    return data.lengths - data.lengths // FOLDS


def _beginnings(data: Sequences) -> Sequences:
    """With too few keys to set any aside, the last fifth of every sequence is."""
    return data.heads(_count_training_events(data))


def _score_blocks(model: Generative, data: Sequences, by_key: bool, block_count: int) -> Vector:
    """Return (block_count * N,) the log-likelihood of each held-out block, given all before it.

    A sequence's held-out events are all of them if `by_key`, and else its last fifth.
    """
    starts = np.zeros_like(data.lengths) if by_key else _count_training_events(data)
    cuts = (starts + (data.lengths - starts) * block // block_count for block in range(block_count))
    prefix_scores = [model.known_scores(data.heads(cut), ended=False) for cut in cuts]
    prefix_scores.append(model.known_scores(data, ended=by_key))
    before, after = np.array(prefix_scores[:-1]), np.array(prefix_scores[1:])
    return np.subtract(after, before, out=after, where=after > -np.inf).ravel()
