"""Events that wait for the watermark, kept as runs that are each in order of time."""

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, stable_order
from markov_engine.stream.store import joined
from markov_engine.stream.timeline import FOREVER

_MOST_RUNS = 16


def _times(run: pa.Table) -> Indices:
    times: Indices = run["time"].to_numpy()
    return times


def _merged(runs: list[pa.Table]) -> pa.Table:
    """Return runs as one, by time. They are in source order, which breaks ties."""
    table = joined(runs).combine_chunks()
    times = _times(table)
    return table.take(stable_order(times)) if (times[1:] < times[:-1]).any() else table


class Waiting:
    """Holds event tables, as `ordering` describes them."""

    def __init__(self) -> None:
        self._runs: list[pa.Table] = []

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    @property
    def earliest(self) -> int:
        return min((int(_times(run)[0]) for run in self._runs), default=FOREVER)

    def add(self, events: pa.Table) -> None:
        if len(events):
            self._runs.append(_merged([events]))
        if len(self._runs) > _MOST_RUNS:
            # Merging the smallest neighbours copies no event often.
            sizes = [len(a) + len(b) for a, b in zip(self._runs, self._runs[1:], strict=False)]
            at = sizes.index(min(sizes))
            self._runs[at : at + 2] = [_merged(self._runs[at : at + 2])]

    def time_of(self, rank: int) -> int:
        """Return the time of the event that has `rank` events before it."""
        leading = np.concatenate([_times(run)[: rank + 1] for run in self._runs])
        return int(np.partition(leading, rank)[rank])

    def release(self, until: int) -> pa.Table | None:
        """Remove and return, in order, the events up to and including a time."""
        cuts = [int(np.searchsorted(_times(run), until, side="right")) for run in self._runs]
        due = [run[:cut] for run, cut in zip(self._runs, cuts, strict=True) if cut]
        self._runs = [
            _rest(run, cut) for run, cut in zip(self._runs, cuts, strict=True) if cut < len(run)
        ]
        return _merged(due) if due else None

    def to_table(self) -> pa.Table | None:
        return joined(self._runs) if self._runs else None


def _rest(run: pa.Table, cut: int) -> pa.Table:
    """A slice keeps its whole table in memory, so a small remainder is copied."""
    return run.take(np.arange(cut, len(run))) if cut > 3 * (len(run) - cut) else run[cut:]
