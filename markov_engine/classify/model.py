"""`Classifier`."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Indices, Mask, Matrix, Vector, as_lists, log
from markov_engine.chain.model import MarkovChain
from markov_engine.classify.naive_bayes import Positions
from markov_engine.columns import Columns
from markov_engine.errors import InputError, quoted
from markov_engine.hmm.history import Training
from markov_engine.hmm.model import HMM
from markov_engine.io.model_file import Fields, prefixed, unprefixed
from markov_engine.model import Model
from markov_engine.probabilities import distributions
from markov_engine.sequences import Sequences
from markov_engine.symbols import Symbol, encode, positions, vocabulary

Density = MarkovChain | HMM | Positions
DENSITIES: dict[str, Any] = {each.kind: each for each in (MarkovChain, HMM, Positions)}


def with_classes(data: Sequences) -> Sequences:
    """Return the data with a label a sequence, which event rows give on one or more events."""
    if data.labels is not None:
        return data
    if (labels := data.detail("label")) is None:
        raise InputError("the sequences have no labels; name their column with --label")
    names, codes = encode(labels)
    is_labelled = codes < len(names)
    counts = data.count(is_labelled)
    if len(unlabelled := np.flatnonzero((counts == 0) & (data.lengths > 0))):
        raise InputError(
            f"each sequence needs a class on at least one event, but all labels are null in a "
            f"sequence of key {quoted(data.keys[unlabelled[0]])}; label it or remove it"
        )
    owners, classes = np.repeat(np.arange(len(data)), counts), np.zeros(len(data), np.int32)
    classes[owners] = codes[is_labelled]
    if len(conflicts := owners[classes[owners] != codes[is_labelled]]):
        key = data.keys[conflicts[0]]
        raise InputError(
            f"the label changes within a sequence of key {quoted(key)}; a class belongs to a "
            "whole sequence, and labels of events are for `markov fit hmm --label`"
        )
    return replace(data, labels=names.take(pa.array(classes, mask=counts == 0)))


def has_class(data: Sequences) -> Mask:
    """Return (N,) whether each sequence's label is known."""
    return np.asarray(with_classes(data).labels.is_valid())  # type: ignore[union-attr]


def class_codes(labels: pa.Array, data: Sequences) -> Indices:
    """Return (N,) where each sequence's label stands among `labels`; else len(labels)."""
    own, codes = encode(with_classes(data).labels)
    found = positions(own, labels, len(labels))
    if (found[:-1] == len(labels)).any():
        alike = positions(_plainly(own), _plainly(labels), len(labels))
        found = np.where(found < len(labels), found, alike)
    return found[codes].astype(np.int64)


def _plainly(labels: pa.Array) -> pa.Array:
    """One frame's labels may be True and 1.0 in CSV, but true and 1 in Parquet."""
    return pc.replace_substring_regex(
        pc.utf8_lower(labels.cast(pa.string())), r"^(-?\d+)\.0$", r"\1"
    )


def normalised(joint: Matrix) -> tuple[Matrix, Vector]:
    """Return the log posteriors and the log-likelihoods, given (N, C) log joint probabilities."""
    joint = np.asfortranarray(joint)  # NumPy is slow along short rows.
    largest = joint.max(axis=1, initial=-1e308)
    evidence = largest + log(np.exp(joint - largest[:, None]).sum(axis=1))
    return joint - np.maximum(evidence, -1e308)[:, None], evidence


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Model):
    """A prior and a density for each label. The densities share one vocabulary."""

    kind: ClassVar[str] = "classifier"
    labels: pa.Array
    priors: Vector
    densities: tuple[Density, ...]
    training: Training | None = None  # of MMI, whose objective is the labels' log-likelihood
    columns: Columns | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "priors", distributions("priors", self.priors, 1))
        object.__setattr__(self, "labels", vocabulary(self.labels, len(self.priors)))
        object.__setattr__(self, "densities", tuple(self.densities))
        kinds = {(each.kind, each.dimensions, each.symbols, each.stops) for each in self.densities}
        if len(self.densities) != len(self.priors) or len(kinds) != 1:
            raise InputError("give a density for each label, all of one kind and one vocabulary")

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.labels)} classes, each a {self.densities[0].kind}>"

    @property
    def classes(self) -> tuple[Symbol, ...]:
        return tuple(self.labels.to_pylist())

    @property
    def vocabulary(self) -> pa.Array:
        return self.densities[0].vocabulary

    @property
    def dimensions(self) -> int:
        return self.densities[0].dimensions

    @property
    def novel_probability(self) -> float:
        """What every class gives a symbol that training never saw, so that it favours none."""
        return min(each.novel_probability for each in self.densities)

    def log_joint(self, data: Sequences) -> Matrix:
        """Return (N, C) the log-probability of each class with each sequence's known events."""
        return np.transpose([each.known_scores(data) for each in self.densities]) + log(self.priors)

    def probabilities(self, data: Any, threads: int | None = None) -> Matrix:
        """Return (N, C) each class's posterior probability, in the order of `classes`."""
        joint = np.concatenate(list(self._batches(self.log_joint, data, threads)))
        return np.exp(normalised(joint)[0])

    def classify(self, data: Any, threads: int | None = None, every: bool = False) -> pa.Table:
        """Return key, label and probability. every: add probabilities, one for each class."""
        data = self.own(data)
        chances = self.probabilities(data, threads)
        best, chance = chances.argmax(axis=1), chances.max(axis=1)
        more = {"probabilities": as_lists(chances.ravel(), len(self.labels))} if every else {}
        labels = self.labels.take(pa.array(best, mask=chance == 0))
        return data.table(label=labels, probability=chance, **more)

    def predict(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "predict forecasts events, from a chain or an HMM; for labels, use classify"
        )

    def _score_batch(self, data: Sequences) -> Vector:
        scores, novel = normalised(self.log_joint(data))[1], data.count(self.novel(data))
        scores[novel > 0] += novel[novel > 0] * log(self.novel_probability)
        return scores

    def draw(
        self, count: int, length: int, prefix: Sequences, random: np.random.Generator
    ) -> Sequences:
        if not (chances := self.probabilities(prefix)[0]).any():
            raise InputError("the model gives the prefix probability 0")
        classes = random.choice(len(chances), count, p=chances)
        kinds, counts = np.unique(classes, return_counts=True)
        parts = [
            self.densities[kind].draw(int(size), length, prefix, random)
            for kind, size in zip(kinds, counts, strict=True)
        ]
        drawn = Sequences.concatenate(parts).take(np.argsort(np.argsort(classes, kind="stable")))
        return replace(drawn, labels=self.labels.take(classes), details=None)

    def to_fields(self) -> Fields:
        return {
            "labels": self.labels.to_pylist(),
            "priors": self.priors,
            "density": self.densities[0].kind,
            "training": None if self.training is None else asdict(self.training),
        } | prefixed(each.to_fields() for each in self.densities)

    @classmethod
    def from_fields(cls, fields: Fields, columns: Columns | None) -> Classifier:
        kind, count = DENSITIES[fields["density"]], len(fields["labels"])
        densities = tuple(kind.from_fields(unprefixed(fields, at), None) for at in range(count))
        training = None if fields["training"] is None else Training.from_json(fields["training"])
        return cls(fields["labels"], fields["priors"], densities, training, columns)
