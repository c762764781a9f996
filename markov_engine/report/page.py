"""The report: one HTML file with no script, which loads nothing."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from markov_engine.analysis.chain import Analysis, analyze, opened
from markov_engine.analysis.findings import findings
from markov_engine.chain.model import MarkovChain
from markov_engine.describe import detector_notes, main_table, summary
from markov_engine.detect.model import Detector
from markov_engine.hmm.model import HMM
from markov_engine.io.storage import PathLike, replacing
from markov_engine.model import Model
from markov_engine.report import plots
from markov_engine.report.canvas import Picture
from markov_engine.report.exhibits import Example, Exhibits
from markov_engine.report.markup import Html, joined, table, tag
from markov_engine.sequences import Sequences
from markov_engine.wording import amount, counted, percent, sentence, shown

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_CAUSES = 20


@dataclass(frozen=True, repr=False)
class Report:
    html: str

    def save(self, path: PathLike) -> None:
        with replacing(path) as stream:
            stream.write(self.html.encode())

    def _repr_html_(self) -> str:
        size = "width:100%;height:40rem;border:0"
        return f'<iframe sandbox style="{size}" srcdoc="{html.escape(self.html)}"></iframe>'


def make_report(model: Any, data: Any = None, title: str | None = None) -> Report:
    """Return the report on a model, or on a model's or matrix's file; and on `data`, if given."""
    model = opened(model)
    exhibits = None if data is None else Exhibits.gathered(model, data)
    title = title or f"A report on this {model.kind}"
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"{tag('title', title)}<style>{files(__package__).joinpath('page.css').read_text()}</style>"
    )
    body = tag(
        "body", tag("h1", title), tag("p", sentence(summary(model))), *_sections(model, exhibits)
    )
    return Report(f'<!doctype html>\n<html lang="en"><head>{head}</head>{body}</html>\n')


def _sections(model: Model, exhibits: Exhibits | None) -> Iterator[Html]:
    if exhibits is not None and exhibits.measures is not None:
        yield tag("p", _measured(exhibits.measures.table().to_pylist()[0]))
    if isinstance(model, Detector):
        yield from _detector(model, exhibits)
    elif isinstance(model, HMM):
        yield from _hmm(model, exhibits)
    elif isinstance(model, MarkovChain):
        yield from _chain(analyze(model))
    else:
        yield table(*main_table(model, 10))
    if (sizes := getattr(model, "selection", None)) is not None:
        names = [name.replace("_", " ") for name in sizes.column_names]
        yield joined([tag("h2", "Sizes tried"), table(names, map(dict.values, sizes.to_pylist()))])


def _measured(row: dict[str, Any]) -> str:
    text = (
        f"The input has {counted(row['events'], 'event')} in "
        f"{counted(row['sequences'], 'sequence')}"
    )
    if row["log_likelihood"] == -math.inf:
        text += ", and the model rules some of them out."
    else:
        text += f", at {row['bits_per_event']:.3g} bits an event." if row["events"] else "."
    if row["novel_events"]:
        text += f" Of those, {amount(row['novel_events'])} are symbols that training never saw."
    if (right := row.get("next_event_top_1")) is not None:
        text += f" The model's first guess at the next event is right {percent(right)} of the time."
    return text


def _figure(title: str, picture: Picture, caption: str = "") -> Html:
    words = tag("figcaption", f"{caption} {picture.note}".strip())
    return joined([tag("h2", title), tag("figure", Html(picture._repr_svg_()), words)])


def _list(title: str, sentences: list[str]) -> Html:
    return joined([tag("h2", title), tag("ul", *(tag("li", each) for each in sentences))])


def _diagram(title: str, model: Any) -> Html:
    caption = "A thicker arrow is likelier, and a larger state busier."
    caption += " A closed class is never left." * (not isinstance(model, HMM))
    return _figure(title, plots.diagram(model), caption)


def _chain(analysis: Analysis) -> Iterator[Html]:
    fitted = analysis.graph.counts is not None
    yield _list("Findings", findings(analysis))
    yield _diagram("Transitions", analysis)
    if fitted:
        yield _figure("How often each symbol comes", plots.unigrams(analysis))
    meaning = "how often the pair was seen" if fitted else "the transition's probability"
    yield _figure("What follows what", plots.bigrams(analysis), f"A square's area is {meaning}.")
    yield _figure("The long run: the stationary distribution", plots.stationary(analysis, 10))


def _hmm(model: HMM, exhibits: Exhibits | None) -> Iterator[Html]:
    yield _figure("What each state emits", plots.emissions(model))
    data, caption = model.sample(3, 40), "No input was given, so these are drawn from the model."
    if exhibits is not None and exhibits.firsts:
        data = Sequences.concatenate(exhibits.firsts)
        caption = f"These are the first of {exhibits.sequences:,} sequences." * (
            exhibits.sequences > 3
        )
    yield _figure("Sequences, by decoded state", plots.decoded(model, data), caption)
    yield _list("The hidden chain", findings(analyze(model)))
    yield _diagram("Transitions between states", model)
    if model.training is not None and model.training.iterations:
        yield _figure(
            "Training", plots.training(model), f"It stopped because {model.training.reason}."
        )


def _detector(model: Detector, exhibits: Exhibits | None) -> Iterator[Html]:
    yield from (tag("p", each, kind="note") for each in detector_notes(model, 10))
    if exhibits is not None:
        expected = exhibits.sequences * model.supported_rate()
        yield tag(
            "p",
            tag(
                "strong",
                f"Outliers: {exhibits.findings.outliers:,} of {exhibits.sequences:,} sessions.",
            ),
            f" False alarms should be at most about {expected:,.1f}.",
        )
    yield _figure(
        "Scores",
        plots.scores(model, exhibits),
        "Sessions to the right of the threshold are outliers.",
    )
    if exhibits is not None and (rows := exhibits.findings.rows()):
        yield tag("h2", "Findings, by cause")
        for row in rows[:_MOST_CAUSES]:
            yield tag("h3", f"{counted(row['sessions'], 'session')}: {row['cause']}")
            if example := exhibits.examples.get(row["cause"]):
                yield from _example(example)
        if rest := exhibits.findings.outliers - sum(row["sessions"] for row in rows[:_MOST_CAUSES]):
            yield tag("p", f"Left out: {counted(rest, 'session')} with rarer causes.", kind="note")
    yield _diagram("How normal sessions go", analyze(model).with_end)


def _example(example: Example) -> Iterator[Html]:
    verdict, ended = example.verdict, example.first + len(example.events) == example.length
    source = f" in {verdict['file']}" if verdict["file"] else ""
    yield tag("p", f"{shown(verdict['key'])}{source}: {verdict['reason']}", kind="note")
    events = [
        *("(null)" if each is None else shown(each, 200) for each in example.events),
        *["(the end)"] * ended,
    ]
    rows = [
        (at, line, tag("mark", event) if at == verdict["position"] else event)
        for at, (event, line) in enumerate(
            zip(events, [*example.lines, None], strict=False), example.first
        )
    ]
    columns = [0, 1, 2] if any(example.lines) else [0, 2]
    names = [("position", "line", "event")[at] for at in columns]
    yield table(names, ([row[at] for at in columns] for row in rows))
