import shutil
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client

from markov_pipelines.jobs import fitting
from tests.samples import event_table, write_shards
from tests.streams import wait_until

_QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(program, *arguments, port=None):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    words = [Path(sys.executable).with_name(program), *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: port is None or listening())
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def s3():
    """An S3 server on loopback, with a bucket called `bucket`."""
    port = free_port()
    with (
        pytest.MonkeyPatch.context() as patch,
        running("moto_server", "-H", "127.0.0.1", "-p", port, port=port),
    ):
        settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "us-east-1"}
        settings |= {"EC2_METADATA_DISABLED": "true", "ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{port}/bucket", method="PUT")
        )
        yield "s3://bucket"


@pytest.fixture(scope="module")
def gs():
    port = free_port()
    flags = "--host", "127.0.0.1", "--port", port, "--in-memory", "--default-bucket", "bucket"
    with (
        pytest.MonkeyPatch.context() as patch,
        running("gcp-storage-emulator", "start", *flags, port=port),
    ):
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        yield "gs://bucket"


@pytest.fixture(scope="module")
def dask(s3):
    """A client of a scheduler that has two worker processes, which can reach `s3`."""
    port = free_port()
    with ExitStack() as stack:
        stack.enter_context(running("dask", "scheduler", "--port", port, *_QUIET, port=port))
        for _ in range(2):
            flags = f"tcp://127.0.0.1:{port}", "--nthreads", 1, "--no-nanny", *_QUIET
            stack.enter_context(running("dask", "worker", *flags))
        client = stack.enter_context(Client(f"tcp://127.0.0.1:{port}", set_as_default=False))
        client.wait_for_workers(2, timeout=90)
        yield client


@pytest.fixture
def inputs(tmp_path, small_batches, monkeypatch):
    """Event rows with labels in `in/events`, and a log; every pass is a pipeline."""
    monkeypatch.setattr(fitting, "PIPELINE_WORTHY_WORK", 0)
    random = np.random.default_rng(0)
    table = event_table(random, events=400)
    kinds = [int(each[1:]) % 2 for each in table["user"].to_pylist()]
    write_shards(table.append_column("kind", pa.array(kinds)), tmp_path / "in/events", random, 4)
    shutil.copy(Path(__file__).parents[3] / "configs/service.log", tmp_path / "in")
    return tmp_path / "in"
