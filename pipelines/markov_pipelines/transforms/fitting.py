"""`Sequences` batches to sums, and to fitted models."""

import sys
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

import markov_engine as me
from markov_engine.chain.fit import chain_task
from markov_engine.chain.model import ChainOptions
from markov_engine.classify.fit import ClassifierOptions
from markov_engine.detect import fit as detecting
from markov_engine.detect.fit import DetectorOptions
from markov_engine.detect.sample import Sample
from markov_engine.hmm.fit import hmm_task
from markov_engine.io.storage import PathLike, absolute
from markov_engine.learn.passes import Learner, Pass, Task, stepped
from markov_engine.sums import total
from markov_pipelines.transforms.models import ModelSource, model_argument, of_kind
from markov_pipelines.transforms.summing import KEYED, AddInBundle, ShardedSumOf, SumOf

MAX_UNROLLED = 512
LARGE_COUNTS = 1 << 18  # windows
_SHARDS = 64


class CountGrams(beam.PTransform):
    """Gives one `GramCounts`, enough for a chain of this order.

    Large counts are added up by key, in shards, so that only the whole result is ever in one place.
    """

    def __init__(self, order: int = 1) -> None:
        super().__init__()
        self._order = ChainOptions(order).order

    def expand(self, sequences: beam.PCollection) -> beam.PCollection:
        return sequences | ShardedSumOf(me.count_grams, _shards, self._order, 1)


class FitChain(beam.PTransform):
    """Gives one `MarkovChain`. The options are those of `markov_engine.fit_chain`."""

    def __init__(
        self,
        order: Any = ChainOptions.order,
        smoothing: str = ChainOptions.smoothing,
        end: bool = False,
    ) -> None:
        super().__init__()
        self._task = chain_task(order, smoothing=smoothing, end=end)

    def expand(self, sequences: beam.PCollection) -> beam.PCollection:
        if not isinstance(self._task, ChainOptions):
            return sequences | Learn(self._task)
        counts = sequences | CountGrams(self._task.order)
        return counts | "Estimate" >> beam.Map(self._task.chain).with_output_types(Any)


class ExpectationStep(beam.PTransform):
    """Gives one `ExpectedCounts`, under an HMM, its path or its PCollection."""

    def __init__(self, model: ModelSource) -> None:
        super().__init__()
        self._model = model_argument(model, me.HMM)

    def expand(self, sequences: beam.PCollection) -> beam.PCollection:
        return sequences | SumOf(_expected_counts, self._model)


class Learn(beam.PTransform):
    """Gives a task's result.

    A graph has no loops, so it holds every pass that may be needed; those after the end do no sums.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._task = task
        if task.most_passes > MAX_UNROLLED:
            raise me.InputError(
                f"one graph holds up to {MAX_UNROLLED} passes, not {task.most_passes:,}; "
                "lower max_iterations"
            )

    def expand(self, sequences: beam.PCollection) -> beam.PCollection:
        # Runners walk the graph by recursion, some frames for each step.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 30 * self._task.most_passes))
        batches, first = (
            sequences | "Prepare" >> beam.Map(_prepared, self._task),
            self._task.learner(),
        )
        begin = beam.Map(_begin, first).with_output_types(KEYED)
        state = batches | "Survey" >> SumOf(_sums, (0, first)) | "Begin" >> begin
        # A pass takes as few steps as it can, and one side input, to keep the graph small.
        for number in range(1, self._task.most_passes):
            if number == getattr(self._task, "likely_pass_count", None):
                batches |= "Release" >> beam.Map(_release_if_done, beam.pvalue.AsSingleton(state))
            summed = beam.ParDo(AddInBundle(_answer), beam.pvalue.AsSingleton(state))
            state = (
                batches
                | f"Sum{number}" >> summed.with_output_types(KEYED)
                | f"Group{number}" >> beam.GroupByKey()
                | f"Step{number}" >> beam.ParDo(_Step()).with_output_types(KEYED)
            )
        return state | "Finish" >> beam.Map(_result)


class FitHMM(Learn):
    """Gives one `HMM`. The options are those of `markov_engine.fit_hmm`.

    labelled: whether the events' labels are their states. By default they are, if there are any;
        with True, `states` may be left out.
    """

    def __init__(self, states: Any = None, labelled: bool | None = None, **options: Any) -> None:
        super().__init__(hmm_task(states, labelled, **options))


class FitClassifier(Learn):
    """Gives one `Classifier`. The options are those of `markov_engine.fit_classifier`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(ClassifierOptions(**options))


class FitDetector(beam.PTransform):
    """Gives one `Detector`. The options are those of `markov_engine.fit_detector`."""

    def __init__(
        self, false_alarm_rate: float = DetectorOptions.false_alarm_rate, keep_all: bool = False
    ) -> None:
        super().__init__()
        self._options = DetectorOptions(false_alarm_rate, keep_all)

    def expand(self, sequences: beam.PCollection) -> beam.PCollection:
        sample = sequences | "Sample" >> SumOf(Sample.of)
        sieve = beam.pvalue.AsSingleton(sample | "Screen" >> beam.Map(_sieve, self._options))
        rest = beam.pvalue.AsSingleton(sequences | "Count" >> SumOf(_sift_rest, sieve))
        return sample | "Calibrate" >> beam.Map(_detector, self._options, sieve, rest)


class WriteModel(beam.PTransform):
    """Saves the one model in a PCollection, and gives its path."""

    def __init__(self, path: PathLike) -> None:
        super().__init__()
        self._path = absolute(path)

    def expand(self, model: beam.PCollection) -> beam.PCollection:
        return model | beam.Map(_save, self._path)


# Beam picks coders from annotations, and would encode the engine's dataclasses field by field.
def _shards(counts: Any) -> Any:
    return list(counts.shards(_SHARDS)) if len(counts.counts) > LARGE_COUNTS else None


def _expected_counts(batch: Any, model: Any) -> Any:
    return of_kind(model, me.HMM).expected_counts(batch, threads=1)


def _prepared(batch: Any, task: Any) -> Any:
    return task.prepared(batch)


def _sums(batch: Any, state: Any) -> Any:
    return state[1].sums(batch) if isinstance(state[1], Pass) else 0


def _release_if_done(batch: Any, state: Any) -> Any:
    """Return None in place of a batch that no later pass needs, so that none has to read it."""
    return batch if isinstance(state[1], Pass) else None


def _begin(sums: Any, learner: Any) -> Any:
    return 0, stepped(learner, sums)


@dataclass(frozen=True)
class _Answer:
    """Sums, with the learner that asked for them."""

    learner: Learner
    sums: Any

    def __add__(self, other: _Answer) -> _Answer:
        return _Answer(self.learner, self.sums + other.sums)


def _answer(batch: Any, state: Any) -> Any:
    return _Answer(state[1], _sums(batch, state))


class _Step(beam.DoFn):
    def process(self, group: Any) -> Any:
        answer = total(group[1])
        learner, sums = answer.learner, answer.sums
        return [(0, stepped(learner, sums) if isinstance(learner, Pass) else learner)]


def _result(state: Any) -> Any:
    return state[1].result


def _sieve(sample: Any, options: Any) -> Any:
    return detecting.Sieve.of(sample, options)


def _sift_rest(batch: Any, sieve: Any) -> Any:
    return sieve.sift_rest(batch)


def _detector(sample: Any, options: Any, sieve: Any, rest: Any) -> Any:
    return detecting.finish(options, sample, sieve, rest)


def _save(model: Any, path: str) -> str:
    of_kind(model, me.Model).save(path)
    return path
