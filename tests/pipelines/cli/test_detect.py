import json
from pathlib import Path

import apache_beam as beam
import pytest

import markov_engine as me
from markov_pipelines import Detect, FitDetector, ReadSequences, ScoreStream, ToRows, WriteModel
from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log

TODAY = service_log(400, 2, fault_share=0.1)


@pytest.fixture
def fitted(markov):
    lines = service_log(2000, 1).lines
    Path("week").mkdir()
    Path("week/app.log.1").write_text("".join(lines[:7000]))
    Path("week/app.log").write_text("".join(lines[7000:]) + lines[-1][:24] + "INFO heartbeat\n")
    Path("today.log").write_text("".join(TODAY.lines))
    return markov(f"fit detector week --key-pattern {KEY_PATTERN} -o m")


def verdicts(rows):
    return {row["key"]: (row["p_value"], row["reason"]) for row in rows}


def test_the_command_python_and_beam_fit_one_detector(fitted):
    assert "1 lines have no key" in fitted.err
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = (
            pipeline
            | ReadSequences("week", key_pattern=KEY_PATTERN)
            | FitDetector()
            | WriteModel("b")
        )
    in_memory = me.fit_detector(me.read("week", key_pattern=KEY_PATTERN))
    assert me.load("m").fingerprint == me.load("b").fingerprint == in_memory.fingerprint
    assert me.load("m").columns == me.load("b").columns == in_memory.columns


def test_detect_groups_its_outliers_and_every_host_agrees(markov, fitted):
    batch = markov("detect m today.log")
    crashes = list(TODAY.faults.values()).count("crash")
    assert f'{crashes}  new event "ERROR Could not post <*>"' in batch.err
    assert verdicts(markov("stream m today.log --emit sessions").rows) == verdicts(batch.rows)
    alerts = markov("stream m today.log --emit alerts").rows
    assert sorted(row["key"] for row in alerts) == [
        row["key"] for row in batch.rows if row["outlier"]
    ]

    def keep(row, name):
        with open(name, "a") as file:
            print(json.dumps(row, default=str), file=file)

    with beam.Pipeline("FnApiRunner") as pipeline:
        read = ReadSequences("today.log", defaults=me.load("m").columns)
        _ = pipeline | read | Detect("m") | ToRows() | beam.Map(keep, "detected")
        live = pipeline | beam.Create(TODAY.lines, reshuffle=False) | ScoreStream("m", shards=1)
        _ = live.sessions | "Rows" >> ToRows() | "Keep" >> beam.Map(keep, "streamed")
    for name in ("detected", "streamed"):
        assert verdicts(map(json.loads, Path(name).read_text().splitlines())) == verdicts(
            batch.rows
        )


def test_a_checkpointed_stream_goes_on_through_a_rotation_with_the_right_lines(markov, fitted):
    Path("live").mkdir()
    Path("live/app.log").write_text("".join(TODAY.lines[:1000]))
    call = "stream m live --emit alerts --checkpoint state -o alerts.jsonl"
    markov(call)
    Path("live/app.log").rename("live/app.log.1")
    Path("live/app.log").write_text("".join(TODAY.lines[1000:]))
    assert f"Scored {len(TODAY.lines):,} events" in markov(call).err
    alerts = list(map(json.loads, Path("alerts.jsonl").read_text().splitlines()))
    assert len(alerts) > 20
    for alert in (
        each for each in alerts if Path(each["file"]).name == "app.log" and each in alerts[-5:]
    ):
        assert alert["key"] in Path(alert["file"]).read_text().splitlines()[alert["line"] - 1]


def test_evaluate_agrees_with_the_verdicts(markov, fitted):
    labels = "".join(
        f"{key},{'Anomaly' if fault else 'Normal'}\n" for key, fault in TODAY.faults.items()
    )
    Path("labels.csv").write_text("Id,Label\n" + labels)
    flagged = {row["key"] for row in markov("detect m today.log").rows if row["outlier"]}
    faulty = {key for key, fault in TODAY.faults.items() if fault}
    ours, everything, *_ = markov("evaluate m today.log --labels labels.csv").rows
    assert ours["f1"] == pytest.approx(2 * len(flagged & faulty) / (len(flagged) + len(faulty)))
    assert everything["precision"] == pytest.approx(len(faulty) / 400)


def test_templates_gives_a_row_a_record_and_a_models_templates_are_frozen(markov, fitted):
    own, frozen = (markov(f"templates today.log {flags}").rows for flags in ("", "--model m"))
    text = Path("today.log").read_text().splitlines()
    assert [row["line"] for row in own] == [
        at for at, line in enumerate(text, 1) if line[0].isdigit()
    ]
    assert len({(row["template_id"], row["template"]) for row in own}) == 10
    assert {row["template"] for row in frozen if row["template_id"] is None} == {
        "ERROR Could not post <*>"
    }


def test_too_few_sessions_and_no_timestamps_are_said(markov):
    Path("a.log").write_text("".join(line[24:] for line in service_log(49, 1).lines))
    said = markov(f"fit detector a.log --key-pattern {KEY_PATTERN} -o m").err
    assert "these support 0.02" in said
    assert "line order holds" in said


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("detect m today.log --false-alarm-rate 5", "between 0 and 1"),
        ("detect m bare.log", "--time-format"),
        ("stream m bare.log", "--time-format"),
        ("evaluate m today.log", "--labels FILE"),
        ("decode m today.log", "no hidden states"),
    ],
)
def test_a_mistake_is_named(markov, fitted, call, message):
    Path("bare.log").write_text("".join(line[24:] for line in TODAY.lines))
    assert message in markov(call, status=2).err


def test_logs_that_overlap_in_time_stream_as_they_are_detected(markov, tmp_path):
    (tmp_path / "hosts").mkdir()
    for host in (0, 1):
        lines = (
            f"2025-03-03T09:{job:02d}:0{step} step {'abc'[step]} of job-{job}\n"
            for job in range(60)
            for step in range(host, 3, 2)
        )
        (tmp_path / f"hosts/{host}.log").write_text("".join(lines))
    markov(r"fit detector hosts --key-pattern job-\d+ -o m")
    streamed = markov("stream m hosts --emit sessions").rows
    assert [(row["length"], row["outlier"]) for row in streamed] == [(3, False)] * 60
