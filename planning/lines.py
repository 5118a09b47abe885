"""Joint paths along which the tool goes straight."""

from functools import cached_property
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.arm import Arm
from armloop.dynamics.ik import InverseKinematics
from armloop.dynamics.limits import Envelope
from armloop.planning.goals import EXACT

STRAIGHT = 5e-4
"""How far a plan may stray from the line, m: a quarter of what the executed move may."""

_MARGIN = 0.01  # rad kept from the joints' limits, so that an error in tracking does not set off the safety layer
_STRIDE = 0.06  # of the arm's length between poses that are solved in turn, each near enough to guess the next
_REFINEMENT = 8  # knots to a stride. A spline through them strays by micrometres
_SINGULAR = 50.0  # rad of a joint for each arm length that the tool goes: over ten times what is usual


class StraightLines:
    """Solves inverse kinematics along lines, without leaving the arm's present configuration."""

    def __init__(self, arm: Arm, envelope: Envelope) -> None:
        self._arm, self._envelope = arm, envelope
        self._position, self._pose = arm.kinematics.solver("position"), arm.kinematics.solver("pose")

    @cached_property
    def _keepers(self) -> list[InverseKinematics]:
        """Solvers that keep all of the orientation, the tilt, and none of it, down to the first that suits the arm."""
        from scipy.spatial.transform import Rotation

        arm, envelope = self._arm, self._envelope
        turned = arm.home + (np.arange(arm.n) == arm.slides.argmin())  # the first joint that turns, by 1 rad
        axis = Rotation.from_matrix(arm.tool_rotation(turned) @ arm.tool_rotation(arm.home).T).as_rotvec()
        solvers = [self._pose, arm.kinematics.solver("tilt", axis), self._position]
        generic = envelope.sample(np.random.default_rng(0), 1)[0]

        def suits(solver: InverseKinematics) -> bool:
            """Return whether the arm can move its tool independently of what this solver keeps."""
            jacobian = solver.jacobian(generic)
            both, position, kept = (
                np.sum(np.linalg.svdvals(rows) > 1e-5 * arm.size) for rows in (jacobian, jacobian[:3], jacobian[3:])
            )
            return bool(both == position + kept)

        return solvers[: 1 + [*map(suits, solvers)].index(True)]

    def path(self, start: Array, position: Array, rotation: Array, required: bool) -> Any:
        """Return a SciPy spline of poses over 0 to 1, along which the tool goes straight and turns evenly.

        Args:
            start: The first pose, (n,).
            position, rotation: Where the tool ends, in the world; m, (3,), and (3, 3).
            required: Whether to refuse a rotation that the arm has too few joints for, or meet as much as it can.
        """
        for solver in [self._pose] if required else self._keepers:
            spline, trouble = self._solve(solver, start, position, rotation)
            if trouble is None:
                return spline
        if required and len(self._keepers) > 1:
            trouble = f"{trouble}. This arm has too few joints for most orientations, so try without one"
        raise InputError(f"The tool cannot go straight there: {trouble}. Choose another end, or use move_to.")

    def _solve(
        self, solver: InverseKinematics, start: Array, position: Array, rotation: Array
    ) -> tuple[Any, str | None]:
        """Return the spline along the line, or else what stands in its way."""
        from scipy.interpolate import CubicSpline
        from scipy.spatial.transform import Rotation

        arm = self._arm
        origin, facing = arm.tool_position(start), arm.tool_rotation(start)
        change = Rotation.from_matrix(rotation @ facing.T)
        if solver.free_axis.any():  # the least turn that gives the same tilt
            change = Rotation.align_vectors(solver.free_axis, change.inv().apply(solver.free_axis))[0]
        turn = change.as_rotvec()
        length = float(np.linalg.norm(position - origin) / arm.size + np.linalg.norm(turn) / np.pi)  # in arm lengths
        strides = 2 + int(min(length, 4) / _STRIDE)  # no line that the arm can follow is longer
        shares = np.linspace(0, 1, 2 * _REFINEMENT * strides + 1)  # knots, and between them points that are checked
        rotations = Rotation.from_rotvec(np.outer(shares, turn)).as_matrix() @ facing
        goals = solver.goal(origin + np.outer(shares, position - origin), rotations)
        tolerances = np.where(shares < 1, STRAIGHT, EXACT)

        low, high = self._envelope.inset(_MARGIN)
        bounds = np.minimum(low, start), np.maximum(high, start)
        coarse, knots, poses = slice(None, None, 2 * _REFINEMENT), slice(None, None, 2), [start]
        for index in range(len(shares))[coarse][1:]:
            (pose,), (error,) = solver.solve(goals[index], poses[-1][None], bounds)
            if error > tolerances[index]:
                cause = "the line cannot be reached" + " in the orientation wanted" * solver.oriented
                return None, self._trouble(pose, shares[index], cause)
            poses.append(pose)
        guesses = CubicSpline(shares[coarse], poses)(shares[knots])
        spline = CubicSpline(shares[knots], solver.solve(goals[knots], guesses, bounds)[0])

        rates = np.abs(spline(shares, 1)) / self._envelope.unit * (arm.limits.torque > 0)
        singular = rates.max(axis=1) > _SINGULAR * max(length, EXACT / arm.size)
        for index in np.flatnonzero(singular | (solver.errors(goals, spline(shares)) > tolerances)).tolist():
            return None, self._trouble(spline(shares[index]), shares[index], "the arm passes a singularity")
        return spline, None

    def _trouble(self, q: Array, share: float, cause: str) -> str:
        """Return where the line fails and why: for `cause`, unless a joint is at the end of its range at `q`."""
        room = np.minimum(q - self._envelope.low, self._envelope.high - q) / self._envelope.unit
        if room.min() < 1.1 * _MARGIN:
            cause = f"joint {self._arm.joints[room.argmin()]!r} comes to the end of its range"
        return f"about {share:.0%} of the way along, {cause}"
