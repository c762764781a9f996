"""Write the log models and checkpoints of the installed release, and its results on resuming them.

Run `python -m tests.stored.write_checkpoints tests/stored/version-N` once per format version.
"""

import gzip
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import markov_engine as me
from tests.kafka_cluster import MockCluster
from tests.stored.scenarios import (
    FIT_COMMANDS,
    LOG_FLAGS,
    STREAM_SCENARIOS,
    TABLE_FLAGS,
    read_output_rows,
    reset_input_mtimes,
)

START_TIME = datetime(2025, 3, 3, 9)
PAUSE_AFTER_SECONDS = 20
STORED_PASS_COUNT = 3


def generate_events(count):
    rng = np.random.default_rng(0)
    return [
        {
            "user": f"u{(user := rng.integers(6))}",
            "ts": (START_TIME + timedelta(seconds=20 * index)).isoformat(),
            "page": str(rng.choice(["home", "search", "cart"], p=[0.5, 0.3, 0.2])),
            "id": index,
            "plan": "paid" if user % 2 else "free",
            "value": round(rng.normal(5 * (index // 20 % 2)), 3),
        }
        for index in range(count)
    ]


def generate_log_lines(job_count, seed, fault_fraction):
    """Return interleaved jobs. Two messages occur in one job only, and one holds a credential."""
    rng = np.random.default_rng(seed)
    records = []
    for job in range(job_count):
        messages = ["INFO queued", "INFO authorized with token=static", "INFO running", "INFO done"]
        if rng.random() < 0.3:
            messages.insert(3, "WARN retrying after a lock conflict")
        if job in (3, 4):
            messages.insert(2, f"INFO moved to the {('north', 'south')[job - 3]} pool")
        if rng.random() < fault_fraction:
            messages[-1] = "ERROR worker lost"
        seconds = 15 * job + np.cumsum(rng.integers(5, 20, len(messages)))
        records += [
            (int(second), message.replace(" ", f" job-{job} ", 1))
            for second, message in zip(seconds, messages, strict=True)
        ]
    return [
        f"{START_TIME + timedelta(seconds=second):%F %T} {message}\n"
        for second, message in sorted(records)
    ]


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_json(path, value):
    path.write_text(json.dumps(value, default=str) + "\n")


def start_command(command, directory):
    arguments = [sys.executable, "-m", "markov_pipelines", *command.split()]
    return subprocess.Popen(arguments, cwd=directory, stdin=subprocess.PIPE, text=True)


def run_command(command, directory, stdin=""):
    process = start_command(command, directory)
    process.communicate(stdin)
    assert process.returncode == 0


def write_stream_input(name, directory, *, complete):
    """Write a scenario's input as it is at the pause, or with all that arrives afterwards."""
    directory.mkdir(parents=True, exist_ok=True)
    events = generate_events(60)
    lines = generate_log_lines(24, 1, 0.15)
    if name == "directory-to-parts":
        pq.write_table(pa.Table.from_pylist(events[:10]), directory / "1.parquet")
        pyarrow.csv.write_csv(pa.Table.from_pylist(events[10:20]), directory / "2.csv")
        compressed = gzip.compress(format_json_lines(events[20:30]).encode(), mtime=0)
        (directory / "3.jsonl.gz").write_bytes(compressed)
        (directory / "4.jsonl").write_text(format_json_lines(events[30 : 60 if complete else 40]))
    elif name == "log-directory-to-parts":
        (directory / "app.log.1").write_text("".join(lines[:30]))
        (directory / "app.log").write_text("".join(lines[30 : None if complete else 60]))
    elif name == "log-file-to-jsonl":
        (directory / "app.log").write_text("".join(lines[: None if complete else 60]))
    else:
        (directory / "events.jsonl").write_text(format_json_lines(events[: 60 if complete else 40]))


def write_stream_scenario(name, model_directory, destination, directory):
    scenario = STREAM_SCENARIOS[name]
    shutil.copy(model_directory / scenario.model_file, directory)
    write_stream_input(name, directory / "input", complete=False)
    reset_input_mtimes(directory)
    events = generate_events(60)
    cluster = MockCluster()
    cluster.send(pa.Table.from_pylist(events[:40]))
    command = scenario.build_command(cluster.address)

    process = start_command(f"{command} --follow", directory)
    process.stdin.write(format_json_lines(events[:40]))
    process.stdin.flush()
    time.sleep(PAUSE_AFTER_SECONDS)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
    ignored = shutil.ignore_patterns("*.markov", "*.lock")
    shutil.copytree(directory, destination / "paused", ignore=ignored)
    messages_before = cluster.read("out") if name.startswith("kafka") else []

    write_stream_input(name, destination / "complete-input", complete=True)
    shutil.copytree(destination / "complete-input", directory / "input", dirs_exist_ok=True)
    reset_input_mtimes(directory)
    cluster.send(pa.Table.from_pylist(events[40:]))
    run_command(command, directory, format_json_lines(events[40:]))
    if name.startswith("kafka"):
        rows = [row for key, row in cluster.read("out") if (key, row) not in messages_before]
    else:
        rows = read_output_rows(directory)
    write_json(destination / "expected.json", rows)


def write_fit_scenario(name, destination, directory):
    shutil.copytree(destination.parent / "input", directory / "input")
    reset_input_mtimes(directory)
    run_command(FIT_COMMANDS[name], directory)
    (destination / "state").mkdir(parents=True)
    for path in sorted((directory / "state").iterdir())[:STORED_PASS_COUNT]:
        shutil.copy(path, destination / "state")
    shutil.copy(directory / "model.markov", destination / "expected.markov")


def write_log_snapshot(model_path, lines):
    model = me.load(model_path)
    scorer = me.StreamScorer(model)
    scorer.push_lines(lines[:60])
    model_path.with_suffix(".snapshot").write_bytes(scorer.snapshot())
    outputs = [scorer.push_lines(lines[60:]), scorer.close()]
    sessions = [row for output in outputs for row in output.sessions.to_pylist()]
    write_json(model_path.with_suffix(".json"), sessions)


def write_all(root):
    fit_input = root / "fits" / "input"
    fit_input.mkdir(parents=True)
    pyarrow.csv.write_csv(pa.Table.from_pylist(generate_events(200)), fit_input / "events.csv")
    (fit_input / "app.log").write_text("".join(generate_log_lines(60, 0, 0)))
    for name in FIT_COMMANDS:
        with tempfile.TemporaryDirectory() as directory:
            write_fit_scenario(name, root / "fits" / name, Path(directory))

    models = root / "models"
    models.mkdir()
    run_command(f"fit hmm ../fits/input/events.csv {TABLE_FLAGS} --states 2 -o hmm.markov", models)
    lines = generate_log_lines(24, 1, 0.15)
    (models / "app.log").write_text("".join(lines))
    for kind in ("chain", "detector"):
        run_command(f"fit {kind} ../fits/input/app.log {LOG_FLAGS} -o {kind}.markov", models)
        write_log_snapshot(models / f"{kind}.markov", lines)

    for name in STREAM_SCENARIOS:
        with tempfile.TemporaryDirectory() as directory:
            write_stream_scenario(name, models, root / "streams" / name, Path(directory))


if __name__ == "__main__":
    write_all(Path(sys.argv[1]).absolute())
