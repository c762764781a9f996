from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markov_engine as me
from markov_engine.classify import mmi
from tests.samples import sticky_hmm, with_gaps


def finite_differences(function, point, step=1e-5):
    return [
        (function(point + move) - function(point - move)) / (2 * step)
        for move in np.eye(len(point)) * step
    ]


@pytest.mark.parametrize(
    "family", ["categorical", "gaussian", "diagonal", "gaussian-mixture", "poisson"]
)
@pytest.mark.parametrize("pseudo_count", [0, 0.5])
def test_the_likelihoods_gradient_agrees_with_finite_differences(family, pseudo_count):
    random = np.random.default_rng(0)
    model, data = sticky_hmm(family, random), sticky_hmm(family, random).sample(4, 12)
    data = replace(with_gaps(data, random), weights=random.random(4))

    def objective(parameters):
        moved = model.with_parameters(parameters)
        return moved.score(data) @ data.weights + moved.log_prior(pseudo_count)

    gradient = model.slope(model.expected_counts(data), pseudo_count).gradient
    assert_allclose(gradient, finite_differences(objective, model.parameters()), atol=1e-5)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("categorical", {"order": 2}),
        ("categorical", {"order": 1, "smoothing": "add-one"}),
        ("categorical", {"states": 2}),
        ("categorical", {"density": "naive-bayes"}),
        ("gaussian", {"states": 1}),
        ("gaussian", {"density": "naive-bayes"}),
    ],
)
def test_mmis_gradient_agrees_with_finite_differences(family, options):
    random = np.random.default_rng(1)
    data = replace(sticky_hmm(family, random).sample(24, 4), weights=random.random(24) + 0.5)
    data = data.labelled(me.Sequences.from_lists([[0]] * 24, keys=np.arange(24) % 2).keys)
    model = me.fit_classifier(data, max_iterations=2, **options)
    point = np.concatenate(mmi.parameters(model))
    model = mmi.with_parameters(model, point := point + random.normal(size=len(point)) * 0.1)
    expected = finite_differences(
        lambda at: mmi.label_scores(mmi.with_parameters(model, at), data) @ data.weights, point
    )
    assert_allclose(mmi.slope(model, mmi.objective_sums(model, data)).gradient, expected, atol=1e-5)


def test_lbfgs_reaches_baum_welchs_optimum_in_fewer_passes_where_states_overlap():
    emission = me.Categorical([[0.5, 0.3, 0.2], [0.2, 0.35, 0.45]])
    data = me.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission).sample(50, 200)
    slow, quick = (
        me.fit_hmm(data, 2, method=method, tolerance=1e-9, max_iterations=2000, restarts=1)
        for method in ("baum-welch", "lbfgs")
    )
    assert quick.score(data).sum() == pytest.approx(slow.score(data).sum(), abs=0.01)
    assert quick.training.iterations < slow.training.iterations / 2
