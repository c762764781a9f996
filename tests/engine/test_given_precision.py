"""Results stay accurate with rounded parameters and with large counts."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markov_engine as me

ROUNDED_ROWS = [[0.499996, 0.499996]] * 2


def test_hmm_forecast_with_rounded_rows_does_not_decay():
    model = me.HMM([1, 0], ROUNDED_ROWS, me.Gaussian([10, 10], [1, 1]))

    (row,) = model.predict([[10.0]], steps=100_000).to_pylist()

    expected = [10, *stats.norm.interval(0.95, loc=10)]
    assert [row["mean"], row["lower"], row["upper"]] == pytest.approx(expected, rel=1e-9)


def test_mixture_forecast_with_rounded_weights_has_exact_mean():
    emission = me.GaussianMixture(ROUNDED_ROWS[:1], [[1e9 - 1, 1e9 + 1]], [[1, 1]])

    mean = me.HMM([0.999992], [[1]], emission).predict([[]])["mean"][0].as_py()

    assert mean == pytest.approx(1e9, abs=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        me.HMM(ROUNDED_ROWS[0], ROUNDED_ROWS, me.Categorical(ROUNDED_ROWS)),
        me.MarkovChain.from_matrix(ROUNDED_ROWS, ROUNDED_ROWS[0]),
    ],
    ids=["hmm", "chain"],
)
def test_rounded_rows_act_as_exact_rows_in_batch_stream_and_analysis(model):
    events = [0, 1] * 500
    scorer = me.StreamScorer(model, key="key", time="time", events="event", lateness=2000)
    scorer.push(pa.table({"key": [0] * 1000, "time": range(1000), "event": events}))
    streamed = scorer.close().sessions["log_likelihood"][0].as_py()
    forecast = model.predict([[0]], steps=100_000)["next_probabilities"][0].as_py()

    assert_allclose([model.score([events])[0], streamed], 1000 * math.log(0.5), rtol=1e-12)
    assert_allclose(forecast, [0.5, 0.5], rtol=1e-9)
    assert_allclose(me.analyze(model).after(1000), [0.5, 0.5], rtol=1e-12)
    assert model.transitions.tolist() == ROUNDED_ROWS


def compute_poisson_log_prob(count, rate):
    """Evaluate the definition in 50 digits, with log(count!) from Stirling's series."""
    with localcontext(prec=50):
        x, mean = Decimal(count), Decimal(rate)
        log_factorial = x * x.ln() - x + (Decimal(math.tau) * x).ln() / 2 + 1 / (12 * x)
        return float(x * mean.ln() - mean - log_factorial + 1 / (360 * x**3))


@pytest.mark.parametrize("rate", [5e3, 6e4, 7e4, 1e9, 1e15])
def test_poisson_score_at_large_rate_matches_high_precision(rate):
    counts = np.round([rate, rate + 3 * rate**0.5, rate - rate**0.5, 3 * rate, 200, 5000])

    scores = me.HMM([1], [[1]], me.Poisson([rate])).score(counts[:, None].tolist())

    expected = [compute_poisson_log_prob(count, rate) for count in counts]
    assert_allclose(scores, expected, rtol=1e-8)


def test_poisson_score_at_large_rate_sums_out_nulls_and_rejects_fractions():
    model = me.HMM([1], [[1]], me.Poisson([[1e15, 2]]))

    scores = model.score([np.array([event]) for event in ([np.nan, 3], [1e15, 0.5], [-1, 3])])

    assert_allclose(scores, [stats.poisson.logpmf(3, 2), -np.inf, -np.inf])
