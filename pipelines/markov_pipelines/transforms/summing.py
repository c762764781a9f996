"""Mapping batches to values with `+`, and adding those up."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from markov_engine.sums import Accumulator

KEYED = tuple[int, Any]


class AddFn(beam.CombineFn):
    """Adds any values with `+`: n-gram counts, expected counts. The sum of nothing is None."""

    def create_accumulator(self) -> Accumulator[Any]:
        return Accumulator()

    def add_input(self, accumulator: Accumulator[Any], value: Any) -> Accumulator[Any]:
        if value is not None:
            accumulator.add(value)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[Accumulator[Any]]) -> Accumulator[Any]:
        merged = self.create_accumulator()
        for accumulator in accumulators:
            self.add_input(merged, accumulator.total())
        return merged

    def compact(self, accumulator: Accumulator[Any]) -> Accumulator[Any]:
        return self.merge_accumulators([accumulator])

    def extract_output(self, accumulator: Accumulator[Any]) -> Any:
        return accumulator.total()


class AddInBundle(beam.DoFn):
    """Not every runner combines before the shuffle, so each bundle sends on a single sum."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def start_bundle(self) -> None:
        self._sum: Accumulator[Any] = Accumulator()

    def process(self, element: Any, *arguments: Any) -> None:
        self._sum.add(self._function(element, *arguments))

    def finish_bundle(self) -> Iterator[Any]:
        if (total := self._sum.total()) is not None:
            yield GlobalWindows.windowed_value((0, total))


class KeyedSumOf(beam.PTransform):
    """Gives (0, the sum of `function(element, *arguments)`), unless there are no elements.

    It has fewer steps than `SumOf`, which matters in a pipeline that runs hundreds of times.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        super().__init__()
        self._function, self._arguments = function, arguments

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        _check_window(self, elements)
        return self._combine(
            elements
            | beam.ParDo(AddInBundle(self._function), *self._arguments).with_output_types(KEYED)
        )

    def _combine(self, partial_sums: beam.PCollection) -> beam.PCollection:
        return partial_sums | beam.CombinePerKey(AddFn())


class SumOf(KeyedSumOf):
    """Gives one element: the sum of `function(element, *arguments)`, or None if there are none."""

    def _combine(self, partial_sums: beam.PCollection) -> beam.PCollection:
        return _total(partial_sums)


class _AddOrShard(AddInBundle):
    def __init__(self, function: Callable[..., Any], shards: Callable[[Any], Any]) -> None:
        super().__init__(function)
        self._shards = shards

    def process(self, element: Any, *arguments: Any) -> Any:
        value = self._function(element, *arguments)
        if (parts := self._shards(value)) is None:
            self._sum.add(value)
        return [(1 + number, part) for number, part in parts or ()]


class ShardedSumOf(beam.PTransform):
    """Does what `SumOf` does. `shards` gives a large value's numbered parts, and else None."""

    def __init__(
        self, function: Callable[..., Any], shards: Callable[[Any], Any], *arguments: Any
    ) -> None:
        super().__init__()
        self._work, self._arguments = _AddOrShard(function, shards), arguments

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        _check_window(self, elements)
        parts = elements | beam.ParDo(self._work, *self._arguments).with_output_types(
            tuple[int, Any]
        )
        return _total(parts | "AddShards" >> beam.CombinePerKey(AddFn()) | beam.Map(_one_key))


def _one_key(pair: Any) -> tuple[int, Any]:
    return 0, pair[1]


def _total(keyed: beam.PCollection) -> beam.PCollection:
    """`CombineGlobally` would give the sum of nothing through a side input, which fails on Dask."""
    nothing = keyed.pipeline | beam.Create([(0, None)]).with_output_types(KEYED)
    return (keyed, nothing) | beam.Flatten() | beam.CombinePerKey(AddFn()) | beam.Values()


def _check_window(transform: beam.PTransform, elements: beam.PCollection) -> None:
    if not elements.windowing.is_default():
        raise ValueError(f"{transform.label} adds up a whole input, so it needs the global window")
