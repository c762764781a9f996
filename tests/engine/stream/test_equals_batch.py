import math
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.stream import scorer as scorer_module
from tests.samples import random_hmm
from tests.streams import COLUMNS, assert_sessions_equal_batch, by_key, feed, gathered, model_of


def run(model, table, random, **options):
    """Push a table in random cuts, and at some of them go through a snapshot."""
    scorer, outputs = me.StreamScorer(model, **COLUMNS, lateness="10s", **options), []
    cuts = np.sort(random.integers(len(table) + 1, size=random.choice([0, 5, 90])))
    for first, last in pairwise([0, *cuts, len(table)]):
        outputs.append(scorer.push(table[first:last]))
        if random.random() < 0.3:
            scorer = me.StreamScorer.restore(model, scorer.snapshot())
    outputs.append(scorer.close())
    assert scorer.open_sessions == scorer.buffered == len(gathered(outputs, "rejected")) == 0
    assert scorer.counts["events"] == len(table)
    return by_key(gathered(outputs, "events")), gathered(outputs, "sessions")


def prefixes(data):
    return [each[: t + 1] for each in data.to_lists() for t in range(len(each))]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "kind", ["chain 0", "chain 1", "chain 3", "chain 2 with END", "hmm", "hmm with zeros"]
)
def test_for_any_cuts_disorder_and_snapshots_the_stream_equals_the_batch(kind, seed, monkeypatch):
    monkeypatch.setattr(scorer_module, "_CHUNK_EVENTS", 100)
    random = np.random.default_rng(seed)
    model, table = model_of(kind, random), feed(random)
    events, sessions = run(model, table, random)
    assert_sessions_equal_batch(sessions, model, table)
    data = me.read(table, **COLUMNS)
    flat = data.to_arrow().flatten().to_pylist()
    assert events["event"].to_pylist() == flat
    assert events["novel"].to_pylist() == [each == 5 for each in flat]
    if not kind.endswith("END"):
        np.testing.assert_allclose(
            events["log_likelihood"], model.score(prefixes(data)), atol=1e-11
        )
    assert not np.isnan(events["surprisal"]).any()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["hmm", "hmm with zeros"])
def test_beliefs_and_states_equal_the_batch_filter(kind, seed):
    random = np.random.default_rng(seed)
    model, table = model_of(kind, random), feed(random, users=150 if seed else 3)
    events, _ = run(model, table, random, belief=True)
    beliefs = model.filter(me.read(table, **COLUMNS))
    np.testing.assert_allclose(events["belief"].to_pylist(), beliefs, atol=1e-13)
    np.testing.assert_allclose(events["state_probability"], beliefs.max(axis=1), atol=1e-13)
    assert events["state"].to_pylist() == [row.argmax() if row.any() else None for row in beliefs]


@pytest.mark.parametrize("kind", ["chain 2", "hmm"])
def test_the_likeliest_next_events_are_those_of_the_likeliest_continuations(kind):
    random = np.random.default_rng(0)
    model, table = model_of(kind, random), feed(random, events=80)
    events, _ = run(model, table, random, next_events=2)
    for row, past in zip(events.to_pylist(), prefixes(me.read(table, **COLUMNS)), strict=True):
        chances = np.exp(
            model.score([[*past, symbol] for symbol in range(5)]) - model.score([past])
        )
        np.testing.assert_allclose(row["next_probabilities"], np.sort(chances)[:-3:-1])
        np.testing.assert_allclose(row["next_probabilities"], chances[row["next_events"]])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("lag", [0, 1, 3, 10**6])
def test_a_lagged_state_is_viterbis_on_the_events_up_to_the_lag(lag, seed):
    random = np.random.default_rng(seed)
    model, table = model_of("hmm", random), feed(random, events=1500 if lag == 3 else 300, users=5)
    events, _ = run(model, table, random, lag=lag)
    lists = me.read(table, **COLUMNS).to_lists()
    places = [t for each in lists for t in range(len(each))]
    paths = model.decode([each[: t + lag + 1] for each in lists for t in range(len(each))])[
        "states"
    ]
    assert events["state"].to_pylist() == [
        path[t].as_py() for path, t in zip(paths, places, strict=True)
    ]
    assert events["filtered_state"].to_pylist() == model.filter(lists).argmax(axis=1).tolist()


def test_a_state_that_falls_far_behind_and_then_wins_is_not_lost():
    model = me.HMM([0.5, 0.5], np.eye(2), me.Categorical([[0.9, 0.1], [0.1, 0.9]]))
    events = [0] * 500 + [1] * 1500
    scorer = me.StreamScorer(model, events="x")
    scorer.push(pa.table({"x": events[:450]}))
    last = (
        me.StreamScorer.restore(model, scorer.snapshot()).push(pa.table({"x": events[450:]})).events
    )
    expected = math.log(0.5) + 500 * math.log(0.1) + 1500 * math.log(0.9)
    assert last["log_likelihood"][-1].as_py() == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(
        last["state_probability"], model.filter([events]).max(axis=1)[450:], atol=1e-9
    )


def test_ten_million_events_on_one_key_neither_drift_nor_underflow():
    random = np.random.default_rng(0)
    model, events = random_hmm(random, 3, 5), random.integers(5, size=10_000_000)
    scorer = me.StreamScorer(model, events="x", belief=True)
    for part in np.split(events, 10):
        (last,) = scorer.push(pa.table({"x": part})).events[-1 + len(part) :].to_pylist()
    assert last["log_likelihood"] == pytest.approx(model.score([events])[0], rel=1e-11)
    np.testing.assert_allclose(last["belief"], model.filter([events[-1000:]])[-1], atol=1e-13)


def test_sessions_that_come_and_go_leave_no_state_behind():
    random = np.random.default_rng(1)
    model, table = model_of("hmm", random), feed(random, events=20_000, users=10**6)
    scorer = me.StreamScorer(model, **COLUMNS, lag=2)
    outputs = [scorer.push(batch) for batch in table.to_batches(500)]
    assert scorer.open_sessions < 50
    assert len(scorer.snapshot()) < 30_000
    assert_sessions_equal_batch(gathered([*outputs, scorer.close()], "sessions"), model, table)
