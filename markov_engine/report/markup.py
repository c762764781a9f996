"""Pieces of HTML. A plain string is always escaped; only `Html` goes through as it is."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

from markov_engine.wording import cell, printable


class Html(str):
    pass


def joined(parts: Iterable[Any]) -> Html:
    return Html(
        "".join(
            each if isinstance(each, Html) else html.escape(printable(cell(each))) for each in parts
        )
    )


def tag(name: str, *contents: Any, kind: str = "") -> Html:
    return Html(f"<{name}{f' class="{kind}"' * bool(kind)}>{joined(contents)}</{name}>")


def table(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> Html:
    head = tag("tr", *(tag("th", name) for name in names))
    body = (tag("tr", *(tag("td", each) for each in row)) for row in rows)
    return tag("table", tag("thead", head), tag("tbody", *body))
