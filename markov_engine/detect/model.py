"""`Detector`: a profile of normal sessions, and the scores of those held out from it."""

import numbers
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Mask, Vector
from markov_engine.chain.model import MarkovChain
from markov_engine.columns import Columns
from markov_engine.detect import stored
from markov_engine.detect.calibration import Calibration, combined
from markov_engine.detect.profile import Profile, Scored
from markov_engine.detect.reasons import explained
from markov_engine.errors import InputError
from markov_engine.io.model_file import Fields
from markov_engine.model import Model
from markov_engine.sequences import Sequences
from markov_engine.time_ranges import SECOND, InputIntervals
from markov_engine.times import Duration


@dataclass(frozen=True)
class Fitting:
    """What became of the training sessions, by weight."""

    sessions: float  # those kept
    partial: float  # those of them that the input's edges may have cut
    set_aside: float
    listed: tuple[tuple[Any, str], ...]  # the key and the reason of up to 1,000 of those


def checked_rate(rate: object) -> float:
    if not isinstance(rate, numbers.Real) or not 0 < float(rate) < 1:
        raise InputError(f"the false-alarm rate must be between 0 and 1, such as 0.001, not {rate}")
    return float(rate)


def gap_microseconds(gap: object) -> int:
    if gap is None:
        return 2**62
    duration = Duration.parse("gap", str(gap))
    return min(
        int(duration.amount / 1000 if duration.has_unit else duration.amount * SECOND), 2**62
    )


def get_intervals(data: Sequences) -> InputIntervals | None:
    gap = gap_microseconds(data.columns and data.columns.gap)
    return None if data.extent is None else InputIntervals.from_ranges(data.extent.ranges, gap)


@dataclass(frozen=True, eq=False, repr=False)
class Detector(Model):
    """Tells which sessions are abnormal, and why. As a model of sequences it is its `chain`."""

    kind: ClassVar[str] = "detector"
    profile: Profile
    calibration: Calibration
    false_alarm_rate: float
    fitting: Fitting
    columns: Columns | None = None
    # As text: those that training saw only in sessions set aside. None in format version 1.
    excluded_symbols: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        return f"<Detector: {len(self.vocabulary):,} symbols, rate {self.supported_rate():g}>"

    @property
    def chain(self) -> MarkovChain:
        """The first-order chain of the normal sessions."""
        return self.profile.chains[0]

    @property
    def vocabulary(self) -> pa.Array:
        return self.profile.vocabulary

    def supported_rate(self, false_alarm_rate: float | None = None) -> float:
        """Return the rate asked for or, if there were too few sessions for that, the least."""
        asked = self.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
        return max(checked_rate(asked), self.calibration.least_rate)

    def detect(
        self, data: Any, false_alarm_rate: float | None = None, threads: int | None = None
    ) -> pa.Table:
        """Return key, p_value, outlier, partial, reason, position, file, line, cause and score.

        Sequences that have times, and were read with no gap, are first cut at the detector's.
        """
        rate, data = self.supported_rate(false_alarm_rate), self.sessions(data)

        def judge(batch: Sequences) -> pa.Table:
            cut_start, cut_end = self.profile.cuts(batch, get_intervals(batch))
            files = batch.detail("file")
            names = [] if files is None else files.dictionary.to_pylist()
            scored = self.profile.score(batch, cut_start, cut_end)
            return batch.table(**self.verdicts(scored, cut_start | cut_end, rate, names))

        return pa.concat_tables(data.map_batches(judge, threads))

    def sessions(self, data: Any) -> Sequences:
        """Return the sessions that `detect` gives a row each."""
        data = self.own(data)
        if self.columns and self.columns.gap and data.columns and data.columns.gap is None:
            return data.cut(self.columns.gap)
        return data

    @cached_property
    def _excluded_symbol_set(self) -> frozenset[str] | None:
        if self.excluded_symbols is not None:
            return frozenset(self.excluded_symbols)
        # A log's templates include those of the excluded sessions.
        is_known = not self.fitting.set_aside or self.profile.templates is not None
        return frozenset() if is_known else None

    def p_values(self, scored: Scored) -> Vector:
        return self.calibration.total.p_values(combined(self.calibration.evidence(scored.parts)))

    def verdicts(
        self, scored: Scored, partial: Mask, rate: float, files: Sequence[str]
    ) -> dict[str, Any]:
        """Return the columns of a row of verdicts, in a batch job or a stream."""
        evidence = self.calibration.evidence(scored.parts)
        scores = combined(evidence)
        p_values = self.calibration.total.p_values(scores)
        outliers = p_values <= rate
        why = explained(
            self.profile,
            self._excluded_symbol_set,
            scored,
            evidence,
            np.flatnonzero(outliers),
            files,
        )
        return {
            "p_value": p_values,
            "outlier": outliers,
            "partial": partial,
            **why,
            "score": scores,
        }

    @property
    def flags_novel_events(self) -> bool:
        return True

    @property
    def stops(self) -> bool:
        return True

    def draw(
        self, count: int, length: int, prefix: Sequences, random: np.random.Generator
    ) -> Sequences:
        return self.chain.draw(count, length, prefix, random)

    def _score_batch(self, data: Sequences) -> Vector:
        return self.chain._score_batch(data)

    def to_fields(self) -> Fields:
        own: Fields = {"false_alarm_rate": self.false_alarm_rate, "fitting": asdict(self.fitting)}
        if self.excluded_symbols is not None:
            own["excluded_symbols"] = list(self.excluded_symbols)
        return own | stored.fields_of(self.profile, self.calibration)

    @classmethod
    def from_fields(cls, fields: Fields, columns: Columns | None) -> Detector:
        sizes = {
            name: float(fields["fitting"][name]) for name in ("sessions", "partial", "set_aside")
        }
        fitting = Fitting(**sizes, listed=())
        listed = tuple((key, str(rule)) for key, rule in fields["fitting"]["listed"])
        rate = checked_rate(fields["false_alarm_rate"])
        parts = stored.profile_from(fields, columns), stored.calibration_from(fields)
        symbols = fields.get("excluded_symbols")
        excluded_symbols = None if symbols is None else tuple(map(str, symbols))
        return cls(*parts, rate, replace(fitting, listed=listed), columns, excluded_symbols)
