import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.feeds import checkpoint, followed, sinks
from markov_engine.stream.partition_clock import WINDOW_SIZE
from tests.streams import (
    COLUMNS,
    FLAGS,
    as_lines,
    assert_sessions_equal_batch,
    by_key,
    feed,
    fetch_metrics,
    wait_until,
)

STREAM = f"stream m.markov e.jsonl {FLAGS}"


@pytest.fixture
def table(tmp_path):
    table = feed(np.random.default_rng(1), events=600)
    (tmp_path / "e.jsonl").write_bytes(b"".join(as_lines(table)))
    return table


def rows_in(folder):
    return sum(pq.read_metadata(part).num_rows for part in Path(folder).glob("*.parquet"))


def assert_each_event_once(folder, model, table):
    scorer = me.StreamScorer(model, **COLUMNS)
    expected = scorer.push(table).events.to_pylist() + scorer.close().events.to_pylist()
    assert pq.read_table(folder).to_pylist() == expected


@pytest.mark.parametrize("output", ["out.parquet", "out"])
def test_a_file_gives_the_sessions_of_the_batch_job_and_a_rerun_replaces_them(
    markov, model, table, output
):
    for _ in range(2):
        assert "Scored 600 events" in markov(STREAM, "--emit sessions -o", output).err
    assert_sessions_equal_batch(pq.read_table(output), model, table)


def test_a_folder_of_mixed_files_gives_the_batch_jobs_states(markov, model, table):
    os.mkdir("in")
    pq.write_table(table[:300], "in/1.parquet")
    Path("in/2.jsonl").write_bytes(b"".join(as_lines(table[300:])))
    markov("stream m.markov in", FLAGS, "--lag 1000 -o out.parquet")
    paths = model.decode(me.read(table, **COLUMNS))["states"].combine_chunks()
    assert by_key(pq.read_table("out.parquet"))["state"].to_pylist() == paths.flatten().to_pylist()


def test_rejects_are_kept_with_their_text_and_counted(markov, model):
    good = '{"user": "u", "ts": "2024-01-01T00:01:00", "page": 1, "n": 1}'
    late, keyless = (
        good.replace("00:01", "00:00").replace("1}", "2}"),
        good.replace('"user"', '"who"'),
    )
    others = [good.replace('"u"', f'"v{index}"') for index in range(WINDOW_SIZE)]
    Path("e.jsonl").write_text("\n".join([good, *others, "oops", keyless, good, late]))
    done = markov(STREAM, "--id n --rejects r.jsonl")
    assert len(done.rows) == 1 + WINDOW_SIZE
    assert "1 late, 2 malformed, 1 duplicate" in done.err
    rejected = [json.loads(line) for line in Path("r.jsonl").read_text().splitlines()]
    assert [each["record"] for each in rejected] == ["oops", keyless, good, late]
    assert '"record":"oops"' in markov(STREAM).err


class Crash(BaseException):
    pass


@pytest.mark.parametrize(
    "step",
    [
        (sinks.PartsFolder, "prepare"),
        (checkpoint.Checkpoint, "write"),
        (sinks.PartsFolder, "commit"),
    ],
)
def test_a_crash_after_any_step_of_any_commit_leaves_each_event_once(
    markov, model, table, monkeypatch, step
):
    monkeypatch.setattr(followed, "READ_BYTES", 8000)
    original, calls = getattr(*step), iter(range(10**6))

    def crashing(*arguments):
        result = original(*arguments)
        if next(calls) % 4 == 3:
            raise Crash
        return result

    monkeypatch.setattr(*step, crashing)
    crashes = 0
    while True:
        try:
            markov(STREAM, "--checkpoint state --commit-seconds 0 -o out")
            break
        except Crash:
            crashes += 1
    assert crashes
    assert_each_event_once("out", model, table)


def test_after_kill_9_at_random_moments_each_event_is_there_once(markov, start, model):
    random = np.random.default_rng(2)
    table = feed(random, events=6000)
    lines, command = as_lines(table), f"{STREAM} --checkpoint state --commit-seconds 0 -o out"
    with open("e.jsonl", "wb", buffering=0) as file:
        for share in np.array_split(np.arange(len(lines)), 4):
            process, before = start(command + " --follow"), rows_in("out")
            file.writelines(lines[at] for at in share[:200])
            wait_until(lambda before=before: rows_in("out") > before)
            moment = random.choice(share[200:])
            for at in share[200:]:
                file.write(lines[at])
                time.sleep(0.0002)
                if at == moment:
                    process.kill()
            process.wait()
    markov(command)
    assert_each_event_once("out", model, table)
    parts = {part: part.read_bytes() for part in Path("out").iterdir()}
    markov(command)
    assert {part: part.read_bytes() for part in Path("out").iterdir()} == parts


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_pauses_a_checkpointed_stream(markov, start, model, table, stop):
    lines, command = as_lines(table), f"{STREAM} --checkpoint state --emit sessions -o out"
    Path("e.jsonl").write_bytes(b"".join(lines[:300]))
    process = start(command + " --follow --commit-seconds 0")
    wait_until(lambda: rows_in("out"))
    assert "another stream" in markov(command, status=2).err
    process.send_signal(stop)
    assert process.wait(60) == 0
    Path("e.jsonl").write_bytes(b"".join(lines))
    markov(command)
    assert_sessions_equal_batch(pq.read_table("out"), model, table)


def test_a_new_model_is_refused_until_asked_for_and_then_goes_on_from_the_same_place(
    markov, start, model, table
):
    options = f"e.jsonl {FLAGS} --checkpoint state --emit sessions -o out"
    process = start(f"stream m.markov {options} --follow --commit-seconds 0")
    wait_until(lambda: rows_in("out"))
    process.terminate()
    process.wait(60)
    me.fit_chain([[0, 1]]).save("new.markov")
    assert "another model, m.markov" in markov("stream new.markov", options, status=2).err
    assert "--gap 20s" in markov("stream m.markov", options, "--gap 1m", status=2).err
    assert "with source" in markov("stream m.markov", options.replace("e.jsonl", "-"), status=2).err
    markov("stream new.markov", options, "--new-model")
    sessions = pq.read_table("out")
    assert sum(sessions["length"].to_pylist()) == len(table)
    assert any(sessions["partial"].to_pylist())


def test_a_live_pipe_is_answered_at_once_and_its_quiet_sessions_close(start, model):
    command = "stream m.markov - --key user --time ts --events page --gap 300ms --lateness 0s"
    for emit, column in (("events", "surprisal"), ("sessions", "length")):
        process = start(f"{command} --emit {emit}")
        process.stdin.write(b'{"user": 1, "ts": "2020-01-01T00:00:00Z", "page": 2}\n')
        assert json.loads(process.stdout.readline())[column] > 0
        process.stdin.close()
        assert process.wait(60) == 0


def test_a_slow_replay_through_a_pipe_gives_the_same_rows(markov, start, model, table):
    ordered = as_lines(table.sort_by("ts")[:40])
    Path("e.jsonl").write_bytes(b"".join(ordered))
    process, answers = start(f"stream m.markov - {FLAGS} --lateness 0s"), []
    for at, line in enumerate(ordered):
        process.stdin.write(line)
        answers.append(json.loads(process.stdout.readline()))
        time.sleep(0.25 if at < 8 else 0)
    assert answers == markov(STREAM, "--lateness 0s").rows


def test_without_a_checkpoint_a_signal_closes_sessions_as_partial_and_metrics_are_served(
    start, model, free_port
):
    process = start(
        f"stream m.markov - {FLAGS} --lateness 0s --gap 1h --emit sessions "
        f"--metrics-port {free_port}"
    )
    process.stdin.write(b'{"user": 1, "ts": "2020-01-01T00:00:00Z", "page": 2}\noops\n')

    wait_until(lambda: "markov_events_total 1.0" in fetch_metrics(free_port))
    text = fetch_metrics(free_port)
    for line in (
        'markov_rejected_total{reason="malformed"} 1.0',
        "markov_open_sessions 1.0",
        "markov_lag_seconds ",
    ):
        assert line in text
    process.terminate()
    assert json.loads(process.stdout.readline())["partial"] is True
    assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"nowhere {FLAGS}", "no such file"),
        (f"e.jsonl {FLAGS} --events pag", 'did you mean "page"'),
        ("e.jsonl --events page", "--key"),
        (f"e.jsonl {FLAGS} -o e.jsonl", "holds the input"),
        (f". {FLAGS} -o out", "would be read back"),
        (f"e.jsonl {FLAGS} -o x.jsonl --rejects x.jsonl", "named twice"),
        (f"e.jsonl {FLAGS} --checkpoint state -o out.parquet", "name a folder"),
        (f"e.jsonl {FLAGS} --runner dataflow", "run on this machine"),
        (f"pubsub://p/s {FLAGS}", "needs a Beam runner"),
        (f"kafka://user:secret@host/topic {FLAGS}", "--kafka-config"),
    ],
)
def test_a_mistake_exits_with_two(markov, model, table, arguments, message):
    assert message in markov("stream m.markov", arguments, status=2).err
