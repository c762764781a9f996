"""Reading a Kafka topic.

The source assigns itself every partition and keeps its offsets in the checkpoint. It joins no
consumer group and commits nothing to the brokers, so that offsets and state can't disagree.
"""

import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from markov_engine.feeds.kafka import CONNECT_SECONDS, Topic, kafka, raise_as_os_error
from markov_engine.feeds.kafka_inspector import MessageDigest, TopicInspector, TopicState
from markov_engine.feeds.source import WAIT_SECONDS, Chunk, report_gap
from markov_engine.stream.ordering import Origin

_BATCH_MESSAGES = 20_000
_PROBE_SECONDS = 1.0
_DEFAULTS = {"group.id": "markov", "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
_OVERRIDES = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",  # so that a gap is reported before it is skipped
}


class _FetchedChunk(NamedTuple):
    chunk: Chunk
    partition: int
    next_offset: int
    last_message: MessageDigest | None = None


class KafkaSource:
    def __init__(self, topic: Topic, *, follow: bool, position: Any = None) -> None:
        self._topic = topic
        self._follow = follow
        self._consumer = topic.connect(kafka.Consumer, _DEFAULTS, _OVERRIDES)
        self._topic_id = position["topic_id"] if position else None
        # The next offset of each partition: after the chunks returned, and after those fetched.
        offsets = position["offsets"] if position else {}
        self._read_offsets = {int(partition): int(offset) for partition, offset in offsets.items()}
        self._fetch_offsets: dict[int, int] = {}
        digests = position["last_messages"] if position else {}
        self._last_messages = {
            int(partition): MessageDigest(*row) for partition, row in digests.items()
        }
        self._end_offsets: dict[int, int] = {}  # without --follow, as they were at the start
        self._paused: set[int] = set()
        self._ready = deque[_FetchedChunk]()
        self._unverified_messages: list[Any] = []
        self._verified_time = time.monotonic()
        self._connected = True
        self.unread_line_files: list[str] = []

        with raise_as_os_error():
            self._inspector = TopicInspector(topic)
            state = self._inspector.fetch_state(CONNECT_SECONDS)
            start_policy = topic.settings.values.get("auto.offset.reset")
            if position is None and start_policy in ("latest", "largest", "end"):
                self._read_offsets = dict(state.end_offsets)
            if state.topic_id is None and self._inspector.has_changed_messages(
                self._consumer, state, self._last_messages
            ):
                self._restart_topic()
            self._apply_state(state)

    @property
    def ended(self) -> bool:
        return not self._follow and not self._find_behind()

    @property
    def caught_up(self) -> bool:
        return self._connected and not self._find_behind()

    def read(self) -> Chunk | None:
        if not self._ready:
            with raise_as_os_error():
                self._fetch()
        if not self._ready:
            return None
        chunk, partition, next_offset, last_message = self._ready.popleft()
        self._read_offsets[partition] = next_offset
        if last_message is not None:
            self._last_messages[partition] = last_message
        origin = Origin(partition, self._find_behind(), time.time() if self._follow else None)
        return replace(chunk, origin=origin)

    def hold_back(self, clocks: dict[int, int] | None) -> None:
        """Pause all but the partition furthest behind in event time; or, given None, none."""
        paused = set()
        if clocks is not None and (paused := self._find_behind()):
            paused.remove(min(paused, key=lambda partition: clocks.get(partition, -(2**63))))
        self._consumer.pause(self._list_partitions(paused - self._paused))
        self._consumer.resume(self._list_partitions(self._paused - paused))
        self._paused = paused

    def position(self) -> dict[str, Any]:
        return {
            "topic_id": self._topic_id,
            "offsets": self._read_offsets,
            "last_messages": self._last_messages,
        }

    def close(self) -> None:
        self._consumer.close()

    def _find_behind(self) -> set[int]:
        """Return the partitions that have messages which `read` has not returned."""
        return {fetched.partition for fetched in self._ready} | {
            partition
            for partition, end_offset in self._end_offsets.items()
            if self._fetch_offsets[partition] < end_offset
        }

    def _list_partitions(self, partitions: Iterable[int]) -> list[Any]:
        return [kafka.TopicPartition(self._topic.name, partition) for partition in partitions]

    def _fetch(self) -> None:
        """Consume messages, and then ask the brokers how far each partition extends.

        One call of `consume` may return a single partition's messages. Only end offsets that are
        newer than those messages show which other partitions must hold the watermark back.
        """
        if not self._unverified_messages:
            self._unverified_messages = self._consumer.consume(
                _BATCH_MESSAGES, 0
            ) or self._consumer.consume(1, WAIT_SECONDS)
        if (
            not self._unverified_messages
            and time.monotonic() - self._verified_time < _PROBE_SECONDS
        ):
            return
        try:
            state = self._inspector.fetch_state(2 * _PROBE_SECONDS)
        except (kafka.KafkaException, TimeoutError) as error:
            if isinstance(error, kafka.KafkaException):
                _raise_if_permanent(error.args[0])
            self._connected = False
            time.sleep(WAIT_SECONDS)
            return
        self._connected = True
        self._verified_time = time.monotonic()
        self._apply_state(state)
        messages_by_partition = defaultdict(list)
        for message in self._unverified_messages:
            messages_by_partition[message.partition()].append(message)
        self._unverified_messages = []
        for partition, messages in messages_by_partition.items():
            self._queue_messages(partition, messages)

    def _apply_state(self, state: TopicState) -> None:
        if self._topic_id and state.topic_id and state.topic_id != self._topic_id:
            self._restart_topic()
        self._topic_id = state.topic_id or self._topic_id
        is_first_state = not self._end_offsets
        if self._follow or is_first_state:
            new_partitions = state.end_offsets.keys() - self._end_offsets.keys()
            self._end_offsets |= state.end_offsets
            if new_partitions:
                self._assign(new_partitions)

    def _restart_topic(self) -> None:
        self._consumer.incremental_unassign(self._consumer.assignment())
        self._unverified_messages = []
        self._read_offsets = {}
        self._last_messages = {}
        self._end_offsets = {}
        self._paused = set()
        detail = (
            "the topic was deleted and created again; any unread messages of the old topic are "
            "lost, and the new one is read from its start"
        )
        self._ready.append(_FetchedChunk(report_gap(f"topic {self._topic.name}", detail), 0, 0))

    def _assign(self, partitions: Iterable[int]) -> None:
        self._consumer.list_topics(
            self._topic.name, CONNECT_SECONDS
        )  # It learns of new partitions.
        for partition, start in sorted(self._inspector.fetch_start_offsets(partitions).items()):
            offset = self._read_offsets.setdefault(partition, start)
            if not start <= offset <= self._end_offsets[partition]:
                self._queue_gap(partition, offset, start)
                offset = start
            self._fetch_from(partition, offset)

    def _fetch_from(self, partition: int, offset: int) -> None:
        self._fetch_offsets[partition] = offset
        if self._follow or offset < self._end_offsets[partition]:
            request = kafka.TopicPartition(self._topic.name, partition, offset)
            self._consumer.incremental_assign([request])

    def _queue_gap(self, partition: int, offset: int, start_offset: int) -> None:
        detail = f"offset {offset} is gone from the brokers, so reading goes on from {start_offset}"
        if offset < start_offset:
            detail += (
                f"; up to {start_offset - offset:,} messages were deleted before they were read"
            )
        chunk = report_gap(f"topic {self._topic.name}, partition {partition}", detail)
        self._ready.append(_FetchedChunk(chunk, partition, start_offset))

    def _queue_messages(self, partition: int, messages: list[Any]) -> None:
        values = []
        offset = first_offset = self._fetch_offsets.get(partition, 0)
        end_offset = sys.maxsize if self._follow else self._end_offsets.get(partition, 0)
        is_out_of_range = False
        last_message = None
        for message in messages:
            if (error := message.error()) is None:
                if message.offset() < end_offset:
                    values.append(message.value() or b"")
                    last_message = message
                offset = min(message.offset() + 1, end_offset)
            elif error.code() == kafka.KafkaError._PARTITION_EOF:
                # Transactions leave markers that take up offsets and are never delivered.
                offset = min(message.offset(), end_offset)
            elif error.code() == kafka.KafkaError._AUTO_OFFSET_RESET:
                is_out_of_range = True
            else:
                _raise_if_permanent(error)
        if values or offset != first_offset:
            self._fetch_offsets[partition] = offset
            chunk = Chunk(pa.array(values, pa.large_binary()))
            digest = None if last_message is None else MessageDigest.from_message(last_message)
            self._ready.append(_FetchedChunk(chunk, partition, offset, digest))
        if is_out_of_range:
            start_offset = self._inspector.fetch_start_offsets([partition])[partition]
            self._queue_gap(partition, offset, start_offset)
            self._consumer.incremental_unassign(self._list_partitions([partition]))
            self._paused.discard(partition)
            self._fetch_from(partition, start_offset)


def _raise_if_permanent(error: Any) -> None:
    if error.fatal() or "AUTH" in error.name() or "UNKNOWN_TOPIC" in error.name():
        raise kafka.KafkaException(error)
