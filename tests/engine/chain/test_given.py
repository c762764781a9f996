import math

import numpy as np
import pytest
from scipy.sparse import csr_array

import markov_engine as me

MATRIX = [[0.9, 0.1], [0.4, 0.6]]


@pytest.mark.parametrize("form", [list, np.array, csr_array])
def test_a_given_matrix_is_used_as_given_and_in_its_order(form):
    chain = me.MarkovChain.from_matrix(form(MATRIX), [0.2, 0.8], ["z", "a"])
    assert chain.symbols == ("z", "a")
    assert chain.transitions.tolist() == MATRIX
    scores = chain.score([["a", "z", "z"], ["z", None, "a"]])
    np.testing.assert_allclose(np.exp(scores), [0.8 * 0.4 * 0.9, 0.2 * (0.9 * 0.1 + 0.1 * 0.6)])


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.5, 0.4], "row 1 sums to 0.9"),
        ([math.nan, 1], "row 1 holds NaN"),
        ([-0.5, 1.5], "row 1 holds -0.5"),
    ],
)
def test_a_bad_row_is_named(form, row, message):
    with pytest.raises(me.InputError, match=message):
        me.MarkovChain.from_matrix(form([[1, 0], row]))


def test_a_state_that_falls_far_behind_during_nulls_is_not_lost():
    chain = me.MarkovChain.from_matrix([[0.5, 0.5], [0, 1]], start=[1, 0])
    assert chain.score([[0, *[None] * 1999, 0]])[0] == pytest.approx(2000 * math.log(0.5))


def test_a_model_is_immutable():
    chain = me.MarkovChain.from_matrix(MATRIX)
    with pytest.raises(ValueError, match="read-only"):
        chain.transitions[0, 0] = 0
    with pytest.raises(AttributeError):
        chain.order = 2
