"""From a task on an arm of one or two joints to a table that leads to the task's goal from any state."""

import math
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.controllers.kinds import DpOptions
from armloop.controllers.solvers.dp.axis import Axis, grid_points
from armloop.controllers.solvers.dp.grid import refuse_too_large, solve_grid
from armloop.controllers.solvers.dp.interpolation import GridTable
from armloop.dynamics.compiler.equations import potential_energy
from armloop.dynamics.compiler.rollouts import clip
from armloop.dynamics.problem import Cost, Problem, System
from armloop.tasks.guided import TOOL_ON_THE_WAY, GuidedTask

# All chosen by trial.
_LIFTING_SPEED = 4.0  # rad/s at the edge of the grid, for a task of 3 s or more
_LIFTING_SHARE = 0.9  # of the torque limit; the rest is for feedback
_FORESIGHT = 10.0  # s over which the discount falls to 1/e
_CONTACT = 100.0  # times the dearest pose's running cost, so that any way round is cheaper
_CHECKS = 3  # collision checks from one node to the next


class ArmTable:
    """The grid problem for a task, and what the table's controls mean.

    Attributes:
        lifts: Whether the arm can simply lift itself to the goal. The table then holds accelerations, which suit a
            light wrist and a heavy shoulder alike. Otherwise the arm must swing, and it holds torques.
        speeds: The greatest speeds on the grid, (n,).
    """

    def __init__(self, task: Any) -> None:
        arm, envelope = task.arm, task.envelope
        if arm.n > 2:
            raise InputError(
                f"dp keeps a table over every state, so it suits one or two joints, and {arm.name} has {arm.n}. "
                f"Use ilqr, or move only two: --set arm.joints=[{arm.joints[0]},{arm.joints[1]}]."
            )
        if not isinstance(task, GuidedTask) or task.goal is None:
            raise InputError("dp needs a task that ends at rest in a `goal` pose, such as reach or swingup.")
        self._task, self._arm, self.goal = task, arm, np.array(task.goal, dtype=float)
        self.dynamics = task.system.function
        if self.dynamics is None:
            raise InputError(f"dp needs the arm's equations, which lack {arm.beyond_equations}. Use ilqr or mppi.")
        self.endless = np.isinf(envelope.low) & ~arm.slides
        self.lifts = bool(arm.limits.torque.all()) and "weight" in task.problem.parameters
        if self.lifts:
            wanted = _LIFTING_SPEED * max(1.0, 3 / task.duration) * np.where(arm.slides, 0.25, 1.0)
        else:  # a little more than a fall from the top gives
            poses = envelope.sample(np.random.default_rng(0), 64)
            energies = [float(potential_energy(arm.tree, ca.SX(pose))) for pose in poses]
            wanted = np.maximum(1.3 * np.sqrt(2 * np.ptp(energies) / arm.inertias), envelope.unit)
        self.speeds = np.minimum(wanted, envelope.speed)
        self.accelerations = np.minimum(4 * wanted, envelope.braking)

    def torque(self, x: Any, u: Any, dt: Any) -> Any:
        """On symbols: the torque that the table's control `u` stands for, over a step of `dt` s."""
        arm, share = self._arm, _LIFTING_SHARE if self.lifts else 1.0
        if self.lifts:
            u = arm.inverse_dynamics(x[: arm.n], x[arm.n :], u) + arm.tree.damping * u * dt
        return clip(u, -share * arm.limits.torque, share * arm.limits.torque)

    def solve(self, options: DpOptions) -> GridTable:
        """Return the table. The goal is a node, so that the arm can rest exactly there."""
        task, n = self._task, self._arm.n
        usual = (201, 201) if n == 1 else (41, 15) if self.lifts else (25, 31)
        positions, speeds = options.positions or usual[0], options.speeds or usual[1]
        axes = [self._position_axis(joint, positions | 1) for joint in range(n)]
        axes += [Axis(-speed, speed, speeds | 1) for speed in self.speeds]
        actions = self._actions(options)
        refuse_too_large(axes, actions)  # before the collision checks
        # Steps much shorter than a cell would be blurred by the interpolation.
        step = float(np.clip(1.3 * min(axes[j].spacing / self.speeds[j] for j in range(n)), task.step, 0.05))
        # The task's cost as it stands at the end, but without the final pull on the tool, which no grid resolves.
        stationary = (task.problem.with_parameters(weight=TOOL_ON_THE_WAY) if self.lifts else task.problem).penalized()
        row, constants = stationary.table()[-1], list(task.system.parameters.values())[1:]

        def rate(x: Any, u: Any) -> Any:
            residuals, scalar = stationary.running(x, self.torque(x, u, step), row)
            # Without a cost on this, the grid's edge would brake for free.
            too_fast = ca.fmax(ca.fabs(x[n:]) / self.speeds - 0.8, 0)
            return (ca.sumsqr(residuals) / 2 + scalar) / task.step, ca.sumsqr(too_fast / 0.2)

        poses = grid_points(axes[:n])
        x, u = ca.SX.sym("x", 2 * n), ca.SX.sym("u", n)
        at_rest = ca.Function("rate", [x, u], [rate(x, u)[0]])(np.hstack([poses, 0 * poses]).T, 0).full()
        dearest = float(np.quantile(at_rest, 0.9))
        system = System(lambda x, u: self.dynamics(x, self.torque(x, u, step), step, *constants), 2 * n, n, step)
        problem = Problem(system, running=Cost(lambda x, u: ca.dot(ca.vertcat(*rate(x, u)), ca.SX([1, dearest]))))
        return solve_grid(
            problem, axes, actions, math.exp(-step / _FORESIGHT), 1e-5 * dearest,
            cost_map=_CONTACT * dearest * self._contact(axes[:n])[(..., *[None] * n)],
        )  # fmt: skip

    def _position_axis(self, joint: int, count: int) -> Axis:
        envelope, goal = self._task.envelope, self.goal[joint]
        if self.endless[joint]:
            return Axis(goal - math.pi, goal + math.pi, count, periodic=True)
        reach = 2 * abs(goal - self._task.start[joint]) + 1.0  # for a slide that has no ends
        low = envelope.low[joint] if np.isfinite(envelope.low[joint]) else goal - reach
        high = envelope.high[joint] if np.isfinite(envelope.high[joint]) else goal + reach
        spacing = (high - low) / (count - 2)
        first = goal - math.ceil((goal - low) / spacing) * spacing
        return Axis(first, first + (count - 1) * spacing, count)

    def _actions(self, options: DpOptions) -> Array:
        arm, strength = self._arm, self._arm.limits.torque
        if not self.lifts:
            strength = np.where(np.isfinite(strength), strength, 4 * self.speeds * arm.inertias)
        count = options.actions or (21 if arm.n == 1 else 5 if strength.all() else 11)
        levels = np.linspace(-1, 1, count | 1)
        levels = levels * (1 + np.abs(levels)) / 2  # finer near zero, where the arm settles
        scales = self.accelerations if self.lifts else strength
        return np.unique(np.stack(np.meshgrid(*np.outer(scales, levels)), axis=-1).reshape(-1, arm.n), axis=0)

    def _contact(self, axes: list[Axis]) -> Array:
        """The share of the poses around each node in which the arm touches something, by MuJoCo's shapes."""
        margins = [axis.spacing * (_CHECKS // 2) / _CHECKS for axis in axes]
        fine = [Axis(a.low - m, a.high + m, a.count * _CHECKS) for a, m in zip(axes, margins, strict=True)]
        touching = np.array([self._task.checker.clearance(q) <= 0 for q in grid_points(fine)])
        blocks = touching.reshape([size for axis in axes for size in (axis.count, _CHECKS)])
        shares = blocks.mean(axis=tuple(range(1, 2 * len(axes), 2)))
        shares[tuple(round((goal - a.low) / a.spacing) for goal, a in zip(self.goal, axes, strict=True))] = 0
        return shares
