"""Time and memory as the input grows, on awkward shapes, and on one and two Dask workers."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import markov_engine as me
from benchmarks.measuring import MARKOV, PUBLIC_DATA, print_header, print_row

_ROWS = "--key user --time ts --events page"
_PAGES = pa.array([f"page-{each}" for each in range(50)])
_BATCH = 1_000_000


def write_rows(folder: str, rows: int, files: int, group: int = _BATCH, hot: float = 0) -> None:
    """Write shuffled event rows, 100 a key; `hot` of them have one key."""
    random = np.random.default_rng(0)

    def part(count: int) -> pa.Table:
        users = random.integers(rows // 100, size=count) * (random.random(count) >= hot)
        pages = pa.DictionaryArray.from_arrays(
            random.integers(50, size=count, dtype=np.int8), _PAGES
        )
        times = pa.array(random.integers(10**15, 10**15 + 10**12, count), pa.timestamp("us"))
        return pa.table({"user": pa.array(users).cast(pa.string()), "ts": times, "page": pages})

    os.mkdir(f"{folder}/in")
    for at in range(files):
        with pq.ParquetWriter(f"{folder}/in/{at}.parquet", part(0).schema) as writer:
            for done in range(0, rows // files, group):
                writer.write_table(part(min(group, rows // files - done)), row_group_size=group)


def _one_sequence(folder: str) -> None:
    codes = np.random.default_rng(0).integers(50, size=50_000_000, dtype=np.int32)
    events = pa.ListArray.from_arrays(
        [0, len(codes)], pa.DictionaryArray.from_arrays(codes, _PAGES)
    )
    os.mkdir(f"{folder}/in")
    pq.write_table(pa.table({"events": events}), f"{folder}/in/0.parquet")


def _apart(function: Callable[..., None], *arguments: object) -> None:
    """Run in a child, so that this process stays small: a command's peak memory includes it."""
    if not (child := os.fork()):
        function(*arguments)
        os._exit(0)
    assert not os.waitpid(child, 0)[1]


def _measured(folder: str, command: str) -> str:
    began = time.perf_counter()
    process = subprocess.Popen([MARKOV, *command.split()], cwd=folder, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, command
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss >> 10:,} MB"


def growth() -> None:
    commands = {
        "fit chain": "fit chain in {} -o chain",
        "fit hmm": "fit hmm in {} --states 16 --restarts 1 --max-iterations 3 -o hmm",
        "score": "score chain in -o scores/",
        "decode": "decode hmm in -o states/",
    }
    shapes = {
        "8 million rows": (write_rows, 8 * _BATCH, 8),
        "80 million rows": (write_rows, 80 * _BATCH, 80),
        "60 million, in one row group": (write_rows, 60 * _BATCH, 1, 60 * _BATCH),
        "8 million, in 10,000 files": (write_rows, 8 * _BATCH, 10_000),
        "40 million, half with one key": (write_rows, 40 * _BATCH, 40, _BATCH, 0.5),
        "One list of 50 million": (_one_sequence,),
    }
    print_header("Whole commands on shuffled event rows", "Input", *commands)
    for name, (write, *arguments) in shapes.items():
        with tempfile.TemporaryDirectory() as folder:
            _apart(write, folder, *arguments)
            flags = _ROWS if write is write_rows else ""
            print_row(
                [name, *(_measured(folder, each.format(flags)) for each in commands.values())]
            )


def billion() -> None:
    print_header("A billion shuffled event rows", "Input", "fit chain")
    with tempfile.TemporaryDirectory() as folder:
        _apart(write_rows, folder, 1000 * _BATCH, 250)
        result = _measured(folder, f"fit chain in {_ROWS} -o chain")
        assert me.load(f"{folder}/chain").counts.events == 10**9
        print_row(["1,000 million rows", result])


def dask_workers() -> None:
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    print_header(
        "A fit on Dask: 24 million rows, 64 states, 4 restarts, 5 passes", "Workers", "Seconds"
    )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def start(*words: str) -> str:
            call = [Path(MARKOV).with_name("dask"), *words, *quiet]
            process = subprocess.Popen(
                call, stderr=(log := stack.enter_context(tempfile.TemporaryFile("w+")))
            )
            stack.callback(process.kill)
            time.sleep(4)
            return log.seek(0) or log.read()

        _apart(write_rows, folder, 24 * _BATCH, 24)
        address = re.search(r"tcp://[\d.:]+", start("scheduler", "--port", "0"))[0]
        fit = (
            f"fit hmm in {_ROWS} --states 64 --runner dask --scheduler {address} -o m "
            "--max-iterations"
        )
        for workers in (1, 2):
            start("worker", address, "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
            _measured(folder, f"{fit} 1")
            print_row([workers, _measured(folder, f"{fit} 5").partition(" s")[0]])


def passes() -> None:
    names = (
        "Data",
        "States",
        "Baum-Welch's passes",
        "Passes to its likelihood",
        "In all",
        "Log-likelihood gained",
    )
    print_header("The default fit beside plain Baum-Welch, seeds 10 to 12", *names)
    files = {"FIFA": "clicks/fifa.parquet", "HDFS": "logs/hdfs/train.parquet"}
    for name, path in files.items() if PUBLIC_DATA.is_dir() else ():
        data = me.read(PUBLIC_DATA / path)
        for states in (4, 8, 16):
            rows = []
            for seed in (10, 11, 12):
                plain, quick = (
                    me.fit_hmm(data, states, seed=seed, method=each).training
                    for each in ("baum-welch", "accelerated")
                )
                goal = plain.log_likelihoods[-1] - 1e-6 * len(data.values)
                reached = [
                    at
                    for run in quick.restarts
                    for at, each in enumerate(run.log_likelihoods, 1)
                    if each >= goal
                ]
                counts = [max(run.iterations for run in each.restarts) for each in (plain, quick)]
                gained = round(quick.log_likelihoods[-1] - plain.log_likelihoods[-1])
                rows.append((counts[0], min(reached, default="never"), counts[1], gained))
            print_row(
                [name, states, *(", ".join(map(str, each)) for each in zip(*rows, strict=True))]
            )
