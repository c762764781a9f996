"""Against librdkafka's mock cluster, which this process serves on loopback."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.feeds import kafka_source
from markov_engine.feeds.kafka import Topic
from markov_engine.feeds.kafka_settings import KafkaSettings
from tests.kafka_cluster import MockCluster
from tests.streams import COLUMNS, FLAGS, assert_sessions_equal_batch, feed, wait_until


@pytest.fixture
def cluster():
    return MockCluster()


@pytest.mark.parametrize("bound", ["", "--max-buffered 4000"])
def test_partitions_that_advance_unevenly_make_nothing_late(
    markov, model, cluster, monkeypatch, bound
):
    monkeypatch.setattr(kafka_source, "_BATCH_MESSAGES", 70)
    table = feed(np.random.default_rng(0), events=12_000)
    cluster.send(table)
    done = markov(
        f"stream m.markov kafka://{cluster.address}/in",
        FLAGS,
        bound,
        "--emit sessions -o out.parquet",
    )
    assert "0 late" in done.err
    assert_sessions_equal_batch(pq.read_table("out.parquet"), model, table)


@pytest.mark.parametrize("sink", ["folder", "kafka"])
def test_after_a_kill_and_a_resume_no_event_is_missing(markov, start, model, cluster, sink):
    table = feed(np.random.default_rng(1), events=3000, disorder=0)
    output = "out" if sink == "folder" else f"kafka://{cluster.address}/out"
    command = f"stream m.markov kafka://{cluster.address}/in {FLAGS} --checkpoint state -o {output}"
    cluster.send(table[:2000])
    process = start(command + " --follow --commit-seconds 0.3")
    wait_until(
        lambda: (
            list(Path("out").glob("*.parquet"))
            if sink == "folder"
            else Path("state/stream.checkpoint").exists() and cluster.read("out")
        )
    )
    process.kill()
    process.wait()
    cluster.send(table[2000:])
    assert "Scored 3,000 events" in markov(command).err
    scorer = me.StreamScorer(model, **COLUMNS)
    expected = scorer.push(table).events.to_pylist() + scorer.close().events.to_pylist()
    wanted = sorted((row["key"], row["log_likelihood"]) for row in expected)
    if sink == "folder":
        assert (
            sorted((row["key"], row["log_likelihood"]) for row in pq.read_table("out").to_pylist())
            == wanted
        )
    else:
        assert {(key.decode(), row["log_likelihood"]) for key, row in cluster.read("out")} == set(
            wanted
        )


def test_a_source_is_caught_up_only_while_it_is_connected():
    cluster = MockCluster()
    cluster.send(feed(np.random.default_rng(2), events=20))
    source = kafka_source.KafkaSource(Topic(cluster.address, "in", KafkaSettings()), follow=True)
    wait_until(lambda: source.read() is None and source.caught_up)
    assert sum(source.position()["offsets"].values()) == 20
    del cluster
    wait_until(lambda: source.read() is None and not source.caught_up)
    source.close()


def test_offsets_that_the_brokers_no_longer_have_are_reported(cluster):
    cluster.send(feed(np.random.default_rng(2), events=20))
    source = kafka_source.KafkaSource(
        Topic(cluster.address, "in", KafkaSettings()),
        follow=False,
        position={"topic_id": None, "offsets": {"0": 999}, "last_messages": {}},
    )
    assert "offset 999 is gone" in source.read().rejected["detail"][0].as_py()
    source.close()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sasl.password: c2VrcmV0cw==", "must have the form NAME=VALUE"),
        ("c2VrcmV0cw==", "no setting of that name"),
        ("c2VrcmV0cw" * 60 + "==", "no setting of that name"),
        ("security.protocol = SASL_SSL sasl.password=c2VrcmV0cw", "security.protocol is not valid"),
        ("debug=broker,c2VrcmV0cw", "debug is not valid"),
        ("enable.ssl.certificate.verification=c2VrcmV0cw", "is not valid"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_setting_is_reported_without_its_text(markov, model, cluster, line, expected):
    Path("client.properties").write_text(f"# secrets\n{line}\n")

    outcome = markov(
        f"stream m.markov kafka://{cluster.address}/in {FLAGS} --kafka-config client.properties",
        status=2,
    )

    assert "client.properties, line 2" in outcome.err
    assert expected in outcome.err
    assert "c2Vr" not in outcome.err


def test_topic_with_other_messages_at_saved_offsets_is_read_from_start(markov, model, cluster):
    flags = f"{FLAGS} --checkpoint state -o out.jsonl --rejects rejects.jsonl"
    table = feed(np.random.default_rng(3), events=250, disorder=0)
    cluster.send(table[:100])
    markov(f"stream m.markov kafka://{cluster.address}/in", flags)
    new_cluster = MockCluster()
    new_cluster.send(table[100:])

    outcome = markov(f"stream m.markov kafka://{new_cluster.address}/in", flags)

    assert "Scored 250 events" in outcome.err
    assert "WARNING: topic in: the topic was deleted and created again" in outcome.err


def test_oversized_reject_is_sent_truncated(markov, model, cluster):
    cluster.send(feed(np.random.default_rng(4), events=50))
    cluster.producer.produce("in", b"\x01" * 300_000, partition=0)
    cluster.producer.flush(30)
    url = f"kafka://{cluster.address}"

    outcome = markov(f"stream m.markov {url}/in {FLAGS} --rejects {url}/rejects")

    assert len(outcome.rows) == 50
    ((_, reject),) = cluster.read("rejects")
    assert reject["record"] == "\x01" * 1000
    assert reject["truncated"] is True
