"""Rotations while a stream is down, with each scheme of names and compression."""

import bz2
import gzip
import json
import lzma
import os
import shutil
from compression import zstd

import numpy as np
import pytest

from markov_engine.feeds.folder import FolderSource
from markov_engine.feeds.followed import FollowedFile
from markov_engine.feeds.source import ReadMode
from markov_engine.stream.options import StreamOptions

COMPRESSORS = {".gz": gzip, ".bz2": bz2, ".zst": zstd, ".xz": lzma}
MODE = ReadMode(follow=False, resumable=True)


class RotatingWriter:
    """Writes consecutive numbers to a.jsonl, and rotates it as logrotate does."""

    def __init__(self, directory, *, dated=False, copies=False, suffix="", delays=False):
        self.path = directory / "a.jsonl"
        self.path.touch()
        self.count = 0
        self._dated, self._copies, self._suffix, self._delays = dated, copies, suffix, delays
        self._rotated_paths = []  # oldest first

    def append(self, count):
        with self.path.open("a") as file:
            file.writelines(f'{{"n": {self.count + index}}}\n' for index in range(count))
        self.count += count

    def rotate(self):
        rotation_count = len(self._rotated_paths)
        new_name = f"a.jsonl-202503{rotation_count + 1:02d}" if self._dated else "a.jsonl.1"
        for index, path in enumerate(() if self._dated else self._rotated_paths):
            suffix = path.suffix if path.suffix in COMPRESSORS else ""
            name = f"a.jsonl.{rotation_count + 1 - index}{suffix}"
            self._rotated_paths[index] = path.rename(path.with_name(name))
        self._rotated_paths.append(self.path.with_name(new_name))
        (shutil.copy if self._copies else os.rename)(self.path, self._rotated_paths[-1])
        self.path.write_bytes(b"")
        index = rotation_count - self._delays
        if self._suffix and index >= 0:
            path = self._rotated_paths[index]
            self._rotated_paths[index] = path.with_name(path.name + self._suffix)
            self._rotated_paths[index].write_bytes(
                COMPRESSORS[self._suffix].compress(path.read_bytes())
            )
            path.unlink()


def read_to_end(source_kind, path, position):
    """Return the numbers read, the details of any rejects, and the position as it is stored."""
    if source_kind == "file":
        source = FollowedFile(str(path), MODE, position)
    else:
        source = FolderSource(str(path.parent), StreamOptions(events="n"), MODE, position)
    numbers, details = [], []
    while not source.ended:
        if (chunk := source.read()) is not None:
            numbers += [json.loads(line.as_py())["n"] for line in chunk.records or ()]
            numbers += [int(value.as_py()) for value in chunk.rows["n"]] if chunk.rows else []
            details += chunk.rejected["detail"].to_pylist() if chunk.rejected else []
    source.close()
    return numbers, details, json.loads(json.dumps(source.position()))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("source_kind", ["file", "directory"])
def test_random_rotations_between_runs_give_each_line_once(tmp_path, source_kind, seed):
    rng = np.random.default_rng(seed)
    dated, copies, delays = rng.random(3) < 0.5
    suffix = ["", *COMPRESSORS][seed % 5]
    writer = RotatingWriter(tmp_path, dated=dated, copies=copies, suffix=suffix, delays=int(delays))
    numbers, position = [], None

    for _ in range(6):
        writer.append(rng.choice([0, 3, 600]))
        new_numbers, details, position = read_to_end(source_kind, writer.path, position)
        assert not details
        numbers += new_numbers
        for _ in range(rng.integers(4)):
            writer.append(rng.choice([0, 3, 600]))
            writer.rotate()
    numbers += read_to_end(source_kind, writer.path, position)[0]

    assert numbers == list(range(writer.count))


@pytest.mark.parametrize("source_kind", ["file", "directory"])
def test_files_rotated_before_the_first_run_are_not_read(tmp_path, source_kind):
    writer = RotatingWriter(tmp_path, suffix=".gz", delays=True)
    writer.append(2)
    writer.rotate()
    writer.append(1)
    numbers, _, position = read_to_end(source_kind, writer.path, None)
    writer.rotate()
    writer.append(1)

    assert numbers + read_to_end(source_kind, writer.path, position)[0] == [2, 3]


def test_rotated_file_is_read_while_the_path_is_vacant(tmp_path):
    writer = RotatingWriter(tmp_path, suffix=".gz")
    _, _, position = read_to_end("file", writer.path, None)
    writer.append(2)
    writer.rotate()
    writer.path.unlink()

    assert read_to_end("file", writer.path, position)[0] == [0, 1]


@pytest.mark.parametrize("name", ["a.jsonl.1.gz", "a.jsonl.1.zip"])
def test_unreadable_rotated_file_is_reported_once(tmp_path, name):
    writer = RotatingWriter(tmp_path)
    _, _, position = read_to_end("file", writer.path, None)
    (tmp_path / name).write_bytes(b"not compressed")
    writer.append(1)

    numbers, (detail,), position = read_to_end("file", writer.path, position)

    assert numbers == [0]
    assert "is damaged" in detail
    assert read_to_end("file", writer.path, position)[:2] == ([], [])


def test_rotated_csv_file_is_read_as_csv(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("n\n0\n")
    _, _, position = read_to_end("directory", path, None)
    path.unlink()
    (tmp_path / "a.csv.1").write_text("n\n0\n1\n")
    path.write_text("n\n2\n")

    assert read_to_end("directory", path, position)[0] == [1, 2]
