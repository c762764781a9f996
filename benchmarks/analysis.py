"""Analysis beside PyDTMC at 1,000 states, and alone at a million."""

import json
import multiprocessing
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy import sparse

import markov_engine as me
from benchmarks.measuring import best_time, on_one_core, own_environment, print_header, print_row

_ANSWERS = {
    "classes": lambda found: len(found.classes),
    "stationary": lambda found: found.stationary[0],
    "absorption": lambda found: found.absorption.probabilities[2:, 0],
}


def _random_graph(size: int, degree: int) -> sparse.csr_array:
    random, sources = np.random.default_rng(0), np.repeat(np.arange(size), degree)
    targets = random.integers(size, size=len(sources))
    targets[::degree] = (np.arange(size) + 1) % size
    weights = random.dirichlet(np.ones(degree), size).ravel()
    return sparse.csr_array((weights, (sources, targets)), (size, size))


def _line(size: int, up: float = 0.5) -> sparse.csr_array:
    moves = sparse.diags_array([np.full(size - 1, 1 - up), np.full(size - 1, up)], offsets=[-1, 1])
    return sparse.csr_array(moves + sparse.diags_array(1 - moves.sum(axis=1)))


def beside_pydtmc() -> None:
    python = own_environment("pydtmc==8.7.0", "python3.11")
    on_one_core()
    print_header(
        "Analysis at 1,000 states, one core: seconds, and times PyDTMC", "Chain", *_ANSWERS
    )
    for degree in (5, 300):
        cells = []
        for name, answer in _ANSWERS.items():
            matrix = _random_graph(1000, degree).toarray()
            matrix[:2] = np.eye(1000)[:2] if name == "absorption" else matrix[:2]
            with tempfile.TemporaryDirectory() as folder:
                np.save(path := f"{folder}/m.npy", matrix)
                call = [python, "-P", Path(__file__).with_name("pydtmc_peer.py"), path, name]
                seconds, expected = json.loads(subprocess.check_output(call))
            ours = best_time(lambda answer=answer, matrix=matrix: answer(me.analyze(matrix)), 10, 5)
            np.testing.assert_allclose(ours.result, expected, rtol=1e-7)
            cells.append(f"{ours.seconds:.3f}, {seconds / ours.seconds:,.0f}x")
        print_row([f"{degree} moves a state", *cells])


_LARGE = {
    "A random graph, 5 moves a state": lambda: _random_graph(10**6, 5),
    "A random graph, 2 moves a state": lambda: _random_graph(10**6, 2),
    "A line": lambda: _line(10**6),
    "A line with drift": lambda: _line(10**6, 0.4),
    "A grid": lambda: sparse.csr_array(sparse.kronsum(_line(1000), _line(1000, 0.499)) / 2),
}


def _one_large(name: str) -> list[str]:
    given, began = _LARGE[name](), time.perf_counter()
    analysis = me.analyze(given)
    assert [each.period for each in analysis.classes] == [1]
    shares, seconds = analysis.stationary[0], time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return [name, f"{seconds:.1f}", f"{peak:,}", f"{np.abs(shares @ given - shares).sum():.0e}"]


def million_states() -> None:
    names = "Chain", "Seconds", "Peak MB", "Residual"
    print_header("Classes, periods and the stationary distribution of a million states", *names)
    for name in _LARGE:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            print_row(pool.submit(_one_large, name).result())
