"""The record of a fit that a model carries."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Training:
    """One run of training.

    `log_likelihoods[i]` is the data's total before update `i`. `objectives` adds the log prior, and
    is what never falls. `reason` says why the run stopped.
    """

    log_likelihoods: tuple[float, ...] = ()
    objectives: tuple[float, ...] = ()
    converged: bool = False
    reason: str = ""
    restarts: tuple[Training, ...] = ()  # on a fitted model: every run, the one kept included

    @property
    def iterations(self) -> int:
        return len(self.log_likelihoods)

    @classmethod
    def from_json(cls, record: Any) -> Training:
        log_likelihoods = tuple(map(float, record["log_likelihoods"]))
        objectives = tuple(map(float, record["objectives"]))
        restarts = tuple(cls.from_json({**each, "restarts": ()}) for each in record["restarts"])
        converged, reason = bool(record["converged"]), str(record["reason"])
        return cls(log_likelihoods, objectives, converged, reason, restarts)
