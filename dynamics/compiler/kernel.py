"""Kernels: CasADi functions compiled for this CPU, cached on disk, and callable from Numba loops."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import casadi as ca
import llvmlite
import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import ArrayLike, DTypeLike

from armloop.common.arrays import Array
from armloop.common.cache import cached
from armloop.common.errors import InputError
from armloop.common.jit import jit, source_of
from armloop.common.progress import progress
from armloop.dynamics.compiler import codegen, interpreter

# Operations that are compiled, by how often a kernel runs. A longer one is interpreted, four to six times as slowly.
_MOST_COMPILED = {"seldom": 1_000, "usual": 6_000, "often": 30_000, "most": 100_000}


@functools.cache
def host_cpu() -> tuple[str, str]:
    """Return the CPU's name and features, as Numba sees them: `NUMBA_CPU_NAME` and the like apply here too."""
    from numba.core import codegen, config

    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return config.CPU_NAME or llvm.get_host_cpu_name(), features


def vector_bits() -> int:
    """Return the width of this CPU's vectors."""
    features = host_cpu()[1].split(",")
    return 512 if "+avx512f" in features else 256 if "+avx" in features else 128


@functools.cache
def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple())


def _machine() -> Any:
    return _target().create_target_machine(*host_cpu(), opt=1, reloc="pic", codemodel="small")


_engines: list[Any] = []  # machine code lives as long as its engine


@functools.cache
def _link(code: bytes) -> int:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address("kernel"))


@intrinsic
def call(_: Any, address: Any, varied: Any, shared: Any, out: Any) -> Any:
    """In a Numba loop: run the kernel at `address` on the memory of three C-contiguous arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[1:], arguments[1:], strict=True)
        pointers = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(arguments[0], prototype.as_pointer()), pointers)

    return types.void(types.int64, varied, shared, out), generate


@jit
def evaluate(address: int, lanes: int, places: Array, rows: Array, out: Array) -> None:
    """Run a float64 kernel on `rows` (samples, all inputs), and set the nonzeros of `out` (samples, width)."""
    block = np.zeros((rows.shape[1], lanes))
    results = np.empty((len(places), lanes))
    for first in range(0, len(rows), lanes):
        used = min(lanes, len(rows) - first)
        for lane in range(used):
            for i in range(rows.shape[1]):
                block[i, lane] = rows[first + lane, i]
        call(address, block, block, results)
        for lane in range(used):
            for i in range(len(places)):
                out[first + lane, places[i]] = results[i, lane]


def flatten(matrices: Sequence[Any]) -> Any:
    """Return one column with the entries of all these matrices, each row by row."""
    return ca.vertcat(ca.SX(0, 1), *[ca.vec(ca.SX(matrix).T) for matrix in matrices])


class Expression:
    """A CasADi function as text, which is only parsed again if it is needed.

    Attributes:
        digest: Differs for any other function.
        sizes: Of its inputs.
        operations: About how many it takes.
    """

    def __init__(self, function: Any) -> None:
        self.function, self._text = function, function.serialize()
        self.digest = hashlib.sha256(self._text.encode()).hexdigest()
        self.sizes = [function.numel_in(i) for i in range(function.n_in())]
        self.operations: int = function.n_instructions()

    @functools.cached_property
    def function(self) -> Any:
        """The function itself."""
        return ca.Function.deserialize(self._text)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "function"}


class Kernel:
    """A CasADi SX function in machine code that evaluates `lanes` samples at once.

    From Python, call it on arrays. From Numba, `call(kernel.address, varied, shared, out)` takes the inputs end
    to end as `varied` (element, lane) and `shared` (element,), and fills `out` (len(places), lane) with the
    outputs' structural nonzeros. `places` says where those lie in the outputs laid end to end, row by row.

    Args:
        function: What to compile; an `Expression` will do.
        derive: Makes the function to compile from `function`, such as its Jacobian.
            It runs only when the cache has no entry, so it must be a module-level function.
        shared: How many of the last inputs have one value for all lanes.
        lanes: 1 gives scalar code; the default fills this CPU's vectors.
        use: How much of the time it runs, which decides how long a kernel is still worth compiling.
    """

    def __init__(
        self,
        function: Any,
        derive: Callable[[Any], Any] | None = None,
        *,
        shared: int = 0,
        dtype: DTypeLike = np.float64,
        lanes: int | None = None,
        use: Literal["seldom", "usual", "often", "most"] = "usual",
    ) -> None:
        dtype = np.dtype(dtype)
        self.lanes = lanes or vector_bits() // (8 * dtype.itemsize)
        source = function if isinstance(function, Expression) else Expression(function)
        self._sizes = source.sizes

        def build() -> bytes:
            with progress("Compiling the model (once)"):
                return _compile(derive(source.function) if derive else source.function, shared, dtype, self.lanes, use)

        recipe = (derive.__name__, source_of(derive)) if derive else ()
        tools = (ca.__version__, llvmlite.__version__, *map(source_of, (codegen, interpreter, Kernel)), host_cpu())
        built = cached(repr((source.digest, recipe, shared, dtype, self.lanes, use, tools)), build)
        outputs, nonzeros = np.frombuffer(built, np.int32, 2)
        layout = np.frombuffer(built, np.int32, 2 * outputs + nonzeros, offset=8)
        self._shapes = layout[: 2 * outputs].reshape(-1, 2).tolist()
        self._code = built[8 + layout.nbytes :]
        self.places = layout[2 * outputs :].astype(np.uint32)
        self.width = sum(rows * columns for rows, columns in self._shapes)
        self.address = _link(self._code)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, address=_link(state["_code"]))

    def into(self, rows: Array, out: Array) -> None:
        """Evaluate C-contiguous float64 `rows` (samples, all inputs) into the nonzeros of `out` (samples, width)."""
        evaluate(self.address, self.lanes, self.places, rows, out)

    def __call__(self, *inputs: ArrayLike) -> Any:
        """Evaluate inputs of shape (..., size), which broadcast. Returns each output as (..., rows[, columns])."""
        arrays = [np.atleast_1d(value) for value in inputs]
        sizes = [array.shape[-1] for array in arrays]
        if sizes != self._sizes:
            raise InputError(f"The last axes have lengths {sizes}, and need {self._sizes}.")
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
        rows = np.empty((*batch, sum(sizes)))
        for array, end in zip(arrays, itertools.accumulate(sizes), strict=True):
            rows[..., end - array.shape[-1] : end] = array
        out = np.zeros((math.prod(batch), self.width))
        self.into(rows.reshape(len(out), sum(sizes)), out)
        results, start = [], 0
        for height, columns in self._shapes:
            shape = (height,) if columns == 1 else (height, columns)
            results.append(out[:, start : start + height * columns].reshape(batch + shape))
            start += height * columns
        return results[0] if len(results) == 1 else results


def _compile(function: Any, shared: int, dtype: np.dtype, lanes: int, use: str) -> bytes:
    """Return the outputs' layout as int32, followed by an object file."""
    inputs = function.sx_in()
    outputs = function.call(inputs)
    flat, varied = ca.cse(flatten(outputs)), len(inputs) - shared
    packed = ca.Function("kernel", [flatten(inputs[:varied]), flatten(inputs[varied:])], [flat])
    write = codegen.write_ir if packed.n_instructions() < _MOST_COMPILED[use] else interpreter.write_interpreter
    module = llvm.parse_assembly(write(packed, dtype, lanes))
    module.triple = llvm.get_process_triple()
    shapes = [size for output in outputs for size in output.shape]
    layout = np.array([len(outputs), flat.nnz(), *shapes, *flat.sparsity().row()], np.int32)
    return layout.tobytes() + bytes(_machine().emit_object(module))
