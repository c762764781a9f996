"""Numbers and users' text, as people should see them on a terminal or a page."""

import re
from typing import Any

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LIST_ITEMS = 12


def printable(text: str) -> str:
    """Spell out control codes."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shown(symbol: Any, most: int = 60) -> str:
    """Return a symbol for a label: visible even if blank, and cut short if long."""
    text = printable(str(symbol))
    text = text if text.strip() else "␣" * len(text) or '""'
    return text if len(text) <= most else f"{text[: most - 1]}…"


def cell(value: Any) -> str:
    if isinstance(value, list):
        more = f" ... ({len(value):,} in all)" if len(value) > _LIST_ITEMS else ""
        return " ".join(map(cell, value[:_LIST_ITEMS])) + more
    if isinstance(value, float):
        if not 1e-3 <= abs(value) < 1e15:
            return f"{value:.3g}"
        return f"{value:.0f}" if value.is_integer() else f"{value:.4f}"
    return "" if value is None else str(value)


def amount(count: float) -> str:
    return f"{count:,.0f}" if float(count).is_integer() else f"{count:,.2f}"


def counted(count: float, noun: str) -> str:
    return f"{amount(count)} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"


def percent(share: float) -> str:
    """Return three digits, or as many more as show that it isn't all."""
    digits = next((each for each in range(3, 8) if f"{100 * share:.{each}g}" != "100"), 3)
    return f"{100 * share:.{digits}g}%"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
