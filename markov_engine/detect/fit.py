"""Fitting a detector, in two sums: a sample of the sessions, and counts of the rest.

Times, references, the screen and the calibration come from the sample, so their cost is bounded.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Mask
from markov_engine.chain.counts import GramCounts
from markov_engine.columns import Columns
from markov_engine.detect.calibration import Calibration
from markov_engine.detect.folds import score_held_out
from markov_engine.detect.model import Detector, Fitting, checked_rate, get_intervals
from markov_engine.detect.profile import cuts_of
from markov_engine.detect.profile_fit import count_transitions, fit_profile, fit_waits
from markov_engine.detect.sample import Sample, left_out
from markov_engine.detect.screen import MIN_SESSIONS, RULES, WAIT_RULE, Screen
from markov_engine.detect.wait_outliers import WaitOutliers, format_gap, learns_gap
from markov_engine.detect.waits import Waits
from markov_engine.errors import InputError
from markov_engine.io.read import as_sequences
from markov_engine.logs.credentials import mask_addresses
from markov_engine.sequences import Sequences
from markov_engine.sums import total
from markov_engine.symbols import alike, sorted_union

MAX_LISTED = 1000


@dataclass(frozen=True)
class DetectorOptions:
    false_alarm_rate: float = 0.001
    keep_all: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "false_alarm_rate", checked_rate(self.false_alarm_rate))


@dataclass(frozen=True, eq=False)
class Sifted:
    """The sum over some sessions: the counts of those kept, and a record of the rest."""

    counts: GramCounts
    fitting: Fitting
    excluded_symbols: pa.Array  # those of the sessions that were not kept

    def __add__(self, other: Sifted) -> Sifted:
        a, b = self.fitting, other.fitting
        sizes = a.sessions + b.sessions, a.partial + b.partial, a.set_aside + b.set_aside
        listed = sorted([*a.listed, *b.listed], key=str)[:MAX_LISTED]
        symbols = sorted_union([self.excluded_symbols, other.excluded_symbols])
        return Sifted(self.counts + other.counts, Fitting(*sizes, tuple(listed)), symbols)


@dataclass(frozen=True, eq=False)
class Sieve:
    """What the sample says of any session: whether it may be cut, and whether to keep it."""

    vocabulary: pa.Array
    limit: int  # the sample's
    wait_outliers: WaitOutliers | None
    excludes_wait_outliers: bool
    waits: Waits | None = None
    screen: Screen | None = None

    @classmethod
    def of(cls, sample: Sample | None, options: DetectorOptions) -> Sieve:
        if sample is None or not (sample.data.values < len(sample.data.symbols)).any():
            raise InputError("there are no events to fit to")
        vocabulary = sorted_union([sample.data.symbols])
        max_outliers = int(options.false_alarm_rate * len(sample.data))
        outliers = WaitOutliers.fit(sample.data, vocabulary, max_outliers)
        may_exclude = not options.keep_all and float(sample.data.weights.sum()) >= MIN_SESSIONS
        sieve = cls(vocabulary, sample.limit, outliers, may_exclude)
        data, _ = sieve._remove_wait_outliers(sample.data)
        sieve = replace(sieve, waits=fit_waits(data, vocabulary))
        if not may_exclude:
            return sieve
        screen = Screen.of(data, vocabulary, sieve.cuts(data), options.false_alarm_rate)
        return replace(sieve, screen=screen)

    def cuts(self, data: Sequences) -> tuple[Mask, Mask]:
        return cuts_of(self.waits, data.codes_in(self.vocabulary), data, get_intervals(data))

    def sift_rest(self, data: Sequences) -> Sifted:
        """Return the sum over those of a batch's sessions that aren't in the sample."""
        data = data.as_symbols()
        return self.sift(data.take(np.flatnonzero(left_out(data, self.limit))))[0]

    def sift(self, data: Sequences) -> tuple[Sifted, Sequences]:
        """Return the sum over these sessions, and those that are kept."""
        data, wait_outliers = self._remove_wait_outliers(data)
        cut_start, cut_end = self.cuts(data)
        rule_indices = np.full(len(data), -1)
        if self.screen is not None:
            rule_indices = self.screen.rules_broken(data, cut_start, cut_end)
        is_kept = rule_indices < 0

        excluded = Sequences.concatenate([data.take(np.flatnonzero(~is_kept)), wait_outliers])
        rules = [RULES[index] for index in rule_indices[~is_kept]]
        rules += [WAIT_RULE] * len(wait_outliers)
        entries = zip(
            mask_addresses(excluded.keys).to_pylist(), rules, excluded.weights, strict=True
        )
        listed = sorted(((key, rule) for key, rule, weight in entries if weight > 0), key=str)
        fitting = Fitting(
            sessions=float(data.weights @ is_kept),
            partial=float(data.weights @ (is_kept & (cut_start | cut_end))),
            set_aside=float(excluded.weights.sum()),
            listed=tuple(listed[:MAX_LISTED]),
        )
        counts = count_transitions(data, data.weights * is_kept, cut_start, cut_end)
        symbols = excluded.symbols.take(np.unique(excluded.values[~excluded.missing]))
        return Sifted(counts, fitting, symbols), data.take(np.flatnonzero(is_kept))

    def _remove_wait_outliers(self, data: Sequences) -> tuple[Sequences, Sequences]:
        """Return the sessions, cut where a key was reused, and those excluded for a wait."""
        is_excluded = np.zeros(len(data), bool)
        if self.wait_outliers is None:
            return data, data.take(np.flatnonzero(is_excluded))
        if self.excludes_wait_outliers:
            is_excluded = self.wait_outliers.find_sessions(data)
        remaining = data.take(np.flatnonzero(~is_excluded))
        return self.wait_outliers.split_sessions(remaining), data.take(np.flatnonzero(is_excluded))


def finish(options: DetectorOptions, sample: Sample, sieve: Sieve, rest: Sifted | None) -> Detector:
    """Keep the profile of all sessions, and calibrate it on the folds of the sample."""
    sifted, data = sieve.sift(sample.data)
    sifted = sifted + rest if rest else sifted
    cut_start, cut_end = sieve.cuts(data)
    profile = fit_profile(data, data.weights, ~(cut_start | cut_end), sifted.counts)
    scores, weights = score_held_out(
        data, (cut_start, cut_end), profile, rest.counts if rest else None
    )
    symbols, vocabulary = alike([sifted.excluded_symbols, profile.vocabulary])
    excluded_symbols = symbols.filter(pc.invert(pc.is_in(symbols, vocabulary))).sort()
    if profile.templates is not None:
        excluded_symbols = excluded_symbols[:0]  # The templates already include them.
    return Detector(
        profile,
        Calibration.of(scores, weights),
        options.false_alarm_rate,
        sifted.fitting,
        _add_gap(data, profile.waits),
        tuple(map(str, excluded_symbols.to_pylist())),
    )


def _add_gap(data: Sequences, waits: Waits | None) -> Columns | None:
    columns = data.columns
    if columns is None or waits is None or columns.gap is not None:
        return columns
    gap = format_gap(data, waits.gap_seconds) if learns_gap(data) else columns.window
    return replace(columns, gap=gap)


def fit_detector(
    data: Any,
    false_alarm_rate: float = DetectorOptions.false_alarm_rate,
    keep_all: bool = False,
    threads: int | None = None,
) -> Detector:
    """Learn what normal sessions are like, from sequences that are nearly all normal.

    keep_all: set nothing aside, however much it looks like a fault.
    """
    options, data = DetectorOptions(false_alarm_rate, keep_all), as_sequences(data).as_symbols()
    sample = total(data.map_batches(Sample.of, threads))
    sieve = Sieve.of(sample, options)
    rest = None if sample.is_whole else total(data.map_batches(sieve.sift_rest, threads))
    return finish(options, sample, sieve, rest)
