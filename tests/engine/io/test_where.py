from datetime import datetime

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.io import formats

TABLE = pa.table(
    {
        "events": [[at] for at in range(6)],
        "ts": [datetime(2025, 3, 1 + at) for at in range(6)],
        "n": [8, 9, 10, 11, None, 13],
        "tag": ["a", "b", "a and b", "b", "a", None],
    }
)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("ts>=2025-03-03 and ts < 2025-03-05T00:00", [2, 3]),
        (["n>9", "TAG=b"], [3]),
        ("n != 9", [0, 2, 3, 5]),
        ("tag='a and b'", [2]),
        ("n<=8.5", [0]),
    ],
)
def test_rows_are_filtered_and_keep_their_numbers(tmp_path, where, kept):
    pq.write_table(TABLE, tmp_path / "a.parquet", row_group_size=2)
    data = me.read(tmp_path / "a.parquet", where=where)
    assert data.keys.to_pylist() == [each[0] for each in data.to_lists()] == kept
    assert me.read(TABLE, where=where).to_lists() == data.to_lists()
    pyarrow.csv.write_csv(TABLE.set_column(0, "events", [list(range(6))]), tmp_path / "a.csv")
    found = me.read(tmp_path / "a.csv", events="events", one_sequence=True, where=where)
    assert found.to_lists() == [list(map(str, kept))]


def test_partitions_are_skipped_unopened_and_row_groups_unread(tmp_path, monkeypatch):
    for hour in (9, 10):
        (tmp_path / f"hour={hour}").mkdir()
    (tmp_path / "hour=9/a.parquet").write_text("not Parquet")
    pq.write_table(TABLE, tmp_path / "hour=10/a.parquet", row_group_size=2)
    units, read = [], formats._Parquet.read
    monkeypatch.setattr(
        formats._Parquet, "read", lambda *each: units.append(each[1].index) or read(*each)
    )
    assert me.read(tmp_path, where=["hour>9", "ts>2025-03-05"]).to_lists() == [[5]]
    assert units == [2]


def test_a_log_is_filtered_by_time(tmp_path):
    (tmp_path / "a.log").write_text(
        "".join(f"2025-03-0{day} 09:00:00 ran job-{day}\n" for day in (1, 2, 3))
    )
    data = me.read(tmp_path / "a.log", key_pattern=r"job-\d", where="time>=2025-03-02")
    assert data.keys.to_pylist() == ["job-2", "job-3"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("n", "should be like"),
        ("m=1", "no column"),
        ("ts>5", "holds times"),
        ("n>x", "both be numbers"),
        ("n>99", "no rows"),
    ],
)
def test_a_bad_filter_is_named(tmp_path, where, message):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    with pytest.raises(me.InputError, match=message):
        me.read(tmp_path / "a.parquet", where=where)
