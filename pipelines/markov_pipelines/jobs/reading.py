"""Reading, as suits the runner. Only Dataflow's shuffle outgrows memory."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from markov_engine.io.grouping import assemble
from markov_engine.io.spill import Spill
from markov_pipelines.jobs.running import Execution
from markov_pipelines.jobs.scratch import Scratch, fetch
from markov_pipelines.transforms import ReadSequences
from markov_pipelines.transforms.summing import SumOf


class Deal(beam.PTransform):
    """Gives items, so that every worker has about as much to do."""

    def __init__(self, items: Sequence[Any], sizes: Sequence[float], execution: Execution) -> None:
        super().__init__()
        self._local = execution.local_workers is not None
        count = min(execution.local_workers or len(items), len(items))
        shares: list[tuple[float, list[int]]] = [(0, []) for _ in range(count)]
        for at in sorted(range(len(items)), key=lambda at: -sizes[at]):
            size, own = shares[0]
            own.append(at)
            heapq.heapreplace(shares, (size + sizes[at] + 1e-9, own))
        self._shares = [[items[at] for at in sorted(own)] for _, own in shares]

    def expand(self, begin: Any) -> beam.PCollection:
        if not self._local:
            return begin | beam.Create(self._shares).with_output_types(Any) | beam.FlatMap(_each)
        # The local runner shares out keys. Each step costs it milliseconds, so there are no more.
        keyed = beam.Create(list(enumerate(self._shares)), reshuffle=False).with_output_types(
            tuple[int, Any]
        )
        return begin | keyed | beam.GroupByKey() | beam.FlatMap(_grouped)


def _each(share: Any) -> Any:
    return share


def _grouped(group: Any) -> Iterator[Any]:
    for share in group[1]:
        yield from share


def pieces(read: ReadSequences, execution: Execution) -> beam.PTransform:
    if execution.starts_slowly:
        return beam.ptransform_fn(read.pieces)()
    return Deal(read.plan.pieces, [each.size for each in read.plan.pieces], execution)


def reading(read: ReadSequences, execution: Execution, scratch: Scratch) -> beam.PTransform:
    """Return a transform that gives the input's sequences, and may be used more than once.

    Event rows are first split into buckets in `scratch`, by a pipeline that runs now.
    """
    layout = read.plan.layout
    if execution.starts_slowly or read.lacks_templates or execution.dry_run:
        return read
    if layout.a_row_a_sequence:
        return pieces(read, execution) | "Read" >> beam.FlatMap(layout.sequences).with_output_types(
            Any
        )
    split = SumOf(_spill, layout, scratch.folder)
    spill: Spill = execution.compute(scratch, lambda begin: begin | pieces(read, execution) | split)
    spill.summary.extent.check_usable()
    sizes = spill.sizes.tolist()
    assembled = beam.FlatMap(_assemble, scratch.put(spill), layout.columns).with_output_types(Any)
    return Deal(range(len(sizes)), sizes, execution) | "Assemble" >> assembled


def _spill(piece: Any, layout: Any, folder: str) -> Any:
    return Spill.of(layout.stretches(piece), layout.buckets, folder)


def _assemble(bucket: Any, index: str, columns: Any) -> list[Any]:
    return assemble(bucket, fetch(index).bucket(bucket), columns)
