"""Opening a text file as UTF-8, and the limits on its rows."""

import codecs
import lzma

import pyarrow as pa

from markov_engine.errors import InputError
from markov_engine.io.listing import File
from markov_engine.io.storage import open_file

MAX_ROW_BYTES = 16 << 20
NAME_THE_ENCODING = "name its encoding, such as --encoding cp1252 or --encoding utf-16"


class _XzReader(lzma.LZMAFile):
    """Arrow has no codec for xz. This reports damage as its codecs do, and closes its source."""

    def __init__(self, source: pa.NativeFile) -> None:
        super().__init__(source)
        self._source = source

    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size)
        except (EOFError, lzma.LZMAError) as error:
            raise OSError(f"xz decompression failed: {error}") from error

    def close(self) -> None:
        super().close()
        self._source.close()


def decompress_stream(source: pa.NativeFile, compression: str | None) -> pa.NativeFile:
    if compression == "xz":
        return pa.PythonFile(_XzReader(source), mode="r")
    return pa.input_stream(source, compression)


def open_text(file: File, errors: str = "strict") -> pa.NativeFile:
    """Return a file's text, unpacked. Bytes that are said to be UTF-8 pass unchecked."""
    source = open_file(file.path)
    limited = source if file.limit is None else source.get_stream(0, file.limit)
    stream = decompress_stream(limited, file.compression)
    if file.encoding is None:
        return stream
    decoder = codecs.getincrementaldecoder(file.encoding)(errors)

    def in_utf8(data: pa.Buffer) -> bytes:
        try:
            return decoder.decode(data.to_pybytes(), not len(data)).encode()
        except UnicodeError as error:
            raise InputError(f"is not in --encoding {file.encoding}: {error}") from error

    return pa.TransformInputStream(stream, in_utf8)
