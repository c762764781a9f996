import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.utils.timestamp import Timestamp

import markov_engine as me
from markov_pipelines import (
    AddFn,
    CountGrams,
    Decode,
    ExpectationStep,
    FitChain,
    FitHMM,
    ReadSequences,
    Score,
    ToRows,
    ToSequences,
    WriteModel,
)
from markov_pipelines.transforms import reading
from tests.samples import assert_same_counts, assert_same_hmm, random_hmm, random_lists, sessions_of

COLUMNS = {"key": "user", "time": "ts", "events": "page", "gap": "5m"}


def sessions(batches):
    data = me.Sequences.concatenate(batches)
    return sorted(zip(data.keys.to_pylist(), data.to_lists(), strict=True))


def by_session(rows):
    return sorted(rows, key=lambda row: (row["key"], row["start_time"]))


@pytest.mark.parametrize("form", ["dicts", "rows", "batches"])
def test_rows_of_any_form_become_the_same_sessions(compute, events, form):
    dicts = events.to_pylist()
    elements = {
        "dicts": [{**row, "extra": at if at % 2 else "text"} for at, row in enumerate(dicts)],
        "rows": [
            beam.Row(user=row["user"], ts=Timestamp(row["ts"].timestamp()), page=row["page"])
            for row in dicts
        ],
        "batches": events.to_batches(70),
    }[form]
    batches = compute(lambda begin: begin | beam.Create(elements) | ToSequences(**COLUMNS))
    assert sessions(batches) == sorted(sessions_of(events, 300))


def test_rows_that_hold_lists_become_sequences(compute):
    rows = [{"id": 1, "x": ["a", None]}, {"id": 2, "x": []}, {"id": 3, "x": ["b"]}]
    batches = compute(lambda begin: begin | beam.Create(rows) | ToSequences(key="id"))
    assert sessions(batches) == [(1, ["a", None]), (2, []), (3, ["b"])]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"key": "user", "events": "page"}, "need a time column"), (COLUMNS, '"user" has no value')],
)
def test_bad_rows_fail_the_job(compute, events, options, message):
    rows = [*events.to_pylist()[:9], {**events.to_pylist()[0], "user": None}]
    with pytest.raises(me.InputError, match=message):
        compute(lambda begin: begin | beam.Create(rows) | ToSequences(**options))


@pytest.mark.usefixtures("small_batches")
def test_many_files_are_listed_inside_the_pipeline(compute, events, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_SEGMENTS_IN_GRAPH", 2)
    batches = compute(lambda begin: begin | ReadSequences(tmp_path / "events", **COLUMNS))
    assert sessions(batches) == sorted(sessions_of(events, 300))


@pytest.mark.usefixtures("small_batches")
def test_a_chain_is_fitted_written_and_used_in_one_pipeline(compute, events, tmp_path):
    def build(begin):
        sequences = begin | ReadSequences(tmp_path / "events", **COLUMNS)
        model = sequences | FitChain(order=2)
        _ = model | WriteModel(tmp_path / "m.markov")
        return sequences | Score(model) | ToRows()

    data = me.read(events, **COLUMNS)
    expected = me.fit_chain(data, order=2)
    assert by_session(compute(build)) == expected.score_table(data).to_pylist()
    assert_same_counts(me.load(tmp_path / "m.markov"), expected)


@pytest.mark.usefixtures("small_batches")
def test_the_unrolled_fit_equals_the_fit_in_memory(compute, events, tmp_path):
    options = {"states": 2, "restarts": 2, "max_iterations": 12, "tolerance": 1e-3}
    (model,) = compute(
        lambda begin: begin | ReadSequences(tmp_path / "events", **COLUMNS) | FitHMM(**options)
    )
    expected = me.fit_hmm(me.read(events, **COLUMNS), **options)
    assert model.training.iterations == expected.training.iterations < 12
    assert_same_hmm(model, expected)


def test_sums_and_paths_equal_those_in_memory(compute, tmp_path):
    random = np.random.default_rng(0)
    model, data = random_hmm(random, 3, 4), me.Sequences.from_lists(random_lists(random, 30, 4, 9))
    model.save(tmp_path / "m.markov")
    batches = [data.slice(at, at + 6) for at in range(0, 30, 6)]
    (counts,) = compute(
        lambda begin: begin | beam.Create(batches) | ExpectationStep(tmp_path / "m.markov")
    )
    np.testing.assert_allclose(counts.emission, model.expected_counts(data).emission)
    (grams,) = compute(lambda begin: begin | beam.Create(batches) | CountGrams(2))
    assert grams.grams(3).equals(me.count_grams(data, 2).grams(3))
    rows = compute(lambda begin: begin | beam.Create(batches) | Decode(model) | ToRows())
    assert sorted(rows, key=lambda row: row["key"]) == model.decode(data).to_pylist()


def test_the_combiner_adds_along_every_path():
    add = AddFn()

    def accumulator(*values):
        result = add.create_accumulator()
        for value in values:
            result = add.add_input(result, value)
        return result

    merged = add.merge_accumulators(
        [accumulator(1, 2, 4), accumulator(), add.compact(accumulator(8))]
    )
    assert add.extract_output(add.merge_accumulators([merged, accumulator(16)])) == 31
    assert add.extract_output(add.merge_accumulators([accumulator()])) is None


def test_arguments_are_checked_when_the_graph_is_built():
    with pytest.raises(me.InputError, match="smoothing"):
        FitChain(smoothing="laplace")
    with pytest.raises(me.InputError, match="HMM"):
        Decode(me.fit_chain([[1]]))


def test_fitting_to_nothing_is_an_error(compute):
    with pytest.raises(me.InputError, match="no events"):
        compute(lambda begin: begin | beam.Create([]) | FitChain())


def test_the_unrolled_fit_runs_with_its_default_number_of_steps(compute):
    data = me.Sequences.from_lists(["abcabcabb"])
    (model,) = compute(lambda begin: begin | beam.Create([data]) | FitHMM(2))
    assert_same_hmm(model, me.fit_hmm(data, 2))


def test_a_key_is_one_key_whichever_way_a_batch_types_it(compute):
    batches = [
        pa.record_batch({"k": [key], "t": [at], "e": ["a"]}) for at, key in enumerate([7, "7"])
    ]
    found = compute(
        lambda begin: begin | beam.Create(batches) | ToSequences(key="k", time="t", events="e")
    )
    assert sessions(found) == [("7", ["a", "a"])]


def test_scores_survive_beams_runtime_type_checks():
    with beam.Pipeline("FnApiRunner", argv=["--runtime_type_check"]) as pipeline:
        rows = (
            pipeline
            | beam.Create([{"k": 1, "x": ["a"]}, {"k": 2, "x": None}])
            | ToSequences(key="k")
        )
        lengths = (
            rows | Score(me.fit_chain([["a"]])) | ToRows() | beam.Map(lambda row: row["length"])
        )
        assert_that(lengths, equal_to([1, 0]))
