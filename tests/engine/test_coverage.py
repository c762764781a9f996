"""An input that is all null or nearly all novel is an error."""

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.coverage import Coverage, describe_coverage_error

TRAINING_LISTS = [["a", "b", "a"], ["b", "b", "a"]] * 10
NOVEL_LISTS = [["x", "y"] * 5] * 3
NULL_LISTS = [[None] * 10] * 3


@pytest.fixture(scope="module")
def models():
    labelled = me.Sequences.from_lists(TRAINING_LISTS, labels=[0, 1] * 10)
    return {
        "chain": me.fit_chain(TRAINING_LISTS),
        "hmm": me.HMM([0.5, 0.5], np.full((2, 2), 0.5), me.Categorical(np.full((2, 2), 0.5), "ab")),
        "classifier": me.fit_classifier(labelled, order=1),
        "detector": me.fit_detector(TRAINING_LISTS),
    }


@pytest.mark.parametrize(
    ("coverage", "is_usable"),
    [
        (Coverage(100, 0, 89), True),
        (Coverage(100, 0, 90), False),
        (Coverage(100, 90, 9), False),
        (Coverage(100, 99, 0), True),
        (Coverage(20, 20, 0), False),
        (Coverage(19, 0, 19), True),
        (Coverage(), True),
    ],
)
def test_describe_coverage_error_applies_its_thresholds(coverage, is_usable):
    assert (describe_coverage_error(coverage) is None) == is_usable


@pytest.mark.parametrize(
    ("lists", "message"), [(NOVEL_LISTS, '30 of 30 .* such as "x"'), (NULL_LISTS, "is null")]
)
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("chain", "score"),
        ("chain", "score_table"),
        ("chain", "predict"),
        ("chain", "impute"),
        ("hmm", "decode"),
        ("hmm", "smooth"),
        ("classifier", "classify"),
        ("detector", "score"),
    ],
)
def test_model_methods_reject_unusable_input(models, kind, method, lists, message):
    with pytest.raises(me.InputError, match=message):
        getattr(models[kind], method)(lists)


@pytest.mark.parametrize(
    "convert", [me.read, lambda table: table, lambda table: me.read(table)[1:]]
)
def test_evaluate_rejects_novel_tables(models, convert):
    with pytest.raises(me.InputError, match="not fitted on"):
        me.evaluate(models["chain"], convert(pa.table({"pages": NOVEL_LISTS})))


def test_gaussian_model_rejects_all_nan_input():
    with pytest.raises(me.InputError, match="is null"):
        me.HMM([1], [[1]], me.Gaussian([0], [1])).score([np.full(30, np.nan)])


def test_short_novel_list_has_a_finite_score(models):
    chain = models["chain"]

    assert chain.score([["x"]]) == pytest.approx([np.log(chain.novel_probability)])


def test_novel_batch_of_a_known_input_is_scored(models, monkeypatch):
    monkeypatch.setattr(me.HMM, "_batch_events", 30)
    lists = [["x"] * 30, ["a"] * 30]

    assert me.evaluate(models["hmm"], lists)["novel_events"].to_pylist() == [30]
    assert models["hmm"].continuation(lists, 1, threads=1)["events"].to_pylist() == [["a"], ["a"]]


def test_detector_flags_novel_input_and_rejects_null_input(models):
    assert models["detector"].detect(NOVEL_LISTS)["outlier"].to_pylist() == [True] * 3
    with pytest.raises(me.InputError, match="is null"):
        models["detector"].detect(NULL_LISTS)
