"""The `sh` blocks of the docs, with servers on loopback in place of those that they name."""

import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
from confluent_kafka import Producer

import markov_engine as me
from markov_engine.io.storage import locate
from markov_pipelines.jobs.demo_log import service_log
from tests.pipelines.cluster.conftest import free_port
from tests.streams import as_lines

ROOT = Path(__file__).parents[3]


def run(page, **stand_ins):
    """Return what each command prints. Installing and `make` are left to test_install.py and CI."""
    text = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    for old, new in ({"\\\n": " ", "tail -F": "cat", " --follow": ""} | stand_ins).items():
        text = text.replace(old, new)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return [
        subprocess.check_output(line, shell=True, env=os.environ | path, text=True)
        for line in text.splitlines()
        if not line.startswith(("pip ", "make ", "markov demo"))
    ]


def test_no_other_page_has_one():
    pages = {each.name for each in (ROOT / "docs").rglob("*.md") if "```sh" in each.read_text()}
    assert pages == {"clusters.md", "streams.md"}


def test_the_readme(markov):
    def log(*settings):
        return "".join(service_log(*settings).lines).replace("ord-", "blk_-")

    Path("last-week").mkdir()
    Path("last-week/a.log.gz").write_bytes(gzip.compress(log(2000, 0).encode()))
    for name in ("today.log", "app.log"):
        Path(name).write_text(log(100, 1, 0.1))
    _, findings, alerts = run("README.md")
    assert "blk_-" in findings
    assert "blk_-" in alerts


def test_streams(markov, events):
    me.fit_hmm(me.read(events, key="user", time="ts", events="page"), 2).save("hmm.markov")
    lines = as_lines(events.sort_by("ts"))
    Path("clicks.jsonl").write_bytes(b"\n".join(lines))
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics(timeout=30).brokers.values()
    for line in lines:
        producer.produce("clicks", line, partition=0)
    assert not producer.flush(30)
    places = {"broker:9092": f"{broker.host}:{broker.port}", "9100": str(free_port())}
    assert len(run("docs/streams.md", **places)[0].splitlines()) == len(events)
    assert "scores" in producer.list_topics(timeout=30).topics


def test_clusters(markov, events, dask, s3):
    system, name = locate(f"{s3}/events/a.parquet")
    pq.write_table(events, name, filesystem=system)
    run("docs/clusters.md", **{"s3://shop": s3, "tcp://scheduler:8786": dask.scheduler.address})
    assert me.load(f"{s3}/visits.markov").states == 16


def test_the_worker_images_script_runs():
    script = ROOT / "pipelines/dataflow/compile_kernels.py"
    assert subprocess.run([sys.executable, script, "2"]).returncode == 0
