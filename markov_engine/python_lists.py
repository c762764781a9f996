"""Converting a caller's Python containers, one for each sequence, to an Arrow list array."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import offsets_of
from markov_engine.errors import InputError
from markov_engine.readings import stacked, to_column
from markov_engine.symbols import arrow_array


def convert_lists(lists: Iterable[Any]) -> pa.Array:
    """Return a list of events for each item: a list, string, array, series or one-column frame."""
    if isinstance(lists, str | Mapping) or hasattr(lists, "columns"):
        raise InputError(f"give a list of sequences, not a {type(lists).__name__}")
    if isinstance(lists, np.ndarray) and lists.dtype.kind == "f":
        reject_matrix(lists)
    try:
        rows = [row if type(row) in (list, np.ndarray) else _convert_row(row) for row in lists]
    except TypeError as error:
        raise InputError(
            "give a list of sequences, such as [[1, 2], [3]], or [values] for one sequence: "
            f"{error}"
        ) from error
    if not rows:
        return pa.array([], pa.list_(pa.string()))
    if all(isinstance(row, np.ndarray) and row.ndim == 2 for row in rows):
        offsets = offsets_of(np.array([len(row) for row in rows]))
        events = to_column(stacked([np.asarray(row, float) for row in rows]))
        return pa.LargeListArray.from_arrays(offsets, events)
    return arrow_array("symbols", rows)


def reject_matrix(array: np.ndarray) -> None:
    """Raise `InputError` for a 2-D array, whose rows could be either events or sequences."""
    if array.ndim == 2:
        raise InputError(
            f"an array of shape {array.shape} is ambiguous; pass [array] for one sequence with an "
            "event in each row, or list(array) for a sequence in each row"
        )


def _convert_row(row: Any) -> list[Any]:
    if isinstance(row, str):
        return list(unicodedata.normalize("NFC", row))
    if isinstance(row, np.ndarray):
        return list(row.tolist())  # A masked array gives None for its masked values.
    if isinstance(row, Mapping):
        raise InputError(
            "expected a list of events for each sequence, but got a dict; for a dict in each row, "
            "use read(pyarrow.Table.from_pylist(rows), ...)"
        )
    if hasattr(row, "columns"):
        return list(_get_only_column(row))
    return list(row)


def _get_only_column(frame: Any) -> Any:
    names = list(getattr(frame, "column_names", frame.columns))
    if len(names) != 1:
        raise InputError(
            f"a frame in a list of sequences must have one column, but has {names}; pass "
            "frame[name] for each, or frame[names].to_numpy() for events of several numbers"
        )
    return frame[names[0]]
