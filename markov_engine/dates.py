"""Rewriting dates as ISO 8601: from day first, month first, or a format that the user gives.

Arrow's strptime has no fractions, passes over zones' names and rolls 31 February into March, so
the parts are taken by a pattern, and its ISO parser checks them.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.errors import InputError, quoted

DAY_FIRST, MONTH_FIRST = ORDERS = ("day-first", "month-first")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ZONE = r"(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_DIRECTIVES = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d\d)",
    "m": r"(?P<month>\d\d?)",
    **dict.fromkeys("bB", r"(?P<name>[A-Za-z]{3})[A-Za-z]*"),
    "d": r"(?P<day>\d\d?)",
    **dict.fromkeys("aA", r"\pL+"),
    **dict.fromkeys("HI", r"(?P<hour>\d\d?)"),
    "M": r"(?P<minute>\d\d?)",
    "S": r"(?P<second>\d\d?)",
    "f": r"(?P<fraction>\d+)",
    "p": r"(?P<half>(?i:[ap]m))",
    **dict.fromkeys("zZ", _ZONE),
    "%": "%",
}
_CLOCK = (
    r"(?:,?[ T]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    rf" ?(?P<half>(?i:[ap]m)?) ?{_ZONE}?)?$"
)
_YEAR_FIRST = r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_YEAR_LAST = r"^\s*(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4}|\d\d)\b"


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_format(form: str | None) -> bool:
    return form not in (None, *ORDERS)


def begin_like(values: pa.Array, form: str | None = None) -> bool:
    """Tell whether a column begins with times in a format; with none, with such as 03/04/2025."""
    if not is_text(values.type):
        return False
    text = pc.utf8_trim_whitespace(values[:16].cast(pa.string()))
    return bool(pc.match_substring_regex(text, _pattern(form) if form else _YEAR_LAST).true_count)


def shown_order(values: pa.Array) -> str | None:
    """Return the order that the most dates prove, by a number above 12.

    In 25/03/14 the year could come first, so that proves nothing.
    """
    parts = pc.extract_regex(values.cast(pa.string()), _YEAR_LAST).drop_null()
    parts = parts.filter(pc.equal(pc.binary_length(parts.field("year")), 4))
    days, months = (pc.greater(parts.field(at).cast(pa.int8()), 12).true_count for at in (0, 1))
    return None if days == months else DAY_FIRST if days > months else MONTH_FIRST


def unsettled(values: pa.Array) -> str:
    return (
        f"holds dates such as {quoted(values.drop_null()[0])}, whose order is in doubt; give "
        f"--time-format {DAY_FIRST}, {MONTH_FIRST}, or one such as '%y/%m/%d %H:%M'"
    )


def in_iso(text: pa.Array, form: str | None) -> pa.Array:
    """Rewrite the times that are in a form, or else are dates in numbers. Other text stays."""
    if is_format(form):
        pattern = _pattern(str(form))
    elif not begin_like(text):
        pattern = _YEAR_FIRST + _CLOCK
    elif form is None:
        raise InputError(unsettled(text))
    else:
        pattern = _YEAR_LAST + _CLOCK
    found = pc.extract_regex(text, pattern)
    part = dict(zip(found.type.names, found.flatten(), strict=True))
    if form == MONTH_FIRST and pattern.startswith(_YEAR_LAST):
        part["day"], part["month"] = part["month"], part["day"]
    return pc.if_else(found.is_valid(), _joined(part), text)


def _pattern(form: str) -> str:
    def translated(match: re.Match[str]) -> str:
        if match[1] is None:
            return " +" if match[0] == " " else re.escape(match[0])
        if match[1] not in _DIRECTIVES:
            known = " ".join(f"%{each}" for each in _DIRECTIVES)
            raise InputError(f"--time-format {quoted(form)} must be made of {known}")
        return _DIRECTIVES[match[1]]

    if "(?P<" not in (pattern := re.sub(r"%-?(.?)|.", translated, form)):
        raise InputError(f"--time-format must be {', '.join(ORDERS)} or such as '%d %b %Y'")
    return f"^{pattern}$"


def _joined(part: dict[str, pa.Array]) -> pa.Array:
    if "name" in part:
        numbers = pc.add(pc.index_in(pc.ascii_lower(part["name"]), pa.array(_MONTHS)), 1)
        part["month"] = pc.fill_null(numbers, 0).cast(pa.string())
    if "half" in part and "hour" in part and pc.max(pc.binary_length(part["half"])).as_py():
        hours, half = pc.ascii_lpad(part["hour"], 1, "0").cast(pa.int64()), part["half"]
        hours = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hours, 12)), 0, hours)
        later = pc.and_(pc.equal(pc.ascii_lower(half), "pm"), pc.less(hours, 12))
        part["hour"] = pc.if_else(later, pc.add(hours, 12), hours).cast(pa.string())
    year = part.get("year", pa.scalar("1970"))
    if pc.min(pc.binary_length(year)).as_py() == 2:
        year = pc.replace_substring_regex(year, r"^([7-9]\d|69)$", r"19\1")
        year = pc.replace_substring_regex(year, r"^(\d\d)$", r"20\1")
    pieces = [year]
    for mark, name in zip("--T::", ("month", "day", "hour", "minute", "second"), strict=True):
        pieces += [mark, pc.ascii_lpad(part.get(name, "1" if mark == "-" else "0"), 2, "0")]
    zone = part.get("zone", pa.scalar(""))
    zone = pc.if_else(pc.is_in(zone, pa.array(["UTC", "GMT"])), "Z", zone)
    fraction = pc.ascii_rpad(part.get("fraction", ""), 1, "0")
    return pc.binary_join_element_wise(*pieces, ".", fraction, zone, "")
