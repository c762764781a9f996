"""What every model can do: score sequences, draw them, and be saved."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, Mask, Vector, end_to_end, offsets_of
from markov_engine.columns import Columns
from markov_engine.coverage import MIN_CHECKED_EVENTS, Coverage, validate_coverage
from markov_engine.errors import whole_number
from markov_engine.io.model_file import Fields, write_fields
from markov_engine.io.read import as_sequences
from markov_engine.matching import SpellingMatcher
from markov_engine.readings import to_column
from markov_engine.sequences import BATCH_EVENTS, Sequences
from markov_engine.short_lists import ShortLists
from markov_engine.symbols import Symbol, positions

MAX_SAMPLE_LENGTH = 100_000_000


class Model(ABC):
    """An immutable distribution over sequences."""

    kind: ClassVar[str]
    columns: Columns | None  # those it was fitted with, which commands then default to

    @property
    @abstractmethod
    def vocabulary(self) -> pa.Array:
        """The symbols that it knows, as an Arrow array."""

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The symbols that it knows, in the order of its matrices. Fitting sorts them."""
        return tuple(self.vocabulary.to_pylist())

    @abstractmethod
    def _score_batch(self, data: Sequences) -> Vector: ...

    @abstractmethod
    def to_fields(self) -> Fields:
        """Return all that the model is, as JSON values and arrays."""

    @classmethod
    @abstractmethod
    def from_fields(cls, fields: Fields, columns: Columns | None) -> Self:
        """Return the model that `to_fields` gave these fields, checking every one."""

    @abstractmethod
    def draw(
        self, count: int, length: int, prefix: Sequences, random: np.random.Generator
    ) -> Sequences:
        """Return what follows one prefix, `count` times. `sample` is the checked form."""

    @property
    def dimensions(self) -> int:
        """How many numbers an event is; 0 for symbols."""
        return 0

    @property
    def any_event(self) -> pa.Array:
        """A column that holds one event of the kind that it takes."""
        return to_column(np.zeros((1, self.dimensions))) if self.dimensions else self.vocabulary[:1]

    @property
    def stops(self) -> bool:
        """Whether it has a say in how long a sequence is."""
        return False

    @property
    def _batch_events(self) -> int:
        return 2 * BATCH_EVENTS

    @cached_property
    def reading(self) -> Columns:
        """How to read data for this model: as its own was read, without weights or labels."""
        return replace(
            self.columns or Columns(),
            weight=None,
            label=None,
            where=(),
            encoding=None,
            numbers=bool(self.dimensions),
        )

    @cached_property
    def _short_lists(self) -> ShortLists:
        return ShortLists(self.vocabulary, self.dimensions)

    @cached_property
    def _spelling_matcher(self) -> SpellingMatcher:
        return SpellingMatcher(self.vocabulary)

    @property
    def flags_novel_events(self) -> bool:
        """Whether novel events are findings, so that an input may consist of them."""
        return False

    def own(self, data: Any, *, allow_novel: bool | None = None) -> Sequences:
        """Return lists, a table or `Sequences` as this model's kind of events, or templates.

        Raises `InputError` for a whole input that is all null or, unless `allow_novel`, nearly all
        novel. That defaults to `flags_novel_events`.
        """
        is_whole_input = not isinstance(data, Sequences) or data.is_whole_input
        data = self._convert_input(data)
        if not is_whole_input or len(data.values) < MIN_CHECKED_EVENTS:
            return data
        validate_coverage(self.measure_coverage(data, allow_novel=allow_novel))
        return data.mark_whole_input(False)  # Methods call one another, and once is enough.

    def _convert_input(self, data: Any) -> Sequences:
        if type(data) is list and (few := self._short_lists.coded(data)):
            return few
        if not isinstance(data, Sequences):
            data = as_sequences(data, self.reading, number_rows=True)
        if self.columns and self.columns.templates:
            if data.detail("masked") is None:
                return data.rename_symbols(self.columns.templates.find_rare_symbols(data.symbols))
            return data.in_templates(self.columns.templates)
        if self.dimensions:
            return data.as_numbers(self.dimensions)
        return self._spelling_matcher.respell(self._short_lists.recoded(data.as_symbols()))

    def measure_coverage(self, data: Sequences, *, allow_novel: bool | None = None) -> Coverage:
        """Count the null and, unless `allow_novel`, the novel events of data from `own`."""
        coverage = Coverage(len(data.values), int(np.count_nonzero(data.missing)))
        allow_novel = self.flags_novel_events if allow_novel is None else allow_novel
        if allow_novel or data.dimensions or data.symbols is self.vocabulary:
            return coverage
        is_novel_code = positions(data.symbols, self.vocabulary, -1) < 0
        if not is_novel_code.any() or not (is_novel := is_novel_code[data.values]).any():
            return coverage
        example = data.symbols[data.values[is_novel.argmax()]].as_py()
        return replace(
            coverage, novel_count=int(np.count_nonzero(is_novel)), novel_example=str(example)
        )

    def _batches[Result](
        self, function: Callable[[Sequences], Result], data: Any, threads: int | None
    ) -> Iterator[Result]:
        return self.own(data, allow_novel=False).map_batches(function, threads, self._batch_events)

    def novel(self, data: Sequences) -> Mask:
        """Return (events,) whether each is a symbol that training never saw."""
        if self.dimensions:
            return np.zeros(len(data.values), bool)
        return data.codes_in(self.vocabulary) > len(self.vocabulary)

    def score(self, data: Any, threads: int | None = None) -> Vector:
        """Return each sequence's log-likelihood, in natural logs and whatever its weight: (N,)."""
        return end_to_end(list(self._batches(self._score_batch, data, threads)))

    def score_table(self, data: Any, threads: int | None = None) -> pa.Table:
        """Return key, length, log_likelihood, surprisal_per_event and novel_events."""
        data = self.own(data, allow_novel=False)
        novel = data.count(self.novel(data))
        return data.table(**score_columns(data.lengths, self.score(data, threads), novel))

    def sample(
        self, count: int = 1, length: int | None = None, seed: int = 0, prefix: Any = ()
    ) -> Sequences:
        """Draw `count` sequences of `length` events; by default 100.

        A model with END may stop sooner, and its default is 10,000. prefix: the events that all
        the sequences follow; they aren't repeated in the result.
        """
        batches = list(self.samples(count, length, seed, prefix))
        return Sequences.concatenate(batches).mark_whole_input()

    def samples(
        self, count: int, length: int | None, seed: int, prefix: Any
    ) -> Iterator[Sequences]:
        """Yield what `sample` returns, in batches."""
        length = (10_000 if self.stops else 100) if length is None else length
        stride = -(
            -4 * BATCH_EVENTS // max(whole_number("length", length, 0, MAX_SAMPLE_LENGTH), 1)
        )
        random = np.random.default_rng(whole_number("seed", seed, 0))
        prefix = self.own(Sequences.from_lists([prefix]))
        for first in range(0, whole_number("count", count, 1), stride):
            batch = self.draw(min(stride, count - first), length, prefix, random)
            yield replace(batch, keys=pa.array(first + np.arange(len(batch))))

    def _drawn(self, values: Any, lengths: Indices) -> Sequences:
        keys, weights = pa.nulls(len(lengths)), np.ones(len(lengths))
        return Sequences(values, offsets_of(lengths), self.vocabulary, keys, weights)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the model's contents, which saving and loading keep."""
        digest = hashlib.sha256(self.kind.encode())
        for name, value in sorted(self._to_stored_form()[1].items()):
            is_array = isinstance(value, np.ndarray)
            digest.update(
                name.encode() + (value.tobytes() if is_array else json.dumps(value).encode())
            )
        return digest.hexdigest()

    def _repr_html_(self) -> str:
        from markov_engine.report.notebook import notebook_html  # which imports every model

        return notebook_html(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file. A file already there is replaced whole, or not at all."""
        write_fields(path, self.kind, *self._to_stored_form())

    def _to_stored_form(self) -> tuple[Columns | None, Fields]:
        """Return the columns and fields of the model file, which has no text of a rare template."""
        fields = self.to_fields()
        if self.columns is None or (templates := self.columns.templates) is None:
            return self.columns, fields
        for name in fields:
            if name.rpartition(".")[2] == "symbols":
                fields[name] = [templates.placeholders.get(text, text) for text in fields[name]]
        return replace(self.columns, templates=templates.redact()), fields


def score_columns(lengths: Indices, log_likelihoods: Vector, novel: Indices) -> dict[str, Any]:
    """Return the columns of a row of scores, in a batch job or a stream."""
    return {
        "length": lengths,
        "log_likelihood": log_likelihoods,
        "surprisal_per_event": 0.0 - log_likelihoods / np.maximum(lengths, 1),
        "novel_events": novel,
    }
