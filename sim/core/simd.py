"""SIMD operations on adjacent array elements, written in LLVM because numba does not vectorise short loops.

A vector's lanes hold floats that are never NaN, or unsigned integers that wrap round. A second operand may be a scalar.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from entrench.models.jit import instruction

_ELEMENTS = {types.float64: ir.DoubleType(), types.float32: ir.FloatType(), types.uint32: ir.IntType(32)}
_INT = ir.IntType(64)
_NO_NAN = ("nnan", "nsz")


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count, self.vector = element, count, ir.VectorType(_ELEMENTS[element], count)
        super().__init__(f"Vector({element}, {count})")


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _code(body: Callable[..., Any]) -> Any:
    return lambda context, builder, signature, arguments: body(builder, *arguments)


def _call(builder: Any, name: str, result: Any, lanes: Any, **flags: Any) -> Any:
    name = f"llvm.{name}.v{lanes.type.count}{lanes.type.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [lanes.type]), name)
    return builder.call(function, [lanes], **flags)


def _spread(builder: Any, value: Any, count: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def _binary(on_floats: Callable[..., Any] | None, on_integers: Callable[..., Any] | None) -> Any:
    def operation(typing: Any, lanes: Any, other: Any) -> Any:
        body: Any = on_integers if lanes.element == types.uint32 else on_floats
        signature = lanes(lanes, other if other == lanes else lanes.element)
        return signature, _code(lambda builder, a, b: body(builder, a, _spread(builder, b, lanes.count)))

    return instruction(operation)


add = _binary(ir.IRBuilder.fadd, ir.IRBuilder.add)
# These two may be fused into one instruction, with one rounding: they are for bounds, never for exact keys.
rough_add = _binary(partial(ir.IRBuilder.fadd, flags=("contract",)), None)
rough_multiply = _binary(partial(ir.IRBuilder.fmul, flags=("contract",)), None)
mask = _binary(None, ir.IRBuilder.and_)
larger = _binary(None, lambda builder, a, b: builder.select(builder.icmp_unsigned(">", a, b), a, b))
smaller = _binary(None, lambda builder, a, b: builder.select(builder.icmp_unsigned("<", a, b), a, b))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), lanes.vector.as_pointer())


@instruction
def load(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Return `count` elements of an array, from `start`, as a vector."""
    lanes = Vector(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes), align=4)

    return lanes(array, types.int64, count), generate


@instruction
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # The fence stops LLVM from making a masked store of this, which is very slow on some processors.
        whole = _call(builder, "arithmetic.fence", lanes.vector, arguments[2])
        builder.store(whole, _address(context, builder, signature, arguments, lanes), align=4)

    return types.void(array, types.int64, lanes), generate


@instruction
def prefetch(typing: Any, array: Any, place: Any) -> Any:
    """Start to bring an element into the cache. A place beyond the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, flag = context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # To read, to keep, and as data.

    return types.void(array, types.int64), generate


@instruction
def numbered(typing: Any, count: Any) -> Any:
    """Return the vector 0, 1, 2, ... of `count` lanes."""
    lanes = Vector(types.uint32, count.literal_value)
    return lanes(count), _code(lambda builder, _: lanes.vector(list(range(lanes.count))))


@instruction
def bits(typing: Any, lanes: Any) -> Any:
    """Read float32 lanes as integers."""
    integers = Vector(types.uint32, lanes.count)
    return integers(lanes), _code(lambda builder, values: builder.bitcast(values, integers.vector))


@instruction
def replace(typing: Any, lanes: Any, lane: Any, value: Any) -> Any:
    """Return the vector with one lane set to `value`."""

    def body(builder: Any, old: Any, lane: Any, new: Any) -> Any:
        numbers = ir.VectorType(_INT, lanes.count)(list(range(lanes.count)))
        chosen = builder.icmp_signed("==", numbers, _spread(builder, lane, lanes.count))
        return builder.select(chosen, _spread(builder, new, lanes.count), old)

    return lanes(lanes, types.int64, lanes.element), _code(body)


@instruction
def highest(typing: Any, lanes: Any) -> Any:
    name, flags = ("vector.reduce.umax", ()) if lanes.element == types.uint32 else ("vector.reduce.fmax", _NO_NAN)
    return lanes.element(lanes), _code(lambda builder, a: _call(builder, name, a.type.element, a, fastmath=flags))


@instruction
def first_equal(typing: Any, lanes: Any, value: Any) -> Any:
    """Return the first lane that equals `value`. There must be one."""

    def body(builder: Any, values: Any, wanted: Any) -> Any:
        equal = builder.fcmp_ordered("==", values, _spread(builder, wanted, lanes.count))
        return builder.cttz(builder.zext(builder.bitcast(equal, ir.IntType(lanes.count)), _INT), cgutils.true_bit)

    return types.int64(lanes, lanes.element), _code(body)


@instruction
def all_below(typing: Any, lanes: Any, value: Any) -> Any:
    """Return whether every lane is less than `value`. Here a lane may be NaN, which is not less."""

    def body(builder: Any, values: Any, limit: Any) -> Any:
        below = builder.fcmp_ordered("<", values, _spread(builder, limit, lanes.count))
        return builder.icmp_signed("==", builder.bitcast(below, ir.IntType(lanes.count)), ir.IntType(lanes.count)(-1))

    return types.boolean(lanes, lanes.element), _code(body)
