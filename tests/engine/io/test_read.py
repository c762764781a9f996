import gzip
import json
import uuid
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.io import formats, plan
from tests.samples import event_table, sessions_of, write_shards

COLUMNS = {"key": "user", "time": "ts", "events": "page"}


def pairs(data):
    return list(zip(data.keys.to_pylist(), data.to_lists(), strict=True))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(plan, "BATCH_EVENTS", 64)
    monkeypatch.setattr(formats, "BATCH_EVENTS", 64)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("files", [1, 7, 50])
def test_event_rows_in_any_order_and_sharding_give_the_same_sessions(tmp_path, files):
    random = np.random.default_rng(files)
    table = event_table(random)
    data = me.read(write_shards(table, tmp_path, random, files), **COLUMNS, gap="2m")
    assert pairs(data) == sessions_of(table, 120)


@pytest.mark.parametrize("form", ["csv", "jsonl.gz", "arrow", "pandas", "polars", "glob", "url"])
def test_every_kind_of_source_gives_the_same_sessions(tmp_path, form):
    table = event_table(np.random.default_rng(0))
    pq.write_table(table, tmp_path / "e.parquet")
    pyarrow.csv.write_csv(table, tmp_path / "e.csv")
    lines = "".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist())
    (tmp_path / "e.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    sources = {"arrow": table, "pandas": table.to_pandas(), "polars": pl.from_arrow(table)}
    sources |= {"glob": tmp_path / "**" / "*.parquet", "url": (tmp_path / "e.parquet").as_uri()}
    data = me.read(sources.get(form, tmp_path / f"e.{form}"), **COLUMNS, gap=timedelta(minutes=5))
    assert pairs(data) == sessions_of(table, 300)


@pytest.mark.usefixtures("small_batches")
def test_sequence_rows_are_numbered_in_natural_path_order(tmp_path):
    lists = [[str(row)] * (row % 7) for row in range(300)]
    (tmp_path / "part-1.jsonl").write_text(
        "".join(json.dumps({"x": each}) + "\n" for each in lists[:50])
    )
    pq.write_table(pa.table({"x": lists[50:200]}), tmp_path / "part-2.parquet", row_group_size=70)
    pq.write_table(pa.table({"x": lists[200:]}), tmp_path / "part-10.parquet")
    pq.write_table(pa.table({"x": lists})[:0], tmp_path / "part-3.parquet")
    for name in ("_SUCCESS", ".part-2.parquet.crc", "README.md"):
        (tmp_path / name).write_text("not data")
    assert pairs(me.read([tmp_path, tmp_path / "part-2.parquet"])) == list(enumerate(lists))


def test_source_order_breaks_ties_and_stands_in_for_time(tmp_path):
    (tmp_path / "10.csv").write_text("user,ts,page\nu,1,c\nu,0,first\n")
    (tmp_path / "9.csv").write_text("user,ts,page\nu,1,a\nu,1,b\n")
    assert me.read(tmp_path, **COLUMNS).to_lists() == [["first", "a", "b", "c"]]
    assert me.read(tmp_path, key="user", events="page").to_lists() == [["a", "b", "c", "first"]]


def test_a_partition_folder_can_be_the_key(tmp_path):
    for user in ("007", "a%20b"):
        (tmp_path / f"user={user}").mkdir()
        pq.write_table(pa.table({"page": [1, 2]}), tmp_path / f"user={user}" / "0.parquet")
    assert pairs(me.read(tmp_path, key="user")) == [("007", [1, 2]), ("a b", [1, 2])]


@pytest.mark.usefixtures("small_batches")
def test_a_key_spans_files_that_type_it_differently(tmp_path):
    pq.write_table(
        pa.table({"user": range(100), "ts": [1] * 100, "page": [7] * 100}), tmp_path / "a.parquet"
    )
    (tmp_path / "b.csv").write_text(
        "user,ts,page\n" + "".join(f"{user},0.5,NA\n" for user in range(100))
    )
    assert me.read(tmp_path, **COLUMNS).to_lists() == [["NA", "7"]] * 100


@pytest.mark.parametrize(
    ("times", "gap"),
    [
        ([1_700_000_000 + each for each in (0, 1800, 3601)], "30m"),
        ([1_700_000_000_000 + each * 1000 for each in (0, 1800, 3601)], "0.5h"),
        ([0, 5, 11], 5),
        ([0.0, 0.5, 1.25], 0.5),
        (["2024-01-01T00:00:00Z", "2024-01-01T02:30:00+02:00", "2024-01-01T01:00:01Z"], "29m60s"),
        (pa.array([0, 1, 3], pa.date32()), "1d"),
    ],
)
def test_only_a_silence_longer_than_the_gap_cuts_a_session(times, gap):
    data = me.read(pa.table({"ts": times, "page": list("abc")}), time="ts", gap=gap)
    assert pairs(data) == [(0, ["a", "b"]), (1, ["c"])]


def test_rows_for_sequences_have_their_first_and_last_times():
    times = [datetime(2024, 1, day, tzinfo=UTC) for day in (3, 1, 2)]
    data = me.read(
        pd.DataFrame({"user": [1] * 3, "ts": times, "page": ["a", None, "b"]}), **COLUMNS
    )
    (row,) = me.fit_chain(data).score_table(data).to_pylist()
    assert (row["length"], row["start_time"], row["end_time"]) == (3, times[1], times[0])


def test_weights_come_from_either_layout():
    rows = pa.table({"user": [1, 2, 1], "page": list("abc"), "w": [2, 0.5, 2]})
    assert me.read(rows, key="user", weight="w").weights.tolist() == [2, 0.5]
    assert me.read(pa.table({"x": [[1], None], "w": [3, 4]}), weight="w").weights.tolist() == [3, 4]
    with pytest.raises(me.InputError, match='"w" changes within a sequence of key "1"'):
        me.read(rows.set_column(2, "w", [[1, 1, 2]]), key="user", weight="w")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffuser,ts,page\r\n007,1,NA\r\n007,2,\r\n",
        "user, ts, page\n007, 1, NA\n007, 2, \n",
        "Exported today\n\n User ; TS ; Page \n007;1;NA\n;;\n007;2;\n\n",
        'user\tts\tpage\tnote\n007\t1\tNA\t"two\nlines"\n007\t2\t\ta, b, c, d, e\n',
    ],
)
def test_csv_as_people_save_it_keeps_ids_and_symbols_as_typed(tmp_path, text):
    (tmp_path / "e.csv").write_bytes(text.encode())
    assert pairs(me.read(tmp_path / "e.csv", **COLUMNS)) == [("007", ["NA", None])]


def test_json_text_that_looks_like_a_date_stays_text(tmp_path):
    (tmp_path / "e.jsonl").write_text('{"day": "2024-01-01", "x": ["2024-01-02"]}\n')
    assert pairs(me.read(tmp_path / "e.jsonl", key="day")) == [("2024-01-01", ["2024-01-02"])]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("user,ts,page\na,1,x\n,2,y\n", COLUMNS, 'e.csv: column "user" has no value in row 2'),
        ("user,ts,page\na,,x\n", COLUMNS, 'e.csv: column "ts" has no value in row 1'),
        ("user,ts,page\na,1,x\na,soon,x\n", COLUMNS, 'e.csv: column "ts" holds "soon"'),
        ("user,ts,page\na,2024-01-01 10:00,x\na,2024-01-01 10:00Z,x\n", COLUMNS, "mixes times"),
        ("user,ts,page\na,2024-01-01,x\n", {**COLUMNS, "gap": 30}, "needs a unit"),
        ("user,ts,page\na,45719.25,x\na,45719.5,x\n", {**COLUMNS, "gap": "1m"}, "unit is unknown"),
        ("user_id,ts,page\na,1,x\n", COLUMNS, 'no column "user"; did you mean "user_id"'),
        ("user,ts,page\na,1,x\n", {"events": "page", "time": "ts"}, "--key.*--one-sequence"),
        ("user,ts,page\na,1,x\n", {"key": "user"}, "--events"),
        ("user,ts,page\na,1,x\n", {"key": "user", "events": "page", "gap": "1m"}, "--time"),
        ("user,ts,page\na,1,x\n", {**COLUMNS, "gap": "soon"}, "gap must be a duration"),
        ("user,ts,page\na,1,x\na,2\n", COLUMNS, "e.csv: .*Expected 3 columns"),
        ("user,ts,page\n", COLUMNS, "no rows"),
        ("", COLUMNS, "no rows"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, text, options, message):
    (tmp_path / "e.csv").write_text(text)
    with pytest.raises(me.InputError, match=message):
        me.read(tmp_path / "e.csv", **options)


def test_missing_and_torn_files_are_named(tmp_path):
    with pytest.raises(me.InputError, match="nowhere: no such file"):
        me.read(tmp_path / "nowhere")
    (tmp_path / "torn.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(me.InputError, match=r"torn\.parquet: "):
        me.read(tmp_path)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (pd.DataFrame({"page": ["a", None, "b"]}), {}),
        (pd.DataFrame({"page": ["a|b|c", "d|e|f"]}), {"events": "page"}),
        (
            pd.DataFrame({"page": ["a", "b"], "agent": "Linux; U; Android; en"}),
            {"events": "page", "key": "agent"},
        ),
    ],
)
@pytest.mark.parametrize("index", [False, True])
def test_csv_from_pandas_reads_as_its_frame_does(tmp_path, frame, options, index):
    frame.to_csv(tmp_path / "e.csv", index=index)
    assert pairs(me.read(tmp_path / "e.csv", **options)) == pairs(me.read(frame, **options))


def test_lists_written_as_text_are_not_taken_for_symbols(tmp_path):
    pd.DataFrame({"user": [1, 2], "pages": [["a", "b"], ["c"]]}).to_csv(
        tmp_path / "e.csv", index=False
    )
    with pytest.raises(me.InputError, match="lists written as text"):
        me.read(tmp_path / "e.csv", key="user")


def test_a_column_of_mixed_types_is_no_matter_unless_it_is_read(tmp_path):
    frame = pd.DataFrame({"user": [1, 1], "page": ["a", "b"], "note": [{"v": 1}, {"v": "x"}]})
    frame.to_json(tmp_path / "e.jsonl", orient="records", lines=True)
    for source in (frame, tmp_path / "e.jsonl"):
        assert me.read(source, key="user", events="page").to_lists() == [["a", "b"]]


def test_parquet_with_uuids_delta_strings_and_several_zones_is_read_through_a_url(tmp_path):
    user, folder = uuid.UUID(int=7), tmp_path / "city=New%20York"
    folder.mkdir()
    (folder / "README").write_text("not data")
    for name, zone, second in (("000000_0", "Europe/Paris", 2), ("b.parquet.gzip", "UTC", 1)):
        keys, times = (
            pa.array([user.bytes], pa.uuid()),
            pa.array([second], pa.timestamp("ms", zone)),
        )
        table = pa.table({"user": keys, "ts": times, "page": [zone]})
        pq.write_table(
            table, folder / name, use_dictionary=False, column_encoding={"page": "DELTA_BYTE_ARRAY"}
        )
    assert pairs(me.read(tmp_path.as_uri(), **COLUMNS)) == [(str(user), ["UTC", "Europe/Paris"])]
