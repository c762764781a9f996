import apache_beam as beam
import numpy as np
import pytest

from markov_engine.io import formats, plan
from markov_pipelines.jobs.running import Execution
from tests.samples import event_table, write_shards


@pytest.fixture
def small_batches(monkeypatch):
    """Makes a few hundred events fill many pieces, batches and buckets."""
    monkeypatch.setattr(plan, "BATCH_EVENTS", 100)
    monkeypatch.setattr(formats, "BATCH_EVENTS", 100)


@pytest.fixture
def compute():
    """Runs a pipeline, and returns the list of what it gives."""
    execution = Execution(workers=2)
    with execution.scratch() as scratch:
        yield lambda build: execution.compute(
            scratch, lambda begin: build(begin) | beam.combiners.ToList()
        )


@pytest.fixture
def events(tmp_path):
    """A table of event rows, which is also in the folder `events`."""
    random = np.random.default_rng(0)
    table = event_table(random)
    write_shards(table, tmp_path / "events", random, 5)
    return table
