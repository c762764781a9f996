"""Dividing input files into pieces of work, and reading one piece. Threads and Beam share this."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Mask
from markov_engine.columns import Columns, column_called, find_column
from markov_engine.dates import is_text
from markov_engine.errors import InputError, naming, quoted
from markov_engine.extent import Extent
from markov_engine.hashing import digests_of
from markov_engine.io import grouping
from markov_engine.io.formats import Unit, open_reader, read_columns, schema_of
from markov_engine.io.grouping import Fragment
from markov_engine.io.input_summary import InputSummary, normalize_log_rows, summarize_table_rows
from markov_engine.io.listing import File, list_files
from markov_engine.io.log_files import LogFile, are_logs, in_order
from markov_engine.io.pinning import PinnedListing, pin_files, verify_unchanged
from markov_engine.io.rows import as_dictionary, event_rows, sequence_rows
from markov_engine.io.storage import PathLike
from markov_engine.io.where import Condition, conditions, parse_filters, passing
from markov_engine.logs.masked_lines import MaskedLines
from markov_engine.sequences import BATCH_EVENTS, Sequences
from markov_engine.sums import Sums, total
from markov_engine.threads import in_threads

MAX_BUCKETS = 4096
_BYTES_A_LINE, _COMPRESSION = 100, 8  # roughly; only the sizes of batches depend on them


@dataclass(frozen=True)
class Segment:
    """One unit of one file."""

    file: File
    unit: Unit
    rows_before: int  # in this file
    first_number: int  # of its first row among all the input's, if rows are numbered


@dataclass(frozen=True)
class Piece:
    """Consecutive segments that make about one batch, or one large segment."""

    index: int
    segments: tuple[Segment, ...] = ()
    logs: tuple[LogFile, ...] = ()

    @property
    def size(self) -> int:
        return sum(each.unit.events for each in self.segments) + sum(
            each.file.size for each in self.logs
        )


@dataclass(frozen=True)
class Layout:
    """What is the same for every piece of an input."""

    columns: Columns
    a_row_a_sequence: bool
    text_keys: bool  # some file's keys are strings, so all are read as such
    buckets: int

    def sequences(self, piece: Piece) -> Iterator[Sequences]:
        """Yield the batches of a piece whose rows are sequences."""

        def batches() -> Iterator[Sequences]:
            for segment, row, rows, kept in self._read(piece):
                with naming(segment.file.label):
                    batch = sequence_rows(rows, self.columns, row if kept is None else None)
                if self.columns.key is None:
                    first = row + segment.first_number - segment.rows_before
                    numbers = np.arange(len(rows)) if kept is None else np.flatnonzero(kept)
                    batch = replace(batch, keys=pa.array(first + numbers))
                yield replace(batch, keys=batch.keys.cast(pa.string())) if self.text_keys else batch

        sized = ((len(each.values) + len(each), each) for each in batches())
        for index, group in enumerate(_in_groups(sized)):
            yield replace(Sequences.concatenate(group), place=(piece.index, index))

    def stretches(self, piece: Piece) -> Iterator[tuple[Fragment, InputSummary]]:
        """Yield a piece's event rows, in stretches long enough to be worth splitting."""
        read = _log_events if piece.logs else self._events
        alike = groupby(read(piece), lambda each: (each[0].schema, each[1]))
        groups = (
            group
            for _, run in alike
            for group in _in_groups(((len(each[0]), each) for each in run), self.stretch)
        )
        for index, group in enumerate(groups):
            rows = pa.concat_batches([each[0] for each in group]) if group[1:] else group[0][0]
            yield (
                Fragment((piece.index, index), rows, group[0][1]),
                total(each[2] for each in group),
            )

    @property
    def stretch(self) -> int:
        """Rows to split at a time: more where there are many buckets, or parts would be tiny."""
        return BATCH_EVENTS // 2 * min(self.buckets // 64 + 1, 6)

    def fragments(self, piece: Piece) -> Iterator[tuple[int, Fragment | InputSummary]]:
        """Yield the event rows of a piece, split into buckets, and then its summary."""
        summary = InputSummary()
        for fragment, fragment_summary in self.stretches(piece):
            summary += fragment_summary
            yield from grouping.split(fragment, self.buckets)
        yield from grouping.to_every_bucket(summary, self.buckets)

    def first_events(self, piece: Piece, count: int) -> Iterator[pa.DictionaryArray]:
        """Yield the symbols that a piece of a table begins with, up to so many."""
        for segment, _, rows, _ in self._read(piece):
            events = rows[self.columns.events]
            events = (events.flatten() if self.a_row_a_sequence else events)[:count]
            with naming(f"{segment.file.label}: column {quoted(self.columns.events)}", " "):
                yield as_dictionary(events)
            if (count := count - len(events)) == 0:
                return

    def _events(self, piece: Piece) -> Iterator[tuple[pa.RecordBatch, None, InputSummary]]:
        for segment, row, source_rows, kept in self._read(piece):
            with naming(segment.file.label):
                rows = event_rows(source_rows, self.columns, row if kept is None else None)
            summary = summarize_table_rows(rows, source_rows, self.columns)
            if self.text_keys:
                rows = rows.set_column(1, "key", rows["key"].cast(pa.string()))
            yield rows, None, summary

    def _read(self, piece: Piece) -> Iterator[tuple[Segment, int, pa.RecordBatch, Mask | None]]:
        """Yield rows, the number in its file of the first that was read, and which passed."""
        where = parse_filters(self.columns)
        numbers = bool(self.columns.numbers or self.columns.more_events)
        for file, segments in groupby(piece.segments, lambda each: each.file):
            own = [each for each in where if not _by_folder(file, each)]
            names = self.columns.names | {f"where {each.column}": each.column for each in own}
            with naming(file.label), verify_unchanged(file):
                reader = open_reader(file, self.columns.names.values())
                for segment in segments:
                    row = segment.rows_before
                    for rows in read_columns(file, reader, segment.unit, names, numbers=numbers):
                        kept = passing(rows, own) if own else None
                        if len(chosen := rows if kept is None else rows.filter(kept)):
                            yield segment, row, chosen, kept
                        row += len(rows)


def _by_folder(file: File, condition: Condition) -> str | None:
    return find_column(condition.column, [name for name, _ in file.partition])


def _in_chosen_folders(files: list[File], where: Sequence[Condition]) -> list[File]:
    @cache
    def holds(condition: Condition, value: str | None) -> bool:
        return bool(condition.holds(pa.array([value], pa.string()))[0])

    return [
        file
        for file in files
        if all(
            holds(each, dict(file.partition)[name])
            for each in where
            if (name := _by_folder(file, each))
        )
    ]


def _log_events(piece: Piece) -> Iterator[tuple[pa.RecordBatch, str, InputSummary]]:
    for log in piece.logs:
        with naming(log.file.label), verify_unchanged(log.file):
            # Text is quickest to parse in blocks that fit the cache, and rows to shuffle in bulk.
            blocks = (
                parser.events(records, line, line + log.lines_before)
                for parser, records, line in log.records()
            )
            where = [
                each for each in conditions(log.columns.where) if not _by_folder(log.file, each)
            ]
            if any(each.column != "time" for each in where):
                raise InputError("in a log, --where may name only time, or a partition folder")
            blocks = (_within(*each, where) for each in blocks) if where else blocks
            for group in _in_groups((len(rows), (rows, extent)) for rows, extent in blocks):
                filled = [rows for rows, _ in group if len(rows)] or [group[0][0]]
                rows, summary = normalize_log_rows(
                    pa.concat_batches(filled), total(extent for _, extent in group).fill_holes()
                )
                yield rows, log.file.label, summary


def _within(
    rows: pa.RecordBatch, extent: Extent, where: Sequence[Condition]
) -> tuple[pa.RecordBatch, Extent]:
    rows = rows.filter(passing(rows, where))
    times = Extent.of(rows["time"])
    return rows, replace(extent, ranges=times.ranges)


def survey_logs(piece: Piece) -> Sums:
    """Return the `MaskedLines` that templates are learned from, and the `Extent`."""
    return total(
        Sums((MaskedLines.of(rows["events"], digests_of(rows["key"])), summary.extent))
        for rows, _, summary in _log_events(piece)
    )


def masked_records(piece: Piece) -> Iterator[pa.RecordBatch]:
    """Yield every record of a piece of a log, whether it has a key or not: file, line, masked."""
    for log in piece.logs:
        with naming(log.file.label), verify_unchanged(log.file):
            for _, records, line in log.records():
                file = pa.repeat(log.file.label, len(records.rows))
                yield pa.record_batch(
                    {"file": file, "line": records.rows + line, "masked": records.masked()}
                )


@dataclass(frozen=True)
class Plan:
    layout: Layout
    pieces: tuple[Piece, ...]
    files: tuple[File, ...]

    @property
    def of_logs(self) -> bool:
        return bool(self.pieces[0].logs)


@dataclass(frozen=True)
class _Inspection:
    file: File
    schema: pa.Schema
    columns: Columns  # as this file spells them
    units: list[Unit]
    skipped: set[int]  # those that their statistics show to fail a filter


def plan_reading(
    inputs: Sequence[PathLike],
    columns: Columns,
    defaults: Columns | None = None,
    listing: PinnedListing | None = None,
) -> Plan:
    """List and pin the files, check every one's columns, and divide the work.

    listing: the files of an earlier plan of the same input, which this one must repeat.
    """
    files = list_files(
        inputs, logs=columns.has_log_options or bool(defaults and defaults.templates)
    )
    partition_filters = parse_filters(replace(columns, time_format=None), defaults)
    if not (files := _in_chosen_folders(files, partition_filters)):
        raise InputError(f"{', '.join(map(str, inputs))}: no partition passes --where")
    if columns.encoding is not None:
        files = [replace(file, encoding=columns.encoding) for file in files]
    files = pin_files(files) if listing is None else listing.restore_files(files)
    if columns.split or (defaults and defaults.split):
        prose = "whole" if columns.one_sequence else "lines"
        files = [replace(file, prose=prose) for file in files]
        if columns.one_sequence and not all(file.is_log for file in files):
            raise InputError("with --split, --one-sequence is for text files, and this is a table")
    elif are_logs(files[0], columns, defaults):
        return _plan_logs(files, columns.for_logs(defaults))
    if defaults is not None and defaults.templates is not None:
        defaults = replace(defaults, templates=None, time_format=None)
    first = next(filter(None, (_inspect(file, columns, defaults) for file in files)), None)
    if first is None:
        raise InputError(f"{', '.join(map(str, inputs))}: no rows")
    columns = first.columns
    later = files[files.index(first.file) + 1 :]
    found = [
        first,
        *filter(None, in_threads(lambda file: _inspect(file, columns, None), later, None)),
    ]
    lists = columns.a_row_a_sequence(first.schema)
    segments, number = [], 0
    for each in found:
        if each.columns.a_row_a_sequence(each.schema) != lists:
            raise InputError(
                f"{each.file.label}: column {quoted(columns.events)} holds lists in just one of "
                f"this file and {first.file.label}; read them apart"
            )
        before = 0
        for unit in each.units:
            if unit.index not in each.skipped:
                segments.append(Segment(each.file, unit, before, number + before))
            before += unit.rows or 0
        if lists and columns.key is None and each.units[0].rows is None and each is not found[-1]:
            with naming(each.file.label):
                before = sum(
                    map(
                        len,
                        read_columns(
                            each.file,
                            open_reader(each.file),
                            each.units[0],
                            columns.names,
                        ),
                    )
                )
        number += before
    if not segments:
        raise InputError(f"{', '.join(map(str, inputs))}: no rows pass --where")
    if columns.time is not None and is_text(first.schema.field(first.columns.time).type):
        columns = columns.dated(_times(segments, columns), defaults)
    elif defaults is not None:
        columns = columns.dated((), defaults)
    key_types = {each.schema.field(each.columns.key).type for each in found if columns.key}
    text_keys = len(key_types) > 1 and not all(map(pa.types.is_primitive, key_types))
    events = sum(segment.unit.events for segment in segments)
    layout = Layout(columns, lists, text_keys, min(-(-events // BATCH_EVENTS), MAX_BUCKETS))
    groups = _in_groups(
        ((each.unit.events, each) for each in segments), None if lists else layout.stretch
    )
    return Plan(
        layout, tuple(Piece(at, tuple(group)) for at, group in enumerate(groups)), tuple(files)
    )


def _times(segments: Sequence[Segment], columns: Columns) -> Iterator[tuple[str, pa.Array]]:
    for each in segments:
        with naming(each.file.label):
            names = {"events": str(columns.time)}
            for rows in read_columns(
                each.file, open_reader(each.file, columns.names.values()), each.unit, names
            ):
                yield each.file.label, rows[0]


def _plan_logs(files: list[File], columns: Columns) -> Plan:
    if not (logs := in_order(files, columns)):
        raise InputError(f"{files[0].label}: no lines")
    columns = logs[0].columns.with_window()
    logs = [replace(log, columns=replace(columns, templates=None)) for log in logs]
    sizes = [
        log.file.size * (_COMPRESSION if log.file.compression else 1) // _BYTES_A_LINE + 1
        for log in logs
    ]
    groups = _in_groups(zip(sizes, logs, strict=True))
    pieces = tuple(Piece(at, logs=tuple(group)) for at, group in enumerate(groups))
    buckets = min(-(-sum(sizes) // BATCH_EVENTS), MAX_BUCKETS)
    return Plan(Layout(columns, False, False, buckets), pieces, tuple(files))


def _inspect(file: File, columns: Columns, defaults: Columns | None) -> _Inspection | None:
    with naming(file.label):
        reader = open_reader(file, columns.or_else(defaults or columns).listed(()).names.values())
        if not len(reader.schema) or not reader.units(""):
            return None
        schema = schema_of(file, reader)
        own = columns.resolved(schema, defaults)
        units, where = reader.units(str(own.events)), conditions(own.where)
        where = tuple(
            replace(each, column=column_called(each.column, schema.names)) for each in where
        )
        skipped = {
            unit.index for unit in units if not all(reader.may_hold(unit, each) for each in where)
        }
        return _Inspection(file, schema, own, units, skipped)


def _in_groups[Item](
    sized: Iterable[tuple[int, Item]], least: int | None = None
) -> Iterator[list[Item]]:
    """Gather consecutive items until they make at least so much; by default half a batch."""
    group, size = [], 0
    for events, item in sized:
        group.append(item)
        size += events
        if size >= (least or BATCH_EVENTS // 2):
            yield group
            group, size = [], 0
    if group:
        yield group
