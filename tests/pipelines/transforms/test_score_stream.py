import json
from collections import Counter, defaultdict

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct.direct_userstate import BagRuntimeState
from apache_beam.testing.test_stream import TestStream as Script
from apache_beam.transforms.window import TimestampedValue

import markov_engine as me
from markov_engine.stream.options import StreamOptions
from markov_pipelines import ScoreStream
from markov_pipelines.jobs import pubsub
from markov_pipelines.jobs.scratch import fetch, scratch_in
from markov_pipelines.jobs.streaming import StreamJob
from markov_pipelines.transforms import streaming
from tests.streams import (
    COLUMNS,
    EPOCH,
    as_lines,
    assert_sessions_equal_batch,
    by_key,
    feed,
    model_of,
)


def seconds_of(table):
    return table["ts"].cast(pa.int64()).to_numpy() // 10**6


def scripted(table, form, size=40):
    """Play a table in parts, moving the watermark to the latest time after each."""
    script, latest = Script(), 0
    for at in range(0, len(table), size):
        part = table[at : at + size]
        elements = {
            "dicts": part.to_pylist(),
            "json": as_lines(part),
            "batches": [part.take(np.arange(len(part)))],
        }[form]
        latest = max(latest, int(seconds_of(part).max()))
        script.add_elements(
            [TimestampedValue(each, latest) for each in elements]
        ).advance_watermark_to(latest)
    return script


def streaming_pipeline():
    return beam.Pipeline("BundleBasedDirectRunner", PipelineOptions([], streaming=True))


def _keep(batch, kind, scratch, timestamp=beam.DoFn.TimestampParam):
    scratch.put((kind, timestamp, batch))


def run(source, transform, tmp_path, pipeline=None):
    """Return each kind's batches as (timestamp, batch), and the counters.

    The runner that plays scripts loses most counts, even a plain Map's.
    """
    pipeline, found = pipeline or streaming_pipeline(), defaultdict(list)
    with scratch_in(str(tmp_path)) as scratch:
        results = pipeline | source | transform
        for kind in ("events", "sessions", "rejected"):
            _ = getattr(results, kind) | kind >> beam.Map(_keep, kind, scratch)
        result = pipeline.run()
        result.wait_until_finish()
        for kind, timestamp, batch in sorted(
            (fetch(str(each)) for each in tmp_path.glob("_markov*/*")), key=lambda each: each[1]
        ):
            found[kind].append((timestamp, batch))
    counters = Counter()
    for each in result.metrics().query()["counters"]:
        counters[each.key.metric.name] += each.result
    return found, counters


def whole(batches):
    return pa.Table.from_batches([batch for _, batch in batches])


@pytest.mark.parametrize(
    ("kind", "form", "cached"),
    [("hmm", "dicts", True), ("chain 2 with END", "json", True), ("hmm", "batches", False)],
)
def test_a_scripted_stream_equals_the_batch(tmp_path, monkeypatch, kind, form, cached):
    if not cached:
        # As if every bundle went to a new worker, which has only the journal to go by.
        monkeypatch.setattr(streaming, "_MOST_CACHED_SHARDS", 0)
        monkeypatch.setattr(streaming, "_LEAST_JOURNAL_BYTES", 4000)
    random = np.random.default_rng(0)
    model, table = model_of(kind, random), feed(random, events=160)
    _, firsts = np.unique(seconds_of(table), return_index=True)
    table = table.take(np.sort(firsts))  # A PCollection has no order to break ties by.
    script = scripted(table, form, 20).advance_watermark_to_infinity()
    found, _ = run(script, ScoreStream(model, **COLUMNS, shards=3), tmp_path)
    assert_sessions_equal_batch(whole(found["sessions"]), model, table)
    assert (
        by_key(whole(found["events"]).sort_by("time"))["event"].to_pylist()
        == me.read(table, **COLUMNS).to_arrow().flatten().to_pylist()
    )
    assert not found["rejected"]


def test_timers_release_events_and_close_sessions_and_late_data_is_rejected(tmp_path):
    def at(second, page):
        return TimestampedValue({"user": "u", "page": page}, EPOCH + second)

    script = Script().add_elements([at(2, "b"), at(1, "a")]).advance_watermark_to(EPOCH + 8)
    script.add_elements([at(4, "c"), at(0, "late"), TimestampedValue(b"oops", EPOCH + 8)])
    script.advance_watermark_to(EPOCH + 20).advance_watermark_to(
        EPOCH + 60
    ).advance_watermark_to_infinity()
    model = me.fit_chain([list("abc")])
    found, _ = run(
        script, ScoreStream(model, key="user", events="page", gap="20s", lateness="5s"), tmp_path
    )
    assert [
        (when.seconds() - EPOCH, *batch["event"].to_pylist()) for when, batch in found["events"]
    ] == [(6, "a"), (7, "b"), (9, "c")]
    ((when, session),) = found["sessions"]
    assert (when.seconds() - EPOCH, session["length"].to_pylist()) == (30, [3])
    assert sorted(whole(found["rejected"])["reason"].to_pylist()) == ["late", "malformed"]


def test_a_bounded_input_in_any_order_equals_the_batch(tmp_path):
    random = np.random.default_rng(1)
    model, table = model_of("hmm", random), feed(random, events=300, users=100, disorder=10**6)
    table = table.take(np.unique(seconds_of(table), return_index=True)[1])
    source = beam.Create(table.to_batches(30)[::-1])
    found, counters = run(
        source, ScoreStream(model, **COLUMNS, shards=4), tmp_path, beam.Pipeline("FnApiRunner")
    )
    assert_sessions_equal_batch(whole(found["sessions"]), model, table)
    assert (counters["events"], counters["sessions"]) == (len(table), len(whole(found["sessions"])))


def test_what_is_written_to_state_follows_the_keys_touched(tmp_path, monkeypatch):
    sizes, add = [], BagRuntimeState.add
    monkeypatch.setattr(
        BagRuntimeState, "add", lambda bag, entry: (sizes.append(len(entry)), add(bag, entry))
    )

    def written(later_events):
        sizes.clear()
        held = pa.table({"user": range(20_000), "ts": [EPOCH] * 20_000, "page": [1] * 20_000})
        script = Script().add_elements([held]).advance_watermark_to(EPOCH + 20)
        for at in range(later_events):
            script.add_elements(
                [{"user": at, "ts": EPOCH + 21 + at, "page": 2}]
            ).advance_watermark_to(EPOCH + 21 + at)
        transform = ScoreStream(
            model_of("hmm", np.random.default_rng(0)), **COLUMNS | {"gap": None}, shards=1
        )
        run(script.advance_watermark_to_infinity(), transform, tmp_path)
        return sum(sizes)

    assert 0 < written(20) - written(0) < 20 * 2000


def pubsub_job(tmp_path):
    outputs = {"sessions": "pubsub://project/scores", "rejected": str(tmp_path / "rejects")}
    model = model_of("hmm", np.random.default_rng(0))
    return StreamJob(model, "m", StreamOptions(**COLUMNS), "pubsub://project/events", outputs)


def test_the_pubsub_job_translates_with_beams_connectors(tmp_path):
    pubsub.build(pipeline := streaming_pipeline(), pubsub_job(tmp_path))
    graph = str(pipeline.to_runner_api())
    assert "projects/project/subscriptions/events" in graph
    assert "projects/project/topics/scores" in graph


def test_the_pubsub_job_runs_between_stand_ins_for_the_connectors(tmp_path, monkeypatch):
    table, job = feed(np.random.default_rng(3), events=60), pubsub_job(tmp_path)
    script = scripted(table, "json").add_elements([b"oops"]).advance_watermark_to_infinity()
    with scratch_in(str(tmp_path)) as scratch:
        monkeypatch.setattr(pubsub, "ReadFromPubSub", lambda subscription: script)
        monkeypatch.setattr(pubsub, "WriteToPubSub", lambda topic: beam.Map(scratch.put))
        with streaming_pipeline() as pipeline:
            pubsub.build(pipeline, job)
        messages = [json.loads(fetch(str(each))) for each in tmp_path.glob("_markov*/*")]
    assert sum(each["length"] for each in messages) == 60
    assert len(list((tmp_path / "rejects").iterdir())) == 1
