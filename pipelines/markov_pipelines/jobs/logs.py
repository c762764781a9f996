"""Learning a log's templates on Beam, and listing each line's."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.extent import Extent
from markov_engine.io.plan import masked_records, survey_logs
from markov_engine.logs.templates import Templates
from markov_pipelines.jobs.applying import Applied, Output, write_rows
from markov_pipelines.jobs.reading import pieces
from markov_pipelines.jobs.running import Execution
from markov_pipelines.transforms import ReadSequences
from markov_pipelines.transforms.scoring import placed
from markov_pipelines.transforms.summing import SumOf


def learn_templates(read: ReadSequences, execution: Execution) -> tuple[Templates, Extent]:
    with execution.scratch() as scratch:
        survey = execution.compute(
            scratch, lambda begin: begin | pieces(read, execution) | SumOf(survey_logs)
        )
    lines, extent = survey.parts
    extent.check_usable()
    return lines.templates(keys_span_sessions=read.plan.layout.columns.keys_span_sessions), extent


def list_templates(read: ReadSequences, execution: Execution, output: Output) -> Applied:
    """Write a row for each record. The summary counts them by (template_id, template)."""
    rows = beam.FlatMap(_rows, read.plan.layout.columns.templates)
    return write_rows(
        lambda begin: begin | pieces(read, execution) | rows, execution, output, _counted
    )


def _rows(piece: Any, templates: Any) -> Iterator[Any]:
    known = pa.array(templates.texts, pa.string())
    for at, records in enumerate(masked_records(piece)):
        masked = records["masked"]
        texts = templates.match(masked.dictionary)
        columns = {
            "line": records["line"],
            "template_id": pc.add(pc.index_in(texts, known), 1).take(masked.indices),
            "template": texts.take(masked.indices),
            "file": records["file"],
        }
        yield from placed(pa.table(columns), (piece.index, at))


def _counted(rows: pa.RecordBatch) -> Counter[tuple[int | None, str]]:
    groups = pa.table(rows).group_by(["template_id", "template"]).aggregate([([], "count_all")])
    return Counter(
        {(number, text): count for number, text, count in map(dict.values, groups.to_pylist())}
    )
