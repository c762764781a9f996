import os
from pathlib import Path

import apache_beam as beam
import pytest

import markov_engine as me
from markov_pipelines import ReadSequences
from markov_pipelines.jobs import logs
from markov_pipelines.transforms import reading

FIT_COMMAND = r"fit chain app.log --key-pattern job-\d+ -o model.markov"


def format_log(job_count):
    return "".join(f"2025-03-03 09:00:00 INFO job-{job} started\n" for job in range(job_count))


@pytest.fixture
def change_between_passes(markov, monkeypatch):
    """Writes a log of 30 jobs. Returns a function that schedules a change to it."""
    Path("app.log").write_text(format_log(30))
    learn_templates = logs.learn_templates

    def schedule(change):
        def learn_and_change(*arguments):
            result = learn_templates(*arguments)
            change(Path("app.log"))
            return result

        monkeypatch.setattr(logs, "learn_templates", learn_and_change)

    return schedule


def test_fit_fails_if_log_is_rotated_between_passes(markov, change_between_passes):
    def rotate(path):
        path.rename("app.log.1")
        path.write_text(format_log(3))

    change_between_passes(rotate)

    assert "app.log: was truncated or replaced" in markov(FIT_COMMAND, status=2).err
    assert not Path("model.markov").exists()


def test_fit_ignores_lines_appended_between_passes(markov, change_between_passes):
    change_between_passes(lambda path: path.write_text(format_log(50)))

    markov(FIT_COMMAND)

    assert me.load("model.markov").counts.sequences == 30


def test_worker_listing_ignores_files_added_after_planning(compute, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_SEGMENTS_IN_GRAPH", 0)
    (tmp_path / "1.csv").write_text("user,page\n1,home\n")
    os.utime(tmp_path / "1.csv", (0, 0))
    read = ReadSequences(tmp_path, key="user")
    (tmp_path / "2.csv").write_text("user,page\n2,cart\n")

    lists = compute(lambda begin: begin | read | beam.FlatMap(lambda batch: batch.to_lists()))

    assert lists == [["home"]]
