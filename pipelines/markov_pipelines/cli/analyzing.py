"""`markov analyze` and `markov report`."""

import os
from typing import TYPE_CHECKING, Any

import click

from markov_pipelines.cli.applying import model_argument, rows_output
from markov_pipelines.cli.options import PATH, Batch, check_apart, optional_batch_command

if TYPE_CHECKING:
    import pyarrow as pa

    from markov_engine import Analysis

_TABLES = (
    "states",
    "after",
    "eigenvalues",
    "absorption",
    "visits",
    "hitting",
    "removal",
    "intervals",
    "changes",
)


@click.command()
@model_argument
@rows_output
@click.option(
    "--target", multiple=True, metavar="SYMBOL", help="What is to be reached; may be repeated."
)
@click.option("--start", metavar="SYMBOL", help="Where to start.  [default: the model's start]")
@click.option(
    "--steps", type=click.IntRange(0), metavar="N", help="Give the distribution N steps on."
)
@click.option(
    "--against", type=PATH, metavar="MODEL", help="An earlier chain, to rank what changed."
)
@click.option(
    "--table", type=click.Choice(_TABLES), help="Give one table in place of the findings."
)
@click.option("--json", "as_json", is_flag=True, help="Give the main results as one JSON object.")
@click.option("--dot", is_flag=True, help="Give the transition diagram, for Graphviz.")
def analyze(
    model: str, output: str | None, table: str | None, as_json: bool, dot: bool, **asked: Any
) -> None:
    """Tell where a chain ends up, how long that takes, and what changed.

    MODEL is a chain, an HMM, a detector, or a CSV file that holds a transition matrix.
    """
    import json

    import markov_engine as me
    from markov_engine.analysis.questions import Questions
    from markov_engine.wording import printable
    from markov_pipelines.cli.terminal import emit_table

    check_apart(output, filter(None, (model, asked["against"])))
    if as_json + dot + bool(table or output) > 1:
        raise me.InputError("give one of --json, --dot, and --table or -o")
    analysis: Analysis = me.analyze(model)
    asked["against"] = asked["against"] and me.analyze(asked["against"])
    questions = Questions(analysis, **asked)
    if dot:
        click.echo(me.to_dot(analysis), nl=False)
    elif as_json:
        click.echo(json.dumps(questions.as_json()))
    elif table or output:
        rows: pa.Table = questions.table(table)
        emit_table(rows, output)
    else:
        for sentence in questions.sentences():
            click.echo(printable(sentence))


@click.command()
@model_argument
@optional_batch_command
@click.option("-o", "--output", required=True, type=PATH, help="The HTML file to write.")
def report(batch: Batch, model: str, output: str) -> None:
    """Write one HTML page on a model, which works offline.

    With INPUT, it also shows an HMM's decoded sequences, or a detector's findings.
    """
    from markov_engine.analysis.chain import opened
    from markov_engine.io.storage import check_writable
    from markov_engine.report.exhibits import Exhibits
    from markov_engine.report.page import make_report
    from markov_pipelines.cli.terminal import say, status
    from markov_pipelines.jobs.applying import add_up

    check_apart(output, [model])
    check_writable(output)
    loaded, exhibits = opened(model), None
    with status("Working"):
        if batch.inputs:
            exhibits = add_up(batch.read_for(loaded, output), batch.execution, Exhibits.of, loaded)
        make_report(loaded, exhibits, os.path.basename(model)).save(output)
    say(f"Wrote {output}")
