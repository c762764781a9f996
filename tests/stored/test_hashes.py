"""Hashes select samples, folds and shards, so their values are part of the stored formats."""

import numpy as np
import pyarrow as pa

import markov_engine as me
from markov_engine.hashing import digests_of, pair_digests
from markov_engine.io.grouping import buckets_of

KEYS = ["", "a", "user-17", "Zürich"]


def test_string_hashes_equal_released_values():
    assert digests_of(pa.array(KEYS)).tolist() == [
        0,
        10465407868705118472,
        8776351750116500909,
        18123550773116035031,
    ]


def test_integer_hashes_equal_released_values():
    assert digests_of(pa.array([0, -7, 2**62])).tolist() == [
        5232703934352559236,
        966071024176275688,
        15943302270905649161,
    ]


def test_seeded_hashes_equal_released_values():
    assert pair_digests(digests_of(pa.array(KEYS)), np.arange(4)).tolist() == [
        12341763125593996352,
        18257195485222701645,
        16439736624717242504,
        13380507982737724343,
    ]


def test_sequence_hashes_equal_released_values():
    symbols = me.Sequences.from_lists([["a", None, "b"], []])
    numbers = me.Sequences.from_lists([[0.5, None, -2.0]])

    assert symbols.digests().tolist() == [2372576328828888674, 0]
    assert numbers.digests().tolist() == [11347995554385912790]


def test_buckets_equal_released_values():
    assert buckets_of(pa.array(KEYS), 4096).tolist() == [3438, 2728, 910, 2684]
    assert buckets_of(pa.array([0, -7, 2**62]), 4096).tolist() == [2737, 3778, 2228]
