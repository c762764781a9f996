"""To and from hmmlearn's `CategoricalHMM` and `GaussianHMM`."""

from typing import Any

import numpy as np

from markov_engine.emissions.categorical import Categorical
from markov_engine.emissions.gaussian import Gaussian
from markov_engine.errors import InputError
from markov_engine.hmm.model import HMM


def from_hmmlearn(model: Any, symbols: Any = None) -> HMM:
    """Return the same model. symbols: what a categorical one's codes 0, 1, ... stand for."""
    from hmmlearn import hmm  # it is no dependency of this package

    if not isinstance(model, hmm.CategoricalHMM | hmm.GaussianHMM) or not hasattr(
        model, "transmat_"
    ):
        raise InputError("expected a CategoricalHMM or a GaussianHMM that has its parameters")
    if isinstance(model, hmm.CategoricalHMM):
        return HMM(model.startprob_, model.transmat_, Categorical(model.emissionprob_, symbols))
    # Until it is first used, a model whose parameters were set by hand doesn't know its width.
    model.n_features = np.shape(model.means_)[1]
    covariances, diagonal = model.covars_, model.covariance_type in ("diag", "spherical")
    # A fitted spherical model repeats each state's matrix once for each dimension.
    covariances = covariances[:: len(covariances) // model.n_components]
    return HMM(model.startprob_, model.transmat_, Gaussian(model.means_, covariances, diagonal))


def to_hmmlearn(model: HMM) -> Any:
    """Return the same model, which `fit` goes on from. Codes are places in `model.symbols`."""
    from hmmlearn import hmm

    if not isinstance(model, HMM):
        raise InputError(f"only an HMM converts, not a {type(model).__name__}")
    emission = model.emission
    if isinstance(emission, Categorical):
        peer = hmm.CategoricalHMM(model.states, n_features=len(model.symbols), init_params="")
        peer.emissionprob_ = emission.probabilities.copy()
    elif isinstance(emission, Gaussian):
        peer = hmm.GaussianHMM(
            model.states, "diag" if emission.diagonal else "full", init_params=""
        )
        peer.n_features, peer.means_ = emission.dimensions, emission.means.copy()
        peer.covars_ = (emission.variances if emission.diagonal else emission.covariances).copy()
    else:
        raise InputError(f"only categorical and Gaussian models convert, not {emission.name} ones")
    peer.startprob_, peer.transmat_ = model.start.copy(), model.transitions.copy()
    return peer
