import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markov_engine as me
from tests.samples import sticky_hmm

STAGES = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]


@pytest.mark.parametrize("method", ["baum-welch", "lbfgs"])
@pytest.mark.parametrize(
    "emission",
    [me.Gaussian([5, 0, 9], [1, 1, 1]), me.Categorical(0.7 * np.eye(3)[[1, 2, 0]] + 0.1)],
)
def test_left_to_right_stages_are_found_in_their_order(emission, method):
    data = me.HMM([1, 0, 0], STAGES, emission).sample(200, 40)
    model = me.fit_hmm(data, 3, emission.name, structure="left-to-right", method=method)
    assert_array_equal(model.transitions > 0, np.array(STAGES) > 0)
    assert_array_equal(model.start, [1, 0, 0])
    assert_allclose(model.transitions, STAGES, atol=0.03)


def test_a_mask_keeps_its_zeros_and_gives_the_number_of_states():
    data, mask = sticky_hmm("poisson", np.random.default_rng(0)).sample(5, 50), 1 - np.eye(3)
    assert_array_equal(me.fit_hmm(data, emission="poisson", structure=mask).transitions > 0, mask)
    with pytest.raises(me.InputError, match="row 1 allows no transition"):
        me.fit_hmm(data, structure="11,00")


@pytest.mark.parametrize(
    ("fixed", "method"),
    [(name, "baum-welch") for name in ("start", "transitions", "means", "covariances", "weights")]
    + [("transitions", "lbfgs"), ("start", "lbfgs")],
)
def test_what_is_fixed_stays_and_the_rest_moves(fixed, method):
    random = np.random.default_rng(1)
    start, truth = (sticky_hmm("gaussian-mixture", random) for _ in range(2))
    model = me.fit_hmm(truth.sample(9, 99), initial=start, fixed=[fixed], method=method)
    before, after = start.to_fields(), model.to_fields()
    names = ("start", "transitions", "means", "covariances", "weights")
    assert [name for name in names if np.array_equal(before[name], after[name])] == [fixed]
    assert np.diff(model.training.objectives).min() > -1e-8


def test_known_states_are_counted_and_decoded_by_name(tmp_path):
    words, tags = [["a", "x", "x"], ["a", "a", "y"]], [["D", "N", "N"], ["D", "D", "N"]]
    me.fit_hmm(me.Sequences.from_lists(words, labels=tags), pseudo_count=0).save(tmp_path / "m")
    model = me.load(tmp_path / "m")
    assert_allclose(model.transitions, [[1 / 3, 2 / 3], [0, 1]])
    assert_allclose(model.emission.probabilities, [[1, 0, 0], [0, 2 / 3, 1 / 3]])
    assert model.decode([["a", "y"]])["states"].to_pylist() == [["D", "N"]]
    rows = model.decode([["a", "y"]], per_event=True).to_pylist()
    assert rows[1] == {"key": 0, "position": 1, "event": "y", "state": "N"}


def test_an_unseen_symbol_goes_to_the_state_whose_rare_ones_look_like_it():
    words = [["walking"], ["talking"], ["Paris"], ["Lyon"], ["17"], ["230"], *[["the"]] * 50]
    tags = [[tag] for tag in ["verb", "verb", "name", "name", "number", "number", *["the"] * 50]]
    model = me.fit_hmm(me.Sequences.from_lists(words, labels=tags))
    decoded = model.decode([["singing"], ["Nice"], ["99"]])["states"].to_pylist()
    assert decoded == [["verb"], ["name"], ["number"]]


def test_known_states_of_numbers_get_their_own_moments():
    data = sticky_hmm("diagonal", np.random.default_rng(2)).sample(5, 100)
    model, states = (
        me.fit_hmm(data, emission="gaussian", pseudo_count=0),
        data.detail("label").to_numpy(),
    )
    for state in range(3):
        own = data.values[states == state]
        assert_allclose(model.emission.means[state], own.mean(axis=0))
        assert_allclose(model.emission.covariances[state], np.cov(own.T, bias=True))
