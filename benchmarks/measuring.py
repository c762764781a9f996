"""Timing, test data, and the tables that results are printed in."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import markov_engine as me
from markov_engine.arrays import offsets_of

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"
MARKOV = str(Path(sys.executable).with_name("markov"))


@dataclass(frozen=True)
class Timing:
    seconds: float
    result: Any


def best_time(run: Callable[[], Any], budget: float = 1.0, most: int = 50) -> Timing:
    """Return the quickest of up to `most` runs, stopping once `budget` seconds are spent."""
    times: list[float] = []
    while len(times) < most and sum(times) < budget:
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return Timing(min(times), result)


def shell_seconds(folder: str, command: list[str], most: int = 5) -> float:
    run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    first = best_time(run, most=1).seconds  # It may have compiled, or read from the disk.
    return first if first > 60 else best_time(run, budget=10, most=most).seconds


def own_environment(requirement: str, python: str = sys.executable) -> Path:
    """Return the Python of an environment that holds one peer, which can't be installed here."""
    folder = Path(sys.prefix, requirement.partition("=")[0])
    if not (done := folder / ".installed").exists():
        subprocess.run([python, "-m", "venv", folder], check=True, cwd=Path.home())
        install = [folder / "bin/pip", "install", "--quiet", requirement]
        subprocess.run(install, check=True, capture_output=True)
        done.touch()
    return folder / "bin/python"


def on_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def random_hmm(
    states: int, symbols: int, random: np.random.Generator, left_to_right: bool = False
) -> me.HMM:
    start, *transitions = random.dirichlet(np.ones(states), states + 1)
    if left_to_right:
        stays = np.append(random.uniform(0.5, 0.95, states - 1), 1)
        start, transitions = np.eye(states)[0], np.diag(stays) + np.diag(1 - stays[:-1], 1)
    return me.HMM(start, transitions, me.Categorical(random.dirichlet(np.ones(symbols), states)))


def lengths_of(shape: str, events: int, random: np.random.Generator) -> np.ndarray:
    """Return lengths that add up to about `events`: all alike, or "ragged" with a long tail."""
    if shape != "ragged":
        return np.full(events // int(shape), int(shape))
    lengths = np.ceil(random.lognormal(3.5, 1.2, events)).astype(np.int64)
    return lengths[: np.searchsorted(np.cumsum(lengths), events)]


def random_sequences(
    lengths: np.ndarray, symbols: int, random: np.random.Generator
) -> me.Sequences:
    values = random.integers(symbols, size=lengths.sum(), dtype=np.int32)
    keys, names = pa.array(np.arange(len(lengths))), pa.array(np.arange(symbols))
    return me.Sequences(values, offsets_of(lengths), names, keys, np.ones(len(lengths)))


def write_lists(data: me.Sequences, path: Path) -> None:
    """Write a row a sequence, with text for symbols, in row groups of about a million events."""
    names = pa.array([f"page-{each}" for each in data.symbols.to_pylist()])
    lists = pa.LargeListArray.from_arrays(data.offsets, names.take(data.values))
    rows = len(data) * 1_000_000 // len(data.values) + 1
    pq.write_table(pa.table({"events": lists}), path, row_group_size=rows)


def print_header(title: str, *names: str) -> None:
    print(f"\n### {title}\n")
    print_row(names)
    print_row(["---"] * len(names))


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
