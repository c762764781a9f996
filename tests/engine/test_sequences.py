import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.sums import total


@pytest.mark.parametrize("lists", [[["b", None, "a"], [], ["a"]], [[7, -1], [2**62]], [[None]], []])
def test_lists_survive_a_round_trip(lists):
    assert pickle.loads(pickle.dumps(me.Sequences.from_lists(lists))).to_lists() == lists


def test_arrays_strings_and_floats_with_nan_are_accepted():
    assert me.Sequences.from_lists(np.int32([[1, 2], [3, 4]])).to_lists() == [[1, 2], [3, 4]]
    assert me.Sequences.from_lists(["ab"]).to_lists() == [["a", "b"]]
    assert me.Sequences.from_lists([[1.0, float("nan")]]).to_lists() == [[1, None]]


def test_a_dictionary_with_repeats_and_nulls_is_read_by_value():
    events = pa.DictionaryArray.from_arrays([0, 1, 2, 3, None], ["a", None, "a", "b"])
    data = me.Sequences.from_arrow(pa.ListArray.from_arrays([0, 1, 5], events)[1:])
    assert data.to_lists() == [[None, "a", "b", None]]


def test_integer_symbols_match_the_same_symbols_as_text():
    chain = me.fit_chain([[1, 2, 10, 1]])
    assert chain.symbols == (1, 2, 10)
    assert chain.score([["1", "10"]]) == chain.score([[1, 10]])


def test_folding_adds_the_weights_of_equal_sequences():
    folded = me.Sequences.from_lists(["ab", "a", "ab", "", "b"], weights=[1, 2, 3, 4, 0]).folded()
    assert (folded.to_lists(), folded.weights.tolist()) == ([["a", "b"], ["a"], []], [4, 2, 4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, "a"]],), "one type"),
        (([[float("inf")]],), "holds inf"),
        (({"user": [1]},), "not a dict"),
        (([1, 2],), "list of sequences"),
        (([[1]], ["x", "y"]), "2 keys for 1 sequences"),
        (([[1]], None, [-1]), "weights must be"),
        (([[1]], None, [float("nan")]), "weights must be"),
    ],
)
def test_bad_lists_are_refused(arguments, message):
    with pytest.raises(me.InputError, match=message):
        me.Sequences.from_lists(*arguments)


@pytest.mark.parametrize(
    "change",
    [
        {"values": np.int32([0, 3])},
        {"values": np.int32([0, -1])},
        {"values": np.array([0, 2**40])},
        {"offsets": np.array([0, 3, 2])},
        {"offsets": np.array([0, 1, 9])},
        {"weights": np.ones(1)},
    ],
)
def test_arrays_that_would_mislead_a_kernel_are_refused(change):
    with pytest.raises(me.InputError):
        replace(me.Sequences.from_lists([["a"], ["b"]]), **change)


def test_sums_are_added_in_order():
    assert total(tuple(each) for each in "abcdefghijk") == tuple("abcdefghijk")
