"""Choosing between ways to fit partly labelled events, on a held-out fifth of the labels.

Where an HMM describes the events poorly, as it does text, EM uses the states to explain the
unlabelled events and so moves them away from what their labels mean (Merialdo's effect).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Mask
from markov_engine.hashing import pair_digests
from markov_engine.hmm.clamping import known_states
from markov_engine.hmm.model import HMM
from markov_engine.learn.held_out import Comparison, is_in_held_out_fold
from markov_engine.learn.passes import Learner, on, summed, then, together
from markov_engine.sequences import Sequences

MIN_LABEL_COUNT = 200
_MIN_STANDARD_ERRORS = 2


def choose_by_held_out_labels(seed: int, trials: Sequence[Learner]) -> Learner:
    """Fit each trial without the held-out labels, and test it on them.

    The result is the index and the model of the first one that no other significantly beats.
    """
    fits = on(partial(_hide_labels, seed), together(trials))
    learner: Learner = then(fits, partial(_build_comparison_pass, seed))
    return learner


def _build_comparison_pass(seed: int, models: Sequence[HMM]) -> Any:
    return then(summed(partial(_compare_accuracy, seed, models)), partial(_choose, models))


def _choose(models: Sequence[HMM], comparison: Comparison) -> tuple[int, HMM]:
    index = int(comparison.is_within(_MIN_STANDARD_ERRORS).argmax())
    return index, models[index]


def _select_held_out(seed: int, data: Sequences) -> Mask:
    """Return (events,) a choice by each sequence's content and each event's position."""
    digests = pair_digests(np.repeat(data.digests(), data.lengths), data.positions)
    return is_in_held_out_fold(digests, seed)


def _hide_labels(seed: int, data: Sequences) -> Sequences:
    states = known_states(data)
    codes = pa.array(states.values, mask=states.missing | _select_held_out(seed, data))
    labels = pa.DictionaryArray.from_arrays(codes, states.symbols)
    return replace(data, details=pa.table({"label": labels}))


def _compare_accuracy(seed: int, models: Sequence[HMM], data: Sequences) -> Comparison:
    is_tested = _select_held_out(seed, data) & ~known_states(data).missing
    hits = [match_decoded_states(model, data)[is_tested] for model in models]
    return Comparison.of(np.array(hits, float), np.repeat(data.weights, data.lengths)[is_tested])


def match_decoded_states(model: HMM, data: Sequences) -> Mask:
    """Return (events,) whether the Viterbi path, which sees no labels, has each event's label."""
    decoded = Sequences.from_arrow(model.decode(data, threads=1)["states"])
    names = model.state_names
    return np.equal(known_states(data).codes_in(names), decoded.codes_in(names))
