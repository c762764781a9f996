"""Markov chains and hidden Markov models for event data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from markov_engine.chain.counts import GramCounts, count_grams
from markov_engine.chain.fit import fit_chain, merge
from markov_engine.chain.model import MarkovChain
from markov_engine.classify.fit import fit_classifier
from markov_engine.classify.model import Classifier
from markov_engine.columns import Columns
from markov_engine.detect.fit import fit_detector
from markov_engine.detect.model import Detector
from markov_engine.emissions.categorical import Categorical
from markov_engine.emissions.emission import Emission
from markov_engine.emissions.gaussian import Gaussian
from markov_engine.emissions.independent import Family
from markov_engine.emissions.mixture import GaussianMixture
from markov_engine.emissions.poisson import Poisson
from markov_engine.errors import InputError
from markov_engine.evaluation import evaluate
from markov_engine.hmm.fit import fit_hmm
from markov_engine.hmm.history import Training
from markov_engine.hmm.model import HMM, ExpectedCounts
from markov_engine.interop import from_hmmlearn, to_hmmlearn
from markov_engine.io.read import read
from markov_engine.load import load
from markov_engine.model import Model
from markov_engine.sequences import Sequences
from markov_engine.stream.scorer import StreamOutput, StreamScorer

if TYPE_CHECKING:
    from markov_engine.analysis.chain import Analysis, analyze, compare
    from markov_engine.analysis.large import SolverError
    from markov_engine.report.dot import to_dot
    from markov_engine.report.page import make_report

# These import scipy's solvers or matplotlib, which most programs shouldn't wait for.
_LAZY = {
    **dict.fromkeys(("Analysis", "analyze", "compare"), "analysis.chain"),
    "SolverError": "analysis.large",
    "to_dot": "report.dot",
    "make_report": "report.page",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("markov_engine.report.plots")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"markov_engine.{_LAZY[name]}"), name)


__all__ = [
    "HMM",
    "Analysis",
    "Categorical",
    "Classifier",
    "Columns",
    "Detector",
    "Emission",
    "ExpectedCounts",
    "Family",
    "Gaussian",
    "GaussianMixture",
    "GramCounts",
    "InputError",
    "MarkovChain",
    "Model",
    "Poisson",
    "Sequences",
    "SolverError",
    "StreamOutput",
    "StreamScorer",
    "Training",
    "analyze",
    "compare",
    "count_grams",
    "evaluate",
    "fit_chain",
    "fit_classifier",
    "fit_detector",
    "fit_hmm",
    "from_hmmlearn",
    "load",
    "make_report",
    "merge",
    "read",
    "to_dot",
    "to_hmmlearn",
]
