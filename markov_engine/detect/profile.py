"""What normal sessions are like, and the parts of a session's score against that.

No part falls as a session goes on, so a session judged as unfinished has at most its final score.
That is what lets a stream alert early, and a session cut by the input's edge be judged fairly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Codes, Indices, Mask, Matrix, Vector
from markov_engine.chain.counts import GramCounts
from markov_engine.chain.model import ChainOptions, MarkovChain
from markov_engine.detect.bags import References
from markov_engine.detect.traces import (
    END,
    ERROR_PRIORITY,
    EVENT,
    NOVEL_PRIORITY,
    ORDERS,
    STALL,
    START,
    Marks,
    Traces,
    keep_two_worst,
    walk,
)
from markov_engine.detect.waits import Waits
from markov_engine.logs.error_lines import is_error_template
from markov_engine.logs.templates import Templates, format_message
from markov_engine.sequences import Sequences
from markov_engine.time_ranges import InputIntervals
from markov_engine.times import microseconds

COUNTS = STALL + 1
RARITY = COUNTS + 1
PARTS = (*(f"order {order}" for order in ORDERS), "stall", "counts", "rarity")
_RARE = 0.01  # occurrences a session


@dataclass(frozen=True)
class Scored:
    traces: Traces  # with their ENDs
    parts: Matrix  # (N, len(PARTS))
    nearest: Indices  # of the references
    may_grow: Mask  # so that missing events weren't held against it


def times_of(data: Sequences) -> Indices | None:
    times = data.detail("time")
    return None if times is None else microseconds(times)


@dataclass(frozen=True, eq=False)
class Profile:
    counts: GramCounts
    references: References
    waits: Waits | None  # None if the sessions had no times

    @cached_property
    def chains(self) -> tuple[MarkovChain, ...]:
        return tuple(MarkovChain(self.counts, ChainOptions(order, end=True)) for order in ORDERS)

    @cached_property
    def _rarities(self) -> Vector:
        """The log of how much rarer each symbol is than `_RARE`, or 0. A novel one is rarest."""
        seen, rare = self.counts.unigrams, max(_RARE * self.counts.sequences, 1)
        return np.log(np.maximum(rare / np.append(seen, [rare, min(seen.min(), 1) / 2]), 1))

    @property
    def templates(self) -> Templates | None:
        return None if self.counts.columns is None else self.counts.columns.templates

    @cached_property
    def _priorities(self) -> Vector:
        """By code: a symbol's claim to be named in a reason, unless it is a novel error."""
        priorities = np.append(self._rarities[:-1], NOVEL_PRIORITY)
        if self.templates is not None:
            is_rare = self.counts.unigrams <= max(_RARE * self.counts.sequences, 1)
            for code in np.flatnonzero(is_rare):
                if is_error_template(self.vocabulary[code].as_py()):
                    priorities[code] = ERROR_PRIORITY
        return priorities

    @property
    def vocabulary(self) -> pa.Array:
        return self.counts.symbols

    def cuts(self, data: Sequences, intervals: InputIntervals | None) -> tuple[Mask, Mask]:
        return cuts_of(self.waits, data.codes_in(self.vocabulary), data, intervals)

    def begun(self, cut_start: Mask) -> Traces:
        traces = Traces.blank(len(cut_start))
        starts = [chain.automaton.start for chain in self.chains]
        traces.marks["states"] = np.where(cut_start[:, None], 0, starts)
        traces.marks["blind"] = np.where(cut_start[:, None], ORDERS, 0)
        traces.marks["cut_start"] = cut_start
        return traces

    def follow(self, traces: Traces, data: Sequences, files: Sequence[int] | None = None) -> Traces:
        """Return traces that have each taken in a sequence. `files` numbers the data's files."""
        marks, offsets, symbols = traces.marks.copy(), data.offsets, len(self.vocabulary)
        codes, sessions = data.codes_in(self.vocabulary), np.flatnonzero(data.lengths)
        firsts, lasts = offsets[sessions], offsets[sessions + 1] - 1
        previous = np.roll(codes, 1)
        previous[firsts] = marks["last"]["code"][sessions]
        lines, names = data.detail("line"), data.detail("file")

        def events_at(owners: Indices, places: Indices) -> Marks:
            events = np.zeros(len(places), EVENT)
            events["code"], events["file"] = codes[places], -1
            events["position"] = traces.marks["last"]["position"][owners] + 1 + places
            events["position"] -= offsets[owners]
            if lines is not None and names is not None:
                events["line"], own = lines.to_numpy()[places], names.indices.to_numpy()[places]
                events["file"] = own if files is None else np.take(files, own)
            return events

        found: list[tuple[Vector, Indices | Codes]] = [
            walk(chain.automaton, at, marks, codes, offsets) for at, chain in enumerate(self.chains)
        ]
        if self.waits is not None and (times := times_of(data)) is not None:
            waits = times - np.roll(times, 1)
            waits[firsts] = (times[firsts] - marks["time"][sessions]) * (previous[firsts] != START)
            found.append((self.waits.stalls(previous, codes, waits), waits))
            marks["time"][sessions] = times[lasts]

        def update_findings(
            findings: Marks, scores: Vector, contexts: Indices | Codes
        ) -> tuple[Indices, Indices]:
            owners, indices = keep_two_worst(findings, scores, offsets)
            findings["event"][owners] = events_at(owners, indices)
            findings["previous"][owners] = previous[indices]
            findings["context"][owners] = contexts[indices]
            return owners, indices

        for part, (scores, contexts) in enumerate(found):
            update_findings(marks["findings"][:, part], scores, contexts)
        notable, texts = traces.notable.copy(), traces.notable_texts
        owners, indices = update_findings(
            notable, self._prioritize_events(data, codes), found[0][1]
        )
        if len(owners):
            is_updated = np.isin(np.arange(len(data)), owners)
            texts = pc.replace_with_mask(texts, is_updated, self._format_events(data, indices))
        marks["last"][sessions] = events_at(sessions, lasts)
        marks["has_nulls"][_owners(offsets, np.flatnonzero(codes == symbols))] = True
        return Traces(marks, traces.bags.adding(codes, offsets, symbols), notable, texts)

    def _prioritize_events(self, data: Sequences, codes: Codes) -> Vector:
        priorities = self._priorities[codes]
        if self.templates is not None and len(
            novel := np.flatnonzero(codes > len(self.vocabulary))
        ):
            values, inverse = np.unique(data.values[novel], return_inverse=True)
            is_error = np.array(list(map(is_error_template, data.symbols.take(values).to_pylist())))
            priorities[novel[is_error[inverse]]] = ERROR_PRIORITY
        return priorities

    def _format_events(self, data: Sequences, indices: Indices) -> pa.Array:
        """Return events as text. A model holds none for a rare template, so the line's is used."""
        texts = data.symbols.take(data.values[indices]).cast(pa.string())
        templates, masked = self.templates, data.detail("masked")
        if templates is None or masked is None or not templates.rare_indices:
            return texts
        lines = masked.take(indices).cast(pa.string())
        messages = templates.extract_messages(pc.fill_null(lines, "")).to_pylist()
        pairs = zip(texts.to_pylist(), messages, strict=True)
        return pa.array(
            format_message(message) if message and text in templates.placeholders else text
            for text, message in pairs
        )

    def scored(self, traces: Traces, cut_end: Mask, roughly: bool = False) -> Scored:
        marks, ended = traces.marks.copy(), np.flatnonzero(~cut_end)
        offsets = np.append(0, np.cumsum(~cut_end))
        for at, chain in enumerate(self.chains):
            findings, ends = marks["findings"][:, at], np.full(len(ended), END, np.int32)
            scores, contexts = walk(chain.automaton, at, marks, ends, offsets)
            owners, places = keep_two_worst(findings, scores, offsets)
            last = marks["last"][owners]
            findings["previous"][owners], findings["context"][owners] = (
                last["code"],
                contexts[places],
            )
            last["code"], last["position"] = END, last["position"] + 1
            findings["event"][owners] = last
        may_grow = cut_end | marks["cut_start"] | marks["has_nulls"]
        references = self.references.few if roughly else self.references
        distances, nearest = references.nearest(traces.bags, may_grow)
        sums = marks["findings"]["worst"] + marks["findings"]["second"]
        whole = replace(traces, marks=marks)
        return Scored(
            whole,
            np.column_stack([sums, distances, traces.bags.most(self._rarities)]),
            nearest,
            may_grow,
        )

    def score(self, data: Sequences, cut_start: Mask, cut_end: Mask) -> Scored:
        return self.scored(self.follow(self.begun(cut_start), data), cut_end)


def cuts_of(
    waits: Waits | None, codes: Codes, data: Sequences, intervals: InputIntervals | None
) -> tuple[Mask, Mask]:
    """Tell which sessions may have begun before the input did, and which may go on after it."""
    cut_start, cut_end = np.zeros((2, len(data)), bool)
    if waits is not None and intervals is not None and (times := times_of(data)) is not None:
        some = np.flatnonzero(data.lengths)
        first, last = data.offsets[some], data.offsets[some + 1] - 1
        before, after = waits.before[codes[first]], waits.after[codes[last]]
        from_start, _ = intervals.measure_distances(times[first])
        _, to_end = intervals.measure_distances(times[last])
        cut_start[some] = waits.may_be_cut(before, from_start, intervals.gap)
        cut_end[some] = waits.may_be_cut(after, to_end, intervals.gap)
    return cut_start, cut_end


def _owners(offsets: Indices, places: Indices) -> Indices:
    return np.searchsorted(offsets, places, side="right") - 1
