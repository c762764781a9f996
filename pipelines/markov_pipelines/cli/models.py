"""`markov merge` and `markov show`, which need no Beam."""

import json
from typing import TYPE_CHECKING, Any

import click

from markov_pipelines.cli.fitting import model_output
from markov_pipelines.cli.options import PATH, check_apart

if TYPE_CHECKING:
    from markov_engine import HMM


@click.command()
@click.argument("models", nargs=-1, required=True, type=PATH)
@model_output
def merge(models: tuple[str, ...], output: str) -> None:
    """Add chains' counts: the same as one fit on all their data."""
    import markov_engine as me
    from markov_engine.chain.fit import check_mergeable
    from markov_engine.describe import summary
    from markov_engine.errors import naming
    from markov_pipelines.cli.terminal import say

    chains: list[me.MarkovChain] = []
    for path in models:
        model = me.load(path)
        with naming(path):
            chains.append(check_mergeable(model, chains[0] if chains else None))
    merged = me.merge(*chains)
    merged.save(output)
    say(f"{output}: {summary(merged)}")


@click.command()
@click.argument("model", type=PATH)
@click.option(
    "--top",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    metavar="N",
    help="How many n-grams, or symbols a state, to list.",
)
@click.option("--grams", type=int, metavar="N", help="List only a chain's commonest N-grams.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole model as JSON.")
def show(model: str, top: int, grams: int | None, as_json: bool) -> None:
    """Print a model, its commonest n-grams, or all of it as JSON."""
    import markov_engine as me
    from markov_pipelines.cli import describing
    from markov_pipelines.cli.terminal import output_console, print_rows

    loaded = me.load(model)
    if as_json:
        click.echo(json.dumps(describing.as_json(loaded)))
    elif grams is None:
        output_console().print(*describing.overview(loaded, top), sep="\n")
    elif isinstance(loaded, me.MarkovChain) and loaded.counts is not None:
        print_rows(iter(loaded.counts.grams(grams, top).to_batches()))
    else:
        raise me.InputError(f"{model}: only a fitted chain has n-grams")


def load_as(path: str, kind: Any, complaint: str, output: str | None = None) -> Any:
    """Return a model if it is of the right kind, and `output` wouldn't replace it."""
    import markov_engine as me

    check_apart(output, [path])
    if not isinstance(model := me.load(path), kind):
        raise me.InputError(f"{path}: is a {model.kind}, {complaint}")
    return model


def load_hmm(path: str, output: str | None = None) -> HMM:
    import markov_engine as me

    model: HMM = load_as(path, me.HMM, "which has no hidden states; see `markov fit hmm`", output)
    return model
