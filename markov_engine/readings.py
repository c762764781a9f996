"""Events that are numbers: a float64 row an event, with NaN for a missing value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Matrix, concatenate_immutable
from markov_engine.columns import is_list
from markov_engine.decimals import number_text
from markov_engine.errors import InputError

MAX_DIMENSIONS = 1024
MAX_SIZE = 1e100  # so that sums of squares stay finite


def holds_numbers(kind: pa.DataType) -> bool:
    """Tell whether events of this type are numbers, unless a model says that they are symbols."""
    return is_list(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def spell_decimals(symbols: pa.Array | None) -> bool:
    """Tell whether symbols look like a column of measurements that was read as text."""
    if symbols is None or not pa.types.is_string(symbols.type):
        return False
    return bool(
        2 * pc.match_substring_regex(symbols, r"^\s*[-+]?\d*[.,]\d+").true_count > len(symbols)
    )


def as_rows(events: pa.Array) -> Matrix:
    """Return (events, D) from a column of numbers, of text that spells them, or of their lists."""
    if not is_list(events.type):
        return _as_numbers(events)[:, None]
    present = events.is_valid().to_numpy(zero_copy_only=False)
    widths = pc.unique(pc.list_value_length(events).drop_null()).to_pylist() or [1]
    if len(widths) > 1:
        raise InputError(f"holds events of {widths[0]} numbers and of {widths[1]}")
    if not 1 <= widths[0] <= MAX_DIMENSIONS:
        raise InputError(f"holds events of {widths[0]:,} numbers; give 1 to {MAX_DIMENSIONS:,}")
    rows = np.full((len(events), widths[0]), np.nan)
    rows[present] = _as_numbers(events.flatten()).reshape(-1, widths[0])
    return rows


def widened(rows: Matrix, dimensions: int) -> Matrix:
    """Return rows of this width. Those that are all missing don't show theirs, and suit any."""
    if rows.shape[1] == dimensions:
        return rows
    if not np.isnan(rows).all():
        raise InputError(f"expected {dimensions} numbers an event, not {rows.shape[1]}")
    return np.full((len(rows), dimensions), np.nan)


def stacked(parts: Sequence[Matrix]) -> Matrix:
    dimensions = max(part.shape[1] for part in parts)
    return concatenate_immutable([widened(part, dimensions) for part in parts])


def to_column(rows: Matrix) -> pa.Array:
    """Return a number an event, or a list of them if there are several, with NaN as null."""
    flat = pa.array(rows.ravel(), from_pandas=True)
    return flat if rows.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, rows.shape[1])


def _as_numbers(values: pa.Array) -> Matrix:
    if pa.types.is_dictionary(values.type):
        numbers = np.append(_as_numbers(values.dictionary), np.nan)
        return numbers[pc.fill_null(values.indices.cast(pa.int64()), -1).to_numpy()]
    if values.type in (pa.string(), pa.large_string(), pa.string_view()):
        values = number_text(values)
    try:
        numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise InputError(f"must hold numbers: {error}") from error
    for value in numbers[np.abs(numbers) > MAX_SIZE][:1]:
        raise InputError(f"holds {value:g}; numbers must be within ±{MAX_SIZE:g}, or missing")
    return numbers
