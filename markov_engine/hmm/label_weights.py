"""The weight of each label on each row of an emission's table of likelihoods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Matrix, Vector, totals
from markov_engine.hmm import long
from markov_engine.hmm.clamping import known_states
from markov_engine.hmm.evidence import Likelihoods
from markov_engine.hmm.model import HMM
from markov_engine.learn.segments import split_into_segments
from markov_engine.sequences import Sequences
from markov_engine.sums import total


@dataclass(frozen=True)
class LabelWeights:
    table: Likelihoods  # R rows
    labelled: Matrix  # (R, labels)
    unlabelled: Vector  # (R,)
    compute_statistics: Callable[[Matrix], Any]  # from (R, K) weights


def sum_over_label_weights(
    function: Callable[[LabelWeights], Any], model: HMM, labels: pa.Array, data: Sequences
) -> Any:
    """Add up `function` over chunks of the events, so that a long sequence takes bounded memory."""

    def apply_to_chunk(chunk: Sequences) -> Any:
        evidence, compute_statistics = model.emission.expect(chunk)
        width = len(labels) + 1
        states = np.minimum(known_states(chunk).codes_in(labels), len(labels))
        cells = evidence.rows.astype(np.int64) * width + states
        event_weights = np.repeat(chunk.weights, chunk.lengths)
        weights = totals(cells, event_weights, evidence.table.count * width).reshape(-1, width)
        labelled = np.ascontiguousarray(weights[:, :-1])
        return function(LabelWeights(evidence.table, labelled, weights[:, -1], compute_statistics))

    # The table for symbols has a row for each symbol, however many events there are.
    data = model.own(data)
    if not model.dimensions:
        return apply_to_chunk(data)
    length = long.segment_length(model.states)
    return total(split_into_segments(data, length).map_batches(apply_to_chunk, 1, length))
