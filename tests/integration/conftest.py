"""Real servers on loopback. `make test-integration` installs them."""

import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.streams import find_free_port, wait_until

KAFKA_LIBRARIES = Path(__file__).parents[2] / ".servers" / "kafka"
KAFKA_SETTINGS = """
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller_port}
log.dirs={directory}/data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
"""


@pytest.fixture(scope="session")
def kafka_address(tmp_path_factory):
    assert KAFKA_LIBRARIES.is_dir(), "run `make test-integration`, which installs Kafka"
    directory = tmp_path_factory.mktemp("kafka")
    port = find_free_port()
    settings = directory / "server.properties"
    settings.write_text(
        KAFKA_SETTINGS.format(port=port, controller_port=find_free_port(), directory=directory)
    )
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{KAFKA_LIBRARIES}/*"]
    format_arguments = ["format", "--cluster-id", "bWFya292LWVuZ2luZS10ZQ", "--config", settings]
    subprocess.run([*java, "kafka.tools.StorageTool", *format_arguments], check=True)
    with subprocess.Popen([*java, "kafka.Kafka", settings]) as broker:
        client = AdminClient({"bootstrap.servers": f"127.0.0.1:{port}", "log_level": 0})

        def is_ready():
            assert broker.poll() is None, "the broker stopped"
            with suppress(KafkaException):
                return client.list_topics(timeout=1).brokers

        try:
            wait_until(is_ready)
            yield f"127.0.0.1:{port}"
        finally:
            broker.kill()
