from dataclasses import dataclass, replace

import numpy as np
import pytest
from hmmlearn import hmm as peers
from numpy.testing import assert_allclose
from scipy import stats

import markov_engine as me
from tests.samples import random_covariances, sticky_hmm, with_gaps

FAMILIES = ["gaussian", "diagonal", "gaussian-mixture", "poisson"]


def options_for(family):
    diagonal = {"emission": "gaussian", "covariance": "diagonal"}
    return diagonal if family == "diagonal" else {"emission": family}


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4, 5, 9])
@pytest.mark.parametrize("diagonal", [False, True])
def test_gaussian_densities_with_gaps_are_scipys_marginals(dimensions, diagonal):
    random = np.random.default_rng(dimensions)
    means = random.normal(size=(3, dimensions))
    emission = me.Gaussian(means, random_covariances(random, 3, dimensions), diagonal)
    values = random.normal(size=(300, dimensions))
    values[random.random(values.shape) < 0.15] = np.nan
    for row, logs in zip(values, emission.log_densities(values), strict=True):
        seen = ~np.isnan(row)
        expected = [
            stats.multivariate_normal(mean[seen], spread[np.ix_(seen, seen)]).logpdf(row[seen])
            if seen.any()
            else 0
            for mean, spread in zip(means, emission.covariances, strict=True)
        ]
        assert_allclose(logs, expected, atol=1e-10)


@pytest.mark.parametrize("family", ["gaussian", "diagonal"])
@pytest.mark.parametrize("dimensions", [1, 3, 6])
def test_gaussian_iterations_agree_with_hmmlearn(family, dimensions):
    random = np.random.default_rng(0)
    data, start = (sticky_hmm(family, random, 3, dimensions) for _ in range(2))
    data = data.sample(5, 150)
    peer = me.to_hmmlearn(start).set_params(n_iter=3, covars_prior=0, covars_weight=0, tol=0)
    peer.fit(data.values, data.lengths)
    ours = me.fit_hmm(
        data, initial=start, method="baum-welch", max_iterations=3, pseudo_count=0, tolerance=0
    )
    assert_allclose(ours.training.log_likelihoods, peer.monitor_.history, rtol=1e-9)
    assert_allclose(
        ours.emission.covariances, me.from_hmmlearn(peer).emission.covariances, atol=1e-9
    )
    assert_allclose(ours.emission.means, peer.means_, atol=1e-9)
    assert (
        np.ravel(ours.decode(data)["states"].to_pylist()) == peer.predict(data.values, data.lengths)
    ).all()


@pytest.mark.parametrize("dimensions", [1, 3])
def test_poisson_and_mixture_scores_agree_with_hmmlearn(dimensions):
    random = np.random.default_rng(1)
    counts, mixed = (sticky_hmm(each, random, 3, dimensions) for each in FAMILIES[:1:-1])
    poisson, mixture = peers.PoissonHMM(3), peers.GMMHMM(3, 2, covariance_type="full")
    poisson.lambdas_, own = counts.emission.rates, mixed.emission
    mixture.weights_, mixture.means_, mixture.covars_ = own.weights, own.means, own.covariances
    for model, peer in ((counts, poisson), (mixed, mixture)):
        peer.startprob_, peer.transmat_, data = model.start, model.transitions, model.sample(1, 99)
        values = data.values.astype(int) if peer is poisson else data.values
        assert model.score(data)[0] == pytest.approx(peer.score(values), rel=1e-10)


@pytest.mark.parametrize("covariance", ["full", "diag", "spherical", "tied"])
def test_hmmlearns_fitted_models_convert(covariance):
    values = sticky_hmm("gaussian", np.random.default_rng(0)).sample(1, 200).values
    peer = peers.GaussianHMM(3, covariance, random_state=0).fit(values)
    assert me.from_hmmlearn(peer).score([values])[0] == pytest.approx(peer.score(values))


@pytest.mark.parametrize("method", ["baum-welch", "lbfgs"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_recovered_from_data_with_gaps_where_its_start_is_not(family, method):
    random = np.random.default_rng(2)
    truth = sticky_hmm(family, random)
    data = with_gaps(truth.sample(40, 200), random, 0.05)

    def recovers(model):
        close = np.allclose(model.transitions, truth.transitions, atol=0.03)
        close &= np.allclose(model.emission.expectations, truth.emission.expectations, 0.02, 0.2)
        return close and model.score(data).sum() > truth.score(data).sum()

    fitted = me.fit_hmm(data, 3, method=method, **options_for(family))
    assert recovers(fitted)
    assert fitted.training.converged
    assert not recovers(me.fit_hmm(data, 3, max_iterations=0, **options_for(family)))
    assert all(np.diff(run.objectives).min() > -1e-7 for run in fitted.training.restarts)


@pytest.mark.parametrize("method", ["baum-welch", "lbfgs"])
def test_values_near_a_billion_keep_their_spread(method):
    emission = me.Gaussian([0, 1e9, 1e9 + 8], [1, 1, 4])
    data = me.HMM([1 / 3] * 3, 0.7 * np.eye(3) + 0.1, emission).sample(10, 500)
    far = replace(data, values=np.where(data.values < 1e8, np.nan, data.values))
    assert_allclose(
        me.fit_hmm(far, 2, "gaussian", method=method).emission.variances, [[1], [4]], rtol=0.15
    )
    start = me.HMM([1 / 3] * 3, [[1 / 3] * 3] * 3, me.Gaussian([1, 1e9 - 1, 1e9 + 7], [2, 2, 2]))
    fitted = me.fit_hmm(data, initial=start, method=method)
    assert_allclose(fitted.emission.variances, emission.variances, rtol=0.15)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", ["baum-welch", "lbfgs"])
@pytest.mark.parametrize(
    "lists", [[[5.0] * 9], [[0.0] * 4, []], [[3.0]], [[[1.0, 2], [2, 4], [3, 6]]]]
)
def test_constant_and_degenerate_values_give_a_finite_fit(family, method, lists):
    model = me.fit_hmm(lists, 3, method=method, **options_for(family))
    assert np.isfinite(model.score(lists)).all()


def test_a_fit_follows_the_scale_of_the_data():
    data = sticky_hmm("gaussian", np.random.default_rng(3)).sample(5, 200)
    plain, tiny = (
        me.fit_hmm(replace(data, values=data.values * by), 3, "gaussian") for by in (1, 1e-9)
    )
    assert_allclose(tiny.emission.covariances * 1e18, plain.emission.covariances, atol=1e-2)


@pytest.mark.parametrize("family", FAMILIES)
def test_order_weights_and_saving_change_nothing(family, tmp_path):
    random = np.random.default_rng(4)
    data = sticky_hmm(family, random).sample(30, 700)
    twice = data.take(random.permutation([*range(30), 0, 1]))
    weighted = replace(data, weights=np.array([2.0, 2] + [1] * 28))
    first, second = (
        me.fit_hmm(each, 3, max_iterations=4, threads=threads, **options_for(family))
        for each, threads in ((twice, 2), (weighted, 1))
    )
    assert_allclose(first.score(data), second.score(data), rtol=1e-9)
    first.save(tmp_path / "m")
    assert me.load(tmp_path / "m").fingerprint == first.fingerprint


@dataclass(frozen=True)
class Waits(me.Family):
    name = "waits"
    means: np.ndarray

    def distribution(self):
        return stats.expon(scale=self.means)

    @staticmethod
    def features(values):
        return [values]

    @classmethod
    def from_means(cls, means):
        return cls(means)


def test_a_users_family_fits_saves_and_forecasts(tmp_path):
    truth = me.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], Waits([1, 20]))
    data = with_gaps(truth.sample(20, 500), np.random.default_rng(0))
    me.fit_hmm(data, 2, "waits").save(tmp_path / "m")
    model = me.load(tmp_path / "m")
    assert_allclose(model.emission.means, [[1], [20]], rtol=0.08)
    single = me.HMM([1], [[1]], Waits([2])).predict([[1.0]], level=0.5).to_pylist()[0]
    assert single["upper"] == pytest.approx(2 * np.log(4))
    with pytest.raises(me.InputError, match="no gradient"):
        me.fit_hmm(data, 2, "waits", method="lbfgs")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: me.fit_hmm([[1.5, 2.0]], 2), "--emission gaussian"),
        (lambda: me.fit_chain([[1.5, 2.0]]), "--emission gaussian"),
        (lambda: me.fit_hmm([[1.5, 2.0]], 2, "poisson"), "counts, not 1.5"),
        (lambda: me.fit_hmm([["a"]], 2, "gaussian"), "must hold numbers"),
        (lambda: me.fit_hmm([[np.inf]], 2, "gaussian"), "holds inf"),
        (lambda: me.fit_hmm([[[1.0], [1.0, 2.0]]], 2, "gaussian"), "1 numbers and of 2"),
        (lambda: me.Gaussian([[0, 0]], [[[1, 2], [2, 1]]]), "positive definite"),
        (lambda: me.Poisson([0, 1]), "above 0"),
        (lambda: me.HMM([1], [[1]], me.Poisson([[1, 1]])).score([[1]]), "expected 2 numbers"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(me.InputError, match=message):
        call()


def test_a_value_that_isnt_a_count_is_impossible_and_a_huge_count_is_not():
    scores = me.HMM([1], [[1]], me.Poisson([5000])).score([[2.5], [-1.0], [5001.0], [None], [3.0]])
    assert_allclose(
        scores,
        [-np.inf, -np.inf, *stats.poisson(5000).logpmf([5001]), 0, stats.poisson(5000).logpmf(3)],
    )
