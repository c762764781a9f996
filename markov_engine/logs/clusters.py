"""Grouping distinct masked messages into templates.

A message is known by its words alone, so masks, however many, never part two messages. What is
left to find is the words that are variables too, such as users' names. Messages that differ in one
place are joined if the words there look like values, and not like a short list of outcomes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from statistics import median

from markov_engine.logs.masking import MASK

SLOT = "*"  # in a pattern: one word, or none
MOST_WORDS = 64

Pattern = tuple[str, ...]

_WORD = re.compile(r"[^\W\d][^\W\d]*(?:[./\\+$-]+[^\W\d]+)*")
_PLAIN = re.compile(r"[A-Z]?[a-z]+|[A-Z_]+")
_BEFORE_A_NAME = re.compile(r"(?i)(?:user|name|host|file|account|domain)[ =:'\"\[(]*$")
_FAULT = re.compile(
    r"(?i)not?|bad|err|missing|locked|.*(?:corrupt|fail|error|exception|time.?out|denied|refused|abort|reject|invalid|fatal).*"
)
_MANY_VALUES, _FEW_VALUES, _RARE_LINES = 24, 3, 4


def words_of(message: str) -> Pattern:
    return tuple(_WORD.findall(message)[:MOST_WORDS])


def is_fault(word: str) -> bool:
    """Tell whether a word says that something went wrong. No slot hides such a word."""
    return _FAULT.fullmatch(word) is not None


@dataclass
class _Group:
    example: str  # a message, with its slots' words replaced by SLOT marks
    lines: int

    def add(self, example: str, lines: int) -> None:
        self.example = min(self.example, example, key=lambda each: (len(each), each))
        self.lines += lines


_MARK = "\ue000"  # stands for a slot in an example; it is a word to `_PLACE` alone
_PLACE = re.compile(f"{_WORD.pattern}|{_MARK}")


def cluster(messages: Iterable[tuple[str, int]]) -> dict[Pattern, str]:
    """Take messages and their counts, in any order, and return each pattern and its text."""
    groups: dict[Pattern, _Group] = {}
    for message, lines in messages:
        example = _truncate_message(message.replace(_MARK, " "))
        groups.setdefault(words_of(message), _Group(example, 0)).add(example, lines)
    while _join(groups):
        pass
    return {
        pattern: re.sub(f"[{MASK}{_MARK}]", "<*>", group.example) or "<*>"
        for pattern, group in groups.items()
    }


def _truncate_message(message: str) -> str:
    """Drop the words that are not part of the pattern: they may be those of a single line."""
    if len(message) <= 2 * MOST_WORDS:
        return message
    first_extra = next(islice(_WORD.finditer(message), MOST_WORDS, None), None)
    return message if first_extra is None else message[: first_extra.start()] + MASK


def _join(groups: dict[Pattern, _Group]) -> bool:
    """Join each set of patterns that differ in one place, the largest sets first."""
    by_length = defaultdict(list)
    for pattern in groups:
        by_length[len(pattern)].append(pattern)
    candidates = []
    for length, patterns in by_length.items():
        for at in range(length):
            alike = defaultdict(list)
            for pattern in patterns:
                alike[pattern[:at] + pattern[at + 1 :]].append(pattern)
            for rest, members in alike.items():
                if len(members) > 1 or rest in groups:
                    members = [each for each in members if not is_fault(each[at])]
                    candidates.append((-len(members), rest, at, members))
    joined = False
    for _, rest, at, members in sorted(candidates, key=lambda each: each[:3]):
        members = [each for each in members if each in groups]
        bare = rest in groups and _has_mask_before(groups[rest].example, at)
        if len(members) + bare > 1 and _are_values(groups, members, at, bare):
            examples = [(_marked(groups[each].example, at), groups[each].lines) for each in members]
            lines = groups.pop(rest).lines if bare else 0
            for each in members:
                del groups[each]
            group = groups[(*rest[:at], SLOT, *rest[at:])] = _Group(examples[0][0], lines)
            for example in examples:
                group.add(*example)
            joined = True
    return joined


def _gap(example: str, at: int) -> tuple[int, int, int]:
    """Return where the word before this one ends, and where this one begins and ends."""
    spans = [(0, 0), *(each.span() for each in _PLACE.finditer(example)), (len(example),) * 2]
    return spans[at][1], *spans[at + 1]


def _has_mask_before(example: str, at: int) -> bool:
    after, begin, _ = _gap(example, at)
    return MASK in example[after:begin]


def _marked(example: str, at: int) -> str:
    _, begin, end = _gap(example, at)
    return example[:begin] + _MARK + example[end:]


def _are_values(groups: dict[Pattern, _Group], members: list[Pattern], at: int, bare: bool) -> bool:
    """`bare` says that another message has no word in this place, but a mask."""
    words, first = [each[at] for each in members], min(members)
    fixed = sum(word != SLOT for word in first[:at] + first[at + 1 :])
    example = groups[first].example
    after, begin, _ = _gap(example, at)
    if fixed < 2:
        return False
    outcomes = all(word.endswith(("ed", "ing")) for word in words)
    if _BEFORE_A_NAME.search(example[max(begin - 16, 0) : begin]) and not outcomes:
        return True
    if len(words) >= _MANY_VALUES or SLOT in words:
        return True
    if bare and not any(_has_mask_before(groups[each].example, at) for each in members):
        return True
    set_off = bool(example[after:begin].replace(MASK, "").strip(" ,."))
    odd = 2 * sum(not _PLAIN.fullmatch(word) for word in words) > len(words)
    rare = median(groups[each].lines for each in members) <= _RARE_LINES
    return rare and len(words) >= _FEW_VALUES and (set_off or odd)
