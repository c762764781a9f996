"""Generated visits to a shop, drawn from a known HMM, so that every event has a true state."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.io.results import write_file

STATES = ("browsing", "comparing", "buying", "stuck")
PAGES = ("home", "search", "category", "product", "reviews", "cart", "checkout", "help", "error")
START = np.array([0.8, 0.15, 0.0, 0.05])
TRANSITIONS = np.array(
    [
        [0.85, 0.12, 0.01, 0.02],
        [0.08, 0.80, 0.11, 0.01],
        [0.10, 0.05, 0.77, 0.08],
        [0.15, 0.00, 0.10, 0.75],
    ]
)
EMISSIONS = np.array(
    [
        [0.25, 0.32, 0.30, 0.11, 0.01, 0.00, 0.00, 0.01, 0.00],
        [0.01, 0.08, 0.05, 0.50, 0.33, 0.03, 0.00, 0.00, 0.00],
        [0.01, 0.00, 0.00, 0.12, 0.01, 0.45, 0.38, 0.01, 0.02],
        [0.06, 0.04, 0.00, 0.00, 0.00, 0.02, 0.06, 0.45, 0.37],
    ]
)
_DAYS = np.arange("2025-03-03", "2025-03-10", dtype="datetime64[D]")
_LONGEST_VISIT = 120


def visits_on(day: np.datetime64, users: int, random: np.random.Generator) -> pa.Table:
    """Return one visit by each user as event rows, shuffled: user, ts, page and the true state."""

    def draw(rows: np.ndarray) -> np.ndarray:
        return (random.random((users, 1)) > rows.cumsum(axis=-1)[..., :-1]).sum(axis=1)

    states = [draw(START)]
    for _ in range(_LONGEST_VISIT - 1):
        states.append(draw(TRANSITIONS[states[-1]]))
    pages = np.array([draw(EMISSIONS[each]) for each in states])
    seconds = random.integers(6 * 3600, 20 * 3600, users) + random.integers(
        2, 90, pages.shape
    ).cumsum(axis=0)
    lengths = 2 + random.geometric(1 / 20, users)
    kept = random.permutation(np.flatnonzero(np.arange(_LONGEST_VISIT)[:, None] < lengths))
    names = pc.utf8_lpad(pa.array(kept % users).cast(pa.string()), 4, "0")
    return pa.table(
        {
            "user": pc.binary_join_element_wise("u", names, ""),
            "ts": pa.array(day + seconds.ravel()[kept].astype("timedelta64[s]")),
            "page": pa.array(PAGES).take(pages.ravel()[kept]),
            "state": pa.array(STATES).take(np.ravel(states)[kept]),
        }
    )


def write_visits(folder: Path, users: int = 2000) -> None:
    """Write a week of visits, partitioned by day."""
    random = np.random.default_rng(0)
    for day in _DAYS:
        table = visits_on(day, users, random)
        write_file(folder / f"day={day}" / "visits.parquet", table.schema, table.to_batches())
