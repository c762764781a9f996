"""Where pipelines run, and getting one value back from a pipeline."""

import errno
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import count, pairwise
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    WorkerOptions,
)
from apache_beam.runners import create_runner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from markov_engine import InputError
from markov_engine.errors import quoted
from markov_engine.io.storage import is_url
from markov_engine.threads import thread_count
from markov_pipelines.jobs.scratch import Scratch, fetch, scratch_in
from markov_pipelines.jobs.shipping import write_wheel

# Beam's DirectRunner first tries to download Prism, and a job must need no network.
_DIRECT = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
_DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
_DATAFLOW = "DataflowRunner"
_RUNNERS = {"direct": _DIRECT, "fnapi": _DIRECT, "dask": _DASK, "dataflow": _DATAFLOW}
_INPUT_ERROR = re.compile(r"InputError: (.*?)(?: \[while running '|\Z)", re.DOTALL)
_FULL = re.compile("|".join(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))))
_SCHEDULER_SECONDS = 15

Build = Callable[[beam.Pipeline], beam.PCollection]


class DryRun(Exception):
    """Ends a job once its first graph has been built and checked."""

    def __init__(self, graph: Any) -> None:
        self.size = graph.ByteSize()
        steps = len(graph.components.transforms)
        super().__init__(f"The graph has {steps:,} steps in {self.size:,} bytes. Nothing was run.")


@dataclass(frozen=True)
class Execution:
    """A runner and its settings."""

    runner: str = "direct"
    workers: int | None = None
    scheduler: str | None = None
    beam_arguments: tuple[str, ...] = ()
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.scheduler is not None and self._runner != _DASK:
            raise InputError("--scheduler names a Dask cluster, so it needs --runner dask")
        try:
            create_runner(self._runner)
        except (ImportError, AttributeError, ValueError) as error:
            extra = {_DASK: "dask", _DATAFLOW: "gcp"}.get(self._runner)
            cause = f"pip install '.[{extra}]' in the project's folder" if extra else error
            raise InputError(f"--runner {quoted(self.runner)} can't be used: {cause}") from error
        for before, word in pairwise(("", *self.beam_arguments)):
            if not word.startswith("-") and ("=" in before or not before.startswith("-")):
                raise InputError(f"{quoted(word)} is not a Beam option; inputs go before the --")
        if self.beam_arguments and self._runner == _DIRECT:
            known = self._given.get_all_options()
            for name in self._given.get_all_options(retain_unknown_options=True).keys() - known:
                raise InputError(f"Beam has no option {quoted('--' + name)}")
        if self._runner == _DASK and self.scheduler is None and not self.dry_run:
            raise InputError("--runner dask needs --scheduler, such as tcp://host:8786")
        if self.starts_slowly and not (self._temporary_location or "").startswith("gs://"):
            raise InputError(
                "Dataflow needs a temporary location: end with -- --temp_location=gs://..."
            )

    @property
    def _runner(self) -> str:
        return _RUNNERS.get(self.runner.lower().removesuffix("runner"), self.runner)

    @property
    def starts_slowly(self) -> bool:
        """Whether a pipeline takes minutes to start, so that a job should be a single one."""
        return self._runner == _DATAFLOW

    @cached_property
    def _given(self) -> PipelineOptions:
        return PipelineOptions(list(self.beam_arguments))

    @cached_property
    def _wheel_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="_markov-")

    def _options(self, **settings: Any) -> PipelineOptions:
        ours = []
        if self.local_workers:
            # In its default mode the runner gives each worker a thread, and opens no port.
            ours.append(f"--direct_num_workers={self.local_workers}")
        elif self._runner == _DASK:
            ours += [f"--dask_client_address={self.scheduler}", "--dask_partition_size=1"]
        elif self.workers is not None:
            ours.append(f"--num_workers={self.workers}")
        if self.starts_slowly and not self._given.view_as(WorkerOptions).sdk_container_image:
            ours.append(f"--extra_package={write_wheel(self._wheel_folder.name)}")
        if self.starts_slowly and self.dry_run:
            ours += ["--dry_run=true", "--no_auth"]
        return PipelineOptions([*ours, *self.beam_arguments], save_main_session=False, **settings)

    @property
    def _temporary_location(self) -> str | None:
        location: str | None = self._given.view_as(GoogleCloudOptions).temp_location
        return location

    def scratch(self, within: str | None = None) -> AbstractContextManager[Scratch]:
        location = within or self._temporary_location
        return nullcontext(Scratch(location or "")) if self.dry_run else scratch_in(location)

    @property
    def local_workers(self) -> int | None:
        """How many workers share a stage, if they are on this machine."""
        return thread_count(self.workers) if self._runner == _DIRECT else None

    def run_stream(self, build: Callable[[beam.Pipeline], None]) -> None:
        """Run a pipeline on an endless source. Of the local runners, one keeps timers right."""
        local = self._runner == _DIRECT
        options = (
            PipelineOptions(list(self.beam_arguments), streaming=True)
            if local
            else self._options(streaming=True)
        )
        build(
            pipeline := self._pipeline(
                "BundleBasedDirectRunner" if local else self._runner, options
            )
        )
        with self._running(pipeline):
            pipeline.run().wait_until_finish()

    def compute(self, scratch: Scratch, build: Build) -> Any:
        """Run the pipeline that `build` makes, and return the one element that it gives."""
        return self.repeatable(scratch, build)()

    def repeatable(self, scratch: Scratch, build: Build) -> Callable[[], Any]:
        """Return a function that does what `compute` does, as often as it is called.

        Building and translating a small pipeline takes five times as long as running it, so for
        the local runner's threads that is done once.
        """
        name, mode = scratch.new_name(), self._given.view_as(DirectOptions).direct_running_mode
        in_threads, runs = self._runner == _DIRECT and mode == "in_memory", count()

        def built() -> beam.Pipeline:
            pipeline = self._pipeline(self._runner, self._options())
            _ = build(pipeline) | "Return" >> beam.Map(_put, scratch, name)
            return pipeline

        first = built()
        embedded = EmbeddedPythonEnvironment.default()
        translated = cache(partial(first.to_runner_api, default_environment=embedded))

        def run() -> Any:
            again = next(runs) > 0
            pipeline = built() if again and not in_threads else first
            with self._running(pipeline):
                if again and in_threads:
                    pipeline.runner.run_via_runner_api(translated(), pipeline.options)
                else:
                    self._finish(pipeline)
            return fetch(name, remove=True)

        return run

    def _pipeline(self, runner: str, options: PipelineOptions) -> beam.Pipeline:
        try:
            return beam.Pipeline(runner, options)
        except ValueError as error:
            raise InputError(
                f"Beam's options, after the --: {' '.join(str(error).split())}"
            ) from error

    def _finish(self, pipeline: beam.Pipeline) -> None:
        if self._runner != _DASK:
            pipeline.run().wait_until_finish()
            return
        import dask

        with dask.config.set({"distributed.comm.timeouts.connect": _SCHEDULER_SECONDS}):
            try:
                result = pipeline.runner.run_pipeline(pipeline, pipeline.options)
            except OSError as error:
                raise InputError(
                    f"--scheduler {self.scheduler} can't be reached: {error}"
                ) from error
        with result.client:  # Beam would leave it open, and its tasks running after a failure.
            result.wait_until_finish()

    @contextmanager
    def _running(self, pipeline: beam.Pipeline) -> Iterator[None]:
        """Runners pass a worker's error on as it is, or as text inside one of their own."""
        if self.dry_run:
            if self.starts_slowly:
                pipeline.run()
            raise DryRun(pipeline.to_runner_api())
        try:
            yield
        except Exception as error:
            if found := _FULL.search(text := f"{type(error).__name__}: {error}"):
                place = self._temporary_location or tempfile.gettempdir()
                raise OSError(
                    f"{found[0]}, at the output or in {place}; make room, or name another "
                    "place for temporary files with -- --temp_location=PATH"
                ) from error
            if found := _INPUT_ERROR.search(text):
                raise InputError(found[1].rpartition("InputError: ")[2]) from error
            if (
                self._runner == _DASK
                and "_markov-" in text
                and not is_url(self._temporary_location or "")
            ):
                raise InputError(
                    "a worker can't reach the temporary files; name a place that all "
                    "machines share, with -- --temp_location=s3://..."
                ) from error
            raise


def _put(value: Any, scratch: Scratch, name: str) -> None:
    scratch.put(value, name)
