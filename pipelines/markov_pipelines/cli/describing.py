"""What `markov show` and the summaries say of a model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.text import Text

import markov_engine as me
from markov_engine.columns import LOG_OPTIONS, NO_TIMES
from markov_engine.describe import detector_notes, likeliest, main_table, summary
from markov_engine.extent import Extent
from markov_engine.io.model_file import header_of
from markov_engine.readings import spell_decimals
from markov_engine.symbols import lookalikes
from markov_engine.wording import amount, printable
from markov_pipelines.cli.terminal import table

_MOST_DENSE_SYMBOLS = 1000


def log_summary(columns: me.Columns, extent: Extent) -> str:
    notes = [f"Read {extent.records:,} log records"]
    if columns.window is not None:
        notes.append(f"no key was given, so sessions are windows of {columns.window}")
    if columns.time_format == NO_TIMES:
        notes.append("no timestamps, so line order holds and durations are in lines")
    if extent.keyless:
        notes.append(f"{extent.keyless:,} lines have no key, and are left out")
    if extent.unreadable:
        notes.append(f"{extent.unreadable:,} have no readable message or time, and are left out")
    return "; ".join(notes)


def notes(model: me.Model, top: int) -> Iterator[RenderableType]:
    """Yield what its fit had to report."""
    if isinstance(model, me.Detector):
        yield from (Text(printable(note)) for note in detector_notes(model, top))
    if spell_decimals(model.vocabulary):
        yield Text(
            "These symbols look like numbers. If they are, fit an HMM with --emission gaussian."
        )
    if twins := lookalikes(model.vocabulary):
        yield Text(
            f"{twins[0]!a} and {twins[1]!a} are different symbols, though only spaces or the "
            "encoding of accents tell them apart. Input matches only one; fit the model again."
        )
    if (sizes := getattr(model, "selection", None)) is not None:
        names = [
            sizes.column_names[0],
            "held out",
            "± from best",
            "all data",
            "parameters",
            "AIC",
            "BIC",
            "",
        ]
        rows = (
            [f"{each:,.1f}" if isinstance(each, float) else each for each in row[:-1]]
            + ["chosen" * row[-1]]
            for row in zip(*sizes.to_pydict().values(), strict=True)
        )
        yield table(names, rows)


def overview(model: me.Model, top: int) -> Iterator[RenderableType]:
    line = summary(model)
    yield Text(printable(line[0].upper() + line[1:]))
    if model.columns is not None:
        others = {name: getattr(model.columns, name) for name in ("gap", "split", *LOG_OPTIONS)}
        settings = model.columns.names | others
        yield Text(
            printable(
                "Read with "
                + ", ".join(f"{role}: {name}" for role, name in settings.items() if name)
            )
        )
    yield from notes(model, top)
    if isinstance(model, me.Detector):
        model = model.chain
    if isinstance(model, me.MarkovChain):
        yield Text("Starts with " + likeliest(model.start, model.symbols, top))
    if not isinstance(model, me.MarkovChain) or model.counts is None:
        yield table(*main_table(model, top))
        return
    for n in range(1, model.counts.order + 2):
        grams = model.counts.grams(n, top).to_pylist()
        rows = [(" > ".join(map(str, each["gram"])), amount(each["count"])) for each in grams]
        yield table([f"{n}-gram", "count"], rows)


def as_json(model: me.Model) -> dict[str, Any]:
    """Return all that the model's file holds and, for a chain, what is worked out from that."""
    fields = header_of(model.kind, model.columns) | model.to_fields()
    if isinstance(model, me.MarkovChain):
        fields["start"] = model.start
        if len(model.symbols) <= _MOST_DENSE_SYMBOLS:
            fields["transitions"] = model.transitions
        if (counts := model.counts) is not None:
            fields |= {"initial_counts": counts.initial, "final_counts": counts.final}
            fields["grams"] = {n: counts.grams(n).to_pylist() for n in range(1, counts.order + 2)}
    return {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in fields.items()
    }
