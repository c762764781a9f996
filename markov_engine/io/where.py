"""Filters such as `day>=2025-03-01`: on partition folders, on row groups' statistics, on rows."""

import operator
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Mask
from markov_engine.dates import is_text
from markov_engine.decimals import number_text
from markov_engine.errors import InputError, naming, quoted
from markov_engine.spelling import normalize_text, strip_zero_fractions
from markov_engine.times import as_times, microseconds

if TYPE_CHECKING:
    from markov_engine.columns import Columns

_TESTS = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(
    rf"""\s*([^<>=!]+?)\s*({"|".join(_TESTS)})\s*('[^']*'|"[^"]*"|[^'"<>=]+?)\s*(?:\s(?:and|AND)\s|$)"""
)
_NUMBER, _DATE = r"-?\d+(\.\d+)?", r"\d{4}-\d\d-\d\d.*"
_NUMERIC_TEXT = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_LOCAL = r"-?\d+,\d+|\d+[-/.]\d+[-/.]\d+( .*)?"


@dataclass(frozen=True)
class Condition:
    column: str
    test: str
    value: str
    time_format: str | None = None
    is_name: bool = False  # The column holds symbols, keys or labels, in which 007 is not 7.

    def holds(self, values: pa.Array, test: str | None = None) -> Mask:
        """A null fails. Dates are compared as times, numbers as numbers, and the rest as text."""
        if pa.types.is_dictionary(values.type):
            return np.append(self.holds(values.dictionary, test), False)[
                pc.fill_null(values.indices, -1)
            ]
        result, known = (
            np.zeros(len(values), bool),
            values.is_valid().to_numpy(zero_copy_only=False),
        )
        with naming(f"--where {quoted(self.column + self.test + self.value)}: the column", " "):
            if known.any():
                result[known] = _TESTS[test or self.test](*self._comparable(values.drop_null()))
        return result

    def _comparable(self, values: pa.Array) -> tuple[Any, Any]:
        is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
        if re.fullmatch(_DATE, self.value) or pa.types.is_temporal(values.type):
            if not re.fullmatch(_DATE, self.value):
                raise InputError("holds times; give one such as 2025-03-01 or 2025-03-01T09:00")
            if is_number and pc.max(values).as_py() < 1e8:
                raise InputError("holds numbers that are too small to be epoch times")
            return microseconds(as_times(values, self.time_format)), microseconds(
                as_times(pa.array([self.value]))
            )
        if re.fullmatch(_LOCAL, self.value) and (self.test[0] in "<>" or "," in self.value):
            raise InputError("is compared with a date such as 2025-03-01, or a number such as 2.5")
        if re.fullmatch(_NUMBER, self.value):
            is_text_equality = is_text(values.type) and self.test[0] not in "<>"
            if is_text_equality and self.is_name:
                names = strip_zero_fractions(normalize_text(values.cast(pa.string())))
                expected = strip_zero_fractions(pa.array([self.value]))[0]
                return pc.equal(names, expected).to_numpy(False), True
            numbers = number_text(values) if is_text(values.type) else values
            if (operands := self._cast_numbers(numbers)) is not None:
                return operands
            if is_text_equality:
                return self._find_equal_numbers(numbers), True
        if is_number or (re.fullmatch(_NUMBER, self.value) and self.test[0] in "<>"):
            raise InputError("and the value must both be numbers, or both be text")
        text = normalize_text(values.cast(pa.string()))
        value = normalize_text(pa.array([self.value]))[0]
        return pc.greater(text, value).to_numpy(False) * 1 - pc.less(text, value).to_numpy(False), 0

    def _cast_numbers(self, numbers: pa.Array) -> tuple[Any, Any] | None:
        """Return the column and the value in one numeric type, if they both convert."""
        for data_type in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowException):
                expected = pa.array([self.value]).cast(data_type).to_numpy()
                return numbers.cast(data_type).to_numpy(zero_copy_only=False), expected
        return None

    def _find_equal_numbers(self, cells: pa.Array) -> Mask:
        """Compare the numeric cells as numbers, whatever other text is in their batch."""
        is_numeric = pc.fill_null(pc.match_substring_regex(cells, _NUMERIC_TEXT), False)
        is_equal = np.zeros(len(cells), bool)
        if (operands := self._cast_numbers(cells.filter(is_numeric))) is not None:
            is_equal[is_numeric.to_numpy(False)] = operator.eq(*operands)
        return is_equal

    def may_hold(self, least: Any, most: Any) -> bool:
        """Tell whether it could hold for some value between these."""
        if isinstance(least, str | bytes) or self.test == "!=":
            return True  # Text may sort otherwise than what it spells.
        low, high = (pa.array([each]) for each in (least, most))
        if self.test[0] == "=":
            return bool(self.holds(low, "<=")[0] and self.holds(high, ">=")[0])
        return bool(self.holds(low if self.test[0] == "<" else high)[0])


def conditions(
    where: str | Sequence[str] | None, time_format: str | None = None
) -> tuple[Condition, ...]:
    found = []
    for text in [where] if isinstance(where, str) else where or ():
        at = 0
        while at < len(text) or not at:
            if not (each := _CONDITION.match(text, at)):
                raise InputError(
                    f"--where {quoted(text)} should be like day>=2025-03-01, with = != < <= > or >="
                )
            found.append(
                Condition(
                    each[1], each[2], each[3][1:-1] if each[3][0] in "'\"" else each[3], time_format
                )
            )
            at = each.end()
    return tuple(found)


def parse_filters(columns: Columns, defaults: Columns | None = None) -> tuple[Condition, ...]:
    """Return the conditions in `columns.where`, with those on symbols, keys and labels marked."""
    given = columns.listed(())
    fitted = defaults or given
    names = [*(given.key_columns or fitted.key_columns), given.label]
    if not (given.numbers or given.more_events or fitted.numbers):
        names.append(given.events or fitted.events)
    folded_names = {name.strip().casefold() for name in names if name is not None}
    return tuple(
        replace(condition, is_name=condition.column.casefold() in folded_names)
        for condition in conditions(columns.where, columns.time_format)
    )


def passing(rows: Any, where: Sequence[Condition]) -> Mask:
    return reduce(
        operator.and_, (each.holds(rows[each.column]) for each in where), np.ones(len(rows), bool)
    )
