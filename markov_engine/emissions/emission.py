"""What an HMM asks of the family of distributions that its states emit from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Codes, Indices, Matrix, Vector
from markov_engine.errors import InputError, unknown
from markov_engine.hmm.evidence import Evidence
from markov_engine.io.model_file import Fields
from markov_engine.probabilities import Slope
from markov_engine.sequences import NO_SYMBOLS, Sequences

type Expect = Callable[[Sequences], tuple[Evidence, Callable[[Matrix], Any]]]  # `Emission.expect`

_FAMILIES: dict[str, type[Emission]] = {}


@dataclass(frozen=True)
class Shape:
    """What kind of start is wanted."""

    states: int
    covariance: str = "full"
    components: int = 2
    ordered: bool = False  # sequences pass through the states from first to last


@dataclass(frozen=True)
class Guess:
    """Where one run of training begins."""

    start: Vector
    transitions: Matrix
    emission: Emission


class Emission(ABC):
    """An immutable distribution for each of K states. A subclass is known by its `name`.

    The recursions see only the `Evidence` that it gives, and hand back the posterior weight of
    each row of that evidence's table. Surveys and statistics are values with `+`.
    """

    name: ClassVar[str]
    vocabulary: pa.Array = NO_SYMBOLS

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _FAMILIES[cls.name] = cls

    @property
    @abstractmethod
    def states(self) -> int: ...

    @property
    def dimensions(self) -> int:
        """How many numbers an event is; 0 for symbols."""
        return 0

    @property
    def groups(self) -> tuple[str, ...]:
        """The parts of it that training can hold fixed one by one."""
        return ()

    @property
    @abstractmethod
    def free_parameters(self) -> int: ...

    @abstractmethod
    def draw(self, states: Codes, random: np.random.Generator) -> Any:
        """Return an event from each of these states, as `Sequences.values`."""

    @abstractmethod
    def evidence(self, data: Sequences) -> Evidence:
        """Return the events' likelihoods: a row for each symbol, or for each real value."""

    @abstractmethod
    def expect(self, data: Sequences) -> tuple[Evidence, Callable[[Matrix], Any]]:
        """Return the evidence, and a function from its rows' (R, K) weights to statistics."""

    @abstractmethod
    def updated(self, statistics: Any, pseudo_count: float, fixed: Collection[str] = ()) -> Self:
        """Return the emission that maximises the expected log-likelihood plus `log_prior`."""

    def log_prior(self, pseudo_count: float) -> float:
        return 0.0

    @classmethod
    @abstractmethod
    def survey(cls, data: Sequences) -> Any:
        """Return the sums, from one pass before training, that starts are made from."""

    @classmethod
    @abstractmethod
    def guess(cls, survey: Any, shape: Shape, attempt: int, random: np.random.Generator) -> Guess:
        """Return a start that suits the data, for the restart numbered `attempt`."""

    def covering(self, survey: Any) -> Self:
        """Return this emission, widened if need be so that it can be trained on these data."""
        return self

    @abstractmethod
    def canonical_order(self, occupancy: Vector) -> Indices:
        """Return the states in an order that doesn't depend on how they are numbered now."""

    @abstractmethod
    def reordered(self, order: Indices) -> Self: ...

    @property
    def has_gradient(self) -> bool:
        return type(self).parameters is not Emission.parameters

    def parameters(self) -> Vector:
        """Return its parameters, in a form that any real numbers suit."""
        raise InputError(f"the {self.name} family has no gradient; train it by Baum-Welch")

    def with_parameters(self, parameters: Vector) -> Self:
        raise NotImplementedError

    def slope(self, statistics: Any, pseudo_count: float) -> Slope:
        """Return the slope in `parameters` of the log-likelihood plus `log_prior`."""
        raise NotImplementedError

    @abstractmethod
    def to_fields(self) -> Fields: ...

    @classmethod
    @abstractmethod
    def from_fields(cls, fields: Fields, /) -> Self: ...


def family(name: str) -> type[Emission]:
    if not isinstance(name, str) or name not in _FAMILIES:
        raise InputError(unknown("emission", name, _FAMILIES))
    return _FAMILIES[name]
