"""Streams from and to Apache Kafka, through events that librdkafka's mock cannot reproduce."""

import json
import signal
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.streams import EPOCH, FLAGS, wait_until

pytestmark = pytest.mark.usefixtures("markov", "model")


class EventTopic:
    """A new topic that gets events in order of time, 400 a second, with a key in one partition."""

    def __init__(self, address, partition_count, **settings):
        self.name = uuid.uuid4().hex
        self.url = f"kafka://{address}/{self.name}"
        self.client_settings = {"bootstrap.servers": address}
        self.admin = AdminClient(self.client_settings)
        self.partition_count = partition_count
        self.event_count = 0
        self.create(settings)

    def create(self, settings=None):
        request = NewTopic(self.name, self.partition_count, config=settings or {})
        self.admin.create_topics([request])[self.name].result()
        wait_until(self._has_leaders)

    def delete(self):
        self.admin.delete_topics([self.name])[self.name].result()

    def add_partition(self):
        self.partition_count += 1
        request = NewPartitions(self.name, self.partition_count)
        self.admin.create_partitions([request])[self.name].result()
        wait_until(self._has_leaders)

    def delete_records(self, end_offset):
        for future in self.admin.delete_records(
            [TopicPartition(self.name, 0, end_offset)]
        ).values():
            future.result()

    def send(self, count, producer=None):
        producer = Producer(self.client_settings) if producer is None else producer
        for index in range(self.event_count, self.event_count + count):
            event = {"user": index % 60, "ts": EPOCH + index / 400, "page": index % 5}
            producer.produce(self.name, json.dumps(event), partition=index % self.partition_count)
            if index % 50_000 == 0:
                producer.flush()
        assert not producer.flush(60)
        self.event_count += count

    def _has_leaders(self):
        with suppress(KafkaException):
            self.admin.list_topics(self.name, 10)  # It refreshes the cache of leaders.
            request = {
                TopicPartition(self.name, partition): OffsetSpec.latest()
                for partition in range(self.partition_count)
            }
            return all(future.result() for future in self.admin.list_offsets(request).values())


def count_rows(path):
    return Path(path).read_bytes().count(b"\n") if Path(path).exists() else 0


def build_command(topic):
    outputs = "--checkpoint state -o out.jsonl --rejects rejects.jsonl"
    return f"stream m.markov {topic.url} {FLAGS} {outputs}"


@contextmanager
def pause_running_stream(start, topic, expected_count):
    """Stop a caught-up stream for the block. Afterwards it must score `expected_count` events."""
    process = start(f"{build_command(topic)} --follow --lateness 1s")
    wait_until(lambda: count_rows("out.jsonl") == topic.event_count)
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: process.poll() is not None or count_rows("out.jsonl") >= expected_count)
    process.terminate()
    Path("stderr.txt").write_bytes(process.stderr.read())
    assert process.wait() == 0, Path("stderr.txt").read_text()
    assert count_rows("out.jsonl") == expected_count


def test_backlog_after_a_pause_makes_no_event_late(kafka_address, start):
    topic = EventTopic(kafka_address, 4)
    topic.send(4000)

    with pause_running_stream(start, topic, expected_count=124_000):
        topic.send(120_000)

    assert count_rows("rejects.jsonl") == 0
    assert "clock changes" not in Path("stderr.txt").read_text()


def test_added_partition_makes_no_event_late(kafka_address, start):
    topic = EventTopic(kafka_address, 2)
    topic.send(1000)

    with pause_running_stream(start, topic, expected_count=21_000):
        topic.add_partition()
        topic.send(20_000)

    assert count_rows("rejects.jsonl") == 0
    assert "clock changes" not in Path("stderr.txt").read_text()


def test_retention_that_overtakes_a_running_stream_is_reported(kafka_address, start):
    topic = EventTopic(kafka_address, 1)
    topic.send(1000)

    with pause_running_stream(start, topic, expected_count=3000):
        time.sleep(1)  # Or the broker answers a pending fetch with the first new messages.
        topic.send(4000)
        topic.delete_records(3000)

    assert "up to 2,000 messages were deleted" in Path("rejects.jsonl").read_text()
    assert "1 gaps in the source" in Path("stderr.txt").read_text()


def test_topic_recreated_under_a_running_stream_is_read_from_start(kafka_address, start):
    topic = EventTopic(kafka_address, 1)
    topic.send(1000)

    with pause_running_stream(start, topic, expected_count=2500):
        topic.delete()
        topic.create()
        topic.send(1500)

    assert "deleted and created again" in Path("stderr.txt").read_text()


def test_topic_recreated_between_runs_is_read_from_start(kafka_address, markov):
    topic = EventTopic(kafka_address, 1)
    topic.send(1000)
    markov(build_command(topic))
    topic.delete()
    topic.create()
    topic.send(1500)

    assert "deleted and created again" in markov(build_command(topic)).err
    assert count_rows("out.jsonl") == 2500


def test_transaction_that_is_open_at_a_checkpoint_is_read_after_its_commit(kafka_address, markov):
    topic = EventTopic(kafka_address, 2)
    producer = Producer(topic.client_settings | {"transactional.id": topic.name})
    producer.init_transactions(60)
    for finish in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        topic.send(100, producer)
        finish(60)
    producer.begin_transaction()
    topic.send(50, producer)

    assert "Scored 100 events" in markov(build_command(topic)).err
    producer.commit_transaction(60)
    wait_until(lambda: "Scored 150 events" in markov(build_command(topic)).err)
    assert count_rows("rejects.jsonl") == 0


@pytest.mark.parametrize(("size", "topic_limit"), [(300_000, 1_048_588), (20_000, 50_000)])
def test_reject_over_a_size_limit_is_sent_truncated(kafka_address, markov, size, topic_limit):
    topic = EventTopic(kafka_address, 1)
    reject_topic = EventTopic(kafka_address, 1, **{"max.message.bytes": str(topic_limit)})
    topic.send(50)
    producer = Producer(topic.client_settings)
    producer.produce(topic.name, b"\x01" * size)
    producer.flush(60)

    outcome = markov(f"stream m.markov {topic.url} {FLAGS} --rejects {reject_topic.url}")

    assert len(outcome.rows) == 50
    consumer = Consumer(topic.client_settings | {"group.id": "test"})
    consumer.assign([TopicPartition(reject_topic.name, 0, 0)])
    assert json.loads(consumer.poll(60).value())["truncated"] is True
    consumer.close()
