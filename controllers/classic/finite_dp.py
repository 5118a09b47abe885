"""Dynamic programming over finitely many states and actions. Costs are minimised: a reward is minus a cost."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import spsolve

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError, require_at_most, unknown
from armloop.controllers.solvers.dp.convergence import check_discount

MAX_ENTRIES = 200_000_000  # 1.6 GB for one table
MAX_SWEEPS = 1_000_000  # enough for value iteration with a discount of 0.9999


class FiniteProblem:
    """States and actions are any hashable labels. For rules that change with time, put time in the state.

    Args:
        step: `step(state, action)` gives the next state, or a dict from next states to their probabilities.
            An action that can lead outside `states` is forbidden.
        cost: `cost(state, action)`; infinity forbids the action.
        final: `final(state)` is the cost of ending there; infinity forbids ending there.
    """

    def __init__(
        self,
        states: Iterable[Hashable],
        actions: Iterable[Hashable],
        step: Callable[[Any, Any], Any],
        cost: Callable[[Any, Any], float],
        final: Callable[[Any], float] | None = None,
    ) -> None:
        self.states, self.actions = list(dict.fromkeys(states)), list(dict.fromkeys(actions))
        self._places = {state: place for place, state in enumerate(self.states)}
        count, width = len(self.states), len(self.actions)
        if not count * width:
            raise InputError("A finite problem needs at least one state and one action.")
        require_at_most("The number of states times actions", count * width, MAX_ENTRIES)
        self.costs = np.full((count, width), math.inf)
        self.final = None if final is None else np.array([final(state) for state in self.states], dtype=float)
        starts, places = [0], []
        chances: list[float] = []
        for row, state in enumerate(self.states):
            for column, action in enumerate(self.actions):
                outcomes = _outcomes(step, state, action)
                if outcomes.keys() <= self._places.keys():
                    self.costs[row, column] = cost(state, action)
                    places += [self._places[outcome] for outcome in outcomes]
                    chances += outcomes.values()
                starts.append(len(places))
        # No zero is stored, so a forbidden state that cannot be reached never makes 0 * infinity.
        self.transitions = sparse.csr_array((chances, places, starts), (count * width, count), dtype=float)
        if not (self.costs > -math.inf).all() or not (self.final is None or (self.final > -math.inf).all()):
            raise InputError("A cost is NaN or minus infinity.")

    def index(self, state: Hashable) -> int:
        """Return a state's row in the tables."""
        if state not in self._places:
            raise InputError(f"{state!r} is not one of the problem's states.")
        return self._places[state]

    def expected(self, values: Array) -> Array:
        """Return the mean of `values` (states,) after each action: (states, actions)."""
        return (self.transitions @ values).reshape(self.costs.shape)

    def chain(self, policy: Array) -> sparse.csr_array:
        """Return the chance of each next state, (states, states), given each action's, (states, actions)."""
        rows, columns = np.nonzero(policy)
        entries = policy[rows, columns], (rows, rows * policy.shape[1] + columns)
        return sparse.csr_array(entries, (len(policy), policy.size)) @ self.transitions


@dataclass(frozen=True)
class FiniteSolution:
    """The least costs and the actions that give them. With a fixed horizon each array has the step in front.

    Attributes:
        values: V, (states,). Infinite where no permitted end can be reached.
        q: Q, (states, actions).
        policy: Indices into the actions, (states,); -1 where the path ends or has no way on.
    """

    problem: FiniteProblem
    values: Array
    q: Array
    policy: Array

    def value(self, state: Hashable, step: int = 0) -> float:
        """Return the least expected cost from `state`."""
        return float(self._at(self.values, state, step))

    def action(self, state: Hashable, step: int = 0) -> Any:
        """Return the best action, or None where the path ends."""
        if self.value(state, step) == math.inf:
            raise InputError(f"No permitted end can be reached from {state!r}.")
        choice = self._at(self.policy, state, step)
        return None if choice < 0 else self.problem.actions[choice]

    def best_start(self, starts: Iterable[Hashable]) -> Any:
        """Return the cheapest of the permitted starts."""
        return min(starts, key=self.value)

    def path(self, start: Hashable, seed: int = 0, max_steps: int = 100_000) -> list[Any]:
        """Follow the policy to its end, drawing any chance outcomes, and return the states visited."""
        self.action(start)
        problem, random, states = self.problem, np.random.default_rng(seed), [start]
        while len(states) <= max_steps and (choice := self._at(self.policy, states[-1], len(states) - 1)) >= 0:
            outcomes = problem.transitions[[problem.index(states[-1]) * len(problem.actions) + choice]]
            states.append(problem.states[random.choice(outcomes.indices, p=outcomes.data)])
        return states

    def _at(self, table: Array, state: Hashable, step: int) -> Any:
        return (table[step] if table.ndim == 2 else table)[self.problem.index(state)]


def solve_finite(
    problem: FiniteProblem,
    steps: int | None = None,
    *,
    discount: float = 1.0,
    method: Literal["policy", "value"] = "policy",
    tolerance: float = 1e-12,
) -> FiniteSolution:
    """Minimise the expected sum of costs, each multiplied by `discount` once a step.

    With `steps`, exactly that many actions are taken. Without, the final time is free: a path may end wherever
    the final cost is finite, and without a discount it must. Costs may be negative, if no loop is.
    `method` then chooses policy iteration or value iteration; `tolerance` is relative to the largest value.
    """
    check_discount(discount)
    if method not in ("policy", "value"):
        raise unknown("method", method, ["policy", "value"])
    if steps is not None:
        return _sweep_backward(problem, steps, discount)
    if problem.final is None and discount == 1:
        raise InputError("This sum of costs never ends. Give steps, a discount below 1, or a final cost.")
    rows, width = np.arange(len(problem.states)), len(problem.actions)
    final = np.full(len(rows), math.inf) if problem.final is None else problem.final
    costs = np.column_stack([problem.costs, final])  # to end is one more action: -1
    policy, viable = _viable_policy(problem, final, must_end=discount == 1)
    values = np.full(len(rows), math.inf)
    for sweep in range(MAX_SWEEPS):
        if method == "policy" or sweep == 0:
            chain = problem.chain(1.0 * (policy[:, None] == np.arange(width)))[viable][:, viable]
            values[viable] = _total(chain, costs[rows, policy][viable], discount)
        q = np.column_stack([problem.costs + discount * problem.expected(values), final])
        slack = tolerance * np.abs(values[viable]).max(initial=1.0)
        # Ties keep their action: changing could trade a way out for a loop that costs nothing.
        better = q.min(axis=1) < q[rows, policy] - slack
        policy = np.where(better, np.where(q.argmin(axis=1) < width, q.argmin(axis=1), -1), policy)
        if discount == 1 and (method == "policy" or sweep.bit_count() == 1):
            _refuse_endless(problem, policy, viable)
        settled = method == "policy" or (q[rows, policy] >= values - slack).all()
        if settled and not better.any():
            return FiniteSolution(problem, values, q[:, :-1], np.where(viable, policy, -1))
        values = q[rows, policy]
    raise InputError(f"The values still change after {MAX_SWEEPS:,} sweeps. Use policy iteration.")


def evaluate_policy(
    problem: FiniteProblem, policy: ArrayLike, steps: int | None = None, *, discount: float = 1.0
) -> tuple[Array, Array]:
    """Return V (states,) and Q (states, actions) of a policy that gives each action's chance in each state."""
    check_discount(discount)
    policy = checked("policy", policy, *problem.costs.shape)
    if (policy < 0).any() or not np.allclose(policy.sum(axis=1), 1):
        raise InputError("Each row of the policy must hold probabilities that sum to 1.")
    if np.isinf(problem.costs[policy > 0]).any():
        raise InputError("The policy takes an action that is forbidden.")
    if (steps is None and discount == 1) or (steps is not None and steps < 1):
        raise InputError("Give at least one step, or a discount below 1.")
    if steps is None:
        values = _total(problem.chain(policy), _mean(policy, problem.costs), discount)
    else:
        values = np.zeros(len(policy)) if problem.final is None else problem.final
    for _ in range(steps or 1):
        q = problem.costs + discount * problem.expected(values)
        values = _mean(policy, q)
    return values, q


def _outcomes(step: Callable[[Any, Any], Any], state: Hashable, action: Hashable) -> dict[Any, float]:
    outcomes = step(state, action)
    if not isinstance(outcomes, dict):
        return {outcomes: 1.0}
    if not abs(sum(outcomes.values()) - 1) < 1e-9 or min(outcomes.values()) < 0:
        raise InputError(f"The probabilities after {action!r} in {state!r} must be 0 or more and sum to 1.")
    return {outcome: chance for outcome, chance in outcomes.items() if chance > 0}


def _mean(policy: Array, table: Array) -> Array:
    return (policy * np.where(policy > 0, table, 0.0)).sum(axis=1)


def _total(chain: sparse.csr_array, costs: Array, discount: float) -> Array:
    return spsolve(sparse.eye_array(len(costs), format="csr") - discount * chain, costs) if len(costs) else costs


def _sweep_backward(problem: FiniteProblem, steps: int, discount: float) -> FiniteSolution:
    if steps < 0:
        raise InputError(f"steps is {steps}, and must be 0 or more.")
    require_at_most("The number of steps times states times actions", steps * problem.costs.size, MAX_ENTRIES)
    values, q = np.zeros((steps + 1, len(problem.states))), np.empty((steps, *problem.costs.shape))
    values[-1] = 0.0 if problem.final is None else problem.final
    policy = np.full(values.shape, -1)
    for step in reversed(range(steps)):
        q[step] = problem.costs + discount * problem.expected(values[step + 1])
        values[step] = q[step].min(axis=1)
        policy[step] = np.where(np.isfinite(values[step]), q[step].argmin(axis=1), -1)
    return FiniteSolution(problem, values, q, policy)


def _ways_out(moves: sparse.csr_array, owners: Array, ends: Array) -> Array:
    """For each state, a row of `moves` that may bring it nearer an end; negative where there is none."""
    count, (rows, columns) = len(ends), moves.nonzero()
    root = count + len(owners)  # nodes: the states, the moves, and a root that leads to the ends
    sources = np.concatenate([columns, count + np.arange(len(owners)), np.full(ends.sum(), root)])
    targets = np.concatenate([count + rows, owners, np.flatnonzero(ends)])
    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (root + 1, root + 1))
    return np.where(ends, -1, sparse.csgraph.breadth_first_order(graph, root)[1][:count] - count)


def _viable_policy(problem: FiniteProblem, final: Array, must_end: bool) -> tuple[Array, Array]:
    """Return a policy whose cost is finite wherever any policy's is, and the mask of those states."""
    ends, viable = np.isfinite(final), np.ones(len(final), dtype=bool)
    while True:
        safe = np.isfinite(problem.costs) & (problem.expected(1.0 - viable) == 0)
        owners, actions = np.nonzero(safe)
        if must_end:
            ways = _ways_out(problem.transitions[safe.ravel()], owners, ends)
            policy = np.append(actions, -1)[np.maximum(ways, -1)]
        else:
            policy = np.where(safe.any(axis=1) & ~ends, safe.argmax(axis=1), -1)
        remaining = viable & (ends | (policy >= 0))
        if (remaining == viable).all():
            return policy, viable
        viable = remaining


def _refuse_endless(problem: FiniteProblem, policy: Array, viable: Array) -> None:
    """Improving on a policy that ends gives one that does not only if some loop gains on every round."""
    width, ends = len(problem.actions), policy < 0
    owners = np.flatnonzero(~ends)
    endless = (_ways_out(problem.transitions[owners * width + policy[owners]], owners, ends) < 0) & ~ends
    if (endless & viable).any():
        state = problem.states[np.argmax(endless & viable)]
        raise InputError(f"{state!r} leads to a loop of negative cost, so no path is best. Give steps or a discount.")
