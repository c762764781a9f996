"""Seeded streams, and what a batch job makes of them."""

import json
import socket
import time
import urllib.request

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from tests.samples import random_hmm, random_lists

COLUMNS = {"key": "user", "time": "ts", "events": "page", "gap": "20s"}
FLAGS = "--key user --time ts --events page --gap 20s"
EPOCH = 1_700_000_000


def model_of(kind, random):
    if kind.startswith("hmm"):
        return random_hmm(random, 3, 5, zeros=kind == "hmm with zeros")
    order, end = int(kind.split()[1]), kind.endswith("END")
    return me.fit_chain(random_lists(random, 40, 5, 8), order, end=end)


def feed(random, events=400, users=12, disorder=10, symbols=6, nulls=0.1):
    """Return events, some at equal times, that arrive up to `disorder` seconds out of order."""
    seconds = EPOCH + np.cumsum(random.integers(3, size=events))
    arrival = np.argsort(seconds + random.random(events) * disorder, kind="stable")
    return pa.table(
        {
            "user": [f"u{each}" for each in random.integers(users, size=events)],
            "ts": pa.array(seconds[arrival] * 10**6, pa.timestamp("us")),
            "page": pa.array(
                random.integers(symbols, size=events), mask=random.random(events) < nulls
            ),
        }
    )


def rows(*triples):
    """Return a batch from (user, seconds after EPOCH, page)."""
    users, seconds, pages = zip(*triples, strict=True)
    times = pa.array([int((EPOCH + each) * 10**6) for each in seconds], pa.timestamp("us"))
    return pa.record_batch({"user": list(users), "ts": times, "page": list(pages)})


def as_lines(table):
    return [(json.dumps(row, default=str) + "\n").encode() for row in table.to_pylist()]


def gathered(outputs, kind):
    return pa.concat_tables(getattr(each, kind) for each in outputs)


def assert_sessions_equal_batch(sessions, model, table):
    expected = model.score_table(me.read(table, **COLUMNS))
    found = sessions.sort_by([("key", "ascending"), ("start_time", "ascending")])
    assert not any(found["partial"].to_pylist())
    for name in expected.column_names:
        wanted = expected[name].to_pylist()
        is_real = pa.types.is_floating(expected[name].type)
        assert found[name].to_pylist() == (
            pytest.approx(wanted, rel=1e-11, abs=1e-12) if is_real else wanted
        )


def by_key(events):
    """Return events in the order of a batch's flat values."""
    return events.sort_by("key")


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def fetch_metrics(port):
    """Return a stream's metrics page, or an empty string if it is not served yet."""
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            return page.read().decode()
    except OSError:
        return ""


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
