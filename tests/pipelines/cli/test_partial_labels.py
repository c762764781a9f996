from pathlib import Path

import apache_beam as beam
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from markov_pipelines.jobs import fitting
from markov_pipelines.transforms import FitHMM, ReadSequences

# Each of six keys has the events aaabbb.
EXPECTED_TRANSITIONS = [[2 / 3, 1 / 3], [0, 1]]
COLUMNS = {"key": "k", "time": "t", "events": "e", "label": "y"}


def write_rows(path, labels):
    """Write one row an event. The last two keys have no labels."""
    rows = [
        f"{key},{time},{event},{labels[time] if key < 4 else ''}\n"
        for key in range(6)
        for time, event in enumerate("aaabbb")
    ]
    Path(path).write_text("".join(["k,t,e,y\n", *rows]))


@pytest.mark.parametrize("in_pipelines", [False, True])
def test_command_fits_rows_with_empty_labels(markov, small_batches, monkeypatch, in_pipelines):
    write_rows("rows.csv", ["A", "", "", "", "", ""])
    if in_pipelines:
        monkeypatch.setattr(fitting, "PIPELINE_WORTHY_WORK", 0)

    markov(
        "fit hmm rows.csv --key k --time t --events e --label y --states 2 --tolerance 0.001 -o m"
    )

    model = me.load("m")
    assert model.state_names.to_pylist() == ["A", "unnamed-1"]
    assert_allclose(model.transitions, EXPECTED_TRANSITIONS, atol=0.01)


def test_transform_uses_labels_beside_states(compute, tmp_path):
    write_rows(tmp_path / "rows.csv", ["A", "", "A", "", "B", ""])
    read = ReadSequences(str(tmp_path / "rows.csv"), **COLUMNS)

    (model,) = compute(lambda begin: begin | read | FitHMM(2, max_iterations=6))

    assert model.state_names.to_pylist() == ["A", "B"]
    assert_allclose(model.transitions, EXPECTED_TRANSITIONS, atol=0.01)


@pytest.mark.parametrize("labels", [list("AAABBB"), ["A", None, "B"] * 2])
def test_labelled_transform_equals_fit_in_memory(compute, labels):
    data = me.Sequences.from_lists(["aaabbb", "aabbbb"], labels=[labels] * 2)
    batches = beam.Create([data.slice(0, 1), data.slice(1, 2)])

    (model,) = compute(lambda begin: begin | batches | FitHMM(labelled=True, max_iterations=2))

    assert_allclose(model.transitions, me.fit_hmm(data, max_iterations=2).transitions)
