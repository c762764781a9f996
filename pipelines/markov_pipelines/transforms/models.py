"""The three ways to give a transform its model."""

import os
from typing import Any

import apache_beam as beam

import markov_engine as me

type ModelSource = me.Model | str | os.PathLike[str] | beam.PCollection


def model_argument(model: ModelSource, kind: type = me.Model) -> Any:
    """Return a model, its path or its PCollection as an argument for a ParDo."""
    if isinstance(model, beam.PCollection):
        return beam.pvalue.AsSingleton(model)
    return of_kind(me.load(model) if isinstance(model, str | os.PathLike) else model, kind)


def of_kind(model: Any, kind: type) -> Any:
    if not isinstance(model, kind):
        raise me.InputError(f"expected a model of type {kind.__name__}, not {type(model).__name__}")
    return model
