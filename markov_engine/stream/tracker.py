"""What a stream asks of a model: to carry each session's state on by its next events."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from markov_engine.arrays import Indices, Vector
from markov_engine.io.model_file import Fields
from markov_engine.sequences import Sequences
from markov_engine.stream.store import Rows


@dataclass(frozen=True)
class Steps:
    surprisals: Vector
    states: pa.Array
    state_probabilities: pa.Array
    extras: dict[str, pa.Array] = field(default_factory=dict)


class Tracker(Protocol):
    blank: dict[str, Any]  # a new session's state, as columns of `Rows`

    def advance(self, sessions: Rows, rows: Indices, events: Sequences) -> Steps:
        """Take events in order. Event i, the i-th of `events.values`, belongs to `rows[i]`."""

    def finish(self, sessions: Rows, rows: Indices) -> Vector:
        """Forget these sessions, and return the log-probability that each ends where it stands."""

    def to_fields(self) -> Fields: ...

    def restore(self, fields: Fields, sessions: Rows) -> None: ...
