"""`StreamScorer`: events in, in any order within the lateness; scores, sessions and rejects out."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from markov_engine.detect.model import gap_microseconds
from markov_engine.errors import InputError
from markov_engine.io.model_file import (
    Fields,
    checking,
    header_of,
    pack,
    prefixed,
    unpack,
    unprefixed,
)
from markov_engine.model import Model
from markov_engine.stream import rejects
from markov_engine.stream.input_ranges import InputRanges
from markov_engine.stream.intake import Intake
from markov_engine.stream.log_lines import LogEvents, LogLines
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.ordering import Horizons, Origin
from markov_engine.stream.session_scorer import SessionScorer
from markov_engine.stream.store import joined
from markov_engine.stream.timeline import FOREVER, Timeline
from markov_engine.symbols import arrow_array

SNAPSHOT = "stream snapshot"
COUNTS = (
    *("events", "sessions", "alerts", *rejects.REASONS),
    *("novel", "null"),
    *("closed_at_bound", "released_at_bound", "lines", "keyless", "clock_changes", "source_gaps"),
)
_CHUNK_EVENTS = 1 << 16
# An input whose latest event is older than this, and than the gap, is taken to be finished.
_FINISHED_INPUT_SECONDS = 3600
_FINISHED_INPUT_SECONDS_WITHOUT_GAP = 86_400


@dataclass(frozen=True)
class StreamOutput:
    events: pa.Table
    sessions: pa.Table
    rejected: pa.Table
    alerts: pa.Table  # only a detector has any


class StreamScorer:
    """Scores a stream in which many keys interleave, as a batch job would score all of it.

    The options are the fields of `StreamOptions`; columns default to the model's. It is a state
    machine with no thread, timer or file: a host calls it, from one thread.
    """

    def __init__(self, model: Model, **options: Any) -> None:
        if not isinstance(model, Model):
            raise InputError(
                f"expected a model, such as load() returns, not {type(model).__name__}"
            )
        self.model = model
        self.options = StreamOptions(**options).for_model(model)
        self.counts = Counter(dict.fromkeys(COUNTS, 0))
        self.intake = Intake(self.options)
        self._order = self.intake.order
        self._input_ranges = InputRanges(gap_microseconds(self.options.gap))
        self._current = SessionScorer(model, self.options, self.intake, self._input_ranges)
        self._replaced: list[SessionScorer] = []  # they finish their sessions, and open none
        if self._current.raises_alerts and "time" in self.options.names:
            self._order.input_ranges = self._input_ranges
        self.log = None
        if self.options.log and model.columns and model.columns.templates:
            self.log = LogLines(self.options.columns, model.columns.templates)
        self._empty_tables: tuple[Any, dict[str, pa.Table]] = None, {}

    @property
    def open_sessions(self) -> int:
        return sum(len(scorer.sessions) for scorer in self._session_scorers)

    @property
    def buffered(self) -> int:
        """The events that wait for the watermark."""
        return len(self._order)

    @property
    def watermark(self) -> float | None:
        """In seconds since the epoch, once there is one and if the times are a clock's."""
        return self._convert_to_seconds(self._order.watermark.value)

    @property
    def latest_time(self) -> float | None:
        """The latest event time that is no outlier, in the same terms as `watermark`."""
        return self._convert_to_seconds(self._order.estimate_latest_time())

    @property
    def next_due(self) -> float | None:
        """The earliest argument to `advance_to` that would score an event or close a session."""
        expiries = (scorer.sessions.quietest + scorer.gap + 1 for scorer in self._session_scorers)
        due = min(self._order.waiting.earliest, *expiries)
        return self._convert_to_seconds(due + self._order.spans.lateness) if due < FOREVER else None

    @property
    def replaced_models(self) -> list[Model]:
        """The earlier models that still have open sessions."""
        return [scorer.model for scorer in self._replaced]

    @property
    def _session_scorers(self) -> list[SessionScorer]:
        return [*self._replaced, self._current]

    def push(
        self, batch: Any, *, records: pa.Array | None = None, origin: Origin | None = None
    ) -> StreamOutput:
        """Take an Arrow batch or table, or a data frame, of events in source order.

        records: each row's original text, to be kept if it is rejected.
        """
        origin = origin or Origin()
        previous_watermark = self._begin_push(origin)
        table, first = pa.table(batch).combine_chunks(), 0
        for part in table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]:
            if self.log and records is None:
                self._accept_log(
                    self.log.of_table(part, self.counts["lines"] + 1), len(part), origin
                )
            else:
                part_records = None if records is None else records[first : first + len(part)]
                self._current.output["rejected"] += self.intake.accept(part, part_records, origin)
            first += len(part)
        return self._finish_push(previous_watermark)

    def push_lines(
        self,
        lines: Any,
        *,
        file: str | None = None,
        line: int | None = None,
        origin: Origin | None = None,
    ) -> StreamOutput:
        """Take lines of a log, as a list or an Arrow array. The first is `line` of `file`."""
        if self.log is None or isinstance(lines, str | bytes):
            raise InputError("push_lines takes a list of lines, for a model fitted on log text")
        origin = origin or Origin(starts_file=line == 1)
        previous_watermark = self._begin_push(origin)
        lines, position = arrow_array("lines", lines), self.counts["lines"] + 1
        self._accept_log(
            self.log.of_lines(lines, file, line or position, position), len(lines), origin
        )
        return self._finish_push(previous_watermark)

    def idle(self, seconds: float) -> StreamOutput:
        """Say that a live source has been caught up and silent for this long since its last event.

        Events are scored and sessions closed as if that much event time had passed. It makes no
        event late unless its own session has moved past it, so a slow replay loses nothing.
        """
        max_gap = max(scorer.gap for scorer in self._session_scorers)
        self._process_until(self._order.idle(seconds, max_gap))
        return self._take_output()

    def suspend(self, wall_time: float, utc_offset: float = 0) -> StreamOutput:
        """End a run over an input that may still grow, at this epoch time.

        Sessions stay open until their gap has run out by the wall clock. All close if the input
        is old, or if its times are not a clock's. `utc_offset` is the local zone's, in seconds.
        """
        timeline = self.intake.timeline
        if timeline is None or (latest_time := self.latest_time) is None:
            return self.close()
        if pa.types.is_timestamp(timeline.kind) and timeline.kind.tz is None:
            # The times may be UTC or local. The earlier reading closes fewer sessions.
            wall_time += min(utc_offset, 0)
        max_age: float = _FINISHED_INPUT_SECONDS_WITHOUT_GAP
        if self.options.gap is not None:
            timeout = timeline.to_seconds(self._current.gap + self._order.spans.lateness)
            max_age = max(timeout, _FINISHED_INPUT_SECONDS)
        if wall_time - latest_time > max_age:
            return self.close()
        horizon = self._convert_to_horizon(timeline, wall_time)
        self._process_until(Horizons(horizon, horizon))
        return self._take_output()

    def advance_to(self, seconds: float) -> StreamOutput:
        """Say that the source has reached this epoch time, as a runner's watermark does."""
        if (timeline := self.intake.timeline) is not None:
            self._order.watermark.advance(self._convert_to_horizon(timeline, seconds))
            self._process_until(self._order.take_horizons())
        return self._take_output()

    def close(self, *, partial: bool = False) -> StreamOutput:
        """Score all that waits, and close every session: as partial if the stream was cut short."""
        self._order.resolve_suspects()
        self._input_ranges.input_ended = True
        self._process_until(Horizons(FOREVER, self._order.estimate_latest_time()))
        self._close_all(self._session_scorers, partial=partial)
        self._input_ranges.input_ended = False
        return self._take_output()

    def take_over(self, other: StreamScorer) -> StreamOutput:
        """Continue the input of a scorer with another model or other options.

        If both raise alerts from the same events, the open sessions finish under `other`'s model,
        so that none loses its alert. Otherwise they close as partial, and their rows are returned.
        """
        keeps_sessions = (
            self._current.raises_alerts
            and other._current.raises_alerts
            and set(self.options.list_state_differences(other.options)) <= {"gap"}
        )
        if not keeps_sessions:
            other._close_all(other._session_scorers, partial=True)
        output = other._take_output()
        self.counts = other.counts.copy()
        self.intake.restore(other.intake.to_fields())
        if (waiting := self._order.waiting.release(FOREVER)) is not None:
            self._order.waiting.add(self._current.match_templates(waiting))
        if keeps_sessions:
            if self.log and other.log:
                self.log.restore(other.log.to_fields())
            self._input_ranges.restore(other._input_ranges.to_fields())
            for scorer in other._session_scorers:
                self._add_replaced(scorer.model, scorer.options, scorer.to_fields())
        return output

    def snapshot(self) -> bytes:
        """Return the whole state, for `restore`. It holds no pickle, and not the model."""
        packed = io.BytesIO()
        pack(header_of("stream", None) | self.to_fields(), packed, compress=False)
        return packed.getvalue()

    @classmethod
    def restore(cls, model: Model, snapshot: bytes) -> StreamScorer:
        return cls.from_fields(model, unpack(io.BytesIO(snapshot), SNAPSHOT))

    def to_fields(self) -> Fields:
        return {
            "model": self.model.fingerprint,
            "options": asdict(self.options),
            "counts": dict(self.counts),
            "replaced": [
                {"model": scorer.model.fingerprint, "options": asdict(scorer.options)}
                for scorer in self._replaced
            ],
            **self.intake.to_fields(),
            **(self.log.to_fields() if self.log else {}),
            **self._input_ranges.to_fields(),
            **self._current.to_fields(),
            **prefixed(scorer.to_fields() for scorer in self._replaced),
        }

    @classmethod
    def from_fields(
        cls, model: Model, fields: Fields, replaced_models: Sequence[Model] = ()
    ) -> StreamScorer:
        if str(fields.get("model")) != model.fingerprint:
            raise InputError("the snapshot was made with another model")
        with checking(SNAPSHOT):
            scorer = cls(model, **fields["options"])
            scorer.counts.update({name: int(fields["counts"][name]) for name in COUNTS})
            scorer.intake.restore(fields)
            if scorer.log:
                scorer.log.restore(fields)
            scorer._input_ranges.restore(fields)
            scorer._current.restore(fields)
            entries = zip(fields["replaced"], replaced_models, strict=True)
            for index, (entry, replaced_model) in enumerate(entries):
                options = StreamOptions(**entry["options"])
                scorer._add_replaced(replaced_model, options, unprefixed(fields, index))
        return scorer

    def _add_replaced(self, model: Model, options: StreamOptions, fields: Fields) -> None:
        scorer = SessionScorer(model, options, self.intake, self._input_ranges)
        scorer.restore(fields)
        scorer.output = self._current.output
        scorer.event_counts = self._current.event_counts
        self._replaced.append(scorer)

    def _begin_push(self, origin: Origin) -> int:
        if origin.starts_file:
            self._input_ranges.start_file()
        return self._order.watermark.value

    def _accept_log(self, events: LogEvents, line_count: int, origin: Origin) -> None:
        self.counts.update(lines=line_count, keyless=events.extent.keyless)
        rejected = self._current.output["rejected"]
        rejected.append(events.rejected)
        if len(events.batch):
            rejected += self.intake.accept(events.batch, events.texts, origin)

    def _finish_push(self, previous_watermark: int) -> StreamOutput:
        order = self._order
        self._process_until(order.take_horizons(), previous_watermark)
        if self.buffered > self.options.max_buffered:
            order.resolve_suspects()
        if (excess := self.buffered - self.options.max_buffered) > 0:
            release = order.waiting.time_of(excess - 1)
            buffered_count = self.buffered
            order.watermark.advance(min(release, order.estimate_latest_time()))
            self._process_until(Horizons(release, order.watermark.value), previous_watermark)
            self.counts["released_at_bound"] += buffered_count - self.buffered
        return self._take_output()

    def _convert_to_seconds(self, ticks: int) -> float | None:
        timeline = self.intake.timeline
        if timeline is None or timeline.steps or ticks <= -FOREVER:
            return None
        return timeline.to_seconds(ticks - self._order.watermark.offset)

    def _convert_to_horizon(self, timeline: Timeline, seconds: float) -> int:
        ticks = timeline.from_seconds(seconds) + self._order.watermark.offset
        return min(ticks, FOREVER) - self._order.spans.lateness

    def _process_until(self, horizons: Horizons, previous_watermark: int | None = None) -> None:
        """Score the events that are due, and close the sessions whose gap has run out."""
        if previous_watermark is None:
            previous_watermark = self._order.watermark.value
        due = self._order.waiting.release(horizons.release)
        for start in range(0, len(due or ()), _CHUNK_EVENTS):
            assert due is not None
            events = due[start : start + _CHUNK_EVENTS]
            last_time = events["time"][-1].as_py()
            for scorer in self._session_scorers:
                if len(events):
                    may_open = scorer is self._current
                    events = scorer.score(events, previous_watermark, may_open=may_open)
                scorer.close_expired(min(last_time, horizons.expiry))
            self._enforce_max_keys()
        for scorer in self._session_scorers:
            scorer.close_expired(horizons.expiry)
        self._replaced = [scorer for scorer in self._replaced if len(scorer.sessions)]

    def _enforce_max_keys(self) -> None:
        max_keys = self.options.max_keys
        for scorer in self._session_scorers:
            if (excess := self.open_sessions - max_keys) > 0:
                # A few more than must go, so that the search isn't made for every new key.
                count = min(excess + max_keys // 100, len(scorer.sessions))
                self.counts["closed_at_bound"] += count
                scorer.close(scorer.sessions.least_active(count), partial=True)

    @staticmethod
    def _close_all(scorers: list[SessionScorer], *, partial: bool) -> None:
        for scorer in scorers:
            scorer.close(scorer.sessions.silent_since(FOREVER), partial=partial)

    def _get_empty_tables(self) -> dict[str, pa.Table]:
        types = dict(self.intake.types), self.intake.timeline
        if self._empty_tables[0] != types:
            self._empty_tables = types, self._current.build_empty_tables()
        return self._empty_tables[1]

    def _take_output(self) -> StreamOutput:
        tables = dict(self._get_empty_tables())
        output, order = self._current.output, self._order
        output["rejected"] += order.rejected
        if self.options.lag is not None and len(output["events"]) > 1:
            # A session's last events are let go after the first of its key's next session.
            output["events"] = [joined(output["events"]).sort_by("time")]
        tables |= {kind: joined(parts) for kind, parts in output.items() if parts}
        self.counts.update({kind: len(tables[kind]) for kind in ("events", "sessions", "alerts")})
        self.counts.update(rejects.count_reasons(tables["rejected"]))
        self.counts.update(self._current.event_counts)
        self._current.event_counts.clear()
        self.counts["clock_changes"] += order.clock_change_count
        output.clear()
        order.rejected.clear()
        order.clock_change_count = 0
        return StreamOutput(**tables)
