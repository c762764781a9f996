"""`markov detect` and `markov templates`."""

import sys
import time
from dataclasses import replace

import click

from markov_pipelines.cli.applying import model_argument, rows_output
from markov_pipelines.cli.options import PATH, Batch, batch_command, check_apart, rate_option


@click.command()
@model_argument
@batch_command
@rows_output
@rate_option
def detect(batch: Batch, model: str, output: str | None, false_alarm_rate: float | None) -> None:
    """Tell which sessions are abnormal, and why.

    Columns, key pattern and gap default to those that MODEL was fitted with. A terminal shows the
    findings; -o or a pipe gets a row for every session.
    """
    from markov_engine import Detector
    from markov_engine.describe import rate_notice
    from markov_engine.detect.findings import Findings
    from markov_pipelines.cli.models import load_as
    from markov_pipelines.cli.terminal import print_findings, print_rows, say, status
    from markov_pipelines.jobs.applying import apply_model
    from markov_pipelines.transforms import Detect

    began = time.perf_counter()
    detector = load_as(model, Detector, "not a detector; see `markov fit detector`", output)
    if notice := rate_notice(detector, false_alarm_rate):
        say(notice)
    output = None if output == "-" else output
    rows = output or ((lambda _: None) if sys.stdout.isatty() else print_rows)
    with status("Working"):
        read, transform = batch.read_for(detector, output), Detect(detector, false_alarm_rate)
        done = apply_model(read, transform, batch.execution, rows, Findings.of)
    batch.report(read, done.extent)
    print_findings(done.summary)
    expected = done.rows * detector.supported_rate(false_alarm_rate)
    say(
        f"Outliers: {done.summary.outliers:,} of {done.rows:,} sessions; false alarms should be at "
        f"most about {expected:,.1f}. Partial sessions: {done.summary.partial:,} "
        f"({time.perf_counter() - began:.1f} s)"
    )


@click.command()
@batch_command
@rows_output
@click.option("--model", type=PATH, help="Use this model's templates. A new line's id is null.")
def templates(batch: Batch, output: str | None, model: str | None) -> None:
    """Give each line of a log its template.

    A terminal shows the templates and their counts; -o or a pipe gets a row for every line.
    """
    import markov_engine as me
    from markov_pipelines.cli.terminal import output_console, print_rows, say, status, table
    from markov_pipelines.jobs.logs import list_templates

    output, defaults = None if output == "-" else output, None
    if model is not None:
        check_apart(output, [model])
        defaults = replace(me.load(model).columns or me.Columns(), gap=None)
    # Keys play no part, and a window marks the input as a log whatever it is called.
    unkeyed = {"key": None, "key_pattern": None, "one_sequence": False, "gap": None}
    batch = batch.reading(**unkeyed, window="0")
    shown = output is None and sys.stdout.isatty()
    with status("Working"):
        read = batch.read(output, defaults, quiet=True)
        done = list_templates(
            read, batch.execution, output or ((lambda _: None) if shown else print_rows)
        )
    if shown:
        rows = (
            (number, f"{count:,}", text) for (number, text), count in done.summary.most_common()
        )
        output_console().print(table(["template_id", "lines", "template"], rows))
    say(f"{done.rows:,} lines have {len(done.summary):,} templates")
