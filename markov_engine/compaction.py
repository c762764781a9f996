"""Copying Arrow data out of its parent's buffers before it is serialized.

Pickling a zero-copy slice writes the parent's whole buffers. A dictionary array also carries every
dictionary entry, and a string view every data buffer, even after `take`.
"""

import pyarrow as pa
import pyarrow.compute as pc

from markov_engine.arrays import offsets_of
from markov_engine.columns import is_list

# Below this size, removing a dictionary's unused entries costs more than sending them.
_SMALL_DICTIONARY_BYTES = 1024
_VIEW_REPLACEMENTS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def is_oversized_dictionary(dictionary: pa.Array, index_bytes: int) -> bool:
    """Return whether `dictionary` is larger than the indices that refer to it."""
    return bool(dictionary.nbytes > max(index_bytes, _SMALL_DICTIONARY_BYTES))


def prune_dictionary(array: pa.Array) -> pa.Array:
    """Remove the unused entries of an oversized dictionary. Other arrays are returned unchanged."""
    if not pa.types.is_dictionary(array.type):
        return array
    if not is_oversized_dictionary(array.dictionary, array.indices.nbytes):
        return array
    encoded = pc.dictionary_encode(array.indices)
    return pa.DictionaryArray.from_arrays(
        encoded.indices.cast(array.type.index_type),
        array.dictionary.take(encoded.dictionary),
        safe=False,
    )


def compact_array(array: pa.Array) -> pa.Array:
    """Return equal values, whose pickle is proportional to their own size."""
    if pa.types.is_dictionary(array.type):
        pruned = prune_dictionary(array)
        return pa.DictionaryArray.from_arrays(
            compact_array(pruned.indices), compact_array(pruned.dictionary), safe=False
        )
    if array.type in _VIEW_REPLACEMENTS:
        return materialize_array(array).cast(array.type)
    if array.nbytes >= array.get_total_buffer_size():
        return array
    return pa.concat_arrays([array])  # Concatenation copies only the referenced range.


def compact_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [compact_array(column) for column in batch.columns]
    return pa.record_batch(columns, batch.schema.names, metadata=batch.schema.metadata)


def compact_table(table: pa.Table) -> pa.Table:
    batches = [compact_batch(batch) for batch in table.to_batches()]
    return pa.Table.from_batches(batches) if batches else table.schema.empty_table()


def materialize_array(array: pa.Array) -> pa.Array:
    """Replace dictionaries and views, at any depth, by types that `take` copies in full."""
    if pa.types.is_dictionary(array.type):
        return materialize_array(array.dictionary).take(array.indices)
    if array.type in _VIEW_REPLACEMENTS:
        return array.cast(_VIEW_REPLACEMENTS[array.type])
    if pa.types.is_map(array.type) or not _has_dictionary_or_view(array.type):
        return array
    if pa.types.is_struct(array.type):
        children = [materialize_array(child) for child in array.flatten()]
        return pa.StructArray.from_arrays(children, array.type.names, mask=array.is_null())
    if is_list(array.type):
        lengths = pc.fill_null(pc.list_value_length(array), 0).to_numpy()
        return pa.LargeListArray.from_arrays(
            offsets_of(lengths),
            materialize_array(array.flatten()),
            mask=array.is_null(),
        )
    return array


def _has_dictionary_or_view(data_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(data_type) or data_type in _VIEW_REPLACEMENTS:
        return True
    child_types = (data_type.field(index).type for index in range(data_type.num_fields))
    return any(map(_has_dictionary_or_view, child_types))
