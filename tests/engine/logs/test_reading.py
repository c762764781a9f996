import gzip
import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.logs.keys import key_regex, matched_keys

RECORDS = [
    ("2025-03-03T09:00:00", "opened job-1"),
    ("2025-03-03T09:00:00", "opened job-2"),
    ("2025-03-03T09:00:00", "checked job-1"),
    ("2025-03-03T09:00:30", "heartbeat"),
    ("2025-03-03T09:01:10", "closed job-1"),
]
LINES = [f"{when} INFO {text}\n" for when, text in RECORDS]
SESSIONS = [["opened <*>", "checked <*>", "closed <*>"], ["opened <*>"]]
JOB = {"key_pattern": r"job-\d+"}


def written(path, lines):
    content = "".join(lines).encode(errors="surrogateescape")
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def test_lines_become_sessions_and_those_with_no_key_are_counted(tmp_path):
    data = me.read(written(tmp_path / "app.log", LINES), **JOB)
    assert (data.keys.to_pylist(), data.to_lists()) == (["job-1", "job-2"], SESSIONS)
    assert data.details["line"].to_pylist() == [1, 3, 5, 2]
    assert (data.extent.records, data.extent.keyless) == (5, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: ["\ufeff", *(line.replace("\n", "\r\n") for line in lines)],
        lambda lines: [*lines[:-1], "\n\n", lines[-1].strip()],
        lambda lines: [line.replace("INFO", "\x1b[32mINFO\x1b[0m") for line in lines],
        lambda lines: [*lines, "2025-03-03T09:02:00 INFO bad \udcff byte\n"],
        lambda lines: [lines[0], "a.BadError: job-1\n\tat job-2 2025-03-03T09:00:00\n", *lines[1:]],
        lambda lines: [f'{{"ts": "{when}", "msg": "{text}"}}\nstray\n' for when, text in RECORDS],
    ],
    ids=["windows", "blank", "colour", "bytes", "trace", "json"],
)
def test_a_log_as_it_is_really_written_gives_the_same_sessions(tmp_path, change):
    assert me.read(written(tmp_path / "app.log", change(LINES)), **JOB).to_lists() == SESSIONS


def test_rotated_files_go_by_their_first_times(tmp_path):
    written(tmp_path / "app.log.2.gz", ["2025-03-03T08:00:00 INFO heartbeat\n", *LINES[:2]])
    written(tmp_path / "app.log.1", LINES[2:4])
    with pa.output_stream(tmp_path / "app.log.zst", compression="zstd") as stream:
        stream.write(LINES[4].encode())
    (tmp_path / "labels.csv").write_text("a,b\n1,2\n")
    assert me.read(tmp_path, **JOB).to_lists() == SESSIONS


def test_syslog_files_keep_their_order_over_a_new_year(tmp_path):
    written(tmp_path / "syslog.1", ["Dec 31 23:59:58 host app[1]: opened job-1\n"])
    written(tmp_path / "syslog", ["Jan  1 00:00:02 host app[1]: closed job-1\n"])
    (times,) = me.read(tmp_path, **JOB).times.to_pylist()
    assert (times["end_time"] - times["start_time"]).total_seconds() == 4


def test_a_field_of_a_json_log_or_a_table_can_be_the_key(tmp_path):
    rows = [
        {"time": 1740992400 + at, "message": text, "id": text[-1]}
        for at, (_, text) in enumerate(RECORDS)
    ]
    del rows[3]["id"]
    written(tmp_path / "app.jsonl", [json.dumps(row) + "\n" for row in rows])
    pq.write_table(table := pa.Table.from_pylist(rows), tmp_path / "app.parquet")
    for source in (tmp_path / "app.jsonl", tmp_path / "app.parquet"):
        assert me.read(source, key="id").to_lists() == SESSIONS
    data = me.read(table, key="id", message="message")
    assert data.times[0]["start_time"].as_py() == datetime(2025, 3, 3, 9)


def test_with_no_key_sessions_are_windows_of_time_or_of_lines(tmp_path):
    timed = me.read(written(tmp_path / "a.log", LINES))
    assert timed.keys.to_pylist() == ["2025-03-03T09:00:00", "2025-03-03T09:01:00"]
    untimed = [written(tmp_path / name, [f"{text}\n" for _, text in RECORDS]) for name in "bc"]
    data = me.read(untimed, window=4)
    assert (data.keys.to_pylist(), data.lengths.tolist(), data.times) == (
        [1, 5, 9],
        [4, 4, 2],
        None,
    )


def test_a_model_reads_a_new_log_by_its_own_templates(tmp_path):
    names = ["ann", "bob", "eve"]
    lines = [f"2025-03-03T09:00:00 opened job-1 for user {name} today\n" for name in names]
    me.fit_chain(me.read(written(tmp_path / "a.log", lines[:2]), **JOB)).save(tmp_path / "m")
    new = me.read(written(tmp_path / "b.log", [lines[2], LINES[4]]), **JOB)
    assert me.load(tmp_path / "m").score_table(new)["novel_events"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("pattern", "key"),
    [
        (r"id=(\w+)-(x)", "a7"),
        (r"(?i)ID=\w+", "id=a7"),
        (r"[(]\((?P<n>b)\)", "b"),
        (r"(z)?id", None),
    ],
)
def test_the_key_is_the_first_group_or_else_the_whole_match(pattern, key):
    assert matched_keys(pa.array(["((b) id=a7-x"]), key_regex(pattern)).to_pylist() == [key]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key_pattern": "(?<=a)b"}, "not an RE2 pattern"),
        ({"key_pattern": "task-1"}, "none of the log's 5 records has a key"),
        ({"key": "id"}, "plain text.*--key-pattern"),
        ({"time_format": "%d.%m.%Y"}, "no time like"),
        ({"events": "x"}, "leave out --events"),
        ({"time_format": "none", "gap": "5m"}, "number of lines"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, message):
    with pytest.raises(me.InputError, match=message):
        me.read(written(tmp_path / "app.log", LINES), **options)


@pytest.mark.parametrize("pattern", [r"job-[^ ]+", r"(job-\d+)$"])
def test_a_key_pattern_never_sees_the_line_end(tmp_path, pattern):
    path = written(tmp_path / "a.log", [line.replace("\n", "\r\n") for line in LINES])
    assert me.read(path, key_pattern=pattern).keys.to_pylist() == ["job-1", "job-2"]


@pytest.mark.parametrize("levels", [("info", "ERROR"), (30, 50)])
def test_a_json_logs_severe_level_is_kept(tmp_path, levels):
    lines = [
        json.dumps({"time": RECORDS[0][0], "level": each, "msg": "paid job-1"}) + "\n"
        for each in levels
    ]
    assert me.read(written(tmp_path / "a.log", lines), **JOB).to_lists() == [
        ["paid <*>", "ERROR paid <*>"]
    ]


def test_lines_with_another_kind_of_time_are_counted(tmp_path):
    path = written(tmp_path / "a.log", [*LINES, "Mar  3 09:02:00 closed job-2\n", "details\n"])
    assert me.read(path, **JOB).extent.unreadable == 1


def test_outcomes_after_a_word_like_file_and_http_failures_stay_apart(tmp_path):
    texts = [f"Backup file {each} on disk" for each in ("created", "updated", "corrupted")]
    texts += [f'"GET /a HTTP/1.1" {status} 512 "-"' for status in (200, 304, 404, 500)]
    lines = [f"{RECORDS[0][0]} INFO {text}\n" for text in texts * 30]
    first = me.read(written(tmp_path / "a.log", lines), one_sequence=True).to_lists()[0][:7]
    assert [first.index(each) for each in first] == [0, 1, 2, 3, 3, 5, 6]


def test_lines_that_end_in_carriage_returns_alone_are_refused(tmp_path):
    with pytest.raises(me.InputError, match="carriage returns"):
        me.read(written(tmp_path / "a.log", [line.replace("\n", "\r") for line in LINES]), **JOB)
