"""Makes Numba optimise a loop once, together with all that it calls.

By itself Numba optimises every function and makes machine code of it, and does both again inside each caller.
That is half of its time, and only the outermost function's code ever runs.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys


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


@contextlib.contextmanager
def optimising_once(context: Any, vectorize: bool) -> Iterator[None]:
    """Within this, the functions that Numba compiles for its target `context` get no code unless Python calls them."""
    generator = context.codegen()

    def set_env(name: str, environment: Any) -> None:
        if generator._engine.get_global_value_address(name):
            type(generator).set_env(generator, name, environment)

    with global_compiler_lock:
        rtsys.initialize(context)
        generator._library_class, generator.set_env, generator.vectorize = _Library, set_env, vectorize
        try:
            yield
        finally:
            del generator._library_class, generator.set_env, generator.vectorize
