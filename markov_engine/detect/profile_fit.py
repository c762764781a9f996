"""Estimating a `Profile` from sessions: the final one, or a fold's."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Mask, Vector, offsets_of
from markov_engine.chain.counts import GramCounts, count_grams
from markov_engine.columns import NO_TIMES
from markov_engine.detect.profile import Profile, times_of
from markov_engine.detect.screen import bags_of, references_of
from markov_engine.detect.traces import ORDERS
from markov_engine.detect.waits import Waits
from markov_engine.sequences import Sequences


def fit_waits(data: Sequences, vocabulary: pa.Array) -> Waits | None:
    if (times := times_of(data)) is None:
        return None
    timed = data.columns is None or data.columns.time_format != NO_TIMES
    return Waits.of(data.codes_in(vocabulary), data.offsets, times, len(vocabulary), timed)


def count_transitions(
    data: Sequences, weights: Vector, cut_start: Mask, cut_end: Mask
) -> GramCounts:
    """Count n-grams, with a null in place of whatever the input's edges may hide."""
    indices = np.concatenate([data.offsets[:-1][cut_start], data.offsets[1:][cut_end]])
    values = np.insert(data.values, indices, len(data.symbols))
    offsets = offsets_of(data.lengths + cut_start + cut_end)
    padded = replace(data.anonymous(), values=values, offsets=offsets, weights=weights)
    return count_grams(padded, max(ORDERS), threads=1)


def fit_profile(data: Sequences, weights: Vector, is_complete: Mask, counts: GramCounts) -> Profile:
    vocabulary = counts.symbols
    used = data.take(np.flatnonzero(weights > 0))
    complete_indices = np.flatnonzero(is_complete[weights > 0])
    bags = bags_of(used, used.codes_in(vocabulary), len(vocabulary))
    bags = bags.take(complete_indices) if len(complete_indices) else bags
    references, _ = references_of(bags, np.ones(bags.size), len(vocabulary))
    return Profile(counts.canonical(), references, fit_waits(used, vocabulary))
