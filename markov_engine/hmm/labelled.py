"""Fitting an HMM to labelled events: by counting if all their states are known, else by EM."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from markov_engine.chain.counts import GramCounts, count_grams
from markov_engine.chain.windows import UNKNOWN
from markov_engine.emissions.categorical import Categorical
from markov_engine.emissions.emission import Emission
from markov_engine.emissions.mixture import GaussianMixture
from markov_engine.emissions.unseen import OpenCategorical
from markov_engine.errors import InputError, whole_number
from markov_engine.hmm.clamping import known_states
from markov_engine.hmm.label_validation import MIN_LABEL_COUNT, choose_by_held_out_labels
from markov_engine.hmm.label_weights import sum_over_label_weights
from markov_engine.hmm.model import HMM, MAX_STATES
from markov_engine.hmm.options import HMMOptions, Survey
from markov_engine.hmm.semi_supervised import EXTRA_PASS_COUNT, SemiSupervisedFit
from markov_engine.hmm.structure import allowed_by
from markov_engine.io.rows import untype_if_all_null
from markov_engine.learn.passes import Done, Learner, Pass, then, together
from markov_engine.probabilities import reestimated
from markov_engine.sequences import Sequences
from markov_engine.sums import Sums

# Numbers take a few rounds to settle where some are missing, and a mixture's components more.
_ROUNDS, _MIXTURE_ROUNDS = 6, 30
_MAX_REFIT_ITERATIONS = 50


@dataclass(frozen=True)
class Counting:
    """The task of fitting an HMM whose states are named by the events' labels."""

    uses_event_labels: ClassVar[bool] = True
    options: HMMOptions

    @property
    def most_passes(self) -> int:
        iterations = self.options.max_iterations + self._refit_iterations
        return 2 * (self.likely_pass_count + EXTRA_PASS_COUNT) + iterations

    @property
    def likely_pass_count(self) -> int:
        """The passes that it takes if every event has a label."""
        return 1 + self._rounds

    @property
    def _refit_iterations(self) -> int:
        return min(self.options.max_iterations, _MAX_REFIT_ITERATIONS)

    @property
    def _rounds(self) -> int:
        rounds = {Categorical.name: 1, GaussianMixture.name: _MIXTURE_ROUNDS}
        return rounds.get(self.options.emission, _ROUNDS)

    def prepared(self, data: Sequences) -> Sequences:
        states = known_states(data)
        codes = pa.array(states.values, mask=states.missing)
        labels = untype_if_all_null(pa.DictionaryArray.from_arrays(codes, states.symbols))
        return replace(self.options.typed(data).anonymous(), details=pa.table({"label": labels}))

    def learner(self) -> Pass:
        return Pass(self._survey, self._begin)

    def of_sizes(self, sizes: tuple[int, ...]) -> Learner:
        return Pass(self._survey, partial(self._begin_sizes, sizes))

    def _survey(self, data: Sequences) -> Sums:
        return Sums(
            (
                count_grams(known_states(data), 1, 1),
                replace(self.options, max_iterations=0).survey(data),
            )
        )

    def _begin(self, sums: Sums) -> Learner:
        moves, survey = sums.parts
        if not survey.observed or not len(moves.symbols):
            raise InputError("there are no events with labels to fit to")
        return self._begin_size(self.options.states, moves, survey)

    def _begin_sizes(self, sizes: tuple[int, ...], sums: Sums) -> Learner:
        return together(self._begin_size(size, *sums.parts) for size in sizes)

    def _begin_size(self, size: int | None, label_counts: GramCounts, survey: Survey) -> Learner:
        if self.options.initial is not None:
            return SemiSupervisedFit(self.options, survey, label_counts).build_learner()
        label_count = whole_number("the number of labels", len(label_counts.symbols), 0, MAX_STATES)
        if size is not None and size < label_count:
            raise InputError(
                f"states must be at least the number of labels, {label_count}, but is {size}; "
                "to fit hidden states alone, read the events without their labels"
            )
        if size in (None, label_count) and _is_complete(label_counts):
            return self._count(label_counts, survey)
        options = replace(self.options, states=size or label_count)
        fit = SemiSupervisedFit(options, survey, label_counts)
        has_unnamed_states = options.states != label_count
        # Without a pseudo-count, counted emissions would rule out symbols that have no label.
        if has_unnamed_states or label_counts.events < MIN_LABEL_COUNT or not options.pseudo_count:
            return fit.build_learner()
        trials = fit.build_learner(), *self._build_fallbacks(fit)
        chosen = choose_by_held_out_labels(options.seed, trials)
        learner: Learner = then(chosen, partial(self._refit, fit))
        return learner

    def _build_fallbacks(self, fit: SemiSupervisedFit) -> tuple[Learner, Learner]:
        """Return two fits with counted emissions: with transitions by EM, and counted too."""
        counted = then(self._count(fit.label_counts, fit.survey), fit.estimate_unlabelled_symbols)
        return then(counted, fit.build_transition_learner), counted

    def _refit(self, fit: SemiSupervisedFit, choice: tuple[int, HMM]) -> Learner:
        """Finish the chosen trial on all the labels."""
        index, trial = choice
        fit = replace(fit, options=replace(fit.options, max_iterations=self._refit_iterations))
        return (fit.build_continuation(trial), *self._build_fallbacks(fit))[index]

    def _count(self, moves: GramCounts, survey: Survey) -> Learner:
        states = len(moves.symbols)
        options, prior = replace(self.options, states=states), self.options.pseudo_count
        allowed = allowed_by(options.structure, states)
        even = allowed / allowed.sum(axis=1, keepdims=True)
        absorptions = np.diag(moves.absorptions) if _is_complete(moves) else 0.0
        model = HMM(
            reestimated(np.full(states, 1 / states), moves.initial, prior),
            reestimated(even, moves.bigrams.toarray() + absorptions, prior),
            _alike(options, survey),
            columns=survey.columns,
            state_names=moves.symbols,
        )
        return self._round(model, self._rounds)

    def _round(self, model: HMM, left: int) -> Learner:
        if not left:
            return Done(model)
        return Pass(partial(_statistics, model), partial(self._update, model, left))

    def _update(self, model: HMM, left: int, statistics: Any) -> Learner:
        emission = model.emission.updated(statistics, self.options.pseudo_count)
        if isinstance(emission, Categorical):
            emission = OpenCategorical(emission.probabilities, emission.vocabulary, statistics)
        return self._round(replace(model, emission=emission), left - 1)


def _is_complete(label_counts: GramCounts) -> bool:
    """Tell whether every event has a label."""
    return not (label_counts.windows == UNKNOWN).any()


def _alike(options: HMMOptions, survey: Any) -> Emission:
    """Return an emission in which every state starts from the data as a whole."""
    pooled = replace(options, states=1, structure="full").guesses(survey, 1)[0].emission
    return pooled.reordered(np.zeros(options.states or 1, np.int64))


def _statistics(model: HMM, data: Sequences) -> Any:
    return sum_over_label_weights(
        lambda weights: weights.compute_statistics(weights.labelled), model, model.state_names, data
    )
