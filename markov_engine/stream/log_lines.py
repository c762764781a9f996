"""A stream's log text as batches of events: key, time, event, file, line and masked."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from markov_engine.columns import Columns
from markov_engine.errors import InputError
from markov_engine.extent import Extent
from markov_engine.io.model_file import Fields
from markov_engine.logs.records import LogParser, Records, as_text
from markov_engine.logs.stamps import DAY
from markov_engine.logs.templates import Templates
from markov_engine.stream.rejects import rejects
from markov_engine.stream.store import table_bytes, table_from

_LINES_TO_SEE_A_TIME = 1000


@dataclass(frozen=True)
class LogEvents:
    batch: pa.RecordBatch
    texts: pa.Array  # each row's line
    extent: Extent
    rejected: pa.Table


class LogLines:
    def __init__(self, columns: Columns, templates: Templates) -> None:
        self._templates, self._parser = templates, LogParser(columns, live=True)
        self._file: str | None = None
        self._unread = 0  # lines before the first record; -1 once there is one

    def of_lines(self, lines: pa.Array, file: str | None, line: int, position: int) -> LogEvents:
        """Take lines numbered from `line` in their file, and from `position` in the stream."""
        if file != self._file:
            self._file = file
            previous = self._parser
            self._parser = LogParser(previous.columns, previous.earliest, live=True)
            self._parser.previous_time = previous.previous_time
            self._parser.previous_key = previous.previous_key
        records = self._parser.records(as_text(lines))
        self._unread = -1 if self._unread < 0 or len(records.rows) else self._unread + len(lines)
        self.check_times()
        return self._events(records, file, line, position)

    def of_table(self, rows: pa.RecordBatch, position: int) -> LogEvents:
        self._parser.learn_fields(rows.schema.names)
        records = self._parser.from_fields(rows, np.arange(len(rows)), rows)
        return self._events(records, None, position, position)

    def check_times(self, *, ended: bool = False) -> None:
        """Lines with no time are taken for stack traces, so a log that has none must be refused."""
        if self._parser.timed and self._unread >= (1 if ended else _LINES_TO_SEE_A_TIME):
            raise InputError(
                "the model was fitted on logs with times, and none were found in the first "
                f"{self._unread:,} lines; describe them with --time-format"
            )

    def to_fields(self) -> Fields:
        values = {"time": self._parser.previous_time, "key": self._parser.previous_key}
        record = pa.table({name: value for name, value in values.items() if value is not None})
        return {"previous_record": table_bytes(record)}

    def restore(self, fields: Fields) -> None:
        if fields["previous_record"] is not None:
            record = table_from(fields["previous_record"])[:1]
            values = {name: record[name].combine_chunks() for name in record.column_names}
            self._parser.previous_time = values.get("time")
            self._parser.previous_key = values.get("key")

    def _events(self, records: Records, file: str | None, line: int, position: int) -> LogEvents:
        rows, extent = self._parser.events(records, line, position)
        if self._parser.timed and len(rows):
            self._parser.earliest = max(
                self._parser.earliest or 0, extent.ranges[0].last - 180 * DAY
            )
        masked = rows["events"]
        columns = {
            "key": rows["key"],
            "time": rows["time"],
            "event": self._templates.match(masked.dictionary).take(masked.indices),
            "file": pa.repeat(file or "", len(rows)),
            "line": rows["line"],
            "masked": masked.dictionary_decode(),
        }
        texts = records.texts if records.sources is None else records.sources
        kept = np.searchsorted(records.rows, rows["line"].to_numpy() - line)
        lost = [] if records.unreadable is None else records.unreadable
        rejected = rejects("malformed", "it has no readable message or time", lost)
        return LogEvents(pa.record_batch(columns), texts.take(kept), extent, rejected)
