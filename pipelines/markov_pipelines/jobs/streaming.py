"""The local host of a stream: a loop that reads, pushes, writes and, now and then, commits."""

import math
import os
import stat
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from threading import Event

import pyarrow as pa

from markov_engine import InputError, Model, StreamOutput, StreamScorer
from markov_engine.coverage import Coverage
from markov_engine.detect.findings import Findings
from markov_engine.feeds.checkpoint import Checkpoint, HostState
from markov_engine.feeds.folder import FolderSource
from markov_engine.feeds.followed import FollowedFile
from markov_engine.feeds.kafka_settings import KafkaSettings
from markov_engine.feeds.pipe import PipeSource
from markov_engine.feeds.sinks import Sink, file_sink
from markov_engine.feeds.source import Chunk, ReadMode, Source
from markov_engine.io.json_records import nonblank
from markov_engine.io.listing import files_of, is_plain_text
from markov_engine.io.storage import absolute, is_url
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.rejects import count_reasons, rejects
from markov_pipelines.jobs.input_health import InputHealth

_MOST_UNCOMMITTED_ROWS = 1_000_000
_WARNING_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class StreamJob:
    model: Model
    model_name: str
    options: StreamOptions
    source: str
    outputs: dict[str, str | None]  # a path or URL for the kind emitted, and for "rejected"
    follow: bool = False
    checkpoint: str | None = None
    new_model: bool = False
    commit_seconds: float = 2.0
    kafka: KafkaSettings = field(default_factory=KafkaSettings)


@dataclass(frozen=True)
class Status:
    """How a stream stands. The counts are of all runs of its checkpoint."""

    counts: dict[str, int]
    events_per_second: float
    lag_seconds: float | None  # of the latest event behind the wall clock
    open_sessions: int
    buffered: int
    unusable_streak: int  # see `InputHealth`
    input_unusable: bool


def _is_kafka(location: str | None) -> bool:
    return location is not None and location.startswith("kafka://")


def _identity(location: str | None) -> str | None:
    """Return what must stay the same from run to run. A topic's brokers may change."""
    if location is None or location == "-":
        return location
    return (
        f"kafka topic {location.rpartition('/')[2]}" if _is_kafka(location) else absolute(location)
    )


class LocalStream:
    """Use it in a `with`. Rows with no output of their own go to the sinks in `unnamed`."""

    def __init__(
        self, job: StreamJob, unnamed: dict[str, Sink], warn: Callable[[str], None]
    ) -> None:
        self._warn = warn
        self._warning_due = 0.0
        self._measured_counts = Counter[str]()
        self._health = InputHealth(self._measured_counts)
        self._job, self._unnamed, self._resources = job, unnamed, ExitStack()
        self._scorer = StreamScorer(job.model, **asdict(job.options))
        self._parser = self._scorer.options.json_parser()
        self.findings = Findings()  # of this run's alerts
        self._sinks: dict[str, Sink] = {}
        self._checkpoint: Checkpoint | None = None
        self._uncommitted, self._commit_due, self._finished = 0, 0.0, False

    def __enter__(self) -> LocalStream:
        with self._resources:
            self._open()
            self._resources = self._resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def run(self, stop: Event, watchers: list[Callable[[Status], None]]) -> Status:
        """Run until the source ends or `stop` is set, reporting about once a second."""
        began = reported = looked = time.monotonic()
        events_before = events_reported = self._scorer.counts["events"]
        quiet = 0.0
        while not stop.is_set() and not self._source.ended:
            chunk = self._source.read()
            now = time.monotonic()
            if chunk is not None:
                quiet = 0.0 if self._take(chunk) else quiet
            elif self._source.caught_up:
                quiet += now - looked
                self._send(self._scorer.idle(quiet))
            looked = time.monotonic()
            # A finite run that fails for unusable input leaves its checkpoint where it was.
            may_commit = self._is_live or self._health.has_used_input
            is_due = may_commit and self._uncommitted and now >= self._commit_due
            if is_due or self._uncommitted > _MOST_UNCOMMITTED_ROWS:
                self._commit()
            self._warn_if_input_unusable()
            if now - reported >= 1:
                for watcher in watchers:
                    watcher(self.status(events_reported, reported))
                reported, events_reported = now, self._scorer.counts["events"]
        if self._source.ended:
            self._parser.check_fields(ended=True)
            if self._scorer.log:
                self._scorer.log.check_times(ended=True)
            self._send(self._finish_input())
            self._health.check_finite_run()
        elif self._checkpoint is None:  # With one, a stop is a pause, and sessions stay open.
            self._send(self._scorer.close(partial=True))
        if self._uncommitted:
            self._commit()
        self._finished = True
        return self.status(events_before, began)

    def status(self, events_before: int = 0, since: float = -math.inf) -> Status:
        """Return how it stands, with its rate since it had scored `events_before` events."""
        scorer = self._scorer
        rate = (scorer.counts["events"] - events_before) / max(time.monotonic() - since, 1e-9)
        lag = None if scorer.latest_time is None else time.time() - scorer.latest_time
        return Status(
            dict(scorer.counts),
            rate,
            lag,
            scorer.open_sessions,
            scorer.buffered,
            self._health.streak,
            self._health.is_unusable,
        )

    @property
    def _is_live(self) -> bool:
        return self._job.follow or isinstance(self._source, PipeSource)

    def _finish_input(self) -> StreamOutput:
        """Close the sessions, except those that a later run of the checkpoint may continue."""
        scorer = self._scorer
        for file in self._source.unread_line_files:
            self._warn(f"{file}: its last line has no line end, and is left for the next run")
        if self._checkpoint is None:
            return scorer.close()
        return scorer.suspend(time.time(), time.localtime().tm_gmtoff)

    def _warn_if_input_unusable(self) -> None:
        if not self._health.is_unusable or time.monotonic() < self._warning_due:
            return
        # The first records of a healthy input may be unusable, so wait for more or for a pause.
        if self._is_live and (self._source.caught_up or self._health.is_conclusive):
            self._warning_due = time.monotonic() + _WARNING_INTERVAL_SECONDS
            self._warn(f"the stream cannot use its input: {self._health.describe_problem()}")

    def _take(self, chunk: Chunk) -> bool:
        """Push a chunk, and tell whether any of it was used."""
        scorer, records, origin = self._scorer, chunk.records, chunk.origin
        self._uncommitted += 1
        if chunk.is_gap:
            self._report_gap(chunk.rejected)
            return False
        valid_before, counts_before = scorer.intake.valid_count, scorer.counts.copy()
        self._reject(chunk.rejected)
        if chunk.rows is not None:
            self._send(scorer.push(chunk.rows, origin=origin))
        elif records and scorer.log:
            self._send(scorer.push_lines(records, file=chunk.file, line=chunk.line, origin=origin))
        elif records and (records := records if chunk.line is None else nonblank(records)):
            parsed = self._parser.parse(records)
            self._parser.check_fields()
            self._reject(
                rejects("malformed", parsed.faults, parsed.faulty) if parsed.faults else None
            )
            self._send(scorer.push(parsed.batch, records=parsed.records, origin=origin))
        if hasattr(self._source, "hold_back"):
            watermark = scorer.intake.order.watermark
            crowded = scorer.buffered > scorer.options.max_buffered // 2
            self._source.hold_back(
                {partition: watermark.get_clock(partition) for partition in watermark.states}
                if crowded
                else None
            )
        valid_count = scorer.intake.valid_count - valid_before
        counts = scorer.counts - counts_before
        if counts["clock_changes"]:
            self._warn(
                "event time stepped backwards and stayed there; it is taken for a clock change, "
                "so open sessions continue"
            )
        self._health.add_chunk(
            usable=valid_count + counts["duplicate"],
            malformed=counts["malformed"],
            keyless=counts["keyless"],
        )
        return valid_count > 0

    def _report_gap(self, rejected: pa.Table) -> None:
        self._scorer.counts["source_gaps"] += 1
        self._reject(rejected)
        self._warn(f"{rejected['record'][0]}: {rejected['detail'][0]}")

    def _reject(self, rejected: pa.Table | None) -> None:
        if rejected:
            self._scorer.counts.update(count_reasons(rejected))
            self._write("rejected", rejected)

    def _send(self, output: StreamOutput) -> None:
        self._uncommitted += bool(len(output.events) or len(output.sessions))
        self._measure_coverage()
        if len(output.alerts):
            self.findings += Findings.of(output.alerts)
        for kind in self._sinks:
            self._write(kind, getattr(output, kind))

    def _measure_coverage(self) -> None:
        counts = self._scorer.counts - self._measured_counts
        self._measured_counts = self._scorer.counts.copy()
        novel_count = 0 if self._scorer.model.flags_novel_events else counts["novel"]
        self._health.add_events(Coverage(counts["events"], counts["null"], novel_count))

    def _write(self, kind: str, rows: pa.Table) -> None:
        if kind == "rejected":
            self._health.add_rejects(rows)
        self._sinks[kind].write(rows)
        self._uncommitted += len(rows)

    def _commit(self) -> None:
        began = time.monotonic()
        memories = {kind: sink.prepare() for kind, sink in self._sinks.items()}
        if self._checkpoint is not None:
            self._checkpoint.write(
                self._scorer,
                replace(self._host, position=self._source.position(), memories=memories),
            )
        for sink in self._sinks.values():
            sink.commit()
        # A large state is saved less often, so that saving takes at most a fifth of the time.
        spent = time.monotonic() - began if self._job.commit_seconds else 0.0
        self._uncommitted, self._commit_due = (
            0,
            time.monotonic() + max(self._job.commit_seconds, 4 * spent),
        )

    def _open(self) -> None:
        job, earlier = self._job, None
        outputs = {kind: _identity(location) for kind, location in job.outputs.items()}
        run = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        self._host = HostState(
            run, job.model_name, str(_identity(job.source)), None, outputs, dict.fromkeys(outputs)
        )
        if job.checkpoint is not None:
            self._checkpoint = Checkpoint(job.checkpoint)
            self._resources.callback(self._checkpoint.close)
            if (saved := self._checkpoint.read()) is not None:
                earlier = self._resume(*saved)
        self._source = self._open_source()
        self._resources.callback(self._source.close)
        for kind, location in job.outputs.items():
            self._sinks[kind] = sink = self._open_sink(kind, location)
            self._resources.callback(lambda sink=sink: sink.close(finished=self._finished))  # type: ignore[misc]
        _warm_up(self._scorer)
        self._measured_counts = (earlier or self._scorer).counts.copy()
        self._health = InputHealth(self._measured_counts)
        # Sinks can only go back to a point that a checkpoint holds, so there is one from the start.
        scorer, self._scorer = self._scorer, earlier or self._scorer
        self._commit()
        if earlier is not None:
            self._scorer = scorer
            self._send(scorer.take_over(earlier))
            self._commit()

    def _resume(self, scorer: StreamScorer, host: HostState) -> StreamScorer | None:
        """Go on from a checkpoint. Return its scorer if a new one is to take over from it."""
        folder, ours, wanted = self._job.checkpoint, self._host, self._scorer.options
        for what, before, now in (
            ("source", host.source, ours.source),
            ("outputs", host.outputs, ours.outputs),
        ):
            if before != now:
                raise InputError(
                    f"{folder}: was made with {what} {before}, not {now}; name a new checkpoint"
                )
        changed = wanted.list_state_differences(scorer.options)
        same_model = scorer.model.fingerprint == self._job.model.fingerprint
        self._host = replace(host, model_name=ours.model_name)
        if same_model and not changed:
            self._scorer = StreamScorer.from_fields(
                scorer.model,
                scorer.to_fields() | {"options": asdict(wanted)},
                scorer.replaced_models,
            )
            return None
        if not self._job.new_model:
            made_with = f"another model, {host.model_name} ({scorer.model.fingerprint[:12]})"
            if same_model:
                flag, value = changed[0].replace("_", "-"), scorer.options.format_option(changed[0])
                made_with = f"no --{flag}" if value is None else f"--{flag} {value}"
            raise InputError(
                f"{folder}: was made with {made_with}; give --new-model to go on from its position "
                "in the source"
            )
        if (scorer.options.has_times, scorer.options.log) != (wanted.has_times, wanted.log):
            raise InputError(
                f"{folder}: its times or its kind of input differ; name a new checkpoint"
            )
        return scorer

    def _open_source(self) -> Source:
        job = self._job
        position = self._host.position
        mode = ReadMode(job.follow, resumable=self._checkpoint is not None)
        if job.options.encoding is not None:
            if job.source == "-" or _is_kafka(job.source):
                raise InputError("--encoding is for files; pass other input through iconv -t utf-8")
        elif _is_kafka(job.source):
            from markov_engine.feeds.kafka import Topic
            from markov_engine.feeds.kafka_source import KafkaSource

            topic = Topic.parse(job.source, job.kafka)
            return KafkaSource(topic, follow=job.follow, position=position)
        if job.source == "-":
            return PipeSource(os.dup(0))
        path = absolute(job.source)
        if position and "read_files" in position and job.options.encoding is None:
            return FollowedFile(path, mode, position)  # Its path may be vacant after a rotation.
        if not is_url(path) and os.path.exists(path) and not os.path.isdir(path):
            if not stat.S_ISREG(os.stat(path).st_mode):
                return PipeSource(os.open(path, os.O_RDONLY))
            if is_plain_text(path) and job.options.encoding is None:
                return FollowedFile(path, mode, position)
        files_of(job.source)  # refuses a place that doesn't exist
        return FolderSource(job.source, self._scorer.options, mode, position)

    def _open_sink(self, kind: str, location: str | None) -> Sink:
        if location is None:
            return self._unnamed[kind]
        if _is_kafka(location):
            from markov_engine.feeds.kafka import Topic
            from markov_engine.feeds.kafka_sink import KafkaSink

            return KafkaSink(Topic.parse(location, self._job.kafka))
        return file_sink(
            location,
            self._host.run,
            self._host.memories[kind],
            checkpoint=self._job.checkpoint and absolute(self._job.checkpoint),
            finite=not self._is_live,
        )


def _warm_up(scorer: StreamScorer) -> None:
    """Load the kernels before the first event has to wait for them."""
    options, model = scorer.options, scorer.model
    extras = {name: getattr(options, name) for name in ("lag", "belief", "next_events")}
    trial = StreamScorer(model, key="k", time="t", events="e", id="i", gap=1, **extras)
    trial.push(pa.table({"k": ["k"], "t": [0], "e": model.any_event, "i": [0]}))
    trial.close()
    if scorer.log:
        with suppress(InputError):  # It may expect fields.
            StreamScorer(model, **asdict(options)).push_lines(["2000-01-01 00:00:00 x"])
