"""The records that a stream can't use, each with its reason."""

import pyarrow as pa

from markov_engine.io.text_rows import json_objects

REASONS = ("malformed", "duplicate", "late")
SCHEMA = pa.schema([(name, pa.string()) for name in ("reason", "detail", "record")])


def format_records(records: pa.Array | pa.RecordBatch | list[str]) -> pa.Array | list[str]:
    """Return rows as JSON text. Records that are already text are unchanged."""
    return json_objects(records) if isinstance(records, pa.RecordBatch) else records


def rejects(
    reason: str, detail: str | list[str], records: pa.Array | pa.RecordBatch | list[str]
) -> pa.Table:
    """Return rows of `SCHEMA`. Records are given as text, or as rows to be written as JSON."""
    records = format_records(records)
    details = [detail] * len(records) if isinstance(detail, str) else detail
    return pa.table([[reason] * len(records), details, records], names=SCHEMA.names).cast(SCHEMA)


def count_reasons(rejected: pa.Table) -> dict[str, int]:
    tally = rejected["reason"].value_counts().to_pylist() if len(rejected) else []
    return {each["values"]: each["counts"] for each in tally}
