"""E-steps for numbers, and tagging, on one core beside their peers."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

import markov_engine as me
from benchmarks.measuring import PUBLIC_DATA, best_time, on_one_core, print_header, print_row
from tests.samples import random_covariances

FAMILIES = ("diagonal", "full", "mixture", "poisson")
DIMENSIONS, STATES, LENGTH, COMPONENTS = (1, 3, 12, 39), (4, 16), 200, 3


def _model(family: str, states: int, dimensions: int, random: np.random.Generator) -> me.HMM:
    shape = (states, COMPONENTS, dimensions) if family == "mixture" else (states, dimensions)
    means, spreads = random.normal(size=shape), random.uniform(0.5, 2, shape)
    emission = {
        "diagonal": lambda: me.Gaussian(means, spreads),
        "full": lambda: me.Gaussian(means, random_covariances(random, *shape)),
        "mixture": lambda: me.GaussianMixture(
            random.dirichlet(np.full(COMPONENTS, 5), states), means, spreads
        ),
        "poisson": lambda: me.Poisson(10 * spreads),
    }[family]()
    rows = random.dirichlet(np.ones(states), states + 1)
    return me.HMM(rows[0], rows[1:], emission)


def _hmmlearn(family: str, model: me.HMM, data: me.Sequences) -> Callable[[], float]:
    from hmmlearn import hmm

    own, values = model.emission, data.values.copy()
    if family == "poisson":
        peer, values = hmm.PoissonHMM(model.states), values.astype(np.int64)
        peer.lambdas_ = own.rates.copy()
    elif family == "mixture":
        peer = hmm.GMMHMM(model.states, COMPONENTS)
        peer.weights_, peer.means_ = own.weights.copy(), own.means.copy()
        peer.covars_ = np.einsum("kmii->kmi", own.covariances).copy()
    else:
        peer = me.to_hmmlearn(model)
    peer.startprob_, peer.transmat_ = model.start.copy(), model.transitions.copy()
    peer.implementation, peer.n_features = "scaling", data.dimensions
    peer._check()
    return lambda: peer._do_estep(values, data.lengths)[1]


def _dynamax(family: str, model: me.HMM, data: me.Sequences) -> Callable[[], float]:
    """Its own E-step, compiled beforehand and vectorised over sequences."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax import hidden_markov_model as hmm

    own, sizes = model.emission, (model.states, data.dimensions)
    if family == "poisson":
        peer, given = hmm.PoissonHMM(*sizes), {"emission_rates": own.rates}
    elif family == "full":
        peer = hmm.GaussianHMM(*sizes)
        given = {"emission_means": own.means, "emission_covariances": own.covariances}
    else:
        scales = np.sqrt(np.einsum("...ii->...i", own.covariances))
        peer = hmm.DiagonalGaussianHMM(*sizes)
        given = {"emission_means": own.means, "emission_scale_diags": scales}
    if family == "mixture":
        peer = hmm.DiagonalGaussianMixtureHMM(model.states, COMPONENTS, data.dimensions)
        given["emission_weights"] = own.weights
    given |= {"initial_probs": model.start, "transition_matrix": model.transitions}
    parameters, _ = peer.initialize(**{name: jax.numpy.array(each) for name, each in given.items()})
    step = jax.jit(jax.vmap(partial(peer.e_step, parameters)))
    values = jax.numpy.asarray(data.values.reshape(len(data), LENGTH, -1))
    step(values)
    return lambda: float(jax.block_until_ready(step(values))[1].sum())


def e_steps() -> None:
    on_one_core()
    names = (f"{each} dimension{'s' * (each > 1)}" for each in DIMENSIONS)
    print_header(
        "E-steps for numbers: ns an event, and times the faster peer", "Family", "States", *names
    )
    ratios = []
    for family, states in product(FAMILIES, STATES):
        cells = []
        for dimensions in DIMENSIONS:
            model = _model(family, states, dimensions, np.random.default_rng(dimensions))
            data = model.sample(max(2000 // (states + dimensions), 64), LENGTH)
            model.expected_counts(data, threads=1)
            ours = best_time(partial(model.expected_counts, data, threads=1), 0.5)
            peers = {
                each.__name__[1:]: best_time(each(family, model, data), 0.5)
                for each in (_hmmlearn, _dynamax)
            }
            for timing in peers.values():
                np.testing.assert_allclose(timing.result, ours.result.log_likelihood, rtol=1e-9)
            fastest = min(peers, key=lambda name: peers[name].seconds)
            ratios.append(peers[fastest].seconds / ours.seconds)
            cells.append(
                f"{ours.seconds / len(data.values) * 1e9:,.0f}, {ratios[-1]:.1f}x {fastest}"
            )
        print_row([family, states, *cells])
    print(f"\nLeast {min(ratios):.1f}x, geometric mean {np.exp(np.log(ratios).mean()):.1f}x.")


def tagging() -> None:
    if not PUBLIC_DATA.is_dir():
        return
    import pyarrow.parquet as pq
    from nltk import HiddenMarkovModelTrainer, LidstoneProbDist

    on_one_core()
    train, test = (
        pq.read_table(PUBLIC_DATA / f"text/ewt_{part}.parquet").to_pydict()
        for part in ("train", "test")
    )
    model = me.fit_hmm(me.Sequences.from_lists(train["words"], labels=train["tags"]))
    pairs = [
        list(zip(*each, strict=True)) for each in zip(train["words"], train["tags"], strict=True)
    ]
    peer = HiddenMarkovModelTrainer().train_supervised(
        pairs, lambda seen, bins: LidstoneProbDist(seen, 0.1, bins)
    )
    runs = {
        "NLTK": lambda: [[tag for _, tag in peer.tag(each)] for each in test["words"]],
        "`decode`": lambda: model.decode(test["words"], threads=1)["states"].to_pylist(),
    }
    print_header("Tagging EWT's test set, lists to lists", "Tagger", "Words a second", "Right")
    truth = np.concatenate(test["tags"])
    for name, run in runs.items():
        run()
        timing = best_time(run, 3)
        right = (np.concatenate(timing.result) == truth).mean()
        print_row([name, f"{len(truth) / timing.seconds:,.0f}", f"{right:.1%}"])
