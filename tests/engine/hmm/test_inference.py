import math

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.hmm import blocks, inference
from tests.oracles import hmmlearn_copy, hmmlearn_input, path_probabilities, state_posteriors
from tests.samples import random_hmm, random_lists, sample


@pytest.fixture(params=range(8))
def tiny(request):
    """A tiny model, every other one with zeros, and sequences that it allows."""
    random = np.random.default_rng(request.param)
    model = random_hmm(random, int(random.integers(1, 4)), 3, zeros=request.param % 2)
    lists = random_lists(random, 25, 3, 6, nulls=0.2)
    return model, [each for each in lists if sum(path_probabilities(model, each).values())]


def test_scores_match_enumeration(tiny):
    model, lists = tiny
    expected = [sum(path_probabilities(model, each).values()) for each in lists]
    np.testing.assert_allclose(np.exp(model.score(lists)), expected, rtol=1e-12)


def test_filter_and_smooth_match_enumeration(tiny):
    model, lists = tiny
    smoothed = np.vstack([state_posteriors(model, each) for each in lists])
    filtered = [
        state_posteriors(model, each[: t + 1])[-1] for each in lists for t in range(len(each))
    ]
    np.testing.assert_allclose(model.smooth(lists), smoothed, atol=1e-13)
    np.testing.assert_allclose(model.filter(lists), filtered, atol=1e-13)


def test_forward_times_backward_is_the_joint_probability(tiny):
    model, lists = tiny
    joint = np.vstack(
        [
            state_posteriors(model, each) * sum(path_probabilities(model, each).values())
            for each in lists
        ]
    )
    alphas = np.exp(model.forward(lists))
    np.testing.assert_allclose(alphas * np.exp(model.backward(lists)), joint, atol=1e-14)
    prefixes = [
        sum(path_probabilities(model, each[: t + 1]).values())
        for each in lists
        for t in range(len(each))
    ]
    np.testing.assert_allclose(alphas.sum(axis=1), prefixes)


@pytest.mark.parametrize("method", ["viterbi", "posterior"])
def test_decoding_matches_enumeration(tiny, method):
    model, lists = tiny
    rows = model.decode(lists, method, conditional=True).to_pylist()
    for row, each in zip(rows, lists, strict=True):
        paths = path_probabilities(model, each)
        own = paths[tuple(row["states"])]
        assert math.exp(row["log_probability"]) == pytest.approx(own)
        assert math.exp(row["log_conditional_probability"]) == pytest.approx(
            own / sum(paths.values())
        )
        if method == "viterbi":
            assert own == pytest.approx(max(paths.values()))
        else:
            assert row["states"] == state_posteriors(model, each).argmax(axis=1).tolist()


def test_weighted_expected_counts_match_enumeration(tiny):
    model, lists = tiny
    weights = np.arange(len(lists)) / 2
    start, moves, emitted = (
        np.zeros_like(each)
        for each in (model.start, model.transitions, model.emission.probabilities)
    )
    for weight, each in zip(weights, lists, strict=True):
        paths = path_probabilities(model, each)
        for path, probability in paths.items():
            share = weight * probability / sum(paths.values())
            for t, state in enumerate(path):
                (moves[path[t - 1]] if t else start)[state] += share
                if each[t] is not None:
                    emitted[state, each[t]] += share
    counts = model.expected_counts(me.Sequences.from_lists(lists, weights=weights))
    np.testing.assert_allclose(counts.start, start, atol=1e-11)
    np.testing.assert_allclose(counts.transitions, moves, atol=1e-11)
    np.testing.assert_allclose(counts.emission, emitted, atol=1e-11)
    assert counts.log_likelihood == pytest.approx(weights @ model.score(lists))


@pytest.mark.parametrize("states", [2, 3, 5, 9, 13, 17, 25, 33, 64])
def test_every_row_layout_matches_hmmlearn_on_ragged_data(states):
    random = np.random.default_rng(states)
    model, lists = random_hmm(random, states, 7), random_lists(random, 150, 7, 40, shortest=1)
    lists += random_lists(random, 2, 7, 700, shortest=300)
    peer, given = hmmlearn_copy(model), hmmlearn_input(lists)
    np.testing.assert_allclose(
        model.score(lists)[-9:], [peer.score(np.c_[each]) for each in lists[-9:]], rtol=1e-12
    )
    np.testing.assert_allclose(model.smooth(lists), peer.predict_proba(*given), atol=1e-10)
    peer._check()
    np.testing.assert_allclose(
        model.expected_counts(lists).transitions, peer._do_estep(*given)[0]["trans"], rtol=1e-9
    )
    log_probability, _ = peer.decode(*given)
    decoded = model.decode(lists)
    assert decoded["log_probability"].to_numpy().sum() == pytest.approx(log_probability, rel=1e-12)
    # Paths that tie exactly may differ, so each path is scored afresh.
    path, events = np.array(decoded["states"][-1].as_py()), lists[-1]
    steps = np.append(model.transitions[path[:-1], path[1:]], model.start[path[0]])
    own = np.log(steps).sum() + np.log(model.emission.probabilities[path, events]).sum()
    assert own == pytest.approx(peer.decode(np.c_[events])[0], rel=1e-12)


@pytest.mark.parametrize(("states", "reach"), [(17, 1), (33, 0), (33, 5), (64, 13)])
def test_banded_transitions_match_hmmlearn(states, reach):
    random = np.random.default_rng(reach)
    dense, lists = random_hmm(random, states, 7), random_lists(random, 70, 7, 40, shortest=1)
    lists += random_lists(random, 1, 7, 700, shortest=600)
    band = np.triu(np.tril(dense.transitions, reach), -(reach // 2))
    model = me.HMM(dense.start, band / band.sum(axis=1, keepdims=True), dense.emission)
    peer, given = hmmlearn_copy(model), hmmlearn_input(lists)
    peer.implementation = "log"
    np.testing.assert_allclose(model.smooth(lists), peer.predict_proba(*given), atol=1e-9)
    np.testing.assert_allclose(model.filter(lists)[-1], peer.predict_proba(*given)[-1], atol=1e-9)
    np.testing.assert_allclose(
        model.expected_counts(lists).transitions, peer._do_estep(*given)[0]["trans"], atol=1e-8
    )
    paths = model.decode(lists)
    states = paths["states"].combine_chunks().flatten().to_numpy()
    again = inference.path_scores(model.dynamics, model.emission.evidence(model.own(lists)), states)
    np.testing.assert_allclose(again, paths["log_probability"], rtol=1e-12)
    assert again.sum() == pytest.approx(peer.decode(*given)[0], rel=1e-12)


def test_very_long_sequences_may_come_in_any_order():
    random = np.random.default_rng(0)
    model = random_hmm(random, 3, 4)
    lists = [random.integers(4, size=size).tolist() for size in (4096, 7, 9000, 0, 5000, 4095)]
    np.testing.assert_array_equal(model.score(lists), [model.score([each])[0] for each in lists])


@pytest.mark.parametrize("events", [[1, None, 0], [1, 99], ["1", "0"], [True], [1.0], []])
def test_short_lists_are_read_as_any_others(events):
    model = random_hmm(np.random.default_rng(0), 3, 4)
    expected = model.score_table(me.Sequences.from_arrow(pa.array([events] * 2000)))[:1]
    for data in ([events], [tuple(events)], [np.array(events)], me.Sequences.from_lists([events])):
        assert model.score_table(data) == expected


@pytest.mark.parametrize(
    "events", [[0.5, 2], [0.5, None], [np.nan, 1.0], [1, 2], [[0.5], [1.5]], []]
)
def test_short_lists_of_numbers_are_too(events):
    model = me.HMM([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], me.Gaussian([0, 1], [1, 2]))
    expected = model.score_table([events] * 2000)[:1]
    for data in ([events], [np.array(events, float)]):
        assert model.score_table(data) == expected
    for wrong, cause in (([np.inf], "within"), ([[1.0, 2.0]], "expected 1 numbers")):
        with pytest.raises(me.InputError, match=cause):
            model.score([wrong])


def test_viterbi_paths_equal_hmmlearns():
    random = np.random.default_rng(0)
    model, lists = random_hmm(random, 4, 500), random_lists(random, 70, 500, 30, shortest=1)
    states = model.decode(lists)["states"].combine_chunks().flatten()
    assert states.to_pylist() == hmmlearn_copy(model).predict(*hmmlearn_input(lists)).tolist()


def test_ties_go_to_the_lower_state():
    model = me.HMM([0.5, 0.5], [[0.5, 0.5]] * 2, me.Categorical([[1.0], [1.0]]))
    assert model.decode([[0, 0, 0]])["states"].to_pylist() == [[0, 0, 0]]


def test_lengths_from_zero_to_a_hundred_thousand_go_together():
    random = np.random.default_rng(1)
    model = random_hmm(random, 3, 4)
    lists = [[], [1], *sample(model, random, 1, 100_000), [], [0, 2]]
    scores, decoded = model.score(lists), model.decode(lists)
    assert scores[[0, 3]].tolist() == [0, 0]
    assert scores[2] == pytest.approx(
        hmmlearn_copy(model, implementation="scaling").score(np.c_[lists[2]]), rel=1e-12
    )
    assert [len(each) for each in decoded["states"]] == [0, 1, 100_000, 0, 2]
    np.testing.assert_allclose(model.smooth(lists).sum(axis=1), 1, rtol=1e-11)


def test_threads_and_block_sizes_do_not_change_results(monkeypatch):
    random = np.random.default_rng(2)
    model, data = (
        random_hmm(random, 5, 4),
        me.Sequences.from_lists(random_lists(random, 300, 4, 200)),
    )
    expected = (
        model.smooth(data, threads=1),
        model.decode(data, threads=1),
        model.filter(data, threads=1),
    )
    monkeypatch.setattr(blocks, "_TRELLIS_BYTES", 1)
    monkeypatch.setattr(blocks, "_LONG_TRELLIS_BYTES", 1)
    np.testing.assert_array_equal(model.smooth(data, threads=3), expected[0])
    assert model.decode(data, threads=3).equals(expected[1])
    np.testing.assert_array_equal(model.filter(data, threads=3), expected[2])


def test_a_novel_symbol_gets_the_floor_and_says_nothing_of_the_state():
    model = me.HMM(
        [0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], me.Categorical([[0.9, 0.1], [0.2, 0.8]], "ab")
    )
    novel, null = model.score([["a", "new", "b"], ["a", None, "b"]])
    assert novel == pytest.approx(null + math.log(0.05))
    assert model.score_table([["a", "new", None]])["novel_events"].to_pylist() == [1]


def test_no_sequences_give_empty_results():
    model = random_hmm(np.random.default_rng(0), 2, 2)
    assert model.score([]).shape == (0,)
    assert model.smooth([[]]).shape == model.filter([[]]).shape == (0, 2)
    assert model.decode([]).num_rows == model.expected_counts([]).events == 0


@pytest.mark.parametrize(
    ("start", "transitions", "message"),
    [
        ([1, 0], [[1, 0], [0.5, 0.4]], "transitions: row 1 sums to 0.9"),
        ([0.5, math.nan], np.eye(2), "start holds NaN"),
        ([1, 0, 0], np.eye(2), r"start has shape \(3,\)"),
        ([1, 0], [[1, 0], [1]], "rows of one length"),
    ],
)
def test_bad_parameters_are_named(start, transitions, message):
    with pytest.raises(me.InputError, match=message):
        me.HMM(start, transitions, me.Categorical(np.eye(2)))
