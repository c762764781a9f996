"""Streams, at 16 states and 100,000 live keys."""

import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import markov_engine as me
from benchmarks.measuring import best_time, on_one_core, print_header, print_row, random_hmm
from markov_engine.io.text_rows import json_lines

KEYS, SYMBOLS, RATE = 100_000, 50, 20_000  # the rate is in events a second of event time
OPTIONS = {"key": "user", "time": "ts", "events": "page", "gap": "30m", "lateness": "10s"}
_EPOCH_MICROSECONDS = 1_700_000_000 * 10**6
_PAGES = pa.array([f"page-{each}" for each in range(SYMBOLS)])


def _model() -> me.HMM:
    model = random_hmm(16, SYMBOLS, np.random.default_rng(0))
    return me.HMM(
        model.start, model.transitions, me.Categorical(model.emission.probabilities, _PAGES)
    )


def _batches(
    events: int, size: int, keys: int = KEYS, churn: float = 0.0
) -> Iterator[pa.RecordBatch]:
    """Yield events up to five seconds out of order. `churn` new keys replace old ones an event."""
    random = np.random.default_rng(1)
    for first in range(0, events, size):
        numbers = np.arange(first, first + size)
        users = pa.array(random.integers(keys, size=size) + (numbers * churn).astype(np.int64))
        times = (
            _EPOCH_MICROSECONDS + numbers * 10**6 // RATE - random.integers(5 * 10**6, size=size)
        )
        yield pa.record_batch(
            {
                "user": pc.binary_join_element_wise("user-", users.cast(pa.string()), ""),
                "ts": pa.array(times, pa.timestamp("us")),
                "page": _PAGES.take(random.integers(SYMBOLS, size=size)),
            }
        )


def _pushed(model: me.Model, batches: list[pa.RecordBatch], **options: Any) -> float:
    """Return the total log-likelihood."""
    scorer = me.StreamScorer(model, **OPTIONS, **options)
    for batch in batches:
        scorer.push(batch)
    return float(pc.sum(scorer.close().sessions["log_likelihood"]).as_py())


def _numpy_loop(model: me.HMM, users: list[str], pages: list[str]) -> float:
    """A filter step an event, on events that are already in order and already Python objects."""
    emitted = dict(zip(model.symbols, model.emission.probabilities.T.copy(), strict=True))
    start, transitions, beliefs, total = model.start, model.transitions, {}, 0.0
    for user, page in zip(users, pages, strict=True):
        belief = beliefs.get(user)
        weights = (start if belief is None else belief @ transitions) * emitted[page]
        mass = weights.sum()
        beliefs[user] = weights / mass
        total += math.log(mass)
    return total


def push() -> None:
    on_one_core()
    print_header("`push` on one core", "Case", "Events a second", "Times a NumPy loop")
    model, events = _model(), 2_000_000
    table = pa.Table.from_batches(list(_batches(events, 100_000))).combine_chunks()
    ordered = table.sort_by("ts")
    users, pages = ordered["user"].to_pylist(), ordered["page"].to_pylist()
    loop = best_time(lambda: _numpy_loop(model, users, pages))
    print_row(["A NumPy loop, not ordering", f"{events / loop.seconds:,.0f}", "1.0"])
    cases = {
        "Batches of 65,536": (model, 65_536, {}),
        "Batches of 10,000": (model, 10_000, {}),
        "Batches of 1,000": (model, 1_000, {}),
        "65,536, `lag=10`": (model, 65_536, {"lag": 10}),
        "65,536, an order-2 chain": (me.fit_chain([pages[:100_000]], 2), 65_536, {}),
    }
    for name, (used, size, options) in cases.items():
        batches = table.to_batches(size)
        _pushed(used, batches[:1], **options)
        ours = best_time(lambda: _pushed(used, batches, **options), budget=3)  # noqa: B023
        if used is model:
            np.testing.assert_allclose(ours.result, loop.result, rtol=1e-6)
        print_row([name, f"{events / ours.seconds:,.0f}", f"{loop.seconds / ours.seconds:.1f}"])


def command() -> None:
    print_header("`markov stream`", "Measure", "Figure")
    flags = [word for name, value in OPTIONS.items() for word in (f"--{name}", value)]
    with tempfile.TemporaryDirectory() as folder:
        _model().save(f"{folder}/m")
        call, events = (
            [str(Path(sys.executable).with_name("markov")), "stream", f"{folder}/m"],
            4_000_000,
        )
        with open(f"{folder}/e.jsonl", "wb") as file:
            file.writelines(map(json_lines, _batches(events, 100_000)))
        for name, line in (
            (
                "JSON Lines through pipes, start-up included",
                f"cat e.jsonl | {' '.join([*call, '-', *flags])} | wc -l",
            ),
            (
                "A file to a folder, with `--checkpoint`",
                f"rm -rf state; {' '.join([*call, 'e.jsonl', *flags])} --checkpoint state -o out",
            ),
        ):
            run = partial(subprocess.run, line, shell=True, cwd=folder, capture_output=True)
            timing = best_time(run, 15)
            assert f"Scored {events:,} events" in timing.result.stderr.decode()
            print_row([name, f"{events / timing.seconds:,.0f} events a second"])
        waits = _milliseconds_to_answer([*call, "-", *flags, "--lateness", "0s"])
        figure = f"median {np.median(waits):.1f} ms, worst {max(waits):.1f} ms"
        print_row(["The answer to a lone event", figure])


def _milliseconds_to_answer(call: list[str]) -> list[float]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    waits, (batch,) = [], _batches(100, 100)
    with subprocess.Popen(call, bufsize=0, **pipes) as process:
        time.sleep(5)
        for line in json_lines(batch.sort_by("ts")).to_pybytes().splitlines(keepends=True):
            time.sleep(0.03)
            began = time.perf_counter()
            process.stdin.write(line)
            process.stdout.read(1 << 16)
            waits.append(1000 * (time.perf_counter() - began))
    return waits


def on_beam() -> None:
    import apache_beam as beam
    from apache_beam.transforms.userstate import ReadModifyWriteStateSpec

    from markov_pipelines import ScoreStream

    model = _model()
    emitted = dict(zip(model.symbols, model.emission.probabilities.T.copy(), strict=True))
    belief_state = ReadModifyWriteStateSpec("belief", beam.coders.BytesCoder())

    class OneAtATime(beam.DoFn):
        def process(self, element: Any, state: Any = beam.DoFn.StateParam(belief_state)) -> Any:
            held = state.read()
            predicted = np.frombuffer(held) @ model.transitions if held else model.start
            weights = predicted * emitted[element[1]]
            mass = weights.sum()
            state.write((weights / mass).tobytes())
            yield element[0], -math.log(mass)

    def pairs(batch: Any) -> Any:
        return zip(batch["user"].to_pylist(), batch["page"].to_pylist(), strict=True)

    def rate(events: int, score: Any, keys: int = KEYS) -> float:
        def run() -> None:
            with beam.Pipeline("FnApiRunner") as pipeline:
                count = pipeline | beam.Create([events])
                score(count | beam.FlatMap(lambda count: _batches(count, min(count, 50_000), keys)))

        return events / best_time(run, budget=10, most=2).seconds

    print_header(
        "On Beam's local runner, one worker", "Transform", "Events a second", "Times the first"
    )
    as_pairs = beam.FlatMap(pairs).with_output_types(tuple[str, str])
    # It slows as keys are added, so it is given few.
    plain = rate(50_000, lambda batches: batches | as_pairs | beam.ParDo(OneAtATime()), 1000)
    print_row(["A stateful DoFn, an event at a time, 1,000 keys", f"{plain:,.0f}", "1.0"])
    as_dicts = "Dicts" >> beam.FlatMap(lambda batch: batch.to_pylist())
    for name, events, score in (
        ("Arrow batches", 4_000_000, lambda batches: batches | ScoreStream(model, **OPTIONS)),
        ("dicts", 500_000, lambda batches: batches | as_dicts | ScoreStream(model, **OPTIONS)),
    ):
        ours = rate(events, score)
        print_row([f"`ScoreStream`, given {name}", f"{ours:,.0f}", f"{ours / plain:.1f}"])


def memory() -> None:
    """Keys come and go, about a million being open at any time."""
    print_header(
        "Peak memory so far", "Events", "Open sessions", "Closed", "Process MB", "Added MB"
    )
    scorer = me.StreamScorer(_model(), **OPTIONS | {"gap": "400s"})
    idle = 0.0
    for at, batch in enumerate(_batches(100_000_000, 50_000, keys=200_000, churn=0.11), 1):
        scorer.push(batch)
        if at in (1, 200, 500, 1000, 2000):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
            idle = peak if at == 1 else idle
            print_row(
                [
                    f"{at * 50_000:,}",
                    f"{scorer.open_sessions:,}",
                    f"{scorer.counts['sessions']:,}",
                    f"{peak:.0f}",
                    f"{peak - idle:.0f}",
                ]
            )
