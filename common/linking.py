"""Makes Numba compile faster, above all by optimising a loop once, together with all that it calls.

By itself Numba optimises every function and makes machine code of it, and does both again inside each caller.
That is half of its time, and only the outermost function's code ever runs.
"""

import contextlib
import gc
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, errors, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.typing import Context
from numba.core.typing.templates import builtin_registry
from numba.core.untyped_passes import InlineClosureLikes

from armloop.common.lowering import Lowering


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
        passes.passes = [
            (Lowering if each is NativeLowering else each, name) for each, name in passes.passes if each not in idle
        ]
        passes.finalize()
        return [passes]


_PLAIN_TEXT = SimpleNamespace(**dict.fromkeys(errors._ColorScheme.__abstractmethods__, str))
_answers: dict[Any, Any] = {}


def _remembering(search: Callable[..., Any]) -> Callable[..., Any]:
    """Return one of Numba's searches among all its templates, made only once for the same types."""

    answers = _answers.setdefault((search, len(builtin_registry.globals)), {})  # an import may have added overloads

    def recall(*arguments: Any) -> Any:
        key = tuple(tuple(each) if type(each) in (list, dict) else each for each in arguments)
        if not all(map(_is_plain, key)):
            return search(*arguments)
        if key not in answers:
            answers[key] = search(*arguments)
        return answers[key]

    return recall


def _is_plain(value: Any) -> bool:
    """Return whether a value is all that it says: not a constant, a keyword or a call that is still being typed."""
    if type(value) is tuple:
        return all(isinstance(each, types.Type) for each in value)
    return (
        isinstance(value, types.Type | str | BuiltinFunctionType | Context) and type(value) is not types.RecursiveCall
    )


@contextlib.contextmanager
def _replaced(owner: Any, **values: Any) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name, value in values.items():
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, value)
        yield


@contextlib.contextmanager
def optimising_once(context: Any, vectorize: bool) -> Iterator[None]:
    """Within this, the functions that Numba compiles for its target `context` get no code unless Python calls them."""
    generator, typing = context.codegen(), context.typing_context

    def set_env(name: str, environment: Any) -> None:
        if generator._engine.get_global_value_address(name):
            type(generator).set_env(generator, name, environment)

    searches = "resolve_function_type", "resolve_getattr", "resolve_value_type"
    with global_compiler_lock, contextlib.ExitStack() as undo:
        if gc.isenabled():  # it would search Numba's growing heap over and over
            gc.disable()
            undo.callback(gc.enable)
        rtsys.initialize(context)
        with (
            _replaced(generator, _library_class=_Library, set_env=set_env, vectorize=vectorize),
            _replaced(typing, **{name: _remembering(getattr(typing, name)) for name in searches}),
            _replaced(types.Function, get_call_type=_remembering(types.BaseFunction.get_call_type)),
            _replaced(errors, _termcolor_inst=_PLAIN_TEXT),  # it colours messages that nobody will see
        ):
            yield
