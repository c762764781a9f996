"""The one error that users are meant to see, and the checks that several modules make."""

import json
import numbers
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

import pyarrow as pa

_LONGEST_QUOTE = 80


class InputError(ValueError):
    """A mistake in the call or in the input. The message names the cause and the way out."""


@contextmanager
def naming(subject: str, separator: str = ": ") -> Iterator[None]:
    """Put a file's or a column's name before any complaint about it, Arrow's included."""
    try:
        yield
    except (InputError, pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        raise InputError(f"{subject}{separator}{error}") from error


def quoted(value: object) -> str:
    """Return a user's value as a short, one-line quotation."""
    text = str(value)
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return json.dumps(text, ensure_ascii=False)


def unknown(what: str, name: object, known: Collection[str]) -> str:
    """Return the message for a name that isn't among `known`, with the nearest one that is."""
    near = get_close_matches(str(name), known, n=1, cutoff=0.5)
    guess = f"; did you mean {quoted(near[0])}?" if near else ""
    listed = ", ".join(list(known)[:30]) + (", ..." if len(known) > 30 else "")
    return f"no {what} {quoted(name)}{guess} ({what}s: {listed})"


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` if it is an integer within the bounds."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    bounds = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise InputError(f"{name} must be a whole number {bounds}, not {value!r}")
