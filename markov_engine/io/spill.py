"""Grouping event rows through temporary files, so that no shuffle need hold them."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices
from markov_engine.io.grouping import Fragment, split
from markov_engine.io.input_summary import InputSummary
from markov_engine.io.storage import is_url, locate, open_file


@dataclass(frozen=True, eq=False)
class Run:
    """A file that holds one stretch of the input, bucket by bucket."""

    place: tuple[int, ...]
    path: str
    file: str | None
    bounds: Indices  # (buckets + 1,) in bytes


@dataclass(frozen=True)
class Spill:
    runs: tuple[Run, ...] = ()
    summary: InputSummary = InputSummary()  # noqa: RUF009

    def __add__(self, other: Spill) -> Spill:
        return Spill(self.runs + other.runs, self.summary + other.summary)

    @classmethod
    def of(
        cls, stretches: Iterable[tuple[Fragment, InputSummary]], buckets: int, folder: str
    ) -> Spill:
        return sum(
            (cls((_written(each, buckets, folder),), summary) for each, summary in stretches), cls()
        )

    @property
    def sizes(self) -> Indices:
        """Each bucket's bytes."""
        return sum((np.diff(run.bounds) for run in self.runs), np.zeros(1, np.int64))

    def bucket(self, number: int) -> Iterator[Fragment | InputSummary]:
        yield self.summary
        for run in _holding(self.runs, number):
            first, last = run.bounds[number : number + 2].tolist()
            with open_file(run.path) if is_url(run.path) else pa.memory_map(run.path) as file:
                file.seek(first)
                rows = pa.ipc.open_stream(file.read_buffer(last - first)).read_next_batch()
            yield Fragment(run.place, rows, run.file)


def _holding(runs: Sequence[Run], bucket: int) -> list[Run]:
    return sorted(
        (run for run in runs if run.bounds[bucket + 1] > run.bounds[bucket]),
        key=lambda run: run.place,
    )


def _written(whole: Fragment, buckets: int, folder: str) -> Run:
    path, bounds = f"{folder}/{uuid.uuid4().hex}.arrows", np.zeros(buckets + 1, np.int64)
    system, name = locate(path)
    with system.open_output_stream(name, compression=None, buffer_size=1 << 20) as stream:
        for bucket, fragment in split(whole, buckets):
            with pa.ipc.new_stream(stream, fragment.rows.schema) as writer:
                writer.write_batch(fragment.rows)
            bounds[bucket + 1] = stream.tell()
    return Run(whole.place, path, whole.file, np.maximum.accumulate(bounds))
