"""How often a fit over a range of sizes chooses the true one."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import markov_engine as me
from benchmarks.measuring import print_header, print_row

SHAPES = ((1, 300), (1, 2000), (4, 150), (15, 100), (150, 20))  # sequences, and events in each
_STICKY = [[0.95, 0.05], [0.05, 0.95]]


def generate_chain(order: int, strength: float, seed: int, count: int, length: int) -> list[Any]:
    """Each of four symbols repeats the one `order` events before it with probability `strength`."""
    rng = np.random.default_rng(seed)
    events = rng.integers(4, size=(count, length))
    for step in range(order, length):
        repeats = rng.random(count) < strength
        events[repeats, step] = events[repeats, step - order]
    return list(events.tolist())


def generate_hmm(emission: Any, seed: int, count: int, length: int) -> me.Sequences:
    model = (
        me.HMM([0.5, 0.5], _STICKY, emission)
        if emission.states > 1
        else me.HMM([1], [[1]], emission)
    )
    return model.sample(count, length, seed)


def choose_order(data: Any) -> int:
    return me.fit_chain(data, "0..3").order


def choose_states(emission: str, data: Any) -> int:
    return me.fit_hmm(data, "1..3", emission, restarts=1, max_iterations=60).states


def describe_hmm_source(emission: Any) -> tuple[Callable[..., Any], Callable[[Any], int], int]:
    return partial(generate_hmm, emission), partial(choose_states, emission.name), emission.states


SOURCES = {
    "Independent symbols": (partial(generate_chain, 0, 0), choose_order, 0),
    "Order 1, weak": (partial(generate_chain, 1, 0.15), choose_order, 1),
    "Order 2": (partial(generate_chain, 2, 0.4), choose_order, 2),
    "White noise": describe_hmm_source(me.Gaussian([0], [1])),
    "Independent counts": describe_hmm_source(me.Poisson([5])),
    "Two levels, 1 sd apart": describe_hmm_source(me.Gaussian([0, 1], [1, 1])),
    "Two levels, 2 sd apart": describe_hmm_source(me.Gaussian([0, 2], [1, 1])),
}


def compare_sizes(first_seed: int = 100, seed_count: int = 20) -> None:
    shapes = (f"{count} x {length:,}" for count, length in SHAPES)
    print_header(f"Right, too small and too large, of {seed_count} seeds", "Source", *shapes)
    for name, (generate, choose, true_size) in SOURCES.items():
        cells = []
        for shape in SHAPES:
            seeds = range(first_seed, first_seed + seed_count)
            signs = Counter(np.sign(choose(generate(seed, *shape)) - true_size) for seed in seeds)
            cells.append(f"{signs[0]} / {signs[-1]} / {signs[1]}")
        print_row([name, *cells])
