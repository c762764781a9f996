from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.detect import sample
from markov_engine.detect.evaluation import agreement, evaluation, judged
from markov_engine.detect.screen import bags_of, references_of
from markov_engine.io.model_file import read_fields, write_fields
from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log
from tests.public_logs import hdfs_halves
from tests.services import FAULTS, wanderer, workflow


def drawn(draw, count, seed):
    random = np.random.default_rng(seed)
    return [draw(random) for _ in range(count)]


def flagged(detector, data, rate=None):
    return detector.detect(data, rate)["outlier"].to_numpy()


def read_log(path, lines):
    path.write_text("".join(lines))
    return me.read(path, key_pattern=KEY_PATTERN)


@pytest.fixture(scope="module")
def detector():
    return me.fit_detector(drawn(workflow, 5000, 0))


def test_distances_are_those_of_the_definition():
    random = np.random.default_rng(0)
    lists = [random.integers(6, size=random.integers(9)).tolist() for _ in range(60)]
    data, symbols = me.Sequences.from_lists(lists), pa.array(range(6))
    bags = bags_of(data, data.codes_in(symbols), 6)
    references, _ = references_of(bags.take(np.arange(10)), np.ones(10), 6)
    counts = list(map(Counter, lists))
    for grows in (False, True):
        expected = [
            min(
                ((a - b).total() + (b - a).total() * (not grows)) / max((a | b).total(), 1)
                for b in counts[:10]
            )
            for a in counts
        ]
        np.testing.assert_allclose(references.nearest(bags, np.full(60, grows))[0], expected)


@pytest.mark.parametrize("draw", [workflow, wanderer(1)], ids=["workflow", "wanderer"])
def test_the_false_alarm_rate_on_fresh_normal_data_is_the_one_asked_for(draw):
    fresh, fits, size = me.Sequences.from_lists(drawn(draw, 20_000, 99)), 5, 4000
    detectors = [me.fit_detector(drawn(draw, size, seed)) for seed in range(fits)]
    assert not any(each.fitting.set_aside for each in detectors)
    for rate in (0.01, 0.001):
        error = np.sqrt(rate / (fits * size) + rate / len(fresh))
        found = np.mean([flagged(each, fresh, rate).mean() for each in detectors])
        assert rate / 4 < found < rate + 3 * error


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_caught(detector, fault):
    random = np.random.default_rng(1)
    assert (
        flagged(detector, [FAULTS[fault](each, random) for each in drawn(workflow, 300, 2)]).mean()
        > 0.9
    )


def test_a_reason_names_the_step_what_was_expected_and_what_is_missing(detector):
    normal = [
        "accept",
        "auth",
        "cache-hit",
        "item",
        "price",
        "reserve",
        "charge",
        "notify",
        "reply",
    ]
    cases = [normal, [*normal[:3], "boom", *normal[3:]], normal[:6] + normal[7:], normal[:-1]]
    fine, new, skipped, short = detector.detect(cases).to_pylist()
    assert (fine["outlier"], fine["reason"]) == (False, None)
    assert (new["position"], new["cause"]) == (3, 'new event "boom"')
    assert 'after "cache-hit"; expected "item" (100%)' in new["reason"]
    assert skipped["position"] == 6
    assert all(
        each in skipped["reason"]
        for each in ('"notify" came after "reserve"', 'missing: 1 x "charge"')
    )
    assert (short["position"], 'the end came after "notify"' in short["reason"]) == (8, True)


def test_a_null_is_no_fault_and_an_empty_session_keeps_its_row(detector):
    events = drawn(workflow, 1, 3)[0]
    assert flagged(detector, [[*events[:2], None, *events[3:]], []]).tolist() == [False, True]


def test_few_sessions_support_a_higher_rate_and_still_flag_what_is_new():
    small = me.fit_detector([list("abcd")] * 19)
    assert small.supported_rate() == 1 / 20
    assert flagged(small, [list("abcd"), list("abxd"), list("acbd")]).tolist() == [
        False,
        True,
        True,
    ]
    with pytest.raises(me.InputError, match="at least two sessions"):
        me.fit_detector([list("abcd")])


def test_repeated_faults_in_training_are_set_aside_and_listed():
    faults = [["accept", "auth"], ["restart", "dump", "dump"]]
    training = drawn(workflow, 3000, 4) + faults * 15
    screened = me.fit_detector(training)
    assert set(range(3000, 3030)) <= {key for key, _ in screened.fitting.listed}
    assert flagged(screened, faults).all()
    assert not flagged(me.fit_detector(training, keep_all=True), faults).any()


def test_a_weight_is_so_many_copies():
    lists = drawn(workflow, 400, 5)
    weights = np.random.default_rng(0).integers(4, size=len(lists))
    copies = [each for each, weight in zip(lists, weights, strict=True) for _ in range(weight)]
    weighted, repeated = (
        me.fit_detector(me.Sequences.from_lists(lists, weights=weights)),
        me.fit_detector(copies),
    )
    np.testing.assert_allclose(weighted.detect(lists)["p_value"], repeated.detect(lists)["p_value"])


def test_past_the_samples_bound_all_sessions_are_counted_whatever_their_order(monkeypatch):
    monkeypatch.setattr(sample, "MAX_SESSIONS", 500)
    data = me.Sequences.from_lists(drawn(workflow, 3000, 6))
    whole = me.fit_detector(data, threads=1)
    shuffled = me.fit_detector(data.take(np.random.default_rng(0).permutation(3000)), threads=2)
    assert whole.fingerprint == shuffled.fingerprint
    assert (whole.chain.counts.sequences, whole.calibration.total.sessions) == (3000, 500)


def test_a_saved_detector_gives_the_same_verdicts_and_a_damaged_one_is_refused(tmp_path, detector):
    detector.save(path := tmp_path / "m")
    data = drawn(wanderer(0), 5, 0) + drawn(workflow, 50, 7)
    assert me.load(path).detect(data).equals(detector.detect(data))
    fields = read_fields(path)
    write_fields(
        path, "detector", None, fields | {"reference_pairs": fields["reference_pairs"] + 99}
    )
    with pytest.raises(me.InputError, match="references"):
        me.load(path)


def test_planted_faults_are_found_in_a_log_and_pointed_to(tmp_path):
    fitted = me.fit_detector(read_log(tmp_path / "a.log", service_log(3000, 1).lines))
    log = service_log(1000, 2, fault_share=0.05)
    rows = fitted.detect(read_log(tmp_path / "b.log", log.lines)).to_pylist()
    lines = (tmp_path / "b.log").read_text().splitlines()
    faulty = [row for row in rows if log.faults[row["key"]] and not row["partial"]]
    assert len(faulty) > 30
    for row in faulty:
        assert row["outlier"]
        assert row["key"] in lines[row["line"] - 1]
        assert row["reason"].startswith("stalled") == (log.faults[row["key"]] == "stall")


@pytest.mark.parametrize("stamp", [0, 24], ids=["times", "no times"])
def test_cutting_a_log_raises_no_false_alarm_in_fitting_or_after(tmp_path, stamp):
    lines = [line[stamp:] for line in service_log(6000, 3).lines]
    fitted = me.fit_detector(read_log(tmp_path / "a.log", lines[500:30_000]))
    assert fitted.fitting.partial
    lengths, cut_and_flagged, cut = Counter(word for line in lines for word in line.split()), 0, 0
    for first in range(30_000, 45_000, 500):
        data = read_log(tmp_path / "b.log", lines[first : first + 500])
        for row, length in zip(fitted.detect(data).to_pylist(), data.lengths, strict=True):
            if length < lengths[row["key"]]:
                assert row["partial"]
                cut, cut_and_flagged = cut + 1, cut_and_flagged + row["outlier"]
    assert cut > 300
    assert cut_and_flagged <= 2


def test_agreement_is_that_of_a_worked_example():
    scores, faulty = np.array([4.0, 3, 3, 1]), np.array([True, False, True, False])
    found = agreement(scores >= 3, scores, faulty, np.array([1.0, 2, 1, 6]))
    assert list(found.values()) == pytest.approx([2 / 4, 1, 2 / 3, (1 + 2 / 4) / 2, 2 / 8])


def test_hdfs_in_the_deeplog_split(shared_data):
    fitted = me.fit_detector(me.read(shared_data / "logs/hdfs/train.parquet"))
    test = me.read(shared_data / "logs/hdfs/test.parquet", weight="weight", label="anomalous")
    ours, _, unseen, _ = evaluation(judged(fitted, test, None), fitted)["f1"].to_pylist()
    assert ours >= 0.975
    assert unseen == pytest.approx(0.633, abs=5e-4)


def test_hdfs_from_raw_text(shared_data, tmp_path):
    fitted, rest, faulty = hdfs_halves(shared_data, tmp_path, seed=0)
    found = flagged(fitted, rest)
    assert 2 * (found & faulty).sum() / (found.sum() + faulty.sum()) >= 0.97
