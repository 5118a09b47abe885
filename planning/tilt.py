"""Keeping the tool's tilt, as when it carries a cup."""

import math
from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm, Mechanism
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.compiler.ldl import solve
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.tree import Tree
from armloop.dynamics.ik import tool_motion
from armloop.dynamics.limits import Envelope

UP = np.array([0.0, 0.0, 1.0])

_PLANNED = 0.7  # of the tilt that is allowed; the rest is for errors in tracking
_STRETCHED = 0.9  # of the same, for a goal that cannot be met with less
_AIMED = 0.2  # of that, at a search's nodes: the straight way between two of them tilts more
_DAMPING = 1e-3  # keeps the step short where the wrist is singular


def tilt_excess(arm: Mechanism, x: Any, _u: Any, tilt_axis: Any, max_tilt: Any) -> dict[str, Any]:
    """On symbols, as a task's constraint: about the angle (rad) by which the state `x` tilts too far."""
    upward = arm.tool_rotation(x[: arm.n])[2, :] @ tilt_axis
    return {"max_tilt": (ca.cos(max_tilt) - upward) / ca.fmin(max_tilt, 1)}


@remembered
def _projection_kernel(tree: Tree, weights: Array, low: Array, high: Array) -> Kernel:
    """One Newton step toward upright, and by how much the pose tilts too far. Tilts are chords, 2 sin(angle / 2)."""
    q, given = ca.SX.sym("q", len(weights)), ca.SX.sym("given", 4)
    _, rotation, jacobian = tool_motion(tree, q)
    upright, turning = rotation @ given[:3], ca.densify(jacobian[3:5, :])
    chord = ca.norm_2(upright - UP)
    error = ca.cross(upright, ca.SX(UP))[:2] * ca.fmax(1 - _AIMED * given[3] / ca.fmax(chord, 1e-12), 0)
    weighted = turning @ ca.diag(ca.SX(weights))
    step = weighted.T @ solve(ca.densify(weighted @ turning.T + _DAMPING * ca.SX.eye(2)), error)
    moved = ca.fmin(ca.fmax(q + step, ca.fmin(q, low)), ca.fmax(q, high))
    return Kernel(ca.Function("upright", [q, given], [ca.densify(moved), chord - given[3]]), shared=1)


class TiltLimit:
    """The direction in the tool that points up at `start` stays within `most` (rad) of that.

    Attributes:
        axis: That direction, in the tool's frame, (3,).
        rotation: The tool's at `start`, (3, 3).
        planned: The tilt that paths keep within, rad.
        kernel: With `params`, the `constraint` of `RrtConnect.path`.
    """

    def __init__(self, arm: Arm, envelope: Envelope, start: Array, most: float) -> None:
        self._arm, self.most, self.planned = arm, most, _PLANNED * most
        self.rotation = arm.tool_rotation(start)
        self.axis = self.rotation.T @ UP
        self.kernel = _projection_kernel(arm.mechanism.tree, 1.0 * (arm.limits.torque > 0), *envelope.inset(0.001))

    @property
    def params(self) -> Array:
        """The kernel's shared input."""
        return np.append(self.axis, 2 * math.sin(self.planned / 2))

    @property
    def bound(self) -> float:
        """The tilt that a timed motion keeps within, rad. It cuts a path's corners, and leaves room for tracking."""
        return (2 * self.planned + self.most) / 3

    def of(self, poses: Array) -> Array:
        """Return the tilt (rad) at `poses` (..., n)."""
        return self._angle(self._arm.tool_rotation(poses))

    def admit(self, rotation: Array) -> None:
        """Make room for a goal with this `rotation` (3, 3), or refuse it."""
        if (angle := float(self._angle(rotation))) > self.most:
            raise InputError(
                f"The goal tilts the tool by {angle:.3g} rad from the start, and max_tilt is {self.most:g}. "
                "Raise that, or give only a position."
            )
        self.planned = max(self.planned, (angle + self.most) / 2)

    def nearest(self, position: Array, guess: Array, bounds: tuple[Array, Array]) -> Array:
        """Return the pose near `guess` (n,) that takes the tool nearest to `position`, with all the tilt to spare."""
        from scipy.optimize import minimize

        arm, least = self._arm, math.cos(_STRETCHED * self.most)
        upright = {"type": "ineq", "fun": lambda q: (math.cos(self.of(q)) - least) / self.most}
        pose = minimize(
            lambda q: np.sum((arm.tool_position(q) - position) ** 2) / arm.size**2,
            guess,
            method="SLSQP",
            bounds=np.transpose(bounds),
            constraints=upright,
            tol=1e-12,
        ).x
        return np.asarray(pose)

    def _angle(self, rotations: Array) -> Array:
        return np.arccos(np.clip(rotations[..., 2, :] @ self.axis, -1, 1))
