"""Learning where a log's messages start.

A header is a list of named steps, each of which takes something off the front of a masked line. A
step is learned if nearly all distinct lines have it. One that would take words which could be the
message's own, as in "Started: job 7", must mostly take what looks like a name in a program.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.logs.masking import NAMES_IN_DATES

SEVERE = "error|failure|err|fatal|severe|crit|critical|alert|emerg|panic"
_LEVELS = rf"(?i:trace|debug|info|notice|warn|warning|fine|{SEVERE})"
_BRACKETS = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
_SKIPPED = rf"(?:{_BRACKETS} |[^ :]+ ){{0,3}}?"
_NAME = r"\w[._$]\w|[a-z][A-Z]|\w[\[(]|0"

STEPS = {
    "stamp": rf"^(?:(?:[^\pL |]|{NAMES_IN_DATES})+[ |])+",
    "level": rf"^(?:[^ |]*[ |]){{0,12}}?(?:\w+=)?[\[<(]?{_LEVELS} ?[\]>):]*[ |]+",
    "letter": r"^[VDIWEF] ",
    "colon": rf"^{_SKIPPED}[^ ]*[^ :0]: ",
    "dash": rf"^{_SKIPPED}- ",
    "bar": r"^[^ |]+\|",
    "brackets": rf"^{_BRACKETS} ",
    "dotted": r"^[\w$]+(?:\.[\w$]+)+ ",
}
_NEEDS_NAMES = ("colon", "dash", "bar", "brackets")
_LAST = ("colon", "dash")
_ONCE = ("level", "letter", "dotted", "brackets")
_USUAL_SHARE = 0.9
_MOST_STEPS = 12


def learn_header(lines: pa.Array) -> tuple[str, ...]:
    """Return the steps that distinct masked lines share. Lines with no stamp have no header."""
    steps: list[str] = []
    while len(steps) < _MOST_STEPS and not (steps and steps[-1] in _LAST):
        allowed = [each for each in STEPS if each not in _ONCE or each not in steps]
        step = next((each for each in allowed if _fits(each, lines, bool(steps))), None)
        if step is None:
            break
        steps.append(step)
        lines = pc.replace_substring_regex(lines, STEPS[step], "", max_replacements=1)
    return tuple(steps)


def _fits(step: str, lines: pa.Array, begun: bool) -> bool:
    if not len(lines) or not (begun or step in ("stamp", "level")):
        return False
    taken = pc.extract_regex(lines, f"(?P<taken>{STEPS[step]})").flatten()[0].drop_null()
    if len(taken) < _USUAL_SHARE * len(lines):
        return False
    return step not in _NEEDS_NAMES or pc.mean(pc.match_substring_regex(taken, _NAME)).as_py() > 0.5


def messages_of(lines: pa.Array, header: Sequence[str]) -> pa.Array:
    """Take the header off. A severe level is kept, since it may be all that marks a fault."""
    severe = None
    for step in header:
        if step == "level":
            taken = pc.extract_regex(lines, f"(?P<taken>{STEPS[step]})").flatten()[0]
            severe = pc.match_substring_regex(taken, rf"(?i)\b(?:{SEVERE})\W+$")
        lines = pc.replace_substring_regex(lines, STEPS[step], "", max_replacements=1)
    if severe is None:
        return lines
    marked = pc.binary_join_element_wise("ERROR", lines, " ")
    return pc.if_else(pc.fill_null(severe, False), marked, lines)
