"""The false-alarm promise holds for each fit, and a few wrong times in training change nothing."""

import numpy as np
import pytest

import markov_engine as me
from markov_engine.detect.held_out_templates import NOVEL_SYMBOL, HeldOutTemplates
from markov_pipelines.jobs.demo_log import KEY_PATTERN, service_log
from tests.clean_sources import SOURCES, measure_false_alarms

TRAINING_COUNTS = (50, 300, 1000, 3000)


def read_log(path, lines, **options):
    path.write_text("".join(lines))
    return me.read(path, key_pattern=KEY_PATTERN, **options)


def list_outliers(detector, data):
    verdicts = detector.detect(data)
    return set(verdicts["key"].filter(verdicts["outlier"]).to_pylist())


@pytest.mark.parametrize("source", SOURCES)
def test_no_fit_flags_more_than_a_calibrated_threshold_can(source):
    fresh = SOURCES[source](np.random.default_rng(999), 5000)
    for seed in range(20):
        training_count = TRAINING_COUNTS[seed % 4]
        for flagged_count, bound in measure_false_alarms(source, training_count, fresh, seed, 1e-4):
            assert flagged_count <= bound, f"seed {seed}, {training_count} training sessions"


@pytest.mark.parametrize("seed", range(5))
def test_p_value_of_a_repeated_session_is_at_least_its_frequency(seed):
    data = SOURCES["few paths"](np.random.default_rng(seed), 5000)
    _, inverse, counts = np.unique(data.digests(), return_inverse=True, return_counts=True)

    p_values = me.fit_detector(data).detect(data)["p_value"].to_numpy()

    assert (p_values >= counts[inverse] / len(data)).all()


def test_line_is_novel_if_its_template_needs_the_held_out_lines(tmp_path):
    messages = ["moved by user ann today", "moved by user bob today"]
    messages += [f"closed by user {name} today" for name in ("cat", "dan", "eve")]
    lines = [f"2025-03-03 09:00:00 INFO ord-{key} {text}\n" for key, text in enumerate(messages)]
    data = read_log(tmp_path / "a.log", lines)

    marked = HeldOutTemplates(data).mark_novel_events(np.array([False, True, False, True, True]))

    assert [session == [NOVEL_SYMBOL] for session in marked.to_lists()] == [True] + [False] * 4


@pytest.mark.parametrize("stray_count", [1, 3])
@pytest.mark.parametrize("stray_prefix", ["2025-03-03 01:", "2024-03-03 00:"])
def test_stray_times_in_training_change_no_gap_and_hide_no_fault(
    tmp_path, stray_prefix, stray_count
):
    lines = service_log(3500, 1).lines
    test_log = service_log(500, 3, fault_share=0.1)
    test_data = read_log(tmp_path / "test.log", test_log.lines)
    clean = me.fit_detector(read_log(tmp_path / "clean.log", lines))
    for index in np.random.default_rng(0).choice(len(lines), stray_count):
        lines[index] = stray_prefix + lines[index][len(stray_prefix) :]

    detector = me.fit_detector(read_log(tmp_path / "stray.log", lines))

    assert detector.columns.gap == clean.columns.gap
    faulty_keys = {key for key, fault in test_log.faults.items() if fault}
    assert list_outliers(detector, test_data) >= list_outliers(clean, test_data) & faulty_keys


@pytest.mark.parametrize("key_count", [599, 400])
def test_reused_keys_are_separate_sessions_and_change_no_gap(tmp_path, key_count):
    start_time = np.datetime64("2025-03-03T00:00:00")
    lines = [
        f"{start_time + np.timedelta64(600 * login + index, 's')} "
        f"INFO ord-{login % key_count} {step}\n"
        for login in range(600)
        for index, step in enumerate(("accepted", "opened", "closed"))
    ]

    detector = me.fit_detector(read_log(tmp_path / "a.log", lines))

    assert detector.columns.gap == "10s"  # the first round gap above 3 * (1 s + its resolution)
    assert detector.fitting.sessions == 600
