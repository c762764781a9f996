"""Writing rows to a Kafka topic."""

import json
from typing import Any

import pyarrow as pa

from markov_engine.feeds.kafka import Topic, kafka, raise_as_os_error
from markov_engine.feeds.source import WAIT_SECONDS
from markov_engine.io.text_rows import json_objects

_TRUNCATED_LENGTH = 1000  # characters


class KafkaSink:
    """A JSON message a row, keyed by the row's key. All are delivered before a checkpoint.

    A message that the client or the broker refuses for its size is sent with its text truncated.
    """

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._failures: list[tuple[Any, bytes]] = []  # each error, and its message's value
        overrides = {"delivery.report.only.error": True, "on_delivery": self._record_failure}
        self._producer = topic.connect(kafka.Producer, {"enable.idempotence": True}, overrides)

    def write(self, rows: pa.Table) -> None:
        for batch in rows.to_batches():
            has_keys = "key" in batch.schema.names
            keys = batch["key"].cast(pa.string()) if has_keys else pa.nulls(len(batch))
            for key, value in zip(keys.to_pylist(), json_objects(batch).to_pylist(), strict=True):
                try:
                    self._produce(key, value)
                except kafka.KafkaException as error:
                    self._failures.append((error.args[0], value.encode()))

    def prepare(self) -> None:
        self._flush()
        if all(error.code() == kafka.KafkaError.MSG_SIZE_TOO_LARGE for error, _ in self._failures):
            oversized, self._failures = self._failures, []
            for _, value in oversized:
                with raise_as_os_error():
                    self._produce(*_truncate_message(value))
                # The broker's limit applies to a batch, so each goes alone.
                self._flush()
        if self._failures:
            raise OSError(
                f"Kafka refused {len(self._failures):,} messages for topic {self._topic.name}: "
                f"{self._failures[0][0].str()}"
            )

    def commit(self) -> None:
        pass

    def close(self, *, finished: bool) -> None:
        pass

    def _produce(self, key: str | None, value: str) -> None:
        while True:
            try:
                return self._producer.produce(self._topic.name, value, key)
            except BufferError:
                self._producer.poll(WAIT_SECONDS)

    def _flush(self) -> None:
        while self._producer.flush(WAIT_SECONDS):
            pass

    def _record_failure(self, error: Any, message: Any) -> None:
        if error is not None:
            self._failures.append((error, message.value()))


def _truncate_message(value: bytes) -> tuple[str | None, str]:
    """Return the key and value of a message whose long strings are cut, and marked as such."""
    row = json.loads(value)
    long_strings = {
        name: text[:_TRUNCATED_LENGTH]
        for name, text in row.items()
        if isinstance(text, str) and len(text) > _TRUNCATED_LENGTH
    }
    row |= long_strings
    key = None if row.get("key") is None else str(row["key"])
    if not long_strings:
        return key, value.decode()
    # An infinite number is written as 1e999 everywhere, since JSON has no literal for it.
    fields = (f"{json.dumps(name)}:{_format_value(field)}" for name, field in row.items())
    return key, "{" + ",".join(fields) + ',"truncated":true}'


def _format_value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if isinstance(value, str) else text.replace("Infinity", "1e999")
