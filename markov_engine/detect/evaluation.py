"""How well verdicts agree with labels, beside what needs no detector."""

from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Mask, Vector, totals
from markov_engine.detect.labels import are_faulty
from markov_engine.detect.model import Detector
from markov_engine.errors import InputError, naming
from markov_engine.sequences import Sequences


def agreement(flagged: Mask, scores: Vector, faulty: Mask, weights: Vector) -> dict[str, Any]:
    """Return precision, recall, F1, false-alarm rate and average precision; None if undefined."""
    caught, alarms, faults = (weights @ each for each in (flagged & faulty, flagged, faulty))
    distinct, rank = np.unique(-scores, return_inverse=True)
    found, raised = (totals(rank, each, len(distinct)) for each in (weights * faulty, weights))
    precisions = np.cumsum(found) / np.maximum(np.cumsum(raised), np.finfo(float).tiny)
    return {
        "precision": _ratio(caught, alarms),
        "recall": _ratio(caught, faults),
        "f1": _ratio(2 * caught, alarms + faults),
        "pr_auc": _ratio(found @ precisions, faults),
        "false_alarm_rate": _ratio(weights @ (flagged & ~faulty), weights @ ~faulty),
    }


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def judged(detector: Detector, data: Sequences, rate: float | None) -> pa.Table:
    """Return what `evaluation` takes. One event labelled faulty makes its session so."""
    verdicts, scores = detector.detect(data, rate, 1), detector.score_table(data, 1)
    faulty = np.zeros(len(data), bool)
    with naming(f"column {data.columns and data.columns.label}"):
        if data.labels is not None:
            faulty = are_faulty(data.labels)
        elif (labels := data.detail("label")) is not None:
            faulty = np.logical_or.reduceat(are_faulty(labels), data.offsets[:-1])
    columns = {"key": data.keys.cast(pa.string()), "faulty": faulty, "weight": data.weights}
    columns |= {name: verdicts[name] for name in ("outlier", "score")}
    return pa.table(columns | {name: scores[name] for name in ("length", "novel_events")})


def labelled(sessions: pa.Table, labels: pa.Table) -> pa.Table:
    """Return a row for each key that has a label. It is flagged if any of its sessions is."""

    def by_key(table: pa.Table, **how: str) -> pa.Table:
        grouped = table.group_by("key").aggregate(list(how.items()))
        return grouped.rename_columns({f"{name}_{way}": name for name, way in how.items()})

    keys = by_key(sessions, outlier="any", score="max", length="sum", novel_events="sum")
    both = keys.join(by_key(labels, faulty="any", weight="max"), "key", join_type="inner")
    if not len(both):
        raise InputError(
            f"no session's key, such as {sessions['key'][0]}, is among the labels' keys, such as "
            f"{labels['key'][0]}"
        )
    return both


def evaluation(sessions: pa.Table, detector: Detector) -> pa.Table:
    """Take a table from `judged` or `labelled`, and return a row for each method."""
    column = {name: sessions[name].to_numpy() for name in sessions.column_names}
    normal = detector.profile.references.lengths
    outside = np.maximum(normal.min() - column["length"], column["length"] - normal.max())
    methods = {
        "detector": (column["outlier"], column["score"]),
        "flag everything": (np.ones(len(sessions), bool), np.zeros(len(sessions))),
        "unseen event": (column["novel_events"] > 0, column["novel_events"]),
        "length": (outside > 0, outside),
    }
    rows = [
        {"method": name, **agreement(*own, column["faulty"], column["weight"])}
        for name, own in methods.items()
    ]
    schema = [(name, pa.string() if name == "method" else pa.float64()) for name in rows[0]]
    return pa.Table.from_pylist(rows, pa.schema(schema))
