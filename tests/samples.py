"""Seeded models and data for tests."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import markov_engine as me


def random_hmm(random, states, symbols, zeros=False):
    def rows(count, width):
        values = random.dirichlet(np.ones(width), count)
        if zeros:
            values *= (random.random(values.shape) < 0.6) | (
                values == values.max(axis=1, keepdims=True)
            )
        return values / values.sum(axis=1, keepdims=True)

    return me.HMM(rows(1, states)[0], rows(states, states), me.Categorical(rows(states, symbols)))


def random_lists(random, count, symbols, longest, shortest=0, nulls=0.0):
    odds = random.dirichlet(np.full(symbols, 2.0))
    return [
        [
            None if random.random() < nulls else int(each)
            for each in random.choice(symbols, length, p=odds)
        ]
        for length in random.integers(shortest, longest + 1, count)
    ]


def sample(model, random, count, length):
    def draw(rows):
        return (random.random((count, 1)) > rows.cumsum(axis=-1)[..., :-1]).sum(axis=1)

    states = [draw(model.start)]
    for _ in range(length - 1):
        states.append(draw(model.transitions[states[-1]]))
    return np.array([draw(model.emission.probabilities[each]) for each in states]).T.tolist()


def event_table(random, users=30, events=600):
    """Return shuffled event rows with distinct times, in sessions some hours apart."""
    seconds = random.permutation(events) * 3 + random.integers(3, size=events) * 86400
    return pa.table(
        {
            "user": [f"u{each}" for each in random.integers(users, size=events)],
            "ts": pa.array(seconds + 1_700_000_000, pa.timestamp("s")).cast(pa.timestamp("us")),
            "page": random.choice(["a", "b", "c", "d", "e"], events, p=[0.4, 0.3, 0.15, 0.1, 0.05]),
        }
    )


def sessions_of(table, gap_seconds):
    """Return (key, pages) for each session of an `event_table`, worked out row by row."""
    sessions, last = [], None
    for row in sorted(table.to_pylist(), key=lambda row: (row["user"], row["ts"])):
        if (
            not last
            or last["user"] != row["user"]
            or (row["ts"] - last["ts"]).total_seconds() > gap_seconds
        ):
            sessions.append((row["user"], []))
        sessions[-1][1].append(row["page"])
        last = row
    return sessions


def write_shards(table, folder, random, files):
    """Write a table's rows shuffled, over Hive partitions and row groups of random sizes."""
    order = random.permutation(len(table))
    for at, rows in enumerate(
        np.split(order, np.sort(random.integers(len(table), size=files - 1)))
    ):
        (folder / f"shard={at % 3}").mkdir(parents=True, exist_ok=True)
        path = folder / f"shard={at % 3}" / f"part-{at}.parquet"
        pq.write_table(table.take(rows), path, row_group_size=int(random.integers(20, 200)))
    return folder


def assert_same_hmm(actual, expected, tolerance=1e-9):
    assert actual.symbols == expected.symbols
    np.testing.assert_allclose(actual.start, expected.start, atol=tolerance)
    np.testing.assert_allclose(actual.transitions, expected.transitions, atol=tolerance)
    np.testing.assert_allclose(
        actual.emission.probabilities, expected.emission.probabilities, atol=tolerance
    )


def assert_same_counts(actual, expected):
    assert actual.symbols == expected.symbols
    np.testing.assert_array_equal(actual.counts.windows, expected.counts.windows)
    np.testing.assert_allclose(actual.counts.counts, expected.counts.counts, rtol=1e-12)


def random_covariances(random, *shape):
    factors = random.normal(size=(*shape, shape[-1])) * 0.4
    return factors @ factors.swapaxes(-1, -2) + 0.3 * np.eye(shape[-1])


def random_emission(family, random, states=3, dimensions=2):
    centres = 4.0 * np.arange(states)[:, None] + random.normal(size=(states, dimensions)) * 0.3
    if family == "categorical":
        return me.Categorical(random.dirichlet(np.ones(4), states))
    if family == "poisson":
        return me.Poisson((centres + 2) ** 2 / 3)
    if family == "diagonal":
        return me.Gaussian(centres, random.uniform(0.5, 1.5, centres.shape))
    if family == "gaussian":
        return me.Gaussian(centres, random_covariances(random, states, dimensions))
    means = 4 * centres[:, None] + np.array([-2.0, 2.0])[:, None]
    weights = random.dirichlet([20, 20], states)
    return me.GaussianMixture(weights, means, random_covariances(random, states, 2, dimensions))


def sticky_hmm(family, random, states=3, dimensions=2):
    transitions = 0.7 * np.eye(states) + 0.3 * random.dirichlet(np.full(states, 3.0), states)
    emission = random_emission(family, random, states, dimensions)
    return me.HMM(np.full(states, 1 / states), transitions, emission)


def with_gaps(data, random, share=0.2):
    null = np.nan if data.dimensions else np.int32(len(data.symbols))
    return replace(
        data, values=np.where(random.random(data.values.shape) < share, null, data.values)
    )
