"""What a chain and an HMM both do: forecast, continue, and fill gaps."""

import numbers
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, Mask, Matrix, Vector, as_lists, offsets_of
from markov_engine.compiled import inlined, lean_kernel
from markov_engine.errors import InputError, whole_number
from markov_engine.model import Model
from markov_engine.sequences import Sequences
from markov_engine.symbols import positions, sorted_union

MAX_STEPS = 100_000
_FORECAST_CELLS = 1 << 21


@dataclass(frozen=True)
class Forecast:
    codes: Indices  # (rows, top) the likeliest symbols; ties go to the earlier one
    probabilities: Matrix
    ended: Vector | None = None  # the probability that the sequence stops first

    def columns(self, vocabulary: pa.Array) -> dict[str, Any]:
        top = self.codes.shape[1]
        return {
            "next_events": as_lists(vocabulary.take(pa.array(self.codes.ravel())), top),
            "next_probabilities": as_lists(self.probabilities.ravel(), top),
            **({} if self.ended is None else {"end_probability": self.ended}),
        }


def likeliest(
    distributions: Callable[[slice], Matrix], count: int, symbols: int, top: int
) -> Forecast:
    """Return the `top` likeliest symbols under each of `count` distributions."""
    codes, chances = np.empty((count, top), np.int64), np.empty((count, top))
    stride = _FORECAST_CELLS // symbols + 1
    for at in range(0, count, stride):
        part = slice(at, at + stride)
        _keep_each(np.ascontiguousarray(distributions(part)), codes[part], chances[part])
    return Forecast(codes, chances)


@inlined
def keep_likeliest(distribution: Vector, codes: Indices, chances: Vector) -> None:
    for at in range(len(chances)):
        chances[at] = -1.0
    least = -1.0
    for code in range(len(distribution)):
        if distribution[code] > least:
            at = len(codes) - 1
            while at and distribution[code] > chances[at - 1]:
                codes[at], chances[at] = codes[at - 1], chances[at - 1]
                at -= 1
            codes[at], chances[at] = code, distribution[code]
            least = chances[-1]


@lean_kernel
def _keep_each(distributions: Matrix, codes: Indices, chances: Matrix) -> None:
    for row in range(len(codes)):
        keep_likeliest(distributions[row], codes[row], chances[row])


@dataclass(frozen=True)
class Filling:
    data: Sequences  # with values in the gaps, unless the model rules a sequence out
    probabilities: Vector  # (events,) of each value that was filled in, if the sequences ended
    exact: Mask  # (N,) whether the values are known to be the jointly likeliest


class Generative(Model):
    selection: pa.Table | None  # how its size was chosen, if from several

    @property
    @abstractmethod
    def free_parameters(self) -> int: ...

    def compute_deviance_threshold(self, added_parameter_count: int, event_count: float) -> float:
        """Return the gain in twice the log-likelihood that justifies more parameters: BIC's."""
        return added_parameter_count * float(np.log(event_count))

    @abstractmethod
    def known_scores(self, data: Sequences, ended: bool = True) -> Vector:
        """Return (N,) log-likelihoods to compare with other models': novel symbols cost nothing.

        ended: whether the sequences are known to stop where they do.
        """

    @abstractmethod
    def one_step_forecasts(self, data: Sequences, top: int) -> Forecast:
        """Return a row an event: the likeliest symbols, given the events before it."""

    @abstractmethod
    def _predict_batch(self, data: Sequences, steps: int, top: int, level: float) -> Any:
        """Return the columns of `predict`."""

    @abstractmethod
    def _fill(self, data: Sequences, wanted: Mask, ended: bool) -> Filling: ...

    def predict(
        self,
        data: Any,
        steps: int = 1,
        top: int = 5,
        level: float = 0.95,
        threads: int | None = None,
    ) -> pa.Table:
        """Return a row a sequence, about the event that comes `steps` after its last.

        Symbols: next_events and next_probabilities, the `top` likeliest; with END, end_probability.
        Numbers: mean, and lower and upper, the central interval that has probability `level`.
        """
        check_forecast(steps, top, level)
        top = min(top, len(self.vocabulary))
        return self._tables(
            lambda batch: batch.table(**self._predict_batch(batch, steps, top, level)),
            data,
            threads,
        )

    def continuation(self, data: Any, length: int, threads: int | None = None) -> pa.Table:
        """Return the jointly likeliest next `length` events: events, log_probability and exact."""
        whole_number("length", length, 1, MAX_STEPS)
        return self._tables(lambda batch: self._continue(batch, length), data, threads, length)

    def impute(self, data: Any, threads: int | None = None, per_event: bool = False) -> pa.Table:
        """Return events, with the jointly likeliest values in place of nulls, and exact.

        positions lists the events that were filled, and probabilities each one's posterior: for
        numbers, that of the state that it came from. per_event: a row an event instead.
        """
        data = self.own(data)
        table = self._tables(lambda batch: self._impute(batch, per_event), data, threads)
        return data.restore_row_order(table) if per_event else table

    def _tables(
        self, function: Callable[[Sequences], Any], data: Any, threads: int | None, more: int = 0
    ) -> pa.Table:
        data = self.own(data)
        growth = 1 + more * len(data) // max(len(data.values), 1)
        return pa.concat_tables(data.map_batches(function, threads, self._batch_events // growth))

    def _impute(self, data: Sequences, per_event: bool) -> pa.Table:
        gaps = np.isnan(data.values).any(axis=1) if data.dimensions else data.missing
        filling = self._fill(data, gaps, ended=True)
        if per_event:
            return filling.data.event_table(
                imputed=gaps,
                probability=pa.array(filling.probabilities, mask=~gaps),
                exact=np.repeat(filling.exact, data.lengths),
            )
        offsets = offsets_of(data.count(gaps))
        return data.table(
            events=filling.data.to_arrow(),
            positions=pa.LargeListArray.from_arrays(offsets, data.positions[gaps]),
            probabilities=pa.LargeListArray.from_arrays(offsets, filling.probabilities[gaps]),
            exact=filling.exact,
        )

    def _continue(self, data: Sequences, length: int) -> pa.Table:
        offsets = offsets_of(data.lengths + length)
        new = np.ones(offsets[-1], bool)
        new[np.repeat(offsets[:-1], data.lengths) + data.positions] = False
        null = np.nan if data.dimensions else len(data.symbols)
        values = np.full((len(new), *data.values.shape[1:]), null, data.values.dtype)
        values[~new] = data.values
        longer = replace(data, values=values, offsets=offsets, details=None)
        filling = self._fill(longer, new, ended=False)
        before = self.known_scores(data, ended=False)
        gain = self.known_scores(filling.data, ended=False) - np.maximum(before, -1e308)
        added = filling.data.regrouped(np.flatnonzero(new), np.arange(len(data) + 1) * length)
        return data.table(events=added.to_arrow(), log_probability=gain, exact=filling.exact)

    def _with_codes(self, data: Sequences, wanted: Mask, codes: Any) -> Sequences:
        """Return the data with these of the model's symbols at the wanted events."""
        symbols = sorted_union([data.symbols, self.vocabulary])
        filled = positions(self.vocabulary, symbols, 0)[np.where(wanted, codes, 0)]
        return replace(
            data, values=np.where(wanted, filled, data.codes_in(symbols)), symbols=symbols
        )

    def _selection_field(self) -> dict[str, Any]:
        return {} if self.selection is None else {"selection": self.selection.to_pydict()}


def selection_from(fields: dict[str, Any]) -> pa.Table | None:
    return pa.table(fields["selection"]) if "selection" in fields else None


def check_forecast(steps: int, top: int, level: float) -> None:
    whole_number("steps", steps, 1, MAX_STEPS)
    whole_number("top", top, 1)
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
