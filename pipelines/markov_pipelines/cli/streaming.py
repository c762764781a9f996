"""`markov stream`."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Event
from typing import TYPE_CHECKING, Any

import click

from markov_pipelines.cli.options import (
    COLUMN_OPTIONS,
    PATH,
    check_apart,
    dry_run_option,
    given,
    rate_option,
    stopping_if_dry,
    with_options,
)

if TYPE_CHECKING:
    from markov_pipelines.jobs.streaming import Status, StreamJob


@click.command()
@click.argument("model", type=PATH)
@click.argument("source", type=PATH)
@with_options(COLUMN_OPTIONS)
@click.option("--id", metavar="COLUMN", help="Drop redeliveries, known by this column.")
@click.option(
    "--lateness",
    metavar="DURATION",
    help="How long to wait for stragglers.  [default: 10s; logs 0s]",
)
@click.option("--max-jump", metavar="DURATION", help="Doubt a time this far ahead.  [default: 1d]")
@click.option(
    "--emit",
    type=click.Choice(["events", "sessions", "alerts"]),
    default="events",
    help="A row an event (the default), a session, or a detector's alert.",
)
@rate_option
@click.option("--lag", type=int, metavar="L", help="Decode each state by Viterbi, L events later.")
@click.option("--belief", is_flag=True, help="Add every hidden state's probability.")
@click.option("--next-events", type=int, metavar="N", help="Add the N likeliest next events.")
@click.option(
    "-o", "--output", type=PATH, help="A folder, a file or a topic; else standard output."
)
@click.option("--rejects", type=PATH, help="Where unusable records go; else standard error.")
@click.option("--follow", is_flag=True, help="Wait for more at the end of the source.")
@click.option(
    "--checkpoint", type=PATH, metavar="DIR", help="Keep the state here, and go on from it."
)
@click.option("--new-model", is_flag=True, help="Go on from another model's checkpoint.")
@click.option(
    "--commit-seconds",
    type=click.FloatRange(0),
    default=2.0,
    show_default=True,
    metavar="S",
    help="Time between commits.",
)
@click.option(
    "--max-keys", type=int, metavar="N", help="The most open sessions.  [default: 2000000]"
)
@click.option(
    "--max-buffered", type=int, metavar="N", help="The most waiting events.  [default: 2000000]"
)
@click.option(
    "--metrics-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Serve Prometheus metrics.",
)
@click.option(
    "--metrics-host", default="127.0.0.1", show_default=True, help="The address to serve them on."
)
@click.option(
    "--kafka", multiple=True, metavar="NAME=VALUE", help="A librdkafka setting; may be repeated."
)
@click.option(
    "--kafka-config", type=PATH, metavar="FILE", help="A file of such settings, for secrets."
)
@click.option("--runner", metavar="NAME", help="The Beam runner, for Pub/Sub.")
@dry_run_option
def stream(
    model: str,
    source: str,
    emit: str,
    output: str | None,
    rejects: str | None,
    metrics_port: int | None,
    metrics_host: str,
    kafka: tuple[str, ...],
    kafka_config: str | None,
    runner: str | None,
    **settings: Any,
) -> None:
    """Score and decode events as they arrive.

    SOURCE is - (JSON Lines or log text on standard input), a file, a folder,
    kafka://host:port/topic or pubsub://project/subscription. Columns default to those that MODEL
    was fitted with.
    """
    import markov_engine as me
    from markov_engine.describe import rate_notice
    from markov_engine.feeds.kafka_settings import KafkaSettings
    from markov_engine.stream.options import StreamOptions
    from markov_pipelines.cli.terminal import say
    from markov_pipelines.jobs.streaming import StreamJob

    hosting = {
        name: settings.pop(name) for name in ("follow", "checkpoint", "new_model", "commit_seconds")
    }
    dry_run = settings.pop("dry_run")
    outputs = {emit: None if output == "-" else output, "rejected": rejects}
    _check_places(model, source, [*outputs.values(), hosting["checkpoint"]])
    options = StreamOptions(**given(**settings))
    job = StreamJob(
        me.load(model),
        model,
        options,
        source,
        outputs,
        **hosting,
        kafka=KafkaSettings.parse(kafka_config, kafka),
    )
    if isinstance(job.model, me.Detector):
        if notice := rate_notice(job.model, options.false_alarm_rate):
            say(notice)
    elif emit == "alerts":
        raise me.InputError(f"{model}: is a {job.model.kind}; alerts need `markov fit detector`")
    if source.startswith("pubsub://"):
        _on_beam(job, runner, dry_run)
    elif (
        dry_run
        or runner not in (None, "direct")
        or any(str(each).startswith("pubsub://") for each in outputs.values())
    ):
        raise me.InputError(
            "--runner, --dry-run and Pub/Sub outputs go with a pubsub:// source; others "
            "run on this machine"
        )
    else:
        _on_this_machine(job, metrics_host, metrics_port)


def _check_places(model: str, source: str, written: list[str | None]) -> None:
    from markov_engine import InputError
    from markov_engine.io.storage import absolute

    for location in filter(None, (source, *written)):
        if location.startswith("kafka://") and "@" in location:
            raise InputError("a kafka:// URL takes no credentials; give them in --kafka-config")
    places = [absolute(each).rstrip("/") for each in written if each is not None]
    for at, place in enumerate(places):
        check_apart(place, [] if source == "-" else [absolute(source)])
        if place == absolute(model) or place in places[:at]:
            raise InputError(f"{place}: is named twice; give each output a place of its own")
        below = place.removeprefix(absolute(source).rstrip("/") + os.sep)
        if below != place and below[0] not in "._":
            raise InputError(
                f"{place}: lies in the source, and would be read back; name another place"
            )


def _on_beam(job: StreamJob, runner: str | None, dry_run: bool) -> None:
    from markov_engine import InputError
    from markov_pipelines.jobs import pubsub
    from markov_pipelines.jobs.running import Execution

    if runner is None:
        raise InputError("Pub/Sub needs a Beam runner: give --runner dataflow, or --runner direct")
    arguments = click.get_current_context().obj or ()
    with stopping_if_dry():
        Execution(runner, beam_arguments=arguments, dry_run=dry_run).run_stream(
            lambda pipeline: pubsub.build(pipeline, job)
        )


def _on_this_machine(job: StreamJob, host: str, port: int | None) -> None:
    from markov_engine.feeds.sinks import CallbackSink, Sink
    from markov_pipelines.cli.terminal import print_findings, row_printer, say, status
    from markov_pipelines.jobs.streaming import LocalStream

    unnamed: dict[str, Sink] = {
        kind: CallbackSink(row_printer(sys.stderr if kind == "rejected" else sys.stdout))
        for kind in job.outputs
    }
    # A line that is redrawn would be torn by rows that go to the same terminal.
    redrawn = not (
        sys.stdout.isatty()
        and any(kind != "rejected" and each is None for kind, each in job.outputs.items())
    )
    stream = LocalStream(job, unnamed, lambda message: say(f"WARNING: {message}"))
    with _stopped_by_signals() as stop, stream as running, ExitStack() as stack:
        show = stack.enter_context(status("Waiting for events", redrawn=redrawn))
        watchers = [lambda now: show(_status_line(now))]
        if port is not None:
            from markov_pipelines.jobs.metrics import serving

            watchers.append(stack.enter_context(serving(host, port, running.status())))
        final = running.run(stop, watchers)
    print_findings(running.findings)
    say(_summary(final))


@contextmanager
def _stopped_by_signals() -> Iterator[Event]:
    """Yield an event that SIGTERM or Ctrl-C sets. A second one interrupts at once."""
    stop = Event()

    def handle(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    earlier = {each: signal.signal(each, handle) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)


def _status_line(now: Status) -> str:
    lag = "" if now.lag_seconds is None else f", lag {now.lag_seconds:,.0f} s"
    return f"{now.events_per_second:,.0f} events a second{lag}. {_summary(now)}"


def _summary(now: Status) -> str:
    counts = now.counts
    text = (
        f"Scored {counts['events']:,} events; sessions: {counts['sessions']:,} closed, "
        f"{now.open_sessions:,} open; rejected: {counts['late']:,} late, "
        f"{counts['malformed']:,} malformed, {counts['duplicate']:,} duplicate"
    )
    remarks = {
        "alerts": counts["alerts"],
        "novel events": counts["novel"],
        "lines with no key": counts["keyless"],
        "clock changes": counts["clock_changes"],
        "gaps in the source": counts["source_gaps"],
        "events waiting": now.buffered,
        "sessions closed early at --max-keys": counts["closed_at_bound"],
        "events scored early at --max-buffered": counts["released_at_bound"],
    }
    return text + "".join(f"; {count:,} {what}" for what, count in remarks.items() if count)
