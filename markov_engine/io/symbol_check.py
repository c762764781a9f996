"""Noticing, before a fit, a column that was taken for symbols and can't be meant as such."""

import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.errors import InputError, quoted
from markov_engine.io.plan import Plan
from markov_engine.readings import spell_decimals
from markov_engine.spelling import normalize_integer_column
from markov_engine.symbols import alike

_LEAST_EVENTS, _SAMPLE_EVENTS = 100, 200_000


def check_symbols(plan: Plan) -> None:
    """Refuse an empty column, or one whose first events are all distinct, or half and decimals."""
    layout, columns = plan.layout, plan.layout.columns
    if plan.of_logs or columns.numbers is not False or columns.split:
        return
    parts = list(layout.first_events(plan.pieces[0], _SAMPLE_EVENTS))
    events = sum(len(each) - each.null_count for each in parts)
    subject = f"{plan.pieces[0].segments[0].file.label}: column {quoted(columns.events)}"
    if not events and len(plan.pieces) == 1 and sum(map(len, parts)) < _SAMPLE_EVENTS:
        raise InputError(f"{subject} is empty, so there are no events to fit to")
    if events < _LEAST_EVENTS:
        return
    symbols = pc.unique(
        pa.concat_arrays(alike([pc.unique(each).dictionary_decode() for each in parts]))
    ).drop_null()
    numbers = "fit an HMM with --emission gaussian"
    if 2 * len(symbols) > events and spell_decimals(normalize_integer_column(symbols)):
        raise InputError(f"{subject} holds real numbers such as {quoted(symbols[0])}; {numbers}")
    if len(symbols) >= 0.99 * events:
        raise InputError(
            f"{subject} has {len(symbols):,} different values in {events:,} events, so there is "
            "nothing to learn from it. Name another with --events; for log messages use --message, "
            f"and for measurements {numbers}"
        )
