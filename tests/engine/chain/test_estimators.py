import gzip
import math
import re

import numpy as np
import pytest
from nltk.lm import WittenBellInterpolated
from nltk.util import everygrams

import markov_engine as me
from tests.oracles import END, PlainChain
from tests.samples import random_lists

SMOOTHINGS = ["none", "add-one", "witten-bell", "kneser-ney"]


@pytest.mark.parametrize("end", [False, True])
@pytest.mark.parametrize("order", [0, 1, 2, 4])
@pytest.mark.parametrize("smoothing", SMOOTHINGS)
def test_scores_and_forecasts_match_the_definitions_with_nulls_summed_out(smoothing, order, end):
    random = np.random.default_rng(order)
    training = random_lists(random, 40, 4, 9, nulls=0.0 if smoothing == "kneser-ney" else 0.1)
    trial = training[:5] + random_lists(random, 25, 4, 6, nulls=0.25)
    chain, plain = (
        me.fit_chain(training, order, smoothing, end),
        PlainChain(training, order, smoothing, end),
    )
    np.testing.assert_allclose(
        chain.score(trial), [plain.score(each) for each in trial], rtol=1e-11, atol=1e-12
    )
    for past in random_lists(random, 10, 4, 6):
        expected = [plain.probability(past, symbol) for symbol in plain.symbols]
        np.testing.assert_allclose(chain.probabilities(past), expected, atol=1e-13)
        assert chain.end_probability(past) == pytest.approx(
            plain.probability(past, END) if end else 0
        )


def test_kneser_ney_with_estimated_discounts_matches_its_definition():
    random = np.random.default_rng(0)
    training = (random.zipf(1.4, (30, 30)) % 40).tolist()
    plain = PlainChain(training, 2, "kneser-ney", False)
    assert plain._discounts(2) != [0, 0.5, 1.0, 1.5]
    trial = [*random.choice(plain.symbols, (2, 4)).tolist(), training[0][:5]]
    scores = me.fit_chain(training, 2, "kneser-ney").score(trial)
    np.testing.assert_allclose(scores, [plain.score(each) for each in trial], rtol=1e-12)


def test_witten_bell_matches_nltk():
    random = np.random.default_rng(1)
    text = list(random.choice(list("abcde"), 300))
    peer = WittenBellInterpolated(3)
    peer.fit([everygrams(text, max_len=3)], text)
    chain = me.fit_chain([text], order=2)
    for past in random.choice(list("abcde"), (20, 2)).tolist():
        np.testing.assert_allclose(
            chain.probabilities(past), [peer.score(x, past) for x in "abcde"]
        )


def test_add_one_has_its_closed_form():
    chain = me.fit_chain([list("aab"), list("ba")], smoothing="add-one")
    np.testing.assert_allclose(chain.transitions, [[2 / 4, 2 / 4], [2 / 3, 1 / 3]])
    np.testing.assert_allclose(chain.start, [0.5, 0.5])


def test_transitions_are_first_order_at_any_order():
    data = random_lists(np.random.default_rng(2), 30, 4, 10)
    np.testing.assert_allclose(me.fit_chain(data, 3).transitions, me.fit_chain(data, 1).transitions)
    blind = me.fit_chain([list("aaab")], order=0)
    np.testing.assert_allclose(blind.transitions, [[0.75, 0.25]] * 2)


@pytest.mark.parametrize("weight", [1, 0.01, 2.5])
@pytest.mark.parametrize("smoothing", SMOOTHINGS[1:])
def test_known_symbols_sum_to_one_and_a_novel_one_lies_below_them_all(smoothing, weight):
    random = np.random.default_rng(3)
    lists = random_lists(random, 30, 5, 12, nulls=0.1)
    chain = me.fit_chain(me.Sequences.from_lists(lists, weights=[weight] * 30), 3, smoothing)
    for past in random_lists(random, 30, 6, 5, nulls=0.1):
        known = chain.probabilities(past)
        assert known.sum() == pytest.approx(1)
        assert 0 < chain.novel_probability < known.min()


def test_after_a_novel_symbol_scoring_goes_on_from_no_context():
    chain = me.fit_chain([list("abab"), list("ab")], order=2)
    expected = chain.start[0] * chain.novel_probability * 0.5
    table = chain.score_table([["a", "new", "b"]])
    assert table["log_likelihood"][0].as_py() == pytest.approx(math.log(expected))
    assert table["novel_events"].to_pylist() == [1]


def test_an_impossible_sequence_scores_minus_infinity_and_leaves_its_neighbours_alone():
    chain = me.fit_chain([list("abab")], smoothing="none")
    scores = chain.score([list("ab"), list("aa"), ["a", None, "b"], ["a", "z"], [], list("aba")])
    assert scores.tolist() == [0, -math.inf, -math.inf, -math.inf, 0, 0]


def test_an_empty_sequence_scores_the_chance_of_ending_at_once():
    assert me.fit_chain([[], ["a"]], smoothing="none", end=True).score([[]])[0] == math.log(0.5)


@pytest.mark.parametrize(
    ("order", "smoothing", "bits", "within"),
    [
        (1, "add-one", 3.284, 5e-4),
        (2, "add-one", 2.546, 5e-4),
        (5, "witten-bell", 1.459, 1e-3),
        (5, "kneser-ney", 1.421, 1e-3),
    ],
)
def test_letters_of_origin_of_species_give_the_published_bits(
    shared_data, order, smoothing, bits, within
):
    text = gzip.decompress((shared_data / "text/origin_of_species.txt.gz").read_bytes()).decode()
    letters = list(re.sub("[^a-z]+", " ", text.lower()))
    cut = len(letters) * 9 // 10
    (score,) = me.fit_chain([letters[:cut]], order, smoothing).score([letters[cut:]])
    assert -score / math.log(2) / (len(letters) - cut) == pytest.approx(bits, abs=within)
