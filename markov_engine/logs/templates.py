"""Templates: matching lines to them, and the form in which a model file holds them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.errors import InputError
from markov_engine.logs.clusters import MOST_WORDS, SLOT, Pattern, cluster, is_fault, words_of
from markov_engine.logs.credentials import mask_credentials
from markov_engine.logs.error_lines import ERROR_PREFIX, is_error_template
from markov_engine.logs.hashed_patterns import HashedPattern, HashedPatternIndex
from markov_engine.logs.header import STEPS, messages_of
from markov_engine.logs.masking import MASK, tidied

_LEAF = ""  # no word is empty


@dataclass(frozen=True, repr=False)
class Templates:
    """The kinds of line in a log. A template's id is its place in `texts`, counted from 1."""

    header: tuple[str, ...]
    texts: tuple[str, ...]  # the symbols that models see
    patterns: tuple[str, ...]  # the words of each, and * for a word that varies; or a digest
    # The templates that too few sessions had for their text to be stored.
    rare_indices: tuple[int, ...] = field(default=(), compare=False)
    # Patterns match only messages that were extracted as theirs were. Version 1 masked no
    # credentials, and took a header off every line.
    extraction_version: int = field(default=2, compare=False)

    def __post_init__(self) -> None:
        for name in ("header", "texts", "patterns", "rare_indices"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if (
            not all(isinstance(text, str) for text in self.texts + self.patterns)
            or len(self.texts) != len(self.patterns)
            or not set(self.header) <= STEPS.keys()
            or not set(self.rare_indices) <= set(range(len(self.texts)))
            or not all(map(_is_valid_pattern, self.patterns))
        ):
            raise InputError("its templates are not as they were written")

    @classmethod
    def from_messages(
        cls, message_counts: Iterable[tuple[str, int]], header: tuple[str, ...] = ()
    ) -> Templates:
        pairs = sorted(
            (text, " ".join(pattern)) for pattern, text in cluster(message_counts).items()
        )
        return cls(header, tuple(text for text, _ in pairs), tuple(words for _, words in pairs))

    def __repr__(self) -> str:
        return f"<Templates: {len(self.texts):,}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Templates, tuple(getattr(self, attribute.name) for attribute in fields(self))

    def extract_messages(self, masked: pa.Array) -> pa.Array:
        """Return masked lines without their headers, and with all their variables masked."""
        if self.extraction_version == 1:
            return tidied(messages_of(masked, self.header))
        lines = mask_credentials(masked)
        messages = messages_of(lines, self.header)
        if self.header[:1] == ("stamp",):
            # An error without a timestamp has no header either.
            messages = pc.if_else(pc.starts_with(lines, ERROR_PREFIX), lines, messages)
        return tidied(messages)

    def match(self, masked: pa.Array) -> pa.Array:
        """Return the template of each distinct masked line; for one that fits none, its message."""
        return self.match_messages(self.extract_messages(masked))

    def match_messages(self, messages: pa.Array) -> pa.Array:
        distinct = pc.dictionary_encode(messages)
        texts = [
            self.find_template(words_of(message)) or format_message(message)
            for message in distinct.dictionary.to_pylist()
        ]
        return pa.array(texts, pa.string()).take(distinct.indices)

    def find_template(self, words: Pattern) -> str | None:
        return (
            self._rare_index.find_exact(words)
            or self._search_tree(words)
            or self._rare_index.find_with_slots(words)
        )

    def find_symbol(self, text: str) -> str | None:
        """Return the template that a template's or a message's text matches."""
        if text in self._text_set:
            return text
        return self.find_template(words_of(text))

    def find_rare_symbols(self, texts: pa.Array) -> pa.Array:
        """Return `texts`, with the readable text of a rare template replaced by its symbol."""
        if not self.rare_indices or texts.type != pa.string():
            return texts
        symbols = zip(map(self.find_symbol, texts.to_pylist()), texts.to_pylist(), strict=True)
        return pa.array(
            [symbol if symbol in self.placeholders else text for symbol, text in symbols],
            pa.string(),
        )

    @cached_property
    def _text_set(self) -> frozenset[str]:
        return frozenset(self.texts)

    @cached_property
    def placeholders(self) -> dict[str, str]:
        """The symbol that a model file holds for the text of each rare template."""
        return {
            self.texts[index]: _format_placeholder(self.texts[index], pattern)
            for index, pattern in self._rare_patterns.items()
        }

    @cached_property
    def digests(self) -> tuple[str, ...]:
        """Each pattern's digest, which is the same whether or not it is stored as one."""
        return tuple(HashedPattern.parse(pattern).digest for pattern in self.patterns)

    def combine(self, other: Templates) -> Templates:
        """Return templates with equal `digests` as one. A template is rare if it is so in both."""
        rare_indices = tuple(sorted(set(self.rare_indices) & set(other.rare_indices)))
        sources = [
            other if index in self._rare_patterns and index not in rare_indices else self
            for index in range(len(self.texts))
        ]
        texts = tuple(source.texts[index] for index, source in enumerate(sources))
        patterns = tuple(source.patterns[index] for index, source in enumerate(sources))
        return replace(self, texts=texts, patterns=patterns, rare_indices=rare_indices)

    def redact(self) -> Templates:
        """Return the templates as a model file holds them: the rare ones as digests."""
        patterns = list(self.patterns)
        for index, pattern in self._rare_patterns.items():
            patterns[index] = pattern.format()
        texts = tuple(self.placeholders.get(text, text) for text in self.texts)
        return replace(self, texts=texts, patterns=tuple(patterns))

    @cached_property
    def _rare_patterns(self) -> dict[int, HashedPattern]:
        return {index: HashedPattern.parse(self.patterns[index]) for index in self.rare_indices}

    @cached_property
    def _rare_index(self) -> HashedPatternIndex:
        return HashedPatternIndex(
            {pattern: self.texts[index] for index, pattern in self._rare_patterns.items()}
        )

    @cached_property
    def _tree(self) -> dict[str, Any]:
        root: dict[str, Any] = {}
        for index, pattern in enumerate(self.patterns):
            if index not in self._rare_patterns:
                node = root
                for word in pattern.split():
                    node = node.setdefault(word, {})
                node[_LEAF] = self.texts[index]
        return root

    def _search_tree(self, words: Pattern) -> str | None:
        """Try a word itself before a slot, and no pair of node and index twice."""
        pending = [(self._tree, 0)]
        visited = set()
        while pending:
            node, index = pending.pop()
            if index == len(words) and _LEAF in node:
                return str(node[_LEAF])
            if SLOT in node and (id(node), index) not in visited:
                visited.add((id(node), index))
                pending.append((node[SLOT], index))
                if index < len(words) and not is_fault(words[index]):
                    pending.append((node[SLOT], index + 1))
            if index < len(words) and words[index] in node:
                pending.append((node[words[index]], index + 1))
        return None


def format_message(message: str) -> str:
    """Return a result of `extract_messages` in the notation of a template."""
    return message.replace(MASK, "<*>") or "<*>"


def _format_placeholder(text: str, pattern: HashedPattern) -> str:
    return f"{ERROR_PREFIX if is_error_template(text) else ''}<rare message {pattern.digest}>"


def _is_valid_pattern(stored: str) -> bool:
    if not stored.startswith("#"):
        return stored.count(" ") < MOST_WORDS
    _, length, slot_indices = HashedPattern.parse(stored)
    return length <= MOST_WORDS and list(slot_indices) == sorted(
        set(slot_indices) & {*range(length)}
    )
