"""Truncated sessions at holes and stray dates, and what a reason says; in batch and in a stream."""

import numpy as np
import pytest

import markov_engine as me
from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log

STEPS = ("INFO opened", "INFO charged", "INFO shipped")


def read_logs(directory, *logs):
    paths = [directory / f"{index}.log" for index in range(len(logs))]
    for path, lines in zip(paths, logs, strict=True):
        path.write_text("".join(lines))
    return me.read(paths, key_pattern=KEY_PATTERN)


def list_batch_outliers(detector, directory, *logs):
    rows = detector.detect(read_logs(directory, *logs)).to_pylist()
    return {row["key"] for row in rows if row["outlier"]}


def list_alerts(detector, *logs, batch_size=10_000):
    scorer = me.StreamScorer(detector)
    outputs = [
        scorer.push_lines(lines[start : start + batch_size], file=str(index), line=start + 1)
        for index, lines in enumerate(logs)
        for start in range(0, len(lines), batch_size)
    ]
    return [row for output in (*outputs, scorer.close()) for row in output.alerts.to_pylist()]


def format_orders(sessions):
    start_time = np.datetime64("2025-03-03T00:00:00")
    return [
        f"{start_time + np.timedelta64(10 * order + index, 's')} {step} ord-{order}\n"
        for order, steps in enumerate(sessions)
        for index, step in enumerate(steps)
    ]


def save_and_load(detector, directory):
    detector.save(directory / "m.markov")
    return me.load(directory / "m.markov")


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return me.fit_detector(read_logs(tmp_path_factory.mktemp("log"), service_log(3000, 1).lines))


def test_files_with_holes_between_them_give_the_outliers_of_each_alone(detector, tmp_path):
    logs = [service_log(300, day, fault_share=0.03).lines[400:-400] for day in (2, 3, 4)]
    expected = set().union(*(list_batch_outliers(detector, tmp_path, lines) for lines in logs))

    assert list_batch_outliers(detector, tmp_path, *logs) == expected
    assert {alert["key"] for alert in list_alerts(detector, *logs)} == expected


def test_boundary_between_consecutive_files_excuses_no_fault(detector, tmp_path):
    lines = service_log(300, 2, fault_share=0.2).lines
    parts = [lines[start : start + 200] for start in range(0, len(lines), 200)]

    verdicts = detector.detect(read_logs(tmp_path, *parts)).select(["outlier", "partial"])

    assert verdicts == detector.detect(read_logs(tmp_path, lines)).select(["outlier", "partial"])


@pytest.mark.parametrize("year", ["2024", "2026"])
@pytest.mark.parametrize("index", [0, 700, -1])
def test_stray_date_moves_no_edge(detector, tmp_path, year, index):
    lines = service_log(300, 2).lines[400:-400]
    expected = list_batch_outliers(detector, tmp_path, lines)
    lines[index] = year + lines[index][4:]

    batch_keys = list_batch_outliers(detector, tmp_path, lines)
    stream_keys = {alert["key"] for alert in list_alerts(detector, lines, batch_size=97)}

    for keys in (batch_keys, stream_keys):
        assert {key for key in keys if key not in lines[index]} == expected


def test_error_line_after_another_new_line_is_the_cause(tmp_path):
    detector = me.fit_detector(read_logs(tmp_path, format_orders([STEPS] * 1200)))
    failed_steps = ("INFO opened", "INFO note added", "ERROR write lost")
    lines = format_orders([STEPS] * 5 + [failed_steps] + [STEPS] * 9)

    (verdict,) = (
        row for row in detector.detect(read_logs(tmp_path, lines)).to_pylist() if row["outlier"]
    )

    assert verdict["cause"] == 'new event "ERROR write lost <*>"'
    assert verdict["line"] == 18
    for batch_size in (1, 100):
        causes = [alert["cause"] for alert in list_alerts(detector, lines, batch_size=batch_size)]
        assert causes == ['new event "note added <*>"', verdict["cause"]]


def test_reason_gives_the_frequency_and_text_of_a_rare_event(tmp_path):
    audited_steps = ("INFO opened", "INFO audited", "INFO charged", "INFO shipped")
    data = read_logs(tmp_path, format_orders([STEPS] * 300 + [audited_steps] * 2 + [STEPS] * 300))
    detector = save_and_load(me.fit_detector(data, keep_all=True), tmp_path)

    verdicts = detector.detect(data, false_alarm_rate=0.01)

    (reason,) = set(verdicts["reason"].drop_null().to_pylist())
    assert '"audited <*>"' in reason
    assert "seen 2 times in 602 training sessions" in reason


@pytest.mark.parametrize("fault_count", [2, 5])
@pytest.mark.parametrize("is_log", [False, True])
def test_event_of_an_excluded_session_is_not_called_never_seen(tmp_path, is_log, fault_count):
    sessions = [STEPS] * 600 + [("INFO restarted", "INFO dumped")] * fault_count + [STEPS] * 600
    data = (
        read_logs(tmp_path, format_orders(sessions))
        if is_log
        else me.Sequences.from_lists(sessions)
    )
    detector = save_and_load(me.fit_detector(data), tmp_path)

    (reason,) = set(detector.detect(data)["reason"].drop_null().to_pylist())

    assert "restarted" in reason
    assert "seen in training only in sessions set aside" in reason
