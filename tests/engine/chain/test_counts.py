from collections import Counter

import numpy as np
import pytest

import markov_engine as me
from tests.samples import assert_same_counts, random_lists


@pytest.mark.parametrize("sequences", [1, 30, 400])  # The last are many enough to count in a table.
def test_grams_are_those_seen_without_a_null(sequences):
    lists = random_lists(np.random.default_rng(sequences), sequences, 5, 12, nulls=0.15)
    counts = me.count_grams(lists, order=3)
    for n in (1, 2, 3, 4):
        seen = Counter(tuple(each[t : t + n]) for each in lists for t in range(len(each) - n + 1))
        found = {tuple(row["gram"]): row["count"] for row in counts.grams(n).to_pylist()}
        assert found == {gram: count for gram, count in seen.items() if None not in gram}
        assert list(found.values()) == sorted(found.values(), reverse=True)
    symbols = counts.symbols.to_pylist()
    assert counts.initial.tolist() == [sum(each[:1] == [x] for each in lists) for x in symbols]
    assert counts.final.tolist() == [sum(each[-1:] == [x] for each in lists) for x in symbols]
    assert counts.sequences == sequences


def test_order_zero_still_counts_bigrams():
    assert me.fit_chain([list("aab")], order=0).counts.bigrams.toarray().tolist() == [
        [1, 1],
        [0, 0],
    ]


@pytest.mark.parametrize("smoothing", ["witten-bell", "kneser-ney"])
def test_merging_days_with_different_symbols_equals_one_fit(smoothing):
    monday, tuesday = [list("abcab"), list("ba")], [list("zabz"), [], ["0", None, "a"]]
    merged = me.merge(*(me.fit_chain(day, 2, smoothing, True) for day in (monday, tuesday)))
    whole = me.fit_chain(tuesday + monday, 2, smoothing, True)
    assert_same_counts(merged, whole)
    np.testing.assert_array_equal(merged.score(monday), whole.score(monday))


def test_chains_with_different_options_are_not_merged():
    with pytest.raises(me.InputError, match=r"order 2.*order 1"):
        me.merge(me.fit_chain([[1, 2]]), me.fit_chain([[1, 2]], order=2))
    with pytest.raises(me.InputError, match="only fitted chains"):
        me.merge(me.MarkovChain.from_matrix([[1.0]]))


def test_weight_two_is_a_sequence_given_twice_and_weight_zero_is_none():
    weighted = me.Sequences.from_lists(["abc", "cb", "xy"], weights=[2, 1, 0])
    assert_same_counts(
        me.fit_chain(weighted, 2), me.fit_chain(me.Sequences.from_lists(["abc", "cb", "abc"]), 2)
    )


def test_threads_do_not_change_the_counts():
    lists = np.random.default_rng(0).integers(9, size=(400, 100)).tolist()
    assert_same_counts(me.fit_chain(lists, 2, threads=3), me.fit_chain(lists, 2, threads=1))


def test_fifty_thousand_symbols_at_order_three_store_only_what_was_seen():
    events = np.random.default_rng(0).permutation(50_000).tolist()
    chain = me.fit_chain([events], order=3)
    assert len(chain.counts.windows) == 50_001
    assert chain.probabilities(events[:3]).argmax() == events[3]
    assert chain.score([[*events[:3], None, events[4]]])[0] > chain.score([events[:5]])[0]
    with pytest.raises(me.InputError, match="past the limit"):
        _ = chain.transitions


@pytest.mark.parametrize("data", [[], [[]], [[None]]])
def test_data_with_no_events_is_refused(data):
    with pytest.raises(me.InputError, match="no events"):
        me.fit_chain(data)


def test_one_event_is_enough_for_any_order():
    assert me.fit_chain([["a"]], order=3, smoothing="kneser-ney").score([list("aaaa")])[0] == 0
