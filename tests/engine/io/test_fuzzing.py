"""Mutated files give a result or the product's own error."""

from contextlib import suppress

import numpy as np
import pytest

import markov_engine as me
from markov_engine.learn.journal import Journal

LOG = b"".join(
    b"2025-03-01 09:00:%02d,120 INFO job k%d took %d ms\n" % (at, at % 3, at) for at in range(20)
)
JSON = b"".join(
    b'{"time": "2025-03-01T09:00:%02dZ", "k": "k%d", "message": "step a"}\n' % (at, at % 3)
    for at in range(20)
)
CSV = b"k;time;e\n" + b"".join(b"k%d;13.03.2025 09:%02d;1,5\n" % (at % 3, at) for at in range(20))
SPLICES = [
    b"\0",
    b"\xff",
    b"\r",
    b"\n",
    b'"',
    b"{",
    b"[" * 3000,
    b"9" * 30,
    b"\x1b[2J",
    b"\\ud800",
    b"",
]


def mutations(data, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(random.integers(1, 6)):
            at = random.integers(len(changed) + 1)
            new = (
                SPLICES[random.integers(len(SPLICES))] if random.random() < 0.6 else random.bytes(2)
            )
            changed[at : at + random.choice([0, 1, 2, 40])] = new
        yield bytes(changed)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("a.log", LOG, {"key_pattern": r"k\d"}),
        ("a.jsonl", JSON, {"key": "k"}),
        ("a.jsonl", JSON, {"key": "k", "time": "time", "events": "message"}),
        ("a.csv", CSV, {"key": "k", "time": "time", "numbers": True}),
    ],
    ids=["log", "JSON log", "JSON Lines", "CSV"],
)
def test_readers(tmp_path, name, data, options):
    read = 0
    for changed in mutations(data, 200):
        (tmp_path / name).write_bytes(changed)
        with suppress(me.InputError):
            assert me.read(tmp_path / name, **options).lengths.sum() <= 20 + changed.count(b"\n")
            read += 1
    assert read


def test_a_streams_snapshot():
    model = me.fit_hmm([list("abba")], 2)
    scorer = me.StreamScorer(model, key="k", time="t", events="e", lateness=1)
    scorer.push({"k": [1, 2, 1], "t": [1, 2, 9], "e": list("aba")})
    snapshot, expected = scorer.snapshot(), scorer.close().sessions
    for changed in mutations(snapshot, 200):
        with suppress(me.InputError):
            assert me.StreamScorer.restore(model, changed).close().sessions == expected


def test_a_fits_checkpoint(tmp_path):
    Journal(str(tmp_path), "input", "options").total("question", lambda: np.arange(9))
    (entry,) = tmp_path.iterdir()
    for changed in mutations(entry.read_bytes(), 200):
        entry.write_bytes(changed)
        journal = Journal(str(tmp_path), "input", "options")
        assert journal.total("question", lambda: np.arange(9)).tolist() == list(range(9))
