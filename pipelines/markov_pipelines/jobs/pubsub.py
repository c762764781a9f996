"""A stream from Pub/Sub, which runs on a Beam runner."""

import re
import uuid
from dataclasses import asdict
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.io import ReadFromPubSub, WriteToPubSub

from markov_engine import InputError
from markov_engine.io.results import is_folder, write_file
from markov_engine.io.storage import absolute
from markov_engine.io.text_rows import json_objects
from markov_pipelines.jobs.streaming import StreamJob
from markov_pipelines.transforms import ScoreStream


def build(pipeline: beam.Pipeline, job: StreamJob) -> None:
    """Add the job to a pipeline. The runner keeps its state, so it takes no checkpoint."""
    if job.checkpoint is not None:
        raise InputError("on Beam the runner keeps the state; leave out --checkpoint")
    if None in job.outputs.values():
        raise InputError("on Beam, give both -o and --rejects: pubsub://project/topic, or a folder")
    messages = pipeline | "Read" >> ReadFromPubSub(subscription=_path(job.source, "subscription"))
    results = messages | ScoreStream(job.model, **asdict(job.options))
    for kind, location in job.outputs.items():
        assert location is not None
        if location.startswith("pubsub://"):
            texts = results[kind] | f"Encode {kind}" >> beam.FlatMap(_messages)
            _ = texts | f"Write {kind}" >> WriteToPubSub(_path(location, "topic"))
        elif location.startswith("kafka://") or not (location.endswith("/") or is_folder(location)):
            raise InputError(f"{location}: on Beam, write to pubsub://project/topic or to a folder")
        else:
            _ = results[kind] | f"Write {kind}" >> beam.Map(
                _write_part, absolute(location).rstrip("/")
            )


def _path(url: str, kind: str) -> str:
    if not (found := re.fullmatch(r"pubsub://([^/]+)/([^/]+)", url)):
        raise InputError(f"{url}: expected pubsub://project/{kind}")
    return f"projects/{found[1]}/{kind}s/{found[2]}"


def _messages(rows: Any) -> list[bytes]:
    return list(json_objects(rows).cast(pa.large_binary()).to_pylist())


def _write_part(rows: Any, folder: str) -> None:
    write_file(f"{folder}/stream-{uuid.uuid4().hex}.parquet", rows.schema, [rows])
