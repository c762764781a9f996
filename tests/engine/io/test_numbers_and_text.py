import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from tests.samples import sticky_hmm, with_gaps

ROWS = {"k": ["a", "b", "a"], "t": [2, 1, 1], "x": [1.5, 3, None], "y": [2, 4, 6]}
EXPECTED = [[[None, 6.0], [1.5, 2.0]], [[3.0, 4.0]]]


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("events", ["x,y", ["x", "y"]])
def test_frames_with_several_numeric_columns_go_in_as_they_are(make, events):
    frame = make(ROWS | {"x": [1.5, 3.0, None]})
    data = me.read(frame, key="k", time="t", events=events)
    assert data.to_lists() == EXPECTED
    model = me.fit_hmm(data, 1, "gaussian")
    assert_allclose(model.score(frame), model.score(data))


def test_numbers_are_the_same_in_csv_in_lists_and_in_files_of_different_types(tmp_path):
    (tmp_path / "a.csv").write_text("k,t,x,y\na,2, 1.5,2\nb,1,3,4e0\na,1,NA,6\n")
    assert me.read(tmp_path / "a.csv", key="k", time="t", events="x,y").to_lists() == EXPECTED
    lists = pa.table({"x": [[None, 1.5], [3.0]], "y": [[6, 2], [4]]})
    assert me.read(lists, events="x,y").to_lists() == EXPECTED
    for name, values in (("1", [1, 2]), ("2", [0.5])):
        pq.write_table(pa.table({"x": values}), tmp_path / f"{name}.parquet")
    assert me.read(tmp_path / "*.parquet").to_lists() == [[1, 2, 0.5]]


def test_a_word_among_numbers_is_named_with_its_file_and_column(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\nbroken\n")
    with pytest.raises(me.InputError, match=r'a.csv: column "x" must hold numbers.*broken'):
        me.read(tmp_path / "a.csv", numbers=True)


def test_text_is_split_into_letters_or_words(tmp_path):
    table = pa.table({"text": ["né 😀", "", None, " a  b "]})
    assert me.read(table, split="letters").to_lists() == [list("né 😀"), [], [], list(" a  b ")]
    assert me.read(table, split="words").to_lists() == [["né", "😀"], [], [], ["a", "b"]]
    (path := tmp_path / "a.txt").write_bytes("\ufeffa bé\r\n\r\nc\r\n".encode())
    assert me.read(path, split="words").to_lists() == [["a", "bé"], [], ["c"]]
    assert me.read(path, split="letters", one_sequence=True).to_lists() == [list("a bé\n\nc")]


@pytest.mark.parametrize(
    ("family", "dimensions"), [("gaussian", 1), ("gaussian", 2), ("poisson", 1)]
)
def test_a_stream_of_numbers_equals_the_batch(family, dimensions):
    random = np.random.default_rng(0)
    model = sticky_hmm(family, random, 3, dimensions)
    data = with_gaps(model.sample(6, 20), random)
    rows = data.event_table().sort_by("position")
    scorer = me.StreamScorer(model, key="key", time="position", events="event", lag=20, lateness=3)
    first = scorer.push(rows[:50])
    scorer = me.StreamScorer.restore(model, scorer.snapshot())
    outputs = [first, scorer.push(rows[50:]), scorer.close()]
    events = pa.concat_tables(each.events for each in outputs).sort_by(
        [("key", "ascending"), ("time", "ascending")]
    )
    assert_allclose(outputs[-1].sessions.sort_by("key")["log_likelihood"], model.score(data))
    assert events["state"].to_pylist() == model.decode(data, per_event=True)["state"].to_pylist()


def test_masked_values_are_missing():
    masked = np.ma.masked_greater([1.5, 999, 2], 100)
    assert me.Sequences.from_lists([masked]).to_lists() == [[1.5, None, 2]]
