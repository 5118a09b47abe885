"""Joint positions that put the tool where it is wanted: damped least squares on many guesses at once."""

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.envelope import Envelope
from armloop.dynamics.kernel import Kernel

_TURN_WEIGHT = 0.3  # of the arm's length, for each radian
_LONGEST_STRIDE = 0.4  # rad


class InverseKinematics:
    """Solves for the tool's position, and for its rotation too if `oriented`.

    Attributes:
        movable: For each joint, whether it has a motor and moves the tool.
    """

    def __init__(self, arm: Arm, envelope: Envelope, oriented: bool = False) -> None:
        self._arm, self._envelope = arm, envelope
        q = ca.SX.sym("q", arm.n)
        pose = arm.tool_position(q)
        if oriented:
            pose = ca.vertcat(pose, _TURN_WEIGHT * arm.size * ca.vec(arm.tool_rotation(q)))
        slopes = ca.jacobian(pose, q)
        self.movable = (arm.limits.torque > 0) & np.isin(range(arm.n), slopes.sparsity().get_col())
        self._kernel = Kernel(ca.Function("pose", [q], [pose, slopes]))

    def goal(self, position: Array, rotation: Array | None = None) -> Array:
        """Return a position (3,), and a rotation (3, 3) if this solver is oriented, as one vector for `solve`."""
        return (
            position
            if rotation is None
            else np.r_[position, _TURN_WEIGHT * self._arm.size * rotation.T.ravel()]
        )

    def jacobian(self, q: Array) -> Array:
        """Return how each movable joint moves the goal vector, (..., size, n)."""
        pose, slopes = self._kernel(q)
        return slopes.reshape(*pose.shape, self._arm.n) * self.movable

    def climb(self, guesses: Array) -> Array:
        """Return the poses (samples, n) near `guesses` that put the tool highest."""
        poses = guesses
        for _ in range(8):  # aim straight above wherever the tool has got to
            poses = self.solve(self._kernel(poses)[0] + [0, 0, self._arm.size], poses, 0.1, 15)[0]
        return poses

    def solve(self, goals: Array, guesses: Array, margin: float, iterations: int = 60) -> tuple[Array, Array]:
        """Return the poses (samples, n) that `guesses` lead to, and how far each leaves the tool from its goal (m).

        Poses stay `margin` (rad) inside the range that the safety layer allows.
        """
        envelope, size, n = self._envelope, self._arm.size, self._arm.n
        inset = np.minimum(margin * envelope.unit, (envelope.high - envelope.low) / 10)
        low, high = envelope.low + inset, envelope.high - inset
        q = np.where(self.movable, np.clip(guesses, low, high), guesses)
        damping = np.full(len(q), 1e-2)
        pose, slopes = self._kernel(q)
        errors = np.linalg.norm(goals - pose, axis=1)
        for _ in range(iterations):
            if ((errors < 1e-7 * size) | (damping > 1e3)).all():
                break
            scaled = slopes.reshape(len(q), -1, n) * (envelope.unit / size)
            pull = np.vecmat((goals - pose) / size, scaled)
            free = self.movable & ~(((q <= low) & (pull < 0)) | ((q >= high) & (pull > 0)))
            scaled = scaled * free[:, None]
            normal = scaled.mT @ scaled + damping[:, None, None] * np.eye(n)
            stride = np.linalg.solve(normal, (pull * free)[..., None])[..., 0]
            stride /= np.maximum(1, np.abs(stride).max(axis=1, keepdims=True) / _LONGEST_STRIDE)
            tried = np.where(free, np.clip(q + stride * envelope.unit, low, high), q)
            tried_pose, tried_slopes = self._kernel(tried)
            tried_errors = np.linalg.norm(goals - tried_pose, axis=1)
            better = tried_errors < errors
            for kept, new in ((q, tried), (pose, tried_pose), (slopes, tried_slopes), (errors, tried_errors)):
                kept[better] = new[better]
            damping = np.clip(damping * np.where(better, 0.3, 8.0), 1e-9, 1e4)
        return q, errors
