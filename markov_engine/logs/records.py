"""From the lines of a log to its records. Batch jobs and streams share this."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Indices, Mask, text_buffers
from markov_engine.columns import NO_TIMES, Columns, column_called, find_column
from markov_engine.errors import InputError, naming, quoted
from markov_engine.extent import Extent
from markov_engine.io.json_records import JsonParser
from markov_engine.logs.error_lines import add_error_prefix, find_error_reports
from markov_engine.logs.header import SEVERE
from markov_engine.logs.keys import key_regex, matched_keys, window_keys
from markov_engine.logs.masking import masked
from markov_engine.logs.stamps import DAY, Stamps, get_assumed_start
from markov_engine.symbols import as_names
from markov_engine.times import as_times, microseconds

MESSAGE_FIELDS = ("message", "msg", "@message", "log", "textPayload")
_LEVEL_FIELDS = ("level", "severity", "levelname", "log.level", "loglevel", "lvl")
_TIME_FIELDS = ("timestamp", "@timestamp", "time", "ts", "datetime", "asctime", "date")
DISORDER = 7 * DAY
_SAMPLE_LINES, _STRAY_LINES = 500, 20
_ESCAPE, _COLOURS = 0x1B, r"\x1b\[[0-9;]*m"
_PART_OF_A_TRACE = (
    r"^(?:\t|  |\s*$|Caused by: |Traceback \(|During handling |The above exception "
    r"|[\w.$]+(?:Error|Exception)(?::|\s*$))"
)


def as_text(lines: pa.Array) -> pa.Array:
    """Return lines of bytes as text with no colours. A bad byte becomes U+FFFD."""
    try:
        text = lines.cast(pa.large_string())
    except pa.ArrowInvalid:
        decoded = [line.decode(errors="replace") for line in lines.to_pylist()]
        text = pa.array(decoded, pa.large_string())
    content, bounds = text_buffers(text)
    if (content[bounds[0] : bounds[-1]] == _ESCAPE).any():
        text = pc.replace_substring_regex(text, _COLOURS, "")
    return text


def _begin_records(lines: pa.Array) -> Mask:
    """Most lines begin with a digit, as no part of a stack trace does, and skip the pattern."""
    content, bounds = text_buffers(lines)
    begins = np.zeros(len(lines), bool)
    if len(content):
        begins = (content.take(bounds[:-1], mode="clip") - ord("0") < 10) & (np.diff(bounds) > 0)
    others = np.flatnonzero(~begins)
    begins[others] = pc.invert(pc.match_substring_regex(lines.take(others), _PART_OF_A_TRACE))
    return begins


def _find_clock_times(lines: pa.Array) -> Mask:
    """Return which lines have a time of day near their start, as a record would."""
    return np.asarray(pc.match_substring_regex(lines, r"^.{0,40}?\b\d\d:\d\d:\d\d"))


def usual_field(usual: Sequence[str], names: Sequence[str]) -> str | None:
    return next(filter(None, (find_column(each, names) for each in usual)), None)


@dataclass(frozen=True)
class Records:
    """Records before they are given keys. A stack trace is part of one, and changes nothing."""

    rows: Indices  # where each stood among the lines given
    texts: pa.Array
    times: pa.Array | None = None
    keys: pa.Array | None = None
    sources: pa.Array | None = None  # the JSON that the texts came from
    unreadable: pa.Array | pa.RecordBatch | None = None  # the lines that should have been records
    levels: pa.Array | None = None
    unstamped: Indices | None = None  # the records that are errors printed without a timestamp

    def insert_errors(
        self, lines: pa.Array, rows: Indices, previous_time: pa.Array | None
    ) -> Records:
        """Add these lines as records. Each takes the time of the record above, or else below."""
        positions = np.searchsorted(self.rows, rows)
        order = np.insert(
            np.arange(len(self.rows)), positions, len(self.rows) + np.arange(len(rows))
        )

        def insert_values(values: pa.Array | None, extra: pa.Array) -> pa.Array | None:
            return (
                None
                if values is None
                else pa.concat_arrays([values, extra.cast(values.type)]).take(order)
            )

        texts, nulls = lines.take(rows), pa.nulls(len(rows))
        if (times := insert_values(self.times, nulls)) is not None:
            first = nulls[:1] if previous_time is None else previous_time
            times = pc.fill_null_forward(pa.concat_arrays([first.cast(times.type), times]))[1:]
            times = pc.fill_null_backward(times)
        return Records(
            np.append(self.rows, rows)[order],
            insert_values(self.texts, add_error_prefix(texts)),
            times,
            insert_values(self.keys, nulls),
            insert_values(self.sources, texts),
            self.unreadable,
            insert_values(self.levels, nulls),
            np.flatnonzero(order >= len(self.rows)),
        )

    def masked(self) -> pa.DictionaryArray:
        """A severe level is kept, as it is from a header. Some loggers number those from 50."""
        if self.levels is None:
            return masked(self.texts)
        pattern = rf"(?i)^(?:{SEVERE}|emergency|[56]0)$"
        severe = pc.fill_null(
            pc.match_substring_regex(self.levels.cast(pa.string()), pattern), False
        )
        prefix, space = (pa.scalar(each, self.texts.type) for each in ("ERROR", " "))
        return masked(
            pc.if_else(severe, pc.binary_join_element_wise(prefix, self.texts, space), self.texts)
        )


class LogParser:
    """Reads one log. How it is written is learned from its first lines."""

    def __init__(
        self, columns: Columns, earliest: int | None = None, *, live: bool = False
    ) -> None:
        self._live, self._sample = live, list[str]()  # a live log's first lines may be strays
        self.columns, self.earliest = columns, earliest  # see `Stamps.read`
        self.stamps: Stamps | None = None
        self.fields: dict[str, str] = {}  # of message, time and key, if it has fields
        self._json: JsonParser | None = None
        # Of the latest record, as arrays of one value. An error without a timestamp inherits them.
        self.previous_time: pa.Array | None = None
        self.previous_key: pa.Array | None = None
        self._regex = columns.key_pattern and key_regex(columns.key_pattern)

    @property
    def timed(self) -> bool:
        return self.columns.time_format != NO_TIMES

    def learn_fields(self, names: Sequence[str]) -> dict[str, str]:
        """Find the fields among `names`, and return them by role, the message as "events" too."""
        columns = self.columns
        given = {
            "message": columns.message,
            "time": columns.time,
            "key": columns.key,
            "level": None,
        }
        usual = {
            "message": MESSAGE_FIELDS,
            "time": _TIME_FIELDS * self.timed,
            "key": (),
            "level": _LEVEL_FIELDS,
        }
        found = {
            role: usual_field(usual[role], names) if name is None else column_called(name, names)
            for role, name in given.items()
        }
        if found["message"] is None:
            raise InputError(f"name the field of text with --message (fields: {', '.join(names)})")
        self.fields = {role: name for role, name in found.items() if name is not None}
        return {"events": found["message"], **self.fields}

    def records(self, lines: pa.Array) -> Records:
        """Take lines from `as_text`."""
        if self._live and len(self._sample) < _SAMPLE_LINES:
            self._sample += lines[:_SAMPLE_LINES].to_pylist()
            self._look_again(patient=len(self._sample) < _STRAY_LINES)
        elif self._json is None and self.stamps is None:
            self._look_for_json(lines[:_SAMPLE_LINES].to_pylist())
        if self._json is None:
            records, other_rows = self._parse_text(lines)
        else:
            is_object = np.asarray(pc.match_substring_regex(lines, r"^\s*\{"))
            rows, other_rows = np.flatnonzero(is_object), np.flatnonzero(~is_object)
            parsed = self._json.parse(pc.ascii_trim_whitespace(lines.take(rows)))
            records = self.from_fields(parsed.batch, rows, lines, parsed.rows)
        has_time = not self.timed or len(records.rows) or self.previous_time is not None
        if len(other_rows) and has_time:
            error_rows = other_rows[find_error_reports(lines.take(other_rows))]
            if len(error_rows):
                records = records.insert_errors(lines, error_rows, self.previous_time)
        if records.times is not None and len(records.times):
            self.previous_time = records.times.take([len(records.times) - 1])
        return records

    def _parse_text(self, lines: pa.Array) -> tuple[Records, Indices]:
        """Return the records, and the rows that have no time but are no part of a stack trace."""
        begins = _begin_records(lines)
        times = self._times(lines)
        if times is not None and times.null_count == len(times):
            sample = lines.take(np.flatnonzero(begins)[:_SAMPLE_LINES])
            self.stamps = Stamps.find(sample, self.columns.time_format) or self.stamps
            times = self._times(lines)
        unreadable = None
        untimed_rows = np.empty(0, np.int64)
        if times is not None and times.null_count:
            untimed_rows = np.flatnonzero(begins & np.asarray(times.is_null()))
            begins[untimed_rows] = False
            untimed_lines = lines.take(untimed_rows)
            is_unreadable = _find_clock_times(untimed_lines)
            if self.stamps is not None:
                is_unreadable = is_unreadable | self.stamps.find_impossible_dates(
                    untimed_lines, self.earliest or 0
                )
            unreadable = untimed_lines.filter(is_unreadable)
            untimed_rows = untimed_rows[~is_unreadable]
        if begins.all():
            return Records(np.arange(len(lines)), lines, times), untimed_rows
        times = None if times is None else times.filter(begins)
        records = Records(
            np.flatnonzero(begins), lines.filter(begins), times, unreadable=unreadable
        )
        return records, untimed_rows

    def from_fields(
        self,
        batch: pa.RecordBatch,
        rows: Indices,
        lines: pa.Array | pa.RecordBatch,
        parsed: Indices | slice = np.s_[:],
    ) -> Records:
        """Take a table of the fields. It holds those of `rows` that could be `parsed`."""
        with naming(f"field {quoted(self.fields['message'])}"):
            texts = as_text(batch[self.fields["message"]].cast(pa.large_string()))
        written = batch[self.fields["time"]] if "time" in self.fields else texts
        times = self._field_times(written) if self.timed else None
        usable = pc.and_(texts.is_valid(), True if times is None else times.is_valid())
        keys = None
        if "key" in self.fields:
            with naming(f"field {quoted(self.fields['key'])}", " "):
                keys = as_names(batch[self.fields["key"]]).cast(pa.string()).filter(usable)
        kept = rows[parsed][usable.to_numpy(zero_copy_only=False)]
        lost = np.setdiff1d(rows, kept, assume_unique=True)
        return Records(
            kept,
            texts.filter(usable),
            None if times is None else times.filter(usable),
            keys,
            lines.take(kept) if isinstance(lines, pa.Array) else None,
            lines.take(lost),
            batch[self.fields["level"]].filter(usable) if "level" in self.fields else None,
        )

    def events(self, records: Records, line: int, position: int) -> tuple[pa.RecordBatch, Extent]:
        """Return the records that have keys, as masked events, key, time and line.

        The lines given were numbered from `line` in their file, and from `position` in the input.
        With no times, that position is the time.
        """
        times = records.times if self.timed else pa.array(records.rows + position)
        assert times is not None
        keys = self._inherit_keys(self._keys(records, times), records.unstamped)
        columns = {"key": keys, "time": times, "line": records.rows + line}
        rows = pa.record_batch({"events": records.masked(), **columns})
        rows = rows.filter(keys.is_valid()) if keys.null_count else rows
        unreadable = 0 if records.unreadable is None else len(records.unreadable)
        counts = {"records": len(keys) + unreadable, "keyless": keys.null_count}
        return rows, Extent.of(rows["time"], **counts, unreadable=unreadable)

    def _inherit_keys(self, keys: pa.Array, unstamped: Indices | None) -> pa.Array:
        """Give an error with neither a timestamp nor a key the key of the nearest record above."""
        if unstamped is not None and keys.null_count:
            first = pa.nulls(1) if self.previous_key is None else self.previous_key
            inherited = pc.fill_null_forward(pa.concat_arrays([first.cast(keys.type), keys]))[1:]
            keys = pc.if_else(np.isin(np.arange(len(keys)), unstamped), inherited, keys)
        if keys.null_count < len(keys) and keys.type == pa.string():
            known_keys = keys.drop_null()
            self.previous_key = known_keys.take([len(known_keys) - 1])
        return keys

    def _keys(self, records: Records, times: pa.Array) -> pa.Array:
        if records.keys is not None:
            return records.keys
        if self._regex:
            keys = matched_keys(records.texts, self._regex)
            if keys.null_count and records.sources is not None:
                keys = pc.coalesce(keys, matched_keys(records.sources, self._regex))
            return keys
        if self.columns.window is None or not len(times):
            return pa.array(np.zeros(len(times), np.int64))
        return window_keys(times, self.columns.window)

    def _look_again(self, *, patient: bool) -> None:
        before, self.fields, self._json = self.fields, {}, None
        with suppress(*[InputError] * patient):
            self._look_for_json(self._sample)
        self.stamps = self.stamps if self.fields == before else None

    def _look_for_json(self, lines: list[str]) -> None:
        names: dict[str, None] = {}
        objects, others = 0, list[str]()
        for line in lines:
            found = None
            with suppress(ValueError, RecursionError):
                found = json.loads(line) if line.lstrip().startswith("{") else None
            names |= dict.fromkeys(found or ())
            objects += bool(found)
            others += [] if found or not line[:1].strip() else [line]
        # A JSON log may hold stray text, and a text log may hold dumps of JSON.
        strays = usual_field(MESSAGE_FIELDS, list(names)) and not Stamps.find(
            pa.array(others, "string"), None
        )
        if objects > len(others) or (strays and 4 * objects > len(others)):
            self.learn_fields(list(names))
            self._json = JsonParser(list(self.fields.values()))
        elif others and (named := self.columns.message or self.columns.key or self.columns.time):
            raise InputError(
                f"is plain text, which has no field {quoted(named)}; for keys, use --key-pattern"
            )

    def _times(self, texts: pa.Array) -> pa.Array | None:
        if not self.timed:
            return None
        if self.stamps is None:
            return pa.nulls(len(texts), pa.timestamp("us"))
        if self.earliest is None:
            has_leap_day = not self.stamps.has_year and self.stamps.has_leap_day(texts)
            times = self.stamps.read(
                texts, get_assumed_start(has_leap_day=has_leap_day)
            ).drop_null()
            self.earliest = int(microseconds(times[:1])[0]) - DISORDER if len(times) else None
        return self.stamps.read(texts, self.earliest or 0)

    def _field_times(self, values: pa.Array) -> pa.Array | None:
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if values.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
            texts = pc.fill_null(values.cast(pa.large_string()), "")
            self.stamps = self.stamps or Stamps.find(
                texts[:_SAMPLE_LINES], self.columns.time_format
            )
            return self._times(texts)
        with naming(f"field {quoted(self.fields['time'])}", " "):
            times = as_times(values)
        known = times.is_valid().to_numpy(zero_copy_only=False)
        numbers = np.zeros(len(times), np.int64)
        numbers[known] = microseconds(times.drop_null())
        zone = times.type.tz if pa.types.is_timestamp(times.type) else None
        return pa.array(numbers, pa.timestamp("us", zone), mask=~known)
