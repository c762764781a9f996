from collections import Counter
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markov_engine as me
from tests.samples import random_hmm, random_lists, sticky_hmm

SYMBOLS = range(3)
KINDS = [
    "hmm",
    "sparse hmm",
    "0",
    "1",
    "2",
    "3",
    "2 end",
    "2 kneser-ney",
    "2 add-one end",
    "1 none",
]


def model_of(kind, random):
    if "hmm" in kind:
        return random_hmm(random, 3, 3, zeros="sparse" in kind)
    order, *rest = kind.split()
    smoothing = next((each for each in rest if each != "end"), "witten-bell")
    lists = [[0, 1, 2], *random_lists(random, 8, 3, 7)]
    return me.fit_chain(lists, int(order), smoothing, "end" in rest)


def chances(model, lists, ended=True):
    return np.exp(model.known_scores(me.Sequences.from_lists(lists), ended))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_imputation_agrees_with_enumeration(kind, seed):
    random = np.random.default_rng(seed)
    model, lists = model_of(kind, random), random_lists(random, 25, 3, 7, nulls=0.45)
    for events, row in zip(lists, model.impute(lists).to_pylist(), strict=True):
        fillings = list(
            map(list, product(*(SYMBOLS if each is None else [each] for each in events)))
        )
        joint = np.exp(model.score(fillings))
        assert row["positions"] == [at for at, each in enumerate(events) if each is None]
        if joint.any():
            assert row["exact"]
            assert joint[fillings.index(row["events"])] == pytest.approx(joint.max())
            same = [[each[at] == row["events"][at] for each in fillings] for at in row["positions"]]
            assert_allclose(
                row["probabilities"], [joint[each].sum() / joint.sum() for each in same]
            )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("steps", [1, 3])
def test_forecasts_and_continuations_agree_with_enumeration(kind, steps):
    random = np.random.default_rng(steps)
    model, futures = model_of(kind, random), list(map(list, product(SYMBOLS, repeat=steps)))
    lists = [
        each for each in random_lists(random, 20, 3, 4, nulls=0.1) if chances(model, [each], False)
    ]
    rows = zip(
        model.predict(lists, steps).to_pylist(),
        model.continuation(lists, steps).to_pylist(),
        strict=True,
    )
    for events, (forecast, best) in zip(lists, rows, strict=True):
        joint = chances(model, [events + each for each in futures], False) / chances(
            model, [events], False
        )
        expected = joint.reshape(-1, 3).sum(axis=0)
        assert_allclose(forecast["next_probabilities"], np.sort(expected)[::-1], atol=1e-12)
        assert_allclose(
            expected[forecast["next_events"]], forecast["next_probabilities"], atol=1e-12
        )
        assert forecast.get("end_probability", 0) == pytest.approx(1 - expected.sum())
        assert np.exp(best["log_probability"]) == pytest.approx(
            joint[futures.index(best["events"])]
        )
        if None not in events:
            assert np.exp(best["log_probability"]) == pytest.approx(joint.max())


def test_a_novel_symbol_beside_a_gap_is_kept():
    chain = me.fit_chain([list("abcabcabc")])
    assert chain.impute([["new", "a", None, "c"]])["events"].to_pylist() == [["new", "a", "b", "c"]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("prefix", [[], [0, None]])
def test_samples_come_with_the_models_probabilities(kind, prefix):
    model, count = model_of(kind, np.random.default_rng(5)), 40_000
    drawn = model.sample(count, 3, seed=1, prefix=prefix).to_lists()
    assert drawn == model.sample(count, 3, seed=1, prefix=prefix).to_lists()
    assert drawn != model.sample(count, 3, seed=2, prefix=prefix).to_lists()
    for events, seen in Counter(map(tuple, drawn)).items():
        chance = chances(model, [prefix + list(events)], len(events) < 3) / chances(
            model, [prefix], False
        )
        assert abs(seen - count * chance) < 5 * np.sqrt(count * chance) + 1


@pytest.mark.parametrize("family", ["gaussian", "gaussian-mixture", "poisson"])
def test_the_mean_and_interval_of_numbers_agree_with_draws(family):
    model = sticky_hmm(family, np.random.default_rng(0))
    prefix = model.sample(1, 5).values
    row = model.predict([prefix], steps=2, level=0.8).to_pylist()[0]
    drawn = model.sample(200_000, 2, prefix=prefix).values[1::2]
    assert_allclose(row["mean"], drawn.mean(axis=0), atol=0.15)
    for name, share in (("lower", 0.1), ("upper", 0.9)):
        assert ((drawn < row[name]).mean(axis=0) < share + 0.005).all()
        assert ((drawn <= row[name]).mean(axis=0) > share - 0.005).all()


def test_a_missing_number_is_filled_from_the_others():
    emission = me.Gaussian([[0, 0], [50, 50]], [[[1, 0.8], [0.8, 1]]] * 2)
    model = me.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission)
    row = model.impute([[[1.0, None], [50.0, 50.0], None, [50.0, 50.0]]]).to_pylist()[0]
    assert_allclose(row["events"], [[1, 0.8], [50, 50], [50, 50], [50, 50]])
    assert_allclose(row["probabilities"], [1, 0.81 / 0.82])


def test_a_mixtures_gap_gets_its_highest_peak():
    model = me.HMM([1], [[1]], me.GaussianMixture([[0.6, 0.4]], [[0, 1.5]], [[1, 0.8]]))
    grid = np.linspace(-1, 2, 30001)
    density = 0.6 * stats.norm.pdf(grid) + 0.4 * stats.norm.pdf(grid, 1.5, 0.8**0.5)
    filled = model.impute([[None]])["events"].to_pylist()
    assert filled[0][0] == pytest.approx(grid[density.argmax()], abs=0.01)


def test_evaluation_counts_what_it_says():
    chain = me.MarkovChain.from_matrix([[0.2, 0.8], [0.6, 0.4]], symbols="ab")
    data = me.Sequences.from_lists(["abb", "aa"], weights=[2, 1])
    row = me.evaluate(chain, data, top=2).to_pylist()[0]
    total = 2 * np.log(0.5 * 0.8 * 0.4) + np.log(0.5 * 0.2)
    assert row["perplexity"] == pytest.approx(np.exp(-total / 8))
    assert (row["next_event_top_1"], row["next_event_top_2"]) == (pytest.approx(2 / 5), 1)
    twin = me.HMM(chain.start, chain.transitions, me.Categorical(np.eye(2), "ab"))
    assert me.evaluate(twin, data, top=2).to_pylist()[0] == pytest.approx(row)


def test_a_filling_may_win_from_a_state_whose_bound_is_far_behind():
    # The first two states could match any symbols, if only they were known; the third does better.
    moves = [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]
    model = me.HMM(
        [0.25, 0.25, 0.5], moves, me.Categorical([[1, 0, 0], [0, 1, 0], [0.2, 0.2, 0.6]])
    )
    (row,) = model.continuation([[0]], 1500).to_pylist()
    assert row["events"] == [2] * 1500
    assert row["log_probability"] == pytest.approx(np.log(0.1 / 0.35) + 1500 * np.log(0.6))


@pytest.mark.parametrize(("rare", "count"), [(0.1, 400), (1e-200, 2)])
def test_a_state_that_cannot_be_reached_does_not_spoil_a_filling(rare, count):
    model = me.HMM([0, 1], np.eye(2), me.Categorical([[0, 1], [1 - rare, rare]]))
    (row,) = model.impute([[1] * count + [None]]).to_pylist()
    assert (row["events"][-1], row["exact"]) == (0, True)
    assert row["probabilities"] == pytest.approx([1 - rare])
