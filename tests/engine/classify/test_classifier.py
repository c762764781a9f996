from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markov_engine as me
from markov_engine.classify import mmi
from tests.samples import sticky_hmm, with_gaps

CASES = [
    ("categorical", {"order": 2}),
    ("categorical", {"order": 1, "objective": "mmi"}),
    ("categorical", {"states": 2}),
    ("categorical", {"density": "naive-bayes"}),
    ("gaussian", {"states": 2}),
    ("gaussian", {"density": "naive-bayes", "objective": "mmi"}),
    ("poisson", {"states": 2, "emission": "poisson", "objective": "mmi"}),
]


def two_classes(family, seed, count=40, length=12):
    models = [sticky_hmm(family, np.random.default_rng(at)) for at in (0, 1)]
    parts = [each.sample(count, length, seed + at) for at, each in enumerate(models)]
    data = replace(me.Sequences.concatenate(parts), keys=pa.array(range(2 * count)), details=None)
    return data.labelled(pa.array(["a"] * count + ["b"] * count))


def accuracy(model, data):
    return me.evaluate(model, data)["accuracy"][0].as_py()


def test_naive_bayes_on_symbols_is_add_one_with_priors():
    data = me.Sequences.from_lists(["ab", "ab", "ac", "ba"], labels=["x", "x", "x", "y"])
    model = me.fit_classifier(data, density="naive-bayes")
    x, y = 3 / 4 * 4 / 6 * 1 / 6, 1 / 4 * 1 / 4 * 2 / 4
    assert model.classify([["a", "a"]]).to_pylist() == [
        {"key": 0, "label": "x", "probability": pytest.approx(x / (x + y))}
    ]
    assert model.score([["a", "a"]]) == pytest.approx(np.log(x + y))


def test_naive_bayes_on_numbers_is_a_gaussian_a_position():
    data = two_classes("gaussian", 0, length=3)
    values, model = data.values.reshape(2, 40, -1), me.fit_classifier(data, density="naive-bayes")
    joint = [
        stats.norm(each.mean(axis=0), each.std(axis=0)).pdf(values[0]).prod(axis=1)
        for each in values
    ]
    assert_allclose(model.probabilities(data)[:40, 0], joint[0] / sum(joint))


@pytest.mark.parametrize("options", [{"order": 1}, {"states": 2}, {"density": "naive-bayes"}])
def test_classes_share_a_vocabulary_and_a_novel_symbol_favours_none(options):
    data = me.Sequences.from_lists(["aab", "aba", "abb", "ccd"], labels=[0, 0, 0, 1])
    model = me.fit_classifier(data, **options)
    assert all(each.symbols == tuple("abcd") for each in model.densities)
    assert_allclose(model.probabilities([["z", "z"], []]), [[0.75, 0.25]] * 2)
    assert model.classify([["c", "c", "d", "z"]])["label"].to_pylist() == [1]
    assert np.isfinite(model.score([["z", "a", "c"]])).all()


def test_by_default_position_or_order_is_used_as_suits_the_data():
    random = np.random.default_rng(0)
    values = random.integers(4, size=(400, 8))
    marked = me.Sequences.from_lists(values, labels=values[:, 3] % 2)
    assert me.fit_classifier(marked).densities[0].kind == "naive-bayes"
    cycles = [(row[0] + np.arange(8) * (at % 2 * 2 - 1)) % 4 for at, row in enumerate(values)]
    turning = me.Sequences.from_lists(cycles, labels=np.arange(400) % 2)
    assert me.fit_classifier(turning).densities[0].kind == "chain"


def test_mmi_beats_maximum_likelihood_where_the_model_is_wrong():
    def draw(seed):  # Both numbers share noise that a diagonal Gaussian can't model.
        random, labels = np.random.default_rng(seed), np.arange(600) % 2
        shared = random.normal(size=(600, 1, 1)) * 2
        values = shared + random.normal(size=(600, 1, 2)) * 0.3 + labels[:, None, None] * [1.0, 0]
        return me.Sequences.from_lists(list(values), labels=labels)

    train, test = draw(0), draw(1)
    plain, refined = (
        me.fit_classifier(train, states=1, covariance="diagonal", objective=each)
        for each in ("ml", "mmi")
    )
    assert mmi.label_scores(refined, train).sum() > mmi.label_scores(plain, train).sum()
    assert np.diff(refined.training.objectives).min() > 0
    assert accuracy(refined, test) > accuracy(plain, test) + 0.15


@pytest.mark.parametrize(("family", "options"), CASES)
def test_a_saved_classifier_streams_as_it_classifies(family, options, tmp_path):
    fitted = me.fit_classifier(two_classes(family, 0), **options)
    fitted.save(tmp_path / "m")
    model, data = me.load(tmp_path / "m"), two_classes(family, 9, 10, 14)
    data = with_gaps(data, np.random.default_rng(0), 0.1)
    if not data.dimensions:
        data = me.Sequences.from_lists([[*each[:5], 99, *each[5:]] for each in data.to_lists()])
    assert_allclose(model.probabilities(data), fitted.probabilities(data))
    rows = data.event_table().sort_by("position")
    scorer = me.StreamScorer(model, key="key", time="position", events="event")
    scorer.push(rows[:111])
    scorer = me.StreamScorer.restore(model, scorer.snapshot())
    scorer.push(rows[111:])
    sessions, expected = scorer.close().sessions.sort_by("key"), model.classify(data)
    assert sessions["label"] == expected["label"]
    assert_allclose(sessions["probability"], expected["probability"])
    assert_allclose(sessions["log_likelihood"], model.score(data))


def test_samples_carry_the_class_that_they_came_from():
    model = me.fit_classifier(two_classes("categorical", 0), order=1)
    assert accuracy(model, model.sample(300, 200)) > 0.95


def test_a_label_that_changes_within_a_sequence_is_refused():
    table = pa.table({"k": [1, 1, 2], "e": list("aba"), "y": list("xyx")})
    with pytest.raises(me.InputError, match='changes within a sequence of key "1"'):
        me.fit_classifier(me.read(table, key="k", events="e", label="y"))


@pytest.mark.parametrize("options", [{}, {"states": 2}])
@pytest.mark.parametrize("flag", [0.0, np.nan])
def test_a_number_that_is_constant_or_missing_in_one_class_doesnt_decide(options, flag):
    random, labels = np.random.default_rng(0), [0, 1] * 20
    train, test = (
        [random.normal(3 * each, 1, (random.integers(5, 15), 1)) * [1, 0] for each in labels]
        for _ in range(2)
    )
    train[0][0, 1] = 1
    for events in train[1::2]:
        events[:, 1] = flag
    model = me.fit_classifier(me.Sequences.from_lists(train, labels=labels), **options)
    assert model.classify(test)["label"].to_pylist() == labels


def test_a_tables_labels_are_used_if_it_has_them_however_they_are_spelled():
    table = pa.table({"text": ["aab", "bba", "ab"], "y": [True, False, True]})
    model = me.fit_classifier(me.read(table, events="text", split="letters", label="y"), order=1)
    typed = pa.table({"text": ["aab", "bba", "aab"], "y": ["True", "False", "maybe"]})
    row = me.evaluate(model, typed).to_pylist()[0]
    assert (row["accuracy"], row["unknown_labels"]) == (pytest.approx(2 / 3), 1)
    assert "accuracy" not in me.evaluate(model, typed.drop_columns("y")).column_names


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "spells decimal numbers"), ({"order": 1, "restarts": 2}, "restarts is for an HMM")],
)
def test_what_is_ambiguous_or_would_be_ignored_is_refused(options, message):
    with pytest.raises(me.InputError, match=message):
        me.fit_classifier(me.Sequences.from_lists([["1.5"], ["2.5"]], labels=[0, 1]), **options)
