import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log
from tests.services import FAULTS, workflow

VERDICT = ["key", "p_value", "outlier", "partial", "reason", "position", "line"]


def read_log(path, lines):
    path.write_text("".join(lines))
    return me.read(path, key_pattern=KEY_PATTERN)


def streamed(detector, pushes, random, **options):
    """Make the pushes, now and then going through a snapshot, and return sessions and alerts."""
    scorer, outputs = me.StreamScorer(detector, **options), []
    for push in pushes:
        outputs.append(push(scorer))
        if random.random() < 0.3:
            scorer = me.StreamScorer.restore(detector, scorer.snapshot())
    outputs.append(scorer.close())
    assert not any(len(each.rejected) for each in outputs)
    return [
        [row for each in outputs for row in getattr(each, kind).to_pylist()]
        for kind in ("sessions", "alerts")
    ]


def verdicts(rows):
    return sorted(([row[name] for name in VERDICT] for row in rows), key=str)


@pytest.mark.parametrize("stamp", [0, 24], ids=["times", "no times"])
@pytest.mark.parametrize("seed", range(2))
def test_a_streamed_log_has_the_batch_verdicts_and_an_alert_for_each_outlier(tmp_path, stamp, seed):
    def lines_of(log):
        return [
            line[stamp:] if line[0].isdigit() else line
            for line in "".join(log.lines).splitlines(True)
        ]

    random = np.random.default_rng(seed)
    detector = me.fit_detector(read_log(tmp_path / "a.log", lines_of(service_log(2000, 1))), 0.01)
    lines = lines_of(service_log(500, 2 + seed, fault_share=0.1))[77:-77]
    batch = detector.detect(read_log(tmp_path / "b.log", lines)).to_pylist()
    parts = np.split(np.array(lines), np.sort(random.integers(len(lines), size=30)))
    pushes = [lambda scorer, part=part: scorer.push_lines(part.tolist()) for part in parts]
    sessions, alerts = streamed(detector, pushes, random)
    assert verdicts(sessions) == verdicts(batch)
    outliers = [row["key"] for row in batch if row["outlier"]]
    assert len(outliers) > 20
    assert sorted(row["key"] for row in alerts) == sorted(outliers)


def test_the_event_that_raises_an_alert_does_not_depend_on_the_batches():
    random = np.random.default_rng(0)

    def table_of(sessions):
        rows = [
            (key, 3 * key + at, each)
            for key, own in enumerate(sessions)
            for at, each in enumerate(own)
        ]
        return pa.table(list(zip(*rows, strict=True)), ["user", "step", "page"]).sort_by("step")

    columns = {"key": "user", "time": "step", "events": "page"}
    detector = me.fit_detector(
        me.read(table_of([workflow(random) for _ in range(2000)]), **columns)
    )
    table = table_of([FAULTS["inserted"](workflow(random), random) for _ in range(15)])
    results = [
        streamed(
            detector,
            [lambda scorer, batch=batch: scorer.push(batch) for batch in table.to_batches(size)],
            random,
        )[1]
        for size in (1, 1000)
    ]
    assert len(results[0]) >= 12
    assert sorted(results[0], key=str) == sorted(results[1], key=str)


def test_an_alert_goes_out_at_its_line_and_a_stall_when_the_gap_runs_out(tmp_path):
    detector = me.fit_detector(read_log(tmp_path / "a.log", service_log(2000, 1).lines))
    scorer, (first, second) = me.StreamScorer(detector), service_log(1, 2).lines[:2]
    other = [line.replace("ord-2", "ord-9") for line in (first, second)]
    assert not len(scorer.push_lines([first, other[0], second, other[1]]).alerts)
    crash = second.replace("Checked", "Lost")
    (alert,) = scorer.push_lines([crash, crash]).alerts.to_pylist()
    assert (alert["key"], alert["position"], alert["line"]) == ("ord-20000000", 2, 5)
    (stalled,) = scorer.idle(3600).alerts.to_pylist()
    assert (stalled["key"], "the end came after" in stalled["reason"]) == ("ord-90000000", True)


@pytest.mark.parametrize(
    "stray", ['{"time": "2025-01-01T00:00:00", "message": "hi"}', '{"code": 1}']
)
def test_a_stray_first_line_doesnt_settle_a_live_logs_format(tmp_path, stray):
    lines = "".join(service_log(50, 0).lines).splitlines(True)
    data = read_log(tmp_path / "a.log", lines)
    scorer = me.StreamScorer(me.fit_detector(data))
    scorer.push_lines([stray])
    scorer.push_lines(lines)
    scorer.close()
    assert scorer.counts["events"] == len(data.values)
