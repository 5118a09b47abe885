"""`System` and `Problem`: dynamics and cost, written once on CasADi symbols, for every solver."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked, for_each, whole
from armloop.common.errors import ArmloopError, InputError, unknown
from armloop.dynamics.compiler.callbacks import Callback
from armloop.dynamics.compiler.kernel import flatten

MAX_STEPS = 1_000_000  # a longer horizon is taken for a mistake, before it fills the memory
Built = TypeVar("Built")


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


def _parameters(given: Mapping[str, ArrayLike] | None) -> dict[str, Array]:
    """Return each parameter as (knots, size), with one row if it is constant."""
    return {name: checked(name, value, None, None) for name, value in (given or {}).items()}


class System:
    """Discrete-time dynamics.

    Args:
        step: `step(x, u)` gives the next state. It may also ask by name for `dt` and for its parameters.
        dt: The step in s.
        low, high: Limits on the control, which every solver keeps.
        parameters: Numbers or vectors by name. They are kernel inputs: changing one compiles nothing.

    Attributes:
        function: (x, u, dt, *parameters) -> next x; None where only MuJoCo can take the step.
        inputs: For an arm, what the control is; see `Arm.system`.
    """

    inputs = "torque"

    def __init__(
        self,
        step: Callable[..., Any],
        nx: int,
        nu: int,
        dt: float,
        *,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        parameters: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if not dt > 0:
            raise InputError(f"dt is {dt}, and must be a positive number of seconds.")
        self.nx, self.nu, self.dt = nx, nu, float(dt)
        self.low, self.high = for_each("low", low, nu), for_each("high", high, nu)
        if not (self.low <= self.high).all():
            raise InputError(f"The control's limits cross: low is {self.low} and high is {self.high}.")
        self.parameters = _parameters({"dt": dt, **(parameters or {})})
        x, u, named = ca.SX.sym("x", nx), ca.SX.sym("u", nu), symbols(self.parameters)
        following = trace(step, [x, u], named)
        if following.numel() != nx:
            raise InputError(f"step returns {following.numel()} values, and nx is {nx}.")
        self.function: Any = ca.Function("step", [x, u, *named.values()], [following])
        self.built: dict[Any, Any] = {}

    def with_dt(self, dt: float) -> Self:
        """Return this system with another step, sharing its kernels. Its `step` must take `dt` by name."""
        other = copy.copy(self)
        other.dt, other.parameters = dt, self.parameters | _parameters({"dt": dt})
        return other

    def stepper(self, lanes: int, dtype: np.dtype) -> Callback:
        """Without a `function`: return what takes the step in a block of rollouts, ([cost, x, u], lane)."""
        raise NotImplementedError

    def differences(self, lanes: int, width: int) -> Callback:
        """Without a `function`: return what gives a knot's `[A, B]`, in rows of `width`, by finite differences."""
        raise NotImplementedError


def symbols(parameters: Mapping[str, Array]) -> dict[str, Any]:
    """Return a CasADi vector for each parameter."""
    return {name: ca.SX.sym(name, value.shape[1]) for name, value in parameters.items()}


@dataclass(frozen=True)
class Cost:
    """A scalar cost `c`. As a running cost, a step costs `dt * c`."""

    function: Callable[..., Any]


@dataclass(frozen=True)
class LeastSquares:
    """Residuals `r`, as a list of scalars or vectors, that cost `|r|² / 2`; as a running cost, `dt` times that."""

    function: Callable[..., Any]


class Problem:
    """A system with a cost to minimise over `steps` steps (None for no end).

    A cost's function may return its terms by name, in a dict, and runs then report each term's share.
    The running cost's function takes `(x, u)` and the final cost's takes `(x)`. Either may also ask by name
    for the time `t` (s), for `dt`, and for any parameter: `lambda x, u, t, target: ...`.

    Args:
        parameters: Numbers or vectors by name, or arrays (knots, size) that give one row for each step and
            hold their last row after that. They are kernel inputs: changing one compiles nothing.

    Attributes:
        running, final: CasADi functions (x, u, row) -> (r, c), where the cost is `|r|² / 2 + c` and `row` is
            a row of `table()`. The final cost ignores `u`.
    """

    def __init__(
        self,
        system: System,
        steps: int | None = None,
        running: Cost | LeastSquares | None = None,
        final: Cost | LeastSquares | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        steps = None if steps is None else whole("steps", steps, 1, MAX_STEPS)
        self.system, self.steps, self.first = system, steps, 0
        self.parameters = _parameters({"t": 0.0}) | system.parameters | _parameters(parameters)
        for name, value in self.parameters.items():
            if steps and 1 < len(value) < steps:
                raise InputError(f"Parameter {name!r} has {len(value)} rows, and needs one a step. Flatten a matrix.")
        x, u, named = ca.SX.sym("x", system.nx), ca.SX.sym("u", system.nu), symbols(self.parameters)
        inputs = [x, u, flatten(list(named.values()))]
        self._terms: dict[str, tuple[list[str], Any]] = {}

        def traced(label: str, cost: Cost | LeastSquares | None, leading: list[Any], weight: Any) -> Any:
            if not isinstance(cost, Cost | LeastSquares | None):
                raise InputError(f"The {label} cost must be a Cost or a LeastSquares, not {cost!r}.")
            terms = trace_terms(cost.function, leading, named) if cost else {}
            squared = isinstance(cost, LeastSquares)
            totals = weight * flatten([ca.sumsqr(term) / 2 if squared else ca.sum1(term) for term in terms.values()])
            self._terms[label] = [name or label for name in terms], ca.Function("terms", inputs, [totals])
            residuals = ca.sqrt(weight) * flatten(list(terms.values()) if squared else [])
            return ca.Function("cost", inputs, [residuals, ca.SX(0) if squared or not terms else ca.sum1(totals)])

        self.running, self.final = traced("running", running, [x, u], named["dt"]), traced("final", final, [x], 1.0)
        self.built: dict[Any, Any] = {}

    @property
    def horizon(self) -> int:
        """The number of steps, for solvers that need an end."""
        if self.steps is None:
            raise InputError("This solver needs a horizon. Give the Problem its `steps`.")
        return self.steps

    def window(self, first: int, steps: int) -> Self:
        """Return `steps` steps of this problem from step `first` on, sharing its kernels."""
        other = copy.copy(self)
        other.first, other.steps = self.first + first, steps
        return other

    def with_parameters(self, **values: ArrayLike) -> Self:
        """Return this problem with other values for some parameters, sharing its kernels."""
        other = copy.copy(self)
        other.parameters = dict(self.parameters)
        for name, value in values.items():
            if name not in self.parameters:
                raise unknown("parameter", name, self.parameters)
            other.parameters[name] = checked(name, value, None, self.parameters[name].shape[1])
        return other

    def table(self) -> Array:
        """Return (steps + 1, size): each knot's time, then all parameters. Without `steps`, the first row alone."""
        knots = np.arange(self.first, self.first + (self.steps or 0) + 1)
        table = np.hstack([value.take(knots, axis=0, mode="clip") for value in self.parameters.values()])
        table[:, 0] = knots * self.system.dt
        return table

    def cost_terms(self, states: Array, controls: Array) -> dict[str, float]:
        """Return the cost of a trajectory, (steps + 1, nx) and (steps, nu), term by term."""
        table, totals = self.table(), dict[str, float]()
        knots = {"running": (states[:-1], controls, table[:-1]), "final": (states[-1:], controls[-1:], table[-1:])}
        for label, (names, function) in self._terms.items():
            values = function(*(rows.T for rows in knots[label])).full().sum(axis=1) if names else []
            for name, value in zip(names, values, strict=True):
                totals[name] = totals.get(name, 0.0) + float(value)
        return totals

    def stage(self, x: Any, u: Any, named: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """On symbols: the next state (`x` where MuJoCo takes the step), the running cost and the final cost."""
        row = flatten([named[name] for name in self.parameters])
        running, final = (ca.densify(ca.sum1(function(x, u, row))) for _, function in self._terms.values())
        if self.system.function is None:
            return x, running, final
        return self.system.function(x, u, *(named[name] for name in self.system.parameters)), running, final


def once(owner: System | Problem, key: Any, build: Callable[[], Built]) -> Built:
    """Return `build()`, made once for a system or problem and all the copies that share its kernels."""
    if key not in owner.built:
        owner.built[key] = build()
    return owner.built[key]
