"""Wrong timestamps and clock changes, against the same stream with correct times."""

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.stream.ordering import Origin
from markov_engine.stream.partition_clock import WINDOW_SIZE
from tests.streams import COLUMNS, EPOCH, feed, gathered, model_of, rows

MODEL = model_of("hmm", np.random.default_rng(0))
HOUR = 3600


def shift_times(table, seconds):
    times = table["ts"].cast(pa.int64()).to_numpy() + np.rint(seconds * 1e6).astype(np.int64)
    return table.set_column(1, "ts", pa.array(times, pa.timestamp("us")))


def run_stream(table, batch_size, *, snapshot_every=0, idle_seconds=0, **options):
    scorer = me.StreamScorer(MODEL, **(COLUMNS | options))
    outputs = []
    for index, batch in enumerate(table.to_batches(batch_size), 1):
        outputs.append(scorer.push(batch))
        if idle_seconds:
            outputs.append(scorer.idle(idle_seconds))
        if snapshot_every and index % snapshot_every == 0:
            scorer = me.StreamScorer.restore(MODEL, scorer.snapshot())
    return [*outputs, scorer.close()], scorer.counts


def list_sessions(outputs, excluded_keys=()):
    return sorted(
        (row["key"], row["length"], row["partial"], round(row["log_likelihood"], 9))
        for row in gathered(outputs, "sessions").to_pylist()
        if row["key"] not in excluded_keys
    )


@pytest.mark.parametrize("seed", range(24))
def test_corrupted_timestamps_leave_other_keys_unchanged(seed):
    rng = np.random.default_rng(seed)
    lateness = (0, 10)[seed % 2]
    table = feed(rng, events=400, users=60, disorder=lateness)
    count = rng.integers(1, WINDOW_SIZE)
    first_index = rng.choice([0, 1, rng.integers(400 - count), 400 - count])
    is_burst = seed % 3 == 0
    indices = first_index + np.arange(count) if is_burst else rng.choice(400, count, replace=False)
    errors = np.zeros(400)
    size = 1 if is_burst else count
    errors[indices] = rng.choice([-1, 1], size) * 10 ** rng.uniform(0, 9, size)
    corrupted_keys = set(table["user"].take(indices).to_pylist())
    options = {"lateness": f"{lateness}s", "idle_seconds": 0.01 * (seed % 4 == 1)}

    expected, _ = run_stream(table, 400, **options)
    actual, _ = run_stream(
        shift_times(table, errors), (3, 37, 400)[seed % 5 % 3], snapshot_every=9, **options
    )

    assert list_sessions(actual, corrupted_keys) == list_sessions(expected, corrupted_keys)


@pytest.mark.parametrize("batch_size", [1, 200])
def test_key_with_a_timestamp_an_hour_ahead_gets_the_batch_sessions(batch_size):
    table = feed(np.random.default_rng(0), events=200, users=3, disorder=0)
    table = shift_times(table, HOUR * (np.arange(200) == 50))

    outputs, _ = run_stream(table, batch_size, lateness="0s")

    expected = MODEL.score_table(me.read(table, **COLUMNS))
    actual = gathered(outputs, "sessions").sort_by(
        [("key", "ascending"), ("start_time", "ascending")]
    )
    assert actual["log_likelihood"].to_pylist() == pytest.approx(
        expected["log_likelihood"].to_pylist()
    )


def test_session_without_gap_recovers_from_a_timestamp_an_hour_ahead():
    table = feed(np.random.default_rng(0), events=100, users=1, disorder=0)
    table = shift_times(table, HOUR * (np.arange(100) == 50))

    _, counts = run_stream(table, 1, lateness="0s", gap=None)

    assert counts["late"] == 3
    assert counts["events"] == 97


@pytest.mark.parametrize(("error", "burst_length"), [(HOUR, 80), (-HOUR, 500)])
def test_burst_from_one_client_leaves_other_keys_unchanged(error, burst_length):
    table = feed(np.random.default_rng(1), events=300)
    burst = pa.table(rows(*(("client", 150 + error + index, 0) for index in range(burst_length))))

    expected, _ = run_stream(table, 50)
    actual, _ = run_stream(pa.concat_tables([table[:150], burst, table[150:]]), 50)

    assert list_sessions(actual, {"client"}) == list_sessions(expected)


@pytest.mark.parametrize("batch_size", [2, 600])
@pytest.mark.parametrize("disorder", [0, 10])
@pytest.mark.parametrize("step", [HOUR, HOUR // 2, 365 * 24 * HOUR])
def test_clock_change_keeps_every_session(step, disorder, batch_size):
    table = feed(np.random.default_rng(2), events=600, disorder=disorder)
    is_after_change = table["ts"].cast(pa.int64()).to_numpy() >= (EPOCH + 300) * 10**6
    changed = shift_times(table, -step * is_after_change)
    options = {"lateness": f"{disorder}s"}

    expected, _ = run_stream(table, 600, **options)
    actual, counts = run_stream(changed, batch_size, snapshot_every=7, **options)

    assert list_sessions(actual) == list_sessions(expected)
    assert counts["clock_changes"] == 1
    assert gathered(actual, "events")["time"].sort().equals(changed["ts"].sort())


@pytest.mark.parametrize("step", [47, 1000])
def test_clock_change_of_any_size_loses_no_event(step):
    table = feed(np.random.default_rng(3), events=600, disorder=0)

    _, counts = run_stream(shift_times(table, -step * (np.arange(600) >= 300)), 5, lateness="0s")

    assert counts["events"] == 600


def test_clock_change_on_a_sparse_live_feed_loses_no_event():
    table = pa.table(rows(*((f"u{index % 5}", 30 * index, 0) for index in range(80))))

    _, counts = run_stream(shift_times(table, -HOUR * (np.arange(80) >= 40)), 1, idle_seconds=30)

    assert counts["events"] == 80


def test_clock_change_reaches_a_partition_with_few_events():
    table = feed(np.random.default_rng(4), events=400, disorder=0)
    changed = shift_times(table, -HOUR * (np.arange(400) >= 200))
    scorer = me.StreamScorer(MODEL, **COLUMNS)

    outputs = [
        scorer.push(changed[index : index + 1], origin=Origin(partition=int(index % 37 == 20)))
        for index in range(400)
    ]

    expected, _ = run_stream(table, 400)
    assert list_sessions([*outputs, scorer.close()]) == list_sessions(expected)


def test_idle_rejects_a_late_event_without_further_input():
    scorer = me.StreamScorer(MODEL, **COLUMNS)
    scorer.push(rows(*((f"u{index}", index / 10, 0) for index in range(50)), ("late", -HOUR, 0)))

    assert scorer.idle(15).rejected["reason"].to_pylist() == ["late"]


def test_live_feed_is_scored_after_the_lateness_despite_having_few_events():
    scorer = me.StreamScorer(MODEL, **COLUMNS, lateness="10s")

    for index in range(6):
        scorer.push(rows((f"u{index}", 4 * index, 0)))
        scorer.idle(4)

    assert scorer.counts["events"] == 4  # those at 0, 4, 8 and 12 s, at 24 s
