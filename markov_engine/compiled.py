"""How loops are compiled: cached on disk, free of the GIL, and without bounds checks.

No `fastmath` flag but contraction is set, so infinities and the order of sums are respected.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from markov_engine.kernel_cache import KernelCache

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
INLINED: dict[str, Any] = {"forceinline": True, "_nrt": False, **_NO_WRAPPERS, **_OPTIONS}


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    compiled = numba.njit(**options, **_OPTIONS)(function)
    # numba tries the package's folder and then the user's. With neither, each process compiles.
    with suppress(RuntimeError):
        compiled._cache = KernelCache(compiled.py_func, __file__)
    return compiled


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls."""
    return cast(Function, _cached(function))


def lean_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls and that allocates nothing.

    It counts no references, which would otherwise cost more than a small model's arithmetic.
    """
    return cast(Function, _cached(function, _nrt=False))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into the kernels that call it. It may not allocate."""
    return cast(Function, numba.njit(**INLINED)(function))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Begin to bring a flat index of an array into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])
        return context.get_dummy_value()

    return numba.types.void(array, numba.types.intp), generate
