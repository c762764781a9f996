"""Splitting sequences at fixed positions, which don't depend on sharding."""

from dataclasses import replace

import numpy as np

from markov_engine.arrays import offsets_of
from markov_engine.sequences import Sequences


def split_into_segments(data: Sequences, max_length: int) -> Sequences:
    """Return each sequence as the fewest equal segments of at most `max_length` events.

    A segment has the key and the weight of its sequence. No event is copied.
    """
    if data.lengths.max(initial=0) <= max_length:
        return data
    counts = -(-data.lengths // max_length)
    owners = np.repeat(np.arange(len(data)), counts)
    numbers = np.arange(len(owners)) - offsets_of(counts)[owners]
    starts = data.offsets[owners] + numbers * data.lengths[owners] // counts[owners]
    return replace(
        data,
        offsets=np.append(starts, len(data.values)),
        keys=data.keys.take(owners),
        weights=data.weights[owners],
        times=None,
        labels=None,
    )
