"""Masking credentials and addresses, so that no template or model file holds one."""

import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.logs.masking import MASK

_NAME = (
    r"(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|credentials?|signature|jwt"
    r"|(?:api|access|private|secret|auth|license|account)[_.-]?key|session[_.-]?id)"
)
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"?|'[^']*'?)"""
_EMAIL = r"[\pL\pN._%+'-]*[\pL\pN_](?:@|%40)[\pL\pN.-]*(?:0|\.\pL+)"
_IP_ADDRESS = (
    r"\b\d{1,3}(?:\.\d{1,3}){3}\b|(?i:\b[\da-f]{1,4}(?::[\da-f]{1,4}){7}\b|[\da-f:]+::[\da-f:]*)"
)

# The first group of each pattern is kept, and the rest of the match is masked.
_CREDENTIALS = (
    r"""(?i)((?:authorization|cookie)\\?["']? ?[=:] ?\\?["']?)[^"']+""",
    r"(?i)(\bbearer )[^\s\"']+",
    rf"""(?i)((?:\b|_){_NAME}\\?["'] ?[=:]>? ?)(?:\\"[^"]*"|{_QUOTED}|[^\s,}}]+)""",
    rf"(?i)((?:\b|_|(?-i:[a-z])){_NAME} ?[=:]>? ?)(?:{_QUOTED}|\S+)",
    rf"(?i)(--[\w-]*{_NAME} )(?:{_QUOTED}|\S+)",
    rf"(?i)(\b{_NAME} (?:is |was |to )?){_QUOTED}",
    r"(?i)(\b[a-z][a-z+.-]*:)0:[^\s@]*@",  # a URL's password; its user is already masked as a path
    rf"(){_EMAIL}",
)
_MAY_HOLD_CREDENTIAL = rf"(?i)@|authorization|cookie|bearer|{_NAME}"


def mask_credentials(lines: pa.Array) -> pa.Array:
    """Take lines from `masked`, in which IP addresses and words with digits are already masked."""
    is_candidate = pc.match_substring_regex(lines, _MAY_HOLD_CREDENTIAL)
    candidates = lines.filter(is_candidate)
    if not len(candidates):
        return lines
    for pattern in _CREDENTIALS:
        # RE2 reads one digit after the backslash, so the mask is not part of the group's number.
        candidates = pc.replace_substring_regex(candidates, pattern, rf"\1{MASK}")
    return pc.replace_with_mask(lines, is_candidate, candidates)


def mask_addresses(keys: pa.Array) -> pa.Array:
    """Return keys with each e-mail or IP address replaced by `<*>`."""
    if keys.type != pa.string():
        return keys
    return pc.replace_substring_regex(keys, f"{_EMAIL}|{_IP_ADDRESS}", "<*>")
