"""From data to a fitted model, beside the tools that people would use instead."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from nltk.lm import Vocabulary, WittenBellInterpolated

import markov_engine as me
from benchmarks.measuring import (
    MARKOV,
    best_time,
    lengths_of,
    on_one_core,
    print_header,
    print_row,
    random_sequences,
    shell_seconds,
    write_lists,
)

_DUCKDB = """import duckdb
counts = "select a, b, count(*) from ({}) where b is not null group by a, b"
duckdb.sql("copy (" + counts + ") to 'peer.parquet'")"""
_POLARS = """import polars as pl
pairs = pl.scan_parquet("in/*.parquet").{}
counts = pairs.drop_nulls().group_by("a", "b").len()
counts.collect(engine="streaming").write_parquet("peer.parquet")"""
_COUNTERS = {
    "lists": (
        _DUCKDB.format(
            "select unnest(events[:-2]) as a, unnest(events[2:]) as b from 'in/*.parquet'"
        ),
        _POLARS.format(
            "select(a=(e := pl.col('events')).list.slice(0, e.list.len() - 1), "
            "b=e.list.slice(1)).explode('a', 'b')"
        ),
    ),
    "rows": (
        _DUCKDB.format(
            "select page as a, lead(page) over (partition by user order by ts) as b from "
            "'in/*.parquet'"
        ),
        _POLARS.format(
            "with_columns(pl.col('user', 'page').cast(pl.Categorical))"
            ".with_columns(pl.col('user').to_physical()).sort('user', 'ts')"
            ".select(a='page', b=pl.when((u := pl.col('user')) == "
            "u.shift(-1)).then(pl.col('page').shift(-1)))"
        ),
    ),
}
_HMMLEARN = """import sys, numpy as np, pyarrow.parquet as pq
from hmmlearn.hmm import CategoricalHMM
lists = pq.read_table("lists.parquet")["events"].combine_chunks()
codes = lists.flatten().dictionary_encode().indices.to_numpy().astype(np.int64)[:, None]
stop = dict(n_iter=int(sys.argv[2]), tol=1e-6 * len(codes))
model = CategoricalHMM(int(sys.argv[1]), random_state=0, implementation="scaling", **stop)
model.fit(codes, np.diff(lists.offsets))
print(model.monitor_.history[-1], model.monitor_.iter)"""


def write_in_lists(folder: Path, events: int) -> None:
    random = np.random.default_rng(0)
    for at in range(events // 10**7):
        data = random_sequences(lengths_of("ragged", 10**7, random), 50, random)
        write_lists(data, folder / f"{at}.parquet")


def write_in_rows(folder: Path, events: int) -> None:
    """Times are distinct, so that every tool finds the same order."""
    random = np.random.default_rng(0)
    lengths = lengths_of("ragged", events, random)
    users = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    pages = pa.array([f"page-{each}" for each in range(50)])
    for at, rows in enumerate(np.array_split(random.permutation(len(users)), 8)):
        columns = {"user": pa.array(users[rows]).cast(pa.string()), "ts": rows}
        columns["page"] = pages.take(random.integers(50, size=len(rows)))
        pq.write_table(pa.table(columns), folder / f"{at}.parquet")


def counting() -> None:
    """Each side is a whole process, its start-up included, and their 2-gram counts are compared."""
    print_header(
        "2-grams from Parquet, all cores", "Input", "`markov fit chain`", "DuckDB", "Polars"
    )
    for layout, label, write, events, flags in (
        ("lists", "events in lists", write_in_lists, 20, ""),
        ("lists", "events in lists", write_in_lists, 400, ""),
        ("rows", "shuffled rows", write_in_rows, 8, "--key user --time ts"),
        ("rows", "shuffled rows", write_in_rows, 80, "--key user --time ts"),
    ):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in").mkdir()
            write(Path(folder, "in"), events * 10**6)
            ours = shell_seconds(folder, [MARKOV, *f"fit chain in {flags} -o m".split()])
            grams = me.load(f"{folder}/m").counts.grams(2).to_pylist()
            cells = [f"{events} million {label}", f"{ours:.1f} s"]
            for script in _COUNTERS[layout]:
                theirs = shell_seconds(folder, [sys.executable, "-c", script])
                rows = pq.read_table(f"{folder}/peer.parquet").to_pylist()
                assert sorted((*row["gram"], row["count"]) for row in grams) == sorted(
                    tuple(row.values()) for row in rows
                )
                cells.append(f"{theirs:.1f} s, {theirs / ours:.1f}x")
            print_row(cells)


def hmm() -> None:
    """hmmlearn gets one start and our stopping rule; we keep our defaults, with four starts."""
    print_header(
        "From 10 million events in Parquet to an HMM, as whole commands",
        "States",
        "`markov fit hmm`",
        "pyarrow and hmmlearn",
        "Its passes",
        "Our log-likelihood, less its",
    )
    for states in (5, 12):
        random = np.random.default_rng(states)
        moves = (np.eye(states) + random.dirichlet(np.ones(states), states)) / 2
        emission = me.Categorical(random.dirichlet(np.full(60, 0.1), states))
        with tempfile.TemporaryDirectory() as folder:
            write_lists(
                me.HMM(moves[0], moves, emission).sample(10**5, 100), Path(folder, "lists.parquet")
            )
            ours = shell_seconds(
                folder, [MARKOV, *f"fit hmm lists.parquet --states {states} -o m".split()]
            )
            began = time.perf_counter()
            said = subprocess.check_output(
                [sys.executable, "-c", _HMMLEARN, str(states), "40"], cwd=folder
            )
            theirs, (reached, passes) = time.perf_counter() - began, map(float, said.split())
            lead = me.load(f"{folder}/m").training.log_likelihoods[-1] - reached
            print_row(
                [
                    states,
                    f"{ours:.1f} s",
                    f"{theirs:.0f} s, {theirs / ours:.0f}x",
                    f"{passes:.0f}",
                    f"{lead:+,.0f}",
                ]
            )


def _fit_ours(train: list, order: int) -> me.MarkovChain:
    (model := me.fit_chain(train, order, threads=1)).score([[]])  # builds its tables
    return model


def _fit_nltk(train: list, order: int) -> WittenBellInterpolated:
    known = Vocabulary([word for each in train for word in ("^", *each)])
    peer = WittenBellInterpolated(order + 1, vocabulary=known)
    peer.fit(
        [
            each[at - back : at + 1]
            for at in range(1, len(each))
            for back in range(min(at, order) + 1)
        ]
        for each in (("^", *words) for words in train)
    )
    return peer


def _score_nltk(peer: WittenBellInterpolated, test: list, order: int) -> list[float]:
    return [
        sum(
            np.log(peer.score(each[at], each[max(at - order, 0) : at]))
            for at in range(1, len(each))
        )
        for each in (("^", *words) for words in test)
    ]


def high_orders() -> None:
    """Witten-Bell on both sides, from Python lists. Each sequence is scored, with its START."""
    on_one_core()
    print_header(
        "Chains beside NLTK: 300,000 events fitted, 30,000 scored",
        "Symbols",
        "Order",
        "Fit",
        "Score",
    )
    for symbols in (30, 5000):
        random = np.random.default_rng(symbols)
        source = me.MarkovChain.from_matrix(
            random.dirichlet(np.full(symbols, 3 / symbols), symbols),
            symbols=[f"w{at}" for at in range(symbols)],
        )
        train = source.sample(3000, 100).to_lists()
        test = [each[::-1] if at % 2 else each for at, each in enumerate(train[:300])]
        for order in (3, 4, 5):
            _fit_ours(train, order)
            fits = [best_time(partial(fit, train, order)) for fit in (_fit_ours, _fit_nltk)]
            scores = (
                best_time(partial(fits[0].result.score, test, 1)),
                best_time(partial(_score_nltk, fits[1].result, test, order)),
            )
            np.testing.assert_allclose(scores[0].result, scores[1].result, rtol=1e-9)
            print_row(
                [
                    f"{symbols:,}",
                    order,
                    *(
                        f"{own.seconds * 1e3:,.1f} ms, {peer.seconds / own.seconds:,.0f}x"
                        for own, peer in (fits, scores)
                    ),
                ]
            )
