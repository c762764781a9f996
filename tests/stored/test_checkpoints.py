"""Checkpoints and log models of each released format resume with the release's own results."""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import markov_engine as me
from tests.kafka_cluster import MockCluster
from tests.stored.scenarios import (
    CWD,
    FIT_COMMANDS,
    STREAM_SCENARIOS,
    read_output_rows,
    reset_input_mtimes,
)

pytestmark = pytest.mark.skipif(not os.path.isdir(CWD), reason=f"the stored paths need {CWD}")

# The wording of explanations is not part of a stored format.
PROSE_COLUMNS = ("reason", "cause")


@pytest.fixture(params=sorted(Path(__file__).parent.glob("version-*")), ids=lambda path: path.name)
def version_directory(request):
    return request.param


def restore_paused_stream(version_directory, name):
    """Copy a paused stream and its complete input to the working directory; return its rows."""
    stored = version_directory / "streams" / name
    shutil.copy(version_directory / "models" / STREAM_SCENARIOS[name].model_file, ".")
    shutil.copytree(stored / "paused", ".", dirs_exist_ok=True)
    shutil.copytree(stored / "complete-input", "input", dirs_exist_ok=True)
    reset_input_mtimes(".")
    return json.loads((stored / "expected.json").read_text())


def assert_rows_equal(rows, expected_rows):
    def get_sort_key(row):
        return row["key"], row.get("time") or row["start_time"]

    assert len(rows) == len(expected_rows)
    pairs = zip(
        sorted(rows, key=get_sort_key), sorted(expected_rows, key=get_sort_key), strict=True
    )
    for row, expected in pairs:
        names = [name for name in expected if name not in PROSE_COLUMNS]
        assert [row[name] for name in names] == pytest.approx([expected[name] for name in names])


@pytest.mark.parametrize(
    "name", ["file-to-jsonl", "directory-to-parts", "log-file-to-jsonl", "log-directory-to-parts"]
)
def test_file_stream_resumes_from_released_checkpoint(markov, version_directory, name):
    expected_rows = restore_paused_stream(version_directory, name)

    markov(STREAM_SCENARIOS[name].build_command())

    assert_rows_equal(read_output_rows("."), expected_rows)
    assert not Path("rejects.jsonl").read_text()


def test_pipe_stream_resumes_from_released_checkpoint(markov, version_directory):
    expected_rows = restore_paused_stream(version_directory, "pipe-to-csv")
    sent_size = (version_directory / "streams/pipe-to-csv/paused/input/events.jsonl").stat().st_size
    original_stdin = os.dup(0)

    with open("input/events.jsonl", "rb", buffering=0) as remaining_input:
        remaining_input.seek(sent_size)
        os.dup2(remaining_input.fileno(), 0)
        try:
            markov(STREAM_SCENARIOS["pipe-to-csv"].build_command())
        finally:
            os.dup2(original_stdin, 0)
            os.close(original_stdin)

    assert_rows_equal(read_output_rows("."), expected_rows)


def test_kafka_stream_resumes_from_released_checkpoint(markov, version_directory):
    expected_rows = restore_paused_stream(version_directory, "kafka-to-kafka")
    lines = Path("input/events.jsonl").read_text().splitlines()
    cluster = MockCluster()
    cluster.send(pa.Table.from_pylist([json.loads(line) for line in lines]))

    markov(STREAM_SCENARIOS["kafka-to-kafka"].build_command(cluster.address))

    assert_rows_equal([row for _, row in cluster.read("out")], expected_rows)


def restore_paused_fit(version_directory, name):
    """Copy a fit's input and checkpoint to the working directory; return the release's model."""
    stored = version_directory / "fits"
    shutil.copytree(stored / "input", "input")
    shutil.copytree(stored / name / "state", "state")
    reset_input_mtimes(".")
    return me.load(stored / name / "expected.markov")


@pytest.mark.parametrize("name", ["categorical", "classifier"])
def test_fit_resumes_from_released_checkpoint(markov, version_directory, name):
    expected_model = restore_paused_fit(version_directory, name)

    outcome = markov(FIT_COMMANDS[name])

    assert "Took 3 passes" in outcome.err
    assert "Recomputed" not in outcome.err
    data = me.read("input/events.csv", key="user", time="ts", events="page")
    assert me.load("model.markov").score(data) == pytest.approx(expected_model.score(data))


def test_fit_recomputes_released_passes_on_other_templates(markov, version_directory):
    released_model = restore_paused_fit(version_directory, "log")

    outcome = markov(FIT_COMMANDS["log"])

    assert "Recomputed from pass 1 on" in outcome.err
    model = me.load("model.markov")
    assert len(model.symbols) == len(released_model.symbols)
    assert any("token=static" in symbol for symbol in released_model.symbols)
    assert not any("static" in symbol for symbol in model.symbols)


def test_fit_recomputes_released_passes_from_other_starts(markov, version_directory):
    released_model = restore_paused_fit(version_directory, "gaussian")

    outcome = markov(FIT_COMMANDS["gaussian"])

    assert "Recomputed from pass 1 on" in outcome.err
    data = me.read("input/events.csv", key="user", time="ts", events="value", numbers=True)
    fresh_model = me.fit_hmm(data, 2, "gaussian", restarts=1, max_iterations=6, tolerance=0)
    scores = me.load("model.markov").score(data)
    assert scores == pytest.approx(fresh_model.score(data))
    assert scores.sum() >= released_model.score(data).sum() - 1e-3


@pytest.mark.parametrize("kind", ["chain", "detector"])
def test_log_model_resumes_from_released_snapshot(version_directory, kind):
    stored = version_directory / "models"
    model = me.load(stored / f"{kind}.markov")
    scorer = me.StreamScorer.restore(model, (stored / f"{kind}.snapshot").read_bytes())
    lines = (stored / "app.log").read_text().splitlines()

    outputs = [scorer.push_lines(lines[60:]), scorer.close()]

    rows = [row for output in outputs for row in output.sessions.to_pylist()]
    expected_rows = json.loads((stored / f"{kind}.json").read_text())
    assert_rows_equal(json.loads(json.dumps(rows, default=str)), expected_rows)
