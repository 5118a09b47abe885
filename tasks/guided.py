"""Tasks that first find a motion which does the job, and then let the controller improve on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.problem import LeastSquares, Problem
from armloop.planning.arguments import require_small
from armloop.planning.rrt import RrtConnect
from armloop.planning.trajectory import Trajectory
from armloop.tasks.task import Task

# Weights of residuals that have no unit: lengths count in arm lengths, and torque as the acceleration that it gives.
# Their sizes were chosen by trial; what matters is their order.
TOOL_ON_THE_WAY, TOOL = 3.0, 300.0  # the tool may leave the guide on the way, and not where it is due
_TURN = 0.2  # arm lengths that an error of the tool's axes counts as
_POSTURE, _SPEED = 10.0, 1.0  # draw the joints along the guide, far more weakly than the tool to its goal
_EFFORT = 0.1  # only smooths the torques
_FINAL = 0.3  # the final cost is worth about 0.1 s of the running cost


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
        arm, unit, n = self.arm, self.envelope.unit, self.arm.n
        assert self.reference is not None
        poses, speeds = self.reference[:, :n], self.reference[:, n:]
        # Dividing by each joint's own inertia would overcharge a wrist for riding along with the shoulder.
        inertias = np.diag(arm.mass_matrix(arm.home).reshape(n, n))
        cost = _GuideCost(arm.mechanism, unit, _EFFORT / np.sqrt(inertias * (inertias * unit**2).max()))
        aims = [arm.tool_position(poses)]
        if self.oriented:
            aims.append(arm.tool_rotation(poses).mT.reshape(-1, 9))
        accelerations = self.keeps_pace * Trajectory(self.reference, self.step).a
        parameters = {
            "guide": self.reference,
            "aim": np.hstack(aims),
            "weight": self._weight[:, None],
            "steady": arm.torques(poses, speeds, accelerations),
        }
        return Problem(self.system, self.steps, LeastSquares(cost.running), LeastSquares(cost.final), parameters)
