"""Recognizing a file after rotation: by its first bytes, and by the names that rotation gives."""

import hashlib
import re
from pathlib import PurePosixPath
from typing import NamedTuple

HEAD_BYTES = 4096

_COMPRESSION = r"(?P<compression>\.(?:gz|bz2|zst|xz|lzma|zip|lz4|Z))?"
_SUFFIX = r"(?P<suffix>\.old|[._-]\d[\d._T:-]*)"
_SUFFIXED_NAME = re.compile(rf"(?P<base>.+?\.[A-Za-z]+){_SUFFIX}{_COMPRESSION}")
_MAX_INDEX = 9999  # a longer number is a date


class Fingerprint(NamedTuple):
    """The digest of a file's first `size` bytes, after decompression."""

    size: int
    digest: str

    @classmethod
    def from_bytes(cls, head: bytes) -> Fingerprint:
        return cls(len(head), hashlib.sha256(head).hexdigest()[:32])

    def matches(self, head: bytes) -> bool:
        return self == Fingerprint.from_bytes(head[: self.size])


def get_base_path(path: str) -> str | None:
    """Return "a.jsonl" for a path such as "a.jsonl.2.gz" or "a.jsonl-20250303"; otherwise None."""
    match = _SUFFIXED_NAME.fullmatch(path)
    return None if match is None or "/" in match["suffix"] else match["base"]


def compile_rotated_pattern(name: str) -> re.Pattern[str]:
    """Return a pattern for a file's rotated names, such as a.jsonl.1 and a-2025-03-03.jsonl."""
    path = PurePosixPath(name)
    infix = r"(?:\.\d+|[._-]\d{4}-?\d\d[\d._T:-]*)"
    infixed = f"{re.escape(path.stem)}{infix}{re.escape(path.suffix)}"
    return re.compile(f"(?:{re.escape(name)}{_SUFFIX}|{infixed}){_COMPRESSION}")


def get_rotation_order(name: str, mtime: int, *, is_compressed: bool) -> tuple[bool, int, int, str]:
    """Return a key that sorts the rotated versions of one file from oldest to newest.

    Compression may renew a modification time, but it reaches older files first. Between equal
    times, a higher index is older.
    """
    numbers = re.findall(r"\.(\d+)(?=\.|$)", name)
    index = int(numbers[-1]) if numbers and int(numbers[-1]) <= _MAX_INDEX else 0
    return not is_compressed, mtime, -index, name
