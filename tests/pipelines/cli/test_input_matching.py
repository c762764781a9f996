"""Commands and transforms match equivalent spellings, and fail on unusable input."""

from pathlib import Path

import apache_beam as beam
import pytest

import markov_engine as me
from markov_pipelines import Score, ToSequences

FLAGS = "--key user --events page"


def write_pages(name, pages):
    Path(name).write_text("user,page\n" + "".join(f"u,{page}\n" for page in pages))


@pytest.fixture
def chain(markov):
    """A chain on the symbols 1 and 2, which is also in `model.markov`."""
    model = me.fit_chain([["1", "2", "1"]])
    model.save("model.markov")
    return model


def test_score_matches_integers_written_as_floats(markov, chain):
    write_pages("floats.csv", ["1.0", "2.0"])

    (row,) = markov("score model.markov floats.csv", FLAGS).rows

    assert row["log_likelihood"] == pytest.approx(chain.score([["1", "2"]])[0])


@pytest.mark.parametrize(
    ("command", "page", "message"),
    [
        ("predict", "x", "not fitted on"),
        ("score", "", "is null"),
        ("evaluate", "x", "not fitted on"),
    ],
)
@pytest.mark.usefixtures("chain")
def test_command_fails_on_unusable_input(markov, command, page, message):
    write_pages("input.csv", [page] * 20)

    outcome = markov(command, "model.markov input.csv -o output.csv", FLAGS, status=2)

    assert message in outcome.err
    assert not Path("output.csv").exists()


@pytest.mark.usefixtures("chain", "small_batches")
def test_command_counts_novel_events_over_all_batches(markov):
    Path("1.jsonl").write_text('{"pages": ["x", "y"]}\n' * 50)
    Path("2.jsonl").write_text('{"pages": ["1", "2"]}\n' * 50)

    assert "Novel events: 100 of 200" in markov("score model.markov 1.jsonl 2.jsonl").err


def test_score_transform_fails_on_novel_input(compute, chain):
    batches = [me.Sequences.from_lists([["x"] * 10])] * 2

    with pytest.raises(me.InputError, match="20 of 20"):
        compute(lambda begin: begin | beam.Create(batches) | Score(chain))


def test_to_sequences_merges_keys_across_buckets(compute):
    rows = [
        {"user": f"{user}{suffix}", "ts": time, "page": "a"}
        for user in range(10)
        for time, suffix in enumerate(["", ".0", " "])
    ]

    batches = compute(
        lambda begin: begin | beam.Create(rows) | ToSequences(key="user", time="ts", events="page")
    )

    assert me.Sequences.concatenate(batches).lengths.tolist() == [3] * 10


def test_sample_prefix_matches_decomposed_letters(markov):
    Path("text.txt").write_text("\u00e9a\neb\n")
    me.fit_chain(me.read("text.txt", split="letters"), smoothing="none").save("model.markov")

    (row,) = markov("sample model.markov --count 1 --length 1 --prefix e\u0301").rows

    assert row["events"] == ["a"]


def test_evaluate_matches_label_keys_written_as_floats(markov):
    Path("events.csv").write_text("user,page\n1,a\n2,a\n")
    Path("labels.csv").write_text("user,label\n1.0,normal\n2.0,anomaly\n")
    me.fit_detector(me.read("events.csv", key="user")).save("model.markov")

    assert (
        "2 keys have labels" in markov("evaluate model.markov events.csv --labels labels.csv").err
    )
