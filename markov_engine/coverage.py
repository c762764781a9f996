"""Rejecting an input that a model has nothing to say about: all null, or nearly all novel."""

from dataclasses import dataclass

from markov_engine.errors import InputError, quoted

MAX_NOVEL_FRACTION = 0.9
MIN_CHECKED_EVENTS = 20


@dataclass(frozen=True)
class Coverage:
    """Unweighted event counts of an input, or of a part of it."""

    event_count: int = 0  # including nulls
    null_count: int = 0
    novel_count: int = 0  # 0 for a detector, whose job is to flag novel events
    novel_example: str | None = None

    def __add__(self, other: Coverage) -> Coverage:
        examples = {self.novel_example, other.novel_example} - {None}
        return Coverage(
            self.event_count + other.event_count,
            self.null_count + other.null_count,
            self.novel_count + other.novel_count,
            min(examples, key=str, default=None),
        )


def describe_coverage_error(coverage: Coverage) -> str | None:
    """Return why results for this input would be meaningless, or None if it is usable."""
    observed_count = coverage.event_count - coverage.null_count
    if coverage.event_count < MIN_CHECKED_EVENTS:
        return None
    if observed_count == 0:
        return (
            f"every event of the input ({coverage.event_count:,}) is null; check that the events "
            "column is the one that holds them"
        )
    if coverage.novel_count < MAX_NOVEL_FRACTION * observed_count:
        return None
    example = (
        "" if coverage.novel_example is None else f", such as {quoted(coverage.novel_example)}"
    )
    return (
        f"{coverage.novel_count:,} of {observed_count:,} non-null events are symbols that the "
        f"model was not fitted on{example}; check the model and the events column, or fit a model "
        "on this input"
    )


def validate_coverage(coverage: Coverage) -> None:
    if (message := describe_coverage_error(coverage)) is not None:
        raise InputError(message)
