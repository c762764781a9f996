"""Fitting on Beam."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import apache_beam as beam

import markov_engine as me
from markov_engine.chain.model import ChainOptions
from markov_engine.detect.fit import DetectorOptions
from markov_engine.io.storage import remove
from markov_engine.learn.journal import Journal
from markov_engine.learn.passes import Pass, Progress, Task, in_memory, learn
from markov_pipelines.jobs.detecting import fit_detector
from markov_pipelines.jobs.reading import Deal, reading
from markov_pipelines.jobs.running import Execution
from markov_pipelines.jobs.scratch import Scratch, fetch
from markov_pipelines.transforms import FitChain, ReadSequences
from markov_pipelines.transforms.fitting import Learn
from markov_pipelines.transforms.summing import KeyedSumOf, SumOf

# Starting a pipeline costs about a tenth of a second. Below this much work a pass, counted as
# events times its cost, and worth about that long on one core, the driver does the passes.
PIPELINE_WORTHY_WORK = 6e8


@dataclass(frozen=True, order=True)
class _Part:
    place: tuple[int, ...]
    name: str
    events: int  # once equal sequences are folded; for numbers, times their dimensions


@dataclass(frozen=True)
class Encoded:
    """The input, read and grouped once and stored in parts."""

    parts: tuple[_Part, ...]
    events: int
    sums: Any  # of the first pass

    def __add__(self, other: Encoded) -> Encoded:
        return Encoded(self.parts + other.parts, self.events + other.events, self.sums + other.sums)


def fit_model(
    read: ReadSequences,
    task: Task | ChainOptions | DetectorOptions,
    execution: Execution,
    progress: Callable[[Progress], None] | None = None,
    journal: Journal | None = None,
) -> Any:
    """Encode the input in one pipeline, then run one pipeline a pass over the parts."""
    if isinstance(task, DetectorOptions):
        return fit_detector(read, task, execution)
    with execution.scratch() as scratch:
        source = reading(read, execution, scratch)
        if isinstance(task, ChainOptions):
            return execution.compute(scratch, lambda begin: begin | source | FitChain(**vars(task)))
        if execution.starts_slowly:
            return execution.compute(scratch, lambda begin: begin | source | Learn(task))
        encoded = execution.compute(
            scratch, lambda begin: begin | source | "Encode" >> SumOf(_encode, task, scratch)
        )
        first = task.learner()
        later = _host(execution, scratch, sorted(encoded.parts if encoded else ()))

        def host(learner: Pass) -> Any:
            compute = (
                partial(later, learner)
                if learner is not first
                else lambda: encoded and encoded.sums
            )
            return journal.total(learner.sums, compute) if journal and encoded else compute()

        return learn(first, host, encoded.events if encoded else 0, progress)


def _encode(batch: me.Sequences, task: Any, scratch: Scratch) -> Encoded:
    prepared = task.prepared(batch)
    part = _Part(batch.place, scratch.put(prepared), prepared.values.size)
    return Encoded((part,), len(batch.values), task.learner().sums(prepared))


def _host(execution: Execution, scratch: Scratch, parts: Sequence[_Part]) -> Callable[[Pass], Any]:
    """Return a function that makes one pass: on the driver, or by running one pipeline again."""
    function_file, sizes = scratch.new_name(), [part.events for part in parts]

    def build(begin: beam.Pipeline) -> beam.PCollection:
        names = begin | Deal([part.name for part in parts], sizes, execution)
        return names | "Sum" >> KeyedSumOf(_sum_part, function_file)

    pipeline = cache(lambda: execution.repeatable(scratch, build))
    data = cache(lambda: me.Sequences.concatenate([fetch(part.name) for part in sorted(parts)]))

    def one_pass(learner: Pass) -> Any:
        if sum(sizes) * learner.cost < PIPELINE_WORTHY_WORK:
            return in_memory(data(), execution.local_workers, learner)
        scratch.put(name := scratch.put(learner.sums), function_file)
        found = pipeline()()[1]
        remove(name)
        return found

    return one_pass


def _sum_part(name: str, reference: str) -> Any:
    return _function_in(fetch(reference))(fetch(name))


# A model prepares tables when it is first used, so a worker keeps it for the whole pass.
_function_in = lru_cache(maxsize=1)(fetch)
