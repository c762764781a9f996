"""Strings as sequences of letters or of words."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import offsets_of, text_buffers
from markov_engine.spelling import compose_accents
from markov_engine.symbols import cast_names


def split_text(texts: pa.Array, unit: str) -> pa.Array:
    """Return a list for each string: of its code points, or of what stands between its spaces."""
    texts = compose_accents(pc.fill_null(cast_names(texts).cast(pa.large_string()), ""))
    if unit == "words":
        texts = pc.utf8_trim_whitespace(texts)
        return pc.utf8_split_whitespace(pc.if_else(pc.equal(texts, ""), None, texts))
    text, bounds = text_buffers(texts)
    text = text[bounds[0] : bounds[-1]]
    firsts = np.append(np.flatnonzero(text & 0xC0 != 0x80), len(text))
    letters = pa.LargeStringArray.from_buffers(
        len(firsts) - 1, pa.py_buffer(firsts), pa.py_buffer(text)
    )
    return pa.LargeListArray.from_arrays(offsets_of(pc.utf8_length(texts).to_numpy()), letters)
