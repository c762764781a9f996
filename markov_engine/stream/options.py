"""What a stream is told."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta

import pyarrow as pa

from markov_engine.classify.model import Classifier
from markov_engine.columns import LOG_OPTIONS, NO_TIMES, Columns, find_column
from markov_engine.detect.model import Detector
from markov_engine.errors import InputError, whole_number
from markov_engine.hmm.model import HMM
from markov_engine.io.json_records import JsonParser
from markov_engine.model import Model
from markov_engine.times import Duration

Span = str | float | timedelta
_SHARED = (
    "events",
    "more_events",
    "key",
    "more_keys",
    "time",
    "gap",
    "one_sequence",
    "encoding",
    *LOG_OPTIONS,
)

# These determine a stream's state, so it can be resumed only with the same values.
_STATE_OPTIONS = ("events", "key", "time", "gap", "lag", "belief", "next_events", *LOG_OPTIONS)


@dataclass(frozen=True)
class StreamOptions:
    """The keyword arguments of `StreamScorer`. docs/streams.md explains each."""

    events: str | None = None
    key: str | None = None
    time: str | None = None
    gap: Span | None = None
    one_sequence: bool = False
    id: str | None = None
    lateness: Span | None = None
    max_jump: Span | None = None
    lag: int | None = None
    belief: bool = False
    next_events: int = 0
    max_keys: int = 2_000_000
    max_buffered: int = 2_000_000
    key_pattern: str | None = None
    window: Span | None = None
    message: str | None = None
    time_format: str | None = None
    false_alarm_rate: float | None = None
    more_events: tuple[str, ...] = ()
    more_keys: tuple[str, ...] = ()
    encoding: str | None = None  # of the files that a host reads
    fitted_format: str | None = None  # of the model's times; `for_model` sets it
    dimensions: int = 0  # of the model's events; `for_model` sets it
    log: bool = False  # the input is log text; `for_model` works it out

    def __post_init__(self) -> None:
        columns = self.columns
        for name in ("events", "more_events", "key", "more_keys", "encoding"):
            object.__setattr__(self, name, getattr(columns, name))
        for name in ("gap", "lateness", "max_jump", "window"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(Duration.parse(name, value)))
        for name, least in (("lag", 0), ("next_events", 0), ("max_keys", 1), ("max_buffered", 1)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, least, 10**9))

    @property
    def columns(self) -> Columns:
        return Columns(**{name: getattr(self, name) for name in _SHARED})

    @property
    def names(self) -> dict[str, str]:
        """The column of each role that has one."""
        if self.log:
            return {"events": "event", "key": "key", "time": "time"}
        return self.columns.names | ({} if self.id is None else {"id": self.id})

    @property
    def has_times(self) -> bool:
        return self.time_format != NO_TIMES if self.log else self.time is not None

    def format_option(self, name: str) -> str | None:
        """Return an option's value as its flag takes it; None if it is not set."""
        value = getattr(self, name)
        if name in ("events", "key"):
            value = ",".join(
                self.columns.event_columns if name == "events" else self.columns.key_columns
            )
        return None if value in (None, "") else str(value)

    def list_state_differences(self, other: StreamOptions) -> list[str]:
        """Return the options that differ from `other`'s, among those that determine the state."""
        return [
            name for name in _STATE_OPTIONS if self.format_option(name) != other.format_option(name)
        ]

    def json_parser(self) -> JsonParser:
        vector = self.events if self.dimensions > 1 and not self.more_events else None
        return JsonParser(self.names.values(), self.check_keyless, vector)

    def check_keyless(self, there: Iterable[str]) -> None:
        """Refuse to blend all keys into one because the key's column was forgotten."""
        if self.key is None and not self.log:
            names = dict.fromkeys([*self.columns.names.values(), *there])
            others = [
                each
                for each in names
                if each in self.columns.names.values()
                or not find_column(each, list(self.names.values()))
            ]
            self.columns.resolved(pa.schema((name, pa.string()) for name in others))

    def for_model(self, model: Model) -> StreamOptions:
        """Return these options checked, with the model's columns for those not given."""
        fitted = model.columns or Columns()
        if self.false_alarm_rate is not None and not isinstance(model, Detector):
            raise InputError(f"--false-alarm-rate is for a detector, and this is a {model.kind}")
        if not isinstance(model, HMM) and (
            self.lag is not None or (self.belief and not isinstance(model, Classifier))
        ):
            raise InputError(
                f"--lag and --belief are about hidden states, and a {model.kind} has none"
            )
        if self.next_events and (model.dimensions or isinstance(model, Classifier)):
            raise InputError("--next-events is for a chain or an HMM whose events are symbols")
        if self.columns.has_log_options or (fitted.templates and self.events is None):
            if self.id is not None:
                raise InputError("--id names a column, and a log's lines have none")
            columns = self.columns.for_logs(fitted).with_window()
            columns = replace(columns, gap=columns.gap or columns.window)
            shared = {name: getattr(columns, name) for name in _SHARED}
            return replace(self, **shared, log=True, lateness=self.lateness or "0")
        whole = () if model.dimensions > 1 else self.columns.event_columns
        columns = self.columns.listed(whole).or_else(fitted)
        if columns.events is None:
            raise InputError("name the column of events with --events")
        if columns.time is None and columns.gap is not None:
            raise InputError("--gap cuts sessions by time; name the time column with --time")
        shared = {name: getattr(columns, name) for name in _SHARED}
        form = None if fitted.templates else fitted.time_format
        return replace(self, **shared, dimensions=model.dimensions, fitted_format=form)
