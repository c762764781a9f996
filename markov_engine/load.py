"""Opening a model file, whatever kind of model it holds."""

import os

from markov_engine.chain.model import MarkovChain
from markov_engine.classify.model import Classifier
from markov_engine.columns import Columns
from markov_engine.detect.model import Detector
from markov_engine.errors import InputError, naming, unknown
from markov_engine.hmm.model import HMM
from markov_engine.io.model_file import checking, read_fields

_KINDS: dict[str, type[MarkovChain | HMM | Classifier | Detector]] = {
    each.kind: each for each in (MarkovChain, HMM, Classifier, Detector)
}


def load(path: str | os.PathLike[str]) -> MarkovChain | HMM | Classifier | Detector:
    """Return the model that `save` wrote. No code in the file is run, and all of it is checked."""
    fields = read_fields(path)
    with naming(str(path)), checking("model file"):
        if fields["kind"] not in _KINDS:
            raise InputError(unknown("model kind", fields["kind"], _KINDS))
        columns = None if fields["columns"] is None else Columns(**fields["columns"])
        return _KINDS[fields["kind"]].from_fields(fields, columns)
