"""L-BFGS as a pure value, since its objective costs a pass over the data that a host must make.

scipy's optimiser calls the objective itself, so it can't share a pass or be unrolled into a graph.
"""

from dataclasses import dataclass, replace

import numpy as np

from markov_engine.arrays import Vector
from markov_engine.probabilities import Slope

_MEMORY = 10
_SUFFICIENT_GAIN = 1e-4  # Armijo's constant
_BACKTRACK = 0.25


@dataclass(frozen=True, eq=False)
class Ascent:
    trial: Vector  # where the objective is wanted next
    point: Vector | None = None  # the best so far
    value: float = -np.inf
    gradient: Vector | None = None
    pairs: tuple[tuple[Vector, Vector], ...] = ()  # recent steps, and the falls in the gradient
    rejections: int = 0  # since the last trial that was accepted

    @property
    def promise(self) -> float:
        """What the trial should gain, to first order."""
        assert self.point is not None
        assert self.gradient is not None
        return float(self.gradient @ (self.trial - self.point))

    def told(self, value: float, slope: Slope) -> Ascent:
        """Return the next state, given the objective at `trial`."""
        pairs = self.pairs
        if self.point is not None and self.gradient is not None:
            step, fall = self.trial - self.point, self.gradient - slope.gradient
            if not value >= self.value + _SUFFICIENT_GAIN * self.promise:
                trial = self.point + _BACKTRACK * step
                return replace(self, trial=trial, rejections=self.rejections + 1)
            pairs = (*pairs, (step, fall))[-_MEMORY:] if step @ fall > 0 else ()
        if not (step := _step(slope, pairs)) @ slope.gradient > 0:
            step, pairs = _step(slope, ()), ()
        return Ascent(self.trial + step, self.trial, value, slope.gradient, pairs)


def _step(slope: Slope, pairs: tuple[tuple[Vector, Vector], ...]) -> Vector:
    """The two-loop recursion. Scaling by the information makes a first step much like EM's."""
    scales = np.divide(
        1, slope.information, out=np.zeros_like(slope.gradient), where=slope.information > 1e-200
    )
    step, shares = slope.gradient.copy(), []
    for moved, fall in reversed(pairs):
        shares.append(moved @ step / (moved @ fall))
        step -= shares[-1] * fall
    step *= scales
    for moved, fall in pairs[-1:]:
        step *= np.clip(moved @ fall / (fall @ (scales * fall) + 1e-300), 0.01, 100)
    for moved, fall in pairs:
        step += (shares.pop() - fall @ step / (moved @ fall)) * moved
    return np.clip(step, -slope.reach, slope.reach)
