"""The options of `markov analyze`, answered as sentences, as JSON, or as one table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from markov_engine.analysis.chain import MAX_REMOVALS, Analysis
from markov_engine.analysis.findings import findings, leaders, origin_of, state_table
from markov_engine.errors import InputError, quoted
from markov_engine.wording import counted, percent

_SURE = 0.05
_MOST_IN_JSON = 1_000_000


@dataclass(frozen=True)
class Questions:
    analysis: Analysis
    target: tuple[str, ...] = ()
    start: str | None = None
    steps: int | None = None
    against: Analysis | None = None

    def table(self, name: str | None) -> pa.Table:
        """Return a table by name; by default, the one that the options call for."""
        analysis, ended, start = self.analysis, self.analysis.with_end, self.start
        needs = {"changes": "against", "hitting": "target", "after": "steps", "removal": "target"}
        given = [each for each, option in needs.items() if getattr(self, option) not in (None, ())]
        if name is None and len(set(given) - {"removal"}) > 1:
            raise InputError("those options call for several tables; choose one with --table")
        name = name or next(iter(given), "states")
        if name in needs and name not in given:
            raise InputError(f"the {name} table needs --{needs[name]}")
        tables = {
            "states": lambda: state_table(analysis, start),
            "after": lambda: ended.named(probability=ended.after(self.steps or 0, start)),
            "eigenvalues": self._eigenvalues,
            "absorption": self._absorption,
            "visits": lambda: analysis.visits(start),
            "hitting": self._hitting,
            "removal": self._removal,
            "intervals": analysis.intervals,
            "changes": lambda: analysis.changes_from(self.against or analysis),
        }
        return tables[name]()

    def _eigenvalues(self) -> pa.Table:
        values = self.analysis.eigenvalues(10)
        return pa.table({"real": values.real, "imaginary": values.imag, "modulus": np.abs(values)})

    def _absorption(self) -> pa.Table:
        found, own = self.analysis.absorption, self.analysis.with_end
        states, classes = np.nonzero(found.probabilities)
        names, firsts = own.graph.names, own.structure.firsts[own.structure.closed]
        columns = {
            "probability": found.probabilities[states, classes],
            "steps": found.steps[states],
        }
        return pa.table(
            {"state": names.take(states), "class_of": names.take(firsts[classes]), **columns}
        )

    def _hitting(self) -> pa.Table:
        table = self.analysis.hitting(self.target, self.start).by_state
        if self.analysis.graph.counts is not None:
            return table
        return table.append_column("passage_time", [self.analysis.passage_times(self.target)])

    def _removal(self, most: int = MAX_REMOVALS) -> pa.Table:
        """Of a chain too large to try every symbol, the most visited are tried."""
        analysis, symbols = self.analysis, None
        if not analysis.can_remove_all:
            visits = analysis.by_symbol(analysis.visits(self.start)["visits"].to_numpy())
            symbols = sorted(visits, key=visits.__getitem__, reverse=True)[:most]
        return analysis.removal_effects(self.target, self.start, symbols)

    def sentences(self) -> Iterator[str]:
        analysis = self.analysis
        origin = origin_of(analysis, self.start)
        yield from findings(analysis, self.start)
        if self.steps is not None:
            then = leaders(analysis.with_end, analysis.with_end.after(self.steps, self.start))
            yield f"From {origin}, after {counted(self.steps, 'step')} it is in {then}."
        if self.target:
            found, goal = (
                analysis.hitting(self.target, self.start),
                " or ".join(map(quoted, self.target)),
            )
            reached = (
                f"with probability {percent(found.probability)}, in {found.steps:,.4g} steps "
                "on average"
            )
            yield (
                f"From {origin}, {goal} is "
                f"{f'reached {reached}' if found.probability else 'never reached'}."
            )
            for row in self._removal(most=5)[:5].to_pylist() if found.probability else ():
                if row["effect"]:
                    yield (
                        f"  Without {quoted(row['symbol'])}, {percent(row['effect'])} of that "
                        "is lost."
                    )
        if self.against is not None:
            table = self.table("changes")
            sure = table.filter(table["q_value"].to_numpy() < _SURE)
            yield (
                f"Transitions that changed, at a false-discovery rate of {_SURE:.0%}: "
                f"{len(sure):,} of {len(table):,}."
            )
            for row in sure[:10].to_pylist():
                move = f"{quoted(row['state'])} to {quoted(row['next'])}"
                yield (
                    f"  {move}: from {percent(row['before'])} to {percent(row['after'])} (p = "
                    f"{row['p_value']:.2g})"
                )

    def as_json(self) -> dict[str, Any]:
        analysis = self.analysis
        small = len(analysis.graph) * analysis.structure.closed.sum() <= _MOST_IN_JSON
        flags = ("states", "irreducible", "aperiodic", "unique", "reversible", "entropy_rate")
        kinds = ("transient", "recurrent", "absorbing", "never_left")
        result = {name: getattr(analysis, name) for name in (*flags, *kinds)} | {
            "classes": [
                {"states": each.states, "closed": each.closed, "period": each.period}
                for each in analysis.classes
            ],
            "stationary": analysis.stationary.tolist() if small else None,
            "limit": analysis.limit(self.start).tolist(),
            "findings": list(self.sentences()),
        }
        if self.steps is not None:
            result["after"] = analysis.with_end.after(self.steps, self.start)[
                : len(analysis.graph)
            ].tolist()
        if self.target:
            found = analysis.hitting(self.target, self.start)
            result["hitting"] = {
                "probability": found.probability,
                "steps": found.steps if found.probability else None,
            }
        return result
