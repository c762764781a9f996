"""`markov predict`, `markov impute` and `markov sample`."""

from typing import Any

import click

from markov_pipelines.cli.applying import apply, model_argument, per_event_option, rows_output
from markov_pipelines.cli.options import Batch, batch_command, check_apart, given

_NEITHER = "which has no next event of its own; use a chain or an HMM"


@click.command()
@model_argument
@batch_command
@rows_output
@click.option("--steps", type=int, help="How far ahead the event lies.  [default: 1]")
@click.option("--top", type=int, help="How many symbols to list.  [default: 5]")
@click.option("--level", type=float, help="The probability of an interval.  [default: 0.95]")
@click.option("--length", type=int, help="Give the likeliest continuation of this length instead.")
def predict(batch: Batch, model: str, output: str | None, length: int | None, **rest: Any) -> None:
    """Forecast what follows each sequence.

    Columns default to those that MODEL was fitted with.
    """
    from markov_engine import InputError
    from markov_engine.generative import Generative
    from markov_pipelines.cli.models import load_as
    from markov_pipelines.transforms import Continue, Predict

    if length is not None and given(**rest):
        raise InputError("--length gives one continuation; leave out --steps, --top and --level")
    loaded = load_as(model, Generative, _NEITHER, output)
    transform = Predict(loaded, **given(**rest)) if length is None else Continue(loaded, length)
    apply(batch, loaded, transform, output, "Forecast")


@click.command()
@model_argument
@batch_command
@rows_output
@per_event_option
def impute(batch: Batch, model: str, output: str | None, per_event: bool) -> None:
    """Fill each sequence's nulls with their jointly likeliest values.

    Columns default to those that MODEL was fitted with.
    """
    from markov_engine.generative import Generative
    from markov_pipelines.cli.models import load_as
    from markov_pipelines.transforms import Impute

    loaded = load_as(model, Generative, _NEITHER, output)
    apply(batch, loaded, Impute(loaded, per_event), output, "Wrote", "row")


@click.command()
@model_argument
@rows_output
@click.option("--count", type=int, default=10, show_default=True, help="How many sequences.")
@click.option("--length", type=int, help="Their length.  [default: 100; with END, up to 10,000]")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--prefix", metavar="EVENTS", help='What they follow: a,b,c or JSON, ["a", null].')
def sample(model: str, output: str | None, prefix: str | None, **settings: Any) -> None:
    """Draw sequences from a model."""
    import itertools

    import markov_engine as me
    from markov_engine.io.results import check_file, write_file
    from markov_pipelines.cli.terminal import print_rows

    check_apart(output, [model])
    loaded = me.load(model)
    samples = loaded.samples(prefix=_events(prefix, loaded.reading.split), **settings)
    batches = (batch for each in samples for batch in _rows(each).to_batches())
    if output in (None, "-"):
        print_rows(batches)
    else:
        check_file(str(output))
        first = next(batches)
        write_file(str(output), first.schema, itertools.chain([first], batches))


def _events(prefix: str | None, split: str | None) -> str | list[Any]:
    import json

    from markov_engine import InputError

    if not prefix:
        return []
    if split:
        return prefix if split == "letters" else prefix.split()
    try:
        return (
            json.loads(prefix) if prefix[0] == "[" else [each.strip() for each in prefix.split(",")]
        )
    except ValueError as error:
        raise InputError(f"--prefix begins with [ but isn't a JSON list: {error}") from error


def _rows(drawn: Any) -> Any:
    import pyarrow as pa

    columns = {"events": drawn.to_arrow()}
    if (states := drawn.detail("label")) is not None:
        columns["states"] = pa.LargeListArray.from_arrays(drawn.offsets, states)
    return drawn.table(**columns, **({} if drawn.labels is None else {"label": drawn.labels}))
