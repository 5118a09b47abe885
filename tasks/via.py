"""Pass through points at given times, and stop at the last."""

from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.planning.arguments import require_near
from armloop.planning.ik import InverseKinematics
from armloop.planning.timing import least_times, minimum_jerk
from armloop.planning.validation import torque_shortfall
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import ViaOptions
from armloop.tasks.reach import approach, easy_target

_SETTLING = 0.6  # s after the last point, for the tracking error to die away


class Via(GuidedTask):
    """See `ViaOptions`.

    Attributes:
        points: m, (count, 3), and `due`: when the tool is to be at each, s, (count,).
    """

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = validate(ViaOptions, options, "task")
        super().__init__(arm, dt, given.tolerance)
        self.may_touch = given.may_touch
        start, solver = self.pose("start", given.start), InverseKinematics(arm, self.envelope)
        usual = [] if given.points else [easy_target(self, start, seed) for seed in (2, 1)]
        self.points = self.markers = np.array(given.points if given.points else usual)
        require_near(arm, "One of task.points", self.points)
        self.start, paths = start, list[list[Array]]()
        for point in self.points:
            paths.append(approach(self, solver, paths[-1][-1] if paths else start, point))
        durations = [least_times(arm, self.envelope, path) for path in paths]
        least = np.array([each.sum() for each in durations])
        self.due = np.array(given.times) if given.times else np.cumsum(np.ceil(10 * least + 4) / 10)
        spans = np.diff(self.due, prepend=0.0)
        if (hurried := spans < 0.7 * least).any():
            index = hurried.argmax()
            raise InputError(
                f"task.times leaves {spans[index]:.2f} s to get to point {index + 1}, and the arm needs "
                f"{0.7 * least[index] + 0.005:.2f} s. Allow more."
            )
        self.duration = given.duration or round(self.due[-1] + _SETTLING, 6)
        if self.duration < self.due[-1]:
            raise InputError(f"task.duration ends before the last point, which is due at {self.due[-1]:g} s.")
        waypoints = [start, *(waypoint for path in paths for waypoint in path[1:])]
        times = np.concatenate([each * span / each.sum() for each, span in zip(durations, spans, strict=True)])
        near = np.abs(self.times[:, None] - self.due).min(axis=1) < self.step
        self.guide(self._through(waypoints, times), (near | (self.times > self.due[-1])).astype(float))

    def _through(self, waypoints: list[Array], durations: Array) -> Array:
        """Return poses that sweep through the waypoints if that is clear, or else stop at each."""
        from scipy.interpolate import make_interp_spline

        rest, knots = [(1, np.zeros(self.arm.n)), (2, np.zeros(self.arm.n))], np.r_[0, np.cumsum(durations)]
        poses = make_interp_spline(knots, waypoints, k=5, bc_type=(rest, rest))(np.minimum(self.times, knots[-1]))
        inside = ((poses >= self.envelope.low) & (poses <= self.envelope.high)).all()
        clearance = 0.5 * min(map(self.checker.clearance, waypoints))
        if inside and (torque_shortfall(self.arm, poses) <= 0).all() and self.checker.all_clear(poses, clearance):
            return poses
        return minimum_jerk(waypoints, durations, self.times)

    def metrics(self, history: History) -> dict[str, Any]:
        """`errors_m` holds the distance from each point when it is due, and `error_m` the largest."""
        errors = np.linalg.norm(self.arm.tool_position(history.at(self.due, history.q)) - self.points, axis=1)
        metrics = {"error_m": float(errors.max()), "errors_m": errors.tolist()} | super().metrics(history)
        metrics["reached"] = not metrics["collisions"] and metrics["error_m"] <= self.tolerance
        return metrics
