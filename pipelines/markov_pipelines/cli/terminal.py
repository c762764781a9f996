"""Talking to a person. Users' text is never markup, and its control codes are spelled out."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import pyarrow as pa
from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from markov_engine.detect.findings import Findings
from markov_engine.io.results import check_file, write_file
from markov_engine.io.text_rows import json_lines
from markov_engine.wording import cell, printable

_TABLE_ROWS = 40
_FINDINGS = 15
_LOG_EVERY_SECONDS = 10.0
_live: list[Status] = []


def output_console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else 120)


def error_console() -> Console:
    return Console(highlight=False, stderr=True, width=None if sys.stderr.isatty() else 120)


def say(message: str) -> None:
    """Write one line to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def status(first: str, *, redrawn: bool = True) -> Iterator[Callable[[str], None]]:
    """Yield a function that shows progress: live on a terminal, else as a line now and then."""
    if redrawn and sys.stderr.isatty():
        with Console(stderr=True).status(Text(first)) as live:
            _live.append(live)
            try:
                yield lambda line: live.update(Text(line))
            finally:
                _live.pop()
        return
    due = 0.0

    def log(line: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_EVERY_SECONDS
            say(line)

    yield log


def table(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in names:
        result.add_column(Text(name), overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell(value))) for value in row))
    return result


def print_rows(batches: Iterator[pa.RecordBatch]) -> None:
    """Print a table of the first rows on a terminal, and all rows as JSON Lines into a pipe."""
    for live in _live:
        live.stop()
    if not sys.stdout.isatty():
        _write_json(sys.stdout, batches)
        return
    rows: list[dict[str, Any]] = []
    for batch in batches:
        rows += batch[: _TABLE_ROWS + 1].to_pylist()
        if len(rows) > _TABLE_ROWS:
            break
    if rows:
        output_console().print(table(list(rows[0]), (row.values() for row in rows[:_TABLE_ROWS])))
    if len(rows) > _TABLE_ROWS:
        say(f"These are the first {_TABLE_ROWS} rows. For all of them, use -o or a pipe.")


def emit_table(rows: pa.Table, output: str | None) -> None:
    """Print a table, or write it to one file."""
    batches = rows.to_batches() or [pa.RecordBatch.from_pylist([], rows.schema)]
    if output is None or output == "-":
        print_rows(iter(batches))
    else:
        check_file(output)
        write_file(output, rows.schema, batches)


def print_findings(findings: Findings) -> None:
    """Say each of the commonest causes once, with its count and an example."""
    rows = findings.rows()
    for row in rows[:_FINDINGS]:
        source = f" ({row['file'] or 'line'}:{row['line']})" if row["line"] else ""
        say(f"{row['sessions']:>7,}  {row['reason']}")
        say(f"{'':7}    {'such as ' * (row['sessions'] > 1)}{row['key']}{source}")
    if rest := findings.outliers - sum(row["sessions"] for row in rows[:_FINDINGS]):
        say(f"{rest:>7,}  of {len(rows) - _FINDINGS:,} other causes")


def row_printer(stream: TextIO) -> Callable[[pa.Table], None]:
    """Return a function that prints rows as they come: in columns on a terminal, else as JSON."""
    widths: list[int] = []

    def print_columns(rows: pa.Table) -> None:
        lines = [[printable(cell(value)) for value in row.values()] for row in rows.to_pylist()]
        if not widths:
            lines.insert(0, rows.column_names)
            widths.extend(max(map(len, column)) for column in zip(*lines[:100], strict=True))
        text = "\n".join(
            "  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines
        )
        print(text, file=sys.stdout if stream is sys.__stdout__ else sys.stderr, flush=True)

    return print_columns if stream.isatty() else lambda rows: _write_json(stream, rows.to_batches())


def _write_json(stream: TextIO, batches: Iterable[pa.RecordBatch]) -> None:
    # Under PYTHONUNBUFFERED, the stream's own buffer may write only part of what it is given.
    with open(stream.fileno(), "wb", closefd=False) as pipe:
        pipe.writelines(map(json_lines, batches))
