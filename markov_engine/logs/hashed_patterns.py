"""Patterns that are stored as digests, so that a model matches a message without holding it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from typing import NamedTuple

from markov_engine.logs.clusters import SLOT, Pattern, is_fault

_PREFIX = "#"  # no word begins with it
_MAX_ALIGNMENTS = 64  # of one message with one shape of pattern


def _compute_digest(pattern: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(pattern).encode()).hexdigest()[:16]


class HashedPattern(NamedTuple):
    digest: str
    length: int
    slot_indices: tuple[int, ...]

    @classmethod
    def parse(cls, stored: str) -> HashedPattern:
        """Take the result of `format`, or a pattern's words joined by spaces."""
        if stored.startswith(_PREFIX):
            digest, length, *slot_indices = stored.removeprefix(_PREFIX).split()
            return cls(digest, int(length), tuple(map(int, slot_indices)))
        words = stored.split()
        slots = tuple(index for index, word in enumerate(words) if word == SLOT)
        return cls(_compute_digest(words), len(words), slots)

    def format(self) -> str:
        return " ".join([_PREFIX + self.digest, *map(str, (self.length, *self.slot_indices))])


class HashedPatternIndex:
    def __init__(self, texts: dict[HashedPattern, str]) -> None:
        self._texts = {pattern.digest: text for pattern, text in texts.items()}
        # The shapes that a message of each length can match, since a slot takes one word or none.
        self._shapes: dict[int, list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
        for length, slots in sorted({pattern[1:] for pattern in texts if pattern.slot_indices}):
            for word_count in range(length - len(slots), length + 1):
                self._shapes[word_count].append((length, slots))

    def find_exact(self, words: Pattern) -> str | None:
        return self._texts.get(_compute_digest(words)) if self._texts else None

    def find_with_slots(self, words: Pattern) -> str | None:
        for length, slots in self._shapes.get(len(words), ()):
            for pattern in _align(words, length, slots):
                if text := self._texts.get(_compute_digest(pattern)):
                    return text
        return None


def _align(words: Pattern, length: int, slots: tuple[int, ...]) -> Iterator[list[str]]:
    """Yield each pattern of this shape that `words` would match."""
    for empty_slots in islice(combinations(slots, length - len(words)), _MAX_ALIGNMENTS):
        pattern = list(words)
        for index in empty_slots:
            pattern.insert(index, SLOT)
        if not any(is_fault(pattern[index]) for index in slots):
            yield [SLOT if index in slots else word for index, word in enumerate(pattern)]
