"""The open sessions of one model: ordered events in; event, session and alert rows out."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Indices
from markov_engine.chain.model import MarkovChain
from markov_engine.classify.model import Classifier
from markov_engine.detect.model import Detector
from markov_engine.errors import InputError
from markov_engine.hmm.model import HMM
from markov_engine.io.model_file import Fields
from markov_engine.model import Model, score_columns
from markov_engine.sequences import Sequences
from markov_engine.stream import rejects
from markov_engine.stream.chain_tracker import ChainTracker
from markov_engine.stream.class_tracker import ClassTracker
from markov_engine.stream.hmm_tracker import HMMTracker
from markov_engine.stream.input_ranges import InputRanges
from markov_engine.stream.intake import Intake
from markov_engine.stream.lagged import LaggedDecoder
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.ordering import Spans
from markov_engine.stream.sessions import NO_SESSION, OUT_OF_ORDER, AssignmentPolicy, Sessions
from markov_engine.stream.tracker import Tracker
from markov_engine.stream.watch import Watch

_MAX_OUT_OF_ORDER_EVENTS = 3
_NO_ROWS = np.empty(0, np.int64)


class SessionScorer:
    """Appends its result tables to `output`, by kind."""

    def __init__(
        self, model: Model, options: StreamOptions, intake: Intake, input_ranges: InputRanges
    ) -> None:
        self.model = model
        self.options = options
        self._intake = intake
        self._tracker: Tracker
        self._decoder = self._watch = None
        if isinstance(model, HMM):
            self._tracker = HMMTracker(model, options.belief, options.next_events)
            self._decoder = None if options.lag is None else LaggedDecoder(model, options.lag)
        elif isinstance(model, Classifier):
            self._tracker = ClassTracker(model, options.belief)
        elif isinstance(model, Detector):
            self._tracker = ChainTracker(model.chain, options.next_events)
            self._watch = Watch(model, options.false_alarm_rate, input_ranges)
        elif isinstance(model, MarkovChain):
            self._tracker = ChainTracker(model, options.next_events)
        else:
            raise InputError(f"a model of kind {model.kind} cannot score a stream")
        self._extra = self._decoder or self._watch  # it has state of its own for each session
        self.sessions = Sessions(self._tracker.blank | (self._extra.blank if self._extra else {}))
        self.output: defaultdict[str, list[pa.Table]] = defaultdict(list)
        self.event_counts = Counter[str]()  # of the novel and null events in `output`
        self._gap: int | None = None

    @property
    def raises_alerts(self) -> bool:
        return self._watch is not None

    @property
    def gap(self) -> int:
        """In ticks. A replaced model's gap may differ from the stream's."""
        if self.options.gap is None or (timeline := self._intake.timeline) is None:
            return Spans.gap
        if self._gap is None:
            self._gap = timeline.span("gap", self.options.gap)
        return self._gap

    def score(self, events: pa.Table, corroborated_time: int, *, may_open: bool) -> pa.Table:
        """Score events in order of time, and return those that belong to no session here."""
        # In a log, the order of a session's lines is more reliable than their timestamps.
        max_out_of_order = 0 if self.options.log else _MAX_OUT_OF_ORDER_EVENTS
        policy = AssignmentPolicy(self.gap, may_open, max_out_of_order, corroborated_time)
        rows = self.sessions.assign(
            events["key"].combine_chunks(), events["time"].to_numpy(), policy
        )
        unassigned = events[:0]
        if (rows < 0).any():
            unassigned = events.filter(rows == NO_SESSION)
            self._reject_out_of_order(events.filter(rows == OUT_OF_ORDER))
            events = events.filter(rows >= 0)
            rows = rows[rows >= 0]
        if len(rows):
            events = events if may_open else self.match_templates(events)
            self.output["events"].append(self._build_event_rows(events, rows))
        return unassigned

    def match_templates(self, events: pa.Table) -> pa.Table:
        """Return a log's events, which another model has matched, with this model's templates."""
        if not (self.options.log and self.model.columns and self.model.columns.templates):
            return events
        masked = pc.dictionary_encode(events["masked"].combine_chunks())
        templates = self.model.columns.templates.match(masked.dictionary).take(masked.indices)
        return events.set_column(2, "event", pc.coalesce(templates, events["event"]))

    def close_expired(self, horizon: int) -> None:
        self.close(self.sessions.silent_since(horizon - self.gap), partial=False)

    def close(self, rows: Indices, *, partial: bool) -> None:
        if len(rows):
            if self._decoder and (decoded := self._decoder.finish(self.sessions.rows, rows)):
                self.output["events"].append(decoded)
            self.output["sessions"].append(self._build_session_rows(rows, partial))
            self.sessions.close(rows)

    def build_empty_tables(self) -> dict[str, pa.Table]:
        """Return a table of each kind with no rows, in the types that the stream has so far."""
        events = pa.table(
            {
                "key": pa.nulls(0, pa.string()),
                "time": _NO_ROWS,
                "event": self.model.any_event[:0],
                "offset": _NO_ROWS,
            }
        )
        return {
            "events": self._build_event_rows(events, _NO_ROWS),
            "sessions": self._build_session_rows(_NO_ROWS, partial=False),
            "rejected": rejects.SCHEMA.empty_table(),
            "alerts": self.output["alerts"].pop() if self._watch else pa.table({}),
        }

    def to_fields(self) -> Fields:
        fields = self.sessions.to_fields() | self._tracker.to_fields()
        return fields | (self._extra.to_fields(self.sessions.rows) if self._extra else {})

    def restore(self, fields: Fields) -> None:
        self.sessions.restore(fields)
        self._tracker.restore(fields, self.sessions.rows)
        if self._extra:
            self._extra.restore(fields, self.sessions.rows)

    def _build_event_rows(self, events: pa.Table, rows: Indices) -> pa.Table:
        symbols = events["event"].combine_chunks()
        times = events["time"].to_numpy()
        offsets = events["offset"].to_numpy()
        data = Sequences.from_arrow(pa.LargeListArray.from_arrays([0, len(rows)], symbols))
        if self.model.dimensions:
            data = data.as_numbers(self.model.dimensions)
        steps = self._tracker.advance(self.sessions.rows, rows, data)
        novel = self.model.novel(data)
        self.event_counts.update(novel=int(novel.sum()), null=int(data.missing.sum()))
        log_likelihoods = self.sessions.add_up(rows, times, offsets, steps.surprisals, novel)
        table = pa.table(
            {
                "key": events["key"].cast(self._get_type("key")),
                "time": self._intake.times(times - offsets),
                "event": symbols.cast(self._get_type("events")),
                "surprisal": steps.surprisals,
                "log_likelihood": log_likelihoods,
                "state": steps.states,
                "state_probability": steps.state_probabilities,
                "novel": novel,
                **steps.extras,
            }
        )
        if self._watch and len(rows):
            data = replace(data, details=self._build_details(events))
            indices, verdicts = self._watch.advance(self.sessions.rows, rows, data)
            alerts = {name: table[name].take(indices) for name in ("key", "time")} | verdicts
            self.output["alerts"].append(pa.table(alerts).take(np.argsort(indices)))
        if self._decoder:
            return self._decoder.advance(self.sessions.rows, rows, data, table)
        return table

    def _build_details(self, events: pa.Table) -> pa.Table | None:
        details = {}
        if self.options.log:
            details["file"] = events["file"].combine_chunks().dictionary_encode()
            details["line"] = events["line"].combine_chunks()
            details["masked"] = events["masked"].combine_chunks()
        if self._intake.timeline and "time" in self.options.names:
            details["time"] = self._intake.timeline.from_ticks(events["time"].to_numpy())
        return pa.table(details) if details else None

    def _build_session_rows(self, rows: Indices, partial: bool) -> pa.Table:
        totals = self.sessions.rows
        endings = self._tracker.finish(totals, rows)
        # A session that was cut short didn't end there, so it isn't charged for an END.
        log_likelihoods = totals["log_likelihood"][rows] + (0.0 if partial else endings)
        columns = score_columns(totals["length"][rows], log_likelihoods, totals["novel"][rows])
        end_times = self._intake.times(self.sessions.last[rows] - totals["offset"][rows])
        if self.options.has_times:
            columns["start_time"] = self._intake.times(totals["first"][rows])
            columns["end_time"] = end_times
        keys = self.sessions.keys(rows).cast(self._get_type("key"))
        columns["partial"] = np.full(len(rows), partial)
        if isinstance(self._tracker, ClassTracker):
            columns |= self._tracker.verdicts(totals, rows)
        if self._watch:
            raised, verdicts = self._watch.finish(totals, rows, partial)
            alerts = pa.table({"key": keys, "time": end_times, **verdicts})
            self.output["alerts"].append(alerts.take(raised))
            columns |= verdicts
        return pa.table({"key": keys, **columns})

    def _reject_out_of_order(self, events: pa.Table) -> None:
        if not len(events):
            return
        values = {
            "key": events["key"].combine_chunks(),
            "events": events["event"].combine_chunks(),
            "time": self._intake.times(events["time"].to_numpy() - events["offset"].to_numpy()),
        }
        records = pa.record_batch(
            {name: values[role] for role, name in self.options.names.items() if role in values}
        )
        detail = "a later event of its key was already scored"
        self.output["rejected"].append(rejects.rejects("late", detail, records))

    def _get_type(self, role: str) -> pa.DataType:
        default = pa.string() if role == "key" else self.model.any_event.type
        return self._intake.types.get(role, default)
