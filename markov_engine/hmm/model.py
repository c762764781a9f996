"""`HMM`, and the sums of one E-step."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from markov_engine.arrays import Indices, Mask, Matrix, Vector, end_to_end
from markov_engine.columns import Columns
from markov_engine.emissions.categorical import Categorical
from markov_engine.emissions.emission import Emission, Expect, family
from markov_engine.emissions.numeric import NumericEmission
from markov_engine.errors import InputError, unknown, whole_number
from markov_engine.generative import Filling, Forecast, Generative, likeliest, selection_from
from markov_engine.hmm import filling, forecasting, inference, long
from markov_engine.hmm.clamping import build_sampled_details, expect_clamped
from markov_engine.hmm.evidence import Dynamics, Evidence
from markov_engine.hmm.history import Training
from markov_engine.io.model_file import Fields
from markov_engine.probabilities import (
    Slope,
    distributions,
    from_logits,
    log_prior,
    logits,
    normalize_rows,
    slope_of,
)
from markov_engine.readings import to_column
from markov_engine.sequences import Sequences
from markov_engine.sums import total
from markov_engine.symbols import vocabulary
from markov_engine.threads import in_threads

MAX_STATES = 4096
_HIDDEN = ("start", "transitions")
DECODERS = {"viterbi": inference.viterbi_paths, "posterior": inference.posterior_paths}


@dataclass(frozen=True, eq=False)
class ExpectedCounts:
    """The weighted sums of one E-step. A sequence that the model rules out adds no counts."""

    start: Vector  # (K,)
    transitions: Matrix  # (K, K)
    emission: Any  # the family's statistics; (K, V) counts for symbols
    log_likelihood: float
    events: float

    @property
    def occupancy(self) -> Vector:
        """(K,) the expected number of events in each state."""
        return self.start + self.transitions.sum(axis=0)

    def __add__(self, other: ExpectedCounts) -> ExpectedCounts:
        names = (field.name for field in fields(self))
        return ExpectedCounts(*(getattr(self, name) + getattr(other, name) for name in names))


@dataclass(frozen=True, eq=False, repr=False)
class HMM(Generative):
    """A hidden Markov model. start: (K,). transitions: (K, K), rows sum to 1."""

    kind: ClassVar[str] = "hmm"
    start: Vector
    transitions: Matrix
    emission: Emission
    training: Training | None = None
    columns: Columns | None = None
    state_names: pa.Array | None = None  # what decoding calls the states, if not 0, 1, ...
    selection: pa.Table | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.emission, Emission):
            raise InputError("emission must be an Emission, such as Categorical(probabilities)")
        states = whole_number("states", self.emission.states, 1, MAX_STATES)
        for name, shape in (("start", (states,)), ("transitions", (states, states))):
            checked = distributions(name, getattr(self, name), len(shape))
            if checked.shape != shape:
                raise InputError(
                    f"{name} has shape {checked.shape}, but the emission has {states} states"
                )
            object.__setattr__(self, name, checked)
        if self.state_names is not None:
            object.__setattr__(self, "state_names", vocabulary(self.state_names, states))

    def __reduce__(self) -> tuple[Any, ...]:
        return HMM, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        return f"<HMM: {repr(self.emission)[1:]}"

    @property
    def states(self) -> int:
        return len(self.start)

    @property
    def vocabulary(self) -> pa.Array:
        return self.emission.vocabulary

    @property
    def dimensions(self) -> int:
        return self.emission.dimensions

    @property
    def novel_probability(self) -> float:
        return getattr(self.emission, "novel_probability", 1.0)

    @property
    def free_parameters(self) -> int:
        hidden = np.count_nonzero(self.start) + np.count_nonzero(self.transitions)
        return int(hidden) - 1 - self.states + self.emission.free_parameters

    @property
    def _batch_events(self) -> int:
        """Numbers have a row of likelihoods an event, and those should stay in the cache."""
        return max((1 << 18) // self.states, 1 << 13) if self.dimensions else super()._batch_events

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(normalize_rows(self.start), normalize_rows(self.transitions))

    def filter(self, data: Any, threads: int | None = None) -> Matrix:
        """Return (events, K) the state's distribution at each event, given the events up to it."""
        return self._per_event(inference.filtered, data, threads)

    def smooth(self, data: Any, threads: int | None = None) -> Matrix:
        """Return (events, K) the state's distribution at each event, given its whole sequence."""
        return self._per_event(inference.smoothed, data, threads)

    def forward(self, data: Any, threads: int | None = None) -> Matrix:
        """Return (events, K) log alpha: log P(the events up to t, the state at t)."""
        return self._per_event(inference.log_forward, data, threads)

    def backward(self, data: Any, threads: int | None = None) -> Matrix:
        """Return (events, K) log beta: log P(the events after t | the state at t)."""
        return self._per_event(inference.log_backward, data, threads)

    def expected_counts(self, data: Any, threads: int | None = None) -> ExpectedCounts:
        """Run one E-step."""
        return self._run_e_step(self.emission.expect, data, threads)

    def compute_clamped_counts(self, data: Sequences, labels: pa.Array) -> ExpectedCounts:
        """Run one E-step on one thread, in state i wherever an event's label is `labels[i]`."""
        return self._run_e_step(partial(expect_clamped, self.emission, labels), data, 1)

    def reorder_states(self, order: Indices) -> HMM:
        """Return the parameters alone, with state `order[i]` as state i."""
        transitions = self.transitions[np.ix_(order, order)]
        return HMM(self.start[order], transitions, self.emission.reordered(order))

    def decode(
        self,
        data: Any,
        method: str = "viterbi",
        threads: int | None = None,
        conditional: bool = False,
        per_event: bool = False,
    ) -> pa.Table:
        """Return key, states and log_probability, that of the path and observations together.

        method: "viterbi" for the likeliest path, "posterior" for the likeliest state at each event.
        conditional: add log_conditional_probability, that of the path given the observations.
        per_event: a row an event instead, with key, position, time, event and state.
        """
        check_decoder(method)
        data = self.own(data)
        batches = data.map_batches(partial(self._decode_batch, method), threads, self._batch_events)
        parts = [part for batch in batches for part in batch]
        states = self.named(pa.array(end_to_end([part.states for part in parts])))
        if per_event:
            return data.restore_row_order(data.event_table(state=states))
        joint = end_to_end([part.log_probabilities for part in parts])
        results = {
            "states": pa.LargeListArray.from_arrays(data.offsets, states),
            "log_probability": joint,
        }
        if conditional:
            scores = np.where(joint > -np.inf, self.score(data, threads), 0.0)
            results["log_conditional_probability"] = np.minimum(joint - scores, 0.0)
        return data.table(**results)

    def named(self, states: pa.Array) -> pa.Array:
        return states if self.state_names is None else self.state_names.take(states)

    def known_scores(self, data: Sequences, ended: bool = True) -> Vector:
        return self.score(self.without_novel(data), 1)

    def without_novel(self, data: Sequences) -> Sequences:
        """Return the data with a null for each novel symbol."""
        data = self.own(data)
        if not (novel := self.novel(data)).any():
            return data
        return replace(data, values=np.where(novel, np.int32(len(data.symbols)), data.values))

    def one_step_forecasts(self, data: Sequences, top: int) -> Forecast:
        found = [
            self.likeliest(beliefs, top)
            for part, each in self._apart(data)
            for beliefs in (
                each.before_each()
                if each
                else [forecasting.before_each(self.dynamics, self._evidence(part))]
            )
        ]
        return Forecast(
            end_to_end([each.codes for each in found]),
            end_to_end([each.probabilities for each in found]),
        )

    def likeliest(self, beliefs: Matrix, top: int) -> Forecast:
        """Return the likeliest symbols under each distribution of the state."""
        assert isinstance(self.emission, Categorical)
        emitted = self.emission.normalized_probabilities
        return likeliest(lambda part: beliefs[part] @ emitted, len(beliefs), emitted.shape[1], top)

    def _predict_batch(self, data: Sequences, steps: int, top: int, level: float) -> Any:
        beliefs = end_to_end(
            [
                np.exp(each.forward[0][-1:])
                if each
                else forecasting.next_states(self.dynamics, self._evidence(part))
                for part, each in self._apart(data)
            ]
        )
        if steps > 1:
            power = np.linalg.matrix_power(self.dynamics.transitions, steps - 1)
            beliefs = beliefs @ normalize_rows(power)
        if not isinstance(self.emission, NumericEmission):
            return self.likeliest(beliefs, top).columns(self.vocabulary)
        columns = {
            "mean": beliefs @ self.emission.expectations,
            "lower": forecasting.quantiles(self.emission, beliefs, (1 - level) / 2),
            "upper": forecasting.quantiles(self.emission, beliefs, (1 + level) / 2),
        }
        possible = beliefs.any(axis=1, keepdims=True)
        return {name: to_column(np.where(possible, each, np.nan)) for name, each in columns.items()}

    @cached_property
    def _contenders(self) -> Indices:
        assert isinstance(self.emission, Categorical)
        return filling.contenders(self.emission.probabilities)

    def _fill(self, data: Sequences, wanted: Mask, ended: bool) -> Filling:
        evidence, chances, emission = self._evidence(data), np.zeros(len(wanted)), self.emission
        beliefs = inference.smoothed(self.dynamics, evidence)[wanted]
        if isinstance(emission, NumericEmission):
            states = inference.viterbi_paths(self.dynamics, evidence).states[wanted]
            values, chances[wanted] = data.values.copy(), beliefs[np.arange(len(states)), states]
            values[wanted] = emission.completed(values[wanted], states)
            exact = data.count(wanted) == 0
            return Filling(replace(data, values=values), chances, exact)
        assert isinstance(emission, Categorical)
        emitted = emission.probabilities.T[self._contenders]
        chosen, exact = filling.fill(self.dynamics, evidence, wanted, emitted)
        chances[wanted] = (beliefs * emitted[chosen[wanted]]).sum(axis=1)
        codes = np.append(self._contenders, len(self.vocabulary))[chosen]
        return Filling(self._with_codes(data, wanted, codes), chances, exact)

    def draw(
        self, count: int, length: int, prefix: Sequences, random: np.random.Generator
    ) -> Sequences:
        first = forecasting.next_states(self.dynamics, self._evidence(prefix))[0]
        if not first.any():
            raise InputError("the model gives the prefix probability 0")
        states = forecasting.draw_states(first, self.transitions, count, length, random)
        drawn = self._drawn(self.emission.draw(states, random), np.full(count, length))
        return replace(drawn, details=build_sampled_details(self.named(pa.array(states))))

    def log_prior(self, pseudo_count: float) -> float:
        hidden = log_prior(self.start, pseudo_count) + log_prior(self.transitions, pseudo_count)
        return hidden + self.emission.log_prior(pseudo_count)

    def parameters(self, fixed: Collection[str] = ()) -> Vector:
        """Return what gradient steps change, in a form that any real numbers suit."""
        hidden = [logits(getattr(self, name)) for name in _HIDDEN if name not in fixed]
        own = np.empty(0) if "emission" in fixed else self.emission.parameters()
        return np.concatenate([*hidden, own])

    def with_parameters(self, parameters: Vector, fixed: Collection[str] = ()) -> HMM:
        changes: dict[str, Any] = {}
        for name in (name for name in _HIDDEN if name not in fixed):
            own, parameters = np.split(parameters, [np.count_nonzero(getattr(self, name))])
            changes[name] = from_logits(getattr(self, name), own)
        if "emission" not in fixed:
            changes["emission"] = self.emission.with_parameters(parameters)
        return replace(self, **changes)

    def slope(
        self, counts: ExpectedCounts, pseudo_count: float = 0.0, fixed: Collection[str] = ()
    ) -> Slope:
        """Return the gradient in `parameters` of the log-likelihood plus `log_prior`."""
        free = (name for name in _HIDDEN if name not in fixed)
        parts = [
            slope_of(getattr(self, name), getattr(counts, name), pseudo_count) for name in free
        ]
        if "emission" not in fixed:
            parts.append(self.emission.slope(counts.emission, pseudo_count))
        return Slope.joined(parts or [Slope(np.empty(0), np.empty(0))])

    def _evidence(self, data: Sequences) -> Evidence:
        return self.emission.evidence(data)

    def _score_batch(self, data: Sequences) -> Vector:
        if len(data.values) <= long.longest_whole(self.states):
            return inference.log_likelihoods(self.dynamics, self._evidence(data))
        return np.concatenate(
            [
                [each.forward[1]]
                if each
                else inference.log_likelihoods(self.dynamics, self._evidence(part))
                for part, each in self._apart(data)
            ]
        )

    def _apart(
        self, data: Sequences, expect: Expect | None = None
    ) -> Iterator[tuple[Sequences, long.LongSequence | None]]:
        """Yield runs of ordinary sequences, and by itself each one that must go in segments."""
        done, limit = 0, long.longest_whole(self.states)
        for at in np.flatnonzero(data.lengths > limit).tolist() if len(data.values) > limit else ():
            if at > done:
                yield data.slice(done, at), None
            one, done = data.slice(at, at + 1), at + 1
            yield one, long.LongSequence(self.dynamics, expect or self.emission.expect, one)
        if done < len(data) or not done:
            yield data.slice(done, len(data)), None

    def _decode_batch(self, method: str, data: Sequences) -> list[inference.Paths]:
        return [
            getattr(each, f"{method}_path")()
            if each
            else DECODERS[method](self.dynamics, self._evidence(part))
            for part, each in self._apart(data)
        ]

    def _run_e_step(self, expect: Expect, data: Any, threads: int | None) -> ExpectedCounts:
        return total(self._batches(partial(self._expect_batch, expect), data, threads))

    def _expect_batch(self, expect: Expect, data: Sequences) -> ExpectedCounts:
        return total(
            self._expect_long(part, each) if each else self._expect_whole(expect, part)
            for part, each in self._apart(data, expect)
        )

    def _expect_long(self, data: Sequences, segments: long.LongSequence) -> ExpectedCounts:
        weight = float(data.weights[0])
        counts = self._expect_whole(self.emission.expect, data.slice(0, 0))
        possible = segments.forward[1] > -np.inf
        for first, sums, statistics in segments.posteriors(per_event=False) if possible else ():
            counts += ExpectedCounts(
                sums.start * (not first), sums.transitions, statistics(sums.occupancy), 0, 0
            )
        return replace(
            counts,
            log_likelihood=weight and weight * segments.forward[1],
            events=weight * len(data.values),
        )

    def _expect_whole(self, expect: Expect, data: Sequences) -> ExpectedCounts:
        (evidence, statistics), weights = expect(data), data.weights
        sums = inference.posteriors(self.dynamics, evidence, weights)
        return ExpectedCounts(
            sums.start,
            sums.transitions,
            statistics(sums.occupancy),
            float((np.where(weights > 0, sums.log_likelihoods, 0.0) * weights).sum()),
            float((weights * evidence.lengths).sum()),
        )

    def _per_event(
        self,
        recursion: Callable[[Dynamics, Evidence, Matrix], Matrix],
        data: Any,
        threads: int | None,
    ) -> Matrix:
        data = self.own(data)
        result = np.empty((len(data.values), self.states))

        def fill(bounds: tuple[int, int]) -> None:
            first, last = data.offsets[bounds[0]], data.offsets[bounds[1]]
            recursion(self.dynamics, self._evidence(data.slice(*bounds)), result[first:last])

        list(in_threads(fill, data.batches(threads, self._batch_events), threads))
        return data.restore_row_order(result)

    def to_fields(self) -> Fields:
        return {
            "start": self.start,
            "transitions": self.transitions,
            "emission": self.emission.name,
            **self.emission.to_fields(),
            "training": None if self.training is None else asdict(self.training),
            "state_names": None if self.state_names is None else self.state_names.to_pylist(),
            **self._selection_field(),
        }

    @classmethod
    def from_fields(cls, fields: Fields, columns: Columns | None) -> HMM:
        emission = family(fields["emission"]).from_fields(fields)
        training = None if fields["training"] is None else Training.from_json(fields["training"])
        rest = training, columns, fields["state_names"], selection_from(fields)
        return cls(fields["start"], fields["transitions"], emission, *rest)


def check_decoder(method: str) -> None:
    if method not in DECODERS:
        raise InputError(unknown("decoding method", method, DECODERS))
