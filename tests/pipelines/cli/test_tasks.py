import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from markov_pipelines.jobs import fitting
from tests.samples import sticky_hmm, with_gaps, write_shards

COLUMNS = {"key": "key", "time": "position", "events": "x,y"}
FLAGS = "--key key --time position --events x,y"


@pytest.fixture
def readings(tmp_path, monkeypatch, small_batches):
    monkeypatch.setattr(fitting, "PIPELINE_WORTHY_WORK", 0)
    random = np.random.default_rng(0)
    data = with_gaps(sticky_hmm("poisson", random).sample(30, 20), random, 0.1)
    rows = data.event_table(state=data.detail("label")).drop_columns("event")
    for name, column in zip("xy", data.values.T, strict=True):
        rows = rows.append_column(name, pa.array(column, from_pandas=True))
    rows = rows.append_column("kind", pa.array(rows["key"].to_numpy() % 2))
    write_shards(rows, tmp_path / "rows", random, 4)
    pyarrow.csv.write_csv(rows, tmp_path / "rows.csv")
    return rows


@pytest.mark.parametrize(
    "options",
    [
        {"states": 2, "emission": "gaussian", "method": "lbfgs"},
        {"states": 2, "emission": "gaussian-mixture", "structure": "left-to-right"},
        {"states": "1..3", "emission": "poisson"},
        {"label": "state", "emission": "gaussian", "covariance": "diagonal"},
    ],
)
def test_an_hmm_of_numbers_on_beam_is_the_one_in_memory(markov, readings, options):
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    said = markov("fit hmm rows", FLAGS, flags, "--max-iterations 4 -o m").err
    assert ("BIC" in said) == (options.get("states") == "1..3")
    data = me.read(readings, **COLUMNS, label=options.get("label"))
    own = {name: value for name, value in options.items() if name != "label"}
    expected = me.fit_hmm(data, max_iterations=4, **own)
    rows = sorted(markov("score m rows.csv").rows, key=lambda row: int(row["key"]))
    assert_allclose([row["log_likelihood"] for row in rows], expected.score(data), rtol=1e-8)
    assert "moves to" in markov("show m").out
    assert json.loads(markov("show m --json").out)["emission"] == options["emission"]


def test_a_classifier_on_beam_is_the_one_in_memory(markov, readings):
    markov("fit classifier rows", FLAGS, "--label kind --objective mmi -o m")
    data = me.read(readings, **COLUMNS, label="kind")
    expected = me.fit_classifier(data, objective="mmi")
    rows = sorted(markov("classify m rows --every").rows, key=lambda row: row["key"])
    assert_allclose([row["probabilities"] for row in rows], expected.probabilities(data), atol=1e-7)
    assert markov("evaluate m rows").rows == [
        pytest.approx(me.evaluate(expected, data).to_pylist()[0])
    ]
    assert "prior" in markov("show m").out
    assert "is a classifier" in markov("predict m rows", status=2).err


def test_decoded_and_imputed_events_join_back_to_the_input(markov, readings):
    markov("fit hmm rows", FLAGS, "--label state --emission poisson -o m")
    markov("decode m rows --per-event -o states.parquet")
    joined = (
        pq.read_table("states.parquet")
        .select(["key", "time", "state"])
        .rename_columns(["key", "position", "found"])
        .join(readings, ["key", "position"])
    )
    agreement = np.mean(joined["found"].to_numpy() == joined["state"].to_numpy())
    assert len(joined) == len(readings)
    assert markov("evaluate m rows").rows[0]["accuracy"] == pytest.approx(agreement)
    assert agreement > 0.9
    filled = markov("impute m rows --per-event").rows
    assert all(None not in row["event"] for row in filled)
    assert sum(row["imputed"] for row in filled) == len(readings) - len(readings.drop_null())
    markov("predict m rows -o next.csv")


def test_numbers_stream_from_json_and_a_bad_one_is_rejected(markov, readings, tmp_path):
    markov("fit hmm rows", FLAGS, "--states 2 --emission gaussian --max-iterations 2 -o m")
    rows = [{"x": 1, "y": 2.5}, {"x": "broken", "y": 1}, {"x": None, "y": 3}, {"x": 0.5, "y": 1}]
    lines = [
        {"key": 1, "position": at, **row, "both": list(row.values())} for at, row in enumerate(rows)
    ]
    (tmp_path / "live.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    expected = me.load("m").score([[[1.0, 2.5], [None, 3.0], [0.5, 1.0]]])[0]
    for events in ("", "--events both"):
        done = markov("stream m live.jsonl", events)
        assert done.rows[-1]["log_likelihood"] == pytest.approx(expected)
        assert "1 malformed" in done.err


def test_text_is_modelled_forecast_and_sampled(markov, tmp_path):
    (tmp_path / "book.txt").write_text("the cat sat\n" * 30)
    (tmp_path / "new.txt").write_text("the c\n")
    markov("fit chain book.txt --split letters --order 0..3 --smoothing none --end -o m")
    assert markov("predict m new.txt --top 1").rows[0]["next_events"] == ["a"]
    assert markov("predict m new.txt --length 4").rows[0]["events"] == list("at s")
    drawn = markov("sample m --count 2 --prefix th").rows
    assert [row["events"] for row in drawn] == [list("e cat sat")] * 2
    assert markov("evaluate m book.txt").rows[0]["perplexity"] == pytest.approx(1)
