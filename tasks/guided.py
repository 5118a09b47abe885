"""Tasks that first find a motion which does the job, and then let the controller improve on it."""

from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.problem import LeastSquares, Problem
from armloop.planning.arguments import require_small
from armloop.planning.ik import close_loops
from armloop.planning.penetration import penetration
from armloop.planning.rrt import RrtConnect
from armloop.planning.trajectory import Trajectory
from armloop.tasks.task import Task

# Weights of residuals that have no unit: lengths count in arm lengths, and torque as the acceleration that it gives.
# Their sizes were chosen by trial; what matters is their order.
TOOL_ON_THE_WAY, TOOL = 3.0, 300.0  # the tool may leave the guide on the way, and not where it is due
_TURN = 0.2  # arm lengths that an error of the tool's axes counts as
_POSTURE, _SPEED = 10.0, 1.0  # draw the joints along the guide, far more weakly than the tool to its goal
_EFFORT = 0.1  # only smooths the torques
_LIMITS, _CLEARANCE = 30.0, 300.0  # zero while all is well, and steep beyond
_FINAL = 0.3  # the final cost is worth about 0.1 s of the running cost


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
        self.reference = Trajectory.through(close_loops(self.arm, poses), self.step).states
        self._weight = TOOL_ON_THE_WAY * (TOOL / TOOL_ON_THE_WAY) ** urgency

    def make_problem(self) -> Problem:
        arm, envelope, n = self.arm, self.envelope, self.arm.n
        assert self.reference is not None
        poses, speeds = self.reference[:, :n], self.reference[:, n:]
        depth = penetration(arm, envelope.sample(np.random.default_rng(0), 128), self.checker.margin / 2)
        # Dividing by each joint's own inertia would overcharge a wrist for riding along with the shoulder.
        inertias = np.diag(arm.mass_matrix(arm.home).reshape(n, n))
        per_torque = _EFFORT / np.sqrt(inertias * (inertias * envelope.unit**2).max())

        def state_terms(x: Any, guide: Any, aim: Any, weight: Any, allowed: Any) -> dict[str, Any]:
            q, v = ca.vertsplit(x, n)
            tool = [(arm.tool_position(q) - aim[:3]) / arm.size]
            if self.oriented:
                tool.append(_TURN * (ca.vec(arm.tool_rotation(q)) - aim[3:]))
            return {
                "tool": weight * ca.vertcat(*tool),
                "posture": ca.vertcat(
                    _POSTURE * (q - guide[:n]) / envelope.unit, _SPEED * (v - guide[n:]) / envelope.unit
                ),
                "limits": _LIMITS * envelope.excess(q, v) / envelope.unit,
                # The guide is clear by MuJoCo's exact shapes, so as much as it intrudes on the rough ones is allowed.
                "clearance": _CLEARANCE / arm.size * ca.fmax(depth(q) - allowed, 0),
            }

        def running(x: Any, u: Any, guide: Any, aim: Any, weight: Any, allowed: Any, steady: Any) -> dict[str, Any]:
            return state_terms(x, guide, aim, weight, allowed) | {"effort": per_torque * (u - steady)}

        def final(x: Any, guide: Any, aim: Any, weight: Any, allowed: Any) -> dict[str, Any]:
            return {name: _FINAL * term for name, term in state_terms(x, guide, aim, weight, allowed).items()}

        aims = [arm.tool_position(poses)]
        if self.oriented:
            aims.append(arm.tool_rotation(poses).mT.reshape(-1, 9))
        parameters = {
            "guide": self.reference,
            "aim": np.hstack(aims),
            "weight": self._weight[:, None],
            "allowed": depth(poses),
            "steady": arm.torques(poses, speeds, np.zeros_like(poses)),
        }
        return Problem(self.system, self.steps, LeastSquares(running), LeastSquares(final), parameters)
