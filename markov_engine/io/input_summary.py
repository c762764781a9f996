"""What every bucket of event rows must know about the whole input."""

from dataclasses import dataclass

import pyarrow as pa

from markov_engine.columns import Columns
from markov_engine.extent import Extent
from markov_engine.spelling import is_integer_column
from markov_engine.symbols import as_names


@dataclass(frozen=True)
class InputSummary:
    extent: Extent = Extent()  # noqa: RUF009
    # The roles, as in `Columns.names`, that hold any string other than an integer.
    text_roles: frozenset[str] = frozenset()

    def __add__(self, other: InputSummary) -> InputSummary:
        return InputSummary(self.extent + other.extent, self.text_roles | other.text_roles)


def get_key_roles(columns: Columns) -> list[str]:
    """Return the role of each field of a key, in order."""
    return [role for role in columns.names if role.startswith("key")] or ["key"]


def summarize_table_rows(
    events: pa.RecordBatch, source_rows: pa.RecordBatch, columns: Columns
) -> InputSummary:
    """Summarize `events`, which `event_rows` made from `source_rows`."""
    roles = events.schema.names
    arrays = {role: events[role] for role in ("events", "key", "label") if role in roles}
    if columns.more_keys:
        names = columns.names
        arrays |= {role: as_names(source_rows[names[role]]) for role in get_key_roles(columns)}
    return InputSummary(
        Extent.of(events["time"] if "time" in roles else None),
        frozenset(role for role, values in arrays.items() if not is_integer_column(values)),
    )


def normalize_log_rows(
    events: pa.RecordBatch, extent: Extent
) -> tuple[pa.RecordBatch, InputSummary]:
    """Return a log's event rows with normalized keys, which a pattern may capture with spaces."""
    keys = as_names(events["key"])
    text_roles = ["events"] if is_integer_column(keys) else ["events", "key"]
    events = events.set_column(events.schema.get_field_index("key"), "key", keys)
    return events, InputSummary(extent, frozenset(text_roles))
