"""Reading log files: telling them from tables, putting them in order, and reading one."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import lines_of
from markov_engine.columns import NO_TIMES, Columns, is_list
from markov_engine.errors import InputError, naming, quoted
from markov_engine.io.formats import open_reader, read_columns, schema_of
from markov_engine.io.listing import File
from markov_engine.io.text import MAX_ROW_BYTES, NAME_THE_ENCODING, open_text
from markov_engine.logs.records import (
    DISORDER,
    MESSAGE_FIELDS,
    LogParser,
    Records,
    as_text,
    usual_field,
)
from markov_engine.logs.stamps import YEAR, Stamps, get_assumed_start
from markov_engine.time_ranges import find_robust_minimum
from markov_engine.times import microseconds

_SAMPLE_BYTES, _BLOCK_BYTES = 1 << 18, 1 << 21


def are_logs(first: File, columns: Columns, defaults: Columns | None) -> bool:
    """Tell whether an input is log text, from the options, the model and its first file."""
    if first.format == "log" or columns.has_log_options:
        return True
    if columns.events is not None or (defaults and defaults.templates is None):
        return False
    with naming(first.label):
        try:
            schema = schema_of(first, open_reader(first))
        except pa.ArrowInvalid:
            # A JSON log may hold lines that aren't JSON.
            return first.format == "jsonl" and (bool(defaults) or _has_message(first))
    if any(is_list(field.type) for field in schema):
        return False
    usual = (defaults.message,) if defaults and defaults.message else MESSAGE_FIELDS
    return usual_field(usual, schema.names) is not None


def _has_message(file: File) -> bool:
    try:
        return bool(len(next(LogFile(file, Columns(time_format=NO_TIMES)).records())[1].rows))
    except InputError:
        return False


def _lines(file: File) -> Iterator[pa.Array]:
    """Yield blocks of whole lines. The first is small, since it is also read to plan the work."""
    with open_text(file, "replace") as stream:
        held, number = stream.read(_SAMPLE_BYTES).removeprefix(codecs.BOM_UTF8), 1
        if held[:200].count(0) > 20 and held[:200].strip(b"\0"):
            raise InputError(f"holds NUL bytes; if it is text, {NAME_THE_ENCODING}")
        if b"\n" not in held and b"\r" in held.strip():
            raise InputError("its lines end in carriage returns alone; save it with line feeds")
        while held:
            end = held.rfind(b"\n") + 1
            if end:
                yield (lines := as_text(lines_of(memoryview(held)[:end])))
                number += len(lines)
            elif len(held) > MAX_ROW_BYTES:
                raise InputError(f"line {number} is longer than {MAX_ROW_BYTES:,} bytes")
            more = stream.read(_BLOCK_BYTES)
            held = held[end:] + (more or b"\n" * (end < len(held)))


@dataclass(frozen=True)
class LogFile:
    file: File
    columns: Columns
    earliest: int | None = None  # see `Stamps.read`
    lines_before: int = 0  # in the input, if it has no times

    def records(self) -> Iterator[tuple[LogParser, Records, int]]:
        """Yield blocks of records, each with the number of its first line, or row."""
        parser, number = LogParser(self.columns, self.earliest), 1
        if self.file.format in ("log", "jsonl"):
            for lines in _lines(self.file):
                yield parser, parser.records(lines), number
                number += len(lines)
            return
        reader = open_reader(self.file)
        if len(reader.schema):
            names = parser.learn_fields(schema_of(self.file, reader).names)
            for unit in reader.units(names["events"]):
                for rows in read_columns(self.file, reader, unit, names):
                    yield parser, parser.from_fields(rows, np.arange(len(rows)), rows), number
                    number += len(rows)


@dataclass(frozen=True)
class _Opening:
    log: LogFile
    time: int | None  # of the first record that is no outlier
    yearless_stamps: Stamps | None  # its timestamps' format, if they have no years
    first_line_time: int = 0  # it breaks ties


def _opening(log: LogFile) -> _Opening | None:
    """Look at a file's first lines. One with nothing in it gives None."""
    with naming(log.file.label):
        for parser, records, _ in log.records():
            if len(records.rows) and records.times is not None:
                stamps = None if parser.stamps is None or parser.stamps.has_year else parser.stamps
                times = microseconds(records.times)
                return _Opening(log, find_robust_minimum(times), stamps, int(times[0]))
            break
        untimed = replace(log, columns=replace(log.columns, time_format=NO_TIMES))
        found = any(len(records.rows) for _, records, _ in untimed.records())
    return _Opening(log, None, None) if found else None


def first_time(file: File, columns: Columns) -> int:
    """Return the time of a log's first record, in microseconds; 0 if none can be read."""
    with suppress(InputError):
        opening = _opening(LogFile(file, columns))
        return (opening and opening.time) or 0
    return 0


def in_order(files: Sequence[File], columns: Columns) -> list[LogFile]:
    """Return the files that have lines, by their first times. With none, they keep their order."""
    openings = list(filter(None, (_opening(LogFile(each, columns)) for each in files)))
    timed = [each for each in openings if each.time is not None]
    if untimed := [each.log for each in openings if each.time is None]:
        _check_untimed(untimed[0].file, timed, columns)
        return _numbered(untimed, replace(columns, time_format=NO_TIMES))
    if any(map(_has_leap_day, timed)):
        start = get_assumed_start(has_leap_day=True)
        timed = [_opening(replace(opening.log, earliest=start)) or opening for opening in timed]
    # With no years, the logs are taken to begin at the file that makes them span least.
    starts = np.array([each.time for each in timed if each.yearless_stamps], np.int64)
    first = min(np.unique(starts), key=lambda each: ((starts - each) % YEAR).max(), default=0)

    def begins(each: _Opening) -> int:
        assert each.time is not None
        return int(first + (each.time - first) % YEAR) if each.yearless_stamps else each.time

    return [
        replace(each.log, earliest=begins(each) - DISORDER)
        for each in sorted(timed, key=lambda opening: (begins(opening), opening.first_line_time))
    ]


def _has_leap_day(opening: _Opening) -> bool:
    """Search a log without years for 29 February, if it begins in the three months before."""
    if opening.yearless_stamps is None or opening.time is None:
        return False
    month = datetime.fromtimestamp(opening.time / 1e6, UTC).month
    if month not in (12, 1, 2) or opening.log.file.format not in ("log", "jsonl"):
        return False
    with naming(opening.log.file.label):
        return any(
            opening.yearless_stamps.has_leap_day(lines.filter(pc.match_substring(lines, "29")))
            for lines in _lines(opening.log.file)
        )


def _check_untimed(file: File, timed: list[_Opening], columns: Columns) -> None:
    if columns.time_format == NO_TIMES:
        return
    if columns.time_format is not None:
        raise InputError(
            f"{file.label}: its first lines have no time like {quoted(columns.time_format)}"
        )
    if timed or columns.templates is not None or columns.time is not None:
        other = f"{timed[0].log.file.label} has them" if timed else "they are needed"
        raise InputError(
            f"{file.label}: no usual timestamps were found, and {other}; describe them with "
            "--time-format, such as '%d.%m.%Y %H:%M:%S'"
        )


def _numbered(logs: list[LogFile], columns: Columns) -> list[LogFile]:
    result, before = [], 0
    for log in logs:
        result.append(replace(log, columns=columns, lines_before=before))
        if log is not logs[-1]:
            with naming(log.file.label):
                ends = (at + each.rows.max(initial=0) for _, each, at in result[-1].records())
                before += int(max(ends))
    return result
