"""Whole jobs: an iteration through Beam beside one in memory, and commands from the shell."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import markov_engine as me
from benchmarks.measuring import (
    MARKOV,
    best_time,
    lengths_of,
    print_header,
    print_row,
    random_sequences,
    shell_seconds,
    write_lists,
)
from markov_engine.hmm.fit import hmm_task
from markov_pipelines import ReadSequences
from markov_pipelines.jobs.demo_data import write_visits
from markov_pipelines.jobs.fitting import fit_model
from markov_pipelines.jobs.running import Execution

EVENTS = 20_000_000
_VISITS = "--key user --time ts --events page --gap 30m"


def _large_sample() -> me.Sequences:
    random = np.random.default_rng(0)
    return random_sequences(lengths_of("ragged", EVENTS, random), 50, random)


def _iteration_seconds(fit: Callable[..., object], events: int) -> float:
    passes: list = []
    fit(progress=passes.append)
    return median(events * each.running / each.events_per_second for each in passes[1:])


def iteration_on_beam() -> None:
    print_header(
        f"An iteration on {EVENTS:,} events, 16 states, all cores",
        "Restarts",
        "In memory",
        "Through Beam",
        "Ratio",
    )
    data = _large_sample()
    with tempfile.TemporaryDirectory() as folder:
        write_lists(data, path := Path(folder, "lists.parquet"))
        for restarts in (1, 4):
            options = {"states": 16, "restarts": restarts, "max_iterations": 10, "tolerance": 0.0}
            on_beam = partial(fit_model, ReadSequences(path), hmm_task(**options), Execution())
            memory, beam = (
                _iteration_seconds(each, len(data.values))
                for each in (partial(me.fit_hmm, data, **options), on_beam)
            )
            print_row([restarts, f"{memory:.3f} s", f"{beam:.3f} s", f"{beam / memory:.2f}"])


def from_the_shell() -> None:
    print_header("From the shell, on the demo's 309,393 event rows", "Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        write_visits(Path(folder, "events"))
        for command in (
            "--help",
            f"fit chain events {_VISITS} -o chain.markov",
            f"fit hmm events {_VISITS} --states 4 -o hmm.markov",
            "score hmm.markov events -o scores.parquet",
            "decode hmm.markov events -o states.parquet",
        ):
            seconds = shell_seconds(folder, [MARKOV, *command.split()])
            print_row([f"`markov {command.split(' events')[0]}`", f"{seconds:.2f}"])


def cold_cache() -> None:
    print_header("The first run, with nothing compiled", "Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        write_visits(Path(folder, "events"))
        for at, command in enumerate(
            (
                "fit chain",
                "fit hmm --states 4",
                "fit hmm --states 40 --max-iterations 5",
                "fit detector",
            )
        ):
            words = [MARKOV, *f"{command} events {_VISITS} -o m".split()]
            empty = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache{at}"}
            run = partial(
                subprocess.run, words, cwd=folder, env=empty, check=True, capture_output=True
            )
            print_row([f"`markov {command}`", f"{best_time(run, most=1).seconds:.1f}"])
