"""Tasks that first find a motion which does the job, and then let the controller improve on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.loaded import is_loaded
from armloop.dynamics.problem import LeastSquares, Problem
from armloop.planning.arguments import require_small
from armloop.planning.rrt import RrtConnect
from armloop.planning.trajectory import Trajectory
from armloop.runtime.goals import FAR, GOAL, GoalBuffer, goal_topics
from armloop.runtime.messages import Message
from armloop.tasks.live import LiveParameters
from armloop.tasks.task import Task

# Weights of residuals that have no unit: lengths count in arm lengths, and torque as the acceleration that it gives.
# Their sizes were chosen by trial; what matters is their order.
TOOL_ON_THE_WAY, TOOL = 3.0, 300.0  # the tool may leave the guide on the way, and not where it is due
_CARRYING = TOOL / 3  # the least for the tool in a replan with a payload
_TURN = 0.2  # arm lengths that an error of the tool's axes counts as
_POSTURE, _SPEED = 10.0, 1.0  # draw the joints along the guide, far more weakly than the tool to its goal
_EFFORT = 0.1  # only smooths the torques
_FINAL = 0.3  # the final cost is worth about 0.1 s of the running cost
# For a guide that follows goals.
_JOINING, _STEADY = 50.0, 0.2  # rad/s at which it joins them; s for which their speed is taken to last, and then fades
_GENTLE_SHARE, _GENTLE_SPEED, _HASTE = 0.3, 1.0, 3.0  # toward a far goal: of the limits, and rad/s; times that with one
_CHASING = 2.5 * TOOL  # or else it would give up the goal to get its elbow back sooner after a dodge
_GIVING = 0.007  # arm lengths of error beyond which the pull on the tool grows no further
_NEAR, _INSET = 0.03, 0.02  # rad within which a goal is not far, and that are kept from the ends of the ranges


def effort_weights(arm: Arm) -> Array:
    """Return the weight of each joint's torque as a residual, (n,)."""
    # Dividing by each joint's own inertia would overcharge a wrist for riding along with the shoulder.
    inertias = np.diag(arm.mass_matrix(arm.home).reshape(arm.n, arm.n))
    return np.asarray(_EFFORT / np.sqrt(inertias * (inertias * arm.unit**2).max()))


@dataclass(frozen=True)
class _GuideCost:
    """The residuals, on symbols. All that differs between two tasks on one arm is a parameter."""

    arm: Mechanism
    unit: Array
    per_torque: Array

    def _of_state(self, x: Any, guide: Any, aim: Any, weight: Any) -> dict[str, Any]:
        arm, n = self.arm, self.arm.n
        q, v = ca.vertsplit(x, n)
        tool = [(arm.tool_position(q) - aim[:3]) / arm.size]
        if aim.numel() > 3:
            tool.append(_TURN * (ca.vec(arm.tool_rotation(q)) - aim[3:]))
        posture = ca.vertcat(_POSTURE * (q - guide[:n]) / self.unit, _SPEED * (v - guide[n:]) / self.unit)
        return {"tool": weight * ca.vertcat(*tool), "posture": posture}

    def running(self, x: Any, u: Any, guide: Any, aim: Any, weight: Any, steady: Any) -> dict[str, Any]:
        return self._of_state(x, guide, aim, weight) | {"effort": self.per_torque * (u - steady)}

    def final(self, x: Any, guide: Any, aim: Any, weight: Any) -> dict[str, Any]:
        return {name: _FINAL * term for name, term in self._of_state(x, guide, aim, weight).items()}


def _along(arm: Arm, states: Array, accelerations: Array, weight: Array, oriented: bool) -> dict[str, Array]:
    """Return the parameters of `_GuideCost` for a guide through `states` (knots, 2n)."""
    poses, speeds = states[:, : arm.n], states[:, arm.n :]
    aims = [arm.tool_position(poses), *([arm.tool_rotation(poses).mT.reshape(-1, 9)] if oriented else [])]
    steady = arm.torques(poses, speeds, accelerations)
    return {"guide": states, "aim": np.hstack(aims), "weight": weight, "steady": steady}


class LiveGuide(LiveParameters):
    """From the first goal that `robot.follow` sends, the guide heads for the goals in place of the task's own.

    It joins a goal that is near within a few hundredths of a second, and approaches a far one gently.
    With or without goals, the tool's weight falls where the last plan was far from its aim.
    """

    def __init__(self, task: "GuidedTask") -> None:
        super().__init__(task.live_sizes, task.arm.n, task.clearance)
        self.topics |= goal_topics(task.arm.n)
        self._arm, self._oriented, envelope = task.arm, task.oriented, task.envelope
        self._goals, self._range = GoalBuffer(task.start, task.arm.unit), envelope.inset(_INSET)
        self._speed = np.minimum(_GENTLE_SHARE * envelope.speed, _GENTLE_SPEED * task.arm.unit)
        self._acceleration = _GENTLE_SHARE * envelope.acceleration
        self._last: tuple[int, Array] | None = None  # the guide's states, from this knot on
        self._following, self._swings = False, task.swings

    def receive(self, message: Message) -> None:
        if message.topic != GOAL:
            return super().receive(message)
        self._goals.add(message)
        self._following, self.on_reference = True, False

    def update(self, window: Problem, time: float, states: Array) -> Problem:
        if self._following:
            first, last = self._last or (window.first, states)
            start = last[min(window.first - first, len(last) - 1)]
            if self._goals.has_ended(time):  # a stream's last goal is not gone to from afar
                q, v = np.split(start, 2)
                stop, goal = q + v * (np.abs(v) / self._acceleration).max(), self._goals.at(time)[0]
                self._goals.hold(goal if np.abs((goal - stop) / self._arm.unit).max() < FAR else stop)
            poses = self._heading(*self._goals.at(time), window.times - time, start)
            speeds = np.vstack([start[self._n :], np.diff(poses, axis=0) / window.system.dt])
            self._guide, self._last = poses, (window.first, np.hstack([poses, speeds]))
            window = window.with_upcoming(
                **_along(self._arm, self._last[1], 0 * poses, np.array(_CHASING), self._oriented)
            )
        if is_loaded(window) and not self._swings:  # to spare a motor, the posture may change, but not the tool's way
            window = window.with_upcoming(weight=np.maximum(window.rows("weight"), _CARRYING))
        if not self._swings:  # Huber's loss, or else a tool that is forced off its aim would whip round to get back
            errors = self._arm.tool_position(states[:, : self._n]) - window.rows("aim")[:, :3]
            beyond = np.maximum(np.linalg.norm(errors, axis=1, keepdims=True) / (_GIVING * self._arm.size), 1.0)
            window = window.with_upcoming(weight=window.rows("weight") / np.sqrt(beyond))
        return super().update(window, time, states)

    def excusing(self, window: Problem, torques: Array | float) -> Problem:
        return window.with_upcoming(steady=window.rows("steady")[:-1] + torques)

    def _heading(self, goal: Array, speed: Array, ahead: Array, start: Array) -> Array:
        """Return poses from the state `start`, at times so far `ahead` (s) of a goal that has this speed."""
        speed = speed / max(1.0, float((np.abs(speed) / self._speed).max()) / _HASTE)
        fading = np.exp(-np.maximum(ahead - _STEADY, 0.0) / _STEADY)
        line = goal + np.outer(np.minimum(ahead, _STEADY) + _STEADY * (1 - fading), speed)
        line, since = np.clip(line, *self._range), (ahead - ahead[0])[:, None]
        gap, rate = start[: self._n] - line[0], start[self._n :] - (line[1] - line[0]) / since[1]
        # Critically damped, as quickly as gentle motion allows: it then closes a gap at half of omega times that.
        distance = np.maximum(np.abs(gap) + np.abs(rate) / _JOINING - _NEAR * self._arm.unit, 1e-12)
        omega = min(_JOINING, (2 * self._speed / distance).min(), np.sqrt(self._acceleration / distance).min())
        return np.asarray(line + (gap + (rate + omega * gap) * since) * np.exp(-omega * since))


class GuidedTask(Task):
    """A local optimiser that only knows the goal gets stuck at joint limits and behind obstacles. So the cost
    also draws it weakly along a motion that is known to work, which makes the same weights suit any arm."""

    def __init__(self, arm: Arm, dt: float, tolerance: float | None) -> None:
        super().__init__(arm, dt)
        require_small(arm, "task.tolerance", tolerance, 0.005)
        self.tolerance = tolerance or (0.01 if arm.actuators.kind == "position" else 0.005)

    @cached_property
    def rrt(self) -> RrtConnect:
        """Finds paths that `checker` passes."""
        return RrtConnect(self.arm, self.envelope, self.checker)

    @property
    def times(self) -> Array:
        """The time of each knot, s."""
        return np.arange(self.steps + 1) * self.step

    def guide(self, poses: Array, urgency: Array) -> None:
        """Set the motion: `poses` (steps + 1, n), and at each knot how much the tool matters, from 0 to 1."""
        self.reference = Trajectory.through(self.arm.kinematics.close_loops(poses), self.step).states
        self._weight = TOOL_ON_THE_WAY * (TOOL / TOOL_ON_THE_WAY) ** urgency

    def make_problem(self) -> Problem:
        arm = self.arm
        assert self.reference is not None
        cost = _GuideCost(arm.mechanism, arm.unit, effort_weights(arm))
        accelerations = self.keeps_pace * Trajectory(self.reference, self.step).a
        parameters = _along(arm, self.reference, accelerations, self._weight[:, None], self.oriented)
        return Problem(self.system, self.steps, LeastSquares(cost.running), LeastSquares(cost.final), parameters)

    def live_parameters(self) -> LiveParameters:
        own = type(self).make_problem is GuidedTask.make_problem
        return LiveGuide(self) if own else super().live_parameters()
