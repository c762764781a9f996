"""Default fits of real-valued events reach good optima."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from markov_engine.learn.segments import split_into_segments
from tests.samples import sticky_hmm, with_gaps


def test_speed_data_reaches_best_hmmlearn_optimum(shared_data):
    data = me.read(shared_data / "models/speed.csv", events="rt", one_sequence=True, numbers=True)

    assert me.fit_hmm(data, 3, "gaussian").score(data)[0] == pytest.approx(-58.39, abs=0.01)


# Clustering by value merges the states that emit alike, and splits the wide ones.
STICKY = 0.02 + 0.92 * np.eye(4)
CYCLE = np.roll(STICKY, 1, axis=1)
EMISSIONS = {
    "gaussian": me.Gaussian([0, 2, 4, 30], [1, 1, 1, 100]),
    "poisson": me.Poisson([100, 125, 1, 1000]),
    "gaussian-mixture": me.GaussianMixture(
        [[0.5, 0.5]] * 4, [[-1, 1], [6, 12], [-1, 1], [-12, -6]], [[0.2, 0.2], [1, 1]] * 2
    ),
}


@pytest.mark.parametrize("family", EMISSIONS)
def test_fit_is_at_least_as_likely_as_the_generating_model(family):
    truth = me.HMM(
        [1, 0, 0, 0], CYCLE if family == "gaussian-mixture" else STICKY, EMISSIONS[family]
    )
    data = truth.sample(1, 600)

    assert me.fit_hmm(data, 4, family).score(data)[0] > truth.score(data)[0]


def test_search_does_not_depend_on_order_batches_or_weights():
    rng = np.random.default_rng(0)
    sampled = sticky_hmm("gaussian", rng).sample(4, 9000).heads(np.array([9000, 300, 5000, 4000]))
    data = with_gaps(sampled, rng, 0.01)
    options = {"states": 4, "emission": "gaussian", "restarts": 1, "max_iterations": 2}
    expected = me.fit_hmm(data.take(np.array([0, 1, 2, 3, 1])), threads=1, **options)

    weighted = replace(data, weights=np.array([1.0, 2, 1, 1])).take(np.array([2, 1, 3, 0]))
    model = me.fit_hmm(weighted, threads=2, **options)

    assert_allclose(model.emission.means, expected.emission.means, atol=1e-8)
    assert_allclose(model.transitions, expected.transitions, atol=1e-8)


def test_search_sees_regimes_late_in_a_long_series():
    rng = np.random.default_rng(1)
    series = rng.normal(np.repeat([0.0, 10, 20], [10_000, 5000, 5000]))

    model = me.fit_hmm([series], 3, "gaussian", restarts=1, max_iterations=1)

    assert_allclose(model.emission.means.ravel(), [0, 10, 20], atol=0.1)


def test_search_does_not_collapse_a_state_onto_rounded_values():
    rng = np.random.default_rng(2)
    series = rng.normal(np.repeat([0.0, 3, 0, 3], 100)).round()

    model = me.fit_hmm([series], 2, "gaussian")

    assert_allclose(model.emission.variances.ravel(), 1 + 1 / 12, atol=0.3)


def test_split_into_segments_keeps_events_and_weights():
    data = me.Sequences.from_lists(["abcdefg", "", "hi"], weights=[2, 3, 4])

    segments = split_into_segments(data, 3)

    assert ["".join(events) for events in segments.to_lists()] == ["ab", "cd", "efg", "hi"]
    assert segments.weights.tolist() == [2, 2, 2, 4]
