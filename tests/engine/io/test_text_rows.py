import csv
import io
import json
import math
from datetime import UTC, datetime

import pyarrow as pa

from markov_engine.io.text_rows import csv_lines, json_lines

TEXTS = ['a "b" \\ c', "line\nbreak\x1b[31m\x9b", "é€", "", None]


def test_json_lines_read_back_as_the_same_values():
    rows = pa.record_batch(
        {
            "text": TEXTS,
            "number": [0.1, -math.inf, 1e-300, None, -12345.678901234567],
            "list": [[1, None], [], None, [2], [3, 4]],
            "nested": [[{"a": "x", "b": True}], [None], [], None, []],
        }
    )
    for part in (rows, rows[2:], rows[:0]):
        text = json_lines(part).to_pybytes().decode()
        assert [
            json.loads(line, parse_constant=1) for line in text.splitlines()
        ] == part.to_pylist()
        assert "\x1b" not in text


def test_times_are_iso_8601():
    moment = datetime(2024, 1, 31, 9, 30, 0, 250, tzinfo=UTC)
    rows = pa.record_batch({"t": pa.array([moment], pa.timestamp("us", "Asia/Tokyo"))})
    assert json.loads(json_lines(rows).to_pybytes()) == {"t": "2024-01-31T09:30:00.000250Z"}


def test_no_csv_cell_can_run_as_a_formula():
    rows = pa.record_batch(
        {"key": ["=1+1", "@x", "-5", "a,b"], "states": [[1, 2]] * 4, "n": [-1.5] * 4}
    )
    cells = list(csv.reader(io.StringIO(csv_lines(rows, header=False).to_pybytes().decode())))
    assert cells == [[key, "[1,2]", "-1.5"] for key in ("'=1+1", "'@x", "-5", "a,b")]
