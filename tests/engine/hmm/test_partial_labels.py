"""Fitting by EM with the known states clamped."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markov_engine as me
from markov_engine.detect.labels import are_faulty
from markov_engine.hmm import long
from tests.samples import assert_same_hmm, sticky_hmm, with_gaps

FAMILIES = ["categorical", "gaussian", "gaussian-mixture", "poisson"]
EVENTS = [list("aaaaaabbbbbb")] * 50
LABELS = [["A", None] * 3 + ["B", None] * 3] * 50


def hide_labels(data, is_hidden):
    labels = pa.array(data.detail("label").to_numpy(), mask=is_hidden)
    return replace(data, details=pa.table({"label": labels}))


def compute_likelihoods(emission, event):
    if isinstance(emission, me.Categorical):
        return emission.probabilities[:, event]
    if isinstance(emission, me.Poisson):
        return stats.poisson.pmf(event, emission.rates).prod(axis=1)
    weights = getattr(emission, "weights", np.ones((emission.states, 1)))
    components = zip(
        emission.means.reshape(-1, 2), emission.covariances.reshape(-1, 2, 2), strict=True
    )
    densities = [stats.multivariate_normal.pdf(event, *component) for component in components]
    return (weights * np.reshape(densities, weights.shape)).sum(axis=1)


def enumerate_posteriors(model, events, labels):
    """Return the joint likelihood, and the posteriors of states and transitions, over all paths."""
    likelihoods = np.array([compute_likelihoods(model.emission, event) for event in events])
    gamma, xi = np.zeros(likelihoods.shape), np.zeros((model.states, model.states))
    steps = range(len(events))
    for path in product(*(range(model.states) if label is None else [label] for label in labels)):
        probability = model.start[path[0]] * likelihoods[steps, path].prod()
        probability *= model.transitions[path[:-1], path[1:]].prod()
        gamma[steps, path] += probability
        for source, target in pairwise(path):
            xi[source, target] += probability
    likelihood = gamma[0].sum()
    return likelihood, gamma / likelihood, xi / likelihood


@pytest.mark.parametrize("family", FAMILIES)
def test_one_update_matches_enumeration(family):
    initial = sticky_hmm(family, np.random.default_rng(0))
    paths = np.array([[0, 0, 2, 1, 1], [1, 0, 1, 2, 2], [2, 2, 0, 1, 0]], np.int32)
    events = initial.emission.draw(paths.ravel(), np.random.default_rng(1))
    events = events.reshape(3, 5, *events.shape[1:])
    weights = np.array([1, 2.5, 0.5])
    is_known = np.array([[1, 0, 0, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 1]])
    labels = np.where(is_known, paths, None).tolist()
    posteriors = [enumerate_posteriors(initial, *pair) for pair in zip(events, labels, strict=True)]
    likelihoods, gammas, xis = map(np.array, zip(*posteriors, strict=True))
    gammas, xi = gammas * weights[:, None, None], np.tensordot(weights, xis, 1)

    model = me.fit_hmm(
        me.Sequences.from_lists(
            list(events),
            weights=weights,
            labels=labels,
        ),
        initial=initial,
        method="baum-welch",
        max_iterations=1,
        pseudo_count=0,
    )

    assert model.training.log_likelihoods == pytest.approx([weights @ np.log(likelihoods)])
    assert_allclose(model.start, gammas[:, 0].sum(axis=0) / weights.sum())
    assert_allclose(model.transitions, xi / xi.sum(axis=1, keepdims=True))
    features = events if initial.dimensions else np.eye(4)[events]
    means = np.einsum("ntk,ntd->kd", gammas, features) / gammas.sum(axis=(0, 1))[:, None]
    actual = model.emission.expectations if initial.dimensions else model.emission.probabilities
    assert_allclose(actual, means)


@pytest.mark.parametrize("states", [None, 2])
def test_alternate_labels_give_closed_form_transitions(states):
    model = me.fit_hmm(me.Sequences.from_lists(EVENTS, labels=LABELS), states)

    assert model.state_names.to_pylist() == ["A", "B"]
    assert_allclose(model.transitions, [[5 / 6, 1 / 6], [0, 1]], atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_sparse_labels_and_an_unnamed_state_recover_the_model(family):
    rng = np.random.default_rng(1)
    truth = sticky_hmm(family, rng)
    if family == "categorical":
        truth = replace(truth, emission=me.Categorical(0.85 * np.eye(3, 5) + 0.03))
    data = truth.sample(30, 100)
    is_hidden = (rng.random(3000) > 0.02) | (data.detail("label").to_numpy() == 0)

    model = me.fit_hmm(hide_labels(data, is_hidden), 3, family)

    order = [1, 2, 0]
    assert model.state_names.to_pylist() == order
    assert_allclose(model.transitions, truth.transitions[np.ix_(order, order)], atol=0.06)


def test_range_of_states_chooses_the_number_of_unnamed_states():
    events = [[*row, "c", "c", "c", "a"] for row in EVENTS]
    data = me.Sequences.from_lists(events, labels=[row + [None] * 4 for row in LABELS])

    model = me.fit_hmm(data, "2..3")

    assert model.state_names.to_pylist() == ["A", "B", "unnamed-1"]
    assert model.decode([list("abc")])["states"].to_pylist() == [["A", "B", "unnamed-1"]]


@pytest.mark.parametrize("family", ["categorical", "gaussian-mixture"])
def test_segments_order_and_weights_do_not_change_the_fit(family, monkeypatch):
    rng = np.random.default_rng(2)
    data = with_gaps(sticky_hmm(family, rng).sample(3, 90), rng, 0.1)
    data = hide_labels(data, rng.random(270) > 0.2)
    options = {"emission": family, "max_iterations": 3, "restarts": 2}
    expected = me.fit_hmm(data.take(np.array([0, 1, 2, 0])), **options)
    monkeypatch.setattr(long, "SEGMENT_CELLS", 40)

    weighted = replace(data, weights=np.array([2.0, 1, 1])).take(np.array([2, 0, 1]))
    model = me.fit_hmm(weighted, **options)

    assert_allclose(model.training.log_likelihoods, expected.training.log_likelihoods, rtol=1e-9)
    assert_allclose(model.transitions, expected.transitions, atol=1e-8)


def test_complete_labels_are_counted_with_or_without_states():
    data = me.Sequences.from_lists([list("xxyx")], labels=[list("AABA")])

    model = me.fit_hmm(data, 2, pseudo_count=0)

    assert model.training is None
    assert_allclose(model.transitions, [[0.5, 0.5], [1, 0]])


def test_sampled_states_are_not_labels_when_states_is_given():
    data = sticky_hmm("categorical", np.random.default_rng(3)).sample(5, 30)

    assert_same_hmm(me.fit_hmm(data, 2), me.fit_hmm(data.to_lists(), 2))


@pytest.mark.parametrize("first_label", ["well", None])
def test_state_that_labels_never_leave_is_absorbing(first_label):
    events = [["ok", "ok", "flat"], ["ok", "ok", "ok"]] * 10
    labels = [[first_label, "well", "dead"], ["well", "well", "well"]] * 10

    model = me.fit_hmm(me.Sequences.from_lists(events, labels=labels))

    assert_allclose(model.transitions, [[1, 0], [1 / 4, 3 / 4]], atol=1e-3)


@pytest.mark.parametrize("layout", ["lists", "rows"])
def test_file_with_no_labels_joins_a_labelled_one(layout, tmp_path):
    events, labels = [list("aabb"), list("aabb")], [[7, 7, 9, None], None]
    for key in range(2):
        if layout == "lists":
            columns = {"e": [events[key]], "y": pa.array([labels[key]], pa.list_(pa.int8()))}
        else:
            columns = {
                "k": [key] * 4,
                "t": range(4),
                "e": events[key],
                "y": labels[key] or [None] * 4,
            }
        pq.write_table(pa.table(columns), tmp_path / f"{key}.parquet")
    roles = {} if layout == "lists" else {"key": "k", "time": "t"}

    model = me.fit_hmm(me.read(tmp_path, events="e", label="y", **roles))

    assert_allclose(model.transitions, [[1 / 2, 1 / 2], [0, 1]], atol=2e-3)
    assert model.emission.counts.sum() == pytest.approx(8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 1}, "at least the number of labels, 2"),
        ({"initial": me.HMM([1], [[1]], me.Categorical([[1]]))}, 'but one is "A"'),
        ({"structure": [[1, 0], [1, 1]]}, "labelled sequences probability 0"),
    ],
)
def test_options_that_contradict_the_labels_raise(options, message):
    with pytest.raises(me.InputError, match=message):
        me.fit_hmm(me.Sequences.from_lists(EVENTS, labels=LABELS), **options)


def test_all_null_labels_raise():
    with pytest.raises(me.InputError, match="no events with labels"):
        me.fit_hmm(me.Sequences.from_lists([["a"]], labels=[[None]]), 2)


def read_rows(labels):
    table = pa.table({"k": [0, 0, 1, 1, 2, 2], "t": range(6), "e": list("aabbaa"), "y": labels})
    return me.read(table, key="k", time="t", events="e", label="y")


def test_hmm_accuracy_leaves_out_null_labels():
    model = me.fit_hmm(read_rows(list("AABBAA")))

    row = me.evaluate(model, read_rows(["A", None, "A", None, "A", "A"])).to_pylist()[0]

    assert (row["accuracy"], row["unknown_labels"]) == (3 / 4, 0)


def test_classifier_takes_class_from_any_labelled_row():
    model = me.fit_classifier(read_rows([None, "A", "B", None, "A", "A"]), order=0)

    assert_allclose(model.priors, [2 / 3, 1 / 3])


def test_classifier_rejects_sequence_whose_rows_are_all_unlabelled():
    model = me.fit_classifier(read_rows(list("AABBAA")), order=0)
    data = read_rows(["A", "A", "B", "B", None, None])

    with pytest.raises(me.InputError, match=r'all labels are null in a sequence of key "?2'):
        me.fit_classifier(data, order=0)
    with pytest.raises(me.InputError, match="all labels are null"):
        me.evaluate(model, data)


def test_classifier_accuracy_leaves_out_sequence_with_null_class():
    model = me.fit_classifier(read_rows(list("AABBAA")), order=0)

    measures = me.evaluate(model, me.Sequences.from_lists(["aa", "bb"], labels=["A", None]))

    assert measures.select(["accuracy", "unknown_labels"]).to_pylist() == [
        {"accuracy": 1, "unknown_labels": 0}
    ]


def test_detector_labels_must_be_complete():
    with pytest.raises(me.InputError, match="1 are null"):
        are_faulty(pa.array(["normal", None]))


@pytest.mark.parametrize("labelled_fraction", [0.06, 0.12])
def test_labels_keep_their_meaning_when_events_have_stronger_structure(labelled_fraction):
    """The label is an event's parity 80% of the time. The likelihood favours its other bit."""
    rng = np.random.default_rng(4)
    parities = rng.integers(2, size=(60, 100))
    states = np.where(rng.random(parities.shape) < 0.8, parities, 1 - parities)
    events = (parities + 2 * (np.arange(60) % 2)[:, None]).tolist()
    labels = np.where(rng.random(states.shape) < labelled_fraction, states, None).tolist()

    model = me.fit_hmm(me.Sequences.from_lists(events, labels=labels), restarts=2)

    assert model.decode(events)["states"].to_pylist() == parities.tolist()
