"""Numbers in text: decimal commas, and the words for a missing one."""

import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.errors import InputError, quoted

_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none"])
_WITH_COMMA = r"^\s*([-+]?\d*),(\d+(?:[eE][-+]?\d+)?)\s*$"
_WITH_POINT = r"^\s*([-+]?\d*\.\d+)\s*$"
_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_DOUBT = "could mark decimals or thousands"


def number_text(values: pa.Array) -> pa.Array:
    """Return text as Arrow can cast it, with a null for NA and the like."""
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING), None, with_points(text))


def with_points(text: pa.Array) -> pa.Array:
    """Return text with 1,5 as 1.5, unless the commas are in doubt."""
    if not len(commas := _matching(text, ",", _WITH_COMMA)):
        return text
    if pc.match_substring(text, ".").true_count or _could_be_thousands(commas):
        raise InputError(
            f"holds {quoted(commas[0])}, whose comma {_DOUBT}; save the numbers with decimal "
            "points and no other marks"
        )
    return _commas_replaced(text)


def from_semicolon_file(text: pa.Array) -> pa.Array:
    """Here commas are decimal, and points may be in doubt.

    Such a cell is made unreadable, with the reason, so that a stream rejects its row alone.
    """
    commas, points = _matching(text, ",", _WITH_COMMA), _matching(text, ".", _WITH_POINT)
    if len(points) and (
        len(commas)
        or (_could_be_thousands(points) and len(_matching(text, "", r"^\s*[-+]?\d{1,3}\s*$")))
    ):
        text = pc.replace_substring_regex(text, _WITH_POINT, rf"\1 (its point {_DOUBT})")
    return _commas_replaced(text) if len(commas) else text


def _matching(text: pa.Array, mark: str, pattern: str) -> pa.Array:
    marked = text.filter(pc.match_substring(text, mark))
    return marked.filter(pc.match_substring_regex(marked, pattern))


def _could_be_thousands(cells: pa.Array) -> bool:
    return not pc.match_substring_regex(cells, _THOUSANDS).false_count


def _commas_replaced(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, _WITH_COMMA, r"\1.\2")
