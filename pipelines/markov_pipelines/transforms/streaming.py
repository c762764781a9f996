"""`ScoreStream`: the Beam host of `StreamScorer`, one scorer for each shard of the keys.

The scorer is a deterministic state machine, so a shard's state is a journal: a snapshot, then each
call made since. A call is appended as it is made, and the snapshot is renewed only once the calls
outweigh it. So what is written follows the events that came, not the keys that are held.
"""

import math
import time
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import asdict, replace
from threading import Lock
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.coders import BytesCoder, StrUtf8Coder, TupleCoder, VarIntCoder
from apache_beam.metrics import Metrics
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)
from apache_beam.transforms.window import GlobalWindow, GlobalWindows
from apache_beam.utils.timestamp import Timestamp

import markov_engine as me
from markov_engine.compaction import compact_batch
from markov_engine.errors import whole_number
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.ordering import Origin
from markov_engine.stream.store import table_bytes, table_from
from markov_pipelines.transforms.models import model_argument
from markov_pipelines.transforms.sharding import ELEMENT_TIME, RECORD, ShardEvents

KINDS = ("events", "sessions", "alerts", "rejected")
_SNAPSHOT, _PUSH, _ADVANCE = b"s", b"p", b"a"
_LEAST_JOURNAL_BYTES = 1 << 20
_MOST_CACHED_SHARDS = 1024
_RUNNER_ORIGIN = Origin(external_watermark=True)


class ScoreStream(beam.PTransform):
    """Scores timestamped events: dicts, Rows, JSON text, or Arrow batches.

    Gives Arrow batches as `.events`, `.sessions`, `.alerts` and `.rejected`. The options are
    `StreamScorer`'s. For a model fitted on logs, the elements are lines of text.

    An event is scored once the watermark has passed its time by the lateness. With no `time`
    column, its time is the element's timestamp.
    """

    def __init__(self, model: me.Model | str, *, shards: int = 64, **options: Any) -> None:
        super().__init__()
        if isinstance(model, beam.PCollection):
            raise me.InputError("a stream keeps one model throughout: give a model or its path")
        self._model, self._shards = model_argument(model), whole_number("shards", shards, 1)
        given = StreamOptions(**options)
        fitted = self._model.columns or me.Columns()
        if fitted.templates is None or given.events is not None:
            given = replace(given, time=given.time or fitted.time or ELEMENT_TIME)
        self._options = given.for_model(self._model)
        if not self._options.has_times:
            raise me.InputError("a PCollection has no order, so a log in one needs timestamps")
        self._templates = fitted.templates if self._options.log else None

    def expand(self, events: beam.PCollection) -> Any:
        sharded = (
            events
            | beam.WindowInto(GlobalWindows())
            | "Shard"
            >> beam.ParDo(
                ShardEvents(self._options, self._shards, self._templates)
            ).with_output_types(tuple[int, Any])
        )
        return sharded | "Score" >> beam.ParDo(
            _ScoreShard(self._model, self._options)
        ).with_outputs(*KINDS)


class _Cache:
    """This process's scorers, each under the name of the journal that it is up to date with.

    Taking one removes it, so a scorer that a failed bundle changed is never used again.
    """

    def __init__(self) -> None:
        self._lock, self._scorers = (
            Lock(),
            OrderedDict[tuple[str, int], tuple[str, me.StreamScorer]](),
        )

    def take(self, shard: tuple[str, int], version: str) -> me.StreamScorer | None:
        with self._lock:
            held_version, scorer = self._scorers.pop(shard, ("", None))
        return scorer if held_version == version else None

    def put(self, shard: tuple[str, int], version: str, scorer: me.StreamScorer) -> None:
        with self._lock:
            self._scorers[shard] = version, scorer
            while len(self._scorers) > _MOST_CACHED_SHARDS:
                self._scorers.popitem(last=False)


_CACHE = _Cache()


def _call(scorer: me.StreamScorer, entry: bytes) -> me.StreamOutput:
    if entry[:1] == _ADVANCE:
        return scorer.advance_to(int(entry[1:]))
    rows = table_from(np.frombuffer(entry[1:], np.uint8))
    records = rows[RECORD].combine_chunks() if RECORD in rows.column_names else None
    return scorer.push(
        rows if records is None else rows.drop_columns(RECORD),
        records=records,
        origin=_RUNNER_ORIGIN,
    )


class _ScoreShard(beam.DoFn):
    JOURNAL = BagStateSpec("journal", BytesCoder())
    # The journal's version, its next entry's number, and the bytes that may yet be added to it.
    HEAD = ReadModifyWriteStateSpec(
        "head", TupleCoder([StrUtf8Coder(), VarIntCoder(), VarIntCoder()])
    )
    DUE = TimerSpec("due", TimeDomain.WATERMARK)
    END = TimerSpec("end", TimeDomain.WATERMARK)

    def __init__(self, model: me.Model, options: StreamOptions) -> None:
        self._model, self._options, self._name = model, options, uuid.uuid4().hex

    def process(
        self,
        element: Any,
        journal: Any = beam.DoFn.StateParam(JOURNAL),
        head: Any = beam.DoFn.StateParam(HEAD),
        due: Any = beam.DoFn.TimerParam(DUE),
        end: Any = beam.DoFn.TimerParam(END),
    ) -> Iterator[Any]:
        shard, (kind, rows) = element
        if kind == "rejected":
            Metrics.counter("markov", "malformed").inc(len(rows))
            yield beam.pvalue.TaggedOutput(kind, rows)
            return
        if head.read() is None:
            end.set(GlobalWindow().max_timestamp())
        yield from self._apply(
            shard, _PUSH + table_bytes(pa.table(rows)).tobytes(), journal, head, due
        )

    @on_timer(DUE)
    def on_due(
        self,
        shard: Any = beam.DoFn.KeyParam,
        now: Any = beam.DoFn.TimestampParam,
        journal: Any = beam.DoFn.StateParam(JOURNAL),
        head: Any = beam.DoFn.StateParam(HEAD),
        due: Any = beam.DoFn.TimerParam(DUE),
    ) -> Iterator[Any]:
        if head.read() is not None:
            yield from self._apply(
                shard, _ADVANCE + b"%d" % now.seconds(), journal, head, due, now.seconds()
            )

    @on_timer(END)
    def on_end(
        self,
        shard: Any = beam.DoFn.KeyParam,
        journal: Any = beam.DoFn.StateParam(JOURNAL),
        head: Any = beam.DoFn.StateParam(HEAD),
    ) -> Iterator[Any]:
        scorer = self._scorer(shard, journal, head)
        before = scorer.counts.copy()
        output = scorer.close()
        journal.clear()
        head.clear()
        yield from _emit(scorer, output, before)

    def _scorer(self, shard: int, journal: Any, head: Any) -> me.StreamScorer:
        state = head.read()
        if state is not None and (scorer := _CACHE.take((self._name, shard), state[0])) is not None:
            return scorer
        scorer = me.StreamScorer(self._model, **asdict(self._options))
        # A bag promises no order, so each entry begins with its number.
        for entry in (each[8:] for each in sorted(journal.read())):
            if entry[:1] == _SNAPSHOT:
                scorer = me.StreamScorer.restore(self._model, entry[1:])
            else:
                _call(scorer, entry)
        return scorer

    def _apply(
        self,
        shard: int,
        entry: bytes,
        journal: Any,
        head: Any,
        due: Any,
        fired_at: int | None = None,
    ) -> Iterator[Any]:
        scorer = self._scorer(shard, journal, head)
        _, number, room = head.read() or ("", 0, _LEAST_JOURNAL_BYTES)
        before = scorer.counts.copy()
        output = _call(scorer, entry)
        # Replaying a call costs time as well as bytes.
        room -= max(len(entry), 1024)
        if room < 0:
            entry = _SNAPSHOT + scorer.snapshot()
            room = max(len(entry), _LEAST_JOURNAL_BYTES)
            journal.clear()
        journal.add(number.to_bytes(8) + entry)
        version = uuid.uuid4().hex
        head.write((version, number + 1, room))
        Metrics.counter("markov", "state_bytes_written").inc(len(entry))
        if (next_due := scorer.next_due) is not None:
            # Timers are set for whole seconds, so that one firing serves many events.
            due.set(
                Timestamp(max(math.ceil(next_due), -(2**62) if fired_at is None else fired_at + 1))
            )
        results = _emit(scorer, output, before)
        _CACHE.put((self._name, shard), version, scorer)
        return iter(results)


def _emit(scorer: me.StreamScorer, output: me.StreamOutput, before: Any) -> list[Any]:
    for name, count in (scorer.counts - before).items():
        Metrics.counter("markov", name).inc(count)
    Metrics.distribution("markov", "open_sessions_in_shard").update(scorer.open_sessions)
    Metrics.distribution("markov", "buffered_in_shard").update(scorer.buffered)
    if (watermark := scorer.watermark) is not None:
        Metrics.gauge("markov", "lag_seconds").set(int(time.time() - watermark))
    batches = ((kind, batch) for kind in KINDS for batch in getattr(output, kind).to_batches())
    return [
        beam.pvalue.TaggedOutput(kind, compact_batch(batch))
        for kind, batch in batches
        if len(batch)
    ]
