import gzip
import json
import os
import shutil

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from markov_engine import InputError
from markov_engine.feeds import folder, followed, source
from markov_engine.feeds.folder import FolderSource
from markov_engine.feeds.followed import FollowedFile
from markov_engine.feeds.sinks import AppendedFile, PartsFolder
from markov_engine.feeds.source import ReadMode
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.ordering import Origin

OPTIONS = StreamOptions(events="n")


def lines(*numbers):
    return b"".join(b'{"n": %d}\n' % each for each in numbers)


def append(path, text):
    with open(path, "ab") as file:
        file.write(text)


def drain(feed, reads=12):
    """Return the numbers, and the details of any rejects, that a few reads give."""
    found = []
    for _ in range(reads):
        if not feed.ended and (chunk := feed.read()) is not None:
            found += (
                [json.loads(each)["n"] for each in chunk.records.to_pylist()]
                if chunk.records
                else []
            )
            found += chunk.rows["n"].to_pylist() if chunk.rows else []
            found += chunk.rejected["detail"].to_pylist() if chunk.rejected else []
    return found


def saved(feed):
    return json.loads(json.dumps(feed.position()))


def test_a_line_is_given_only_once_it_is_whole(tmp_path):
    append(path := tmp_path / "e.jsonl", lines(1) + b'{"n": 2')
    feed = FollowedFile(str(path), ReadMode(follow=True))
    assert (drain(feed), feed.caught_up) == ([1], True)
    append(path, b"3}")
    assert drain(feed) == [23]


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("how", ["rename", "copy and truncate"])
def test_no_line_is_lost_or_doubled_in_rotations(tmp_path, how, running, monkeypatch):
    monkeypatch.setattr(followed, "GRACE_SECONDS", 0)
    append(path := tmp_path / "e.jsonl", lines(1))
    append(tmp_path / "e.jsonl.9", lines(0))
    os.utime(tmp_path / "e.jsonl.9", (1, 1))
    feed = FollowedFile(str(path), ReadMode(follow=True))
    assert drain(feed) == [1]
    for number, name in ((2, "e.jsonl.2"), (3, "e-2025-01-01.jsonl")):
        append(path, lines(number))
        (os.rename if how == "rename" else shutil.copy)(path, tmp_path / name)
        os.utime(tmp_path / name, (number, number))
        path.write_bytes(b"")
    append(tmp_path / "errors.jsonl", lines(99))
    append(path, lines(4, 5, 6))
    assert drain(
        feed if running else FollowedFile(str(path), ReadMode(follow=False), position=saved(feed))
    ) == [2, 3, 4, 5, 6]


def test_a_file_that_vanished_while_it_was_read_is_reported(tmp_path):
    append(path := tmp_path / "e.jsonl", lines(1, 2))
    drain(feed := FollowedFile(str(path), ReadMode(follow=True)))
    path.write_bytes(lines(3))
    notice, number = drain(feed)
    assert ("replaced or truncated" in notice, number) == (True, 3)


def test_a_line_past_the_limit_is_rejected_without_being_held(monkeypatch):
    monkeypatch.setattr(source, "MAX_ROW_BYTES", 2000)
    cutter, text = source.Lines("-"), lines(1) + b"x" * 9000 + b"\n" + lines(2)
    chunks = list(
        filter(
            None, (cutter.feed(text[at : at + 700], Origin()) for at in range(0, len(text), 700))
        )
    )
    assert [each.records.to_pylist() for each in chunks] == [[lines(1)], [lines(2)]]
    assert (len(chunks[1].rejected), cutter.offset) == (1, len(text))


def test_a_folder_is_read_in_path_order_and_from_any_saved_position(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_CHUNK_ROWS", 2)
    monkeypatch.setattr(folder, "READ_BYTES", 12)
    pq.write_table(pa.table({"n": [1, 2, 3, 4, 5]}), tmp_path / "2.parquet", row_group_size=3)
    (tmp_path / "3.jsonl.gz").write_bytes(gzip.compress(lines(6, 7, 8)))
    (tmp_path / "10.jsonl").write_bytes(lines(9, 10).strip())
    for reads in range(12):
        first = FolderSource(str(tmp_path), OPTIONS, ReadMode(follow=False))
        before = drain(first, reads)
        assert before + drain(
            FolderSource(str(tmp_path), OPTIONS, ReadMode(follow=False), position=saved(first)), 20
        ) == list(range(1, 11))


def test_a_half_written_file_is_waited_for_and_a_torn_one_is_rejected(tmp_path, monkeypatch):
    append(tmp_path / "0.jsonl", lines(0))
    feed = FolderSource(str(tmp_path), OPTIONS, ReadMode(follow=True))
    append(tmp_path / "1.parquet", b"PAR1")
    append(tmp_path / "2.jsonl", lines(2))
    assert (drain(feed), feed.caught_up) == ([0], False)
    pq.write_table(pa.table({"n": [1]}), tmp_path / "1.parquet")
    append(tmp_path / "2.jsonl", lines(3))
    assert (drain(feed, 25), feed.caught_up) == ([1, 2, 3], True)
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0)
    append(tmp_path / "3.parquet", b"PAR1")
    (detail,) = drain(feed, 25)
    assert "3.parquet" in detail


@pytest.mark.parametrize("kind", ["folder", "file"])
@pytest.mark.parametrize(("checkpointed", "expected"), [(False, [1, 3]), (True, [1, 2, 3])])
def test_a_sink_holds_just_what_its_checkpoint_knew_of(tmp_path, kind, checkpointed, expected):
    def opened(memory):
        return (
            PartsFolder(str(tmp_path), "run", memory)
            if kind == "folder"
            else AppendedFile(str(tmp_path / "o.csv"), memory, str(tmp_path))
        )

    memory = None
    for number in (1, 2, 3):
        sink = opened(memory)
        sink.write(pa.table({"n": [number]}))
        prepared = sink.prepare()
        memory = prepared if number != 2 or checkpointed else memory
        if number != 2:
            sink.commit()
        sink.close(finished=number != 2)
    written = (
        pq.read_table(tmp_path)["n"].to_pylist()
        if kind == "folder"
        else list(map(int, (tmp_path / "o.csv").read_text().split()[1:]))
    )
    assert written == expected
    assert not list(tmp_path.glob(".*"))


def rerun(kind, path, position):
    options = {"options": OPTIONS} if kind is FolderSource else {}
    feed = kind(str(path), **options, mode=ReadMode(follow=False), position=position)
    return drain(feed, 30), saved(feed)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_a_file_is_known_by_its_bytes_not_by_its_name(tmp_path, name):
    def write(*numbers):
        table, path = pa.table({"n": numbers}), tmp_path / name
        writer = {".csv": pyarrow.csv.write_csv, ".parquet": pq.write_table}.get(path.suffix)
        writer(table, path) if writer else path.write_bytes(lines(*numbers))

    write(1, 2)
    _, position = rerun(FolderSource, tmp_path, None)
    write(1, 4)
    found, position = rerun(FolderSource, tmp_path, position)
    assert list(map(int, found)) == [1, 4]
    os.rename(tmp_path / name, tmp_path / f"b{name}")
    assert rerun(FolderSource, tmp_path, position)[0] == []


def test_rotating_and_compressing_in_a_folder_neither_loses_nor_doubles(tmp_path):
    append(path := tmp_path / "a.jsonl", lines(1))
    _, position = rerun(FolderSource, tmp_path, None)
    append(path, lines(2))
    os.rename(path, tmp_path / "a.jsonl.1")
    append(path, lines(3))
    append(tmp_path / "a.jsonl.gz", gzip.compress(lines(3)))
    found, position = rerun(FolderSource, tmp_path, position)
    assert found == [2, 3]
    path.unlink()
    assert rerun(FolderSource, tmp_path, position)[0] == []


def test_a_csv_files_ragged_row_is_rejected_once_and_its_half_line_waits(tmp_path):
    append(path := tmp_path / "a.csv", b"n,t\n1,0\n2,0,3\n4,0\n5")
    feed = FolderSource(str(tmp_path), StreamOptions("n", time="t"), ReadMode(follow=True))
    assert drain(feed) == ["1", "4", "it has too many or too few cells"]
    append(path, b"6,0\n")
    assert drain(feed) == ["56"]


@pytest.mark.parametrize("first", [b"", lines(0)])
def test_rotated_files_are_found_when_the_one_being_read_cant_be(tmp_path, first):
    append(path := tmp_path / "web1.jsonl", first)
    os.utime(path, (1, 1))
    _, position = rerun(FollowedFile, path, None)
    for name, number in (("web1.jsonl.1", 1), ("web10.jsonl", 98), ("web1-2.jsonl", 99)):
        append(tmp_path / name, lines(number))
    path.write_bytes(lines(2))
    assert rerun(FollowedFile, path, position)[0][bool(first) :] == [1, 2]


def test_a_writer_has_a_moment_to_finish_with_a_renamed_file(tmp_path, monkeypatch):
    monkeypatch.setattr(followed, "GRACE_SECONDS", 1000)
    append(path := tmp_path / "e.jsonl", lines(1))
    feed = FollowedFile(str(path), ReadMode(follow=True))
    os.rename(path, old := tmp_path / "e.jsonl.1")
    append(path, lines(3))
    assert drain(feed) == [1]
    append(old, lines(2))
    monkeypatch.setattr(followed, "GRACE_SECONDS", 0)
    assert drain(feed) == [2, 3]


def test_a_csv_output_with_other_columns_is_refused(tmp_path):
    (sink := AppendedFile(str(tmp_path / "o.csv"), None)).write(pa.table({"n": [1]}))
    with pytest.raises(InputError, match="other columns"):
        sink.write(pa.table({"n": [1], "m": [2]}))
    sink.close(finished=True)
