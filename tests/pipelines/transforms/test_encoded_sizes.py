"""The bytes that cross a coder are proportional to the rows that an element holds."""

import pickle
from dataclasses import replace

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.utils.timestamp import Timestamp

import markov_engine as me
from markov_engine.io.spill import Spill
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.partition_clock import WINDOW_SIZE
from markov_pipelines import ReadSequences, ToSequences
from markov_pipelines.transforms import streaming
from markov_pipelines.transforms.scoring import placed
from markov_pipelines.transforms.sharding import ShardEvents

ROW_COUNT = 30_000
COLUMNS = {"key": "user", "time": "ts", "events": "page"}
# An int64 key and time, an int32 code, and at worst a dictionary entry of 12 + 4 bytes.
MAX_ROW_BYTES = 36
# The schema and class names that each pickled element repeats.
MAX_ELEMENT_BYTES = 1200


def make_event_table(symbol_count, row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    symbols = pa.array([f"/page/{index:06d}" for index in range(symbol_count)])
    codes = rng.integers(0, symbol_count, row_count, np.int32)
    return pa.table(
        {
            "user": rng.integers(0, row_count // 5, row_count),
            "ts": np.arange(row_count),
            "page": pa.DictionaryArray.from_arrays(codes, symbols),
        }
    )


def set_bucket_count(read, bucket_count):
    read.plan = replace(read.plan, layout=replace(read.plan.layout, buckets=bucket_count))
    return read


def map_to_encoded_size(collection):
    coder = beam.coders.registry.get_coder(collection.element_type)
    return collection | "Measure" >> beam.Map(lambda element: len(coder.encode(element)))


def measure_shuffle(compute, build):
    """Return the encoded size of each element that enters the pipeline's GroupByKey."""

    def build_sizes(begin):
        transform = build(begin).producer.parent
        (shuffle,) = (part for part in transform.parts if part.full_label.endswith("GroupByKey"))
        return map_to_encoded_size(shuffle.inputs[0])

    return compute(build_sizes)


@pytest.mark.parametrize(("bucket_count", "symbol_count"), [(4, 20), (100, 20_000)])
@pytest.mark.parametrize("source", ["ReadSequences", "ToSequences"])
def test_table_shuffle_is_linear_in_rows(compute, tmp_path, source, bucket_count, symbol_count):
    pq.write_table(make_event_table(symbol_count), tmp_path / "events.parquet")

    def build(begin):
        if source == "ToSequences":
            tables = begin | beam.Create([symbol_count]) | beam.Map(make_event_table)
            return tables | ToSequences(**COLUMNS, buckets=bucket_count)
        read = ReadSequences(tmp_path / "events.parquet", **COLUMNS)
        return begin | set_bucket_count(read, bucket_count)

    sizes = measure_shuffle(compute, build)

    assert sum(sizes) > 20 * ROW_COUNT
    assert sum(sizes) < MAX_ROW_BYTES * ROW_COUNT + MAX_ELEMENT_BYTES * bucket_count


def test_log_shuffle_is_linear_in_rows(compute, tmp_path):
    lines = [f"2025-03-03 09:00:00 INFO job-{index % 900} started\n" for index in range(10_000)]
    (tmp_path / "app.log").write_text("".join(lines))
    model = me.fit_chain(me.read(tmp_path / "app.log", key_pattern=r"job-\d+"))
    read = set_bucket_count(ReadSequences(tmp_path / "app.log", defaults=model.columns), 64)

    sizes = measure_shuffle(compute, lambda begin: begin | read)

    assert sum(sizes) < MAX_ROW_BYTES * len(lines) + MAX_ELEMENT_BYTES * 64


def test_spill_files_omit_unused_dictionary_entries(tmp_path):
    pq.write_table(make_event_table(1500), tmp_path / "events.parquet")
    plan = set_bucket_count(ReadSequences(tmp_path / "events.parquet", **COLUMNS), 16).plan

    spill = Spill.of(plan.layout.stretches(plan.pieces[0]), 16, str(tmp_path))

    assert spill.sizes.sum() < 32 * ROW_COUNT + MAX_ELEMENT_BYTES * 16


def test_pickled_sequences_slice_omits_its_parent():
    table = make_event_table(20_000).append_column("state", pa.repeat("idle", ROW_COUNT))
    expected = me.read(table, **COLUMNS, label="state").slice(100, 110)

    pickled = pickle.dumps(expected)

    assert len(pickled) < 5000
    restored = pickle.loads(pickled)
    assert restored.event_table().equals(expected.event_table())
    assert restored.table().equals(expected.table())
    assert restored.details.equals(expected.details)


def test_pickled_sequences_keep_nulls_when_symbols_are_dropped():
    data = me.Sequences.from_lists(
        [[f"symbol-{index}" for index in range(500)], [None, "symbol-7"]]
    )

    assert pickle.loads(pickle.dumps(data.slice(1, 2))).to_lists() == [[None, "symbol-7"]]


def test_result_batch_of_slice_omits_its_parent():
    data = me.read(make_event_table(20), **COLUMNS).slice(0, 10)

    (batch,) = placed(data.table(length=data.lengths), data.place)

    assert len(pickle.dumps(batch)) < 3000
    assert batch["key"].equals(data.keys)


@pytest.mark.parametrize("layout", ["dictionary", "view", "nested"])
def test_stream_shards_are_linear_in_rows(layout):
    table = make_event_table(2000, 2000)
    pages = table["page"].combine_chunks()
    views = pa.array([f"{page}?with=query" for page in pages.to_pylist()], pa.string_view())
    referrers = {
        "dictionary": pages,
        "view": views,
        "nested": pa.StructArray.from_arrays(
            [pa.ListArray.from_arrays(np.arange(len(views) + 1), views)], ["urls"]
        ),
    }[layout]
    table = table.append_column("referrer", referrers)
    shard = ShardEvents(StreamOptions(**COLUMNS).for_model(me.fit_chain([["a"]])), 16, None)
    shard.setup()
    shard.start_bundle()

    outputs = [*shard.process(table, Timestamp(0)), *shard.finish_bundle()]

    shards = [output.value for output in outputs]
    assert sum(len(pickle.dumps(element)) for element in shards) < 100 * len(table)
    rows = pa.Table.from_batches(batch for _, (_, batch) in shards).sort_by("ts")
    assert rows.to_pylist() == table.to_pylist()


def test_stream_output_omits_events_that_are_still_buffered():
    model = me.fit_chain([["/page/000000"]])
    scorer = me.StreamScorer(model, **COLUMNS, lateness=ROW_COUNT - 10 - (WINDOW_SIZE - 1))
    output = scorer.push(make_event_table(1))

    (tagged,) = streaming._emit(scorer, output, scorer.counts)

    assert len(tagged.value) == 10
    assert len(pickle.dumps(tagged.value)) < 5000
