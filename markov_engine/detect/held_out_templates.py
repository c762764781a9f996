"""Which lines of a fold would be novel if the templates had been learned without that fold.

Learning all templates again for each fold would be slow, and is needless. A template without a slot
is one message, and is absent from the other folds' counts if they lack that message. Only a
template with a slot can owe its existence to the held-out lines, so only those are learned again.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import Mask
from markov_engine.logs.clusters import SLOT, words_of
from markov_engine.logs.templates import Templates
from markov_engine.sequences import Sequences

NOVEL_SYMBOL = "\0novel"
# Far more than the number of values that makes any word a variable.
_MAX_MESSAGES_PER_TEMPLATE = 200


class HeldOutTemplates:
    def __init__(self, data: Sequences) -> None:
        self._data = data
        self._messages: list[str] = []
        masked = data.detail("masked")
        if masked is None or data.columns is None or (templates := data.columns.templates) is None:
            return
        messages = pc.dictionary_encode(templates.extract_messages(masked.dictionary))
        self._messages = messages.dictionary.to_pylist()
        self._message_codes = messages.indices.take(masked.indices).to_numpy()  # (events,)
        self._symbol_codes = np.zeros(len(self._messages), np.int32)  # by message
        self._symbol_codes[self._message_codes] = data.values
        slotted_texts = [
            text
            for text, pattern in zip(templates.texts, templates.patterns, strict=True)
            if SLOT in pattern
        ]
        has_slot = np.asarray(pc.is_in(data.symbols, pa.array(slotted_texts, pa.string())))
        self._has_slot = has_slot[self._symbol_codes]

    def mark_novel_events(self, is_training: Mask) -> Sequences:
        """Return the data, with a novel symbol where the training sessions' templates fail."""
        data = self._data
        if not self._messages:
            return data
        training_codes = self._message_codes[np.repeat(is_training, data.lengths)]
        counts = np.bincount(training_codes, minlength=len(self._messages))
        unseen = np.flatnonzero((counts == 0) & self._has_slot)
        if not len(unseen):
            return data

        members: dict[int, list[int]] = {code: [] for code in self._symbol_codes[unseen].tolist()}
        for message in np.flatnonzero((counts > 0) & self._has_slot).tolist():
            members.get(self._symbol_codes[message], []).append(message)
        templates = Templates.from_messages(
            pair
            for messages in members.values()
            for pair in sorted(
                (self._messages[message], int(counts[message])) for message in messages
            )[:_MAX_MESSAGES_PER_TEMPLATE]
        )
        is_novel = np.zeros(len(self._messages), bool)
        is_novel[unseen] = [
            templates.find_template(words_of(self._messages[message])) is None for message in unseen
        ]
        values = np.where(is_novel[self._message_codes], len(data.symbols), data.values)
        symbols = pa.concat_arrays([data.symbols, pa.array([NOVEL_SYMBOL])])
        return replace(data, values=values.astype(np.int32), symbols=symbols)
