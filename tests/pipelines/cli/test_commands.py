import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.hmm.options import HMMOptions
from tests.samples import assert_same_counts, assert_same_hmm

FLAGS = "--key user --time ts --events page --gap 5m"
COLUMNS = {"key": "user", "time": "ts", "events": "page", "gap": "5m"}
MARKOV = [sys.executable, "-m", "markov_pipelines"]


def test_fit_score_and_decode_equal_python_and_default_to_the_models_columns(markov, events):
    fitted = markov("fit hmm events", FLAGS, "--states 2 --seed 3 -o m.markov")
    assert "iteration 1: log-likelihood" in fitted.err
    assert "events a second" in fitted.err
    data = me.read(events, **COLUMNS)
    model = me.load("m.markov")
    assert_same_hmm(model, me.fit_hmm(data, 2, seed=3))
    assert [row["log_likelihood"] for row in markov("score m.markov events").rows] == model.score(
        data
    ).tolist()
    markov("decode m.markov events --method posterior --conditional -o paths.parquet")
    assert pq.read_table("paths.parquet").equals(model.decode(data, "posterior", conditional=True))


def test_a_model_fitted_on_event_rows_scores_sequence_rows_into_any_format(markov, events):
    markov("fit chain events", FLAGS, "-o m.markov")
    pq.write_table(pa.table({"visit": [["a", "new"], []]}), "lists.parquet")
    markov("score m.markov lists.parquet -o out.csv")
    markov("score m.markov lists.parquet -o out.jsonl")
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert list(rows[0]) == [
        "key",
        "length",
        "log_likelihood",
        "surprisal_per_event",
        "novel_events",
    ]
    assert [(row["key"], row["novel_events"]) for row in rows] == [("0", "1"), ("1", "0")]
    first = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert (
        first["surprisal_per_event"]
        == -first["log_likelihood"] / 2
        == float(rows[0]["surprisal_per_event"])
    )


def test_a_fit_from_an_initial_model_keeps_its_weight_column(markov):
    pq.write_table(pa.table({"x": [["a"], ["b"]], "w": [3, 1]}), "w.parquet")
    markov("fit hmm w.parquet --weight w --states 1 -o first.markov")
    markov("fit hmm w.parquet --initial first.markov --pseudo-count 0 -o second.markov")
    assert me.load("second.markov").emission.probabilities.tolist() == [[0.75, 0.25]]


def test_merging_two_days_equals_one_fit_on_both(markov):
    pq.write_table(pa.table({"x": [list("abca"), list("b")]}), "monday.parquet")
    pq.write_table(pa.table({"x": [list("zab")]}), "tuesday.parquet")
    for name in ("monday", "tuesday"):
        markov(f"fit chain {name}.parquet --order 2 --end -o {name}.markov")
    markov("fit chain *.parquet --order 2 --end -o both.markov")
    markov("merge monday.markov tuesday.markov -o merged.markov")
    assert Path("merged.markov").read_bytes() == Path("both.markov").read_bytes()


def test_show_prints_grams_and_json_and_keeps_symbols_inert(markov):
    odd = "[red]\x1b[2Jx"
    me.fit_chain([["a", odd, "a", odd]], smoothing="none").save("c.markov")
    me.fit_hmm([["a", odd]], 2).save("h.markov")
    me.MarkovChain.from_matrix([[1.0]], symbols=[odd]).save("g.markov")
    for name in "chg":
        shown = markov(f"show {name}.markov").out
        assert "[red]\\x1b[2Jx" in shown
        assert odd in json.loads(markov(f"show {name}.markov --json").out)["symbols"]
    assert markov("show c.markov --grams 2 --top 1").rows == [{"gram": ["a", odd], "count": 2}]
    assert json.loads(markov("show c.markov --json").out)["transitions"] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit chain nowhere -o old.parquet", "nowhere: no such file"),
        ("fit chain events --key usr --events page -o old.parquet", 'did you mean "user"'),
        (
            "fit chain holes.csv --key user -o old.parquet",
            'holes.csv: column "user" has no value in row 2',
        ),
        ("fit hmm holes.csv --key user --states 2 -o old.parquet", 'column "user" has no value'),
        (f"fit chain events {FLAGS} --smoothing laplace -o old.parquet", "no smoothing method"),
        (f"fit chain events {FLAGS} --runner nope -o old.parquet", "--runner"),
        (f"fit chain events {FLAGS} -o old.parquet -- --no_such_option=1", "no_such_option"),
        (f"fit chain events {FLAGS} -o events", "is a folder"),
        ("fit chain holes.csv --key user -o holes.csv", "holds the input"),
        ("score c.markov holes.csv --key user -o old.parquet", "has no value"),
        (f"score c.markov events {FLAGS} -o out.xlsx", "name a .parquet"),
        ("score c.markov holes.csv --key user -o new/out/", "has no value"),
        ("score c.markov holes.csv --key user -- more.csv", "not a Beam option"),
        ("score holes.csv events -o old.parquet", "holes.csv: not a model file"),
        ("decode c.markov events -o old.parquet", "no hidden states"),
        ("merge c.markov nowhere -o old.parquet", "nowhere: no such file"),
    ],
)
def test_a_mistake_exits_with_two_and_one_line_and_leaves_the_output(
    markov, events, command, message
):
    Path("holes.csv").write_text("user,page\na,x\n,y\n")
    Path("old.parquet").write_text("as it was")
    me.fit_chain([["x"]]).save("c.markov")
    before = sorted(os.listdir())
    (line,) = markov(command, status=2).err.splitlines()
    assert message in line
    assert (Path("old.parquet").read_text(), sorted(os.listdir())) == ("as it was", before)


def test_a_workers_error_reaches_the_shell_without_beams_traceback(tmp_path):
    (tmp_path / "e.csv").write_text("user,page\na,x\n,y\n")
    done = subprocess.run(
        [*MARKOV, *["fit", "chain", "e.csv", "--key", "user", "-o", "m"]],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_a_closed_pipe_ends_quietly(tmp_path):
    pq.write_table(pa.table({"x": [[1]] * 50_000}), tmp_path / "e.parquet")
    me.fit_chain([[1]]).save(tmp_path / "m")
    with subprocess.Popen(
        [*MARKOV, "score", "m", "e.parquet"], cwd=tmp_path, stdout=-1, stderr=-1
    ) as process:
        assert json.loads(process.stdout.readline())["key"] == 0
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *MARKOV[1:], "--help"], capture_output=True, text=True
    )
    assert "decode" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "pyarrow", "apache_beam"))


def test_help_states_the_engines_defaults(markov):
    shown = " ".join(markov("fit hmm --help").out.split())
    for name, value in vars(HMMOptions(2)).items():
        if name not in ("states", "initial", "fixed"):
            assert (
                f"[default: {value}]"
                in shown.split(f"--{name.replace('_', '-')} ")[1].split(" --")[0]
            )


def test_the_demo_finds_the_states_that_generated_its_data_and_runs_twice(markov):
    markov("demo")
    shown = markov("demo").out.split("true state")[1].split()
    assert {"browsing", "comparing", "buying", "stuck"} <= set(shown)
    assert min(float(word[:-1]) for word in shown if word.endswith("%")) > 85


def test_real_clicks_fit_as_in_memory(markov, shared_data):
    path = shared_data / "clicks/fifa.parquet"
    markov("fit chain", path, "--order 2 -o m.markov")
    assert_same_counts(me.load("m.markov"), me.fit_chain(me.read(path), 2))
    assert (me.load("m.markov").counts.events, len(me.load("m.markov").symbols)) == (988_802, 3380)


def test_real_log_faults_are_more_surprising_than_normal_sessions(markov, shared_data):
    folder = shared_data / "logs/hdfs"
    markov("fit hmm", folder / "train.parquet", "--key session --states 8 -o m.markov")
    markov("score m.markov", folder / "test.parquet", "-o scores.parquet")
    scores, truth = pq.read_table("scores.parquet"), pq.read_table(folder / "test.parquet")
    assert scores["key"].to_pylist() == truth["session"].to_pylist()
    surprisal, faulty = scores["surprisal_per_event"].to_numpy(), truth["anomalous"].to_numpy()
    assert np.isfinite(surprisal).all()
    assert np.median(surprisal[faulty]) > np.quantile(surprisal[~faulty], 0.9)
