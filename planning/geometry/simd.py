"""Short vectors for Numba loops, whose own vectoriser gives up on code that branches.

A `Vector` is 32 bytes: eight float32 lanes, or a point as four float64 with a zero in the last. LLVM splits it where
registers are narrower. `+`, `-`, `*` and `abs` work lane by lane, also with a number on either side, `vector[i]` reads
a lane, and `a < b` gives an integer with a bit for each lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_INDEX, _FUSED = ir.IntType(32), ("contract",)


class Vector(types.Type):
    """Numba's type of a vector of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 256 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


_LANES, _POINT = Vector(types.float32), Vector(types.float64)


def _kind(*operands: Any) -> Vector | None:
    return next((operand for operand in operands if isinstance(operand, Vector)), None)


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


def _widened(context: Any, builder: Any, value: Any, given: Any, kind: Any) -> Any:
    """Return a vector as it is, and a number in every lane."""
    if isinstance(given, Vector):
        return value
    empty, number = context.get_value_type(kind)(ir.Undefined), context.cast(builder, value, given, kind.dtype)
    return _shuffled(builder, builder.insert_element(empty, number, _INDEX(0)), [0] * kind.count)


def _lowering(write: Callable[..., Any]) -> Callable[..., Any]:
    """Return Numba's code generator for `write(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, operands = _kind(*signature.args) or _LANES, zip(values, signature.args, strict=True)
        return write(builder, *(_widened(context, builder, value, given, kind) for value, given in operands))

    return generate


def _llvm(builder: Any, name: str, vector: Any) -> Any:
    suffix = f"v{vector.type.count}f{256 // vector.type.count}"
    prototype = ir.FunctionType(vector.type, [vector.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}.{suffix}"), [vector])


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _bits(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count)), ir.IntType(64))


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    count = vector.type.count
    for flip in (4, 2, 1)[count == 4 :]:
        vector = combine(vector, _shuffled(builder, vector, [lane ^ flip for lane in range(count)]))
    return builder.extract_element(vector, _INDEX(0))


def _define(operation: Any, write: Callable[..., Any], result: Any = None) -> None:
    type_callable(operation)(lambda context: lambda a, b: _kind(a, b) and (result or _kind(a, b)))
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *operands)(_lowering(write))


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_define(operator.lt, _bits, types.int64)
type_callable(abs)(lambda context: lambda a: _kind(a))
lower_builtin(abs, Vector)(_lowering(lambda builder, a: _llvm(builder, "fabs", a)))
type_callable(operator.getitem)(lambda context: lambda a, lane: a.dtype if isinstance(a, Vector) else None)
lower_builtin(operator.getitem, Vector, types.Integer)(lambda _, builder, __, values: builder.extract_element(*values))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    first = array if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, array).data
    return builder.gep(first, [index])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at a flat `index` of a contiguous array or a pointer. No bounds are checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(builder.bitcast(_address(context, builder, array, *values), kind.as_pointer()), align=4)

    return Vector(array.dtype)(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values[:2]), values[2].type.as_pointer())
        builder.store(values[2], address, align=4)

    return types.void(array, types.int64, Vector(array.dtype)), generate


@intrinsic
def point(_: Any, array: Any, index: Any, stride: Any) -> Any:
    """Return the point whose coordinates are `stride` apart in a contiguous array, from a flat `index` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, address = context.get_value_type(_POINT)([0.0] * 4), _address(context, builder, array, *values[:2])
        for axis in range(3):
            number = context.cast(builder, builder.load(address), array.dtype, types.float64)
            result, address = builder.insert_element(result, number, _INDEX(axis)), builder.gep(address, [values[2]])
        return result

    return _POINT(array, types.int64, types.int64), generate


@intrinsic
def lanes(_: Any, number: Any) -> Any:
    """Return `number` in eight lanes."""
    return _LANES(number), _lowering(lambda builder, a: a)


@intrinsic
def lane_numbers(_: Any) -> Any:
    """Return 0 to 7."""
    return _LANES(), lambda context, *_: context.get_value_type(_LANES)([float(lane) for lane in range(LANES)])


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """Return the larger in each lane."""
    return a(a, b), _lowering(_larger)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where `a < b`, and `otherwise` in the rest."""
    write = _lowering(lambda builder, a, b, *choices: builder.select(builder.fcmp_ordered("<", a, b), *choices))
    return a(a, b, then, otherwise), write


@intrinsic
def root(_: Any, a: Any) -> Any:
    """Return the square root in each lane."""
    return a(a), _lowering(lambda builder, a: _llvm(builder, "sqrt", a))


@intrinsic
def following(_: Any, a: Any) -> Any:
    """Return in each of eight lanes what the next one holds. The last stays."""
    return a(a), _lowering(lambda builder, a: _shuffled(builder, a, [*range(1, LANES), LANES - 1]))


@intrinsic
def greatest(_: Any, a: Any) -> Any:
    """Return the largest of the lanes."""
    return a.dtype(a), _lowering(lambda builder, a: _fold(builder, a, lambda a, b: _larger(builder, a, b)))


@intrinsic
def dot(_: Any, a: Any, b: Any) -> Any:
    """Return the scalar product."""
    return a.dtype(a, b), _lowering(lambda builder, a, b: _fold(builder, builder.fmul(a, b), builder.fadd))


@intrinsic
def first_lane(_: Any, bits: Any) -> Any:
    """Return the first lane whose bit is set. There must be one."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))
