"""Default settings on public data, beside the figures published for it."""

import gzip
import re

import numpy as np
import pytest

import markov_engine as me


def measured(name, model, data):
    return me.evaluate(model, data)[name][0].as_py()


def tenth(data, which):
    rows = np.arange(len(data))
    return data.take(rows[rows % 10 != which]), data.take(rows[rows % 10 == which])


@pytest.mark.parametrize(("states", "best"), [(2, -341.88), (3, -328.53)])
def test_earthquakes_reach_the_best_known_likelihood(shared_data, states, best):
    data = me.read(shared_data / "series/earthquakes.csv", events="count", time="year")
    assert me.fit_hmm(data, states, "poisson").score(data)[0] == pytest.approx(best, abs=0.005)


def test_the_nile_changes_in_1899(shared_data):
    data = me.read(shared_data / "series/nile.csv", events="volume", time="year")
    rows = me.fit_hmm(data, 2, "gaussian").decode(data, per_event=True)
    assert [rows["time"][at + 1].as_py() for at in np.flatnonzero(np.diff(rows["state"]))] == [1899]


def test_japanese_vowels_tell_their_speakers(shared_data):
    train, test = (
        me.read(shared_data / f"series/japanese_vowels_{part}.parquet", label="speaker")
        for part in ("train", "test")
    )
    assert measured("accuracy", me.fit_classifier(train, states=3), test) >= 0.975


def test_english_is_tagged(shared_data):
    train, test = (
        me.read(shared_data / f"text/ewt_{part}.parquet", events="words", label="tags")
        for part in ("train", "test")
    )
    assert measured("accuracy", me.fit_hmm(train), test) >= 0.90


def test_splice_junctions_are_classified(shared_data):
    data = me.read(
        shared_data / "dna/splice.parquet", events="sequence", split="letters", label="label"
    )
    folds = (tenth(data, at) for at in range(10))
    assert np.mean([measured("accuracy", me.fit_classifier(a), b) for a, b in folds]) >= 0.95


def test_origin_of_species_is_compressed(shared_data):
    text = gzip.decompress((shared_data / "text/origin_of_species.txt.gz").read_bytes()).decode()
    text = re.sub("[^a-z]+", " ", text.lower())
    train, test = (
        me.Sequences.from_lists([each])
        for each in (text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :])
    )
    assert measured("bits_per_event", me.fit_chain(train, 5, "kneser-ney"), test) <= 1.425


def test_the_next_click_is_forecast(shared_data):
    train, test = tenth(me.read(shared_data / "clicks/fifa.parquet"), 0)
    assert measured("next_event_top_1", me.fit_chain(train, 2), test) >= 0.19
