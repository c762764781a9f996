"""`markov fit`."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from markov_pipelines.cli.options import (
    PATH,
    Batch,
    Sizes,
    batch_command,
    given,
    rate_option,
    with_options,
)

if TYPE_CHECKING:
    from markov_engine import Columns
    from markov_engine.learn.passes import Progress

model_output = click.option(
    "-o", "--output", required=True, type=PATH, metavar="MODEL", help="The model file to write."
)


_SMOOTHING = click.option(
    "--smoothing",
    metavar="NAME",
    help="none, add-one, witten-bell or kneser-ney.  [default: witten-bell]",
)
_SHAPE = (
    click.option("--covariance", metavar="NAME", help="full or diagonal.  [default: full]"),
    click.option("--components", type=int, help="A mixture's Gaussians a state.  [default: 2]"),
    click.option(
        "--structure",
        metavar="NAME",
        help="full, left-to-right, or a mask of transitions such as 110,011,001.  [default: full]",
    ),
    click.option("--restarts", type=int, help="How many starts to try.  [default: 4]"),
    click.option("--seed", type=int, help="The seed of the starts.  [default: 0]"),
)
_CHECKPOINT = click.option(
    "--checkpoint",
    type=PATH,
    metavar="FOLDER",
    help=(
        "Save each pass here, and go on from those saved.  [default: beside MODEL, for a long fit]"
    ),
)
LONG_FIT_EVENTS = 50_000_000
_EMISSIONS = "categorical, gaussian, gaussian-mixture or poisson."


@click.group()
def fit() -> None:
    """Fit a model to files of events."""


@fit.command()
@batch_command
@model_output
@click.option(
    "--order",
    type=Sizes(),
    metavar="N",
    help="How many events before it each event depends on; 0..4 chooses.  [default: 1]",
)
@_SMOOTHING
@click.option("--end", is_flag=True, help="Model where sequences stop.")
def chain(batch: Batch, output: str, **settings: Any) -> None:
    """Fit a Markov chain.

    INPUT is Parquet, CSV, JSON Lines or text: files, folders, globs or URLs.
    """
    from markov_engine.chain.fit import chain_task

    _fit(batch.reading(numbers=False), chain_task(**given(**settings)), output)


@fit.command()
@batch_command
@model_output
@click.option(
    "--states", type=Sizes(), metavar="K", help="The number of hidden states; 2..12 chooses."
)
@click.option("--label", metavar="COLUMN", help="Each event's state, or null if it is unknown.")
@click.option("--emission", metavar="NAME", help=f"{_EMISSIONS}  [default: categorical]")
@with_options(_SHAPE)
@click.option(
    "--method", metavar="NAME", help="accelerated, baum-welch or lbfgs.  [default: accelerated]"
)
@click.option("--max-iterations", type=int, help="The most updates.  [default: 200]")
@click.option("--tolerance", type=float, help="Stop at this gain per event.  [default: 1e-06]")
@click.option("--pseudo-count", type=float, help="Added to every count.  [default: 0.001]")
@click.option("--initial", type=PATH, metavar="MODEL", help="An HMM to start from, in one run.")
@click.option("--fixed", metavar="GROUPS", help="What keeps its initial values: start,emission.")
@_CHECKPOINT
def hmm(
    batch: Batch,
    output: str,
    checkpoint: str | None,
    initial: str | None,
    label: str | None,
    **settings: Any,
) -> None:
    """Fit a hidden Markov model.

    INPUT is Parquet, CSV, JSON Lines or text: files, folders, globs or URLs.
    """
    from markov_engine.hmm.fit import hmm_task
    from markov_engine.hmm.options import HMMOptions
    from markov_pipelines.cli.models import load_hmm

    start = None if initial is None else load_hmm(initial)
    task = hmm_task(labelled=label is not None, **given(initial=start, **settings))
    numbers = HMMOptions(**given(initial=start, emission=settings["emission"])).reads_numbers
    _fit(
        batch.reading(label=label, numbers=numbers),
        task,
        output,
        replace(start.columns, label=None) if start and start.columns else None,
        checkpoint,
    )


@fit.command()
@batch_command
@model_output
@click.option("--label", metavar="COLUMN", required=True, help="Each sequence's class.")
@click.option("--density", metavar="NAME", help="chain, hmm or naive-bayes.  [default: chosen]")
@click.option("--order", type=int, help="Each class is a chain of this order.")
@_SMOOTHING
@click.option("--states", type=int, help="Each class is an HMM with this many states.")
@click.option("--emission", metavar="NAME", help=f"{_EMISSIONS}  [default: by the events' type]")
@with_options(_SHAPE)
@click.option("--max-iterations", type=int, help="An HMM's most updates.  [default: 50]")
@click.option("--tolerance", type=float, help="Stop at this gain per event.  [default: 0.0001]")
@click.option("--pseudo-count", type=float, help="Added to an HMM's counts.  [default: 0.1]")
@click.option("--objective", metavar="NAME", help="ml, or mmi to refine.  [default: ml]")
@_CHECKPOINT
def classifier(
    batch: Batch, output: str, checkpoint: str | None, label: str, **settings: Any
) -> None:
    """Fit a density to each class of sequences.

    INPUT is Parquet, CSV or JSON Lines: files, folders, globs or URLs.
    """
    from markov_engine.classify.fit import ClassifierOptions

    task = ClassifierOptions(**given(**settings))
    _fit(batch.reading(label=label, numbers=task.reads_numbers), task, output, None, checkpoint)


@fit.command()
@batch_command
@model_output
@rate_option
@click.option("--keep-all", is_flag=True, help="Set no training session aside as a fault.")
def detector(batch: Batch, output: str, **settings: Any) -> None:
    """Learn what normal sessions are like. It needs no labels, and a few faults do no harm.

    INPUT is Parquet, CSV, JSON Lines or log text: files, folders, globs or URLs.
    """
    from markov_engine.detect.fit import DetectorOptions

    _fit(batch.reading(numbers=False), DetectorOptions(**given(**settings)), output)


def _fit(
    batch: Batch,
    task: Any,
    output: str,
    defaults: Columns | None = None,
    checkpoint: str | None = None,
) -> None:
    from markov_engine.describe import summary
    from markov_engine.io.storage import check_writable
    from markov_engine.io.symbol_check import check_symbols
    from markov_pipelines.cli.describing import notes
    from markov_pipelines.cli.terminal import error_console, say, status
    from markov_pipelines.jobs.fitting import fit_model

    began = time.perf_counter()
    if not batch.execution.dry_run:
        check_writable(output)
    with status("Reading") as show:
        read = batch.read(output, defaults)
        check_symbols(read.plan)
        journal = _journal(batch, read, task, output, checkpoint)
        model = fit_model(read, task, batch.execution, lambda now: show(_line(now)), journal)
    model.save(output)
    if journal and journal.replayed:
        say(f"Took {journal.replayed:,} passes from the checkpoint in {journal.folder}")
    if journal and journal.found_other_pass:
        say(
            f"Recomputed from pass {journal.replayed + 1:,} on: the checkpoint in {journal.folder} "
            "held passes that this version of the algorithm doesn't make"
        )
    if journal and checkpoint is None:
        journal.clear()
    for note in notes(model, top=10):
        error_console().print(note, soft_wrap=True)
    say(f"{output}: {summary(model)} ({time.perf_counter() - began:.1f} s)")


def _journal(batch: Batch, read: Any, task: Any, output: str, folder: str | None) -> Any:
    """Return the checkpoint that was named or, for a long fit, one beside the model."""
    from markov_engine import InputError
    from markov_engine.learn.journal import Journal

    if folder is not None and batch.execution.starts_slowly:
        raise InputError(
            "on Dataflow a fit is one job, which retries by itself; leave out --checkpoint"
        )
    long = sum(piece.size for piece in read.plan.pieces) >= LONG_FIT_EVENTS and hasattr(
        task, "learner"
    )
    if batch.execution.dry_run or batch.execution.starts_slowly or not (folder or long):
        return None
    parent, slash, name = output.rpartition("/")
    files = [(file.path, file.size, file.modified) for file in read.plan.files]
    journal = Journal(
        folder or f"{parent}{slash}.{name}.checkpoint", files, (task, read.plan.layout.columns)
    )
    if folder is not None and (changed := journal.what_changed()):
        raise InputError(
            f"{folder}: holds a fit whose {changed} differed; name a new checkpoint, or "
            "remove this one"
        )
    return journal


def _line(progress: Progress) -> str:
    return (
        f"iteration {progress.iteration}: log-likelihood {progress.log_likelihood:,.2f}, "
        f"{progress.events_per_second:,.0f} events a second, restarts running: {progress.running}"
    )
