"""Why a session is an outlier, in its symbols' own words.

A `cause` says what happened and holds no figure, so sessions can be grouped by it. The `reason`
adds what was expected, and how likely each was.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, Matrix, Vector
from markov_engine.chain.scoring import distributions_in
from markov_engine.detect.profile import COUNTS, RARITY, Profile, Scored
from markov_engine.detect.traces import END, NOVEL_PRIORITY, STALL, START
from markov_engine.time_ranges import SECOND
from markov_engine.wording import counted

_NOTABLE, _RARE = 2.0, 4.6  # as evidence: p-values of about 0.14 and 0.01
_MOST_NAMED, _LONGEST_NAME = 3, 160
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_TYPES = {"reason": pa.string(), "position": pa.int64(), "file": pa.string(), "line": pa.int64()}
_TYPES["cause"] = pa.string()

_Event = tuple[int, int, int, int]  # the fields of `EVENT`: code, file, line and position


class _Finding(NamedTuple):
    """The fields of `FINDING`."""

    score: float
    second_score: float
    event: _Event
    previous: int
    context: int


def explained(
    profile: Profile,
    excluded_symbols: Collection[str] | None,
    scored: Scored,
    evidence: Matrix,
    outliers: Indices,
    files: Sequence[str],
) -> dict[str, pa.Array]:
    """Return reason, position, file, line and cause; null for a session that is no outlier.

    excluded_symbols: those that training saw only in excluded sessions; None if they are unknown.
    """
    words = _Words(profile, excluded_symbols)
    rows = []
    findings = scored.traces.marks["findings"][outliers].tolist()
    notables = scored.traces.notable[outliers].tolist()
    texts = scored.traces.notable_texts.take(outliers).to_pylist()
    for index, session_findings, notable, text in zip(
        outliers, findings, notables, texts, strict=True
    ):
        differences = ("", "")
        if evidence[index, COUNTS] >= _NOTABLE:
            differences = words.differences(scored, index)
        event, cause, reason = _explain_session(
            words,
            [_Finding(*finding) for finding in session_findings],
            _Finding(*notable),
            text,
            evidence[index],
            differences,
        )
        _, file, line, position = event
        source = (files[file] or None, line) if file >= 0 and line else (None, None)
        rows.append((reason, position, *source, cause))
    places = np.full(len(evidence), -1)
    places[outliers] = np.arange(len(outliers))
    which = pa.array(places, mask=places < 0)
    return {
        name: pa.array([row[at] for row in rows], kind).take(which)
        for at, (name, kind) in enumerate(_TYPES.items())
    }


def _explain_session(
    words: _Words,
    findings: list[_Finding],
    notable: _Finding,
    notable_text: str,
    evidence: Vector,
    differences: tuple[str, str],
) -> tuple[_Event, str, str]:
    """Return the event to point to, the cause and the reason."""
    # A longer context is named only if it sees what a shorter one doesn't.
    chain = int(np.argmax(np.minimum(evidence[:STALL], _RARE)))
    part = max((chain, STALL, COUNTS, RARITY), key=lambda index: evidence[index])
    finding = findings[chain]
    if notable.score >= NOVEL_PRIORITY or (part == RARITY and notable.score):
        finding = notable
        cause, reason = words.describe_notable(notable, notable_text)
        clauses = [reason, differences[1]]
    elif part == STALL:
        finding = findings[STALL]
        cause, reason = words.stall(finding.previous, finding.event[0], finding.context)
        clauses = [reason]
    else:
        cause, reason = words.step(chain, finding.context, finding.previous, finding.event[0])
        clauses = [reason, differences[1]]
        if part == COUNTS and differences[0]:
            cause = differences[0]
            clauses = [differences[1], reason if evidence[chain] >= _NOTABLE else ""]

    if notable.score and (code := notable.event[0]) < words.symbol_count:
        if finding is not notable and evidence[RARITY] >= _NOTABLE:
            clauses.append(f"{words.name(code)} is rare, {words.describe_frequency(code)}")
        cause = cause.replace(words.name(code), _quoted(notable_text))
        clauses = [clause.replace(words.name(code), _quoted(notable_text)) for clause in clauses]
    return finding.event, cause, "; ".join(filter(None, clauses))


class _Words:
    def __init__(self, profile: Profile, excluded_symbols: Collection[str] | None) -> None:
        self._profile = profile
        self._excluded_symbols = excluded_symbols
        self.symbol_count = len(profile.vocabulary)
        self.step = cache(self._step)
        self.name = cache(self._name_of)
        self.describe_frequency = cache(self._describe_frequency)
        self._describe_context = cache(self._compute_context)

    def _name_of(self, code: int) -> str:
        if code == END:
            return "the end"
        if code >= self.symbol_count:
            return "a missing event" if code == self.symbol_count else "a new event"
        return _quoted(self._profile.vocabulary[code].as_py())

    def _compute_context(self, chain: int, state: int, previous: int) -> tuple[str, str, Vector]:
        """Return where an event came, what was expected there, and each symbol's probability."""
        probs = distributions_in(self._profile.chains[chain].automaton, np.array([state]))[0]
        location = "first" if previous == START else f"after {self.name(previous)}"
        if chain and previous != START:
            location += " and what led to it"
        best = int(probs.argmax())
        expected = self.name(END if best == self.symbol_count else best)
        return location, f"expected {expected} ({_percent(probs[best])})", probs

    def _step(self, chain: int, state: int, previous: int, code: int) -> tuple[str, str]:
        location, expected, probs = self._describe_context(chain, state, previous)
        cause = f"{self.name(code)} came {location}"
        return cause, f"{cause} ({_percent(probs[-1 if code == END else code])}); {expected}"

    def _describe_frequency(self, code: int) -> str:
        counts = self._profile.counts
        times = counted(float(counts.unigrams[code]), "time")
        return f"seen {times} in {counted(counts.sequences, 'training session')}"

    def describe_notable(self, finding: _Finding, text: str) -> tuple[str, str]:
        location, expected, _ = self._describe_context(0, finding.context, finding.previous)
        templates = self._profile.templates
        if (code := finding.event[0]) < self.symbol_count:
            kind, history = "rare", self.describe_frequency(code)
        elif self._excluded_symbols is None:
            kind, history = "new", "not seen in any normal training session"
        elif (templates and templates.find_symbol(text)) or text in self._excluded_symbols:
            kind, history = "rare", "seen in training only in sessions set aside as faults"
        else:
            kind, history = "new", "never seen in training"
        cause = f"{kind} event {_quoted(text)}"
        return cause, f"{cause}, {history}, came {location}; {expected}"

    def stall(self, previous: int, code: int, wait: int) -> tuple[str, str]:
        assert self._profile.waits is not None
        usual = self._profile.waits.usual(np.array([previous]), np.array([code]))[0]
        cause = f"stalled after {self.name(previous)}"
        late = f"{self.name(code)} came {_span(wait)} later"
        return cause, f"{cause}: {late}; the longest in training was {_span(usual)}"

    def differences(self, scored: Scored, at: int) -> tuple[str, str]:
        """Compare a session's counts with those of the nearest normal session."""
        own = scored.traces.bags.counts(at)
        normal = self._profile.references.bags.counts(scored.nearest[at])
        changes = {code: own.get(code, 0) - normal.get(code, 0) for code in sorted(own | normal)}
        causes, reasons = [], []
        for label, sign in (("missing", -1), ("in excess", 1))[int(scored.may_grow[at]) :]:
            codes = [code for code, change in changes.items() if change * sign > 0]
            named = sorted(codes, key=lambda code: -changes[code] * sign)[:_MOST_NAMED]
            more = f" and {len(codes) - len(named)} more" * (len(codes) > len(named))
            if codes:
                causes.append(f"{label}: {', '.join(map(self.name, sorted(named)))}")
                items = (f"{abs(changes[code])} x {self.name(code)}" for code in named)
                reasons.append(f"{label}: {', '.join(items)}{more}")
        return "; ".join(causes), "; ".join(reasons)


def _quoted(symbol: Any) -> str:
    text = str(symbol)
    return f'"{text[:_LONGEST_NAME]}{"..." * (len(text) > _LONGEST_NAME)}"'


def _percent(chance: float) -> str:
    return np.format_float_positional(100 * chance, 2, fractional=False, trim="-") + "%"


def _span(microseconds: int) -> str:
    seconds = microseconds / SECOND
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds / size:.3g} {unit}"
