"""Connecting to a Kafka topic through confluent-kafka."""

import logging
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from markov_engine.errors import InputError
from markov_engine.feeds.kafka_settings import KafkaSettings

try:
    import confluent_kafka as kafka
    from confluent_kafka import admin as kafka_admin
except ImportError as error:
    raise InputError("Kafka needs an extra: pip install '.[kafka]' in a clone") from error

__all__ = ["CONNECT_SECONDS", "Topic", "kafka", "kafka_admin", "raise_as_os_error"]

CONNECT_SECONDS = 15.0
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Topic:
    servers: str
    name: str
    settings: KafkaSettings

    @classmethod
    def parse(cls, url: str, settings: KafkaSettings) -> Topic:
        if not (match := re.fullmatch(r"kafka://([^/@]+)/([\w.-]+)", url)):
            raise InputError(
                "name a topic as kafka://host:port/topic, and give secrets in --kafka-config"
            )
        return cls(match[1], match[2], settings)

    def connect(
        self, client_class: Any, defaults: dict[str, Any], overrides: dict[str, Any]
    ) -> Any:
        """Return a client once a broker has answered. The user's settings replace `defaults`."""
        errors: deque[Any] = deque(maxlen=2)
        values = {"bootstrap.servers": self.servers} | defaults | self.settings.values | overrides
        try:
            client = client_class(values | {"error_cb": errors.append}, logger=_LOG)
        except kafka.KafkaException as error:
            raise InputError(self.settings.describe_error(error.args[0].str())) from None
        try:
            client.list_topics(self.name, CONNECT_SECONDS)
        except kafka.KafkaException as error:
            client.poll(0)
            cause = self.settings.redact((errors[0] if errors else error.args[0]).str())
            raise OSError(f"Kafka at {self.servers} doesn't answer: {cause}") from None
        return client


@contextmanager
def raise_as_os_error() -> Iterator[None]:
    try:
        yield
    except kafka.KafkaException as error:
        raise OSError(f"Kafka: {error.args[0].str()}") from error
