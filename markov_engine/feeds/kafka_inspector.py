"""Queries about a Kafka topic: its identity, its partitions and their offsets."""

import hashlib
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from markov_engine.errors import InputError, quoted
from markov_engine.feeds.kafka import CONNECT_SECONDS, Topic, kafka, kafka_admin
from markov_engine.feeds.source import WAIT_SECONDS

_NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"  # from brokers older than Kafka 2.8


class TopicState(NamedTuple):
    topic_id: str | None
    end_offsets: dict[int, int]


class MessageDigest(NamedTuple):
    """Identifies a partition's content where the brokers give no topic id."""

    offset: int
    digest: str

    @classmethod
    def from_message(cls, message: Any) -> MessageDigest:
        return cls(message.offset(), hashlib.sha256(message.value() or b"").hexdigest()[:32])


class TopicInspector:
    """Uses its own connections, since a pending fetch blocks a consumer's."""

    def __init__(self, topic: Topic) -> None:
        self._name = topic.name
        self._client = topic.connect(kafka_admin.AdminClient, {}, {})
        level = topic.settings.values.get("isolation.level", "read_committed")
        self._isolation_level = kafka.IsolationLevel[level.upper()]
        metadata = self._client.list_topics(topic.name, CONNECT_SECONDS)
        if not metadata.topics[topic.name].partitions:
            raise InputError(
                f"Kafka at {topic.servers} has no topic {quoted(topic.name)} that may be read"
            )
        # Only `describe_topics` gives the topic id, and librdkafka sends it to the controller.
        self._has_controller = metadata.controller_id in metadata.brokers
        self._cached_partition_count = 0

    def fetch_state(self, timeout: float) -> TopicState:
        """Raises `TimeoutError` if a partition's leader does not answer."""
        topic_id = None
        partition_count = 0
        if self._has_controller:
            futures = self._client.describe_topics(
                kafka.TopicCollection([self._name]), request_timeout=timeout
            )
            description = futures[self._name].result()
            partition_count = len(description.partitions)
            if str(description.topic_id) != _NO_TOPIC_ID:
                topic_id = str(description.topic_id)
        if not partition_count or partition_count != self._cached_partition_count:
            # Only this call refreshes the client's cache of partitions and their leaders.
            metadata = self._client.list_topics(self._name, timeout).topics[self._name]
            if metadata.error is not None:
                raise kafka.KafkaException(metadata.error)
            partition_count = self._cached_partition_count = len(metadata.partitions)
        latest = kafka_admin.OffsetSpec.latest()
        return TopicState(topic_id, self._fetch_offsets(range(partition_count), latest, timeout))

    def fetch_start_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        return self._fetch_offsets(partitions, kafka_admin.OffsetSpec.earliest(), CONNECT_SECONDS)

    def has_changed_messages(
        self, consumer: Any, state: TopicState, expected: dict[int, MessageDigest]
    ) -> bool:
        """Return whether another message now has one of these offsets. `consumer` must be idle."""
        pending = {
            partition: message
            for partition, message in expected.items()
            if message.offset < state.end_offsets.get(partition, 0)
        }
        consumer.assign(
            [
                kafka.TopicPartition(self._name, partition, message.offset)
                for partition, message in pending.items()
            ]
        )
        deadline = time.monotonic() + CONNECT_SECONDS
        has_changed = False
        while pending and not has_changed:
            if time.monotonic() > deadline:
                raise kafka.KafkaException(kafka.KafkaError(kafka.KafkaError._TIMED_OUT))
            message = consumer.poll(WAIT_SECONDS)
            if message is not None and (stored := pending.pop(message.partition(), None)):
                # Retention or compaction may have removed the message, which proves nothing.
                is_same_offset = message.error() is None and message.offset() == stored.offset
                has_changed = is_same_offset and MessageDigest.from_message(message) != stored
        consumer.unassign()
        return has_changed

    def _fetch_offsets(
        self, partitions: Iterable[int], spec: Any, timeout: float
    ) -> dict[int, int]:
        futures = self._client.list_offsets(
            {kafka.TopicPartition(self._name, partition): spec for partition in partitions},
            isolation_level=self._isolation_level,
            request_timeout=timeout,
        )
        try:
            return {
                request.partition: future.result().offset for request, future in futures.items()
            }
        except kafka.KafkaException as error:
            self._cached_partition_count = 0
            raise TimeoutError(
                f"Kafka gave no offsets for topic {self._name}: {error.args[0].str()}"
            ) from error
