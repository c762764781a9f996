"""The commands whose checkpoints are stored for each format version.

A checkpoint records absolute paths. They are given through `/proc/self/cwd`, so that the stored
bytes are valid in any working directory.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq

CWD = "/proc/self/cwd"
INPUT_MTIME = 1_700_000_000
TABLE_FLAGS = "--key user --time ts --events page --gap 10m"
LOG_FLAGS = r"--key-pattern job-\d+ --gap 10m"


@dataclass(frozen=True)
class StreamScenario:
    model_file: str
    source: str
    output: str
    flags: str

    def build_command(self, broker=""):
        source, output = (location.format(broker=broker) for location in (self.source, self.output))
        return (
            f"stream {self.model_file} {source} -o {output} {self.flags} "
            f"--checkpoint state --rejects {CWD}/rejects.jsonl"
        )


STREAM_SCENARIOS = {
    "file-to-jsonl": StreamScenario(
        "hmm.markov", f"{CWD}/input/events.jsonl", f"{CWD}/out.jsonl", "--lateness 2m --id id"
    ),
    "directory-to-parts": StreamScenario(
        "hmm.markov", f"{CWD}/input", f"{CWD}/out/", "--lateness 2m --lag 2"
    ),
    "pipe-to-csv": StreamScenario("hmm.markov", "-", f"{CWD}/out.csv", "--lateness 2m"),
    "kafka-to-kafka": StreamScenario(
        "hmm.markov", "kafka://{broker}/in", "kafka://{broker}/out", "--lateness 2m"
    ),
    "log-file-to-jsonl": StreamScenario(
        "detector.markov", f"{CWD}/input/app.log", f"{CWD}/out.jsonl", "--emit sessions"
    ),
    "log-directory-to-parts": StreamScenario("chain.markov", f"{CWD}/input", f"{CWD}/out/", ""),
}

_FIT_FLAGS = "--checkpoint state -o model.markov --restarts 1 --max-iterations 6 --tolerance 0"
FIT_COMMANDS = {
    "categorical": f"fit hmm {CWD}/input/events.csv {TABLE_FLAGS} --states 2 {_FIT_FLAGS}",
    "gaussian": (
        f"fit hmm {CWD}/input/events.csv --key user --time ts --events value --states 2 "
        f"--emission gaussian {_FIT_FLAGS}"
    ),
    "classifier": (
        f"fit classifier {CWD}/input/events.csv {TABLE_FLAGS} --label plan --states 2 {_FIT_FLAGS}"
    ),
    "log": f"fit hmm {CWD}/input/app.log {LOG_FLAGS} --states 2 {_FIT_FLAGS}",
}


def reset_input_mtimes(directory):
    """Checkpoints record modification times, which Git does not preserve."""
    for path in Path(directory, "input").glob("*"):
        os.utime(path, (INPUT_MTIME, INPUT_MTIME))


def read_output_rows(directory):
    """Return the rows of a scenario's output file or directory, as JSON values."""
    (path,) = Path(directory).glob("out*")
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()]
    table = pq.read_table(path) if path.is_dir() else pyarrow.csv.read_csv(path)
    return json.loads(json.dumps(table.to_pylist(), default=str))
