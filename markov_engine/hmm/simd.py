"""A SIMD vector of float64 for numba kernels, with `+`, `*` and the functions below.

LLVM maps these vectors to whatever registers the processor has. The number of lanes must be known
when compiling, so it travels as the length of a tuple, which is part of the tuple's type.
Indices are neither checked nor wrapped.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

Lanes = tuple[int, ...]
# As in numba's code generator, an empty NUMBA_CPU_FEATURES means none, not the host's.
_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDE_REGISTERS = "+avx512f" in _CPU_FEATURES


class _VectorType(types.Type):
    """Held as an array of pieces, since LLVM only handles power-of-two vectors well."""

    def __init__(self, count: int) -> None:
        self.piece = ir.VectorType(ir.DoubleType(), count & -count)
        self.pieces = count // self.piece.count
        super().__init__(name=f"float64x{count}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.piece, vector.pieces))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]], inbounds=True)


def _piece_addresses(builder: Any, address: Any, vector: _VectorType) -> list[Any]:
    first = builder.bitcast(address, vector.piece.as_pointer())
    return [cgutils.gep_inbounds(builder, first, piece) for piece in range(vector.pieces)]


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Return `array[index]`, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments))

    return array.dtype(array, types.intp), generate


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Return `array[index : index + len(lanes)]` as a vector."""
    vector = _VectorType(len(lanes))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _piece_addresses(builder, _address(context, builder, signature, arguments), vector)
        return cgutils.pack_array(builder, [builder.load(place, align=8) for place in places])

    return vector(array, types.intp, lanes), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector to `array`, from `index` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _piece_addresses(builder, _address(context, builder, signature, arguments), vector)
        for piece, place in zip(cgutils.unpack_tuple(builder, arguments[2]), places, strict=True):
            builder.store(piece, place, align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, vector), generate


@intrinsic
def spread(_: Any, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in every lane."""
    vector = _VectorType(len(lanes))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        piece = ir.Constant(vector.piece, ir.Undefined)
        for lane in range(vector.piece.count):
            piece = builder.insert_element(piece, arguments[0], cgutils.int32_t(lane))
        return cgutils.pack_array(builder, [piece] * vector.pieces)

    return vector(types.float64, lanes), generate


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """Return the sum of a vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        add_lanes = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(double, [double, vector.piece]),
            f"llvm.vector.reduce.fadd.v{vector.piece.count}f64",
        )
        piece = reduce(builder.fadd, cgutils.unpack_tuple(builder, arguments[0]))
        return builder.call(add_lanes, [double(-0.0), piece], fastmath=["reassoc"])

    return types.float64(vector), generate


@intrinsic
def zipped(_: Any, left: Any, right: Any) -> Any:
    """Deal two one-piece vectors' lanes out in turn, and return the two halves of that."""
    count = left.piece.count

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pieces = [builder.extract_value(each, 0) for each in arguments]
        turns = [lane // 2 + lane % 2 * count for lane in range(2 * count)]
        masks = (
            ir.VectorType(cgutils.int32_t, count)(half) for half in (turns[:count], turns[count:])
        )
        halves = [
            cgutils.pack_array(builder, [builder.shuffle_vector(*pieces, mask)]) for mask in masks
        ]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(left, 2)(left, right), generate


@intrinsic
def reinterpret(_: Any, value: Any) -> Any:
    """Return a float64's bits as an int64, or an int64's as a float64."""
    other = types.int64 if value == types.float64 else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(other))

    return other(value), generate


def _define(function: Callable[..., Any], instruction: Callable[[Any, Any, Any], Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(*(cgutils.unpack_tuple(builder, each) for each in arguments), strict=True)
            return cgutils.pack_array(builder, [instruction(builder, *pair) for pair in pairs])

        return left(left, right), generate

    @overload(function, jit_options={"forceinline": True})
    def _implement(left: Any, right: Any) -> Any:
        if isinstance(left, _VectorType) and left == right:

            def implementation(left: Any, right: Any) -> Any:
                return apply(left, right)

            return implementation
        return None


def larger(left: Any, right: Any) -> Any:
    """Return the larger of two vectors' values in each lane. Only kernels can call it."""
    raise NotImplementedError


def where_positive(values: Any, test: Any) -> Any:
    """Return `values` in the lanes where `test` is above 0, else 0. Only kernels can call it."""
    raise NotImplementedError


def doubled(values: Any, times: Any) -> Any:
    """Return `values` times 2 to the low bits of `times`. Only kernels can call it."""
    raise NotImplementedError


def _add_to_exponents(builder: Any, values: Any, times: Any) -> Any:
    integers = ir.VectorType(ir.IntType(64), values.type.count)
    more = builder.shl(builder.bitcast(times, integers), integers([52] * integers.count))
    return builder.bitcast(builder.add(builder.bitcast(values, integers), more), values.type)


def _if_above(builder: Any, left: Any, right: Any, chosen: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), chosen, right)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(doubled, _add_to_exponents)
_define(larger, lambda builder, a, b: _if_above(builder, a, b, a))
_define(where_positive, lambda builder, a, b: _if_above(builder, b, b.type(None), a))
