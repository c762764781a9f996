"""From the parts of a score to one p-value, by the scores of sessions that were held out."""

from dataclasses import dataclass

import numpy as np

from markov_engine.arrays import Matrix, Vector, totals
from markov_engine.detect.traces import ORDERS

# Beyond every held-out score, ranks say no more. There a part's evidence grows at this many nats a
# unit, so that one part alone can outweigh several that are each only rare.
_SLOPES = (*(1.0 for _ in ORDERS), 2.0, 10.0, 2.0)


@dataclass(frozen=True, eq=False)
class Tail:
    """Held-out scores."""

    scores: Vector  # distinct and rising
    at_least: Vector  # the weight of the sessions that scored at least each

    @classmethod
    def of(cls, scores: Vector, weights: Vector) -> Tail:
        distinct, which = np.unique(scores, return_inverse=True)
        return cls(distinct, np.cumsum(totals(which, weights, len(distinct))[::-1])[::-1].copy())

    @property
    def sessions(self) -> float:
        return float(self.at_least[0])

    def _weight(self, scores: Vector) -> Vector:
        return np.append(self.at_least, 0.0)[np.searchsorted(self.scores, scores)]

    def p_values(self, scores: Vector) -> Vector:
        return (1 + self._weight(scores)) / (1 + self.sessions)

    def evidence(self, scores: Vector, slope: float) -> Vector:
        return slope * np.maximum(scores - self.scores[-1], 0) - np.log(self.p_values(scores))

    def own_evidence(self, scores: Vector, slope: float) -> Vector:
        """Return `evidence` for the held-out scores themselves, each against all the others."""
        alone = self.at_least[-1] <= 1 and len(self.scores) > 1
        beyond = np.maximum(scores - self.scores[-2 if alone else -1], 0)
        return slope * beyond - np.log(np.maximum(self._weight(scores), 1) / max(self.sessions, 1))


@dataclass(frozen=True, eq=False)
class Calibration:
    parts: tuple[Tail, ...]
    total: Tail

    @classmethod
    def of(cls, parts: Matrix, weights: Vector) -> Calibration:
        tails = tuple(Tail.of(scores, weights) for scores in parts.T)
        own = zip(tails, parts.T, _SLOPES, strict=True)
        evidence = np.column_stack(
            [tail.own_evidence(scores, slope) for tail, scores, slope in own]
        )
        return cls(tails, Tail.of(combined(evidence), weights))

    @property
    def least_rate(self) -> float:
        """The least p-value that so many sessions can give."""
        return 1 / (1 + self.total.sessions)

    def evidence(self, parts: Matrix) -> Matrix:
        """Return minus the log of each part's p-value."""
        each = zip(self.parts, parts.T, _SLOPES, strict=True)
        return np.column_stack([tail.evidence(scores, slope) for tail, scores, slope in each])


def combined(evidence: Matrix) -> Vector:
    """The chains see much the same steps, so they share one vote."""
    chains = len(ORDERS)
    return np.asarray(evidence[:, :chains].mean(axis=1) + evidence[:, chains:].sum(axis=1))
