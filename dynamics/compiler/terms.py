"""From Python functions on CasADi symbols to the named terms of costs and constraints."""

import inspect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import ArmloopError, InputError, unknown
from armloop.dynamics.compiler.kernel import Expression, flatten


def trace(function: Callable[..., Any], leading: list[Any], named: Mapping[str, Any]) -> Any:
    """Return the result of `trace_terms` as one column."""
    return flatten(list(trace_terms(function, leading, named).values()))


def trace_terms(function: Callable[..., Any], leading: list[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Call a user's function on symbols: `leading` in order, then whichever of `named` it asks for by name.

    It may return a number, a vector, a list of those, or a mapping from names to any of them.
    """
    further = list(inspect.signature(function).parameters.values())[len(leading) :]
    plain = [each for each in further if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    wanted = [each.name for each in plain if each.name in named or each.default is each.empty]
    for name in wanted:
        if name not in named:
            raise unknown("parameter", name, named)
    try:
        result = function(*leading, **{name: named[name] for name in wanted})
        terms = result if isinstance(result, dict) else {"": result}
        return {name: ca.densify(flatten(list(term) if is_list(term) else [term])) for name, term in terms.items()}
    except ArmloopError:
        raise
    except (RuntimeError, TypeError, NotImplementedError) as error:
        raise InputError(
            f"{getattr(function, '__name__', function)} failed on symbols: {str(error).splitlines()[-1]} "
            "Use casadi's functions (sin, fmax, if_else) in place of `math` and `if`."
        ) from error


def is_list(value: Any) -> bool:
    """Return whether `value` holds separate entries, which may be symbols, rather than being one matrix."""
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)


def symbols(parameters: Mapping[str, Array]) -> dict[str, Any]:
    """Return a CasADi vector for each parameter."""
    return {name: ca.SX.sym(name, value.shape[1]) for name, value in parameters.items()}


@dataclass(frozen=True)
class Terms:
    """Named vectors that depend on a knot.

    Attributes:
        parts: Each term's name, its length, and whether it is a residual that costs half its square.
        expression: (x, u, a row of a problem's table) -> all terms end to end. The row may have grown since.
        controlled: For each entry, whether it depends on `u`.
    """

    parts: tuple[tuple[str, int, bool], ...] = ()
    expression: Expression | None = None
    controlled: tuple[bool, ...] = ()

    def split(self, values: Any) -> list[tuple[str, Any, bool]]:
        """Return `parts`, with each term's rows of `values` in place of its length."""
        ends = itertools.accumulate(size for _, size, _ in self.parts)
        return [
            (name, values[end - size : end, :], squared)
            for (name, size, squared), end in zip(self.parts, ends, strict=True)
        ]

    def __call__(self, x: Any, u: Any, row: Any) -> Any:
        """Return all terms end to end, for symbols or for numbers with a knot in each column."""
        if self.expression is None:
            return ca.SX(0, 1)
        return self.expression.function(x, u, row[: self.expression.sizes[2], :])

    def joined(self, inputs: list[Any], terms: list[tuple[str, Any]], squared: bool = False) -> "Terms":
        """Return these terms and further ones, which are written on the symbols `inputs`: x, u and the row."""
        terms = [(name, term) for name, term in terms if term.numel()]
        if not terms:
            return self
        values = ca.densify(ca.vertcat(self(*inputs), *(term for _, term in terms)))
        parts = self.parts + tuple((name, term.numel(), squared) for name, term in terms)
        controlled = tuple(ca.which_depends(values, inputs[1], 1, True))
        return Terms(parts, Expression(ca.Function("terms", inputs, [values])), controlled)

    def cost(self, x: Any, u: Any, row: Any) -> tuple[Any, Any]:
        """On symbols: the residuals `r` and the rest `c` of the cost `|r|² / 2 + c`."""
        terms = self.split(self(x, u, row))
        rest = sum((ca.sum1(term) for _, term, squared in terms if not squared), ca.SX(0))
        return flatten([term for _, term, squared in terms if squared]), rest
