"""A detector on a stream: an alert once a session is sure to be an outlier, and its verdict."""

from dataclasses import replace
from typing import Any

import numpy as np

from markov_engine.arrays import Indices, Mask, frozen, stable_order, text_buffers
from markov_engine.detect.bags import Bags
from markov_engine.detect.model import Detector
from markov_engine.detect.traces import ERROR_PRIORITY, FINDING, Traces, blank_marks, check_traces
from markov_engine.io.model_file import Fields
from markov_engine.sequences import Sequences
from markov_engine.stream.input_ranges import InputRanges
from markov_engine.stream.store import Blobs, Rows


class Watch:
    def __init__(
        self, detector: Detector, false_alarm_rate: float | None, input_ranges: InputRanges
    ) -> None:
        self._detector, self._profile = detector, detector.profile
        self._rate = detector.supported_rate(false_alarm_rate)
        self._input_ranges = input_ranges
        self._bags, self._notable_texts = Blobs("bag"), Blobs("notable_text")
        self.blank = {
            "marks": blank_marks(),
            "notable": np.zeros((), FINDING),
            "alerted": False,
        } | self._bags.blank
        self.blank |= self._notable_texts.blank
        self._files: dict[str, int] = {}

    def advance(
        self, sessions: Rows, rows: Indices, events: Sequences
    ) -> tuple[Indices, dict[str, Any]]:
        """Take events as a `Tracker` does. Return those that raise an alert, and its columns."""
        order = stable_order(rows)
        offsets = np.flatnonzero(np.diff(rows[order], prepend=-1, append=-1))
        touched, data = rows[order[offsets[:-1]]], events.regrouped(order, offsets)
        before, files = self._traces(sessions, touched, data), self._numbered_files(data)
        after = self._profile.follow(before, data, files)
        sessions["marks"][touched] = after.marks
        sessions["notable"][touched] = after.notable
        self._bags.put(sessions, touched, after.bags.pairs.view(np.uint8), 4 * after.bags.offsets)
        self._notable_texts.put(sessions, touched, *text_buffers(after.notable_texts))

        quiet = np.flatnonzero(~sessions["alerted"][touched])
        raised = quiet[self._is_sure(after.take(quiet))]
        sessions["alerted"][touched[raised]] = True
        # For each session, how many of these events had come at its alert; 0 if none had.
        alert_lengths = np.zeros(len(touched), np.int64)
        alert_lengths[raised] = self._find_alert_lengths(
            before.take(raised), data.take(raised), files
        )

        # An error line that follows a session's alert gets one of its own.
        error_lengths = after.notable["event"]["position"] - before.marks["last"]["position"]
        has_later_error = (after.notable["worst"] == ERROR_PRIORITY) & (
            error_lengths > alert_lengths
        )
        raised_again = np.flatnonzero(has_later_error & sessions["alerted"][touched])

        indices = np.concatenate([raised, raised_again])
        lengths = np.concatenate([alert_lengths[raised], error_lengths[raised_again]])
        traces = self._profile.follow(before.take(indices), data.heads(lengths, indices), files)
        columns = self._verdicts(traces, np.ones(len(indices), bool), traces.marks["cut_start"])
        return order[offsets[indices] + lengths - 1], columns

    def _find_alert_lengths(self, before: Traces, data: Sequences, files: list[int]) -> Indices:
        """Return the fewest events of each sequence that make it an outlier. Scores never fall."""
        low, high = np.zeros(len(data), np.int64), data.lengths
        while (high - low > 1).any():
            middle = (low + high + 1) // 2
            is_sure = self._is_sure(self._profile.follow(before, data.heads(middle), files))
            low, high = np.where(is_sure, low, middle), np.where(is_sure, middle, high)
        return high

    def finish(
        self, sessions: Rows, rows: Indices, cut_short: bool
    ) -> tuple[Indices, dict[str, Any]]:
        """Return which of these sessions raise an alert only now, and the verdicts of all."""
        traces, cut_end = self._held(sessions, rows), np.full(len(rows), cut_short)
        intervals = self._input_ranges.get_intervals()
        if (waits := self._profile.waits) is not None and len(intervals.starts):
            longest = waits.after[traces.marks["last"]["code"]]
            _, distances = intervals.measure_distances(traces.marks["time"])
            cut_end |= waits.may_be_cut(longest, distances, intervals.gap)
        columns = self._verdicts(traces, cut_end, cut_end | traces.marks["cut_start"])
        return np.flatnonzero(columns["outlier"] & ~sessions["alerted"][rows]), columns

    def _verdicts(self, traces: Traces, cut_end: Mask, partial: Mask) -> dict[str, Any]:
        scored = self._profile.scored(traces, cut_end)
        return self._detector.verdicts(scored, partial, self._rate, list(self._files))

    def _is_sure(self, traces: Traces) -> Mask:
        """A rough score is never too low, and clears most sessions."""
        sure = self._is_outlier(traces, roughly=True)
        if len(suspects := np.flatnonzero(sure)):
            sure[suspects] = self._is_outlier(traces.take(suspects), roughly=False)
        return sure

    def _is_outlier(self, traces: Traces, *, roughly: bool) -> Mask:
        scored = self._profile.scored(traces, np.ones(len(traces.marks), bool), roughly)
        return self._detector.p_values(scored) <= self._rate

    def _held(self, sessions: Rows, rows: Indices) -> Traces:
        content, bounds = text_buffers(self._bags.get(sessions, rows))
        bags = Bags(frozen(content[: bounds[-1]].view(np.int32)), frozen(bounds // 4))
        return Traces(
            sessions["marks"][rows],
            bags,
            sessions["notable"][rows],
            self._notable_texts.get(sessions, rows).cast("string"),
        )

    def _traces(self, sessions: Rows, rows: Indices, data: Sequences) -> Traces:
        """Return the traces of these sessions, of which some begin with `data`."""
        traces = self._held(sessions, rows)
        begun = self._profile.begun(
            self._profile.cuts(data, self._input_ranges.get_intervals())[0]
        ).marks
        is_new = traces.marks["last"]["position"] < 0
        return replace(traces, marks=np.where(is_new, begun, traces.marks))

    def _numbered_files(self, data: Sequences) -> list[int]:
        names = [] if (files := data.detail("file")) is None else files.dictionary.to_pylist()
        return [self._files.setdefault(name, len(self._files)) for name in names]

    def to_fields(self, sessions: Rows) -> Fields:
        own = {"files": list(self._files)}
        return own | self._bags.to_fields(sessions) | self._notable_texts.to_fields(sessions)

    def restore(self, fields: Fields, sessions: Rows) -> None:
        self._files = {str(name): at for at, name in enumerate(fields["files"])}
        self._bags.restore(fields, sessions)
        self._notable_texts.restore(fields, sessions)
        automata = [chain.automaton for chain in self._profile.chains]
        check_traces(self._held(sessions, np.arange(sessions.size)), automata, len(self._files))
