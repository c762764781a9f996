import numpy as np
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from markov_engine.learn import held_out
from tests.samples import assert_same_counts, sticky_hmm


def test_the_true_number_of_states_is_chosen_though_more_fit_better(tmp_path):
    data = sticky_hmm("gaussian", np.random.default_rng(0)).sample(60, 50)
    me.fit_hmm(data, "1..5", "gaussian", restarts=1).save(tmp_path / "m")
    model = me.load(tmp_path / "m")
    table = model.selection.to_pydict()
    assert model.states == 3
    assert np.argmax(table["log_likelihood"]) == 4
    assert_allclose(model.score(data), me.fit_hmm(data, 3, "gaussian", restarts=1).score(data))
    free, total = 2 + 6 + 3 * (2 + 3), model.score(data).sum()
    assert table["aic"][2] == pytest.approx(2 * free - 2 * total)
    assert table["bic"][2] == pytest.approx(np.log(3000) * free - 2 * total)


@pytest.mark.parametrize("count", [1, 200])
def test_the_true_order_is_chosen_from_many_sequences_or_one(count):
    random, lists = np.random.default_rng(1), [[0, 1] for _ in range(count)]
    odds = random.dirichlet(np.full(3, 0.5), (3, 3))
    for events in lists:
        for _ in range(6000 // count):
            events.append(int(random.choice(3, p=odds[events[-2], events[-1]])))
    assert_same_counts(me.fit_chain(lists, range(5)), me.fit_chain(lists, 2))


def test_the_held_out_likelihood_is_that_of_whole_keys():
    lists = sticky_hmm("categorical", np.random.default_rng(2)).sample(200, 9).to_lists()
    data = me.Sequences.from_lists(lists, keys=np.arange(200) // 2)
    kept, aside = (held_out.side(0, each, data) for each in (False, True))
    assert not set(kept.keys.to_pylist()) & set(aside.keys.to_pylist())
    assert 20 < len(aside) < 60
    found = me.fit_chain(data, "0,1").selection["held_out_log_likelihood"].to_pylist()
    assert_allclose(found, [me.fit_chain(kept, order).score(aside).sum() for order in (0, 1)])


@pytest.mark.parametrize("sizes", ["5..2", "two", "0..3", "1..999999999", [], 2.5])
def test_a_bad_range_is_refused(sizes):
    with pytest.raises(me.InputError, match="states must"):
        me.fit_hmm([[0, 1]], sizes)


@pytest.mark.parametrize(("count", "length"), [(1, 300), (5, 100), (15, 40)])
def test_white_noise_gives_one_state(count, length):
    for seed in range(2):
        series = list(np.random.default_rng(seed).normal(size=(count, length)))

        model = me.fit_hmm(series, "1..3", "gaussian", restarts=1, max_iterations=10)

        assert model.states == 1


@pytest.mark.parametrize(("count", "weight"), [(1, 1), (1, 1000), (4, 1), (15, 1), (100, 1)])
def test_independent_symbols_give_order_zero(count, weight):
    for seed in range(20):
        lists = np.random.default_rng(seed).integers(3, size=(count, 600 // count)).tolist()
        data = me.Sequences.from_lists(lists, weights=[weight] * count)

        assert me.fit_chain(data, "0..3").order == 0


@pytest.mark.parametrize("change_index", [100, 180])
def test_one_change_of_level_in_one_series_gives_two_states(change_index):
    series = np.random.default_rng(0).normal(3.0 * (np.arange(200) >= change_index))

    assert me.fit_hmm([series], "1..3", "gaussian", restarts=1).states == 2


def test_second_order_is_found_in_one_short_series():
    for seed in range(10):
        flips = np.random.default_rng(seed).random((100, 2)) < 0.2
        events = (flips.cumsum(axis=0) % 2).ravel().tolist()

        assert me.fit_chain([events], "0..3").order == 2


def test_standard_error_of_one_series_comes_from_its_held_out_blocks():
    events = np.random.default_rng(0).choice(3, 500, p=[0.6, 0.3, 0.1]).tolist()
    chains = [me.fit_chain([events[:400]], order) for order in (0, 1)]
    log_probs = [
        [np.log(chain.probabilities(events[:step])[events[step]]) for step in range(400, 500)]
        for chain in chains
    ]
    block_gains = np.subtract(*log_probs).reshape(20, 5).sum(axis=1)

    table = me.fit_chain([events], "0,1").selection.to_pydict()

    assert_allclose(table["held_out_log_likelihood"], np.sum(log_probs, axis=1))
    assert max(table["standard_error"]) == pytest.approx(np.sqrt(20 * block_gains.var()))
