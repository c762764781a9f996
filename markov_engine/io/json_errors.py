"""Finding the line of a JSON Lines file that Arrow could not parse.

Arrow counts rows from the start of its current block, skips blank lines, and gives no position at
all for a failed conversion.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.json

from markov_engine.io.listing import File
from markov_engine.io.text import MAX_ROW_BYTES, open_text

_BLOCK_BYTES = 1 << 20
_ARROW_ROW_NUMBER = re.compile(r" in row \d+$")


@contextmanager
def locate_json_errors(file: File, schema: pa.Schema) -> Iterator[None]:
    """Add the line number to an error from parsing the fields in `schema`."""
    try:
        yield
    except pa.ArrowInvalid as error:
        message = _format_error(error)
        if "JSON" not in message:
            raise
        if "changed from" in message or "Failed to convert" in message:
            advice = "; write the field with one type in every line"
        else:
            advice = ""
        line_number, line_message = _find_first_error(file, schema) or (0, None)
        # An object that spans several lines fails differently when each is parsed alone.
        location = f"line {line_number}: " if line_message == message else ""
        raise pa.ArrowInvalid(f"{location}{message}{advice}") from error


def _find_first_error(file: File, schema: pa.Schema) -> tuple[int, str | None] | None:
    """Return the number of the first line that fails to parse, and its error message."""
    line_number = 1
    with io.BufferedReader(open_text(file)) as stream:
        while lines := stream.readlines(_BLOCK_BYTES):
            if _get_parse_error(lines, schema) is None:
                line_number += len(lines)
                continue
            while half := len(lines) // 2:
                if _get_parse_error(lines[:half], schema) is None:
                    line_number += half
                    lines = lines[half:]
                else:
                    lines = lines[:half]
            return line_number, _get_parse_error(lines, schema)
    return None


def _get_parse_error(lines: list[bytes], schema: pa.Schema) -> str | None:
    try:
        pyarrow.json.read_json(
            pa.BufferReader(b"".join(lines)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid as error:
        return _format_error(error)
    return None


def _format_error(error: pa.ArrowInvalid) -> str:
    return _ARROW_ROW_NUMBER.sub("", str(error))
