"""A planned input is read as it was when planned, or reading it fails."""

import gzip
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.io import formats, pinning
from markov_engine.io.pinning import PinnedListing
from markov_engine.io.plan import masked_records, plan_reading

TABLE_COLUMNS = me.Columns(events="page", key="user")
LOG_COLUMNS = me.Columns(key_pattern=r"job-\d+")
TEXT_NAMES = ["events.csv", "events.csv.gz", "events.jsonl", "app.log"]


def encode_events(name, page, count, *, header=True):
    """Return a file's bytes, in the format that `name` implies."""
    if name.endswith(".gz"):
        return gzip.compress(encode_events(name[:-3], page, count, header=header), mtime=0)
    if name.endswith(".parquet"):
        stream = pa.BufferOutputStream()
        pq.write_table(pa.table({"user": range(count), "page": [page] * count}), stream)
        return stream.getvalue().to_pybytes()
    if name.endswith(".csv"):
        lines = [f"{user},{page}" for user in range(count)]
        lines = ["user,page", *lines] if header else lines
    elif name.endswith(".jsonl"):
        lines = [json.dumps({"user": user, "page": page}) for user in range(count)]
    else:
        lines = [f"2025-03-03 09:00:00 INFO job-{user} {page}" for user in range(count)]
    return "".join(f"{line}\n" for line in lines).encode()


def write_and_plan(path, count=20):
    path.write_bytes(encode_events(path.name, "home", count))
    os.utime(path, (1_700_000_000, 1_700_000_000))
    return plan_reading([path], LOG_COLUMNS if path.suffix == ".log" else TABLE_COLUMNS)


def count_rows(plan):
    return sum(len(rows.rows) for piece in plan.pieces for rows, _ in plan.layout.stretches(piece))


def append_bytes(path, content):
    with open(path, "ab") as stream:
        stream.write(content)


CHANGES = {
    "renamed": lambda path: path.rename(path.with_name("rotated")),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:40]),
    "same size": lambda path: path.write_bytes(encode_events(path.name, "cart", 20)),
    "longer": lambda path: path.write_bytes(encode_events(path.name, "cart", 50)),
}


@pytest.mark.parametrize("name", [*TEXT_NAMES, "events.parquet"])
@pytest.mark.parametrize("change", CHANGES)
def test_reading_fails_if_file_changed_after_planning(tmp_path, name, change):
    plan = write_and_plan(tmp_path / name)

    CHANGES[change](tmp_path / name)

    with pytest.raises(me.InputError, match=f"{name}: was .* while the job was reading it"):
        count_rows(plan)


@pytest.mark.parametrize("name", TEXT_NAMES)
def test_appended_lines_are_not_read(tmp_path, name):
    plan = write_and_plan(tmp_path / name)

    append_bytes(tmp_path / name, encode_events(name, "cart", 5, header=False))

    assert count_rows(plan) == 20


def test_reading_fails_if_file_changes_during_the_read(tmp_path):
    plan = write_and_plan(tmp_path / "app.log")
    batches = masked_records(plan.pieces[0])
    next(batches)

    CHANGES["longer"](tmp_path / "app.log")

    with pytest.raises(me.InputError, match="was modified or replaced"):
        list(batches)


def test_change_is_reported_instead_of_the_parse_error_that_it_causes(tmp_path, monkeypatch):
    plan = write_and_plan(tmp_path / "events.jsonl")
    open_text = formats.open_text

    def truncate_and_open(file):
        CHANGES["truncated"](tmp_path / "events.jsonl")
        return open_text(file)

    monkeypatch.setattr(formats, "open_text", truncate_and_open)

    with pytest.raises(me.InputError, match="was truncated"):
        count_rows(plan)


def test_edit_between_sampled_blocks_is_detected_by_its_time(tmp_path, monkeypatch):
    monkeypatch.setattr(pinning, "_SAMPLE_BLOCK_COUNT", 2)
    monkeypatch.setattr(pinning, "_SAMPLE_BLOCK_BYTES", 16)
    path = tmp_path / "events.csv"
    plan = write_and_plan(path)

    path.write_bytes(path.read_bytes().replace(b"10,home", b"10,cart"))

    with pytest.raises(me.InputError, match="was modified"):
        count_rows(plan)


@pytest.mark.parametrize(("is_growing", "expected"), [(True, ["home"]), (False, ["home", "ca"])])
def test_unterminated_last_line_is_read_unless_it_is_growing(
    tmp_path, monkeypatch, is_growing, expected
):
    path = tmp_path / "events.csv"
    path.write_text("user,page\n1,home\n1,ca")
    if is_growing:
        monkeypatch.setattr(pinning.time, "sleep", lambda _: append_bytes(path, b"rt\n1,p"))

    assert me.read(path, key="user").to_lists() == [expected]


@pytest.fixture
def listed_directory(tmp_path, monkeypatch):
    """Returns a function that plans three files again. Only `2.csv` counts as recent."""
    monkeypatch.setattr(pinning, "_MAX_RECENT_FILES", 1)
    for index in range(3):
        (path := tmp_path / f"{index}.csv").write_bytes(encode_events(path.name, "home", 10))
        os.utime(path, (index, index))
    listing = PinnedListing.from_files(plan_reading([tmp_path], TABLE_COLUMNS).files)
    return lambda: plan_reading([tmp_path], TABLE_COLUMNS, None, listing)


def test_second_listing_ignores_new_files_and_appended_lines(tmp_path, listed_directory):
    append_bytes(tmp_path / "2.csv", b"99,cart\n")
    (tmp_path / "3.csv").write_bytes(encode_events("3.csv", "cart", 10))

    assert count_rows(listed_directory()) == 30


@pytest.mark.parametrize("name", ["0.csv", "2.csv"])
@pytest.mark.parametrize("change", ["renamed", "longer"])
def test_second_listing_fails_if_a_file_changed(tmp_path, listed_directory, name, change):
    CHANGES[change](tmp_path / name)

    with pytest.raises(me.InputError, match="run the job again"):
        count_rows(listed_directory())
