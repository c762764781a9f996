"""Per-event results for a frame follow the frame's rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from markov_engine.io import read

ROWS = {
    "user": ["z", "a", "z", "a", "m", "z"],
    "ts": [2, 1, 0, 0, 5, 1],
    "page": ["x", "y", None, "x", "y", "y"],
}
# The same events by key and time, and the index among them of each row above.
LISTS = [["x", "y"], ["y"], [None, "y", "x"]]
EVENT_INDICES = [5, 1, 3, 0, 2, 4]
MODEL = me.HMM(
    [0.6, 0.4],
    [[0.7, 0.3], [0.2, 0.8]],
    me.Categorical([[0.9, 0.1], [0.3, 0.7]], ["x", "y"]),
    columns=me.Columns("page", "user", "ts"),
)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(read, "BATCH_EVENTS", 2)
    monkeypatch.setattr(me.HMM, "_batch_events", 2)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("method", ["filter", "smooth", "forward", "backward"])
def test_state_arrays_follow_frame_rows(make_frame, method):
    compute = getattr(MODEL, method)

    assert_allclose(compute(make_frame(ROWS)), compute(LISTS)[EVENT_INDICES])


@pytest.mark.parametrize(("method", "column"), [("decode", "state"), ("impute", "event")])
def test_event_tables_follow_frame_rows(method, column):
    compute = getattr(MODEL, method)

    table = compute(pa.table(ROWS), per_event=True)

    assert table.select(["key", "time"]).to_pydict() == {"key": ROWS["user"], "time": ROWS["ts"]}
    assert table[column].equals(compute(LISTS, per_event=True)[column].take(EVENT_INDICES))


def test_results_for_read_sequences_follow_their_values():
    data = me.read(pa.table(ROWS), key="user", time="ts", events="page")

    assert_allclose(MODEL.smooth(data), MODEL.smooth(LISTS))


def test_log_frame_results_follow_its_rows():
    times = np.arange(3).astype("datetime64[s]")
    table = pa.table({"time": times, "job": ["z", "a", "z"], "message": ["start", "start", "stop"]})
    model = me.fit_chain(me.read(table, key="job", message="message"))

    assert model.impute(table, per_event=True)["key"].to_pylist() == ["z", "a", "z"]
