"""Generators of normal sessions, and the number of false alarms that a calibrated detector allows.

Each source takes a random generator and a count, and returns that many sessions.
"""

import math
from datetime import datetime

import numpy as np
import pyarrow as pa
from scipy.stats import betabinom

import markov_engine as me
from tests.services import wanderer, workflow

_START_TIME = datetime(2025, 3, 3)
_SYLLABLES = [consonant + vowel for consonant in "bdgklmnprstz" for vowel in "aeiou"]


def get_false_alarm_bound(calibration_count, rate, fresh_count, significance):
    """Return the count of flagged sessions that a calibrated threshold exceeds this seldom."""
    rank = max(math.floor(rate * (calibration_count + 1)), 1)
    return betabinom.isf(significance, fresh_count, rank, calibration_count + 1 - rank)


def format_word(number, syllable_count=3):
    return "".join(_SYLLABLES[number // 60**index % 60] for index in range(syllable_count))


def _draw_few_paths(rng):
    lookup = ["hit"] if rng.random() < 0.7 else ["miss", "query"]
    retries = ["retry"] if rng.random() < 0.03 else []
    return ["receive", *lookup, "reserve", *retries, "charge", "done"]


def _draw_one_off_symbol(rng):
    return ["open", f"page-{rng.integers(10**9)}" if rng.random() < 0.04 else "home", "close"]


def _draw_zipf_symbols(rng):
    return [f"item-{item}" for item in rng.zipf(2.0, rng.integers(1, 7))]


def _draw_zipf_kinds(rng):
    return [f"kind-{rng.zipf(3.0)}"] * rng.integers(1, 4)


def _draw_one_off_messages(rng):
    """A few sessions consist of a message that no other has."""
    words = (format_word(number) for number in rng.integers(60**3, size=3))
    agent = "{} {} phone {}".format(*words) if rng.random() < 0.04 else "desktop browser"
    return [f"served a page to {agent}"] * rng.integers(1, 4)


def _draw_colliding_messages(rng):
    """Two words vary, and a few messages share one by chance, which makes the other a slot."""
    messages = ["job was queued", "job is running", "job has finished"]
    if rng.random() < 0.1:
        user, host = (format_word(number) for number in rng.integers(150, size=2))
        messages.insert(1, f"job was claimed by user {user} on host {host}")
    return messages


def _create_symbol_source(draw_session):
    def draw_sessions(rng, count):
        return me.Sequences.from_lists([draw_session(rng) for _ in range(count)])

    return draw_sessions


def _create_log_source(draw_session, wait_sigma=0.5):
    def draw_sessions(rng, count):
        keys, seconds, messages = [], [], []
        for key, start in enumerate(np.cumsum(rng.exponential(2, count))):
            session = draw_session(rng)
            keys += [key] * len(session)
            seconds.append(start + np.cumsum(rng.lognormal(0, wait_sigma, len(session))))
            messages += session
        offsets = (np.concatenate(seconds) * 1000).astype("timedelta64[ms]")
        table = pa.table(
            {"id": keys, "time": np.datetime64(_START_TIME) + offsets, "message": messages}
        )
        return me.read(table.sort_by("time"), key="id", message="message")

    return draw_sessions


SOURCES = {
    "few paths": _create_symbol_source(_draw_few_paths),
    "workflow": _create_symbol_source(workflow),
    "sparse chain": _create_symbol_source(wanderer(3)),
    "one-off symbols": _create_symbol_source(_draw_one_off_symbol),
    "Zipf symbols": _create_symbol_source(_draw_zipf_symbols),
    "Zipf kinds of session": _create_symbol_source(_draw_zipf_kinds),
    "log, few paths": _create_log_source(_draw_few_paths),
    "log, heavy-tailed waits": _create_log_source(_draw_few_paths, wait_sigma=2),
    "log, one-off messages": _create_log_source(_draw_one_off_messages),
    "log, colliding messages": _create_log_source(_draw_colliding_messages),
}


def measure_false_alarms(source, training_count, fresh, seed, significance, rates=(0.001, 0.01)):
    """Fit one detector; return its flagged count on `fresh` and the bound, for each rate."""
    training = SOURCES[source](np.random.default_rng([seed, training_count]), training_count)
    detector = me.fit_detector(training)
    verdicts = detector.detect(fresh)
    results = []
    for rate in rates:
        is_flagged = verdicts["p_value"].to_numpy() <= detector.supported_rate(rate)
        flagged_count = len(set(verdicts["key"].filter(is_flagged).to_pylist()))
        results.append(
            (flagged_count, get_false_alarm_bound(training_count, rate, len(fresh), significance))
        )
    return results
