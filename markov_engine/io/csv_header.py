"""Finding a CSV file's header, below whatever title it has."""

import csv
import io
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

_DELIMITERS, _LINES = ",;\t|", 200


@dataclass(frozen=True)
class Header:
    delimiter: str
    lines_above: int
    names: list[str]


def find_header(text: str, wanted: Collection[str], *, whole: bool) -> Header:
    """`text` is how a file begins, or the `whole` of it.

    Where the user has named columns, the header is the row that has them. Else the delimiter is
    CleverCSV's, and the header is the first full row.
    """
    lines = list(islice(io.StringIO(text.replace("\0", ""), newline=""), _LINES))
    lines = lines if whole else lines[:-1] or lines
    for delimiter in _DELIMITERS if wanted else ():
        if named := _named(_rows(lines, delimiter), {each.strip().casefold() for each in wanted}):
            return named
    import clevercsv  # It takes a tenth of a second.

    dialect = clevercsv.Detector().detect("".join(lines), delimiters=list(_DELIMITERS))
    delimiter = (dialect and dialect.delimiter) or ","
    if not (rows := _rows(lines, delimiter)):
        return Header(delimiter, 0, [])
    ((width, _),) = Counter(len(row.names) for row in reversed(rows)).most_common(1)
    # A title has fewer cells than the table or, from a spreadsheet, just its first one filled.
    full = (row for row in rows if len(row.names) >= width and (width == 1 or any(row.names[1:])))
    return next(full, rows[0])


def _rows(lines: list[str], delimiter: str) -> list[Header]:
    rows, reader, above = [], csv.reader(lines, delimiter=delimiter), 0
    for row in reader:
        if any(cell.strip() for cell in row):
            rows.append(Header(delimiter, above, row))
        above = reader.line_num
    return rows


def _named(rows: list[Header], wanted: set[str]) -> Header | None:
    """Return the only row that has these names, if the row below it is as wide."""
    found = [
        at
        for at, row in enumerate(rows)
        if wanted <= {each.strip().casefold() for each in row.names}
    ]
    if len(found) != 1 and found[:1] != [0]:
        return None
    header, *below = rows[found[0] : found[0] + 2]
    return header if all(len(row.names) == len(header.names) for row in below) else None
