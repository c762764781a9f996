"""Errors without a timestamp, and dates that do not exist."""

import json
from datetime import timedelta

import pytest

import markov_engine as me

JOB = {"key_pattern": r"job-\d+"}
TRACE = "\ngoroutine 7 [running]:\n\t/srv/pay.go:41\n"


def format_line(second, message, is_json=False):
    time = f"2025-03-03T09:00:{second:02d}"
    return (
        json.dumps({"time": time, "msg": message}) if is_json else f"{time} INFO {message}"
    ) + "\n"


def read_text(path, text):
    path.write_text(text)
    return me.read(path, **JOB)


@pytest.mark.parametrize("is_json", [False, True])
@pytest.mark.parametrize(
    "error",
    [
        "panic: assignment to entry in nil map",
        "fatal error: out of memory",
        "CRITICAL:root:disk is full",
        'Exception in thread "main" worker',
        "thread 'main' panicked at the disco",
        "Segmentation fault (core dumped)",
    ],
)
def test_error_without_timestamp_is_an_event_of_the_record_above(tmp_path, error, is_json):
    lines = [format_line(index, f"opened job-{index}", is_json) for index in range(9)]

    data = read_text(tmp_path / "a.log", "".join([*lines[:3], error, TRACE, *lines[3:]]))

    assert data.to_lists()[2] == ["opened <*>", f"ERROR {error}"]
    assert len(data.values) == 10
    assert data.details["time"][3] == data.details["time"][2]


def test_error_without_timestamp_keeps_its_own_key(tmp_path):
    text = format_line(0, "opened job-1") + format_line(1, "opened job-2") + "ERROR lost job-1\n"

    assert read_text(tmp_path / "a.log", text).to_lists()[0] == ["opened <*>", "ERROR lost <*>"]


def test_stream_attributes_an_error_to_a_record_before_its_snapshot(tmp_path):
    model = me.fit_chain(read_text(tmp_path / "a.log", format_line(0, "opened job-1")))
    scorer = me.StreamScorer(model)
    scorer.push_lines([format_line(5, "opened job-7")], file="a.log")
    scorer = me.StreamScorer.restore(model, scorer.snapshot())

    (event,) = scorer.push_lines(["panic: boom"], file="a.log").events.to_pylist()

    assert event["key"] == "job-7"
    assert event["time"].second == 5


@pytest.mark.parametrize("date", ["2025-02-31", "2025-02-29", "2100-02-29", "2025-04-31"])
@pytest.mark.parametrize("is_json", [False, True])
def test_line_with_an_impossible_date_is_counted_as_unreadable(tmp_path, date, is_json):
    line = format_line(0, "opened job-1", is_json)

    data = read_text(tmp_path / "a.log", line + line.replace("2025-03-03", date) + line)

    assert len(data.values) == 2
    assert data.extent.unreadable == 1


@pytest.mark.parametrize("file_count", [1, 3])
def test_log_without_years_has_29_february_between_its_neighbours(tmp_path, file_count):
    for index, day in enumerate(("Feb 28", "Feb 29", "Mar  1")):
        with open(tmp_path / f"{index % file_count}.log", "a") as file:
            file.write(f"{day} 12:00:00 host app: tick job-1\n")

    first, second, third = me.read(tmp_path, **JOB).details["time"].to_pylist()

    assert second - first == third - second == timedelta(days=1)
    assert second.day == 29
