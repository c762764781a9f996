from dataclasses import replace

import numpy as np
import pytest

import markov_engine as me
from markov_engine.hmm import training
from markov_engine.sums import Sums
from tests.oracles import hmmlearn_copy, hmmlearn_input
from tests.samples import assert_same_hmm, random_hmm, random_lists, sample

TRUTH = me.HMM(
    [0.6, 0.3, 0.1],
    [[0.9, 0.07, 0.03], [0.15, 0.8, 0.05], [0.2, 0.1, 0.7]],
    me.Categorical(
        [[0.6, 0.3, 0.05, 0.05, 0], [0.05, 0.1, 0.7, 0.1, 0.05], [0.1, 0, 0.1, 0.3, 0.5]]
    ),
)


@pytest.mark.parametrize("states", [2, 5])
def test_every_iteration_matches_hmmlearn(states):
    random = np.random.default_rng(states)
    initial, lists = random_hmm(random, states, 6), random_lists(random, 60, 6, 30, shortest=1)
    peer, totals = hmmlearn_copy(initial, n_iter=1), []
    for updates in range(1, 13):
        totals.append(peer.score(*hmmlearn_input(lists)))
        peer.fit(*hmmlearn_input(lists))
        model = me.fit_hmm(
            lists,
            initial=initial,
            method="baum-welch",
            max_iterations=updates,
            tolerance=0,
            pseudo_count=0,
        )
        assert_same_hmm(
            model, me.HMM(peer.startprob_, peer.transmat_, me.Categorical(peer.emissionprob_))
        )
        np.testing.assert_allclose(model.training.log_likelihoods, totals, rtol=1e-12)


def test_a_fit_recovers_the_model_where_its_start_does_not():
    lists = sample(TRUTH, np.random.default_rng(0), 1500, 60)
    model = me.fit_hmm(lists, 3)
    assert model.training.converged
    assert_same_hmm(model, TRUTH, tolerance=0.04)
    start = me.fit_hmm(lists, 3, max_iterations=0)
    assert start.score(lists).sum() < TRUTH.score(lists).sum() < model.score(lists).sum()


@pytest.mark.parametrize("pseudo_count", [0, 1e-3, 2])
@pytest.mark.parametrize("seed", range(6))
def test_the_objective_never_falls(seed, pseudo_count):
    random = np.random.default_rng(seed)
    data = me.Sequences.from_lists(
        random_lists(random, 12, 4, 20, nulls=0.1), weights=random.random(12) * 3
    )
    model = me.fit_hmm(
        data, 1 + seed % 4, seed=seed, pseudo_count=pseudo_count, tolerance=0, max_iterations=60
    )
    for run in model.training.restarts:
        assert "fell" not in run.reason
        assert np.diff(run.objectives).min() > -1e-9


@pytest.mark.parametrize("pseudo_count", [0, 1e-3])
@pytest.mark.parametrize("lists", [[[5, 5, 5, 4]], [[1]], [[1], [2], []]])
def test_more_states_than_the_data_can_use_give_proper_rows(lists, pseudo_count):
    model = me.fit_hmm(lists, 6, pseudo_count=pseudo_count)
    for rows in (model.start, model.transitions, model.emission.probabilities):
        np.testing.assert_allclose(rows.sum(axis=-1), 1)
    assert np.isfinite(model.score(lists)).all()


def test_the_iteration_limit_is_reported():
    history = me.fit_hmm(
        sample(TRUTH, np.random.default_rng(0), 20, 30), 3, max_iterations=3
    ).training
    assert (history.converged, history.iterations) == (False, 3)
    assert "limit of 3 iterations" in history.reason


def test_a_fall_in_the_objective_stops_the_run_and_keeps_the_model_before_it():
    data = me.Sequences.from_lists([[0, 1, 2, 3]])
    options = training.HMMOptions(initial=TRUTH)
    state = training.begin(options, options.survey(data))
    state = training.step(state, training.expect(state.models, data))
    worse = replace(state.models[0].expected_counts(data), log_likelihood=-1e3)
    model = training.finish(training.step(state, Sums((worse,))))
    assert not model.training.converged
    assert "objective fell" in model.training.reason
    assert_same_hmm(model, TRUTH, tolerance=0)


def test_the_best_restart_is_kept_and_hopeless_ones_are_dropped():
    random = np.random.default_rng(1)
    emission = me.Categorical(random.dirichlet(np.full(30, 0.1), 10))
    truth = me.HMM(np.full(10, 0.1), random.dirichlet(np.full(10, 0.3), 10), emission)
    history = me.fit_hmm(
        sample(truth, random, 300, 50), 7, restarts=8, method="baum-welch"
    ).training
    assert history.objectives[-1] == max(run.objectives[-1] for run in history.restarts)
    assert any("dropped" in run.reason for run in history.restarts)


def test_order_weights_and_threads_do_not_change_the_model():
    random = np.random.default_rng(2)
    lists = sample(TRUTH, random, 500, 40)
    expected = me.fit_hmm(lists + lists[:100], 3, threads=1)
    order = random.permutation(500)
    data = me.Sequences.from_lists([lists[at] for at in order], weights=1 + (order < 100))
    assert_same_hmm(me.fit_hmm(data, 3, threads=2), expected)


def test_states_come_from_the_most_to_the_least_visited():
    lists = sample(TRUTH, np.random.default_rng(3), 200, 40)
    for seed in range(3):
        assert (
            np.diff(me.fit_hmm(lists, 3, seed=seed, restarts=1).smooth(lists).sum(axis=0)) < 0
        ).all()


def test_the_pseudo_count_never_fills_a_zero_of_the_initial_model():
    lists = sample(TRUTH, np.random.default_rng(4), 20, 20)
    initial = me.HMM([1, 0, 0], [[0.8, 0.2, 0], [0, 0.8, 0.2], [0, 0, 1]], TRUTH.emission)
    model = me.fit_hmm([[0, *each] for each in lists], initial=initial, pseudo_count=1)
    np.testing.assert_array_equal(model.transitions > 0, initial.transitions > 0)
    np.testing.assert_array_equal(
        model.emission.probabilities > 0, TRUTH.emission.probabilities > 0
    )
    assert model.start.tolist() == [1, 0, 0]


def test_an_initial_model_learns_symbols_that_are_new_to_it():
    first = me.fit_hmm([list("abab")], 2)
    model = me.fit_hmm([list("acacac")], initial=first)
    assert model.symbols == ("a", "b", "c")
    assert model.score([list("acac")])[0] > -0.1


def test_an_initial_model_that_rules_out_the_data_is_refused():
    with pytest.raises(me.InputError, match="probability 0"):
        me.fit_hmm([[0, 1]], initial=me.HMM([1, 0], np.eye(2), me.Categorical(np.eye(2))))


def test_progress_is_told_of_every_pass():
    seen = []
    model = me.fit_hmm([list("abcabcabb")], 2, restarts=1, progress=seen.append)
    assert tuple(each.log_likelihood for each in seen) == model.training.log_likelihoods


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "number of hidden states"),
        ({"states": 0}, "states must be"),
        ({"states": 10**6}, "states must be"),
        ({"states": 2, "method": "baumwelch"}, 'did you mean "baum-welch"'),
        ({"states": 2, "emission": "zebra"}, "no emission"),
        ({"states": 2, "pseudo_count": -1}, "pseudo_count"),
        ({"states": 2, "initial": TRUTH}, "initial model has 3"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(me.InputError, match=message):
        me.fit_hmm([[0, 1]], **options)
