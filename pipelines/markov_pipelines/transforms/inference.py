"""A model handler for Beam's `RunInference`."""

from collections.abc import Iterable, Sequence
from typing import Any

from apache_beam.ml.inference.base import ModelHandler, PredictionResult

import markov_engine as me
from markov_engine.errors import unknown
from markov_engine.io.storage import PathLike, absolute
from markov_engine.python_lists import convert_lists

_METHODS = {
    "score": "score_table",
    **{name: name for name in ("decode", "classify", "predict", "impute", "detect")},
}


class MarkovModelHandler(ModelHandler):
    """Each example is one sequence, as a list or an array; its inference is a dict of results.

    method: "score", "decode", "classify", "predict", "impute" or "detect", which is given the
    `inference_args`. A model that is updated by a side input is loaded from its new path.
    """

    def __init__(self, path: PathLike, method: str = "score", **batching: Any) -> None:
        super().__init__(**batching)
        if method not in _METHODS:
            raise me.InputError(unknown("method", method, _METHODS))
        self._path, self._method = absolute(path), method

    def load_model(self) -> me.Model:
        model = me.load(self._path)
        if not hasattr(model, _METHODS[self._method]):
            raise me.InputError(f"{self._path}: a {model.kind} can't {self._method}")
        return model

    def run_inference(
        self, batch: Sequence[Any], model: me.Model, inference_args: dict[str, Any] | None = None
    ) -> Iterable[PredictionResult]:
        method = getattr(model, _METHODS[self._method])
        # `from_lists` would treat the batch as a whole input, and results would depend on batching.
        data = me.Sequences.from_arrow(convert_lists(batch))
        rows = method(data, threads=1, **(inference_args or {}))
        results = zip(batch, rows.drop_columns("key").to_pylist(), strict=True)
        return [PredictionResult(example, row, self._path) for example, row in results]

    def validate_inference_args(self, inference_args: dict[str, Any] | None) -> None:
        if inference_args and inference_args.get("per_event"):
            raise me.InputError("RunInference gives one result a sequence; leave out per_event")

    def update_model_path(self, model_path: str | None = None) -> None:
        self._path = model_path or self._path

    def get_metrics_namespace(self) -> str:
        return "markov"
