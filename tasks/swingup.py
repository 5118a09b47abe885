"""Swing up and balance, with motors too weak to lift the arm straight there."""

from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.equations import potential_energy
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.problem import LeastSquares, Problem
from armloop.planning.pacing import Pacer
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.heights import Heights
from armloop.tasks.kinds import SwingUpOptions

BALANCED = 0.05  # rad from the goal, throughout the last half second

_LEAST_CLIMB = 0.25  # of the way from hanging to upright; from a higher `home` there is no swing-up to speak of
_PUMPING_SHARE = 0.8  # of the torque limit; the rest is for feedback
_LONGEST_SWING = 20.0  # s of pumping that are simulated; bounds the time that the search takes
_BALANCING = 2.0  # s at the top: enough to settle before the half second that is judged
_LIFTING_SPEED = 0.35  # of the limits, for an arm that is strong enough to go straight up


class SwingUp(GuidedTask):
    """See `SwingUpOptions`. An arm that is strong enough simply lifts itself.

    A joint whose range has a whole turn may be at the `goal` after any number of turns.
    """

    goal: Array

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self.options = validate(SwingUpOptions, options, "task")
        super().__init__(arm, dt, None)
        self._endless = (arm.limits.high - arm.limits.low >= 2 * np.pi) & ~arm.slides
        self.start, self.goal = self._ends(given)
        waypoints = self.rrt.path(self.start, [self.goal], attempts=200) if arm.limits.torque.all() else None
        self.swings = waypoints is None
        if waypoints:
            pacer = Pacer(arm, self.envelope, self.checker, self.step)
            motion = pacer.along(waypoints, pacer.pace(_LIFTING_SPEED))
        else:
            motion = self._pumped()
            self.horizon = len(motion) * self.step + 0.5
        self.duration = given.duration or float(np.ceil(len(motion) * self.step + _BALANCING))
        self.markers = arm.tool_position(self.goal)[None]
        knots = np.arange(self.steps + 1)
        self.guide(motion.take(knots, axis=0, mode="clip"), np.clip(4 * knots / len(motion) - 3, 0, 1))

    def _ends(self, given: SwingUpOptions) -> tuple[Array, Array]:
        """Return the start and the goal. By default the mass ends highest, and a `home` that is high is no start."""
        heights, start = Heights(self.arm, self.envelope), self.pose("start", given.start)

        def extreme(sign: int, near: Array) -> Array:
            return heights.extreme(sign, near, lambda pose: self.checker.clearance(pose) > 0)

        goal = extreme(1, start) if given.goal is None else self.pose("goal", given.goal)
        if given.start is None and given.goal is None:
            hanging = extreme(-1, start)
            bottom, home, top = heights.of(np.array([hanging, start, goal]))
            if top - bottom <= 1e-9 * abs(top):
                raise InputError("No joint of this arm lifts any mass, so it has nothing to swing up. Use `reach`.")
            if top - home < _LEAST_CLIMB * (top - bottom) or not self.arm.limits.torque.all():
                start, goal = hanging, extreme(1, hanging)
        return start, goal

    def _offset(self, q: Array) -> Array:
        """Return `q - goal`, the short way round."""
        offset = q - self.goal
        return np.where(self._endless, (offset + np.pi) % (2 * np.pi) - np.pi, offset)

    def _pumped(self) -> Array:
        """Return poses that reach the goal by pushing along the motion until there is just enough energy."""
        arm, n, random = self.arm, self.arm.n, np.random.default_rng(0)
        strength = _PUMPING_SHARE * np.where(np.isfinite(arm.limits.torque), arm.limits.torque, 100 * arm.inertias)
        top = potential_energy(arm.tree, ca.SX(self.goal))
        climb = abs(float(top - potential_energy(arm.tree, ca.SX(self.start)))) or 1.0

        def pump(x: Any, u: Any, t: Any, law: Any) -> Any:
            q, v = ca.vertsplit(x, n)
            middle = q - v * self.step / 2  # the speed belongs halfway through the step that has just been taken
            energy_deficit = top - potential_energy(arm.tree, middle) - ca.bilin(arm.mass_matrix(middle), v, v) / 2
            push = (
                law[0] * (energy_deficit / climb + law[1]) * (v + law[2] * (t < 0.2))
                - law[3] * (q - self.goal) * ~self._endless
            )
            return strength * ca.fmin(ca.fmax(push, -1), 1)

        # Each law has a gain, a surplus of energy, a first kick and a stiffness for the joints that have limits.
        laws = random.uniform([5, -0.01, -1, 0], [100, 0.03, 1, 1], (256, 4))
        problem = Problem(self.system, round(_LONGEST_SWING / self.step))
        rollouts = Rollouts(problem, pump, varied={"law": 4})
        states = rollouts.run(problem.table(), np.r_[self.start, np.zeros(n)], keep=["states"], law=laws).states
        q, v = states[..., :n], states[..., n:]
        inside = np.logical_and.accumulate(((q >= arm.limits.low) & (q <= arm.limits.high)).all(axis=2), axis=1)
        away = np.where(inside, np.abs(self._offset(q)).max(axis=2) + 0.2 * np.abs(v).max(axis=2), np.inf)
        sample, knot = np.unravel_index((np.maximum(away, 0.04) + 1e-5 * np.arange(q.shape[1])).argmin(), away.shape)
        if away[sample, knot] > 0.5:
            log.warning("Pumping energy does not bring this arm to the goal. The controller must find its own way.")
        rest = self._offset(q[sample, knot]) * (1 - np.linspace(0, 1, 40)[1:, None]) ** 3
        return np.vstack([q[sample, : knot + 1], q[sample, knot] - self._offset(q[sample, knot]) + rest])

    def make_problem(self) -> Problem:
        if not self.swings:
            return super().make_problem()
        arm, n = self.arm, self.arm.n
        per_torque = np.divide(0.3, arm.limits.torque, out=np.zeros(n), where=arm.limits.torque > 0)
        holding = arm.holding_torque(self.goal)

        def offset(x: Any) -> Any:  # its square repeats every turn
            return self._endless * 2 * ca.sin((x[:n] - self.goal) / 2) + ~self._endless * (x[:n] - self.goal)

        def running(x: Any, u: Any) -> dict[str, Any]:
            return {
                "posture": ca.vertcat(offset(x), 0.1 * x[n:]),
                "effort": per_torque * (u - holding) + 0.01 * (per_torque == 0) * u,
            }

        final = LeastSquares(lambda x: {"posture": ca.vertcat(10 * offset(x), 2 * x[n:])})
        return Problem(self.system, self.steps, LeastSquares(running), final)

    def metrics(self, history: History) -> dict[str, Any]:
        """`error_rad` is a joint's largest error in the last half second, and `error_m` the tool's at the end."""
        ending = history.q[history.time >= history.time[-1] - 0.5]
        metrics: dict[str, Any] = {
            "error_m": float(np.linalg.norm(self.arm.tool_position(ending[-1]) - self.markers[0])),
            "error_rad": float(np.abs(self._offset(ending) / self.envelope.unit).max()),
        }
        metrics |= super().metrics(history)
        metrics["reached"] = not metrics["collisions"] and metrics["error_rad"] <= BALANCED
        return metrics
