import math

import numpy as np
import pytest

import markov_engine as me
from markov_engine.hmm import inference, logspace
from markov_engine.hmm.evidence import Dynamics, Evidence, Likelihoods
from tests.oracles import hmmlearn_copy, hmmlearn_input
from tests.samples import random_hmm, sample

# Two states that never meet. After 500 zeros the second is 1e-477 behind.
APART = me.HMM([0.5, 0.5], np.eye(2), me.Categorical([[0.9, 0.1], [0.1, 0.9]]))
COMEBACK = [0] * 500 + [1] * 1500


def test_a_state_that_falls_far_behind_and_then_wins_is_scored_exactly():
    expected = math.log(0.5) + 500 * math.log(0.1) + 1500 * math.log(0.9)
    np.testing.assert_allclose(APART.score([[0], COMEBACK]), [math.log(0.5), expected], rtol=1e-13)


def test_such_a_state_is_filtered_smoothed_and_counted_exactly():
    data = me.Sequences.from_lists([[0], COMEBACK], weights=[1, 3])
    np.testing.assert_allclose(
        APART.filter(data)[[1000, 1001, -1]], [[0.5, 0.5], [0.1, 0.9], [0, 1]], atol=1e-9
    )
    np.testing.assert_allclose(APART.smooth(data)[:2], [[0.9, 0.1], [0, 1]], atol=1e-9)
    counts = APART.expected_counts(data)
    np.testing.assert_allclose(counts.start, [0.9, 3.1])
    np.testing.assert_allclose(counts.transitions, [[0, 0], [0, 3 * 1999]], atol=1e-9)
    np.testing.assert_allclose(counts.emission, [[0.9, 0], [1500.1, 4500]], atol=1e-9)


def test_a_filtered_estimate_does_not_change_when_its_state_later_dies():
    model = me.HMM([0.5, 0.5], np.eye(2), me.Categorical([[0.81, 0.09, 0.1], [0.1, 0.9, 0]]))
    before = model.filter([COMEBACK])
    assert before[-1, 1] == pytest.approx(1)
    np.testing.assert_allclose(model.filter([[*COMEBACK, 2]])[:-1], before, atol=1e-12)


def test_an_impossible_sequence_gives_no_nan_and_leaves_its_neighbours_alone():
    model = me.HMM([1, 0], [[0.5, 0.5], [0, 1]], me.Categorical(np.eye(2)))
    lists = [[0, 1], [0, 1, 0] * 5, [0, 0]]
    assert model.score(lists).tolist() == [math.log(0.5), -math.inf, math.log(0.5)]
    assert model.smooth(lists).tolist() == [[1, 0], [0, 1], *[[0, 0]] * 15, [1, 0], [1, 0]]
    assert model.filter(lists)[2:5].tolist() == [[1, 0], [0, 1], [0, 0]]
    assert model.expected_counts(lists).transitions.tolist() == [[1, 1], [0, 0]]
    for method in ("viterbi", "posterior"):
        row = model.decode(lists, method, conditional=True).to_pylist()[1]
        assert row["log_probability"] == row["log_conditional_probability"] == -math.inf


def test_the_only_possible_state_may_have_a_tiny_density():
    evidence = Evidence(
        Likelihoods(logs=np.array([[-1000.0, 0], [5, 7]])), np.int32([0, 1]), np.array([0, 1, 2])
    )
    dynamics = Dynamics(np.array([1.0, 0]), np.full((2, 2), 0.5))
    np.testing.assert_allclose(
        inference.log_likelihoods(dynamics, evidence), [-1000, 5], rtol=1e-15
    )
    np.testing.assert_allclose(
        inference.posteriors(dynamics, evidence, np.ones(2)).log_likelihoods, [-1000, 5]
    )
    assert inference.viterbi_paths(dynamics, evidence).log_probabilities.tolist() == [-1000, 5]


@pytest.mark.parametrize("seed", range(30))
def test_models_with_extreme_probabilities_match_hmmlearn_in_logs(seed):
    random = np.random.default_rng(seed)

    def rows(count, width):
        values = 10.0 ** -random.choice([0, 1, 5, 30, 90, 140, 250], (count, width))
        values[range(count), random.integers(width, size=count)] = 1
        return values / values.sum(axis=1, keepdims=True)

    model = me.HMM(rows(1, 3)[0], rows(3, 3), me.Categorical(rows(3, 4)))
    lists = [random.integers(4, size=length).tolist() for length in random.integers(1, 25, 40)]
    peer = hmmlearn_copy(model)
    np.testing.assert_allclose(
        model.score(lists), [peer.score(np.c_[each]) for each in lists], rtol=1e-12, atol=1e-12
    )
    np.testing.assert_allclose(
        model.smooth(lists), peer.predict_proba(*hmmlearn_input(lists)), atol=1e-9
    )
    last = np.cumsum([len(each) for each in lists]) - 1
    np.testing.assert_allclose(model.filter(lists)[last], model.smooth(lists)[last], atol=1e-9)


def test_long_left_to_right_sequences_need_no_logs(monkeypatch):
    random = np.random.default_rng(0)
    transitions = np.eye(4) * 0.9 + np.eye(4, k=1) * 0.1
    transitions[-1, -1] = 1
    model = me.HMM([1, 0, 0, 0], transitions, random_hmm(random, 4, 6).emission)
    lists = sample(model, random, 3, 5000)
    monkeypatch.delattr(logspace, "forward_in_logs")
    expected = hmmlearn_copy(model).score(*hmmlearn_input(lists))
    assert model.expected_counts(lists).log_likelihood == pytest.approx(expected, rel=1e-12)
    assert model.score(lists).sum() == pytest.approx(expected, rel=1e-12)


def test_a_state_that_cannot_be_reached_may_explain_the_events_far_better():
    model, events = me.HMM([1, 0], np.eye(2), APART.emission), [[1] * 1000]
    assert model.smooth(events).round(9).tolist() == [[1, 0]] * 1000
    counts = model.expected_counts(events)
    np.testing.assert_allclose(counts.start, [1, 0])
    np.testing.assert_allclose(counts.transitions, [[999, 0], [0, 0]])


@pytest.mark.parametrize("rare", [1e-3, 1e-20, 1e-45, 1e-120])
@pytest.mark.parametrize("lead", range(9))
def test_a_state_is_not_lost_between_two_rescalings(rare, lead):
    emission = me.Categorical([[0.5, rare, 0.5 - rare], [rare, 0.5, 0.5 - rare]])
    model, behind = me.HMM([0.5, 0.5], np.eye(2), emission), round(400 / -math.log10(rare))
    events = [[2] * lead + [0] * behind + [1] * 2 * behind]
    expected = (1 + lead + 2 * behind) * math.log(0.5) + behind * math.log(rare)
    expected += lead * math.log1p(-2 * rare)
    assert model.score(events)[0] == pytest.approx(expected, rel=1e-12)
    assert model.expected_counts(events).start == pytest.approx([0, 1])
    assert model.filter(events)[-1] == pytest.approx([0, 1])
