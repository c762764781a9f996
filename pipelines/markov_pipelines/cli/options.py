"""The options that every batch command shares."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from markov_engine import Columns, Model
    from markov_engine.extent import Extent
    from markov_pipelines.jobs.running import Execution
    from markov_pipelines.transforms import ReadSequences

PATH = click.Path()


class Sizes(click.ParamType):
    name = "integer or range"

    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        if not re.fullmatch(r"\d+(\.\.\d+|(,\d+)*)", text := str(value).replace(" ", "")):
            self.fail(f"{value!r} is not a whole number, or several such as 2..12", param, ctx)
        return text


COLUMN_OPTIONS = (
    click.option(
        "--events",
        metavar="COLUMN",
        help="The column of events, or of lists of them; for numbers, several: x,y.",
    ),
    click.option(
        "--key", metavar="COLUMN", help="The column that tells sequences apart, or several: a,b."
    ),
    click.option("--time", metavar="COLUMN", help="The column that orders a key's events."),
    click.option("--gap", metavar="DURATION", help="Cut sessions at longer silences, such as 30m."),
    click.option("--one-sequence", is_flag=True, help="All event rows make one sequence."),
    click.option("--key-pattern", metavar="REGEX", help="In a log: what finds each line's key."),
    click.option(
        "--window",
        metavar="DURATION",
        help="In a log with no key: a session's length.  [default: 1m]",
    ),
    click.option("--message", metavar="FIELD", help="In a JSON log or a table: the field of text."),
    click.option(
        "--time-format",
        metavar="FORMAT",
        help="day-first, month-first, or as for strptime; in a log, or none.",
    ),
    click.option("--encoding", metavar="NAME", help="Of text files.  [default: utf-8]"),
)
rate_option = click.option(
    "--false-alarm-rate",
    type=float,
    metavar="RATE",
    help="The share of normal sessions that may be flagged.  [default: the model's; 0.001]",
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Build and check the Beam graph, and run nothing."
)
_BATCH_OPTIONS = (
    *COLUMN_OPTIONS,
    click.option("--split", metavar="UNIT", help="Events are the letters or words of text."),
    click.option(
        "--weight", metavar="COLUMN", help="The column of each sequence's weight in a fit."
    ),
    click.option(
        "--runner",
        default="direct",
        metavar="NAME",
        help="direct (the default), dask, dataflow, or any Beam runner.",
    ),
    click.option(
        "--workers",
        type=click.IntRange(1, 10_000),
        metavar="N",
        help="How many workers; here, by default, one a core.",
    ),
    click.option(
        "--where",
        multiple=True,
        metavar="FILTER",
        help="Keep only such rows: day>=2025-03-01. May be repeated.",
    ),
    dry_run_option,
    click.option("--scheduler", metavar="ADDRESS", help="The Dask cluster to run on."),
)


@dataclass(frozen=True)
class Batch:
    """A batch command's input, and where it runs."""

    inputs: tuple[str, ...]
    columns: dict[str, Any]
    execution: Execution

    def read(
        self, output: str | None, defaults: Columns | None = None, *, quiet: bool = False
    ) -> ReadSequences:
        """Return the transform that reads the input, unless the output would overwrite it.

        A log's templates are learned first, unless `defaults` has them.
        """
        from markov_pipelines.jobs.logs import learn_templates
        from markov_pipelines.transforms import ReadSequences

        read = ReadSequences(self.inputs, **self.columns, defaults=defaults)
        check_apart(output, (file.path for file in read.plan.files))
        if read.lacks_templates:
            templates, extent = learn_templates(read, self.execution)
            read = read.with_templates(templates)
            self.report(read, None if quiet else extent)
        return read

    def read_for(self, model: Model, output: str | None) -> ReadSequences:
        """Return the transform that reads the input as the model's own was read, but unweighted."""
        return self.read(output, model.reading)

    def reading(self, **columns: Any) -> Batch:
        """Return this input, with more said of its columns."""
        return replace(self, columns=self.columns | columns)

    def report(self, read: ReadSequences, extent: Extent | None) -> None:
        """Say what became of a log's lines."""
        from markov_pipelines.cli.describing import log_summary
        from markov_pipelines.cli.terminal import say

        if read.plan.of_logs and extent is not None:
            say(log_summary(read.plan.layout.columns, extent))


def check_apart(output: str | None, inputs: Iterable[str]) -> None:
    from markov_engine import InputError
    from markov_engine.io.storage import absolute

    if output is not None:
        target = os.path.realpath(absolute(output))
        for path in map(os.path.realpath, inputs):
            if target == path or path.startswith(target + os.sep):
                raise InputError(f"{output}: holds the input; write the output somewhere else")


@contextmanager
def stopping_if_dry() -> Iterator[None]:
    from markov_pipelines.cli.terminal import say
    from markov_pipelines.jobs.running import DryRun

    try:
        yield
    except DryRun as checked:
        say(str(checked))


def batch_command(command: Callable[..., None], required: bool = True) -> Callable[..., None]:
    """Give a command the shared options, and pass them to it as one `batch`."""

    @functools.wraps(command)
    def gather(
        input: tuple[str, ...], runner: str, workers: int | None, scheduler: str | None, **rest: Any
    ) -> None:
        from markov_engine.columns import LOG_OPTIONS
        from markov_pipelines.jobs.running import Execution

        names = (
            "events",
            "key",
            "time",
            "gap",
            "weight",
            "one_sequence",
            "split",
            "where",
            "encoding",
            *LOG_OPTIONS,
        )
        columns = {name: rest.pop(name) for name in names}
        execution = Execution(
            runner, workers, scheduler, click.get_current_context().obj or (), rest.pop("dry_run")
        )
        with stopping_if_dry():
            command(batch=Batch(input, columns, execution), **rest)

    inputs = click.argument("input", nargs=-1, required=required, type=PATH)
    return with_options((inputs, *_BATCH_OPTIONS))(gather)


optional_batch_command = functools.partial(batch_command, required=False)


def with_options(options: Sequence[Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return lambda command: functools.reduce(
        lambda inner, option: option(inner), options[::-1], command
    )


def given(**options: Any) -> dict[str, Any]:
    """Return the options that were set, so that the rest keep the engine's defaults."""
    return {name: value for name, value in options.items() if value is not None}
