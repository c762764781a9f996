import pytest

import markov_engine as me
from markov_engine.io import formats, json_errors

VALID_LINE = '{"user": 1, "page": "home"}\n'


@pytest.mark.parametrize(
    ("invalid_line", "message"),
    [
        ('{"user": "u2", "page": "home"}', r"Column\(/user\) changed from number to string"),
        ('{"user": 1, "page": 7}', r"Column\(/page\) changed from string to number"),
        ('{"user": 1 "page": "home"}', "Missing a comma"),
    ],
)
@pytest.mark.parametrize("block_bytes", [256, 1 << 20])
def test_read_names_the_line_of_a_json_error(
    tmp_path, monkeypatch, invalid_line, message, block_bytes
):
    monkeypatch.setattr(formats, "MAX_ROW_BYTES", block_bytes)
    monkeypatch.setattr(json_errors, "_BLOCK_BYTES", block_bytes)
    path = tmp_path / "events.jsonl"
    path.write_text(f"{VALID_LINE * 40}\n\n{invalid_line}\n{VALID_LINE * 10}")

    with pytest.raises(me.InputError, match=f"events.jsonl: line 43: .*{message}"):
        me.read(path, key="user", events="page")


def test_read_names_no_line_for_objects_that_span_lines(tmp_path):
    path = tmp_path / "events.json"
    path.write_text('{"user": 1,\n "page": "a"}\n{"user": "u2",\n "page": "a"}\n')

    with pytest.raises(me.InputError, match=r"events.json: JSON .* from number to string;"):
        me.read(path, key="user", events="page")
