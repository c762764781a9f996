"""`fit_hmm`, and the task that its options make."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from markov_engine.errors import InputError
from markov_engine.hmm import training
from markov_engine.hmm.clamping import has_supplied_states
from markov_engine.hmm.labelled import Counting
from markov_engine.hmm.model import HMM, MAX_STATES
from markov_engine.hmm.options import HMMOptions, Survey
from markov_engine.io.read import as_sequences
from markov_engine.learn.passes import Learner, Pass, Progress, Task, fit, together
from markov_engine.learn.selection import Selection, sizes_of
from markov_engine.sequences import Sequences


@dataclass(frozen=True)
class Unlabelled:
    """The task of fitting one size of HMM whose states are hidden."""

    uses_event_labels: ClassVar[bool] = False
    options: HMMOptions

    def __post_init__(self) -> None:
        if self.options.states is None and self.options.initial is None:
            raise InputError("give the number of hidden states, an initial model, or labels")

    @property
    def most_passes(self) -> int:
        return 1 + self.options.max_iterations

    def prepared(self, data: Sequences) -> Sequences:
        return self.options.typed(data).folded().anonymous()

    def learner(self) -> Pass:
        return Pass(
            self.options.build_survey_function(), partial(training.from_survey, self.options)
        )

    def of_sizes(self, sizes: tuple[int, ...]) -> Learner:
        return Pass(self.options.build_survey_function(), partial(self._begin_each, sizes))

    def _begin_each(self, sizes: tuple[int, ...], survey: Survey) -> Learner:
        each = (replace(self.options, states=size) for size in sizes)
        return together(training.from_survey(options, survey) for options in each)


@dataclass(frozen=True)
class LabelDetection:
    """The task that is `labelled` if the events turn out to have labels, and else `unlabelled`."""

    labelled: Task
    unlabelled: Task

    @property
    def most_passes(self) -> int:
        return 1 + max(self.labelled.most_passes, self.unlabelled.most_passes)

    def prepared(self, data: Sequences) -> Sequences:
        if has_supplied_states(data):
            return self.labelled.prepared(data)
        return self.unlabelled.prepared(data)

    def learner(self) -> Pass:
        return Pass(has_supplied_states, self._select_learner)

    def _select_learner(self, labelled_batch_count: int) -> Learner:
        return (self.labelled if labelled_batch_count else self.unlabelled).learner()


def hmm_task(states: Any = None, labelled: bool | None = False, **options: Any) -> Task:
    """Return the task for `fit_hmm`'s options, having checked them.

    labelled: whether the events' labels are their states. With None, the data decides.
    """
    if labelled is None:
        return LabelDetection(hmm_task(states, True, **options), hmm_task(states, False, **options))
    sizes = () if states is None else sizes_of("states", states, 1, MAX_STATES)
    checked = [HMMOptions(size, **options) for size in sizes] or [HMMOptions(**options)]
    task = Counting(checked[0]) if labelled else Unlabelled(checked[0])
    return Selection(task, "states", sizes, checked[0].seed) if len(sizes) > 1 else task


def fit_hmm(
    data: Any,
    states: Any = None,
    emission: str = HMMOptions.emission,
    restarts: int = HMMOptions.restarts,
    seed: int = HMMOptions.seed,
    method: str = HMMOptions.method,
    max_iterations: int = HMMOptions.max_iterations,
    tolerance: float = HMMOptions.tolerance,
    pseudo_count: float = HMMOptions.pseudo_count,
    initial: HMM | None = None,
    threads: int | None = None,
    progress: Callable[[Progress], None] | None = None,
    *,
    covariance: str = HMMOptions.covariance,
    components: int = HMMOptions.components,
    structure: Any = HMMOptions.structure,
    fixed: Any = HMMOptions.fixed,
) -> HMM:
    """Fit a hidden Markov model, and return the best of several restarts.

    states: a number, or several such as "2..12" to choose from. Events' labels are their known
        states, and null where unknown. This then defaults to the number of labels, and a larger
        one adds unnamed states.
    emission: "categorical", "gaussian", "gaussian-mixture", "poisson", or a `Family`'s name.
    method: "accelerated", plain "baum-welch", or "lbfgs".
    max_iterations: the most updates. tolerance: the gain per event below which a run has converged.
    pseudo_count: added to every count, so that what training never saw stays possible. With 0,
        covariances aren't shrunk either.
    initial: a model to start from. There is then one run, which keeps its zeros and state order.
    progress: called after each pass over the data.
    covariance: "full" or "diagonal". components: the Gaussians in each state of a mixture.
    structure: "full", "left-to-right", or a (K, K) mask of the transitions that are allowed.
    fixed: what keeps its values in `initial`: "start", "transitions", "emission", or such parts
        of it as "means".
    """
    data = as_sequences(data, initial.columns if isinstance(initial, HMM) else None)
    sized = states is not None or initial is not None or not isinstance(structure, str)
    has_labels = data.labels is not None or data.detail("label") is not None
    task = hmm_task(
        states,
        labelled=has_supplied_states(data) if sized else has_labels,
        emission=emission,
        restarts=restarts,
        seed=seed,
        method=method,
        max_iterations=max_iterations,
        tolerance=tolerance,
        pseudo_count=pseudo_count,
        initial=initial,
        covariance=covariance,
        components=components,
        structure=structure,
        fixed=fixed,
    )
    model: HMM = fit(task, data, threads, progress)
    return model
