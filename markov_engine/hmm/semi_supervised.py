"""Fitting an HMM by EM, where some events' states are known.

The first states are the labels', in sorted order. Any further ones are unnamed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Matrix
from markov_engine.chain.counts import GramCounts
from markov_engine.emissions.categorical import Categorical
from markov_engine.emissions.unseen import OpenCategorical
from markov_engine.errors import InputError, quoted
from markov_engine.hmm import training
from markov_engine.hmm.label_weights import LabelWeights, sum_over_label_weights
from markov_engine.hmm.model import HMM, ExpectedCounts
from markov_engine.hmm.options import HMMOptions, Survey
from markov_engine.hmm.structure import allowed_by
from markov_engine.learn.passes import Done, Learner, Pass, then
from markov_engine.probabilities import reestimated
from markov_engine.sequences import Sequences
from markov_engine.sums import Sums
from markov_engine.symbols import positions, vocabulary

EXTRA_PASS_COUNT = 3  # at most, beside EM and counting
# A labelled state starts from its own events, plus this fraction of their weight in unlabelled
# ones. Restarts take the fractions in turn.
_UNLABELLED_FRACTIONS = (0.01, 0.1, 0.0, 1.0)
# A state was never left if its expected departures are below this, and this fraction of its ends.
_MAX_DEPARTURES = 0.5
_MAX_DEPARTURE_FRACTION = 0.05


@dataclass(frozen=True)
class SemiSupervisedFit:
    options: HMMOptions  # with `states` or `initial`
    survey: Survey
    label_counts: GramCounts

    @property
    def labels(self) -> pa.Array:
        if (initial := self.options.initial) is None:
            return self.label_counts.symbols
        return vocabulary(initial.state_names, initial.states)

    def build_learner(self) -> Learner:
        guesses = self.options.guesses(self.survey, self.options.restarts)
        models = tuple(HMM(guess.start, guess.transitions, guess.emission) for guess in guesses)
        if self.options.initial is not None:
            self._validate_labels()
            return self._train(models)
        return Pass(partial(_count_overlaps, models, self.labels), partial(self._align, models))

    def estimate_unlabelled_symbols(self, counted: HMM) -> HMM:
        """Return a counted model, with estimates for the symbols that never have a label."""
        if not isinstance(counted.emission, OpenCategorical):
            return counted
        frequencies = self.survey.emission.unigrams / self.survey.observed
        emission = counted.emission.estimate_uncounted(frequencies, self.options.pseudo_count)
        return replace(counted, emission=emission)

    def build_transition_learner(self, counted: HMM) -> Learner:
        """Return the learner of the start and transitions alone, with `counted`'s emission."""
        start = np.full(counted.states, 1 / counted.states)
        allowed = allowed_by(self.options.structure, counted.states)
        transitions = allowed / allowed.sum(axis=1, keepdims=True)
        initial = replace(counted, start=start, transitions=transitions)
        return self.build_continuation(initial, fixed=("emission",))

    def build_continuation(self, initial: HMM, fixed: tuple[str, ...] = ()) -> Learner:
        """Return the learner of one run from `initial`, whose zeros already hold the structure."""
        options = replace(self.options, initial=initial, fixed=fixed, structure="full")
        return replace(self, options=options).build_learner()

    def _validate_labels(self) -> None:
        supplied = self.label_counts.symbols
        if len(unknown := supplied.filter(positions(supplied, self.labels, -1)[:-1] < 0)):
            raise InputError(
                f"each label must name a state of the initial model, such as "
                f"{quoted(self.labels[0])}, but one is {quoted(unknown[0])}"
            )

    def _align(self, models: Sequence[HMM], overlaps: Sums) -> Learner:
        """Give each label the state that explains its events best, unless the order is fixed."""
        if not self.options.keeps_order:
            models = tuple(map(_move_matches_first, models, overlaps.parts, strict=True))
        labelled_weight = self.label_counts.events / max(len(self.labels), 1)
        fractions = np.resize(_UNLABELLED_FRACTIONS, len(models))
        scales = (min(labelled_weight, 1) + fractions * labelled_weight) / self.survey.observed
        statistics = partial(_compute_initial_statistics, models, scales, self.labels)
        return Pass(statistics, partial(self._initialize, models))

    def _initialize(self, models: Sequence[HMM], statistics: Sums) -> Learner:
        padding = (0, models[0].states - len(self.labels))
        start_counts = np.pad(self.label_counts.initial, padding)
        transition_counts = np.pad(self.label_counts.bigrams.toarray(), padding)
        initialized = [
            HMM(
                _blend(model.start, start_counts),
                _blend(model.transitions, transition_counts * (model.transitions > 0)),
                model.emission.updated(emission_statistics, self.options.pseudo_count),
            )
            for model, emission_statistics in zip(models, statistics.parts, strict=True)
        ]
        return self._train(initialized)

    def _train(self, models: Sequence[HMM]) -> Learner:
        learner = training.train_clamped(self.options, self.survey.columns, models, self.labels)
        result: Learner = then(learner, self._build_final_pass)
        return result

    def _build_final_pass(self, model: HMM) -> Learner:
        counts = partial(training.compute_clamped_counts, self.labels, (model,))
        return Pass(counts, partial(self._finish, model))

    def _finish(self, model: HMM, sums: Sums) -> Learner:
        """Add what a fit by counting has: names, absorbing states and a model of novel symbols."""
        counts: ExpectedCounts = sums.parts[0]
        changes: dict[str, Any] = {"state_names": _name_states(self.labels, model.states)}
        if "transitions" not in self.options.fixed:
            changes["transitions"] = _absorb_never_left(model, counts, self.options.pseudo_count)
        if isinstance(model.emission, Categorical) and "emission" not in self.options.fixed:
            probabilities = model.emission.probabilities
            changes["emission"] = OpenCategorical(probabilities, model.vocabulary, counts.emission)
        return Done(replace(model, **changes))


def _compute_responsibilities(weights: LabelWeights) -> Matrix:
    """Return (R, K) each state's posterior given one event, under a uniform prior."""
    likelihoods = weights.table.scaled
    return likelihoods / np.maximum(likelihoods.sum(axis=1, keepdims=True), 1e-300)


def _count_overlaps(models: Sequence[HMM], labels: pa.Array, data: Sequences) -> Sums:
    """Return, for each model, (labels, K) how much of each label's events each state explains."""

    def count_overlap(weights: LabelWeights) -> Matrix:
        return weights.labelled.T @ _compute_responsibilities(weights)

    return Sums(tuple(sum_over_label_weights(count_overlap, m, labels, data) for m in models))


def _move_matches_first(model: HMM, overlap: Matrix) -> HMM:
    from scipy.optimize import linear_sum_assignment  # slow to import, and few fits need it

    fractions = overlap / np.maximum(overlap.sum(axis=1, keepdims=True), 1e-300)
    # Rounded, so that the order of a sum can't decide a tie.
    matches = linear_sum_assignment(fractions.round(6), maximize=True)[1]
    return model.reorder_states(np.append(matches, np.setdiff1d(range(model.states), matches)))


def _compute_initial_statistics(
    models: Sequence[HMM], scales: Sequence[float], labels: pa.Array, data: Sequences
) -> Sums:
    """Return each model's emission statistics.

    A labelled state gets its own events, and every event with its weight times the model's scale.
    An unnamed state gets the unlabelled events that it explains.
    """

    def compute_statistics(scale: float, weights: LabelWeights) -> Any:
        pooled = scale * (weights.labelled.sum(axis=1) + weights.unlabelled)[:, None]
        unnamed = _compute_responsibilities(weights)[:, len(labels) :] * weights.unlabelled[:, None]
        return weights.compute_statistics(np.hstack([weights.labelled + pooled, unnamed]))

    parts = (
        sum_over_label_weights(partial(compute_statistics, scale), model, labels, data)
        for model, scale in zip(models, scales, strict=True)
    )
    return Sums(tuple(parts))


def _blend(probabilities: Matrix, counts: Matrix) -> Matrix:
    """Return the mean of distributions and of their update by counts of adjacent labels."""
    updated = probabilities + counts
    return (probabilities + updated / updated.sum(axis=-1, keepdims=True)) / 2


def _absorb_never_left(model: HMM, counts: ExpectedCounts, pseudo_count: float) -> Matrix:
    """Return transitions in which the ends in a never-left state count as self-transitions."""
    departures = counts.transitions.sum(axis=1)
    ends = counts.occupancy - departures
    never_left = departures < np.minimum(_MAX_DEPARTURES, _MAX_DEPARTURE_FRACTION * ends)
    absorbing = reestimated(model.transitions, counts.transitions + np.diag(ends), pseudo_count)
    return np.where(never_left[:, None], absorbing, model.transitions)


def _name_states(labels: pa.Array, state_count: int) -> pa.Array:
    """Return the labels, and then the first free names: 0, 1, ... or "unnamed-1", ..."""
    names = labels.to_pylist()
    candidates = count() if pa.types.is_integer(labels.type) else map("unnamed-{}".format, count(1))
    free_names = (name for name in candidates if name not in names)
    return pa.array([*names, *islice(free_names, state_count - len(names))], labels.type)
