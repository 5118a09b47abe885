"""Plain pointers for Numba loops. An array is a dozen words to pass and to compile; an address is one.

Whoever hands out an address keeps its array alive, and nothing checks the bounds.
"""

from typing import Any, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

integer: Any = np.int64
"""Makes a constant a plain integer. Numba would compile a function anew for each constant that it is called with."""


def record_dtype(layout: type) -> np.dtype:
    """Return the dtype whose fields are the annotations of a class."""
    return np.dtype((np.record, np.dtype(list(get_type_hints(layout).items()), align=True)))


def pointer_to(dtype: Any) -> Any:
    """Return `at(address, index)` for compiled code: that record of an array, or a pointer to that number."""
    item = numba.from_dtype(np.dtype(dtype))
    kind = item if isinstance(item, types.Record) else types.CPointer(item)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        offset = builder.mul(values[1], values[1].type(np.dtype(dtype).itemsize))
        return builder.inttoptr(builder.add(values[0], offset), context.get_value_type(kind))

    @intrinsic
    def at(_: Any, address: Any, index: Any) -> Any:
        return kind(types.int64, types.int64), generate

    return at


@intrinsic
def run_kernel(_: Any, address: Any, varied: Any, shared: Any, out: Any) -> Any:
    """`kernel.call` on pointers."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in values[1:]])
        builder.call(builder.inttoptr(values[0], prototype.as_pointer()), values[1:])

    return types.void(types.int64, varied, shared, out), generate


floats, doubles, octets = pointer_to(np.float32), pointer_to(np.float64), pointer_to(np.uint8)
