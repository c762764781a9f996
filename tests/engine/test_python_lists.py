"""Frames, series and arrays are read as their values, or rejected with advice that works."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.io.read import as_sequences

FRAME = pd.DataFrame({"user": [1, 1, 2], "page": ["a", "b", "c"], "x": [0.5, 1.5, 2.5]})
MATRIX = np.array([[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]])


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_list_of_one_column_frames_gives_their_values(make_frame):
    frames = [make_frame({"page": ["a", None]}), make_frame({"page": ["c"]})]

    assert as_sequences(frames).to_lists() == [["a", None], ["c"]]


def test_series_of_lists_gives_a_sequence_for_each():
    series = FRAME.groupby("user")["page"].agg(list)

    assert as_sequences(series).to_lists() == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("data", "advice", "corrected", "expected"),
    [
        ([FRAME], r"frame\[name\]", [FRAME["page"]], [["a", "b", "c"]]),
        (FRAME["x"], r"\[values\]", [FRAME["x"]], [[0.5, 1.5, 2.5]]),
        (FRAME["page"], r"\[values\]", [FRAME["page"]], [["a", "b", "c"]]),
        (MATRIX, r"\[array\]", [MATRIX], [MATRIX.tolist()]),
        (MATRIX, r"list\(array\)", list(MATRIX), MATRIX.tolist()),
        ([{"page": "a"}], "from_pylist", pa.Table.from_pylist([{"page": "a"}]), [["a"]]),
    ],
)
def test_ambiguous_input_is_rejected_with_working_advice(data, advice, corrected, expected):
    with pytest.raises(me.InputError, match=advice):
        as_sequences(data)

    assert as_sequences(corrected).to_lists() == expected


def test_from_lists_rejects_a_float_matrix():
    with pytest.raises(me.InputError, match="ambiguous"):
        me.Sequences.from_lists(MATRIX)


def test_read_rejects_a_series_with_working_advice():
    series = pd.Series([0.5, 1.5])

    with pytest.raises(me.InputError, match="to_frame"):
        me.read(series)

    assert me.read(series.to_frame()).to_lists() == [[0.5, 1.5]]


def test_sequences_take_a_slice_but_no_index():
    data = me.Sequences.from_lists(["ab", "c", "d"])

    assert data[::-2].to_lists() == [["d"], ["a", "b"]]
    with pytest.raises(me.InputError, match="to_lists"):
        data[0]


def test_fit_hmm_rejects_a_list_of_emissions():
    with pytest.raises(me.InputError, match="no emission"):
        me.fit_hmm([MATRIX], states=2, emission=["gaussian", "poisson"])
