from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from markov_engine.chain import windows
from markov_engine.hmm import long
from tests.samples import assert_same_counts, random_hmm, random_lists, sticky_hmm, with_gaps


def results(model, data):
    counts, decoded = (
        model.expected_counts(data),
        [model.decode(data, each) for each in ("viterbi", "posterior")],
    )
    possible, ahead = np.repeat(model.score(data) > -np.inf, data.lengths), model.predict(data, 2)
    return [
        *(
            model.score(data),
            counts.start,
            counts.transitions,
            counts.emission,
            counts.log_likelihood,
        ),
        *(each["log_probability"] for each in decoded),
        decoded[1]["states"].combine_chunks().flatten().filter(possible),
        ahead["mean" if model.dimensions else "next_probabilities"].to_pylist(),
        list(me.evaluate(model, data).to_pylist()[0].values()),
    ]


def assert_segments_change_nothing(model, data, monkeypatch):
    expected = results(model, data)
    monkeypatch.setattr(long, "SEGMENT_CELLS", 28)
    for found, wanted in zip(results(model, data), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "family", ["categorical", "gaussian", "gaussian-mixture", "poisson", "sparse"]
)
def test_segments_give_what_a_whole_trellis_does(family, monkeypatch):
    random = np.random.default_rng(0)
    model = (
        random_hmm(random, 4, 3, zeros=True) if family == "sparse" else sticky_hmm(family, random)
    )
    data = with_gaps(model.sample(5, 150).heads(np.array([9, 150, 0, 64, 5])), random, 0.1)
    assert_segments_change_nothing(
        model, replace(data, weights=random.random(5), details=None), monkeypatch
    )


def test_a_state_far_behind_at_a_boundary_and_an_impossible_sequence_stay_exact(monkeypatch):
    emission = me.Categorical([[1, 0, 0], [1e-9, 1 - 1e-9, 0]])
    data = me.Sequences.from_lists([[0] * 90 + [1], [0] * 70 + [2] + [0] * 20])
    assert_segments_change_nothing(me.HMM([0.5, 0.5], np.eye(2), emission), data, monkeypatch)


@pytest.mark.parametrize("stretch", [1, 3, 50])
def test_counting_in_stretches_and_in_shards_changes_nothing(monkeypatch, stretch):
    lists = random_lists(np.random.default_rng(0), 12, 5, 40, nulls=0.1)
    expected = me.fit_chain([*lists, []], 3)
    monkeypatch.setattr(windows, "STRETCH", stretch)
    assert_same_counts(me.fit_chain([*lists, []], 3), expected)
    first, *rest = (part for _, part in expected.counts.shards(stretch))
    assert_same_counts(me.fit_chain(sum(rest, first), 3), expected)


def test_acceleration_reaches_the_same_optimum_in_far_fewer_passes_in_any_sharding():
    emission = me.Categorical([[0.5, 0.3, 0.2], [0.2, 0.35, 0.45]])
    data = me.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission).sample(400, 100)
    plain, quick = (
        me.fit_hmm(data, 2, method=each, tolerance=1e-8, max_iterations=999)
        for each in ("baum-welch", "accelerated")
    )
    assert quick.score(data).sum() > plain.score(data).sum() - 0.01
    assert quick.training.iterations < plain.training.iterations / 3
    assert all(np.diff(run.objectives).min() >= -1e-9 for run in quick.training.restarts)
    shuffled = data.take(np.random.default_rng(0).permutation(400))
    again = me.fit_hmm(shuffled, 2, tolerance=1e-8, max_iterations=999, threads=1)
    assert_allclose(again.transitions, quick.transitions, atol=1e-9)
