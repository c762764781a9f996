"""Every feature through each interface that has it, and calls on one short sequence."""

import tempfile
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import markov_engine as me
import markov_pipelines as mp
from benchmarks.measuring import MARKOV, best_time, print_header, print_row, shell_seconds
from markov_pipelines.jobs.running import Execution

SIZES, LENGTH = (50_000, 4_000_000), 40
# A name: its model, its method with arguments, its command, its transform, and a stream's options.
_APPLIED = {
    "score, chain": ("chain", "score_table", {}, "score", mp.Score, {}),
    "score, HMM": ("hmm", "score_table", {}, "score", mp.Score, {}),
    "decode": ("hmm", "decode", {}, "decode", mp.Decode, {"lag": 8}),
    "decode, posterior": ("hmm", "decode", {"method": "posterior"}, "decode", mp.Decode, None),
    "predict, chain": ("chain", "predict", {}, "predict", mp.Predict, {"next_events": 3}),
    "predict, HMM": ("hmm", "predict", {}, "predict", mp.Predict, {"next_events": 3}),
    "continue, chain": ("chain", "continuation", {"length": 3}, "predict", mp.Continue, None),
    "continue, HMM": ("hmm", "continuation", {"length": 3}, "predict", mp.Continue, None),
    "impute, chain": ("chain", "impute", {}, "impute", mp.Impute, None),
    "impute, HMM": ("hmm", "impute", {}, "impute", mp.Impute, None),
    "classify": ("classifier", "classify", {}, "classify", mp.Classify, {}),
    "detect": ("detector", "detect", {}, "detect", mp.Detect, {}),
}
_FITS = {
    "chain": (me.fit_chain, mp.FitChain, {"order": 2}),
    "hmm": (me.fit_hmm, mp.FitHMM, {"states": 8, "max_iterations": 10}),
    "classifier": (me.fit_classifier, mp.FitClassifier, {"order": 1}),
    "detector": (me.fit_detector, mp.FitDetector, {}),
}


def sample(events: int) -> me.Sequences:
    """Sessions over 40 symbols, in three classes."""
    random = np.random.default_rng(0)
    moves, emitted = (random.dirichlet(np.full(width, 0.15), 8) for width in (8, 40))
    source = me.HMM(moves[0], moves, me.Categorical(emitted, [f"page-{at}" for at in range(40)]))
    data = source.sample(events // LENGTH, LENGTH)
    return replace(data, details=None).labelled(pa.array(random.integers(3, size=len(data))))


def with_gaps(data: me.Sequences) -> me.Sequences:
    gaps = np.random.default_rng(0).random(len(data.values)) < 0.02
    return replace(data, values=np.where(gaps, np.int32(len(data.symbols)), data.values))


def _warm(run: Callable[[], Any]) -> float:
    first = best_time(run, most=1).seconds
    return first if first > 30 else best_time(run).seconds


def _on_beam(path: Path, transform: Callable[[], beam.PTransform]) -> None:
    with (execution := Execution()).scratch() as scratch:
        read = mp.ReadSequences(path, events="events", label="class")
        execution.compute(
            scratch, lambda begin: begin | read | transform() | beam.combiners.Count.Globally()
        )


def streamed(model: me.Model, data: me.Sequences, options: dict[str, Any]) -> Callable[[], Any]:
    rows = data.event_table().sort_by("position").to_batches(1 << 16)

    def run() -> None:
        scorer = me.StreamScorer(model, key="key", time="position", events="event", **options)
        for batch in rows:
            scorer.push(batch)
        scorer.close()

    return run


def _seconds(events: int, folder: str) -> dict[str, list[float | None]]:
    """Return each feature's time in Python, from the shell, on Beam and in a stream."""
    whole, models, found = sample(events), {}, dict[str, list[float | None]]()
    inputs = {"whole": whole, "gaps": with_gaps(whole)}
    for name, data in inputs.items():
        table = pa.table({"events": data.to_arrow(), "class": data.labels})
        pq.write_table(table, Path(folder, f"{name}.parquet"), row_group_size=25_000)

    def shell(command: str, options: dict[str, Any]) -> float:
        flags = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
        return shell_seconds(folder, [MARKOV, *command.split(), *flags], most=1)

    for kind, (fit, transform, options) in _FITS.items():
        found[f"fit {kind}"] = [
            _warm(partial(fit, whole, **options)),
            shell(
                f"fit {kind} whole.parquet -o {kind}" + " --label class" * (kind == "classifier"),
                options,
            ),
            _warm(partial(_on_beam, Path(folder, "whole.parquet"), partial(transform, **options))),
            None,
        ]
        models[kind] = me.load(Path(folder, kind))
    for name, (kind, method, options, command, transform, live) in _APPLIED.items():
        model, source = models[kind], "gaps" if method == "impute" else "whole"
        found[name] = [
            _warm(partial(getattr(model, method), inputs[source], **options)),
            shell(f"{command} {kind} {source}.parquet -o out.parquet", options),
            _warm(
                partial(
                    _on_beam,
                    Path(folder, f"{source}.parquet"),
                    partial(transform, model, **options),
                )
            ),
            None if live is None else _warm(streamed(model, whole, live)),
        ]
    for kind in ("chain", "hmm"):
        model, size = models[kind], {"count": len(whole), "length": LENGTH}
        python = (
            _warm(partial(me.evaluate, model, whole.anonymous())),
            _warm(partial(model.sample, **size)),
        )
        found[f"evaluate, {kind}"] = [
            python[0],
            shell(f"evaluate {kind} whole.parquet", {}),
            None,
            None,
        ]
        found[f"sample, {kind}"] = [
            python[1],
            shell(f"sample {kind} -o out.parquet", size),
            None,
            None,
        ]
    return found


def every_feature() -> None:
    title = f"Seconds for {SIZES[0]:,} events, and for {SIZES[1]:,}"
    print_header(title, "Feature", "Python", "Command", "Beam transform", "Stream")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (_seconds(events, folder) for events in SIZES)
    for name in small:
        pairs = zip(small[name], large[name], strict=True)
        print_row([name, *("" if few is None else f"{few:.2g}; {many:.2f}" for few, many in pairs)])


def short_calls() -> None:
    print_header(
        "Microseconds for one sequence of 10 events", "Call", "Given a list", "Given `Sequences`"
    )
    data = sample(SIZES[0])
    chain, hmm, lists = me.fit_chain(data, 2), me.fit_hmm(data, 8), [data.to_lists()[0][:10]]
    calls = {"chain.score": chain.score, "chain.predict": chain.predict} | {
        f"hmm.{name}": getattr(hmm, name)
        for name in ("score", "filter", "smooth", "decode", "predict")
    }
    numbers = me.HMM(hmm.start, hmm.transitions, me.Gaussian(np.arange(8), np.ones(8)))
    cases = {f"`{name}`": (call, lists) for name, call in calls.items()} | {
        "`hmm.score`, with a novel symbol": (hmm.score, [[*lists[0][:9], "new"]]),
        "`hmm.score`, Gaussian": (numbers.score, numbers.sample(1, 10).to_lists()),
        "`classify`": (me.fit_classifier(data, order=1).classify, lists),
        "`detect`": (me.fit_detector(data).detect, lists),
    }
    for name, (call, given) in cases.items():
        inputs = given, me.Sequences.from_lists(given)
        times = (min(timeit.repeat(partial(call, each), number=200)) / 200 for each in inputs)
        print_row([name, *(f"{each * 1e6:.0f}" for each in times)])
