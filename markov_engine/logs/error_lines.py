"""Recognizing the lines and templates that report an error."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Mask

ERROR_PREFIX = "ERROR "  # begins the template of a line with a severe level

# How runtimes, and programs that write to standard error, begin a report without a timestamp.
_UNSTAMPED_ERROR = (
    r"^(?:[\[<(]?(?:level=)?(?i:error|fatal|panic|critical|severe|emerg)\b"
    r"|Exception in thread |thread '[^']*'(?: \(\d+\))? panicked |terminate called "
    r"|(?i:unhandled |uncaught |segmentation fault|out of memory|assertion .*failed))"
)
_ERROR_TEMPLATE = re.compile(r"(?i)^ERROR |(?:error|exception|fatal|panic)(?![a-z]|\w*[=:] ?<\*>)")


def find_error_reports(lines: pa.Array) -> Mask:
    """Return which lines begin the report of an error, as opposed to continuing a stack trace."""
    return np.asarray(pc.match_substring_regex(lines, _UNSTAMPED_ERROR))


def add_error_prefix(lines: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(
        lines, f"^(?:{ERROR_PREFIX})?", ERROR_PREFIX, max_replacements=1
    )


def is_error_template(text: str) -> bool:
    return _ERROR_TEMPLATE.search(text) is not None
