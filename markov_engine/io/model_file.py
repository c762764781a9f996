"""The model file, and the archive that it and a stream's checkpoint are: docs/model-format.md."""

import io
import json
import lzma
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs

from markov_engine.columns import Columns
from markov_engine.errors import InputError, naming
from markov_engine.io.migrations import migrate
from markov_engine.io.storage import PathLike, file_type, open_file, replacing

Fields = dict[str, Any]

FORMAT = "markov-engine"
VERSION = 2
MAX_UNPACKED_BYTES = 8 << 30
_HEADER = "model.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tokenize.TokenError,
    EOFError,
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def header_of(kind: str, columns: Columns | None) -> Fields:
    named = None if columns is None else asdict(columns)
    return {"format": FORMAT, "version": VERSION, "kind": kind, "columns": named}


def prefixed(parts: Iterable[Fields]) -> Fields:
    """Return several parts' fields as one, each name after its part's number."""
    return {f"{at}.{name}": value for at, part in enumerate(parts) for name, value in part.items()}


def unprefixed(fields: Fields, at: int) -> Fields:
    lead = f"{at}."
    return {name.removeprefix(lead): each for name, each in fields.items() if name.startswith(lead)}


def pack(fields: Fields, stream: Any, *, compress: bool) -> None:
    """Write a zip of JSON values and arrays. The same fields always give the same bytes."""
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in fields.items() if name not in arrays}
    header = json.dumps(plain).encode()
    _check_size(len(header) + sum(array.nbytes + 128 for array in arrays.values()))
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(stream, "w", method, compresslevel=1) as archive:
        with archive.open(_HEADER, "w", force_zip64=True) as member:
            member.write(header)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def unpack(stream: Any, what: str) -> Fields:
    """Return what `pack` stored, having checked the checksums and the version."""
    try:
        with zipfile.ZipFile(stream) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()))
            fields = dict(json.loads(archive.read(_HEADER)))
            _check_version(fields, what)
            for name in archive.namelist():
                if name.endswith(".npy"):
                    # Reading a member to its end is what tests its checksum.
                    member = io.BytesIO(archive.read(name))
                    fields[name.removesuffix(".npy")] = np.lib.format.read_array(
                        member, allow_pickle=False
                    )
        migrate(fields)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"not a {what}, or a damaged one ({error})") from error
    return fields


@contextmanager
def checking(what: str) -> Iterator[None]:
    """Turn whatever goes wrong in using unpacked fields into one error."""
    try:
        yield
    except (
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        ArithmeticError,
        pa.ArrowException,
        OSError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"not a valid {what}: {cause}") from error


def write_fields(path: PathLike, kind: str, columns: Columns | None, fields: Fields) -> None:
    with replacing(path) as stream:
        pack(header_of(kind, columns) | fields, stream, compress=True)


def read_fields(path: PathLike, what: str = "model file") -> Fields:
    if (found := file_type(path)) != fs.FileType.File:
        fault = f"is a folder, not a {what}" if found == fs.FileType.Directory else "no such file"
        raise InputError(f"{path}: {fault}")
    with naming(str(path)), open_file(path) as stream:
        return unpack(stream, what)


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"unpacks to {size:,} bytes, past the limit of {MAX_UNPACKED_BYTES:,}")


def _check_version(fields: Fields, what: str) -> None:
    if (
        fields["format"] != FORMAT
        or not isinstance(fields["version"], int)
        or fields["version"] < 1
    ):
        raise InputError(f"not a {what}")
    if fields["version"] > VERSION:
        raise InputError(
            f"written in format version {fields['version']}, and this release reads up to "
            f"{VERSION}; upgrade markov-engine"
        )
