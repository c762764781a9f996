"""Checkpointed streams that run repeatedly, share outputs, change models or get unusable input."""

import json
import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.feeds import checkpoint
from markov_engine.feeds.sinks import AppendedFile
from tests.streams import FLAGS, as_lines, feed, fetch_metrics, wait_until

OLD_TIME = datetime(2025, 3, 3, tzinfo=UTC)


def format_orders(first, count, start_time=OLD_TIME, steps=("opened", "charged", "shipped")):
    return "".join(
        f"{start_time + timedelta(seconds=10 * order + index):%FT%TZ} "
        f"INFO order ord-{order} {step}\n"
        for order in range(first, first + count)
        for index, step in enumerate(steps)
    )


def read_rows(path, *names):
    rows = map(json.loads, Path(path).read_text().splitlines())
    return sorted(tuple(row[name] for name in names) for row in rows)


def append_text(path, text):
    with open(path, "a") as file:
        file.write(text)


def save_detector(path, text, gap="1h"):
    Path("train.log").write_text(text)
    me.fit_detector(me.read("train.log", key_pattern=r"ord-\d+", gap=gap)).save(path)


@pytest.fixture
def detector_path(markov):
    save_detector("a.markov", format_orders(0, 1200))
    return "a.markov"


@pytest.mark.parametrize("name", ["in/a.jsonl", "in/a.csv", "in/a.log"])
@pytest.mark.parametrize("names_directory", [False, True])
def test_repeated_runs_over_a_growing_file_equal_one_run(
    markov, model, name, names_directory, monkeypatch
):
    start_time = datetime.now(UTC) - timedelta(minutes=20)
    rows = [
        {
            "user": f"u{index % 3}",
            "ts": f"{start_time + timedelta(seconds=index):%FT%TZ}",
            "page": index % 4,
        }
        for index in range(60)
    ]
    flags = f"{FLAGS} --gap 1h"
    if name.endswith(".log"):
        text = format_orders(0, 20, start_time)
        save_detector("m.markov", format_orders(0, 50))
        flags = ""
    elif name.endswith(".csv"):
        text = "user,ts,page\n" + "".join("{user},{ts},{page}\n".format(**row) for row in rows)
    else:
        text = "".join(json.dumps(row) + "\n" for row in rows)
    os.mkdir("in")
    command = f"stream m.markov {'in' if names_directory else name} {flags} --emit sessions"

    for start in range(0, len(text), 500):
        append_text(name, text[start : start + 500])
        assert "0 closed" in markov(command, "--checkpoint state -o out.jsonl").err
    later_time = time.time() + 2 * 3600
    monkeypatch.setattr(time, "time", lambda: later_time)
    outcome = markov(command, "--checkpoint state -o out.jsonl")

    assert "0 late, 0 malformed" in outcome.err
    markov(command, "-o expected.jsonl")
    names = "key", "length", "log_likelihood", "partial"
    assert read_rows("out.jsonl", *names) == read_rows("expected.jsonl", *names)


def test_run_closes_sessions_whose_gap_has_run_out_by_the_wall_clock(markov, model):
    now = time.time()
    rows = [{"user": user, "ts": now - age, "page": 1} for user, age in (("a", 900), ("b", 60))]
    Path("e.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    outcome = markov(
        f"stream m.markov e.jsonl {FLAGS} --gap 10m --emit sessions --checkpoint state"
    )

    assert [row["key"] for row in outcome.rows] == ["a"]


def test_unterminated_last_line_is_read_once_the_file_is_old(markov, detector_path):
    Path("a.log").write_text(format_orders(0, 2).rstrip())
    command = f"stream {detector_path} a.log --checkpoint state"
    first_outcome = markov(command)
    os.utime("a.log", (1, 1))

    assert "left for the next run" in first_outcome.err
    assert len(first_outcome.rows) == 5
    assert len(markov(command).rows) == 1


@pytest.fixture
def two_inputs(markov, model):
    lines = as_lines(feed(np.random.default_rng(0), events=300))
    Path("a.jsonl").write_bytes(b"".join(lines[:100]))
    Path("b.jsonl").write_bytes(b"".join(lines[100:]))
    return {
        name: f"stream m.markov {name}.jsonl {FLAGS} --checkpoint state-{name} -o out.jsonl"
        for name in "ab"
    }


def test_rerun_keeps_rows_that_another_stream_appended(markov, two_inputs):
    for name in "abab":
        markov(two_inputs[name])

    assert len(read_rows("out.jsonl", "key")) == 300


def test_output_with_uncommitted_rows_is_refused_to_another_stream(markov, two_inputs, monkeypatch):
    write = checkpoint.Checkpoint.write

    def fail_after_first_event(self, scorer, host):
        if scorer.counts["events"]:
            raise OSError("disk full")
        write(self, scorer, host)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "write", fail_after_first_event)
        markov(two_inputs["a"], status=1)

    assert "state-a; resume that stream first" in markov(two_inputs["b"], status=2).err
    markov(two_inputs["a"])
    markov(two_inputs["b"])
    assert len(read_rows("out.jsonl", "key")) == 300


def test_output_of_a_running_stream_is_refused_to_another(markov, two_inputs):
    sink = AppendedFile("out.jsonl", None, os.path.abspath("state-a"))

    assert "another stream is appending" in markov(two_inputs["b"], status=2).err
    sink.close(finished=True)


def test_rows_after_a_version_1_commit_are_moved_to_the_checkpoint(tmp_path):
    path = tmp_path / "out.jsonl"
    path.write_text("committed\nuncommitted\n")
    state = {"inode": path.stat().st_ino, "size": 10, "is_locked": False}

    AppendedFile(str(path), state, str(tmp_path / "state")).close(finished=True)

    assert path.read_text() == "committed\n"
    assert (tmp_path / "state" / "uncommitted-out.jsonl").read_text() == "uncommitted\n"


@pytest.mark.parametrize("users", [(1, "u"), ("u", 1)])
@pytest.mark.parametrize("second_checkpoint", ["state", "other-state"])
def test_parts_share_one_schema_when_the_key_type_changes(markov, model, users, second_checkpoint):
    for index, (user, directory) in enumerate(
        zip(users, ("state", second_checkpoint), strict=True)
    ):
        line = json.dumps({"user": user, "ts": f"2025-03-03T09:00:0{index}", "page": 1}) + "\n"
        with open("e.jsonl", "a" if directory == "state" else "w") as file:
            file.write(line)
        markov(f"stream m.markov e.jsonl {FLAGS} --checkpoint {directory} -o out/")

    assert sorted(pq.read_table("out")["key"].to_pylist()) == ["1", "u"]


def test_checkpoint_is_refused_when_a_later_event_column_differs(markov):
    me.HMM([1], [[1]], me.Gaussian([[0, 0]], [np.eye(2)])).save("m.markov")
    pq.write_table(pa.table({"k": [1], "x": [0.1], "y": [0.2], "z": [0.3]}), "e.parquet")
    command = "stream m.markov e.parquet --key k --checkpoint state"
    markov(command, "--events x,y")

    assert "--events x,y" in markov(command, "--events x,z", status=2).err


def test_new_model_keeps_the_alerts_of_open_sessions(markov, detector_path):
    reworded_steps = ("opened", "paid", "shipped")
    save_detector("b.markov", format_orders(0, 1200, steps=reworded_steps), gap="30m")
    start_time = datetime.now(UTC) - timedelta(minutes=10)
    hung_order = format_orders(10, 1, start_time, ["opened"])
    first_line, *other_lines = format_orders(21, 1, start_time).splitlines(keepends=True)
    later_orders = format_orders(22, 500, start_time, reworded_steps)
    options = "app.log --emit alerts --checkpoint state -o alerts.jsonl"

    append_text("app.log", format_orders(0, 10, start_time) + hung_order)
    append_text("app.log", format_orders(11, 10, start_time) + first_line)
    markov("stream a.markov", options)
    markov("stream b.markov", options, "--new-model")
    append_text("app.log", "".join(other_lines) + later_orders)
    markov("stream b.markov", options)

    assert read_rows("alerts.jsonl", "key", "partial") == [("ord-10", False)]
    assert len(list(Path("state").glob("*.model"))) == 1


@pytest.mark.parametrize("layout", ["one line", "a line an element", "indented"])
def test_finite_stream_of_a_json_array_fails(markov, model, layout):
    lines = [line.decode().strip() for line in as_lines(feed(np.random.default_rng(0), events=50))]
    texts = {
        "one line": f"[{','.join(lines)}]",
        "a line an element": "[\n" + ",\n".join(lines) + "\n]",
        "indented": json.dumps(list(map(json.loads, lines)), indent=2),
    }
    Path("e.json").write_text(texts[layout])
    Path("out.jsonl").write_text("earlier rows\n")

    outcome = markov(f"stream m.markov e.json {FLAGS} -o out.jsonl", status=2)

    assert "cannot use its input" in outcome.err
    assert Path("out.jsonl").read_text() == "earlier rows\n"


def test_run_with_a_reworded_key_fails_and_keeps_its_position(markov, detector_path):
    command = f"stream {detector_path} app.log --checkpoint state"
    append_text("app.log", format_orders(0, 10))
    markov(command)
    append_text("app.log", format_orders(10, 50).replace("ord-", "id="))

    assert "150 have no key" in markov(command, status=2).err
    assert len(markov(command, r"--key-pattern id=\d+ --new-model").rows) == 150


def test_run_with_only_a_few_keyless_lines_succeeds(markov, detector_path):
    command = f"stream {detector_path} app.log --checkpoint state"
    append_text("app.log", format_orders(0, 10))
    markov(command)
    append_text("app.log", "2025-03-03T01:00:00Z INFO heartbeat\n")

    assert "1 lines with no key" in markov(command).err


def test_live_stream_with_unusable_input_warns_and_sets_its_metric(
    markov, start, detector_path, free_port
):
    process = start(f"stream {detector_path} - --metrics-port {free_port}")

    process.stdin.write(format_orders(0, 5).replace("ord-", "id=").encode())

    wait_until(lambda: "markov_input_unusable 1.0" in fetch_metrics(free_port))
    process.terminate()
    assert b"WARNING: the stream cannot use its input" in process.stderr.read()


@pytest.mark.parametrize(("page", "message"), [("new", "not fitted on"), (None, "is null")])
def test_finite_stream_of_novel_or_null_events_fails(markov, model, page, message):
    rows = ({"user": 1, "ts": 1_700_000_000 + index, "page": page} for index in range(30))
    Path("e.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    assert message in markov(f"stream m.markov e.jsonl {FLAGS} -o out.jsonl", status=2).err
    assert not Path("out.jsonl").exists()
