"""The disk cache of compiled kernels.

numba's own notices changes only to a kernel's file, trusts damaged files, and shares an unlocked
index between processes. Here each signature has one self-checking file, which a new version
replaces. A file that can't be read or written only costs a compilation.
"""

import hashlib
import os
import pickle
import sys
import time
import uuid
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from markov_engine.kernel_dependencies import find_dependencies

MAX_UNUSED_SECONDS = 30 * 86400
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_COMPILER_VERSIONS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)


class KernelCache(FunctionCache):
    """options_path: the source file that sets the compiler's options."""

    def __init__(self, function: FunctionType, options_path: str) -> None:
        super().__init__(function)
        self._options_path = options_path
        self._import_time = time.time()

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        path = self._get_path(signature, target_context.codegen())
        try:
            contents = path.read_bytes()
            checksum, payload = contents[:_CHECKSUM_SIZE], contents[_CHECKSUM_SIZE:]
            if checksum != self._compute_checksum(payload):
                return None
        except OSError:
            return None
        with suppress(OSError):
            path.touch()
        # The payload can name a class that has since been moved or renamed.
        with suppress(AttributeError, ImportError):
            return self._impl.rebuild(target_context, pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        if not self._impl.check_cachable(compile_result):
            return
        path = self._get_path(signature, compile_result.codegen)
        payload = dumps(self._impl.reduce(compile_result))
        with suppress(OSError):
            self._impl.locator.ensure_cache_path()
            _remove_unused_files(path.parent)
            _write_atomically(path, self._compute_checksum(payload) + payload)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        variant = [_describe_type(argument) for argument in signature], codegen.magic_tuple()
        digest = hashlib.sha256(repr((variant, _COMPILER_VERSIONS)).encode()).hexdigest()[:24]
        module_name = self._py_func.__module__.rpartition(".")[2]
        return Path(self.cache_path, f"{module_name}.{self._py_func.__name__}.{digest}.nbc")

    def _compute_checksum(self, payload: bytes) -> bytes:
        """Return a hash that changes if the payload is damaged, or if it is stale."""
        return hashlib.sha256(self._source_digest + payload).digest()

    @cached_property
    def _source_digest(self) -> bytes:
        dependencies = find_dependencies(self._py_func)
        digest = hashlib.sha256(repr(dependencies.constants).encode())
        for path in map(Path, sorted({*dependencies.paths, self._options_path})):
            digest.update(path.read_bytes())
            if self._import_time < path.stat().st_mtime <= time.time():
                raise OSError(f"{path} has changed since this process imported it")
        return digest.digest()


def _describe_type(numba_type: Any) -> Any:
    """Return a type's name and its fields' names, which the name of a named tuple omits."""
    if not isinstance(numba_type, numba.types.BaseTuple):
        return str(numba_type)
    elements = [_describe_type(element) for element in numba_type.types]
    return str(numba_type), getattr(numba_type, "fields", ()), elements


def _write_atomically(path: Path, contents: bytes) -> None:
    temporary_path = path.with_name(f"{uuid.uuid4().hex}.nbc")
    try:
        temporary_path.write_bytes(contents)
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _remove_unused_files(directory: Path) -> None:
    """Remove what old signatures, compilers and processors, or deleted kernels, left behind."""
    for path in directory.glob("*.nb[ci]"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > MAX_UNUSED_SECONDS:
                path.unlink()
