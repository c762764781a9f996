import json
from pathlib import Path

import pytest

import markov_engine as me

FLAGS = "--key user --time ts --events page --gap 5m"


@pytest.fixture
def ruin(tmp_path):
    (tmp_path / "ruin.csv").write_text(
        "broke,one,two,rich\n1,0,0,0\n.5,0,.5,0\n0,.5,0,.5\n0,0,0,1\n"
    )


def test_a_matrix_is_analysed_in_sentences_json_and_tables(markov, ruin):
    said = markov("analyze ruin.csv --target rich --start one --steps 2").out
    assert '"rich" is reached with probability 33.3%' in said
    assert 'Dead ends, which lead only to themselves: "broke", "rich"' in said
    found = json.loads(markov("analyze ruin.csv --json --start one --steps 2").out)
    assert (found["stationary"], found["after"]) == (
        [[1, 0, 0, 0], [0, 0, 0, 1]],
        [0.5, 0.25, 0, 0.25],
    )
    rows = markov("analyze ruin.csv --table absorption").rows
    assert {
        "state": "two",
        "class_of": "rich",
        "probability": pytest.approx(2 / 3),
        "steps": pytest.approx(2),
    } in rows
    assert [row["period"] for row in markov("analyze ruin.csv --table states").rows] == [1, 2, 2, 1]
    for table in ("eigenvalues", "visits", "hitting", "removal"):
        markov(f"analyze ruin.csv --target rich --table {table} -o {table}.csv")
    assert markov("analyze ruin.csv --dot").out.startswith("digraph")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target ritch", 'did you mean "rich"'),
        ("--table removal", "needs --target"),
        ("--table intervals", "only a fitted chain"),
        ("-o ruin.csv", "holds the input"),
    ],
)
def test_a_mistake_is_named(markov, ruin, flags, message):
    assert message in markov("analyze ruin.csv", flags, status=2).err


def test_two_fits_are_compared(markov):
    for name, text in (("old", "abac" * 50), ("new", "abab" * 50)):
        me.fit_chain([list(text)]).save(name)
    assert '"a" to "c": from 50% to 0%' in markov("analyze new --against old").out


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("kind", ["chain", "hmm --states 2", "detector --false-alarm-rate 0.2"])
def test_a_report_on_beam_counts_what_one_in_memory_does(markov, events, kind):
    markov("fit", kind, "events", FLAGS, "-o m")
    markov("report m events -o r.html")
    expected = me.make_report(me.load("m"), events, "m").html
    assert Path("r.html").read_text().split("<h2>")[0] == expected.split("<h2>")[0]
