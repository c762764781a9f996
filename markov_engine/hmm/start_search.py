"""Searching a sample of real-valued sequences for the starts that lead to the best optima.

Many random starts race by successive halving. Split-and-merge moves from the leader then race in
the same way. The search is a pure function of the survey, and makes no pass over the data.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from markov_engine.arrays import Indices, Mask, Matrix, Vector, totals
from markov_engine.emissions.emission import Guess, Shape
from markov_engine.emissions.numeric import NumericEmission
from markov_engine.emissions.partitions import draw_partition, draw_split_merge
from markov_engine.emissions.survey import EventSample
from markov_engine.hmm import inference
from markov_engine.hmm.evidence import Dynamics, Evidence, Likelihoods
from markov_engine.probabilities import reestimated
from markov_engine.sequences import Sequences

MAX_SAMPLE_EVENTS = 8192
_MAX_INITIAL_EVENTS = 1024  # that a start's emission is first fitted to
_RACE_SIZE_PER_RESTART = 6
_MAX_RACE_SIZE = 96
_MIN_RACE_SIZE = 4
_MAX_WORK_PER_RESTART = 5e7  # multiplications in one iteration of a race
_MOVE_RACE_COUNT = 3
_STAGE_ITERATIONS = (8, 12, 24)  # the better half goes on after each stage
_BLUR_FRACTIONS = (0.0, 0.0, 0.3)  # of an event's weight, spread over all the states
_SPARSE_START_FRACTION = 0.4  # of starts, whose transitions are mostly random and uneven
_MAX_RATIO = 5  # of an over-relaxed transition to its M-step
_PSEUDO_COUNT = 0.01
_SAME_OPTIMUM_NATS = 0.05
_CONVERGED_NATS = 0.005


@dataclass(frozen=True)
class _Population:
    """M models of K states. They share one emission, since a call costs more than its sums."""

    starts: Matrix  # (M, K)
    transitions: Matrix  # (M, K, K)
    emission: NumericEmission  # of M * K states
    scores: Vector  # (M,) before the last update

    def select(self, members: Indices) -> _Population:
        states = np.arange(self.starts.size).reshape(self.starts.shape)[members]
        emission = self.emission.reordered(states.ravel())
        return _Population(
            self.starts[members], self.transitions[members], emission, self.scores[members]
        )


@dataclass(frozen=True)
class StartSearch:
    family: type[NumericEmission]
    shape: Shape
    allowed: Mask  # (K, K) transitions
    data: Sequences  # the sample of sequences
    survey: EventSample  # of all the data
    max_iterations: int  # in a stage
    rng: np.random.Generator

    def find_starts(self, restart_count: int) -> list[Guess]:
        """Return distinct optima of the sample, best first; none if the search isn't feasible."""
        if np.isnan(self.data.values).all(axis=0).any():
            return []
        if (race_size := self._compute_race_size(restart_count)) < _MIN_RACE_SIZE:
            return []
        events, rng = self._events, self.rng
        partitions = [draw_partition(events, self.shape.states, rng) for _ in range(race_size)]
        finalists = self._race(partitions)
        for _ in range(_MOVE_RACE_COUNT):
            posteriors = self._smooth(finalists[0])
            partitions = [draw_split_merge(events, posteriors, rng) for _ in range(race_size // 2)]
            finalists += self._race(partitions)
            ranking = _rank_distinct(np.concatenate([model.scores for model in finalists]))
            finalists = [finalists[index] for index in ranking]
        return [
            Guess(model.starts[0], model.transitions[0], model.emission.covering(self.survey))
            for model in finalists
        ]

    def _compute_race_size(self, restart_count: int) -> int:
        states, dimensions = self.shape.states, self.data.dimensions
        density_cost = self.family.estimate_density_cost(self.shape, dimensions)
        work = len(self.data.values) * states * (states + density_cost)
        size = min(_RACE_SIZE_PER_RESTART, _MAX_WORK_PER_RESTART / work) * restart_count
        return min(int(size), _MAX_RACE_SIZE)

    @cached_property
    def _events(self) -> EventSample:
        """The sample's events in order. Its floor keeps a state from gaining by tied values."""
        count = len(self.data.values)
        weights = np.repeat(self.data.weights, self.data.lengths) * ~self.data.missing
        floor = self.survey.rounding_floor
        return EventSample(
            np.zeros(count, np.uint64), self.data.values, np.zeros(count), weights, floor
        )

    def _race(self, partitions: list[Indices]) -> list[_Population]:
        """Return the distinct finalists, best first, each as a population of one."""
        population = self._initialize(partitions)
        for stage, iteration_count in enumerate(_STAGE_ITERATIONS):
            if stage:
                survivors = _rank_distinct(population.scores)[: max(len(partitions) >> stage, 1)]
                population = population.select(survivors)
            for _ in range(min(iteration_count, self.max_iterations)):
                previous_scores = population.scores
                population = self._run_em_iteration(population)
                if np.abs(population.scores - previous_scores).max() < _CONVERGED_NATS:
                    break
        return [population.select(member) for member in _rank_distinct(population.scores)[:, None]]

    def _initialize(self, partitions: list[Indices]) -> _Population:
        """Fit a model to each partition."""
        states, events = self.shape.states, self._events
        rows = self.rng.permutation(np.flatnonzero(events.weights))[:_MAX_INITIAL_EVENTS]
        rows = np.union1d(rows, np.isnan(events.values).argmin(axis=0))  # a value in each column
        subset = events.select(rows)
        memberships, transitions = [], []
        for groups in partitions:
            blur = self.rng.choice(_BLUR_FRACTIONS)
            pooled = subset.weights[:, None] / states
            memberships.append(
                (1 - blur) * subset.memberships(groups[rows], states) + blur * pooled
            )
            transitions.append(self._draw_transitions(groups))
        return _Population(
            np.full((len(partitions), states), 1 / states),
            np.array(transitions),
            self.family.of_groups(subset, np.hstack(memberships), self.shape, self.rng),
            np.full(len(partitions), -np.inf),
        )

    def _draw_transitions(self, groups: Indices) -> Matrix:
        """Return a mixture of the transitions between `groups` and of random ones."""
        states = self.shape.states
        is_sparse = self.rng.random() < _SPARSE_START_FRACTION
        concentration, counted_weight = (0.3, 0.2) if is_sparse else (1.0, 1.0)
        random_rows = self.rng.dirichlet(np.full(states, concentration), states)
        random_rows = (random_rows + 1e-3) * self.allowed
        pairs = totals(groups[:-1] * states + groups[1:], self._events.weights[1:], states**2)
        counted_rows = reestimated(random_rows, pairs.reshape(states, states), _PSEUDO_COUNT)
        return reestimated(random_rows, counted_weight * counted_rows + random_rows, 0)

    def _smooth(self, model: _Population) -> Matrix:
        dynamics = Dynamics(model.starts[0], model.transitions[0])
        return inference.smoothed(dynamics, model.emission.evidence(self.data))

    def _run_em_iteration(self, population: _Population) -> _Population:
        log_densities, rows, compute_statistics = population.emission.tabulate(self.data)
        tables = np.split(log_densities, len(population.starts), axis=1)
        sums = [
            inference.posteriors(
                Dynamics(start, transitions),
                Evidence(Likelihoods(logs=table), rows, self.data.offsets),
                self.data.weights,
            )
            for start, transitions, table in zip(
                population.starts, population.transitions, tables, strict=True
            )
        ]
        statistics = compute_statistics(np.hstack([part.occupancy for part in sums]))
        # A density on a few events can be as narrow as their gaps, which gains about the log of
        # the sample's size for each number. Such a gain says nothing of the data, and is removed.
        collapsed = population.emission.count_collapsed_events(statistics).reshape(len(sums), -1)
        penalties = collapsed.sum(axis=1) * self.data.dimensions * np.log(len(self.data.values))
        return _Population(
            reestimated(population.starts, np.array([part.start for part in sums]), _PSEUDO_COUNT),
            _overrelax(population.transitions, np.array([part.transitions for part in sums])),
            population.emission.updated(statistics, _PSEUDO_COUNT),
            np.array([part.log_likelihoods @ self.data.weights for part in sums]) - penalties,
        )


def _overrelax(transitions: Matrix, counts: Matrix) -> Matrix:
    """Take the M-step twice as far in logs, since transitions converge slowest."""
    updated = reestimated(transitions, counts, _PSEUDO_COUNT)
    ratios = np.clip(updated / np.maximum(transitions, 1e-300), 1 / _MAX_RATIO, _MAX_RATIO)
    return reestimated(updated, updated * ratios, 0)


def _rank_distinct(scores: Vector) -> Indices:
    """Return the indices of the scores, best first, without any that is close to the one before."""
    order = np.argsort(-scores.round(4), kind="stable")  # Rounding keeps ties in index order.
    return order[np.append(True, -np.diff(scores[order]) > _SAME_OPTIMUM_NATS)]
