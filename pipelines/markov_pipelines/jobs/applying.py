"""Rows of results on Beam. Workers write parts, and the driver puts them in place, in order."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from markov_engine import InputError, Model
from markov_engine.coverage import Coverage, validate_coverage
from markov_engine.extent import Extent
from markov_engine.io.results import is_folder, read_part, replace_parts, write_file
from markov_engine.sums import Sums, total
from markov_pipelines.jobs.reading import reading
from markov_pipelines.jobs.running import Build, Execution
from markov_pipelines.jobs.scratch import Scratch
from markov_pipelines.transforms import ReadSequences
from markov_pipelines.transforms.scoring import extent_of, get_coverage, place_of
from markov_pipelines.transforms.summing import SumOf


@dataclass(frozen=True)
class _Part:
    place: tuple[int, ...]
    name: str
    rows: int
    schema: pa.Schema
    extent: Extent
    coverage: Coverage
    summary: Any


@dataclass(frozen=True)
class Applied:
    rows: int
    extent: Extent
    coverage: Coverage
    summary: Any  # the sum of `summarise` over the batches, if that was given


Output = str | Callable[[Iterator[pa.RecordBatch]], None]


def apply_model(
    read: ReadSequences,
    transform: Any,
    execution: Execution,
    output: Output,
    summarise: Callable[[pa.RecordBatch], Any] | None = None,
) -> Applied:
    """Send the rows that a transform such as `Score` makes to a file, a folder or a function."""
    if isinstance(output, str) and not execution.dry_run:
        is_folder(output)  # refuses a bad one before any work
    with execution.scratch() as scratch:
        source = reading(read, execution, scratch)
        apply = transform.without_coverage_check()
        return write_rows(lambda begin: begin | source | apply, execution, output, summarise)


def add_up(
    read: ReadSequences, execution: Execution, function: Any, model: Model, *arguments: Any
) -> Any:
    """Return the sum of `function(batch, model, *arguments)` over the input."""
    with execution.scratch() as scratch:
        source = reading(read, execution, scratch)
        summed = SumOf(_map_with_coverage, function, model, *arguments)
        found = execution.compute(scratch, lambda begin: begin | source | summed)
    if found is None:
        raise InputError("the input has no rows")
    result, coverage = found.parts
    validate_coverage(coverage)
    return result


def _map_with_coverage(batch: Any, function: Any, model: Any, *arguments: Any) -> Sums:
    batch = model.own(batch)
    return Sums((function(batch, model, *arguments), model.measure_coverage(batch)))


def write_rows(
    build: Build,
    execution: Execution,
    output: Output,
    summarise: Callable[[pa.RecordBatch], Any] | None = None,
) -> Applied:
    checked = isinstance(output, str) and not execution.dry_run
    folder = str(output) if checked and is_folder(str(output)) else None
    with ExitStack() as stack:
        scratch = stack.enter_context(execution.scratch())
        drafts = scratch if folder is None else stack.enter_context(execution.scratch(folder))
        found = execution.compute(
            scratch, lambda begin: build(begin) | "Write" >> SumOf(_write_part, drafts, summarise)
        )
        if found is None:
            raise InputError("the input has no rows")
        parts = sorted(found, key=lambda part: part.place)
        coverage = total(part.coverage for part in parts)
        validate_coverage(coverage)
        schema = _common_schema(parts)
        batches = (batch for part in parts for batch in read_part(part.name, schema))
        if folder is not None:
            for part in parts:
                if part.schema != schema:
                    write_file(part.name, schema, read_part(part.name, schema))
            replace_parts(folder, [part.name for part in parts])
        elif isinstance(output, str):
            write_file(output, schema, batches)
        else:
            output(batches)
    summary = summarise and total(part.summary for part in parts)
    return Applied(sum(part.rows for part in parts), parts[0].extent, coverage, summary)


def _write_part(results: Any, drafts: Scratch, summarise: Any) -> tuple[_Part]:
    name, schema = drafts.new_name(".parquet"), results.schema.remove_metadata()
    write_file(name, schema, [results])
    summary = summarise and summarise(results)
    extent = extent_of(results)
    coverage = get_coverage(results)
    return (_Part(place_of(results), name, len(results), schema, extent, coverage, summary),)


def _common_schema(parts: list[_Part]) -> pa.Schema:
    """Parts differ where the input's files do, as in the unit of their times."""
    try:
        return pa.unify_schemas([part.schema for part in parts], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"the input's keys or times are not all of one type: {error}") from error
