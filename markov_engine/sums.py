"""Whatever is learned is a value with `+`. These add such values up, one kind or several."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self


class Addable(Protocol):
    def __add__(self, other: Any, /) -> Self: ...


@dataclass(frozen=True)
class Sums:
    """Several sums that one pass over the data fills together. `+` adds them place by place."""

    parts: tuple[Any, ...]

    def __add__(self, other: Sums) -> Sums:
        return Sums(tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))


class Accumulator[Value: Addable]:
    """Adds values in a balanced tree as they come.

    N-gram counts grow as they are added, so a running total would cost the square of their number.
    """

    def __init__(self) -> None:
        self._partial: list[tuple[int, Value]] = []  # (values in it, their sum), largest first

    def add(self, value: Value) -> None:
        count = 1
        while self._partial and self._partial[-1][0] <= count:
            earlier_count, earlier = self._partial.pop()
            count, value = earlier_count + count, earlier + value
        self._partial.append((count, value))

    def total(self) -> Value | None:
        """Return the sum so far, or None if nothing was added."""
        result = None
        for _, value in reversed(self._partial):
            result = value if result is None else value + result
        return result


def total[Value: Addable](values: Iterable[Value]) -> Value:
    """Return the sum of one or more values."""
    accumulator: Accumulator[Value] = Accumulator()
    for value in values:
        accumulator.add(value)
    result = accumulator.total()
    assert result is not None
    return result
