import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import markov_engine as me
from markov_engine.chain.model import ChainOptions
from markov_engine.hmm.fit import hmm_task
from markov_engine.io import plan
from markov_pipelines import ReadSequences, Score
from markov_pipelines.jobs import fitting
from markov_pipelines.jobs.applying import apply_model
from markov_pipelines.jobs.running import Execution
from tests.samples import (
    assert_same_counts,
    assert_same_hmm,
    event_table,
    random_lists,
    write_shards,
)

pytestmark = pytest.mark.usefixtures("small_batches")
COLUMNS = {"key": "user", "time": "ts", "events": "page", "gap": "10m"}


@pytest.mark.parametrize("seed", range(6))
def test_beam_gives_the_answer_in_memory_for_any_sharding_and_row_order(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(fitting, "PIPELINE_WORTHY_WORK", 0)
    random = np.random.default_rng(seed)
    table, columns = event_table(random), COLUMNS
    if seed % 2:
        lists = random_lists(random, 90, 5, 15, nulls=0.05)
        table, columns = pa.table({"x": lists, "w": random.random(90) * 2}), {"weight": "w"}
    read = ReadSequences(
        write_shards(table, tmp_path, random, int(random.integers(1, 50))), **columns
    )
    data, execution = me.read(table, **columns), Execution(workers=1 + seed % 3)
    assert_same_counts(fitting.fit_model(read, ChainOptions(2), execution), me.fit_chain(data, 2))
    model = fitting.fit_model(read, hmm_task(3, seed=seed, max_iterations=5), execution)
    assert_same_hmm(model, me.fit_hmm(data, 3, seed=seed, max_iterations=5))


def test_a_fit_reads_its_input_once_and_removes_its_parts(tmp_path, events, monkeypatch):
    monkeypatch.setattr(fitting, "PIPELINE_WORTHY_WORK", 0)
    (tmp_path / "scratch").mkdir()
    read = ReadSequences(tmp_path / "events", **COLUMNS)
    execution = Execution(beam_arguments=(f"--temp_location={tmp_path}/scratch",))
    model = fitting.fit_model(
        read,
        hmm_task(2, max_iterations=3),
        execution,
        lambda _: monkeypatch.setattr(plan, "open_reader", None),
    )
    assert model.training.iterations == 3
    assert os.listdir(tmp_path / "scratch") == []


def test_a_repeated_bundle_is_not_counted_twice(tmp_path, events):
    execution = Execution(beam_arguments=("--direct_runner_bundle_repeat=1",))
    read, data = ReadSequences(tmp_path / "events", **COLUMNS), me.read(events, **COLUMNS)
    model = fitting.fit_model(read, hmm_task(2, max_iterations=3), execution)
    assert_same_hmm(model, me.fit_hmm(data, 2, max_iterations=3))
    assert apply_model(read, Score(model), execution, str(tmp_path / "out")).rows == len(data)
    assert len(pq.read_table(tmp_path / "out")) == len(data)


def test_results_keep_the_order_of_sequence_rows(tmp_path):
    lists = random_lists(np.random.default_rng(0), 400, 4, 9)
    pq.write_table(pa.table({"x": lists}), tmp_path / "in.parquet", row_group_size=30)
    chain = me.fit_chain(lists)
    for output in ("out.parquet", "folder"):
        apply_model(
            ReadSequences(tmp_path / "in.parquet"),
            Score(chain),
            Execution(),
            str(tmp_path / output),
        )
        assert pq.read_table(tmp_path / output).equals(chain.score_table(lists))


def test_a_rerun_removes_its_stale_parts_and_no_one_elses_file(tmp_path, events):
    chain, out = me.fit_chain([["a"]]), tmp_path / "out"
    apply_model(ReadSequences(tmp_path / "events", **COLUMNS), Score(chain), Execution(), str(out))
    assert len(os.listdir(out)) > 2
    (out / "markov-00099.parquet").write_text("mine")
    pq.write_table(pa.table({"x": [["a"]]}), tmp_path / "one.parquet")
    apply_model(ReadSequences(tmp_path / "one.parquet"), Score(chain), Execution(), str(out))
    assert sorted(os.listdir(out)) == ["markov-00000.parquet", "markov-00099.parquet"]
