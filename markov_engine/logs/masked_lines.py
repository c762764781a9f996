"""The mergeable summary of a log from which its templates are learned."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from markov_engine.arrays import Codes, Indices, frozen
from markov_engine.compiled import lean_kernel
from markov_engine.hashing import digests_of
from markov_engine.logs.clusters import SLOT
from markov_engine.logs.credentials import mask_credentials
from markov_engine.logs.error_lines import ERROR_PREFIX
from markov_engine.logs.header import learn_header
from markov_engine.logs.templates import Templates

MAX_DISTINCT_LINES = 300_000
MIN_KEYS_FOR_READABLE_TEXT = 3

KeyHashes = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class MaskedLines:
    """Distinct masked lines, and how often each came. Past the bound, those of least hash stay."""

    lines: pa.Array
    counts: Indices
    key_hashes: KeyHashes  # (lines, MIN_KEYS_FOR_READABLE_TEXT): some of each line's keys, then 0

    @classmethod
    def of(cls, masked: pa.DictionaryArray, key_hashes: KeyHashes) -> MaskedLines:
        """Take the lines of a log, and the hash of each one's key."""
        codes = masked.indices.to_numpy()
        line_count = len(masked.dictionary)
        keys = _collect_keys(codes, (key_hashes | np.uint64(1))[:, None], line_count)
        return cls._bounded(masked.dictionary, np.bincount(codes, minlength=line_count), keys)

    def __add__(self, other: MaskedLines) -> MaskedLines:
        both = pc.dictionary_encode(pa.concat_arrays([self.lines, other.lines]))
        codes = both.indices.to_numpy()
        counts = np.bincount(codes, np.concatenate([self.counts, other.counts])).astype(np.int64)
        keys = _collect_keys(
            codes, np.concatenate([self.key_hashes, other.key_hashes]), len(counts)
        )
        return self._bounded(both.dictionary, counts, keys)

    @classmethod
    def _bounded(cls, lines: pa.Array, counts: Indices, key_hashes: KeyHashes) -> MaskedLines:
        indices = np.flatnonzero(counts)
        if len(indices) > MAX_DISTINCT_LINES:
            indices = indices[np.argsort(digests_of(lines)[indices])[:MAX_DISTINCT_LINES]]
        return cls(lines.take(indices), counts[indices], key_hashes[indices])

    def templates(self, *, keys_span_sessions: bool = False) -> Templates:
        """Learn the templates. One that too few keys have is marked as rare.

        keys_span_sessions: one key may have many sessions. If the log then has too few keys for
        any template, lines are counted in place of keys.
        """
        # An error without a timestamp has no header either.
        other_lines = self.lines.filter(pc.invert(pc.starts_with(self.lines, ERROR_PREFIX)))
        header = learn_header(mask_credentials(other_lines if len(other_lines) else self.lines))
        messages = Templates(header, (), ()).extract_messages(self.lines)
        templates = Templates.from_messages(
            zip(messages.to_pylist(), self.counts.tolist(), strict=True), header
        )

        texts = pa.array(templates.texts, pa.string())
        codes = pc.fill_null(
            pc.index_in(templates.match_messages(messages), texts), len(texts)
        ).to_numpy()
        support = np.count_nonzero(_collect_keys(codes, self.key_hashes, len(texts) + 1), axis=1)
        key_count = np.count_nonzero(_collect_keys(np.zeros_like(codes), self.key_hashes, 1))
        if keys_span_sessions and key_count < MIN_KEYS_FOR_READABLE_TEXT:
            support = np.bincount(codes, self.counts, len(texts) + 1)
        rare_indices = tuple(
            index
            for index, pattern in enumerate(templates.patterns)
            if support[index] < MIN_KEYS_FOR_READABLE_TEXT and set(pattern.split()) - {SLOT}
        )
        return replace(templates, rare_indices=rare_indices)


def _collect_keys(groups: Codes, key_hashes: KeyHashes, group_count: int) -> KeyHashes:
    """Return some distinct nonzero hashes for each group, from the rows of `key_hashes`."""
    collected = np.zeros((group_count, MIN_KEYS_FOR_READABLE_TEXT), np.uint64)
    _insert_distinct(frozen(groups), frozen(key_hashes), collected)
    return collected


@lean_kernel
def _insert_distinct(groups: Codes, key_hashes: KeyHashes, collected: KeyHashes) -> None:
    for row in range(len(groups)):
        for column in range(key_hashes.shape[1]):
            for slot in range(collected.shape[1]):
                stored = collected[groups[row], slot]
                if not stored or stored == key_hashes[row, column]:
                    collected[groups[row], slot] = key_hashes[row, column]
                    break
