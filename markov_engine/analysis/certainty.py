"""How sure a fitted chain's estimates are. A weight counts as that many sequences."""

import numbers
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from markov_engine.analysis.graph import Graph
from markov_engine.arrays import Codes, Vector, totals
from markov_engine.chain.counts import GramCounts
from markov_engine.chain.windows import END, UNKNOWN
from markov_engine.errors import InputError
from markov_engine.hashing import tally

NEEDS_COUNTS = "that needs counts, which only a fitted chain has"


def transition_counts(graph: Graph) -> pa.Table:
    """Return state, next, count and total, the count of all that left the state."""
    if graph.counts is None:
        raise InputError(NEEDS_COUNTS)
    moves, left = graph.counts.tocoo(), graph.counts.sum(axis=1)
    symbols = graph.symbols
    if graph.has_end:
        symbols = pa.concat_arrays([symbols.cast(pa.string()), pa.array([graph.end_name])])
    following = symbols.take(graph.last_symbols[moves.col])
    columns = {"next": following, "count": moves.data, "total": left[moves.row]}
    return pa.table({"state": graph.names.take(moves.row), **columns})


def intervals(graph: Graph, level: float) -> pa.Table:
    """Wilson's score interval."""
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    table, z = transition_counts(graph), special.ndtri((1 + float(level)) / 2)
    count, total = (table[name].to_numpy() for name in ("count", "total"))
    centre = (count + z**2 / 2) / (total + z**2)
    half = z * np.sqrt(np.maximum(count * (1 - count / total), 0) + z**2 / 4) / (total + z**2)
    bounds = {"lower": np.maximum(centre - half, 0), "upper": np.minimum(centre + half, 1)}
    return pa.table(
        {
            **dict(zip(table.column_names, table.columns, strict=True)),
            "probability": count / total,
            **bounds,
        }
    )


@dataclass(frozen=True)
class OrderTest:
    """Whether one more event of context tells anything of the next. A small p says that it does."""

    order: int
    statistic: float  # Pearson's, summed over the contexts of `order` events
    expected: float  # its mean if `order` is enough
    p_value: float


def _groups(columns: Codes, counts: Vector) -> tuple[Codes, Vector]:
    """Return each row's group, and each group's total."""
    padded = np.column_stack([columns, np.zeros(len(columns), np.int32)])
    _, sums, sets = tally(padded.ravel(), np.arange(0, padded.size + 1, padded.shape[1]), counts)
    return sets, sums


def order_test(grams: GramCounts, order: int) -> OrderTest:
    """Each context has a table of the event before it by the event after it.

    Most such tables are too sparse for the usual degrees of freedom. So the statistic is compared
    with a gamma distribution that has its exact mean and variance given the tables' margins
    (Haldane, 1940; Dawson, 1954).
    """
    grams = grams.of_order(order + 1)
    whole = (grams.windows[:, 0] != UNKNOWN) & (grams.windows[:, -1] != END)
    windows, counts = grams.windows[whole], grams.counts[whole]
    tables, sizes = _groups(windows[:, 1:-1], counts)
    margins, moments = [], []
    n = np.maximum(sizes, 4)
    for part in (windows[:, :-1], windows[:, 1:]):
        lines, sums = _groups(part, counts)
        margins.append(sums[lines])
        shares = counts / sums[lines]  # they add up to 1 along each row, or column
        kinds = totals(tables, shares, len(n)).round()
        unevenness = (n * totals(tables, shares / sums[lines], len(n)) - kinds**2) / (n - 2)
        moments.append((kinds - 1, (kinds - 1) * (n - kinds) / (n - 1), unevenness))
    (r, r_room, r_uneven), (c, c_room, c_uneven) = moments
    means = r * c * n / (n - 1)
    variances = 2 * n / (n - 3) * (r_room - r_uneven) * (c_room - c_uneven)
    variances += n**2 / (n - 1) * r_uneven * c_uneven
    pearson = sizes * (totals(tables, counts**2 / (margins[0] * margins[1]), len(n)) - 1)
    used = (sizes >= 4) & (variances > 1e-9) & (means > 0)
    found, mean, variance = (float(each[used].sum()) for each in (pearson, means, variances))
    p_value = (
        special.gammaincc(mean**2 / variance, max(found, 0) * mean / variance) if used.any() else 1
    )
    return OrderTest(order, found, mean, float(p_value))


def changes(before: Graph, after: Graph) -> pa.Table:
    """Fisher's exact test of each transition from a state that both have left, surest first."""
    from scipy import stats  # slow to import

    sides = []
    for side, graph in (("before", before), ("after", after)):
        table = transition_counts(graph)
        names = [table[name].cast(pa.string()) for name in ("state", "next")]
        sides.append(pa.table([*names, table["count"]], ["state", "next", f"{side}_count"]))
    table = sides[0].join(sides[1], ["state", "next"], join_type="full outer")
    states = pc.dictionary_encode(table["state"].combine_chunks()).indices.to_numpy()
    counts = np.nan_to_num([table[f"{side}_count"].to_numpy() for side in ("before", "after")])
    sizes = np.array([totals(states, each, 0)[states] for each in counts])
    both = (sizes > 0).all(axis=0)
    table, counts, sizes = table.filter(both), counts[:, both], sizes[:, both]
    shares, seen, others = counts / sizes, counts.round(), (sizes - counts).round()
    law = stats.hypergeom(
        np.maximum((seen + others).sum(axis=0), 1), seen.sum(axis=0), seen[0] + others[0]
    )
    p_values = np.minimum(2 * np.minimum(law.cdf(seen[0]), law.sf(seen[0] - 1)), 1)
    columns = {
        "before": shares[0],
        "after": shares[1],
        "before_count": counts[0],
        "after_count": counts[1],
        "p_value": p_values,
        "q_value": stats.false_discovery_control(p_values) if len(p_values) else p_values,
        "size": np.abs(shares[1] - shares[0]).round(12),
    }
    result = pa.table({"state": table["state"], "next": table["next"], **columns})
    order = [
        ("p_value", "ascending"),
        ("size", "descending"),
        ("state", "ascending"),
        ("next", "ascending"),
    ]
    return result.sort_by(order).drop_columns("size")
