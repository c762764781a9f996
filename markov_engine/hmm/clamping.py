"""Evidence in which each labelled event can come only from its known state."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Matrix
from markov_engine.emissions.emission import Emission
from markov_engine.errors import InputError
from markov_engine.hmm.evidence import Evidence, Likelihoods
from markov_engine.sequences import Sequences
from markov_engine.symbols import encode

_SAMPLED_FIELD_METADATA = {b"origin": b"sampled"}


def known_states(data: Sequences) -> Sequences:
    """Return the events' labels as sequences of their own."""
    if (labels := data.detail("label")) is None:
        raise InputError(
            "an HMM's labels are its states, so it needs one for each event; for one a sequence, "
            "fit a classifier"
        )
    symbols, values = encode(labels)
    return replace(data, values=values, symbols=symbols)


def build_sampled_details(states: pa.Array) -> pa.Table:
    """Return the details of a sample: its hidden states, as labels that are marked as sampled."""
    field = pa.field("label", states.type, metadata=_SAMPLED_FIELD_METADATA)
    return pa.table([states], schema=pa.schema([field]))


def has_supplied_states(data: Sequences) -> bool:
    """Tell whether events have labels, other than the hidden states of an HMM's own sample."""
    if data.details is None or "label" not in data.details.column_names:
        return False
    return bool(data.details.field("label").metadata != _SAMPLED_FIELD_METADATA)


def expect_clamped(
    emission: Emission, labels: pa.Array, data: Sequences
) -> tuple[Evidence, Callable[[Matrix], Any]]:
    """Return what `emission.expect` does, with state i certain wherever the label is `labels[i]`.

    The table gains a row for each distinct pair of a row and a known state, in which all the other
    states have likelihood 0. The recursions then give the joint likelihood of events and labels.
    """
    evidence, compute_statistics = emission.expect(data)
    table, states = evidence.table, known_states(data).codes_in(labels)
    labelled = np.flatnonzero(states < len(labels))
    cells = evidence.rows[labelled].astype(np.int64) * table.states + states[labelled]
    distinct_cells, cell_indices = encode(pa.array(cells))
    source_rows, cell_states = np.divmod(distinct_cells.to_numpy(), table.states)
    added_rows = table.count + np.arange(len(source_rows))

    log_likelihoods = np.full((table.count + len(added_rows), table.states), -np.inf, order="F")
    log_likelihoods[: table.count] = table.logs
    log_likelihoods[added_rows, cell_states] = table.logs[source_rows, cell_states]
    rows = evidence.rows.copy()
    rows[labelled] = table.count + cell_indices

    def compute_merged_statistics(occupancy: Matrix) -> Any:
        occupancy[source_rows, cell_states] += occupancy[added_rows, cell_states]
        return compute_statistics(occupancy[: table.count])

    clamped = Evidence(Likelihoods(logs=log_likelihoods), rows, evidence.offsets)
    return clamped, compute_merged_statistics
