"""An HMM's recursions on one core: beside their peers, and beside the processor's peak."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import markov_engine as me
from benchmarks.measuring import (
    PUBLIC_DATA,
    best_time,
    lengths_of,
    on_one_core,
    print_header,
    print_row,
    random_hmm,
    random_sequences,
)
from benchmarks.peers import PEERS
from markov_engine.hmm import inference

WORKS = {
    "E-step": "expected_counts",
    "score": "score",
    "filter": "filter",
    "smooth": "smooth",
    "Viterbi": "decode",
}
_PRODUCTS = {"E-step": 3, "score": 1, "filter": 1, "smooth": 2, "Viterbi": 1}  # K x K, an event
STATES, SHAPES = (2, 3, 5, 8, 13, 19, 32, 64, 101, 256), ("5", "200", "ragged")
SYMBOLS = (5, 50, 1000, 50_000)
Case = tuple[list[Any], me.HMM, me.Sequences]


def _case(states: int, symbols: int, shape: str, sparse: bool) -> Case:
    random = np.random.default_rng([states, symbols])
    events = int(np.clip(1e8 / states**2, 16_000, 200_000))
    model = random_hmm(states, symbols, random, sparse)
    lengths = lengths_of(str(events) if shape == "one" else shape, events, random)
    cells = [states, f"{symbols:,}", shape, "left-to-right" if sparse else "dense"]
    return cells, model, random_sequences(lengths, symbols, random)


def many_sequences() -> Iterator[Case]:
    """Every count of states with every length. Vocabularies and structures take turns."""
    for at, (states, shape) in enumerate(product(STATES, SHAPES)):
        yield _case(states, SYMBOLS[at % 4], shape, at % 5 in (1, 4))


def one_sequence() -> Iterator[Case]:
    for at, states in enumerate(STATES):
        yield _case(states, SYMBOLS[at % 4], "one", at % 5 == 3)


def ours(work: str, model: me.HMM, data: me.Sequences) -> Callable[[], Any]:
    (run := partial(getattr(model, WORKS[work]), data, threads=1))()
    return run


def _agrees(work: str, found: Any, theirs: Any, model: me.HMM, data: me.Sequences) -> bool:
    if work == "Viterbi":  # Paths may tie, so their probabilities are compared.
        paths = inference.path_scores(
            model.dynamics, model.emission.evidence(data), np.int32(theirs)
        )
        return np.allclose(paths, found["log_probability"], rtol=1e-9)
    found = found.emission if work == "E-step" else found.sum() if work == "score" else found
    return np.allclose(found, theirs, rtol=1e-7, atol=1e-9)


def _race(title: str, cases: Iterator[Case]) -> None:
    on_one_core()
    print_header(
        f"{title}: ns an event, and times the fastest peer",
        "States",
        "Symbols",
        "Length",
        "Moves",
        *WORKS,
    )
    ratios: dict[str, list[float]] = {work: [] for work in WORKS}
    for cells, model, data in cases:
        for work in WORKS:
            own, peers, right = best_time(ours(work, model, data), 0.2), {}, {}
            for name, prepare in PEERS.items():
                with suppress(ValueError):  # hmmlearn refuses what underflows.
                    run, answer = prepare(work, model, data)
                    peers[name] = (timing := best_time(run, 0.2)).seconds
                    right[name] = _agrees(work, own.result, answer(timing.result), model, data)
            assert any(right.values()), (cells, work)
            # On left-to-right models a peer may underflow, and dynamax's padding can move a path.
            excused = {"dynamax"} if (work, cells[2]) == ("Viterbi", "ragged") else set()
            if cells[3] == "dense":
                assert all(right.get(name) for name in PEERS.keys() - excused), (cells, work, right)
            ratios[work].append(min(peers.values()) / own.seconds)
            cells.append(f"{own.seconds / len(data.values) * 1e9:,.1f}, {ratios[work][-1]:.1f}x")
        print_row(cells)
    for name, summary in (("Least", min), ("Geometric mean", geometric_mean)):
        print_row([name, "", "", "", *(f"**{summary(each):.1f}x**" for each in ratios.values())])


def beside_peers() -> None:
    _race("Many sequences", many_sequences())


def long_beside_peers() -> None:
    _race("One long sequence", one_sequence())


def share_of_peak() -> None:
    on_one_core()
    square = np.random.default_rng(0).random((2000, 2000))
    with threadpool_limits(1):
        peak = 2 * len(square) ** 3 / best_time(lambda: square @ square, 3).seconds
    print_header(f"Shares of BLAS's {peak / 1e9:.1f} GFLOP/s, at length 200", "States", *WORKS)
    for states in (4, 16, 64, 256):
        _, model, data = _case(states, 50, "200", False)
        operations = 2 * states**2 * len(data.values) / peak
        shares = (
            _PRODUCTS[work] * operations / best_time(ours(work, model, data)).seconds
            for work in WORKS
        )
        print_row([states, *(f"{each:.0%}" for each in shares)])


def folding() -> None:
    print_header(
        "Folding equal sequences: a fit of 8 states, 20 passes", "Data", "Distinct", "Gain"
    )
    files = {"FIFA": "clicks/fifa.parquet", "HDFS": "logs/hdfs/train.parquet"}
    for name, path in files.items() if PUBLIC_DATA.is_dir() else ():
        data = me.read(PUBLIC_DATA / path)
        model, folded = me.fit_hmm(data, 8, max_iterations=1), data.folded()
        whole, once = (best_time(ours("E-step", model, each)).seconds for each in (data, folded))
        gain = 20 * whole / (20 * once + best_time(data.folded).seconds)
        print_row([name, f"{len(folded) / len(data):.0%}", f"{gain:.1f}x"])


def two_threads() -> None:
    print_header("E-step: two threads, times one", "States", "Events", *SHAPES)
    for states, events in ((2, 20_000_000), (16, 4_000_000), (64, 1_000_000), (256, 200_000)):
        random, cells = np.random.default_rng(states), []
        model = random_hmm(states, 50, random)
        model.expected_counts([[0]])
        for shape in SHAPES:
            data = random_sequences(lengths_of(shape, events, random), 50, random)
            one, two = (
                best_time(partial(model.expected_counts, data, threads=n), 4) for n in (1, 2)
            )
            cells.append(f"{one.seconds / two.seconds:.2f}")
        print_row([states, f"{events:,}", *cells])
