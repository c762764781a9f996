from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

import markov_engine as me
from markov_engine.logs.stamps import Stamps

WHEN = datetime(2024, 2, 29, 7, 5, 9)


def read(line, given=None, earliest=0):
    lines = pa.array([line])
    return Stamps.find(lines, given).read(lines, earliest)[0].as_py()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("2024-02-29T07:05:09 x", WHEN),
        ("2024-02-29 07:05:09,250 INFO x", WHEN + timedelta(milliseconds=250)),
        ("2024-02-29 07:05:09 - 12 things", WHEN),
        ("2024-02-29T07:05:09.123456789Z x", WHEN.replace(microsecond=123456, tzinfo=UTC)),
        ("2024-02-29T08:35:09+01:30 x", WHEN.replace(tzinfo=UTC)),
        ('10.0.0.1 - bob [29/Feb/2024:00:05:09 -0700] "GET /"', WHEN.replace(tzinfo=UTC)),
        ("[Thu Feb 29 07:05:09.000001 2024] [error] x", WHEN + timedelta(microseconds=1)),
        ("2024/02/29 07:05:09 x", WHEN),
        ("240229 070509 148 INFO x", WHEN),
        ("1709190309 x", WHEN),
        ("1709190309500 x", WHEN + timedelta(milliseconds=500)),
    ],
)
def test_usual_timestamps_are_read_unaided(line, expected):
    assert read(line) == expected


@pytest.mark.parametrize("line", ["paid order 1709190309", "03/04/2024 07:05:09 x", "no time"])
def test_ids_and_ambiguous_dates_are_not_taken_for_times(line):
    assert Stamps.find(pa.array([line]), None) is None


@pytest.mark.parametrize(
    "form", ["%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%A, %d %B %Y %H%M%S.%f %z"]
)
def test_a_given_format_agrees_with_strptime(form):
    for seconds in np.random.default_rng(0).uniform(0, 2e9, 200):
        text = datetime.fromtimestamp(seconds, timezone(timedelta(hours=-3))).strftime(form)
        assert read(f"app [{text}] started", form) == datetime.strptime(text, form)


def test_a_time_with_no_year_is_the_first_from_the_earliest_on():
    december = int(datetime(2023, 12, 30, tzinfo=UTC).timestamp() * 1e6)
    assert read("Dec 31 23:59:59 host x", earliest=december) == datetime(2023, 12, 31, 23, 59, 59)
    assert read("Jan  1 00:00:01 host x", earliest=december) == datetime(2024, 1, 1, 0, 0, 1)


def test_an_unknown_directive_is_refused():
    with pytest.raises(me.InputError, match="must be made of"):
        Stamps("%Q")
