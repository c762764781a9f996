"""The public PTransforms. An element is a batch of sequences or of result rows, never one event."""

from markov_pipelines.transforms.fitting import (
    CountGrams,
    ExpectationStep,
    FitChain,
    FitClassifier,
    FitDetector,
    FitHMM,
    WriteModel,
)
from markov_pipelines.transforms.reading import ReadSequences, ToSequences
from markov_pipelines.transforms.scoring import (
    Classify,
    Continue,
    Decode,
    Detect,
    Impute,
    Predict,
    Score,
    ToRows,
)
from markov_pipelines.transforms.streaming import ScoreStream
from markov_pipelines.transforms.summing import AddFn

__all__ = [
    "AddFn",
    "Classify",
    "Continue",
    "CountGrams",
    "Decode",
    "Detect",
    "ExpectationStep",
    "FitChain",
    "FitClassifier",
    "FitDetector",
    "FitHMM",
    "Impute",
    "Predict",
    "ReadSequences",
    "Score",
    "ScoreStream",
    "ToRows",
    "ToSequences",
    "WriteModel",
]
