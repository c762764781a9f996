"""Which columns of a table hold the events, and how its rows make up sequences."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from markov_engine import dates
from markov_engine.errors import InputError, quoted, unknown
from markov_engine.io.where import conditions
from markov_engine.logs.templates import Templates
from markov_engine.times import Duration

ROLES = ("events", "key", "time", "weight", "label")
_SEVERAL = {"events": "more_events", "key": "more_keys"}
UNITS = ("letters", "words")
NO_TIMES = "none"  # as a log's time format
LOG_OPTIONS = ("key_pattern", "window", "message", "time_format")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind,
        pa.ListType
        | pa.LargeListType
        | pa.FixedSizeListType
        | pa.ListViewType
        | pa.LargeListViewType,
    )


def find_column(name: str, names: Sequence[str]) -> str | None:
    """Return the column called `name`, or else the one that differs in case or outer spaces."""
    found = [each for each in names if each == name] or [
        each for each in names if each.strip().casefold() == name.strip().casefold()
    ]
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are called {quoted(name)}; rename all but one")
    return found[0] if found else None


def column_called(name: str, names: Sequence[str]) -> str:
    """Return what `find_column` does, or refuse the name."""
    if (found := find_column(name, names)) is None:
        raise InputError(unknown("column", name, names))
    return found


@dataclass(frozen=True)
class Columns:
    """The names of the columns to read. A model keeps those that it was fitted with."""

    events: str | None = None
    key: str | None = None
    time: str | None = None
    weight: str | None = None
    gap: str | None = None
    one_sequence: bool = False
    key_pattern: str | None = None
    window: str | None = None
    message: str | None = None
    time_format: str | None = None
    label: str | None = None
    templates: Templates | None = None  # of a log, once they are learned
    more_events: tuple[str, ...] = ()  # where an event is several numbers: the other columns
    split: str | None = None  # the events are the letters or the words of a string
    # Whether the events are numbers; None leaves it to their type. A model knows its own kind.
    numbers: bool | None = field(default=None, compare=False)

    more_keys: tuple[str, ...] = ()  # where the key is several columns: the others
    # A model's filters and encoding play no part in later reads.
    where: Any = field(default=(), compare=False)
    encoding: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        filters = (self.where,) if isinstance(self.where, str) else tuple(self.where or ())
        object.__setattr__(self, "where", filters)
        conditions(filters)
        for role, others in _SEVERAL.items():
            first, more = getattr(self, role), getattr(self, others)
            if isinstance(first, list | tuple) and first:
                first, *more = first
            object.__setattr__(self, role, first)
            object.__setattr__(self, others, tuple(more))
            if not all(isinstance(name, str) for name in more):
                raise InputError(f"columns are named by text, not {(first, *more)!r}; rename them")
        if self.encoding is not None:
            object.__setattr__(self, "encoding", _encoding(self.encoding))
        if self.split not in (None, *UNITS):
            raise InputError(unknown("unit", self.split, UNITS))
        if isinstance(self.templates, dict):
            object.__setattr__(self, "templates", Templates(**self.templates))
        for name in ("key_pattern", "time_format"):
            if not isinstance(text := getattr(self, name), str | None) or text == "":
                raise InputError(f"{name} must be some text, not {text!r}")
        for role in (*ROLES, "message"):
            if not isinstance(name := getattr(self, role), str | None):
                raise InputError(f"{role} must be the name of one column, not {name!r}")
        for name in ("gap", "window"):
            if (span := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(Duration.parse(name, span)))
        if len(ways := self._groupings) > 1:
            flags = (f"--{each.replace('_', '-')}" for each in list(ways)[:2])
            raise InputError(f"give {' or '.join(flags)}, not both")

    @property
    def _groupings(self) -> dict[str, Any]:
        names = ("key", "key_pattern", "window", "one_sequence")
        return {name: value for name in names if (value := getattr(self, name))}

    @property
    def has_log_options(self) -> bool:
        return any(each is not None for each in (self.key_pattern, self.window, self.message))

    @property
    def keys_span_sessions(self) -> bool:
        """Whether one key of a log may stand for many sessions."""
        return self.one_sequence or self.gap is not None

    def for_logs(self, defaults: Columns | None) -> Columns:
        """Return these options for log text, with a model's for those not given."""
        if self.events or self.weight or self.label:
            raise InputError(
                "in a log each line's template is the event, so leave out --events, --weight and "
                "--label; --message names a field of text"
            )
        if self.more_keys:
            raise InputError("a log's key is one field, or what --key-pattern finds")
        if defaults is None:
            return self
        if defaults.templates is None:
            raise InputError("the input is log text, and the model wasn't fitted on logs")
        names = ("time", "gap", "message", "time_format", "templates")
        own = {name: getattr(self, name) or getattr(defaults, name) for name in names}
        own |= {"where": self.where, "encoding": self.encoding}
        return Columns(**own, **(self._groupings or defaults._groupings))

    def with_window(self) -> Columns:
        """Return these options for a log, with windows if nothing else tells sequences apart."""
        timed = self.time_format != NO_TIMES
        for name in () if timed else ("gap", "window"):
            span = getattr(self, name)
            if span is not None and Duration.parse(name, span).has_unit:
                raise InputError(
                    f"the log has no times, so its {name} is a number of lines, not {span}; or "
                    "describe its times with --time-format"
                )
        return self if self._groupings else replace(self, window="1m" if timed else "100")

    @property
    def names(self) -> dict[str, str]:
        """The column of each role that has one."""
        more = {
            f"{role} {at}": name
            for role, others in _SEVERAL.items()
            for at, name in enumerate(getattr(self, others), 2)
        }
        return {role: name for role in ROLES if (name := getattr(self, role)) is not None} | more

    @property
    def event_columns(self) -> tuple[str, ...]:
        return () if self.events is None else (self.events, *self.more_events)

    @property
    def key_columns(self) -> tuple[str, ...]:
        return () if self.key is None else (self.key, *self.more_keys)

    def a_row_a_sequence(self, schema: pa.Schema) -> bool:
        return self.split is not None or is_list(schema.field(self.events).type)

    def listed(self, names: Sequence[str]) -> Columns:
        """Return these columns with names such as "x,y" taken apart, unless one is so called."""
        apart: dict[str, Any] = {
            role: [each.strip() for each in name.split(",")]
            for role in _SEVERAL
            if "," in (name := getattr(self, role) or "") and not find_column(name, names)
        }
        return replace(self, **apart) if apart else self

    def resolved(self, schema: pa.Schema, defaults: Columns | None = None) -> Columns:
        """Return these columns as `schema` spells them, checked, and with the rest worked out.

        `defaults` are a model's columns, which stand in for those not given.
        """
        columns = self.listed(schema.names)
        columns = columns if defaults is None else columns._completed(schema, defaults)
        if columns.events is None:
            columns = replace(columns, events=_only_events_column(schema, columns))
        spelled: dict[str, Any] = {
            role: column_called(name, schema.names)
            for role, name in columns.names.items()
            if role in ROLES
        } | {
            others: [column_called(name, schema.names) for name in getattr(columns, others)]
            for others in _SEVERAL.values()
        }
        columns = replace(columns, **spelled)
        columns._check_layout(schema)
        return columns

    def _completed(self, schema: pa.Schema, defaults: Columns) -> Columns:
        def present(name: str | None) -> str | None:
            return None if name is None else find_column(name, schema.names)

        weight = self.weight or present(defaults.weight)
        numbers = defaults.numbers if self.numbers is None else self.numbers
        more = self.more_events if self.events else defaults.more_events
        lists = [each.name for each in schema if is_list(each.type)]
        events = self.events or present(defaults.events) or (None if lists else defaults.events)
        own = replace(
            self, weight=weight, numbers=numbers, label=self.label or present(defaults.label)
        )
        fitted = all(map(present, defaults.key_columns)) and defaults.key_columns
        key: Any = self.key_columns or fitted or None
        if (present(events) in lists) if events else lists:
            return replace(own, events=events, more_events=more if events else (), key=key)
        if split := self.split or defaults.split:
            key = None if self.one_sequence else key
            return replace(
                own, events=self.events or present(defaults.events), key=key, split=split
            )
        # For event rows, a column that is missing here must be an error, not a different grouping.
        return replace(own.or_else(defaults), events=events)

    def or_else(self, defaults: Columns) -> Columns:
        """Return these columns of event rows, with `defaults` for those not given."""
        key: Any = self.key_columns or (None if self.one_sequence else defaults.key_columns or None)
        return replace(
            self,
            events=self.events or defaults.events,
            more_events=self.more_events if self.events else defaults.more_events,
            key=key,
            time=self.time or defaults.time,
            gap=self.gap or defaults.gap,
            one_sequence=self.one_sequence or (defaults.one_sequence and self.key is None),
        )

    def dated(self, times: Iterable[tuple[str, pa.Array]], defaults: Columns | None) -> Columns:
        """Return these columns with a time format: as given, as `times` show, or else a model's.

        `times` are batches with their files' names, and are read only until a date settles it.
        """
        if self.time is None or self.time_format is not None:
            return self
        defaults = None if defaults is None or defaults.templates else defaults
        fitted, doubt = None if defaults is None else defaults.time_format, None
        for file, values in times:
            by_model = dates.is_format(fitted) and dates.begin_like(values, fitted)
            if by_model or not dates.begin_like(values):
                break
            if order := dates.shown_order(values):
                return replace(self, time_format=order)
            doubt = doubt or f"{file}: column {quoted(self.time)} {dates.unsettled(values)}"
        if doubt and fitted not in dates.ORDERS:
            raise InputError(doubt)
        return replace(self, time_format=fitted)

    def _check_layout(self, schema: pa.Schema) -> None:
        if self.more_events and (self.numbers is False or self.split):
            raise InputError(
                "an event in several columns must be numbers; name one column of symbols, or fit "
                "an HMM with --emission gaussian"
            )
        if self.time_format == NO_TIMES or (self.time_format and not (self.time or self.where)):
            raise InputError("in a table, --time-format describes the column that --time names")
        if self.split and is_list(schema.field(self.events).type):
            raise InputError(f"column {quoted(self.events)} already holds lists; leave out --split")
        if self.a_row_a_sequence(schema):
            if self.time or self.gap or (self.one_sequence and not self.split):
                held = "text to split" if self.split else "lists"
                raise InputError(
                    f"column {quoted(self.events)} holds {held}, so each row is a whole sequence; "
                    "--time, --gap and --one-sequence are for a row an event"
                )
            return
        if self.gap is not None and self.time is None:
            raise InputError("--gap cuts sessions by time; name the time column with --time")
        used = (*self.event_columns, self.time, self.label)
        others = [name for name in schema.names if name not in used]
        if self.key is None and others and not self.one_sequence:
            raise InputError(
                "each row is an event: name the column that tells sequences apart with --key "
                f"(other columns: {', '.join(others)}), or give --one-sequence"
            )


def _encoding(name: str) -> str | None:
    """Return an encoding's usual name, or None for UTF-8."""
    try:
        "a".encode(name)
    except LookupError, TypeError, ValueError:
        raise InputError(
            f"no encoding {quoted(name)}; usual ones are cp1252, latin-1 and utf-16"
        ) from None
    return None if (found := codecs.lookup(name).name).startswith("utf-8") else found


def _only_events_column(schema: pa.Schema, columns: Columns) -> str:
    free = [each for each in schema if each.name not in columns.names.values()]
    candidates = [each for each in free if is_list(each.type)] or free
    if len(candidates) != 1:
        names = ", ".join(each.name for each in candidates or schema)
        raise InputError(f"name the column of events with --events (columns: {names})")
    return str(candidates[0].name)
