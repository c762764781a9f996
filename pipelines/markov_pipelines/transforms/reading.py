"""Files and rows to batches of `Sequences`."""

import os
import time as clock
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from datetime import timedelta
from typing import Any

import apache_beam as beam
import pyarrow as pa

from markov_engine import Columns, InputError, Sequences
from markov_engine.columns import is_list
from markov_engine.errors import naming, whole_number
from markov_engine.io.grouping import Fragment, assemble, split_with_summary
from markov_engine.io.input_summary import summarize_table_rows
from markov_engine.io.pinning import PinnedListing
from markov_engine.io.plan import Piece, Plan, plan_reading, survey_logs
from markov_engine.io.rows import event_rows, sequence_rows
from markov_engine.io.storage import PathLike, absolute
from markov_engine.logs.templates import Templates
from markov_pipelines.transforms.elements import row_count, to_arrow
from markov_pipelines.transforms.summing import KEYED, SumOf

_MOST_SEGMENTS_IN_GRAPH = 500
_BATCH_ROWS = 1 << 16


class ReadSequences(beam.PTransform):
    """Reads files, folders, globs or URLs as `Sequences` batches, as `markov_engine.read` does.

    The files are listed, pinned and checked when the transform is made. `defaults` are a
    model's `columns`, which stand in for those not given. Logs are read with that model's
    templates, or else twice: first to learn their own.
    """

    def __init__(
        self,
        inputs: PathLike | Sequence[PathLike],
        *,
        events: str | Sequence[str] | None = None,
        key: str | Sequence[str] | None = None,
        time: str | None = None,
        gap: str | float | timedelta | None = None,
        weight: str | None = None,
        one_sequence: bool = False,
        key_pattern: str | None = None,
        window: str | float | timedelta | None = None,
        message: str | None = None,
        time_format: str | None = None,
        label: str | None = None,
        split: str | None = None,
        numbers: bool | None = None,
        where: str | Sequence[str] | None = None,
        encoding: str | None = None,
        defaults: Columns | None = None,
    ) -> None:
        super().__init__()
        paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
        logs = key_pattern, window, message, time_format
        columns = Columns(events, key, time, weight, gap, one_sequence, *logs, label)  # type: ignore[arg-type]
        columns = replace(columns, split=split, numbers=numbers, where=where, encoding=encoding)
        self.plan: Plan = plan_reading(paths, columns, defaults)
        self._plan_arguments = [absolute(path) for path in paths], columns, defaults

    @property
    def lacks_templates(self) -> bool:
        return self.plan.of_logs and self.plan.layout.columns.templates is None

    def with_templates(self, templates: Templates) -> ReadSequences:
        frozen, layout = copy(self), self.plan.layout
        layout = replace(layout, columns=replace(layout.columns, templates=templates))
        frozen.plan = replace(self.plan, layout=layout)
        return frozen

    def pieces(self, begin: Any) -> beam.PCollection:
        """Add the steps that give the plan's pieces."""
        if (
            sum(len(each.segments + each.logs) for each in self.plan.pieces)
            <= _MOST_SEGMENTS_IN_GRAPH
        ):
            return begin | beam.Create(self.plan.pieces).with_output_types(Any)
        paths, columns, defaults = self._plan_arguments
        listing = PinnedListing.from_files(self.plan.files)
        listed = (
            begin | beam.Create([paths]) | beam.FlatMap(_list_pieces, columns, defaults, listing)
        )
        return listed | beam.Reshuffle()

    def expand(self, begin: Any) -> beam.PCollection:
        layout, pieces = self.plan.layout, self.pieces(begin)
        if layout.a_row_a_sequence:
            return pieces | "Read" >> beam.FlatMap(layout.sequences).with_output_types(Any)
        read = beam.FlatMap(layout.fragments).with_output_types(KEYED)
        sequences = pieces | "Read" >> read | _Assemble(layout.columns)
        if not self.lacks_templates:
            return sequences
        templates = (
            pieces
            | "Survey" >> SumOf(survey_logs)
            | "Cluster" >> beam.Map(_templates, layout.columns)
        )
        return sequences | beam.Map(_in_templates, beam.pvalue.AsSingleton(templates))


class ToSequences(beam.PTransform):
    """Turns dicts, Rows, named tuples, or Arrow batches or tables into `Sequences` batches.

    With `time`, each row is an event, and rows are shuffled into `buckets` by `key`; a bucket must
    fit in a worker's memory. Without it, each row holds a list of events. A PCollection has no
    order, so give distinct times where order matters, and a `key` to know sequences by.
    """

    def __init__(
        self,
        *,
        events: str | Sequence[str] | None = None,
        key: str | Sequence[str] | None = None,
        time: str | None = None,
        gap: str | float | timedelta | None = None,
        weight: str | None = None,
        one_sequence: bool = False,
        buckets: int = 64,
        label: str | None = None,
        split: str | None = None,
        numbers: bool | None = None,
        time_format: str | None = None,
    ) -> None:
        super().__init__()
        self._columns = Columns(events, key, time, weight, gap, one_sequence)  # type: ignore[arg-type]
        self._columns = replace(
            self._columns, label=label, split=split, numbers=numbers, time_format=time_format
        )
        self._buckets = whole_number("buckets", buckets, 1)
        if time is None and gap is not None:
            raise InputError("gap cuts sessions by time; name the time column")
        if time is not None and events is None:
            raise InputError("with a row an event, name the column of events")

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        wanted = list(self._columns.names.values()) if self._columns.events else None
        batches = (
            rows
            | beam.BatchElements(_BATCH_ROWS, _BATCH_ROWS, element_size_fn=row_count)
            | "ToArrow" >> beam.FlatMap(to_arrow, wanted).with_output_types(Any)
        )
        if self._columns.time is None:
            return batches | beam.Map(_list_rows, self._columns).with_output_types(Any)
        split_up = beam.FlatMap(_event_fragments, self._columns, self._buckets)
        return batches | split_up.with_output_types(KEYED) | _Assemble(self._columns)


class _Assemble(beam.PTransform):
    def __init__(self, columns: Columns) -> None:
        super().__init__()
        self._columns = columns

    def expand(self, fragments: beam.PCollection) -> beam.PCollection:
        buckets = fragments | beam.GroupByKey()
        return buckets | beam.FlatMap(_assemble, self._columns).with_output_types(Any)


def _assemble(bucket: Any, columns: Columns) -> list[Any]:
    return assemble(bucket[0], bucket[1], columns)


def _templates(survey: Any, columns: Columns) -> Any:
    return survey.parts[0].templates(keys_span_sessions=columns.keys_span_sessions)


def _in_templates(batch: Any, templates: Any) -> Any:
    return batch.in_templates(templates)


def _list_pieces(paths: Any, columns: Columns, defaults: Any, listing: Any) -> Iterable[Piece]:
    return plan_reading(paths, columns, defaults, listing).pieces


def _list_rows(rows: pa.RecordBatch, columns: Columns) -> Sequences:
    with naming("ToSequences"):
        for at, field in enumerate(rows.schema):
            # A batch whose lists all happen to be null doesn't show that they are lists.
            could_be_events = field.name == columns.events or (
                columns.events is None
                and field.name not in columns.names.values()
                and not any(is_list(each.type) for each in rows.schema)
            )
            if could_be_events and pa.types.is_null(field.type):
                rows = rows.set_column(at, field.name, pa.nulls(len(rows), pa.list_(pa.null())))
        columns = columns.resolved(rows.schema)
        if not columns.a_row_a_sequence(rows.schema):
            raise InputError(
                "a PCollection has no order, so rows that are events need a time column"
            )
        return sequence_rows(rows, columns, None)


def _event_fragments(rows: pa.RecordBatch, columns: Columns, buckets: int) -> Iterator[Any]:
    with naming("ToSequences"):
        columns = columns.resolved(rows.schema)
        events = event_rows(rows, columns, None)
    summary = summarize_table_rows(events, rows, columns)
    # No one has seen all the batches, so a key may be 7 in one and "7" in another.
    yield from split_with_summary(
        Fragment((clock.time_ns(),), events), summary, buckets, as_text=True
    )
