import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.io import results
from markov_engine.learn import journal
from markov_pipelines.cli import fitting
from tests.streams import wait_until

FLAGS = "--key user --time ts --events page --gap 5m"
FITS = [
    "fit hmm events --states 3 --max-iterations 9 --tolerance 0",
    "fit hmm events --states 1..2 --max-iterations 9 --method lbfgs",
    "fit classifier events --label user --states 2 --restarts 1",
]


@pytest.fixture
def interrupted(markov, monkeypatch):
    """Runs a fit that is interrupted as it saves its fourth pass."""

    def call(*command):
        def write(path, *rest, write=journal.write_fields):
            if path.endswith("3.checkpoint"):
                raise KeyboardInterrupt
            write(path, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(journal, "write_fields", write)
            markov(*command, status=1)

    return call


@pytest.mark.parametrize("command", FITS)
def test_a_fit_resumes_to_the_same_model(markov, events, interrupted, command):
    markov(command, FLAGS, "-o whole")
    interrupted(command, FLAGS, "--checkpoint saved -o resumed")
    assert "Took 3 passes" in markov(command, FLAGS, "--checkpoint saved -o resumed").err
    assert me.load("resumed").fingerprint == me.load("whole").fingerprint


def test_a_checkpoint_notices_changes_and_a_damaged_entry_is_redone(markov, events, interrupted):
    fit = FITS[0], FLAGS, "--checkpoint saved -o m"
    interrupted(*fit)
    assert "options differed" in markov(*fit, "--seed 1", status=2).err
    Path("saved/fit-000002.checkpoint").write_bytes(b"torn")
    assert "Took 2 passes" in markov(*fit).err
    pq.write_table(events[:9], "events/more.parquet")
    assert "input differed" in markov(*fit, status=2).err


def test_a_long_fit_keeps_a_checkpoint_unasked_until_it_is_done(
    markov, events, interrupted, monkeypatch
):
    monkeypatch.setattr(fitting, "LONG_FIT_EVENTS", 1)
    interrupted(FITS[0], FLAGS, "-o m")
    assert "Took 3 passes" in markov(FITS[0], FLAGS, "-o m").err
    assert sorted(os.listdir()) == ["events", "m"]


def test_a_write_that_fails_names_the_cause_and_leaves_the_earlier_output(markov, events):
    markov("fit chain events", FLAGS, "-o m")
    markov("score m events -o out/")
    before = pq.read_table("out")
    os.mkdir("tmp")
    failed = subprocess.run(
        [sys.executable, "-m", "markov_pipelines", *["score", "m", "events", "-o", "out/"]],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        env=os.environ | {"TMPDIR": "tmp"},
        capture_output=True,
        text=True,
    )
    assert (failed.returncode, failed.stderr.count("\n"), "make room" in failed.stderr) == (
        1,
        1,
        True,
    )
    assert (pq.read_table("out"), os.listdir("tmp"), len(os.listdir("out"))) == (before, [], 1)


def test_ctrl_c_removes_the_temporary_files(events, start, tmp_path):
    flags = "--states 9 --tolerance 0 --max-iterations 999999 -o m -- --temp_location=tmp"
    process = start(f"fit hmm events {FLAGS} {flags}")
    wait_until(lambda: b"iteration" in process.stderr.readline())
    assert list(tmp_path.glob("tmp/*/*"))
    process.send_signal(signal.SIGINT)
    assert (process.wait(), os.listdir(tmp_path)) == (1, ["events"])


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("foreign", [False, True])
def test_a_folder_is_never_read_half_replaced(markov, events, monkeypatch, foreign):
    markov("fit chain events", FLAGS, "-o m")
    markov("score m events -o out/")
    if foreign:
        Path("out/_notes.txt").write_text("mine")
    before, moves = pq.read_table("out"), iter(range(2))

    def failing(function):
        return lambda *arguments: function(*arguments) if next(moves, None) is not None else 1 / 0

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(results.os, "rename", failing(os.rename))
        system = type(
            "Failing", (pa.fs.LocalFileSystem,), {"move": failing(pa.fs.LocalFileSystem.move)}
        )
        patch.setattr(results, "locate", lambda path: (system(), os.path.abspath(path)))
        markov("score m events --gap 1s -o out/")
    if foreign:
        assert "replacing its parts" in markov("fit chain out --events key -o x", status=2).err
    else:
        assert pq.read_table("out") == before
    markov("score m events --where shard=0 -o out/")
    assert sum(pq.read_table("out")["length"].to_pylist()) == len(pq.read_table("events/shard=0"))
    assert (
        {name for name in os.listdir("out") if "markov-0" not in name} == {"_notes.txt"}
        if foreign
        else len(os.listdir()) == 3
    )
