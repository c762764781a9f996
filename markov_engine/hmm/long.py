"""One sequence too long for its trellis to be kept, taken in segments.

A forward pass keeps only the belief at each segment's start. The segments are then solved from the
last to the first, each as a short sequence: its belief is folded into its first event's row,
and all that follows it stands as one more event.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from markov_engine.arrays import Codes, Matrix, Vector, frozen, log
from markov_engine.compiled import lean_kernel
from markov_engine.emissions.emission import Expect
from markov_engine.hmm import forecasting, inference
from markov_engine.hmm.evidence import Dynamics, Evidence, Likelihoods
from markov_engine.hmm.inference import Paths
from markov_engine.sequences import Sequences

SEGMENT_CELLS = 1 << 21
_SEGMENTS_IF_LONG = 8


def segment_length(states: int) -> int:
    return max(SEGMENT_CELLS // max(states, 4), 1)


def longest_whole(states: int) -> int:
    return _SEGMENTS_IF_LONG * segment_length(states)


class LongSequence:
    def __init__(self, dynamics: Dynamics, expect: Expect, data: Sequences) -> None:
        states, self._data = len(dynamics.start), data
        self._start, self._expect = log(dynamics.start), expect
        self._open = Dynamics(np.ones(states), dynamics.transitions)
        self._moves, self._step = log(dynamics.transitions), segment_length(states)
        self._firsts = range(0, len(data.values), self._step)

    def _segment(
        self, first: int, belief: Vector, after: Vector | None = None
    ) -> tuple[Evidence, Any]:
        """Return a segment's evidence, and the function from its rows' weights to statistics."""
        part = self._data.stretch(first, first + self._step)
        evidence, statistics = self._expect(part)
        logs, opening, count = evidence.table.logs, evidence.rows[0], evidence.table.count
        extra = [logs[opening] + belief] + ([] if after is None else [after])
        rows = np.concatenate(
            [[count], evidence.rows[1:], [count + 1] * (after is not None)],
            dtype=np.int32,
            casting="unsafe",
        )

        def folded(occupancy: Matrix) -> Any:
            occupancy[opening] += occupancy[count]
            return statistics(occupancy[:count])

        table = Likelihoods(logs=np.vstack([logs, *extra]))
        return Evidence(table, rows, np.array([0, len(rows)])), folded

    @cached_property
    def forward(self) -> tuple[list[Vector], float]:
        """The log belief before each segment and after the last, and the log-likelihood."""
        beliefs, total = [self._start], 0.0
        for first in self._firsts:
            evidence, _ = self._segment(first, beliefs[-1])
            last, gained = inference.last_log_belief(self._open, evidence)
            beliefs.append(np.logaddexp.reduce(last[:, None] + self._moves, axis=0))
            total += gained
        return beliefs, total

    def posteriors(self, per_event: bool) -> Iterator[tuple[int, Any, Callable[[Matrix], Any]]]:
        """Yield each segment's first event, sums and statistics function, from the last back.

        With `per_event`, each event's posterior takes the place of the sums.
        """
        after = None
        for first, belief in reversed(list(zip(self._firsts, self.forward[0], strict=False))):
            evidence, statistics = self._segment(first, belief, after)
            if per_event:
                yield first, (each := inference.smoothed(self._open, evidence)), statistics
                opening = each[0]
            else:
                sums = inference.posteriors(self._open, evidence, self._data.weights)
                yield first, sums, statistics
                opening = sums.start
            if inference.may_lose_states(self._open):
                own = inference.log_backward(self._open, evidence)[0]
                joint = own + evidence.table.logs[evidence.rows[0]]
            else:
                joint = log(opening)
            after = np.subtract(
                joint, belief, out=np.full(len(joint), -np.inf), where=belief > -np.inf
            )
            after -= max(after.max(), -1e308)

    def before_each(self) -> Iterator[Matrix]:
        """Yield, segment by segment, the state's distribution given the events before it."""
        for first, belief in zip(self._firsts, self.forward[0], strict=False):
            beliefs = forecasting.before_each(self._open, self._segment(first, belief)[0])
            beliefs[0] = np.exp(belief)
            yield beliefs

    def posterior_path(self) -> Paths:
        states = np.empty(len(self._data.values), np.int32)
        for first, each, _ in self.posteriors(per_event=True):
            own = states[first : first + self._step]
            own[:] = each[: len(own)].argmax(axis=1)
        total = 0.0
        for first in self._firsts:
            evidence, _ = self._segment(
                first, self._moves[states[first - 1]] if first else self._start
            )
            total += inference.path_scores(
                self._open, evidence, states[first : first + self._step]
            )[0]
        return Paths(states, np.array([total]))

    def viterbi_path(self) -> Paths:
        bests, nothing = [self._start], np.zeros(len(self._start))
        for first in self._firsts:
            evidence, last = self._segment(first, nothing)[0], bests[-1].copy()
            bests.append(np.empty(len(last)))
            _maxima(self._moves, frozen(evidence.table.logs), evidence.rows, last, bests[-1])
        states, after = np.empty(len(self._data.values), np.int32), None
        for first, best in reversed(list(zip(self._firsts, bests, strict=False))):
            own = states[first : first + self._step]
            own[:] = inference.viterbi_paths(
                self._open, self._segment(first, best, after)[0]
            ).states[: len(own)]
            after = log(np.arange(len(best)) == own[0])
        return Paths(states, np.array([last.max()]))


@lean_kernel
def _maxima(moves: Matrix, logs: Matrix, rows: Codes, best: Vector, onward: Vector) -> None:
    """Carry the best paths' log-probabilities to the last event, and `onward` one step further."""
    for event in range(len(rows)):
        for state in range(len(best)):
            best[state] = (onward[state] if event else best[state]) + logs[rows[event], state]
            onward[state] = -np.inf
        for source in range(len(best)):
            for state in range(len(best)):
                value = best[source] + moves[source, state]
                onward[state] = value if value > onward[state] else onward[state]
