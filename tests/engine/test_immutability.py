"""Modifying a caller's array after it was validated changes no result."""

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me

SYMBOLS = pa.array(["H", "T"])


def make_readonly_view(array):
    view = array.view()
    view.setflags(write=False)
    return view


@pytest.mark.parametrize(
    "wrap", [np.asarray, make_readonly_view, lambda array: pa.array(array).to_numpy()]
)
def test_sequences_ignore_later_changes_to_their_arguments(wrap):
    values = np.array([0, 1, 0, 1], np.int32)
    offsets = np.array([0, 2, 4])
    weights = np.ones(2)
    data = me.Sequences(wrap(values), wrap(offsets), SYMBOLS, pa.array([0, 1]), wrap(weights))

    values[-1] = offsets[1] = 2**30
    weights[0] = -1

    assert data.values.tolist() == [0, 1, 0, 1]
    assert data.offsets.tolist() == [0, 2, 4]
    assert data.weights.tolist() == [1, 1]


def test_sequences_ignore_later_changes_to_dictionary_indices():
    codes = np.array([0, 1], np.int32)
    events = pa.DictionaryArray.from_arrays(codes, SYMBOLS)
    data = me.Sequences.from_arrow(pa.ListArray.from_arrays([0, 2], events))

    codes[0] = 2**30

    assert data.values.tolist() == [0, 1]


def test_sequences_values_cannot_be_made_writable():
    data = me.Sequences.from_lists([[0.5, 1.5]])

    with pytest.raises(ValueError, match="WRITEABLE"):
        data.values.setflags(write=True)


def test_slice_shares_its_parents_values():
    data = me.Sequences.from_lists([["a"], ["b", "c"]])

    assert np.shares_memory(data.slice(1, 2).values, data.values)


def test_emission_ignores_later_changes_to_its_symbols():
    symbols = np.array([1, 2])
    emission = me.Categorical([[0.5, 0.5]], symbols)

    symbols[0] = 2

    assert emission.symbols == (1, 2)
