"""Makes Numba compile faster, above all by optimising a loop once, together with all that it calls.

By itself Numba optimises every function and makes machine code of it, and does both again inside each caller.
That is half of its time, and only the outermost function's code ever runs.
"""

import contextlib
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, errors, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class _Library(codegen.JITCodeLibrary):
    """A function that Python cannot call is left as it was lowered, for its callers to take in."""

    _runs = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        defined = list(self.get_defined_functions())
        self._runs = any(function.name.startswith("_ZN7cpython") for function in defined)
        if not self._runs:
            return
        for function in defined:
            if function.name.startswith("_ZN7armloop"):  # so that no copy is kept of what has been inlined
                function.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(speed_level=2 + self._codegen.vectorize)
        options.loop_vectorization = options.loop_unrolling = self._codegen.vectorize
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        if self._runs:
            super()._finalize_final_module()
        else:
            self._finalize_dynamic_globals()
            self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return super().get_pointer_to_function(name) if self._runs else 0


class Pipeline(compiler.CompilerBase):
    """Numba's passes, without those that only search for what armloop's loops do not use."""

    def define_pipelines(self) -> list[Any]:
        passes, idle = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state), [NopythonRewrites]
        if not any(isinstance(constant, CodeType) for constant in self.state.func_id.code.co_consts):
            idle.append(InlineClosureLikes)
        passes.passes = [each for each in passes.passes if each[0] not in idle]
        passes.finalize()
        return [passes]


_PLAIN_TEXT = SimpleNamespace(**dict.fromkeys(errors._ColorScheme.__abstractmethods__, str))
_arithmetic: dict[Any, Any] = {}  # signatures of operators on numbers, which Numba looks up among all NumPy's loops


@contextlib.contextmanager
def _replaced(owner: Any, **values: Any) -> Iterator[None]:
    before = {name: vars(owner)[name] for name in values if name in vars(owner)}
    vars(owner).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(owner)[name]
        vars(owner).update(before)


@contextlib.contextmanager
def optimising_once(context: Any, vectorize: bool) -> Iterator[None]:
    """Within this, the functions that Numba compiles for its target `context` get no code unless Python calls them."""
    generator, typing = context.codegen(), context.typing_context

    def set_env(name: str, environment: Any) -> None:
        if generator._engine.get_global_value_address(name):
            type(generator).set_env(generator, name, environment)

    def resolve(function: Any, arguments: Any, keywords: Any) -> Any:
        numbers = all(isinstance(each, types.Number | types.Boolean) for each in arguments)
        if keywords or not (numbers and isinstance(function, BuiltinFunctionType)):
            return type(typing).resolve_function_type(typing, function, arguments, keywords)
        key = function, *arguments
        _arithmetic[key] = _arithmetic.get(key) or type(typing).resolve_function_type(typing, function, arguments, {})
        return _arithmetic[key]

    with global_compiler_lock:
        rtsys.initialize(context)
        with (
            _replaced(generator, _library_class=_Library, set_env=set_env, vectorize=vectorize),
            _replaced(typing, resolve_function_type=resolve),
            _replaced(errors, _termcolor_inst=_PLAIN_TEXT),  # it colours messages that nobody will see
        ):
            yield
