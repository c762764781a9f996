"""Reading files or a table into memory."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain, starmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.columns import NO_TIMES, Columns, column_called, find_column, is_list
from markov_engine.errors import InputError, naming
from markov_engine.io.grouping import Fragment, assemble, split_with_summary
from markov_engine.io.input_summary import InputSummary, normalize_log_rows, summarize_table_rows
from markov_engine.io.nested import flat_schema, flattened
from markov_engine.io.plan import plan_reading
from markov_engine.io.rows import event_rows, sequence_rows
from markov_engine.io.where import conditions, parse_filters
from markov_engine.logs.records import LogParser
from markov_engine.python_lists import reject_matrix
from markov_engine.sequences import BATCH_EVENTS, Sequences
from markov_engine.threads import in_threads


def read(
    source: Any,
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
    threads: int | None = None,
) -> Sequences:
    """Read sequences from files, folders, globs or URLs, an Arrow table, or a data frame.

    If the `events` column holds lists, each row is a sequence, and their order is kept. Otherwise
    each row is an event: rows are grouped by `key`, ordered by `time`, and cut into sessions at
    silences longer than `gap`. Such sequences come sorted by key, then by time.

    Floats, lists of numbers, and several `events` columns are numbers, and all else is symbols,
    unless `numbers` says otherwise. `split` cuts strings or text files into "letters" or "words".

    `where` keeps only the rows that pass filters such as "day>=2025-03-01".

    In log text, each line's template is its event, and its key comes from `key_pattern`, the
    field `key`, or its `window` of time.
    """
    logs = key_pattern, window, message, time_format
    columns = Columns(events, key, time, weight, gap, one_sequence, *logs, label)  # type: ignore[arg-type]
    columns = replace(columns, split=split, numbers=numbers, where=where, encoding=encoding)
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if _is_array(source):
        raise InputError(
            f"read takes paths or a table, not this {type(source).__name__}; use "
            "series.to_frame(), or Sequences.from_lists([values]) for one sequence"
        )
    if not isinstance(paths, list | tuple):
        with naming("the table"):
            return _read_table(source, columns, threads).mark_whole_input()
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            "read takes paths or a table; for lists of events use Sequences.from_lists"
        )
    plan = plan_reading(paths, columns)
    layout = plan.layout
    reader: Any = layout.sequences if layout.a_row_a_sequence else layout.fragments
    parts = list(chain(*in_threads(lambda piece: list(reader(piece)), plan.pieces, threads)))
    if not parts:
        raise InputError(f"{', '.join(map(str, paths))}: no rows")
    if layout.a_row_a_sequence:
        return Sequences.concatenate(parts).mark_whole_input()
    return _grouped(parts, layout.columns, threads).in_templates().mark_whole_input()


def as_sequences(
    data: Any, defaults: Columns | None = None, *, number_rows: bool = False
) -> Sequences:
    """Return `Sequences` as they are, or make them from lists, or from a table and `defaults`.

    number_rows: record the table row of each event, for `Sequences.restore_row_order`.
    """
    if isinstance(data, Sequences):
        return data
    if isinstance(data, np.ndarray):
        reject_matrix(data)
    if isinstance(data, list | tuple) or _is_array(data):
        if any(isinstance(row, str) for row in data):
            raise InputError(
                "expected a list of lists, but got strings; pass [values] for one sequence, or use "
                "Sequences.from_lists(values) for the letters of each string"
            )
        return Sequences.from_lists(data)
    if hasattr(data, "columns"):
        with naming("the table"):
            return _read_table(data, Columns(), None, defaults, number_rows).mark_whole_input()
    raise InputError(
        f"expected Sequences, a table or a list of lists, not this {type(data).__name__}; "
        "use read() for files, or Sequences.from_lists()"
    )


def _is_array(data: Any) -> bool:
    """Return whether `data` is a NumPy array, or a pandas or Polars series."""
    return getattr(data, "shape", ()) != () and not hasattr(data, "columns")


def _read_table(
    source: Any,
    columns: Columns,
    threads: int | None,
    defaults: Columns | None = None,
    number_rows: bool = False,
) -> Sequences:
    if hasattr(source, "iloc") and (wanted := columns.or_else(defaults or columns)).events:
        # A pandas column may mix types, which is no matter if it isn't read.
        there = list(map(str, source.columns))
        names = wanted.listed(there).names | (defaults.names if defaults else {})
        filtered = (each.column for each in conditions(columns.where))
        read = (*names.values(), *filtered)
        named = {
            find_column(name, there) for name in (*read, *(each.split(".")[0] for each in read))
        }
        source = source.assign(
            **{each: None for each in source.columns if isinstance(each, str) and each not in named}
        )
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):
        raise InputError("is a lazy frame; call its collect() first")
    try:
        table = pa.table(source)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected paths, an Arrow table or a data frame: {error}") from error
    if (schema := flat_schema(table.schema)) != table.schema:
        table = pa.Table.from_batches(map(flattened, table.to_batches()), schema)
    time = columns.time or (defaults.time if defaults else None)
    if not columns.has_log_options and (time := time and find_column(time, table.column_names)):
        times = (("its text", each) for each in table[time].chunks)
        dated = replace(columns, time=time).dated(times, defaults)
        columns = replace(columns, time_format=dated.time_format)
    for each in parse_filters(columns):
        # Arrow can't filter the string views that Polars gives.
        table = table.cast(pa.schema(map(_without_views, table.schema))).filter(
            each.holds(table[column_called(each.column, table.column_names)].combine_chunks())
        )
    if not len(table):
        raise InputError("no rows")
    # pandas stores an index that isn't 0, 1, ... as a column, which the user never made.
    table = table.drop_columns(
        [name for name in table.column_names if name.startswith("__index_level_")]
    )
    if columns.has_log_options or (defaults and defaults.templates):
        return _read_log_table(table, columns.for_logs(defaults), number_rows)
    columns = columns.resolved(table.schema, defaults)
    batches, row = [], 0
    for rows in table.to_batches(BATCH_EVENTS):
        if len(rows):
            batches.append((row, rows))
        row += len(rows)
    if columns.a_row_a_sequence(table.schema):
        return Sequences.concatenate([sequence_rows(rows, columns, row) for row, rows in batches])
    buckets = -(-len(table) // BATCH_EVENTS)

    def split_rows(first_row: int, source_rows: pa.RecordBatch) -> Iterator[Any]:
        rows = event_rows(source_rows, columns, first_row)
        summary = summarize_table_rows(rows, source_rows, columns)
        if number_rows:
            rows = rows.append_column("row", pa.array(first_row + np.arange(len(rows))))
        return split_with_summary(Fragment((first_row,), rows), summary, buckets)

    contents = chain.from_iterable(starmap(split_rows, batches))
    return _grouped(contents, columns, threads)


def _without_views(field: pa.Field) -> pa.Field:
    def plain(kind: pa.DataType) -> pa.DataType:
        if is_list(kind):
            return pa.large_list(plain(kind.value_type))
        return pa.large_string() if kind == pa.string_view() else kind

    return field.with_type(plain(field.type))


def _read_log_table(table: pa.Table, columns: Columns, number_rows: bool) -> Sequences:
    rows, parser = table.combine_chunks().to_batches()[0], LogParser(columns)
    parser.learn_fields(rows.schema.names)
    records = parser.from_fields(rows, np.arange(len(rows)), rows)
    if not len(records.rows) and columns.time_format is None:
        return _read_log_table(table, replace(columns, time_format=NO_TIMES), number_rows)
    parser.columns = columns.with_window()
    events, summary = normalize_log_rows(*parser.events(records, 1, 1))
    if number_rows:
        events = events.append_column("row", events["line"])
    return assemble(0, [Fragment((), events, ""), summary], parser.columns)[0].in_templates()


def _grouped(
    fragments: Iterable[tuple[int, Fragment | InputSummary]], columns: Columns, threads: int | None
) -> Sequences:
    buckets = defaultdict(list)
    for bucket, fragment in fragments:
        buckets[bucket].append(fragment)
    parts = in_threads(
        lambda each: assemble(each, buckets.pop(each), columns), sorted(buckets), threads
    )
    batches = list(chain(*parts))
    data = Sequences.concatenate(batches)
    if len(batches) > 1:
        data = data.take(pc.sort_indices(data.keys).to_numpy().astype("int64"))
    return replace(data, place=())
