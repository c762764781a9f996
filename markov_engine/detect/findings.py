"""Outliers grouped by their cause, as a sum."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MOST_CAUSES = 10_000
_EXAMPLE = ("key", "reason", "file", "line", "p_value")


@dataclass(frozen=True)
class Findings:
    outliers: int = 0
    partial: int = 0  # of all the sessions
    causes: dict[str, tuple[int, dict[str, Any]]] = field(default_factory=dict)  # count, example

    @classmethod
    def of(cls, verdicts: pa.Table | pa.RecordBatch) -> Findings:
        outliers = pa.table(verdicts).filter(verdicts["outlier"])
        tally = pc.value_counts(outliers["cause"])
        causes, counts = tally.field("values"), tally.field("counts").to_pylist()
        examples = outliers.select(_EXAMPLE).take(pc.index_in(causes, outliers["cause"]))
        found = zip(causes.to_pylist(), zip(counts, examples.to_pylist(), strict=True), strict=True)
        return cls(len(outliers), pc.sum(verdicts["partial"], min_count=0).as_py(), dict(found))

    def __add__(self, other: Findings) -> Findings:
        causes = dict(self.causes)
        for cause, (count, example) in other.causes.items():
            if cause in causes or len(causes) < _MOST_CAUSES:
                so_far, first = causes.get(cause, (0, example))
                causes[cause] = so_far + count, first
        return Findings(self.outliers + other.outliers, self.partial + other.partial, causes)

    def rows(self) -> list[dict[str, Any]]:
        """Return cause, sessions and an example's columns, commonest first."""
        ranked = sorted(self.causes.items(), key=lambda each: (-each[1][0], each[0]))
        return [
            {"cause": cause, "sessions": count, **example} for cause, (count, example) in ranked
        ]
