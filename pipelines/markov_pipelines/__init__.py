"""Beam transforms for Markov chains and hidden Markov models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markov_pipelines.transforms import *  # noqa: F403
    from markov_pipelines.transforms.inference import MarkovModelHandler as MarkovModelHandler


def __getattr__(name: str) -> Any:
    # Importing Beam takes a second, and `markov --help` shouldn't wait for it.
    if name == "MarkovModelHandler":
        return getattr(import_module("markov_pipelines.transforms.inference"), name)
    if name == "__all__" or name[0].isupper():
        return getattr(import_module("markov_pipelines.transforms"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
