"""A symbol that training never left stays where it is, in the model and in its analysis."""

import math

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from markov_engine.analysis import graph
from markov_engine.classify import mmi

# dead, ill and well occur 3, 4 and 7 times.
PATIENTS = [
    ["well", "well", "ill", "dead"],
    ["well", "ill", "well"],
    ["well", "ill", "dead"],
    ["well", "well", "ill", "dead"],
]
FREQUENCIES = np.array([3, 4, 7]) / 14
STAY = np.array([1, 0, 0])
# Each estimator's formula, with three transitions from dead to dead.
EXPECTED_DEAD_ROWS = {
    "none": STAY,
    "add-one": (3 * STAY + 1) / (3 + 3),
    "witten-bell": (3 * STAY + FREQUENCIES) / (3 + 1),
    # Discount 1.5. The symbols follow 1, 1 and 3 distinct tokens.
    "kneser-ney": (1.5 * STAY + 1.5 * np.array([1, 1, 3]) / 5) / 3,
}


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("smoothing", EXPECTED_DEAD_ROWS)
def test_ends_in_never_left_symbol_count_as_self_transitions(smoothing, order):
    chain, expected = me.fit_chain(PATIENTS, order, smoothing), EXPECTED_DEAD_ROWS[smoothing]
    history = ["well", "ill", "dead"]

    scores = chain.score([history, [*history, "dead", "dead"]])

    assert_allclose(chain.transitions[0], expected)
    assert_allclose(chain.probabilities(history), expected)
    assert scores[1] - scores[0] == pytest.approx(2 * math.log(expected[0]))


@pytest.mark.parametrize("order", [1, 2])
def test_unsmoothed_chain_stays_in_forecasts_samples_and_imputation(order):
    chain = me.fit_chain(PATIENTS, order, "none")
    history = ["well", "ill", "dead"]

    forecast = chain.predict([history], steps=50, top=1).to_pylist()[0]

    assert forecast["next_events"] == ["dead"]
    assert forecast["next_probabilities"] == pytest.approx([1])
    assert chain.sample(20, 4, prefix=history).to_lists() == [["dead"] * 4] * 20
    assert chain.continuation([history], 3)["events"].to_pylist() == [["dead"] * 3]
    assert chain.impute([[*history, None]])["events"].to_pylist() == [[*history, "dead"]]
    assert chain.score([[*history, None, "well"]]).tolist() == [-math.inf]


def test_stream_scores_self_transition_of_never_left_symbol():
    scorer = me.StreamScorer(me.fit_chain(PATIENTS), key="k", time="t", events="e", lateness=0)

    output = scorer.push(pa.table({"k": [0] * 3, "t": [1, 2, 3], "e": ["dead", "dead", "well"]}))

    expected = -np.log(EXPECTED_DEAD_ROWS["witten-bell"][[0, 2]])
    assert_allclose(output.events["surprisal"].to_numpy()[1:], expected)


def test_novel_probability_is_below_leaving_never_left_symbol():
    chain = me.fit_chain([[first, "dead"] for first in "abcde"] * 100)

    assert 0 < chain.novel_probability < chain.probabilities(["a", "dead"]).min()


def test_chain_with_end_stops_after_never_left_symbol():
    chain = me.fit_chain(PATIENTS, smoothing="none", end=True)

    assert chain.end_probability(["well", "ill", "dead"]) == 1


def test_nulls_that_pad_sequences_do_not_hide_never_left_symbol():
    chain = me.fit_chain([["well", "dead", None], ["well", "well", "well"]], smoothing="none")

    assert_allclose(chain.transitions, [[1, 0], [1 / 3, 2 / 3]])


def test_symbol_seen_only_before_a_gap_backs_off():
    chain = me.fit_chain([["a", None, "b", "b", "b"]], smoothing="none")

    assert_allclose(chain.transitions[0], [1 / 4, 3 / 4])


@pytest.mark.parametrize("end", [False, True])
@pytest.mark.parametrize("order", [1, 2])
def test_analysis_equals_unsmoothed_forecasts(order, end):
    """At order 2, nothing follows "ill > well", although well is not absorbing."""
    chain = me.fit_chain(PATIENTS, order, "none", end)
    analysis = me.analyze(chain)

    for steps in (1, 3, 4, 9):
        row = chain.predict([[]], steps=steps + 1).to_pylist()[0]
        expected = dict(zip(row["next_events"], row["next_probabilities"], strict=True))
        expected |= {"END": row["end_probability"]} if end else {}
        assert analysis.by_symbol(analysis.after(steps)) == pytest.approx(expected)


def test_analysis_backs_off_over_several_lengths():
    analysis = me.analyze(me.fit_chain([list("abcabcabcabcaac"), list("bac")], order=4))

    assert analysis.never_left == ()
    assert analysis.by_symbol(analysis.after(1, "b > c > a > a"))["c"] == 1
    assert analysis.by_symbol(analysis.after(1, "c > a > a > c"))["a"] == 1


def test_analysis_lists_contexts_past_the_backoff_limit(monkeypatch):
    monkeypatch.setattr(graph, "MAX_BACKOFF_TRANSITIONS", 1)

    assert me.analyze(me.fit_chain(PATIENTS, 2)).never_left == ("ill > dead", "ill > well")


def test_mmi_gradient_with_never_left_symbol_matches_finite_differences():
    data = me.Sequences.from_lists(PATIENTS * 2, labels=[0, 0, 1, 1, 1, 0, 0, 1])
    model = me.fit_classifier(data, order=1)
    data = me.Sequences.from_lists([["ill", "dead", "dead", "well"]] * 2, labels=[0, 1])
    point = np.concatenate(mmi.parameters(model))

    def compute_objective(parameters):
        return mmi.label_scores(mmi.with_parameters(model, parameters), data).sum()

    expected = [
        (compute_objective(point + step) - compute_objective(point - step)) / 2e-6
        for step in 1e-6 * np.eye(len(point))
    ]
    assert_allclose(mmi.slope(model, mmi.objective_sums(model, data)).gradient, expected, atol=1e-7)
