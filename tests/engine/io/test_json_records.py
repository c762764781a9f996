import pytest

import markov_engine as me
from markov_engine.feeds.source import Lines
from markov_engine.io.json_records import JsonParser, nonblank
from markov_engine.stream.options import StreamOptions
from markov_engine.stream.ordering import Origin

GOOD = b'{"user": "u", "page": "2024-01-01", "other": [1]}'


def parser():
    options = StreamOptions(key="user", events="page")
    return JsonParser(["user", "page"], options.check_keyless)


def split_lines(text):
    return nonblank(Lines("-").feed(text + b"\n", Origin()).records)


def test_windows_line_ends_a_byte_order_mark_and_blank_lines_change_nothing():
    parsed = parser().parse(split_lines(b"\xef\xbb\xbf" + GOOD + b"\r\n\r\n \n  " + GOOD))
    assert parsed.batch.to_pylist() == [{"user": "u", "page": "2024-01-01"}] * 2
    assert not parsed.faults


@pytest.mark.parametrize(
    "bad",
    [
        b"not json",
        b"[1]",
        b'{"user": "u"',
        GOOD + GOOD,
        b'{"user": "\xff"}',
        b'{"user": "\\ud800"}',
        b'{"user": {"a": 1}}',
        b'{"user":' * 100_000 + b"1" + b"}" * 100_000,
    ],
    ids=range(8),
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_bad_record_is_rejected_whole_and_its_neighbours_are_kept(bad, place):
    lines = [GOOD, GOOD]
    lines.insert(place, bad)
    parsed = parser().parse(split_lines(b"\n".join(lines)))
    assert parsed.records.to_pylist() == [GOOD.decode()] * 2
    assert parsed.faulty == [bad.decode(errors="backslashreplace")]


def test_a_field_may_change_its_type_or_be_missing():
    parsed = parser().parse(
        split_lines(b'{"USER": 7, "page": 1}\n{"USER": "x"}\n{"USER": 7, "page": 2}')
    )
    assert parsed.batch.to_pydict() == {"user": ["7", "x", "7"], "page": [1, None, 2]}


def test_a_field_that_no_record_has_is_taken_for_a_wrong_name():
    reader = parser()
    reader.parse(split_lines(b'{"user": 1, "pages": 2}\n' * 100))
    with pytest.raises(me.InputError, match='no field "page"; did you mean "pages"'):
        reader.check_fields()
