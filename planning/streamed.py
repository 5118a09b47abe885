"""Goals that a script streams, checked and turned into joint positions before they go to the loop."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from armloop.common.arrays import Array, checked
from armloop.common.errors import InputError
from armloop.dynamics.arguments import floats, require_radians, rotation_matrix
from armloop.dynamics.transforms import quat_of
from armloop.planning.arguments import in_joint_order, require_near
from armloop.planning.collision import CollisionChecker
from armloop.planning.goals import angle_between
from armloop.planning.validation import SUNK, torque_shortfall

MOST_ROWS = 1000
"""In one chunk, which a tick must have the time to record."""

_LEEWAY = 0.3  # rad past a joint's range that is no mistake: a leader arm's stops lie up to 0.16 wider than the model's
_PULL = 0.2  # rad toward the posture from which each search begins: too little to change the configuration
_UNNOTICED, _MISSED, _TURNED = 0.01, 0.001, 0.05  # rad past a range, and m and rad at the tool, that go without saying


class StreamedGoals:
    """A goal that is a little off is mended, with a remark. One that is far off raises InputError.

    Args:
        last: The goal so far, (n,).
        posture: What spare joints keep near, with goals for the tool, (n,). Else they would drift on every round.

    Attributes:
        remarks: On the goals, by their kind.
    """

    def __init__(self, checker: CollisionChecker, last: Array, posture: Array) -> None:
        self._last, self._posture = last, posture
        self._checker, self._arm, self.remarks = checker, checker.arm, dict[str, str]()
        for j in np.flatnonzero(self._arm.limits.torque == 0):
            raise InputError(f"Joint {self._arm.joints[j]!r} has no motor, so goals cannot lead it. Run a task.")

    def fields(self, q: Any, position: Any, orientation: Any) -> dict[str, Array]:
        """Return `q` (rows, n), and any `position` (rows, 3) and `orientation` (rows, 4)."""
        if (q is None) == (position is None) or (position is None and orientation is not None):
            raise InputError("Give the goal as `q`, or as a `position` with or without an `orientation`.")
        fields = self._of_tool(position, orientation) if q is None else {"q": self._of_joints(q)}
        self._require_feasible(fields["q"])
        return fields

    def _of_joints(self, q: Any) -> Array:
        arm, last = self._arm, self._last
        if isinstance(q, Mapping):
            q = [floats("q", value, None) for value in in_joint_order(arm, q, last)]
            count = max(map(len, q))
            q = checked("q", [each * count if len(each) == 1 else each for each in q], arm.n, None).T
        poses = _rows(f"q, for {', '.join(arm.joints)},", q, arm.n)
        inside = np.clip(poses, arm.limits.low, arm.limits.high)
        beyond = np.abs(poses - inside) / arm.unit
        row, j = np.unravel_index(beyond.argmax(), beyond.shape)
        if beyond[row, j] > _UNNOTICED:
            text = (
                f"q puts {arm.joints[j]!r} at {poses[row, j]:.4g}, outside its range of {arm.limits.low[j]:.4g} to "
                f"{arm.limits.high[j]:.4g} {'m' if arm.slides[j] else 'rad'}."
            )
            if beyond[row, j] > _LEEWAY:
                raise InputError(text + " Give radians, not degrees." * (not arm.slides[j]))
            self.remarks[f"range of {arm.joints[j]}"] = f"{text} It stops at the limit."
        steps = np.abs(np.diff(poses, axis=0, prepend=last[None])).max(axis=0)
        require_radians("The way to q", *steps[np.isinf(arm.limits.low) & ~arm.slides])
        return inside

    def _of_tool(self, position: Any, orientation: Any) -> dict[str, Array]:
        positions = _rows("position", position, 3)
        require_near(self._arm, "The position cannot be reached", positions)
        fields, rotations = {"position": positions}, None
        if orientation is not None:
            given = _rows("orientation", orientation, None)
            if len(given) not in (1, len(positions)):
                raise InputError(f"There are {len(given)} orientations for {len(positions)} positions.")
            rotations = np.broadcast_to(
                [rotation_matrix("orientation", each) for each in given], (len(positions), 3, 3)
            )
            fields["orientation"] = np.array([quat_of(rotation) for rotation in rotations])
        poses, last = np.empty((len(positions), self._arm.n)), self._last
        for row, point in enumerate(positions):
            last = poses[row] = self._solve(point, None if rotations is None else rotations[row], last)
        return fields | {"q": poses}

    def _solve(self, position: Array, rotation: Array | None, last: Array) -> Array:
        """Return the pose that gets the tool nearest, in the configuration of `last` unless that is far off."""
        arm, far = self._arm, SUNK * self._arm.size
        way = self._posture - last
        pose, miss = self._descend(position, rotation, last + way / max(1.0, np.abs(way / arm.unit).max() / _PULL))
        if miss > far and (other := arm.ik(position, near=last)) is not None:
            pose, miss = self._descend(position, rotation, other)
        if miss > _MISSED:
            text = f"The position ({', '.join(f'{x:.4g}' for x in position)}) m is {1000 * miss:.0f} mm out of reach."
            if miss > far:
                raise InputError(f"{text} Choose a goal that is nearer, in metres.")
            self.remarks["reach"] = f"{text} The tool goes as near as it can."
        if rotation is not None and (angle := angle_between(rotation, arm.tool_rotation(pose))) > _TURNED:
            self.remarks["orientation"] = (
                f"There the tool misses the orientation by {angle:.2g} rad. Its position holds."
            )
        return pose

    def _descend(self, position: Array, rotation: Array | None, pose: Array) -> tuple[Array, float]:
        """Where not both can be met, the position comes first."""
        kinematics, bounds = self._arm.kinematics, (self._arm.limits.low, self._arm.limits.high)
        if rotation is not None:
            solver = kinematics.solver("pose")
            (pose,), _ = solver.solve(solver.goal(position, rotation), pose, bounds)
        (pose,), (miss,) = kinematics.solver("position").solve(position, pose, bounds)
        return pose, float(miss)

    def _require_feasible(self, poses: Array) -> None:
        """An obstacle may move away, so a goal in one only gets a remark, however deep it lies."""
        arm, checker = self._arm, self._checker
        if not checker.all_clear(poses):
            depths = [-checker.clearance(pose) for pose in poses]
            pose, depth = poses[np.argmax(depths)], max(depths)
            if collision := checker.collision(pose):
                text = f"At the goal, {collision}, {1000 * depth:.0f} mm deep."
                if depth > SUNK * arm.size and collision != checker.collision(pose, obstacles_only=True):
                    raise InputError(f"{text} Choose another goal, or correct `scene`.")
                self.remarks["collision"] = f"{text} The arm stays clear; `may_touch` lets it touch the scene."
        if (lacking := torque_shortfall(arm, poses).max(axis=0)).max() > 0:
            raise InputError(f"At the goal, joint {arm.joints[lacking.argmax()]!r} is too weak to hold the arm.")


def _rows(name: str, value: Any, width: int | None) -> Array:
    """Return one goal or several as (rows, width)."""
    rows = checked(name, value, None, None)
    if not 0 < len(rows) <= MOST_ROWS or width not in (None, rows.shape[1]):
        one = f"{width} numbers" if width else "one"
        raise InputError(f"{name} has shape {np.shape(value)}. Give {one}, or up to {MOST_ROWS} rows of them.")
    return rows
