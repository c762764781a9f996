"""librdkafka's mock cluster, served by this process on loopback."""

import json

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tests.streams import as_lines


class MockCluster:
    def __init__(self):
        self.producer = Producer(
            {"test.mock.num.brokers": 1, "log_level": 0, "batch.num.messages": 50}
        )
        (broker,) = self.producer.list_topics(timeout=30).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def send(self, table):
        for row, line in zip(table.to_pylist(), as_lines(table), strict=True):
            self.producer.produce("in", line, partition=int(row["user"][1:]) % 4)
        assert not self.producer.flush(30)

    def read(self, topic):
        settings = {
            "bootstrap.servers": self.address,
            "group.id": "test",
            "enable.partition.eof": True,
        }
        consumer, rows, ended = Consumer(settings), [], 0
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(4)])
        while ended < 4:
            message = consumer.poll(30)
            ended += bool(message.error())
            rows += [] if message.error() else [(message.key(), json.loads(message.value()))]
        consumer.close()
        return rows
