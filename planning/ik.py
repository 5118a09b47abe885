"""Joint positions that put the tool where it is wanted: damped least squares on many guesses at once."""

from typing import Any

import casadi as ca
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.limits import Envelope

_TURN_WEIGHT = 0.3  # of the arm's length, for each radian: about what the forearm moves the tool by
_LONGEST_STEP = 0.4  # rad in one iteration, within which the linearisation still points the right way
_CLOSING_WEIGHT = 10.0  # a loop that comes apart is worse than a miss


def _in_use(jacobian: Any) -> Array:
    """Return which columns of a symbolic Jacobian are not structurally zero."""
    return np.isin(range(jacobian.size2()), jacobian.sparsity().get_col())


def close_loops(arm: Arm, poses: Array) -> Array:
    """Return `poses` (samples, n), with the joints that have no motor moved so that the arm's loops are closed."""
    if arm.loop_gaps is None:
        return poses
    q, passive = ca.SX.sym("q", arm.n), arm.limits.torque == 0
    kernel = Kernel(ca.Function("gaps", [q], [arm.loop_gaps(q), ca.jacobian(arm.loop_gaps(q), q)]))
    for _ in range(12):  # Newton's method
        openings, jacobian = kernel(poses)
        poses = poses - np.matvec(np.linalg.pinv(jacobian * passive, rtol=1e-6), openings).clip(-0.5, 0.5)
    return poses


class InverseKinematics:
    """Solves for the tool's position, and for its rotation too if `oriented`.

    With a `free_axis` (3,), a unit vector in the world, the tool may turn about that: only its tilt counts.

    Attributes:
        movable: For each joint, whether it has a motor and moves the tool, or is part of a closed loop.
    """

    def __init__(self, arm: Arm, envelope: Envelope, oriented: bool = False, free_axis: Array | None = None) -> None:
        self._arm, self.envelope, self.oriented, self.free_axis = arm, envelope, oriented, free_axis
        q = ca.SX.sym("q", arm.n)
        pose = arm.tool_position(q)
        if oriented:
            axes = arm.tool_rotation(q) if free_axis is None else arm.tool_rotation(q).T @ free_axis
            pose = ca.vertcat(pose, _TURN_WEIGHT * arm.size * ca.vec(axes))
        openings = arm.loop_gaps(q) if arm.loop_gaps else ca.SX(0, 1)
        self._size, pose = pose.numel(), ca.vertcat(pose, _CLOSING_WEIGHT * openings)
        jacobian = ca.jacobian(pose, q)
        self.movable = ((arm.limits.torque > 0) & _in_use(jacobian)) | _in_use(ca.jacobian(openings, q))
        self._kernel = Kernel(ca.Function("pose", [q], [pose, jacobian]))

    def goal(self, position: Array, rotation: Array | None = None) -> Array:
        """Return positions (..., 3), and rotations (..., 3, 3) if this solver is oriented, as goals for `solve`."""
        if rotation is None or not self.oriented:
            return position
        axes = rotation.mT.reshape(*position.shape[:-1], 9) if self.free_axis is None else rotation.mT @ self.free_axis
        return np.concatenate([position, _TURN_WEIGHT * self._arm.size * axes], axis=-1)

    def errors(self, goals: Array, poses: Array) -> Array:
        """Return how far each of `poses` (samples, n) leaves the tool from its goal, with turns counted in m too."""
        return np.linalg.norm(goals - self._kernel(poses)[0][:, : self._size], axis=1)

    def jacobian(self, q: Array) -> Array:
        """Return how each movable joint moves the goal vector at `q` (n,), with loops kept closed; (size, n)."""
        _, jacobian = self._kernel(q)
        jacobian = jacobian.reshape(-1, self._arm.n) * self.movable
        moves, opens = jacobian[: self._size], jacobian[self._size :]
        return moves - moves @ np.linalg.pinv(opens, rtol=1e-6) @ opens

    def climb(self, guesses: Array) -> Array:
        """Return the poses (samples, n) near `guesses` that put the tool highest."""
        poses = guesses
        for _ in range(8):  # aim straight above wherever the tool has got to
            poses = self.solve(self._kernel(poses)[0][:, :3] + [0, 0, self._arm.size], poses, 0.1, 15)[0]
        return poses

    def solve(
        self, goals: Array, guesses: Array, margin: float, iterations: int = 60, including: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the poses (samples, n) that `guesses` lead to, and how far each leaves the tool from its goal (m).

        Poses stay `margin` (rad) inside the range that the safety layer allows, widened to take in `including`.
        """
        envelope, size, n = self.envelope, self._arm.size, self._arm.n
        low, high = envelope.inset(margin)
        if including is not None:
            low, high = np.minimum(low, including), np.maximum(high, including)
        q = np.where(self.movable, np.clip(guesses, low, high), guesses)
        damping = np.full(len(q), 1e-2)
        pose, jacobian = self._kernel(q)
        goals = np.pad(np.atleast_2d(goals), ((0, 0), (0, pose.shape[1] - self._size)))
        errors = np.linalg.norm(goals - pose, axis=1)
        for _ in range(iterations):  # Levenberg-Marquardt; a joint that pushes against its limit is left out
            if ((errors < 1e-7 * size) | (damping > 1e3)).all():
                break
            scaled = jacobian.reshape(len(q), -1, n) * (envelope.unit / size)
            gradient = np.vecmat((goals - pose) / size, scaled)
            free = self.movable & ~(((q <= low) & (gradient < 0)) | ((q >= high) & (gradient > 0)))
            scaled = scaled * free[:, None]
            normal = scaled.mT @ scaled + damping[:, None, None] * np.eye(n)
            step = np.linalg.solve(normal, (gradient * free)[..., None])[..., 0]
            step /= np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP)
            tried = np.where(free, np.clip(q + step * envelope.unit, low, high), q)
            tried_pose, tried_jacobian = self._kernel(tried)
            tried_errors = np.linalg.norm(goals - tried_pose, axis=1)
            better = tried_errors < errors
            for kept, new in ((q, tried), (pose, tried_pose), (jacobian, tried_jacobian), (errors, tried_errors)):
                kept[better] = new[better]
            damping = np.clip(damping * np.where(better, 0.3, 8.0), 1e-9, 1e4)
        return q, errors
