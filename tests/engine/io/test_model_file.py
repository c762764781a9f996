import json
import os
import zipfile

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.io import model_file

DATA = me.read(
    pa.table({"u": [1, 1, 1, 2, 2, 2], "t": range(6), "e": ["a", "é", None, "é", "a", "a"]}),
    key="u",
    time="t",
    gap=90,
)
MAKERS = {
    "chain": lambda: me.fit_chain(DATA, 2, "kneser-ney", end=True),
    "given": lambda: me.MarkovChain.from_matrix([[0, 1], [0.5, 0.5]], symbols=["é", "a"]),
    "hmm": lambda: me.fit_hmm(DATA, 2),
}


@pytest.fixture(params=MAKERS)
def saved(request, tmp_path):
    model = MAKERS[request.param]()
    model.save(tmp_path / "m.markov")
    return model, tmp_path / "m.markov"


def rewrite(path, **changes):
    fields = model_file.read_fields(path) | changes
    model_file.write_fields(path, fields["kind"], None, fields)


def test_a_model_opens_whole_and_saves_to_the_same_bytes(saved, tmp_path):
    model, path = saved
    loaded = me.load(path)
    np.testing.assert_array_equal(loaded.score(DATA), model.score(DATA))
    assert (loaded.symbols, loaded.columns) == (model.symbols, model.columns)
    assert getattr(loaded, "training", None) == getattr(model, "training", None)
    loaded.save(tmp_path / "again.markov")
    assert (tmp_path / "again.markov").read_bytes() == path.read_bytes()


def test_damage_anywhere_is_noticed_or_harmless(saved):
    model, path = saved
    good, refused = path.read_bytes(), 0
    for at in range(0, len(good), 3):
        for damaged in (good[:at], good[:at] + bytes([good[at] ^ 0x55]) + good[at + 1 :]):
            path.write_bytes(damaged)
            try:
                np.testing.assert_array_equal(me.load(path).score(DATA), model.score(DATA))
            except me.InputError:
                refused += 1
    assert refused > len(good) // 3


@pytest.mark.parametrize("seed", range(3))
def test_wrong_contents_with_right_checksums_give_a_model_or_an_error(saved, seed):
    random, (_, path) = np.random.default_rng(seed), saved
    fields, refused = model_file.read_fields(path), 0
    for name, value in fields.items():
        wrong = [None, -1, "x", [], 10**30, np.zeros(0)]
        if isinstance(value, np.ndarray):
            wrong += [
                value[1:],
                value.T.copy(),
                random.integers(-4, 5, value.shape).astype(value.dtype),
            ]
        for each in wrong:
            model_file.write_fields(path, "", None, fields | {name: each})
            try:
                assert not np.isnan(me.load(path).score(DATA)).any()
            except me.InputError:
                refused += 1
    assert refused > 3 * len(fields)


def test_a_newer_format_is_refused_by_its_version(saved):
    rewrite(saved[1], version=99)
    with pytest.raises(me.InputError, match=r"version 99.*upgrade"):
        me.load(saved[1])


def test_a_pickle_inside_is_never_run(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.markov", "w") as archive:
        archive.writestr("model.json", json.dumps(model_file.header_of("hmm", None)))
        with archive.open("start.npy", "w") as member:
            np.save(member, np.array([{}], object))
    with pytest.raises(me.InputError, match="allow_pickle"):
        me.load(tmp_path / "m.markov")


def test_a_file_that_unpacks_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(me.InputError, match="past the limit"):
        me.load(saved[1])


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(saved, monkeypatch):
    _, path = saved
    before = path.read_bytes()

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        me.fit_chain([[1, 2]]).save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])
