from fractions import Fraction
from math import gcd

import numpy as np
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose
from scipy import sparse

import markov_engine as me
from markov_engine.analysis import elimination, large, mixing


def line(size, up, down):
    """A birth-death chain."""
    matrix = sparse.diags_array([np.full(size - 1, down), np.full(size - 1, up)], offsets=[-1, 1])
    return sparse.csr_array(matrix + sparse.diags_array(np.maximum(1 - matrix.sum(axis=1), 0)))


def random_matrix(random, size, density):
    matrix = random.random((size, size)) * (random.random((size, size)) < density)
    matrix[np.arange(size), random.integers(size, size=size)] += 0.3
    return matrix / matrix.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("matrix", "stationary", "periods"),
    [
        ([[0.9, 0.1], [0.1, 0.9]], [[0.5, 0.5]], [1]),
        ([[0.9, 0.1], [0.9, 0.1]], [[0.9, 0.1]], [1]),
        ([[1, 0], [0, 1]], [[1, 0], [0, 1]], [1, 1]),
        ([[0, 1, 0], [1, 0, 0], [0, 0, 1]], [[0.5, 0.5, 0], [0, 0, 1]], [2, 1]),
        ([[1 - 1e-12, 1e-12], [2e-12, 1 - 2e-12]], [[2 / 3, 1 / 3]], [1]),
        ([[1 - 1e-14, 1e-14], [0, 1]], [[0, 1]], [1, 1]),
        ([[1]], [[1]], [1]),
    ],
)
def test_known_chains(matrix, stationary, periods):
    analysis = me.analyze(matrix)
    assert_allclose(analysis.stationary, stationary, rtol=1e-14)
    assert [each.period for each in analysis.classes] == periods
    assert analysis.unique == (len(stationary) == 1)


def test_two_sticky_states_mix_as_their_second_eigenvalue_says():
    analysis = me.analyze([[0.9, 0.1], [0.1, 0.9]])
    assert_allclose(analysis.eigenvalues(), [1, 0.8])
    assert analysis.spectral_gap == pytest.approx(0.2)
    assert analysis.mixing_time(0.01) == np.ceil(np.log(0.02) / np.log(0.8))
    assert analysis.entropy_rate == pytest.approx(-0.9 * np.log(0.9) - 0.1 * np.log(0.1))
    assert_allclose(analysis.after(10**18, 0), [0.5, 0.5])


def test_a_tiny_leak_is_taken_for_certain_in_the_end():
    analysis = me.analyze([[1 - 1e-14, 1e-14], [0, 1]])
    assert (analysis.transient, analysis.absorbing) == ((0,), (1,))
    assert_allclose(analysis.absorption.probabilities, [[1], [1]], rtol=1e-15)
    assert_allclose(analysis.absorption.steps, [1e14, 0], rtol=1e-15)


def test_a_cycle_has_its_length_as_period_and_never_mixes():
    analysis = me.analyze(np.roll(np.eye(4), 1, axis=1))
    assert_allclose(analysis.passage_matrix()[0], [0, 1, 2, 3])
    assert_allclose(analysis.return_times, 4)
    assert (analysis.classes[0].period, analysis.mixing_time(), analysis.reversible) == (
        4,
        np.inf,
        False,
    )


@pytest.mark.parametrize("size", [11, 400])
def test_gamblers_ruin_matches_its_closed_forms(size):
    matrix, stakes, top = line(size, 0.4, 0.6).toarray(), np.arange(size), size - 1
    matrix[[0, -1]] = np.eye(size)[[0, -1]]
    wins = np.array(
        [float((Fraction(3, 2) ** at - 1) / (Fraction(3, 2) ** top - 1)) for at in range(size)]
    )
    found = me.analyze(matrix).absorption
    assert_allclose(found.probabilities[:, 1], wins, rtol=1e-12)
    assert_allclose(found.steps, (stakes - top * wins) / 0.2, rtol=1e-12)


@pytest.mark.parametrize(
    ("size", "up", "down"),
    [(50, 0.2, 0.5), (20_000, 0.1, 0.6), (20_000, 0.6, 0.1), (20_000, 0.5, 0.5)],
)
def test_birth_death_chains_match_their_closed_forms(size, up, down):
    logs = np.arange(size) * np.log(up / down)
    expected, analysis = np.exp(logs - logs.max()), me.analyze(line(size, up, down))
    assert_allclose(analysis.stationary[0], expected / expected.sum(), rtol=1e-9, atol=1e-240)
    assert analysis.reversible


def test_passage_to_one_of_many_states_is_a_sparse_solve():
    states = np.arange(100_000.0)
    expected = states * (2 * len(states) - states - 1)
    assert_allclose(me.analyze(line(len(states), 0.5, 0.5)).passage_times(0), expected, rtol=1e-10)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_steep_banded_chain_doesnt_overflow(reverse):
    gaps = np.subtract.outer(np.arange(600), np.arange(600)) * (-1 if reverse else 1)
    matrix = np.where(np.abs(gaps) <= 8, np.minimum(10.0 ** np.clip(gaps, -9, 9), 1) / 17, 0)
    matrix += np.diag(1 - matrix.sum(axis=1))
    found = me.analyze(matrix).stationary[0][:: -1 if reverse else 1]
    assert_allclose(found[:200], 0.9 * 10.0 ** -np.arange(200), rtol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_match_the_definitions(seed):
    random = np.random.default_rng(seed)
    matrix = random_matrix(
        random, size := int(random.integers(2, 9)), random.choice([0, 0.1, 0.3, 1])
    )
    analysis, powers = me.analyze(matrix), [matrix_power(matrix > 0, n) for n in range(1, 70)]
    reach = np.any(powers, axis=0) | np.eye(size, dtype=bool)
    assert [each.states for each in analysis.classes] == sorted(
        {tuple(np.flatnonzero(row)) for row in reach & reach.T}
    )
    for each in analysis.classes:
        first = each.states[0]
        assert analysis.accessible(first) == tuple(np.flatnonzero(reach[first]))
        assert each.closed == (reach[first].sum() == len(each))
        assert (each.period or 0) == gcd(
            *(n for n, power in enumerate(powers, 1) if power[first, first])
        )
    limits = matrix_power((matrix + np.eye(size)) / 2, 2**22)
    assert_allclose([analysis.limit(at) for at in range(size)], limits, atol=1e-8)
    assert_allclose(
        analysis.stationary, limits[[each.states[0] for each in analysis.closed_classes]], atol=1e-8
    )
    into = [limits[:, each.states].sum(axis=1) for each in analysis.closed_classes]
    assert_allclose(analysis.absorption.probabilities.T, into, atol=1e-8)
    assert_allclose(analysis.n_step(5), matrix_power(matrix, 5))
    assert_allclose(analysis.after(5, 1), matrix_power(matrix, 5)[1])
    if np.isfinite(steps := analysis.mixing_time(0.1)):
        before, then = (
            np.abs(matrix_power(matrix, n) - limits).sum(axis=1).max() / 2
            for n in (steps - 1, steps)
        )
        assert then <= 0.1 < before

    def arrivals(removed=()):
        """Return (steps, states) the chance of first being at state 0 after that many steps."""
        onward, found = matrix.copy(), [np.eye(size)[0]]
        onward[[0, *removed]] = 0
        while found[-1].max() > 1e-15:
            found.append(onward @ found[-1])
        return np.array(found)

    chances, times = (found := arrivals()).sum(axis=0), np.arange(len(found)) @ found
    assert_allclose(analysis.hitting(0).by_state["probability"], chances, atol=1e-9)
    assert analysis.hitting(0).steps == pytest.approx(times.sum() / chances.sum())
    assert_allclose(analysis.passage_times(0), np.where(chances > 1 - 1e-9, times, np.inf))
    for row in analysis.removal_effects(0).to_pylist():
        assert row["effect"] == pytest.approx(
            1 - arrivals([row["symbol"]]).sum() / chances.sum(), abs=1e-9
        )
    passing = np.isin(np.arange(size), analysis.transient)
    visits = (
        np.linalg.inv(np.eye(passing.sum()) - matrix[np.ix_(passing, passing)]).sum(axis=0) / size
    )
    assert_allclose(analysis.visits()["visits"].to_numpy()[passing], visits)


@pytest.mark.parametrize("iterations", [400, 1], ids=["iterating", "factorising"])
def test_large_cores_give_the_dense_answers(monkeypatch, iterations):
    matrix = random_matrix(np.random.default_rng(0), 300, 0.03)

    def results():
        analysis = me.analyze(matrix)
        passage = (
            analysis.passage_times(0),
            np.abs(analysis.eigenvalues(2)),
            analysis.mixing_time(1e-3, 1),
        )
        return analysis.stationary, *passage, analysis.removal_effects(0, symbols=[5, 6])["effect"]

    expected = results()
    for module in (elimination, me.analysis.passage):
        monkeypatch.setattr(module, "MAX_DENSE_CORE", 10)
    monkeypatch.setattr(mixing, "MAX_DENSE_STATES", 10)
    monkeypatch.setattr(large, "_MOST_ITERATIONS", iterations)
    for found, wanted in zip(results(), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-7, atol=1e-12)


def test_barely_joined_halves_are_exact_if_small_and_an_error_if_large(monkeypatch):
    matrix = np.kron(np.eye(2), np.full((70, 70), 1 / 70))
    matrix[0, -1], matrix[-1, 0] = 1e-14, 3e-14
    assert me.analyze(matrix).stationary[0, :70].sum() == pytest.approx(0.75, rel=1e-12)
    monkeypatch.setattr(elimination, "MAX_DENSE_CORE", 10)
    with pytest.raises(me.SolverError, match="didn't converge"):
        me.analyze(matrix).limit()
    with pytest.raises(me.SolverError, match="didn't converge"):
        me.analyze(matrix).passage_times(139)
