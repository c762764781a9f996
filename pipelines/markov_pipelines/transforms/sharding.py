"""Gathering a stream's elements into Arrow batches, one for each shard of the keys."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp

from markov_engine import InputError
from markov_engine.columns import column_called
from markov_engine.compaction import compact_batch, materialize_array
from markov_engine.io.grouping import buckets_of
from markov_engine.io.reordering import destinations, moved
from markov_engine.logs.templates import Templates
from markov_engine.stream.log_lines import LogLines
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.rejects import rejects
from markov_engine.symbols import as_names
from markov_pipelines.transforms.elements import fields_of, is_arrow, plain

ELEMENT_TIME, RECORD = "element_timestamp", "markov_record"
_MOST_HELD_ROWS = 1 << 18


class ShardEvents(beam.DoFn):
    """Gives (shard, (kind, batch)), the kind being "events" or "rejected".

    A stateful step handles few elements a second, so a bundle's rows go to a shard together.
    """

    def __init__(self, options: StreamOptions, shards: int, templates: Templates | None) -> None:
        self._options, self._shards, self._templates = options, shards, templates

    def setup(self) -> None:
        self._parser = self._options.json_parser()
        self._log = self._templates and LogLines(self._options.columns, self._templates)

    def start_bundle(self) -> None:
        self._records: list[bytes] = []
        self._tables: list[pa.Table] = []
        self._rows, self._earliest = 0, None

    def process(self, element: Any, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        stamped = self._options.time == ELEMENT_TIME
        if self._earliest is None or timestamp.micros < self._earliest.micros:
            self._earliest = timestamp
        if is_arrow(element):
            table = pa.table(element)
            if stamped:
                table = table.append_column(
                    ELEMENT_TIME, pa.repeat(pa.scalar(plain(timestamp)), len(table))
                )
            if self._tables and self._tables[0].schema != table.schema:
                yield from self._flush()
            self._tables.append(table)
            self._rows += len(table)
        else:
            self._records.append(_as_json(element, timestamp if stamped else None))
            self._rows += 1
        if self._rows >= _MOST_HELD_ROWS:
            yield from self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._flush()

    def _flush(self) -> Iterator[Any]:
        batches, rejected = [], []
        records = pa.array(self._records, pa.large_binary())
        if self._tables:
            batches += pa.concat_tables(self._tables).combine_chunks().to_batches()
        if self._log:
            # Lines have no numbers here, and 0 stands for none.
            found = [self._log.of_table(batch, 0) for batch in batches]
            found += [self._log.of_lines(records, None, 0, 0)] if len(records) else []
            Metrics.counter("markov", "keyless").inc(sum(each.extent.keyless for each in found))
            rejected = [each.rejected for each in found]
            batches = [
                each.batch.set_column(4, "line", pa.repeat(0, len(each.batch))).append_column(
                    RECORD, each.texts
                )
                for each in found
            ]
        elif len(records):
            parsed = self._parser.parse(records)
            batches.append(parsed.batch.append_column(RECORD, parsed.records))
            rejected = [rejects("malformed", parsed.faults, parsed.faulty)]
        outputs = [
            (0, ("rejected", compact_batch(each)))
            for table in rejected
            for each in table.to_batches()
            if len(each)
        ]
        outputs += [
            (shard, ("events", part)) for batch in batches for shard, part in self._split(batch)
        ]
        self._records, self._tables, self._rows = [], [], 0
        return (GlobalWindows.windowed_value(each, self._earliest) for each in outputs)

    def _split(self, rows: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
        rows = pa.record_batch(list(map(materialize_array, rows.columns)), rows.schema.names)
        shards = np.zeros(len(rows), np.int32)
        if "key" in self._options.names and len(rows):
            keys = rows[column_called(self._options.names["key"], rows.schema.names)]
            with suppress(InputError):  # The scorer rejects the rows at fault.
                keys = as_names(keys)
            shards = buckets_of(pc.fill_null(keys.cast(pa.string()), ""), self._shards)
        places, offsets = destinations(shards, self._shards)
        order = moved(np.arange(len(places)), places)
        for shard in np.flatnonzero(np.diff(offsets)):
            yield int(shard), rows.take(order[offsets[shard] : offsets[shard + 1]])


def _as_json(element: Any, timestamp: Timestamp | None) -> bytes:
    """Every kind of single event takes the one path that no bad record can break."""
    if isinstance(element, bytes | str):
        text = element if isinstance(element, bytes) else element.encode(errors="backslashreplace")
        if timestamp is None:
            return text.rstrip()
        try:
            element = dict(json.loads(text))
        except ValueError, TypeError, RecursionError:
            return text
    try:
        fields = fields_of(element)
    except InputError:
        return json.dumps(repr(element)).encode()
    stamp = {} if timestamp is None else {ELEMENT_TIME: timestamp}
    return json.dumps({**fields, **stamp}, default=_plain_json, skipkeys=True).encode()


def _plain_json(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, date):
        return value.isoformat()
    return value.item() if isinstance(value, np.number) else str(value)
