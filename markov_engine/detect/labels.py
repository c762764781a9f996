"""Labels that say which sessions are faulty."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Mask
from markov_engine.columns import Columns, column_called, find_column
from markov_engine.errors import InputError, naming, quoted
from markov_engine.io.formats import open_reader, read_columns
from markov_engine.io.listing import list_files
from markov_engine.io.nested import flat_schema
from markov_engine.io.storage import PathLike
from markov_engine.sequences import check_weights
from markov_engine.spelling import strip_zero_fractions
from markov_engine.symbols import as_names, joined

_FAULTY = ("true", "1", "yes", "anomaly", "anomalous", "abnormal", "outlier", "fault", "faulty")
_NORMAL = ("false", "0", "no", "normal", "ok")


def are_faulty(labels: pa.Array) -> Mask:
    if labels.null_count:
        raise InputError(
            f"a detector is evaluated on complete labels, but {labels.null_count:,} are null; "
            "fill them in, or give the labelled keys in a file with --labels"
        )
    words = pc.utf8_lower(strip_zero_fractions(as_names(labels).cast(pa.string())))
    for word in words.filter(pc.invert(pc.is_in(words, pa.array(_FAULTY + _NORMAL))))[:1]:
        raise InputError(
            f"a label is {quoted(word)}; labels must be true or false, 1 or 0, or anomaly or normal"
        )
    faulty: Mask = pc.is_in(words, pa.array(_FAULTY)).to_numpy(zero_copy_only=False)
    return faulty


def read_labels(path: PathLike, label: str | None, columns: Columns) -> pa.Table:
    """Return key, faulty and weight. The keys are in the key's columns, or else the first."""
    weight, keys = columns.weight, columns.listed(()).key_columns or ("key",)
    tables: list[pa.Table] = []
    for file in list_files([path]):
        with naming(file.label):
            if file.is_log:
                raise InputError("labels must be in a .csv, .parquet or .jsonl file")
            reader = open_reader(replace(file, encoding=columns.encoding))
            there = flat_schema(reader.schema).names
            found = [name for each in keys if (name := find_column(each, there))]
            found = found if len(found) == len(keys) else there[:1] or ["key"]
            names = {f"key {at}": name for at, name in enumerate(found)}
            names |= {"weight": column_called(weight, there)} if weight else {}
            others = [name for name in there if name not in names.values()]
            if label is None and len(others) != 1:
                raise InputError(
                    f"name the labels' column with --label (columns: {', '.join(there)})"
                )
            names["events"] = label or others[0]
            for unit in reader.units(names["events"]):
                tables += (_labels(rows, names) for rows in read_columns(file, reader, unit, names))
    if not tables:
        raise InputError(f"{path}: no rows")
    return pa.concat_tables(tables)


def _labels(rows: pa.RecordBatch, names: dict[str, str]) -> pa.Table:
    weights = pa.repeat(1.0, len(rows))
    if "weight" in names:
        weights = rows[names["weight"]].cast(pa.float64())
        check_weights("weights", weights.to_numpy(zero_copy_only=False))
    parts = [as_names(rows[name]) for role, name in names.items() if role.startswith("key")]
    keys = joined(parts).cast(pa.string())
    return pa.table({"key": keys, "faulty": are_faulty(rows[names["events"]]), "weight": weights})
