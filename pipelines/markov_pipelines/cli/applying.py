"""`markov score`, `markov decode` and `markov classify`."""

import time
from typing import TYPE_CHECKING, Any

import click

from markov_pipelines.cli.options import PATH, Batch, batch_command, check_apart

if TYPE_CHECKING:
    from markov_engine import Model

model_argument = click.argument("model", type=PATH)
rows_output = click.option(
    "-o",
    "--output",
    type=PATH,
    help="A .parquet, .csv or .jsonl file, or a folder of Parquet parts. Without it: a table on a "
    "terminal, JSON Lines into a pipe.",
)
per_event_option = click.option(
    "--per-event", is_flag=True, help="Give a row an event, with its key, position and time."
)


@click.command()
@model_argument
@batch_command
@rows_output
def score(batch: Batch, model: str, output: str | None) -> None:
    """Give each sequence's log-likelihood.

    Columns default to those that MODEL was fitted with.
    """
    import markov_engine as me
    from markov_pipelines.transforms import Score

    check_apart(output, [model])
    loaded = me.load(model)
    apply(batch, loaded, Score(loaded), output, "Scored")


@click.command()
@model_argument
@batch_command
@rows_output
@click.option(
    "--method",
    default="viterbi",
    metavar="NAME",
    help="viterbi (the default): the likeliest path. posterior: each event's likeliest state.",
)
@click.option("--conditional", is_flag=True, help="Add the path's probability given the events.")
@per_event_option
def decode(batch: Batch, model: str, output: str | None, **options: Any) -> None:
    """Give each sequence's hidden states.

    Columns default to those that MODEL was fitted with.
    """
    from markov_pipelines.cli.models import load_hmm
    from markov_pipelines.transforms import Decode

    loaded, noun = load_hmm(model, output), "event" if options["per_event"] else "sequence"
    apply(batch, loaded, Decode(loaded, **options), output, "Decoded", noun)


@click.command()
@model_argument
@batch_command
@rows_output
@click.option("--every", is_flag=True, help="Add every class's probability, in sorted order.")
def classify(batch: Batch, model: str, output: str | None, every: bool) -> None:
    """Give each sequence's likeliest class, and its probability.

    Columns default to those that MODEL was fitted with.
    """
    from markov_engine import Classifier
    from markov_pipelines.cli.models import load_as
    from markov_pipelines.transforms import Classify

    loaded = load_as(model, Classifier, "not a classifier; see `markov fit classifier`", output)
    apply(batch, loaded, Classify(loaded, every), output, "Classified")


def apply(
    batch: Batch,
    model: Model,
    transform: Any,
    output: str | None,
    verb: str,
    noun: str = "sequence",
) -> None:
    from markov_pipelines.cli.terminal import print_rows, say, status
    from markov_pipelines.jobs.applying import apply_model

    began, output = time.perf_counter(), None if output == "-" else output
    with status("Working"):
        read = batch.read_for(model, output)
        done = apply_model(read, transform, batch.execution, output or print_rows)
    batch.report(read, done.extent)
    coverage = done.coverage
    if coverage.novel_count:
        say(f"Novel events: {coverage.novel_count:,} of {coverage.event_count:,}")
    if coverage.null_count and coverage.null_count == coverage.event_count:
        say("Every event is null")
    rows, where = done.rows, f" into {output}" if output else ""
    say(f"{verb} {rows:,} {noun}{'s' * (rows != 1)}{where} ({time.perf_counter() - began:.1f} s)")
