"""A transition matrix in a CSV file, with or without its states' names."""

import csv
import io
from fractions import Fraction

import numpy as np

from markov_engine.chain.model import MarkovChain
from markov_engine.errors import InputError, naming, quoted
from markov_engine.io.storage import PathLike, open_file


def read_matrix(path: PathLike) -> MarkovChain:
    """Names may be in the first row, the first column, or both. An empty cell is 0."""
    with naming(str(path)), open_file(path) as file:
        try:
            text = file.read().decode("utf-8-sig")
            lines = io.StringIO(text, newline="").readlines()
            delimiter = next(
                (each for each in "\t;|," if each in text.strip().rpartition("\n")[2]), " "
            )
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = [[cell.strip() for cell in row] for row in reader if any(map(str.strip, row))]
        except (UnicodeDecodeError, csv.Error) as error:
            raise InputError(f"is not a CSV file in UTF-8: {error}") from error
        while len(rows) > 1 and not any(rows[0][1:]) and _number(rows[0][0]) is None:
            del rows[0]  # a title
        if (
            rows
            and len(rows[0]) > len(rows) - (_number(rows[0][0]) is None)
            and not any(row[-1] for row in rows)
        ):
            rows = [row[:-1] for row in rows]  # a delimiter ends each line
        return _chain(rows)


def _chain(rows: list[list[str]]) -> MarkovChain:
    if not rows or any(len(row) != len(rows[0]) for row in rows):
        raise InputError("a matrix needs rows that all have as many cells")
    excess, corner, across = len(rows) - len(rows[0]), rows[0][0], rows[0][1:]
    numbered = (
        not corner and len(across) > 1 and sorted(across) == sorted(row[0] for row in rows[1:])
    )
    numbered &= (
        len(set(across)) == len(across)
        and all(across)
        and "." not in "".join(across).replace(".0", "")
    )
    worded = any(_number(cell) is None for cell in across)
    named = numbered or worded or _number(corner) is None
    if abs(excess) > 1 or (worded and (excess < 0 or (excess and _number(rows[1][0]) is None))):
        raise InputError(
            f"has {len(rows):,} rows of {len(rows[0]):,} cells; a matrix must be square, "
            "with a row and a column for each state and no others"
        )
    top, side = excess == 1 or (not excess and named), excess == -1 or (not excess and named)
    names = rows[0][side:] if top else [row[0] for row in rows] if side else None
    rows = rows[top:]
    if names is not None and top and side:
        if sorted(row[0] for row in rows) != sorted(names):
            raise InputError("the first row and the first column must name the same states")
        by_name = {row[0]: row for row in rows}
        rows = [by_name[name] for name in names]
    matrix = np.zeros((len(rows), len(rows)))
    for at, row in enumerate(rows):
        label = at if names is None else quoted(names[at])
        if None in (values := [_number(cell) for cell in row[side:]]):
            raise InputError(
                f"row {label} holds {quoted(row[side + values.index(None)])}, not a number"
            )
        matrix[at] = values
        if not abs(matrix[at].sum() - 1) <= 1e-5:
            raise InputError(f"row {label} sums to {matrix[at].sum():.10g}, not 1")
    return MarkovChain.from_matrix(matrix, symbols=names)


def _number(cell: str) -> float | None:
    """Read 0.25, 0,25, 25% or 1/4."""
    text = cell.replace(",", ".").removesuffix("%") or "0"
    try:
        return float(Fraction(text) if "/" in text else text) / (100 if cell.endswith("%") else 1)
    except ValueError, ArithmeticError:
        return None
