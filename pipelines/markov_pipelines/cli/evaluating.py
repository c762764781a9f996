"""`markov evaluate`."""

from typing import TYPE_CHECKING, Any

import click

from markov_pipelines.cli.applying import model_argument, rows_output
from markov_pipelines.cli.options import PATH, Batch, batch_command, check_apart, rate_option

if TYPE_CHECKING:
    import pyarrow as pa

    from markov_engine import Detector, Model


@click.command()
@model_argument
@batch_command
@rows_output
@rate_option
@click.option("--label", metavar="COLUMN", help="The true classes, states or faults.")
@click.option("--labels", type=PATH, metavar="FILE", help="For a detector: keys and labels, apart.")
@click.option(
    "--top",
    type=click.IntRange(1),
    default=5,
    show_default=True,
    metavar="K",
    help="Count a next event as right if among the K likeliest.",
)
def evaluate(
    batch: Batch,
    model: str,
    output: str | None,
    false_alarm_rate: float | None,
    label: str | None,
    labels: str | None,
    top: int,
) -> None:
    """Measure a model on data that it wasn't fitted to.

    A detector's verdicts are compared with labels, beside the trivial baselines. Other models get
    their likelihood, perplexity and, where it applies, their accuracy.
    """
    import markov_engine as me
    from markov_engine.io.results import check_file
    from markov_pipelines.cli.terminal import emit_table

    check_apart(output, [model] if labels is None else [model, labels])
    loaded, output = me.load(model), None if output == "-" else output
    if output is not None:
        check_file(output)
    if isinstance(loaded, me.Detector):
        results = _verdicts(batch, loaded, output, false_alarm_rate, label, labels)
    elif labels is not None or false_alarm_rate is not None:
        raise me.InputError(
            f"--labels and --false-alarm-rate are for a detector, not a {loaded.kind}"
        )
    else:
        results = _measures(batch, loaded, output, label, top)
    emit_table(results, output)


def _measures(
    batch: Batch, model: Model, output: str | None, label: str | None, top: int
) -> pa.Table:
    from markov_engine.evaluation import Measures, labelled_reading
    from markov_pipelines.cli.terminal import status
    from markov_pipelines.jobs.applying import add_up

    with status("Working"):
        read = batch.reading(label=label).read(output, labelled_reading(model))
        return add_up(read, batch.execution, Measures.of, model, top).table()


def _verdicts(
    batch: Batch,
    detector: Detector,
    output: str | None,
    rate: float | None,
    label: str | None,
    labels: str | None,
) -> pa.Table:
    import pyarrow as pa

    from markov_engine import Columns, InputError
    from markov_engine.describe import rate_notice
    from markov_engine.detect.evaluation import evaluation, labelled
    from markov_engine.detect.labels import read_labels
    from markov_engine.matching import respell_keys
    from markov_pipelines.cli.terminal import say, status
    from markov_pipelines.jobs.detecting import judge

    known = None
    if notice := rate_notice(detector, rate):
        say(notice)
    if labels is not None:
        key: Any = batch.columns["key"] or detector.reading.key_columns or None
        given = {name: batch.columns[name] for name in ("weight", "encoding")}
        known = read_labels(labels, label, Columns(key=key, **given))
    elif label is None:
        raise InputError("name the labels: --label COLUMN, or --labels FILE")
    with status("Working"):
        own = batch.reading(weight=None) if known else batch.reading(label=label)
        read = own.read_for(detector, output)
        judged = judge(read, detector, rate, batch.execution)
    batch.report(read, judged.extent)
    sessions = pa.concat_tables(judged.tables)
    if known is not None:
        keys = sessions["key"].unique()
        field_count = max(len(read.plan.layout.columns.key_columns), 1)
        label_keys = respell_keys(known["key"].combine_chunks(), keys, field_count)
        sessions = labelled(sessions, known.drop_columns("key").append_column("key", label_keys))
        unlabelled_count = len(keys) - len(sessions)
        say(f"{len(sessions):,} keys have labels; {unlabelled_count:,} without are left out")
    return evaluation(sessions, detector)
