import numba
import numpy as np
import pytest

from markov_engine.hmm.evidence import Likelihoods
from markov_engine.hmm.scaling import log_of_positive


@pytest.mark.parametrize("states", [1, 2, 3, 4, 7, 32])
@pytest.mark.parametrize("count", [1, 5, 128, 387])
def test_scaled_likelihoods_are_numpys_exponentials(states, count):
    random = np.random.default_rng(count)
    logs = random.normal(size=(count, states)) * random.choice([1e-9, 1, 400], (count, 1))
    logs[:, 1:][random.random((count, states - 1)) < 0.1] = -np.inf
    table = Likelihoods(logs=logs)
    np.testing.assert_array_equal(table.shifts, logs.max(axis=1))
    expected = np.exp(logs - table.shifts[:, None])
    np.testing.assert_allclose(table.scaled, expected, rtol=5e-16, atol=1e-307)


def test_logs_are_numpys():
    values = np.exp(np.outer([1e-9, 1, 700], np.linspace(-1, 1, 2001))).ravel()
    log = numba.njit(lambda value: log_of_positive(value))
    np.testing.assert_allclose(list(map(log, values)), np.log(values), rtol=5e-16)
