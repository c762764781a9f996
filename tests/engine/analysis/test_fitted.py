from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import markov_engine as me

VISITS = [["ad", "home", "buy"], ["ad", "home"], ["home", "ad", "home", "buy"], ["mail"]]


@pytest.mark.parametrize("end", [False, True])
def test_reaching_a_target_counts_the_sequences_that_end_first(end):
    analysis = me.analyze(me.fit_chain(VISITS, end=end))
    # From home: buy 1/2, ad 1/4 (and back to home), END 1/4. So 2/3, and 3 of 4 visits get home.
    assert analysis.hitting("buy").probability == pytest.approx(1 / 2)
    assert analysis.hitting("buy", start="ad").probability == pytest.approx(2 / 3)
    effects = {row["symbol"]: row["effect"] for row in analysis.removal_effects("buy").to_pylist()}
    assert effects == pytest.approx({"home": 1, "ad": 3 / 4, "mail": 0})
    assert [each.states for each in analysis.absorption.classes] == [("END",)]
    assert_allclose(analysis.visits()["last"][:4], [0, 1 / 2, 1 / 4, 1 / 4])
    assert analysis.never_left == (() if end else ("buy", "mail"))
    assert not analysis.irreducible


def test_a_higher_order_has_contexts_as_states_and_answers_by_symbol():
    analysis = me.analyze(me.fit_chain([list("aabaabaabaa")], 2))
    assert analysis.states == ("a", "a > a", "a > b", "b > a")
    assert [each.period for each in analysis.closed_classes] == [3]
    assert analysis.by_symbol(analysis.limit()) == pytest.approx({"a": 2 / 3, "b": 1 / 3})
    assert analysis.entropy_rate == 0
    paths = me.analyze(me.fit_chain([list("axb"), list("cxd")], 2))
    assert paths.hitting("b", start="c").probability == 0
    assert paths.removal_effects("b").to_pylist()[0] == {"symbol": "a", "effect": 1, "share": 0.5}


def test_order_0_nulls_hmms_and_a_symbol_called_end():
    assert_allclose(me.analyze(me.fit_chain([[1, 1, 2, 1]], 0)).n_step(1), [[0.75, 0.25]] * 2)
    assert me.analyze(me.fit_chain([["a", None, "b", "a"]])).never_left == ("a",)
    assert me.analyze(me.fit_chain([["END"]], end=True)).states == ("END", "<END>")
    hmm = me.HMM([1, 0], [[0.9, 0.1], [0.3, 0.7]], me.Poisson([1, 5]), state_names=["calm", "wild"])
    analysis = me.analyze(hmm)
    assert analysis.by_symbol(analysis.limit()) == pytest.approx({"calm": 0.75, "wild": 0.25})
    with pytest.raises(me.InputError, match='did you mean "calm"'):
        analysis.hitting("clam")
    with pytest.raises(me.InputError, match="needs counts"):
        analysis.intervals()


def test_nulls_dont_make_sequences_seem_to_end_sooner():
    lists = [["a", "b"]] * 2 + [["a", None]] * 6 + [["a"]] * 2
    assert me.analyze(me.fit_chain(lists)).hitting("b").probability == pytest.approx(0.8)


def test_a_comparison_sees_more_sequences_ending():
    before, after = (me.fit_chain([["a", "b"]] * n + [["a"]] * (100 - n)) for n in (90, 10))
    row = me.compare(before, after).to_pylist()[0]
    assert (row["next"], row["before"], row["after"], row["q_value"] < 1e-9) == (
        "END",
        0.1,
        0.9,
        True,
    )


def test_a_frames_rows_go_by_their_names_and_repeated_eigenvalues_are_all_found():
    names = ["sun", "rain"]
    frame = pd.DataFrame([[0.9, 0.1], [0.5, 0.5]], names, names).sort_index()
    assert_allclose(me.analyze(frame).stationary, [[5 / 6, 1 / 6]])
    assert_allclose(me.analyze(sparse.block_diag([frame.to_numpy()] * 1100)).eigenvalues(10), 1)


def test_intervals_are_wilsons():
    for row in me.analyze(me.fit_chain([list("aabaabbbaaaca")])).intervals(0.9).to_pylist():
        expected = stats.binomtest(int(row["count"]), int(row["total"])).proportion_ci(
            0.9, "wilson"
        )
        assert (row["lower"], row["upper"]) == pytest.approx(tuple(expected))


def test_the_order_test_has_the_moments_of_all_shufflings():
    firsts, seconds = [0, 0, 0, 1, 1, 2], [3, 3, 4, 4, 4, 5]
    starts = [[None, a, b] for a, b in zip(firsts, seconds, strict=True)]

    def pearson(order):
        return stats.chi2_contingency(
            stats.contingency.crosstab(firsts, order).count, False
        ).statistic

    test = me.analyze(me.fit_chain([*starts, [0]], 1)).order_test(0)
    firsts, seconds = [*firsts, -1], [*seconds, 0]
    values = np.array([pearson(each) for each in set(permutations(seconds))])
    law = stats.gamma(values.mean() ** 2 / values.var(), scale=values.var() / values.mean())
    assert (test.statistic, test.expected) == pytest.approx((pearson(seconds), values.mean()))
    assert test.p_value == pytest.approx(law.sf(test.statistic))


@pytest.mark.parametrize("symbols", [3, 30])
def test_the_order_test_keeps_its_level_even_on_sparse_counts_and_has_power(symbols):
    chain = me.MarkovChain.from_matrix(
        np.random.default_rng(0).dirichlet(np.ones(symbols), symbols)
    )
    fits = [me.analyze(me.fit_chain(chain.sample(20, 60, seed), 2)) for seed in range(200)]
    assert 0.01 < np.mean([each.order_test().p_value < 0.05 for each in fits]) < 0.1
    assert all(each.order_test(0).p_value < 0.01 for each in fits)


def test_a_comparison_ranks_what_changed():
    matrix = np.random.default_rng(0).dirichlet(np.full(5, 5.0), 5)
    changed = matrix.copy()
    changed[2, :2] = [matrix[2, :2].sum(), 0]
    before, same, after = (
        me.fit_chain(me.MarkovChain.from_matrix(each, symbols="abcde").sample(50, 99, seed))
        for seed, each in enumerate([matrix, matrix, changed])
    )
    rows = me.compare(before, after).to_pylist()
    assert [(row["state"], row["next"]) for row in rows if row["q_value"] < 0.01] == [
        ("c", "b"),
        ("c", "a"),
    ]
    assert min(me.compare(before, same)["q_value"].to_pylist()) > 0.01
    counts = [rows[1][f"{side}_count"] for side in ("before", "after")]
    table = [
        [round(n), round(n / rows[1][side] - n)]
        for n, side in zip(counts, ("before", "after"), strict=True)
    ]
    assert rows[1]["p_value"] == pytest.approx(
        2 * stats.fisher_exact(table, "less").pvalue, rel=1e-6, abs=0
    )


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("0.75,0.25\n1,\n", (0, 1)),
        ("a,b\n3/4,1/4\n1,0\n", ("a", "b")),
        ("a,75%,25%\nb,1,0\n", ("a", "b")),
        ("\ufeffWeather\r\n\r\nfrom;a;b\r\nb;1;0\r\na;0,75;0,25\r\n;;\r\n", ("a", "b")),
        ("0,75;0,25;\n1;0;\n", (0, 1)),
        ("7.5e-01 2.5e-01\n1 0\n", (0, 1)),
        (",-1,1\n-1,0.75,0.25\n1,1,0\n", ("-1", "1")),
        (",1,2\n1,0.75,0.25\n2,1,0\n", ("1", "2")),
        (",0,1\n0,0.75,0.25\n1,1,0\n", ("0", "1")),
    ],
)
def test_a_matrix_is_read_as_people_write_it(tmp_path, text, states):
    (tmp_path / "m.csv").write_text(text)
    analysis = me.analyze(tmp_path / "m.csv")
    assert analysis.states == states
    assert_allclose(analysis.stationary, [[0.8, 0.2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n0.5,0.4\n1,0", 'row "a" sums to 0.9'),
        ("a,b\n1,x\n1,0", 'holds "x"'),
        ("1,0\n" * 5, "square"),
    ],
)
def test_a_bad_matrix_is_refused_by_its_row(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(me.InputError, match=f"m.csv: .*{message}"):
        me.analyze(tmp_path / "m.csv")
