"""`System` and `Problem`: dynamics, cost and constraints, written once on CasADi symbols, for every solver."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array, checked, for_each, whole
from armloop.common.errors import InputError, unknown
from armloop.dynamics.compiler.callbacks import Callback
from armloop.dynamics.compiler.kernel import Expression, flatten
from armloop.dynamics.compiler.memo import compiled, remembered
from armloop.dynamics.compiler.terms import Terms, symbols, trace, trace_terms

MAX_STEPS = 1_000_000  # a longer horizon is taken for a mistake, before it fills the memory
PENALTY = 30.0
"""The usual weight of a violation, as a residual. It suits constraints in radians beside costs of about 1."""
Built = TypeVar("Built")


def _parameters(given: Mapping[str, ArrayLike] | None) -> dict[str, Array]:
    """Return each parameter as (knots, size), with one row if it is constant."""
    return {name: checked(name, value, None, None) for name, value in (given or {}).items()}


def _blank(parameters: Mapping[str, Array]) -> dict[str, Array]:
    """Return the parameters' names and sizes without their values, on which no tracing depends."""
    return {name: np.zeros((1, value.shape[1])) for name, value in parameters.items()}


@remembered
def _trace_step(step: Callable[..., Any], nx: int, nu: int, parameters: Mapping[str, Array]) -> Expression:
    x, u, named = ca.SX.sym("x", nx), ca.SX.sym("u", nu), symbols(parameters)
    following = trace(step, [x, u], named)
    if following.numel() != nx:
        raise InputError(f"step returns {following.numel()} values, and nx is {nx}.")
    return Expression(ca.Function("step", [x, u, *named.values()], [following]))


class System:
    """Discrete-time dynamics.

    Args:
        step: `step(x, u)` gives the next state. It may also ask by name for `dt` and for its parameters.
        dt: The step in s.
        low, high: Limits on the control, which every solver keeps.
        parameters: Numbers or vectors by name. They are kernel inputs: changing one compiles nothing.

    Attributes:
        inputs: For an arm, what the control is; see `Arm.system`.
        balance: For a step `v += dt * a; q += dt * v`, which gives quicker derivatives: (x, u, dt, *parameters, a)
            -> (excess, damping, mass), where `a` makes `excess - damping * a` zero and `mass` is minus the Jacobian of
            `excess` in `a`. `damping` counts as constant.
        unsaturated: For servos: turns a problem on this system into one with their torque limits as a constraint.
    """

    inputs = "torque"
    balance: Expression | None = None
    unsaturated: "Callable[[Problem], Problem] | None" = None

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
        self.expression = _trace_step(step, nx, nu, _blank(self.parameters))
        self.built: dict[Any, Any] = {}

    @cached_property
    def function(self) -> Any:
        """(x, u, dt, *parameters) -> next x; None where only MuJoCo can take the step."""
        return self.expression.function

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


@dataclass(frozen=True)
class Cost:
    """A scalar cost `c`. As a running cost, a step costs `dt * c`."""

    function: Callable[..., Any]


@dataclass(frozen=True)
class LeastSquares:
    """Residuals `r`, as a list of scalars or vectors, that cost `|r|² / 2`; as a running cost, `dt` times that."""

    function: Callable[..., Any]


class _Form(NamedTuple):
    """What a problem is, apart from its system and its parameters' values."""

    running: Terms = Terms()
    final: Terms = Terms()
    constraints: Terms = Terms()


def _inputs(nx: int, nu: int, parameters: Mapping[str, Array]) -> tuple[list[Any], dict[str, Any]]:
    """Return symbols for x, u and a row of the table; and the parts of that row by name."""
    named = symbols(parameters)
    return [ca.SX.sym("x", nx), ca.SX.sym("u", nu), flatten(list(named.values()))], named


@remembered
def _extended(
    form: _Form, nx: int, nu: int, parameters: Mapping[str, Array], running: Cost | LeastSquares | None,
    final: Cost | LeastSquares | None, constraints: Callable[..., Any] | None,
) -> _Form:  # fmt: skip
    inputs, named = _inputs(nx, nu, parameters)

    def joined(label: str, function: Any, count: int, squared: bool = False) -> Terms:
        terms = trace_terms(function, inputs[:count], named) if function else {}
        return getattr(form, label).joined(inputs, [(name or label, term) for name, term in terms.items()], squared)

    return _Form(
        joined("running", running and running.function, 2, isinstance(running, LeastSquares)),
        joined("final", final and final.function, 1, isinstance(final, LeastSquares)),
        joined("constraints", constraints, 2),
    )


@remembered
def _penalized(form: _Form, nx: int, nu: int, parameters: Mapping[str, Array]) -> _Form:
    (inputs, named), held = _inputs(nx, nu, parameters), form.constraints
    running = named["_penalty"] * ca.fmax(held(*inputs) + named["_shift"], 0)
    final = ca.vertcat(*(0 if skip else ca.sqrt(named["dt"]) * running[i] for i, skip in enumerate(held.controlled)))
    running, final = ([(name, term) for name, term, _ in held.split(each)] for each in (running, final))
    return _Form(form.running.joined(inputs, running, True), form.final.joined(inputs, final, True))


@remembered
def _rearranged(form: _Form, nx: int, nu: int, parameters: Mapping[str, Array], before: list[str]) -> _Form:
    inputs, named = _inputs(nx, nu, parameters)
    old = [*inputs[:2], flatten([named[name] for name in before])]

    def moved(terms: Terms) -> Terms:
        return replace(terms, expression=terms.expression and Expression(ca.Function("terms", inputs, [terms(*old)])))

    return _Form(*map(moved, form))


class Problem:
    """A system with a cost to minimise over `steps` steps (None for no end).

    A cost's function may return its terms by name, in a dict, and runs then report each term's share.
    The running cost's function takes `(x, u)` and the final cost's takes `(x)`. Either may also ask by name
    for the time `t` (s), for `dt`, and for any parameter: `lambda x, u, t, target: ...`.

    Args:
        parameters: Numbers or vectors by name, or arrays (knots, size) that give one row for each step and
            hold their last row after that. They are kernel inputs: changing one compiles nothing.
        constraints: A function like the running cost's, whose values must each be at most 0 at every step. Those
            that do not depend on `u` hold for the last state too. Let them go below 0 inside: do not clip them.
    """

    def __init__(
        self,
        system: System,
        steps: int | None = None,
        running: Cost | LeastSquares | None = None,
        final: Cost | LeastSquares | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
        constraints: Callable[..., Any] | None = None,
    ) -> None:
        steps = None if steps is None else whole("steps", steps, 1, MAX_STEPS)
        self.system, self.steps, self.first, self._form = system, steps, 0, _Form()
        self.parameters = _parameters({"t": 0.0}) | system.parameters
        self._origins: dict[str, int] = {}  # the knot of a parameter's first row, if that is not 0
        self._extend(running, final, parameters, constraints)

    def _extend(self, running: Any, final: Any, parameters: Mapping[str, ArrayLike] | None, constraints: Any) -> None:
        for name, value in (added := _parameters(parameters)).items():
            if self.steps and 1 < len(value) < self.steps:
                raise InputError(f"Parameter {name!r} has {len(value)} rows, and needs one a step. Flatten a matrix.")
        for label, cost in (("running", running), ("final", final)):
            if not isinstance(cost, Cost | LeastSquares | None):
                raise InputError(f"The {label} cost must be a Cost or a LeastSquares, not {cost!r}.")
        if not (constraints is None or callable(constraints)):
            raise InputError(f"constraints must be one function, `lambda x, u: [...]`, not {constraints!r:.80}.")
        self.parameters, system = self.parameters | added, self.system
        self._form = _extended(self._form, system.nx, system.nu, _blank(self.parameters), running, final, constraints)
        self.built: dict[Any, Any] = {}

    def extended(
        self,
        running: Cost | LeastSquares | None = None,
        final: Cost | LeastSquares | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
        constraints: Callable[..., Any] | None = None,
    ) -> Self:
        """Return this problem with further costs, parameters and constraints. They may use its parameters too."""
        for name in self.parameters.keys() & (parameters or {}).keys():
            raise InputError(f"The problem already has a parameter {name!r}. Give the new one another name.")
        other = copy.copy(self)
        other._extend(running, final, parameters, constraints)
        return other

    def on(self, system: System) -> Self:
        """Return these costs and constraints on another system with the same state and control."""
        other, own = copy.copy(self), {name: self.parameters[name] for name in self.own_parameters}
        other.system, other.parameters, other.built = system, _parameters({"t": 0.0}) | system.parameters | own, {}
        other._form = _rearranged(self._form, system.nx, system.nu, _blank(other.parameters), list(self.parameters))
        return other

    @property
    def own_parameters(self) -> list[str]:
        """The names of the parameters, without the time and the system's."""
        return list(self.parameters)[1 + len(self.system.parameters) :]

    def penalized(self, weight: float = PENALTY) -> Self:
        """Return this problem with a cost in place of each constraint `g`: the running residual `weight * max(g, 0)`.

        Its last two parameters, `_shift` and `_penalty`, have an entry for each constraint: the residual is
        `_penalty * max(g + _shift, 0)`.
        """
        count, system = len(self.controlled), self.system
        if not 0 < weight < np.inf:
            raise InputError(f"The weight of a penalty must be a positive number, not {weight}.")
        if not count:
            return self
        other = copy.copy(self)
        other.parameters = self.parameters | {"_shift": np.zeros((1, count)), "_penalty": np.full((1, count), weight)}
        other._form, other.built = once(
            self, "penalized", lambda: (_penalized(self._form, system.nx, system.nu, _blank(other.parameters)), {})
        )
        return other

    @property
    def controlled(self) -> Array:
        """For each constraint, whether it depends on the control."""
        return np.array(self._form.constraints.controlled, bool)

    def require_unconstrained(self) -> None:
        """For a solver that would ignore constraints: refuse a problem that has any."""
        if len(self.controlled):
            raise InputError(
                "This solver cannot hold a problem's constraints. Use solve_ilqr, or give it "
                "`problem.penalized(weight)`, which makes them costs."
            )

    def outline(self) -> Self:
        """Return this problem without its horizon and its parameters' values: all that its kernels depend on."""
        other, system = copy.copy(self), copy.copy(self.system)
        system.dt, system.parameters, system.built = 1.0, _blank(system.parameters), {}
        other.system, other.steps, other.first, other._origins = system, None, 0, {}
        other.parameters, other.built = _blank(self.parameters), {}
        return other

    @property
    def running(self) -> Any:
        """The CasADi function (x, u, a row of `table()`) -> (r, c), where a step costs `|r|² / 2 + c`."""
        inputs, named = _inputs(self.system.nx, self.system.nu, self.parameters)
        residuals, rest = self._form.running.cost(*inputs)
        return ca.Function("cost", inputs, [ca.sqrt(named["dt"]) * residuals, named["dt"] * rest])

    @property
    def final(self) -> Any:
        """As `running`, for the final cost. It ignores `u`."""
        inputs, _ = _inputs(self.system.nx, self.system.nu, self.parameters)
        return ca.Function("cost", inputs, self._form.final.cost(*inputs))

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
        other._origins = {name: origin for name, origin in self._origins.items() if name not in values}
        return other

    def with_upcoming(self, **values: ArrayLike) -> Self:
        """As `with_parameters`, for a `window`: the rows count from its first knot, and not from the problem's."""
        other = self.with_parameters(**values)
        other._origins |= dict.fromkeys(values, self.first)
        return other

    @property
    def times(self) -> Array:
        """Of the knots, s, (steps + 1,)."""
        return np.arange(self.first, self.first + (self.steps or 0) + 1) * self.system.dt

    def rows(self, name: str) -> Array:
        """Return a parameter's value at each knot, (steps + 1, size)."""
        first = self.first - self._origins.get(name, 0)
        return self.parameters[name].take(np.arange(first, first + (self.steps or 0) + 1), axis=0, mode="clip")

    def table(self) -> Array:
        """Return (steps + 1, size): each knot's time, then all parameters. Without `steps`, the first row alone."""
        times, column = self.times, 0
        table = np.empty((len(times), sum(value.shape[1] for value in self.parameters.values())))
        for name, value in self.parameters.items():
            table[:, column : column + value.shape[1]] = value if len(value) == 1 else self.rows(name)
            column += value.shape[1]
        table[:, 0] = times
        return table

    def cost_terms(self, states: Array, controls: Array) -> dict[str, float]:
        """Return the cost of a trajectory, (steps + 1, nx) and (steps, nu), term by term."""
        table, totals = self.table(), dict[str, float]()
        for terms, knots, weights in (
            (self._form.running, (states[:-1], controls, table[:-1]), table[:-1, 1]),
            (self._form.final, (states[-1:], controls[-1:], table[-1:]), 1.0),
        ):
            for name, values, squared in terms.split(terms(*(rows.T for rows in knots)).full()) if terms.parts else ():
                totals[name] = totals.get(name, 0.0) + float(np.sum(weights * (values**2 / 2 if squared else values)))
        return totals

    def constraint_values(self, states: Array, controls: Array, table: Array | None = None) -> Array:
        """Return the constraints along a trajectory, (steps + 1, count); minus infinity where one does not apply.

        `table` saves time if the caller has it. A value that is not a number counts as infinite.
        """
        expression, controlled = self._form.constraints.expression, self.controlled
        values = np.empty((len(states), len(controlled)))
        if expression:
            table = (self.table() if table is None else table)[: len(states), : expression.sizes[2]]
            rows = np.ascontiguousarray(
                np.hstack([states, controls.take(range(len(states)), axis=0, mode="clip"), table]), float
            )
            once(self, "constraints", lambda: compiled(expression)).into(rows, values)
            values[np.isnan(values)], values[-1, controlled] = np.inf, -np.inf
        return values

    def violations(self, states: Array, controls: Array) -> dict[str, Array]:
        """Return for each named constraint by how much a trajectory passes it at each knot, or 0; (steps + 1,)."""
        worst = dict[str, Array]()
        for name, values, _ in self._form.constraints.split(self.constraint_values(states, controls).T):
            worst[name] = np.maximum(worst.get(name, 0.0), values.max(axis=0))
        return worst

    def stage(self, x: Any, u: Any, named: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """On symbols: the next state (`x` where MuJoCo takes the step), the running cost and the final cost."""
        row = flatten([named[name] for name in self.parameters])
        costs = (terms.cost(x, u, row) for terms in (self._form.running, self._form.final))
        running, final = (ca.densify(ca.sumsqr(residuals) / 2 + rest) for residuals, rest in costs)
        system = self.system
        following = system.function(x, u, *(named[name] for name in system.parameters)) if system.function else x
        return following, named["dt"] * running, final


def once(owner: System | Problem, key: Any, build: Callable[[], Built]) -> Built:
    """Return `build()`, made once for a system or problem and all the copies that share its kernels."""
    if key not in owner.built:
        owner.built[key] = build()
    return owner.built[key]
