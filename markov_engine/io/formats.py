"""Parquet, CSV and JSON Lines: each tells its schema and its units of work, and reads one unit."""

import io
import json
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from markov_engine.columns import column_called, is_list
from markov_engine.decimals import from_semicolon_file
from markov_engine.errors import InputError, quoted
from markov_engine.io.csv_header import find_header
from markov_engine.io.json_errors import locate_json_errors
from markov_engine.io.listing import File
from markov_engine.io.nested import check_json_depth, flat_schema, flattened
from markov_engine.io.storage import open_file
from markov_engine.io.text import MAX_ROW_BYTES, NAME_THE_ENCODING, open_text
from markov_engine.io.where import Condition
from markov_engine.sequences import BATCH_EVENTS

_SAMPLE_BYTES, _HEAD_BYTES = 1 << 16, 1 << 10
_TOO_LONG = f"has a row of over {MAX_ROW_BYTES:,} bytes, or a quote that is never closed"
_BUFFER_BYTES = 8 << 20  # so that a huge row group is never read whole
_BYTES_AN_EVENT = 16  # in text, roughly; only the sizes of batches depend on it


@dataclass(frozen=True)
class Unit:
    """A row group, or a whole text file."""

    index: int
    rows: int | None  # None if only reading it would tell
    events: int  # roughly, and never fewer than its rows


class Reader(Protocol):
    """An open file."""

    schema: pa.Schema  # empty for a file with nothing in it
    ragged: list[str] | None  # if a list, rows with the wrong number of cells go there
    decimal_commas: bool  # whether its numbers are likely to have them

    def units(self, events: str) -> list[Unit]: ...

    def may_hold(self, unit: Unit, condition: Condition) -> bool: ...

    def read(self, unit: Unit, columns: list[str], events: str) -> Iterator[pa.RecordBatch]: ...


class _Parquet:
    ragged, decimal_commas = None, False

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        self._source = open_file(file.path)
        try:
            self._metadata = pq.read_metadata(self._source)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"is cut short or not Parquet; copy it again, or leave it out ({error})"
            ) from error
        self.schema = self._metadata.schema.to_arrow_schema()

    def _leaves(self, column: str) -> dict[int, str]:
        paths = (leaf.path for leaf in self._metadata.schema)
        return {
            at: path
            for at, path in enumerate(paths)
            if f"{path}.".replace(".list.element.", ".").startswith(f"{column}.")
        }

    def units(self, events: str) -> list[Unit]:
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        leaves = self._leaves(events)
        return [
            Unit(
                at,
                group.num_rows,
                max([group.num_rows, *(group.column(leaf).num_values for leaf in leaves)]),
            )
            for at, group in enumerate(groups)
            if group.num_rows
        ]

    def may_hold(self, unit: Unit, condition: Condition) -> bool:
        group = self._metadata.row_group(unit.index)
        for at, path in self._leaves(condition.column).items():
            known = group.column(at).statistics
            if path == condition.column and known is not None and known.has_min_max:
                return condition.may_hold(known.min, known.max)
        return True

    def read(self, unit: Unit, columns: list[str], events: str) -> Iterator[pa.RecordBatch]:
        # Arrow can't read delta-encoded strings as a dictionary.
        group = self._metadata.row_group(unit.index)
        coded = [
            path
            for at, path in self._leaves(events).items()
            if "DELTA" not in str(group.column(at).encodings)
        ]
        file = pq.ParquetFile(
            self._source,
            metadata=self._metadata,
            read_dictionary=coded,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
        )
        assert unit.rows is not None
        rows = -(-unit.rows // max(round(unit.events / BATCH_EVENTS), 1))
        roots = [each.name for each in _pruned(self.schema, columns)]
        return iter(file.iter_batches(rows, [unit.index], roots, use_threads=False))


class _Text:
    schema: pa.Schema
    ragged: list[str] | None = None
    decimal_commas = False

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        self._file, self._wanted = file, wanted
        with open_text(file) as stream:
            self._sample = stream.read(_SAMPLE_BYTES)
        if b"\0" in self._sample[:_HEAD_BYTES]:
            raise InputError(f"holds NUL bytes; if it is text, {NAME_THE_ENCODING}")
        with _explaining():
            self.schema = self._find_schema() if self._sample.strip() else pa.schema([])

    def _find_schema(self) -> pa.Schema:
        raise NotImplementedError

    def may_hold(self, unit: Unit, condition: Condition) -> bool:
        return True

    def units(self, events: str) -> list[Unit]:
        size = self._file.size * (5 if self._file.compression else 1)
        return [Unit(0, None, size // _BYTES_AN_EVENT + 1)]


class _Csv(_Text):
    """Every column is read as text, so that ids stay as typed: 007 is not 7, and NA is a symbol."""

    def _find_schema(self) -> pa.Schema:
        text = self._sample.decode("utf-8-sig", errors="replace")
        self._header = find_header(text, self._wanted, whole=len(self._sample) < _SAMPLE_BYTES)
        if any("\ufffd" in name for name in self._header.names):
            raise InputError(f"its header is not UTF-8; {NAME_THE_ENCODING}")
        self.decimal_commas = self._header.delimiter == ";"
        return pa.schema([(name, pa.string()) for name in self._header.names if name.strip()])

    def read(self, unit: Unit, columns: list[str], events: str) -> Iterator[pa.RecordBatch]:
        with open_text(self._file) as stream:
            batches = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    block_size=MAX_ROW_BYTES, skip_rows=self._header.lines_above, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._header.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=self._on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self._header.names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            last = None
            for batch in batches:
                last = batch.columns[-1][-1].as_py() if len(batch) else last
                # Spreadsheets save an empty row as a line of delimiters.
                filled = reduce(pc.or_, map(pc.is_valid, batch.columns))
                cells = batch if batch.num_columns == 1 else batch.select(columns).filter(filled)
                if events in columns:
                    _refuse_lists(events, cells[events])
                yield pa.record_batch({name: _unpadded(name, cells[name]) for name in columns})
        if last and "\n" in last and not self._ends_in_a_quote():
            raise InputError(f"has a quote that is never closed, before {quoted(last)}; close it")

    def _ends_in_a_quote(self) -> bool:
        """Arrow takes all that follows an unclosed quote for one cell."""
        end = b""
        with open_text(self._file) as stream:
            while block := stream.read(MAX_ROW_BYTES):
                end = block.rstrip()[-1:] or end
        return end == b'"'

    def _on_ragged(self, row: Any) -> str:
        if row.text.strip(" ,;\t|"):
            if self.ragged is None:
                return "error"
            self.ragged.append(row.text)
        return "skip"


def _unpadded(name: str, cells: pa.Array) -> pa.Array:
    """Where a column's name is padded, as in "user, page", the spaces in its cells are layout."""
    if name == name.strip():
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _refuse_lists(name: str, cells: pa.Array) -> None:
    sample = cells[:1000].drop_null()
    bracketed = pc.all(pc.match_substring_regex(sample, r"(?s)^\[.*\]$")).as_py()
    if bracketed and pc.any(pc.match_substring_regex(sample, ",|' '")).as_py():
        raise InputError(
            f"column {quoted(name)} holds lists written as text, such as {quoted(sample[0])}; "
            "save a row a sequence as Parquet or JSON Lines"
        )


class _JsonLines(_Text):
    """Types come from the file's first block. Text that looks like a date stays text."""

    def _find_schema(self) -> pa.Schema:
        if self._sample.lstrip().startswith(b"["):
            raise InputError("holds one JSON array; write JSON Lines, an object on each line")
        with open_text(self._file) as stream:
            head = stream.read(MAX_ROW_BYTES)
        if len(head) == MAX_ROW_BYTES:
            head = head[: head.rfind(b"\n") + 1]
        if not head:
            raise InputError(_TOO_LONG)
        check_json_depth(head)
        head = head.decode(errors="replace").encode()  # A bad byte matters only if it is read.
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES)
        with locate_json_errors(self._file, pa.schema([])):
            try:
                inferred = pyarrow.json.read_json(pa.BufferReader(head), options).schema
            except pa.ArrowInvalid as error:
                if "changed from" not in str(error) or not (inferred := _first_types(head)):
                    raise
        return pa.schema([(field.name, _as_written(field.type)) for field in inferred])

    def read(self, unit: Unit, columns: list[str], events: str) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(_pruned(self.schema, columns))
        with locate_json_errors(self._file, wanted), open_text(self._file) as stream:
            batches = pyarrow.json.open_json(
                stream,
                pyarrow.json.ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES),
                pyarrow.json.ParseOptions(
                    explicit_schema=wanted, unexpected_field_behavior="ignore"
                ),
            )
            for batch in batches:
                batch.validate(full=True)  # The parser takes any bytes for text.
                yield batch


class _Prose(_Text):
    """Plain text, as a column called "text": a row a line, or one row for all of it."""

    def _find_schema(self) -> pa.Schema:
        return pa.schema({"text": pa.large_string()})

    def read(self, unit: Unit, columns: list[str], events: str) -> Iterator[pa.RecordBatch]:
        with io.TextIOWrapper(open_text(self._file), "utf-8-sig") as stream:
            try:
                while lines := stream.readlines(
                    BATCH_EVENTS if self._file.prose == "lines" else -1
                ):
                    texts = lines if self._file.prose == "lines" else ["".join(lines)]
                    yield pa.record_batch(
                        [pc.utf8_rtrim(pa.array(texts, pa.large_string()), "\n")], self.schema
                    )
            except UnicodeDecodeError as error:
                raise InputError(f"is not UTF-8 ({error}); {NAME_THE_ENCODING}") from error


def _first_types(lines: bytes) -> pa.Schema:
    """Give each field its type in the first rows, so that one of mixed type only fails if read."""
    rows: list[dict[str, Any]] = []
    for line in lines.splitlines()[:1000]:
        with suppress(ValueError, TypeError):
            rows.append(dict(json.loads(line)))
    return pa.schema(_types_in(rows))


def _types_in(rows: list[dict[str, Any]]) -> dict[str, pa.DataType]:
    types = {name: pa.string() for row in rows for name in row if name.isprintable()}
    for name in types:
        values = [row[name] for row in rows if row.get(name) is not None]
        if values and all(isinstance(each, dict) for each in values):
            types[name] = pa.struct(_types_in(values))
        else:
            types[name] = _infer_leading_type(values)
    return types


def _infer_type(values: list[Any]) -> pa.DataType | None:
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        return pa.array(values).type
    return None


def _infer_leading_type(values: list[Any]) -> pa.DataType:
    """Return the type before the first conflicting value, so that reading fails at that value."""
    if (common_type := _infer_type(values)) is not None:
        return common_type
    conflict_index = bisect_left(
        range(len(values)), True, key=lambda index: _infer_type(values[: index + 1]) is None
    )
    return _infer_type(values[:conflict_index])


def _pruned(fields: Iterable[pa.Field], columns: Collection[str]) -> Iterator[pa.Field]:
    """Yield the fields that hold some columns, and in a struct no others."""
    for field in fields:
        below = [
            each.removeprefix(f"{field.name}.")
            for each in columns
            if each.startswith(f"{field.name}.")
        ]
        if below and pa.types.is_struct(field.type):
            yield field.with_type(pa.struct(_pruned(field.type, below)))
        elif below or field.name in columns:
            yield field


def _as_written(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _as_written(field.type)) for field in kind])
    if is_list(kind):
        return pa.list_(_as_written(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) or pa.types.is_null(kind) else kind


def open_reader(file: File, wanted: Collection[str] = ()) -> Reader:
    """Open a file. The `wanted` columns settle what its own contents leave in doubt."""
    readers: dict[str | None, Any] = {
        "parquet": _Parquet,
        "csv": _Csv,
        "jsonl": _JsonLines,
        "prose": _Prose,
    }
    reader: Reader = readers[file.format](file, wanted)
    return reader


def schema_of(file: File, reader: Reader) -> pa.Schema:
    """Return a file's columns, its partition folders among them."""
    folders = [name for name, _ in file.partition if name not in reader.schema.names]
    return pa.schema(
        [*flat_schema(reader.schema), *(pa.field(name, pa.string()) for name in folders)]
    )


def read_columns(
    file: File, reader: Reader, unit: Unit, names: dict[str, str], *, numbers: bool = False
) -> Iterator[pa.RecordBatch]:
    """Yield a unit's rows, with the column of each role under the name given for it.

    `numbers` says that the events are that.
    """
    there, folders = schema_of(file, reader).names, dict(file.partition)
    spelled = {name: column_called(name, there) for name in names.values()}
    flat = flat_schema(reader.schema).names
    stored = [name for name in dict.fromkeys(spelled.values()) if name in flat]
    kinds = ("time", "weight", "events") if numbers else ("time", "weight")
    numeric = {
        name for role, name in names.items() if reader.decimal_commas and role.startswith(kinds)
    }
    batches = reader.read(unit, stored or flat[:1], spelled[names["events"]])
    with _explaining():
        for rows in map(flattened, batches):
            found = {
                name: rows[actual]
                if actual in stored
                else pa.repeat(pa.scalar(folders[actual], pa.string()), len(rows))
                for name, actual in spelled.items()
            }
            found |= {name: from_semicolon_file(found[name]) for name in numeric}
            yield pa.record_batch(found)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error) or "Invalid encoding" in str(error):
            raise InputError(f"is not UTF-8 ({error}); {NAME_THE_ENCODING}") from error
        if "straddl" in str(error):
            raise InputError(_TOO_LONG) from error
        raise
