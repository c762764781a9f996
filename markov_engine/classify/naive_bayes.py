"""Naive Bayes: a distribution for each position, and no dependence between events."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, Matrix, Vector, log, run_totals, totals
from markov_engine.columns import Columns
from markov_engine.emissions.categorical import MAX_PROBABILITIES, Categorical
from markov_engine.emissions.emission import Shape, family
from markov_engine.emissions.gaussian import Gaussian, diagonals
from markov_engine.emissions.survey import EventSample
from markov_engine.errors import InputError
from markov_engine.io.model_file import Fields
from markov_engine.learn.passes import Done, Learner, Pass
from markov_engine.model import Model
from markov_engine.probabilities import Slope
from markov_engine.sequences import Sequences

ROUNDS = 4  # for numbers: one to find the means, the rest for accuracy and missing values
_LEAST_FOR_VARIANCE = 3


@dataclass(frozen=True, eq=False)
class Positions(Model):
    """The emission's states are the positions. The last one serves for all beyond it."""

    kind: ClassVar[str] = "naive-bayes"
    emission: Categorical | Gaussian
    columns: Columns | None = None

    @property
    def vocabulary(self) -> pa.Array:
        return self.emission.vocabulary

    @property
    def dimensions(self) -> int:
        return self.emission.dimensions

    @property
    def novel_probability(self) -> float:
        return getattr(self.emission, "novel_probability", 1.0)

    def log_likelihoods_at(self, data: Sequences, positions: Indices) -> Vector:
        """Return (events,) each one's log-likelihood; 0 for a null or a novel symbol."""
        at, emission = np.minimum(positions, self.emission.states - 1), self.emission
        if isinstance(emission, Gaussian):
            squares = (data.values - emission.means[at]) ** 2 / emission.variances[at]
            return -np.nansum(squares + np.log(2 * np.pi * emission.variances)[at], axis=1) / 2
        codes = data.codes_in(self.vocabulary)
        known = codes < len(self.vocabulary)
        return np.where(known, log(emission.probabilities[at, codes * known]), 0.0)

    def known_scores(self, data: Sequences) -> Vector:
        return run_totals(self.log_likelihoods_at(data, data.positions), data.offsets)

    def _score_batch(self, data: Sequences) -> Vector:
        return self.known_scores(data) + data.count(self.novel(data)) * log(self.novel_probability)

    def expected_counts(self, data: Sequences, threads: int | None = None) -> Matrix:
        """Return the emission's statistics."""
        emission, weights = self.emission, np.repeat(data.weights, data.lengths)
        count, at = emission.states, np.minimum(data.positions, emission.states - 1)
        if isinstance(emission, Categorical):
            width = len(self.vocabulary) + 2
            cells = at * width + data.codes_in(self.vocabulary)
            return totals(cells, weights, count * width).reshape(count, width)[:, :-2]
        centred, sums = (
            data.values - emission.means[at],
            np.zeros((count, *[self.dimensions + 1] * 2)),
        )
        squares = np.where(np.isnan(centred), emission.variances[at], centred**2)
        weights = weights * ~data.missing
        sums[:, 0, 0] = totals(at, weights, count)
        np.add.at(sums[:, 1:, 0], at, weights[:, None] * np.nan_to_num(centred))
        np.add.at(diagonals(sums)[:, 1:], at, weights[:, None] * squares)
        return sums

    def parameters(self) -> Vector:
        return self.emission.parameters()

    def with_parameters(self, parameters: Vector) -> Positions:
        return Positions(self.emission.with_parameters(parameters))

    def slope(self, counts: Matrix) -> Slope:
        return self.emission.slope(counts, 0.0)

    def draw(
        self, count: int, length: int, prefix: Sequences, random: np.random.Generator
    ) -> Sequences:
        at = np.minimum(len(prefix.values) + np.arange(length), self.emission.states - 1)
        values = self.emission.draw(np.tile(at, count).astype(np.int32), random)
        return self._drawn(values, np.full(count, length))

    def to_fields(self) -> Fields:
        return {"emission": self.emission.name, **self.emission.to_fields()}

    @classmethod
    def from_fields(cls, fields: Fields, columns: Columns | None) -> Positions:
        emission = family(fields["emission"]).from_fields(fields)
        if not isinstance(emission, Categorical | Gaussian):
            raise InputError(f"naive Bayes has no {emission.name} form")
        return cls(emission, columns)


def positions_learner(survey: Any, length: int) -> Learner:
    """survey: an `EventSample`, or `GramCounts` with the vocabulary."""
    numeric = isinstance(survey, EventSample)
    width = (survey.values.shape[1] + 1) ** 2 if numeric else len(survey.symbols)
    if length * width > MAX_PROBABILITIES // 10:
        raise InputError(
            f"naive Bayes for {length:,} positions would be too large; give --order or --states"
        )
    if not numeric:
        return _round(
            Positions(Categorical(np.full((length, width), 1 / width), survey.symbols)), 1
        )
    shape, random = Shape(1, "diagonal"), np.random.default_rng(0)
    pooled = Gaussian.of_groups(survey.for_class(survey), survey.weights[:, None], shape, random)
    return _round(Positions(pooled.reordered(np.zeros(length, np.int64))), ROUNDS)


def _round(model: Positions, left: int) -> Learner:
    return Pass(model.expected_counts, partial(_update, model, left)) if left else Done(model)


def _update(model: Positions, left: int, counts: Matrix) -> Learner:
    emission = model.emission.updated(counts, 1.0)
    if isinstance(emission, Gaussian) and isinstance(model.emission, Gaussian):
        # A position that few sequences reach keeps the variance of the data as a whole.
        few = counts[:, :1, :1] < _LEAST_FOR_VARIANCE
        kept = np.where(few, model.emission.covariances, emission.covariances)
        emission = replace(emission, covariances=kept)
    return _round(Positions(emission), left - 1)
