import gc
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.io.model_file import pack, unpack
from markov_engine.stream.ordering import Origin
from markov_engine.stream.partition_clock import MIN_EVENTS_TO_CONFIRM_JUMP, WINDOW_SIZE
from tests.streams import COLUMNS, EPOCH, feed, gathered, model_of, rows

MODEL = me.fit_chain([list("abcabcaab")], end=True)
YEAR_2099 = 4_070_908_800 - EPOCH


def scorer(**options):
    return me.StreamScorer(MODEL, **(COLUMNS | options))


def pages(output):
    return "".join(output.events["event"].to_pylist())


def make_heartbeats(seconds):
    """Return enough events, of distinct keys, to corroborate a time."""
    return rows(*((f"heartbeat-{index}", seconds, "") for index in range(WINDOW_SIZE)))


def test_events_wait_for_the_lateness_and_equal_times_keep_source_order():
    stream = scorer(lateness="5s")
    assert pages(stream.push(rows(("u", 3, "c"), ("u", 1, "b")))) == ""
    assert pages(stream.push(rows(("u", 1, "a"), ("v", 6, "x")))) == ""
    assert pages(stream.push(make_heartbeats(6))) == "ba"
    assert pages(stream.close()) == "cx"


def test_push_with_zero_lateness_emits_event_immediately():
    stream = scorer(lateness="0s")
    events = [("u", 5, "a"), ("u", 5, "b"), ("v", 7200, "c")]
    assert [pages(stream.push(rows(event))) for event in events] == ["a", "b", "c"]


def test_push_rejects_event_behind_watermark():
    stream = scorer(lateness="0s")
    stream.push(make_heartbeats(5))

    outputs = [stream.push(rows(("v", 4, "c"))), stream.push(make_heartbeats(6))]

    (reject,) = gathered(outputs, "rejected").to_pylist()
    assert reject["reason"] == "late"
    assert json.loads(reject["record"])["page"] == "c"
    assert stream.counts["late"] == 1


def test_what_is_late_does_not_depend_on_the_cuts():
    rng = np.random.default_rng(0)
    table = feed(rng, events=1000)
    delays = rng.integers(200, size=1000) * (rng.random(1000) < 0.05)
    table = table.take(np.argsort(np.arange(1000) + delays, kind="stable"))
    found = []
    for size in (1000, 7):
        stream = scorer()
        found.append(
            gathered(
                [*map(stream.push, table.to_batches(size)), stream.close()], "rejected"
            ).sort_by("record")
        )
    assert len(found[0]) > 20
    assert found[0].equals(found[1])


def test_a_session_closes_once_the_watermark_is_more_than_the_gap_past_it():
    stream = scorer(lateness="0s")
    stream.push(rows(("u", 0, "a")))
    assert not stream.push(make_heartbeats(20)).sessions
    assert stream.push(make_heartbeats(20.001)).sessions["key"].to_pylist() == ["u"]
    assert stream.open_sessions == WINDOW_SIZE


@pytest.mark.parametrize("before", [0, 1])
def test_times_from_2099_make_nothing_late_and_are_not_lost(before):
    stream = scorer(lateness="0s")
    events = [("u", 0, "a")] * before + [("u", YEAR_2099, "x")] * 3 + [("u", 1, "b"), ("u", 2, "c")]
    output = stream.push(rows(*events))
    assert (pages(output), len(output.rejected), len(output.sessions)) == (
        "a" * before + "bc",
        0,
        0,
    )
    assert pages(stream.close()) == "xxx"


def test_a_real_jump_is_believed_once_enough_events_agree_or_the_wall_clock_does():
    month, stream = 30 * 86400, scorer(lateness="0s")
    output = stream.push(
        rows(
            ("u", 0, "a"), *(("v", month + at, "b") for at in range(MIN_EVENTS_TO_CONFIRM_JUMP + 1))
        )
    )
    assert (stream.buffered, len(output.sessions)) == (0, 1)
    assert (
        pages(stream.push(rows(("v", 2 * month, "c")), origin=Origin(now=EPOCH + 2 * month))) == "c"
    )


def test_a_quiet_feed_scores_what_waits_and_then_closes_its_sessions():
    stream = scorer(lateness="5s")
    stream.push(rows(("u", 0, "a")))
    assert [pages(stream.idle(seconds)) for seconds in (4, 5)] == ["", "a"]
    assert [len(stream.idle(seconds).sessions) for seconds in (25, 26)] == [0, 1]


def test_a_pause_makes_an_event_late_only_if_its_own_session_has_moved_past_it():
    stream = scorer(lateness="5s")
    stream.push(rows(("u", 3, "a")))
    stream.idle(10)
    stream.push(rows(("u", 2, "x"), ("v", 2, "b"), ("u", 3, "c")))
    output = stream.close()
    assert pages(output) == "bc"
    assert json.loads(output.rejected["record"][0].as_py())["page"] == "x"


def test_a_partition_that_is_behind_holds_the_watermark_back():
    stream = scorer(lateness="0s")
    assert pages(stream.push(rows(("u", 10, "b"), ("u", 500, "d")), origin=Origin(0, {1}))) == ""
    assert pages(stream.push(rows(("v", 5, "a"), ("v", 20, "c")), origin=Origin(1))) == "abc"


def test_redeliveries_are_dropped_across_snapshots():
    stream = scorer(id="n", lateness="0s")
    first = rows(("u", 0, "a"), ("v", 1, "b"), ("u", 0, "a"), ("u", 2, "c"), ("u", 2, "c"))
    assert pages(stream.push(first.append_column("n", [1, 1, 1, None, None]))) == "abcc"
    stream = me.StreamScorer.restore(MODEL, stream.snapshot())
    assert stream.push(first[1:2].append_column("n", ["1"])).rejected["reason"].to_pylist() == [
        "duplicate"
    ]
    assert stream.counts["duplicate"] == 2


def test_malformed_rows_are_rejected_with_their_reason_and_the_rest_go_on():
    times = [
        "soon",
        "2024-01-01T00:00:01Z",
        None,
        "2024-01-01T00:00:02Z",
        "2024-01-01 00:00:03",
        "7",
        "2024-01-01T01:00:04+01:00",
    ]
    users = ["u", "u", "u", None, "u", "u", "u"]
    output = scorer(lateness="0s").push(
        pa.table({"user": users, "ts": times, "page": list("xaxxxxb")})
    )
    assert pages(output) == "ab"
    details = " | ".join(output.rejected["detail"].to_pylist())
    assert output.rejected["reason"].to_pylist() == ["malformed"] * 5
    for cause in (
        '"user" has no value',
        '"ts" has no value',
        '"soon"',
        "times with no zone",
        "holds numbers",
    ):
        assert cause in details


@pytest.mark.parametrize(
    ("times", "gap"),
    [
        ([EPOCH, EPOCH + 20, EPOCH + 41], "20s"),
        ([EPOCH + 0.25, EPOCH + 20.25, EPOCH + 40.5], "20s"),
        ([EPOCH * 10**9 + each for each in (1, 3, 6)], "2ns"),
        ([EPOCH * 1000 + each for each in (0, 5, 11)], 5),
        ([-1, 4, 10], 5),
        (pa.array([0, 1, 3], pa.date32()), "1d"),
    ],
)
def test_times_of_any_type_cut_sessions_as_in_batch_and_come_back_unchanged(times, gap):
    table, stream = pa.table({"user": [7] * 3, "ts": times, "page": list("abc")}), scorer(gap=gap)
    outputs = [stream.push(table[:1]), stream.push(table[1:]), stream.close()]
    expected = MODEL.score_table(me.read(table, **COLUMNS | {"gap": gap}))
    assert gathered(outputs, "sessions").drop_columns("partial").equals(expected)


def test_at_the_bound_on_keys_the_quietest_sessions_close_as_partial():
    stream = scorer(max_keys=2, lateness="0s")
    (closed,) = stream.push(
        rows(("u", 0, "a"), ("v", 1, "a"), ("u", 2, "b"), ("w", 3, "a"))
    ).sessions.to_pylist()
    assert (closed["key"], closed["partial"], stream.counts["closed_at_bound"]) == ("v", True, 1)
    assert closed["log_likelihood"] == pytest.approx(np.log(MODEL.start[0]))


def test_at_the_bound_on_waiting_events_the_earliest_are_scored_early():
    stream = scorer(max_buffered=2, lateness="1h")
    assert (
        pages(stream.push(rows(("u", 3, "c"), ("u", 1, "a"), ("u", 2, "b"), ("u", 4, "a")))) == "ab"
    )
    assert (stream.buffered, stream.counts["released_at_bound"]) == (2, 2)


def test_columns_default_to_the_models_and_frames_are_taken():
    frame = pd.DataFrame(
        {"user": [1, 1], "ts": pd.to_datetime([0, 100], unit="s"), "page": ["a", "b"]}
    )
    stream = me.StreamScorer(me.fit_chain(me.read(frame, **COLUMNS)))
    outputs = [stream.push(frame), stream.close()]
    assert gathered(outputs, "sessions")["key"].to_pylist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "usr"}, 'did you mean "user"'),
        ({"key": None}, "--key"),
        ({"gap": 5}, "needs a unit"),
        ({"lag": 2}, "a chain has none"),
        ({"lateness": "-1s"}, "lateness must be"),
    ],
)
def test_a_wrong_call_is_an_error_and_not_a_stream_of_rejects(options, message):
    with pytest.raises(me.InputError, match=message):
        scorer(**options).push(rows(("u", 0, "a")))


def test_a_snapshot_is_refused_by_another_model():
    with pytest.raises(me.InputError, match="another model"):
        me.StreamScorer.restore(me.fit_chain([list("ab")]), scorer().snapshot())


@pytest.mark.parametrize(("kind", "options"), [("chain 2 with END", {}), ("hmm", {"lag": 3})])
def test_a_snapshot_with_wrong_contents_is_refused_or_runs(kind, options):
    random = np.random.default_rng(0)
    model, table = model_of(kind, random), feed(random, nulls=0.3)
    stream = me.StreamScorer(model, **COLUMNS, **options)
    stream.push(table[:200])
    fields, refused = unpack(io.BytesIO(stream.snapshot()), "snapshot"), 0
    for name, value in fields.items():
        wrong = [None, -1, "x", np.zeros(0)]
        if isinstance(value, np.ndarray):
            wrong += [value[1:], random.integers(-9, 10**4, value.shape).astype(value.dtype)]
        for each in wrong:
            pack(fields | {name: each}, packed := io.BytesIO(), compress=False)
            try:
                restored = me.StreamScorer.restore(model, packed.getvalue())
            except me.InputError:
                refused += 1
            else:
                assert len(restored.push(table[200:]).events) + len(restored.close().events) > 0
    assert refused > 3 * len(fields)


def test_on_a_feed_that_keeps_wall_time_a_wrong_time_zone_makes_nothing_late():
    stream = scorer(lateness="0s")
    events = rows(("u", 0, "a"), ("v", 36_000, "b"), ("u", 1, "c"))
    assert pages(stream.push(events, origin=Origin(now=EPOCH + 2))) == "ac"


def test_an_odd_first_time_is_rejected_and_not_the_rest():
    times = ["2025-01-01T00:00:00Z", *(f"2025-01-01T00:00:0{at}" for at in range(3))]
    stream = scorer(lateness="0s")
    assert (
        pages(stream.push(pa.table({"user": ["u"] * 4, "ts": times, "page": list("xabc")})))
        == "abc"
    )


def test_pushed_batches_are_let_go_without_the_garbage_collector():
    random, held = np.random.default_rng(0), []
    table, scorer = feed(random, 20_000), me.StreamScorer(model_of("hmm", random), **COLUMNS)
    gc.disable()
    try:
        for first in range(0, len(table), 1000):
            scorer.push(table.take(np.arange(first, first + 1000)))
            held.append(pa.total_allocated_bytes())
    finally:
        gc.enable()
    assert held[-1] - held[2] < table.nbytes / 5
