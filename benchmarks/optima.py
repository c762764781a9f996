"""The optimum that a default fit reaches, against the best of eight hmmlearn initializations.

The "development" and "validation" sets were used to design the initialization. The "test" set has
other seeds, other public series and further generators, and was not.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
from hmmlearn import hmm
from scipy.signal import lfilter

import markov_engine as me
from benchmarks.measuring import PUBLIC_DATA, print_header, print_row

PEER_START_COUNT = 8
TOLERANCE_NATS = 0.1


@dataclass(frozen=True)
class Problem:
    name: str
    series: list[np.ndarray]  # each (T, D)
    states: int
    emission: str = "gaussian"
    covariance: str = "full"


def draw_path(rng: np.random.Generator, states: int, length: int, stay: float) -> np.ndarray:
    transitions = stay * np.eye(states) + (1 - stay) * rng.dirichlet(np.ones(states), states)
    path = [0]
    for _ in range(length - 1):
        path.append(rng.choice(states, p=transitions[path[-1]]))
    return np.array(path)


def generate_levels(rng, states, length, stay=0.9, spread=2.0, noise="standard_normal"):
    path = draw_path(rng, states, length, stay)
    errors = rng.standard_t(4, length) if noise == "t" else rng.standard_normal(length)
    return rng.normal(0, spread, states)[path] + rng.lognormal(-0.2, 0.4, states)[path] * errors


def generate_volatility(rng, states, length):
    return rng.normal(0, rng.lognormal(0, 0.8, states)[draw_path(rng, states, length, 0.95)])


def generate_cycle(rng, states, length):
    path = np.cumsum(rng.random(length) < 0.7) % states
    return rng.normal(rng.normal(0, 2, states)[path])


def generate_vectors(rng, states, length):
    dimensions, path = rng.integers(2, 6), draw_path(rng, states, length, 0.8)
    factors = np.eye(dimensions) + rng.normal(0, 0.4, (states, dimensions, dimensions))
    errors = np.einsum("tij,tj->ti", factors[path], rng.normal(size=(length, dimensions)))
    return rng.normal(0, 1.2, (states, dimensions))[path] + errors


def generate_counts(rng, states, length, overdispersion=0.0, dimensions=1):
    rates = rng.lognormal(2, 0.8, (states, dimensions))[draw_path(rng, states, length, 0.85)]
    return rng.poisson(rates * rng.lognormal(0, overdispersion, rates.shape))


def generate_bimodal(rng, states, length):
    means = rng.normal(0, 3, (states, 2))
    return rng.normal(means[draw_path(rng, states, length, 0.9), rng.integers(2, size=length)])


def generate_steps(rng, states, length):
    return rng.normal(rng.normal(0, 1.5, states)[np.sort(rng.integers(states, size=length))])


def generate_seasonal(rng, states, length):
    return rng.normal(np.sin(np.arange(length) / rng.uniform(2, 15)), 0.5)


type Generator = Callable[[np.random.Generator, int, int], np.ndarray]
DEVELOPMENT_GENERATORS: dict[str, tuple[Generator, str]] = {
    "sticky": (generate_levels, "gaussian"),
    "fast": (lambda *args: generate_levels(*args, stay=0), "gaussian"),
    "overlapping": (lambda *args: generate_levels(*args, spread=0.8), "gaussian"),
    "heavy tails": (lambda *args: generate_levels(*args, noise="t"), "gaussian"),
    "volatility": (generate_volatility, "gaussian"),
    "cycle": (generate_cycle, "gaussian"),
    "autoregressive": (lambda *args: lfilter([1], [1, -0.7], generate_levels(*args)), "gaussian"),
    "vectors": (generate_vectors, "gaussian"),
    "counts": (generate_counts, "poisson"),
    "overdispersed": (lambda *args: generate_counts(*args, overdispersion=0.3), "poisson"),
    "bimodal": (generate_bimodal, "gaussian-mixture"),
}
VALIDATION_GENERATORS: dict[str, tuple[Generator, str]] = DEVELOPMENT_GENERATORS | {
    "steps": (generate_steps, "gaussian"),
    "seasonal": (generate_seasonal, "gaussian"),
    "skewed": (lambda *args: np.exp(generate_levels(*args) / 3), "gaussian"),
    "rounded": (lambda *args: generate_levels(*args).round(1), "gaussian"),
    "count vectors": (lambda *args: generate_counts(*args, dimensions=3), "poisson"),
}
TEST_GENERATORS: dict[str, tuple[Generator, str]] = VALIDATION_GENERATORS | {
    "random walk": (lambda *args: generate_volatility(*args).cumsum(), "gaussian"),
    "sparse counts": (lambda *args: generate_counts(*args) // 8, "poisson"),
}


def generate_problems(generators: dict[str, Any], seed: int, repeats: int) -> Iterator[Problem]:
    """Yield problems with 2 to 6 states, fitted with the true number or one more or fewer."""
    for index, (name, (generate, emission)) in enumerate(generators.items()):
        for repeat in range(repeats):
            rng = np.random.default_rng([seed, index, repeat])
            true_states = int(rng.integers(2, 4 if emission == "gaussian-mixture" else 6))
            length = int(rng.choice([200, 400, 800, 2000]))
            values = np.reshape(generate(rng, true_states, length), (length, -1)).astype(float)
            states = max(true_states + int(rng.choice([-1, 0, 0, 1])), 2)
            series = np.split(values, rng.choice([1, 1, 1, 5]))
            covariance = "diagonal" if values.shape[1] > 1 and repeat % 2 else "full"
            covariance = "full" if emission == "poisson" else covariance
            yield Problem(f"{name} {repeat}", series, states, emission, covariance)


def read_columns(path: str, *names: str) -> np.ndarray:
    read = pq.read_table if path.endswith(".parquet") else pyarrow.csv.read_csv
    table = read(PUBLIC_DATA / path).select(names).drop_null()
    return np.column_stack([column.to_numpy() for column in table.columns]).astype(float)


def read_development_problems() -> Iterator[Problem]:
    temperatures = read_columns("series/nab/ambient_temperature_system_failure.parquet", "value")
    series = {
        "speed": read_columns("models/speed.csv", "rt"),
        "nile": read_columns("series/nile.csv", "volume"),
        "eruptions": read_columns("series/old_faithful.csv", "duration", "waiting"),
        "ambient temperature": temperatures[:2000],
    }
    earthquakes = read_columns("series/earthquakes.csv", "count")
    for states in (2, 3, 4):
        yield from (Problem(name, [values], states) for name, values in series.items())
        yield Problem("earthquakes", [earthquakes], states, "poisson")


def read_validation_problems() -> Iterator[Problem]:
    steps = read_columns("models/elk.csv", "step")
    vowels = pq.read_table(PUBLIC_DATA / "series/japanese_vowels_train.parquet")["frames"]
    utterances = [np.array(frames) for frames in vowels.to_pylist()]
    nab_path = "series/nab/{}_system_failure.parquet"
    series = {
        "gnp": [read_columns("models/hamilton_gnp.csv", "growth")],
        "elk steps": [np.log(steps[steps[:, 0] > 0])],
        "latency": [read_columns(nab_path.format("ec2_request_latency"), "value")],
        "machine temperature": [read_columns(nab_path.format("machine_temperature"), "value")],
    }
    rejections = read_columns("models/cav.csv", "cumrej")
    for states in (2, 3, 4, 5):
        yield from (Problem(name, values, states) for name, values in series.items())
        yield Problem("vowels", utterances[30 * states :][:30], states, covariance="diagonal")
        yield Problem("rejections", [rejections], states, "poisson")
    for name in ("gnp", "elk steps"):
        yield Problem(name, series[name], 2, "gaussian-mixture")


def read_test_problems() -> Iterator[Problem]:
    vowels = pq.read_table(PUBLIC_DATA / "series/japanese_vowels_test.parquet")["frames"]
    utterances = [np.array(frames)[:, :3] for frames in vowels.to_pylist()]
    nab_path = "series/nab/{}_system_failure.parquet"
    series = {
        "waiting": read_columns("series/old_faithful.csv", "waiting"),
        "elk angles": read_columns("models/elk.csv", "angle"),
        "late temperature": read_columns(nab_path.format("ambient_temperature"), "value")[2000:],
        "temperature changes": np.diff(
            read_columns(nab_path.format("machine_temperature"), "value")[:3000], axis=0
        ),
    }
    conversions = read_columns("models/channel_paths.csv", "total_conversions")[:1000]
    for states in (2, 3, 4, 5):
        yield from (Problem(name, [values], states) for name, values in series.items())
        yield Problem("vowels", utterances[30 * states :][:30], states)
        yield Problem("conversions", [conversions], states, "poisson")
    for name in ("waiting", "elk angles"):
        yield Problem(name, [series[name]], 2, "gaussian-mixture")


def list_problems(split: str) -> list[Problem]:
    if split == "development":
        return [*read_development_problems(), *generate_problems(DEVELOPMENT_GENERATORS, 1, 8)]
    if split == "validation":
        return [*read_validation_problems(), *generate_problems(VALIDATION_GENERATORS, 2, 8)]
    return [*read_test_problems(), *generate_problems(TEST_GENERATORS, 3, 8)]


def is_degenerate(model: me.HMM, problem: Problem) -> bool:
    """Tell whether a Gaussian has collapsed: onto at most D + 1 events, or onto tied values.

    The likelihood of such a model is unbounded, and only a library's variance floor sets it.
    """
    if problem.emission == "poisson":
        return False
    values = np.concatenate(problem.series)
    statistics = model.expected_counts(problem.series).emission
    sizes = np.maximum(statistics[:, 0, 0], 1e-300)[:, None]
    variances = (
        np.einsum("kii->ki", statistics)[:, 1:] / sizes - (statistics[:, 0, 1:] / sizes) ** 2
    )
    gaps = [np.quantile(np.diff(np.unique(column)), 0.25) for column in values.T]
    has_collapsed = (sizes < values.shape[1] + 1.5) | (variances < np.square(gaps) / 12)
    return bool((has_collapsed & (sizes > 0.5)).any())


def fit_peer(problem: Problem, seed: int) -> me.HMM:
    options = {"n_components": problem.states, "n_iter": 300, "tol": 1e-4, "random_state": seed}
    covariance_type = {"full": "full", "diagonal": "diag"}[problem.covariance]
    values, lengths = np.concatenate(problem.series), [len(each) for each in problem.series]
    if problem.emission == "poisson":
        peer = hmm.PoissonHMM(**options).fit(values.astype(int), lengths)
        return me.HMM(peer.startprob_, peer.transmat_, me.Poisson(np.maximum(peer.lambdas_, 1e-10)))
    if problem.emission == "gaussian":
        peer = hmm.GaussianHMM(covariance_type=covariance_type, **options)
        return me.from_hmmlearn(peer.fit(values, lengths))
    peer = hmm.GMMHMM(n_mix=2, covariance_type=covariance_type, **options).fit(values, lengths)
    emission = me.GaussianMixture(peer.weights_, peer.means_, peer.covars_)
    return me.HMM(peer.startprob_, peer.transmat_, emission)


def score_peer(problem: Problem) -> tuple[float, float]:
    """Return hmmlearn's best log-likelihood: of its regular optima, and of all its optima."""
    best_regular = best = -np.inf
    for seed in range(PEER_START_COUNT):
        try:
            with warnings.catch_warnings(action="ignore"):
                model = fit_peer(problem, seed)
        except ValueError:  # The fit ended in NaN, or in a singular covariance.
            continue
        log_likelihood = model.score(problem.series).sum()
        best = max(best, log_likelihood)
        if not is_degenerate(model, problem):
            best_regular = max(best_regular, log_likelihood)
    return best_regular, best


def fit_default(problem: Problem) -> me.HMM:
    options = {"covariance": problem.covariance}
    return me.fit_hmm(problem.series, problem.states, problem.emission, threads=1, **options)


def compare_optima(split: str = "test") -> None:
    names = "Series", "Emission", "States", "Log-likelihood", "hmmlearn, regular", "hmmlearn, any"
    print_header(f"Optima below hmmlearn's: {split} set", *names)
    outcomes, seconds = [], 0.0
    for problem in list_problems(split):
        start_time = time.process_time()
        model = fit_default(problem)
        seconds += time.process_time() - start_time
        scores = model.score(problem.series).sum(), *score_peer(problem)
        matches = [scores[0] >= score - TOLERANCE_NATS for score in scores[1:]]
        outcomes.append([*matches, is_degenerate(model, problem)])
        if not all(matches):
            cells = (f"{score:.2f}" for score in scores)
            print_row([problem.name, problem.emission, problem.states, *cells])
    regular_count, any_count, degenerate_count = np.sum(outcomes, axis=0)
    print(
        f"\nOf {len(outcomes)} fits, in {seconds:.0f} s of CPU, {regular_count} match the best "
        f"regular optimum, {any_count} match the best of any kind, and {degenerate_count} are "
        "degenerate."
    )
