"""Swing up and balance, with motors too weak to lift the arm straight there."""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.progress import log
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.dynamics.problem import LeastSquares, Problem
from armloop.planning.pacing import Pacer
from armloop.planning.trajectory import feed_forward
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import SwingUpOptions
from armloop.tasks.swingup.energy import PotentialEnergy
from armloop.tasks.swingup.pumping import swing, whole_turns

BALANCED = 0.05  # rad from the goal, throughout the last half second

_LEAST_CLIMB = 0.25  # of the way from hanging to upright; from a higher `home` there is no swing-up to speak of
_FOLLOWING = 1.5  # s to look ahead along a swing: several times as long as a pendulum of a metre takes to fall
_BALANCING = 2.0  # s at the top: enough to settle before the half second that is judged
_LIFTING_SPEED = 0.35  # of the limits, for an arm that is strong enough to go straight up


@dataclass(frozen=True)
class _SwingCost:
    """The residuals, on symbols. Those of the `endless` joints' positions repeat every turn."""

    endless: Array
    per_torque: Array

    def _errors(self, x: Any, guide: Any) -> tuple[Any, Any]:
        q, v = ca.vertsplit(x - guide, len(self.endless))
        return self.endless * 2 * ca.sin(q / 2) + ~self.endless * q, v

    def running(self, x: Any, u: Any, guide: Any, steady: Any) -> dict[str, Any]:
        q, v = self._errors(x, guide)
        effort = self.per_torque * (u - steady) + 0.01 * (self.per_torque == 0) * u
        return {"posture": ca.vertcat(q, 0.1 * v), "effort": effort}

    def final(self, x: Any, guide: Any) -> dict[str, Any]:
        q, v = self._errors(x, guide)
        return {"posture": ca.vertcat(10 * q, 2 * v)}


class SwingUp(GuidedTask):
    """See `SwingUpOptions`. An arm that is strong enough simply lifts itself.

    A joint whose range has a whole turn may be at the `goal` after any number of turns.
    """

    goal: Array

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self.options = validate(SwingUpOptions, options, "task")
        super().__init__(arm, dt, None)
        self._endless = whole_turns(arm)
        self.start, self.goal = self._ends(given)
        waypoints = self.rrt.path(self.start, [self.goal], attempts=200) if arm.limits.torque.all() else None
        self.swings = waypoints is None
        if waypoints:
            pacer = Pacer(arm, self.envelope, self.checker, self.step)
            motion = pacer.along(waypoints, pacer.pace(_LIFTING_SPEED))
        else:
            actuated = arm.limits.torque.all()
            self.step = self.step if actuated else dt  # feedback has too little grip to make up for a coarser model
            motion, arrives = swing(arm, self.envelope, self.system, self.start, self.goal, self.checker.all_clear)
            self.horizon = len(motion) * self.step + 0.5 if actuated else _FOLLOWING
            if not arrives:
                log.warning("Pumping energy does not bring this arm to the goal. The controller must find its own way.")
        balancing = _BALANCING if arm.limits.torque.all() else 2 * _BALANCING  # what carries the pole must return too
        self.duration = given.duration or float(np.ceil(len(motion) * self.step + balancing))
        self.markers = arm.tool_position(self.goal)[None]
        knots = np.arange(self.steps + 1)
        self.guide(motion.take(knots, axis=0, mode="clip"), np.clip(4 * knots / len(motion) - 3, 0, 1))

    def _ends(self, given: SwingUpOptions) -> tuple[Array, Array]:
        """Return the start and the goal. By default the mass ends highest, and a `home` that is high is no start."""
        energy, start = PotentialEnergy(self.arm, self.envelope), self.pose("start", given.start)

        def extreme(sign: int, near: Array) -> Array:
            return energy.extreme(sign, near, lambda pose: self.checker.clearance(pose) > 0)

        goal = extreme(1, start) if given.goal is None else self.pose("goal", given.goal)
        if given.start is None and given.goal is None:
            hanging = extreme(-1, start)
            bottom, home, top = energy.of(np.array([hanging, start, goal]))
            if top - bottom <= 1e-9 * abs(top):
                raise InputError("No joint of this arm lifts any mass, so it has nothing to swing up. Use `reach`.")
            if top - home < _LEAST_CLIMB * (top - bottom) or not self.arm.limits.torque.all():
                start, goal = hanging, extreme(1, hanging)
        elif given.start is None and np.abs((goal - start) / self.envelope.unit).max() <= BALANCED:
            start = extreme(-1, start)  # or standing still would do
        return start, goal

    def _offset(self, q: Array) -> Array:
        """Return `q - goal`, the short way round."""
        offset = q - self.goal
        return np.where(self._endless, (offset + np.pi) % (2 * np.pi) - np.pi, offset)

    def _along_swing(self) -> dict[str, Array]:
        """Return the values of the problem's parameters with which it costs to leave the swing of `reference`."""
        assert self.reference is not None
        steady = feed_forward(self.arm, self.reference, self.step) * (self.arm.limits.torque > 0)
        return {"guide": self.reference, "steady": steady}

    def along_reference(self) -> Problem:
        """The best swing-up leaves no torque to spare, and sampling cannot add a swing if that one falls short."""
        return self.problem.with_parameters(**self._along_swing()) if self.swings else self.problem

    def make_problem(self) -> Problem:
        """With a motor at each joint an arm can always swing once more, so only the goal counts."""
        if not self.swings:
            return super().make_problem()
        arm, limit = self.arm, self.arm.limits.torque
        cost = _SwingCost(self._endless, np.divide(0.3, limit, out=np.zeros(arm.n), where=limit > 0))
        at_goal = {"guide": np.r_[self.goal, np.zeros(arm.n)], "steady": arm.holding_torque(self.goal)}
        parameters = at_goal if limit.all() else self._along_swing()
        return Problem(self.system, self.steps, LeastSquares(cost.running), LeastSquares(cost.final), parameters)

    def metrics(self, history: History) -> dict[str, Any]:
        """`error_rad` is a joint's largest error in the last half second, and `error_m` the tool's at the end."""
        ending = history.q[history.last(0.5)]
        metrics: dict[str, Any] = {
            "error_m": float(np.linalg.norm(self.arm.tool_position(ending[-1]) - self.markers[0])),
            "error_rad": float(np.abs(self._offset(ending) / self.envelope.unit).max()),
        }
        metrics |= super().metrics(history)
        metrics["reached"] = not metrics["collisions"] and metrics["error_rad"] <= BALANCED
        return metrics
