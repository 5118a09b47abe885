"""Pass through points at given times, and stop at the last."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.planning.arguments import require_near
from armloop.planning.goals import ToolGoal
from armloop.planning.pacing import Pace, Pacer
from armloop.planning.validation import torque_shortfall
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import ViaOptions
from armloop.tasks.reach import approach, easy_target

_LEISURE = 0.2  # s added to each leg by default, so that a sweep through the points is as gentle as stopping
_SETTLING = 0.6  # s after the last point, for the tracking error to die away


class Via(GuidedTask):
    """See `ViaOptions`.

    Attributes:
        points: m, (count, 3), and `due`: when the tool is to be at each, s, (count,).
    """

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = validate(ViaOptions, options, "task")
        super().__init__(arm, dt, given.tolerance)
        self.may_touch, self.keeps_pace = given.may_touch, bool(given.speed)
        start = self.pose("start", given.start)
        usual = [] if given.points else [easy_target(self, start, seed) for seed in (2, 1)]
        self.points = self.markers = np.array(given.points if given.points else usual)
        require_near(arm, "One of task.points", self.points)
        self.start, paths = start, list[list[Array]]()
        for point in self.points:
            paths.append(approach(self, paths[-1][-1] if paths else start, ToolGoal(arm, point)))
        pacer = self._pacer = Pacer(arm, self.envelope, self.checker, self.step)
        legs = [pacer.along(path, pacer.pace(1.0 if given.times else given.speed)) for path in paths]
        needed = self.step * np.array([len(leg) - 1 for leg in legs])
        unhurried = needed if given.speed else np.ceil(10 * (needed + _LEISURE)) / 10
        self.due = np.array(given.times) if given.times else np.cumsum(np.maximum(unhurried, self.step))
        self.duration = given.duration or round(self.due[-1] + _SETTLING, 6)
        if self.duration < self.due[-1]:
            raise InputError(f"task.duration ends before the last point, which is due at {self.due[-1]:g} s.")
        poses = self._sweeping(paths, pacer.pace(given.speed or 1.0))
        near = np.abs(self.times[:, None] - self.due).min(axis=1) < self.step
        urgency = (near | (self.times > self.due[-1])).astype(float)
        self.guide(self._stopping(paths, legs) if poses is None else poses, urgency)

    def _sweeping(self, paths: list[list[Array]], pace: Pace) -> Array | None:
        """Return poses that sweep through the waypoints of all `paths`, if that is clear and within `pace`."""
        from scipy.interpolate import make_interp_spline

        waypoints, knots = [self.start], [0.0]
        for path, due in zip(paths, self.due, strict=True):
            shares = np.cumsum(np.sqrt(np.linalg.norm(np.diff(path, axis=0) / self.envelope.unit, axis=1)) + 1e-3)
            waypoints += path[1:]
            knots += list(knots[-1] + (due - knots[-1]) * shares / shares[-1])
        rest = [(1, np.zeros(self.arm.n)), (2, np.zeros(self.arm.n))]
        poses = make_interp_spline(knots, waypoints, k=5, bc_type=(rest, rest))(np.minimum(self.times, knots[-1]))
        inside = ((poses >= self.envelope.low) & (poses <= self.envelope.high)).all()
        if not (inside and (torque_shortfall(self.arm, poses) <= 0).all() and self._pacer.within_limits(poses, pace)):
            return None
        return poses if self.checker.all_clear(poses, 0.5 * min(map(self.checker.clearance, waypoints))) else None

    def _stopping(self, paths: list[list[Array]], legs: list[Array]) -> Array:
        """Return poses that stop at each point. `legs` are the fastest motions allowed along the `paths`."""
        poses, knots = np.tile(self.start, (self.steps + 1, 1)), np.arange(self.steps + 1)
        for index, (path, leg, begins, due) in enumerate(zip(paths, legs, np.r_[0, self.due], self.due, strict=False)):
            spare = (due - begins) / self.step - (len(leg) - 1)
            if spare < -1e-6:
                raise InputError(
                    f"task.times leaves {due - begins:.2f} s to get to point {index + 1}, and the arm needs "
                    f"{(len(leg) - 1) * self.step:g} s. Allow more."
                )
            motion = self._pacer.lasting(path, due - begins) if spare > 1 else leg
            poses += motion.take(knots - round(begins / self.step), axis=0, mode="clip") - motion[0]
        return poses

    def metrics(self, history: History) -> dict[str, Any]:
        """`errors_m` holds the distance from each point when it is due, and `error_m` the largest."""
        errors = np.linalg.norm(self.arm.tool_position(history.at(self.due, history.q)) - self.points, axis=1)
        metrics = {"error_m": float(errors.max()), "errors_m": errors.tolist()} | super().metrics(history)
        from_last = np.linalg.norm(self.arm.tool_position(history.q) - self.points[-1], axis=1)
        metrics["arrival_s"] = history.arrival(from_last, self.tolerance)
        stops = metrics["arrival_s"] is not None  # at the last point, and does not just pass it in time
        metrics["reached"] = not metrics["collisions"] and metrics["error_m"] <= self.tolerance and stops
        return metrics
