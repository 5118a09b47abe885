"""Take up a loose object, and put it down elsewhere."""

import itertools
import math
from typing import Any

import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.common.schema import validate
from armloop.dynamics.arm import Arm
from armloop.dynamics.objects import axes_of, composed, object_poses, require_object
from armloop.planning.geometry.loose import tool_pose
from armloop.planning.goals import angle_between
from armloop.planning.grasping import JAMMED, OPEN, GraspPlanner, Visit
from armloop.planning.pacing import Pacer
from armloop.runtime.history import History
from armloop.tasks.guided import GuidedTask
from armloop.tasks.kinds import PickOptions

_SETTLING = 0.4  # s for the error in tracking to die away, before the fingers go round the object and before they move
_GRIPPING, _SLOWEST = 0.25, 1.5  # s that a gripper gets beyond its stroke, which may take so many times the model's
_GRASPS_TRIED = 8  # for one from which the object can also be put down
_TOLERANCE, _TURNED = 0.01, 0.15  # m, and rad from an orientation that was asked for
_STILL, _STILL_FOR = 0.002, 0.2  # an object has come to rest if it moves by less than so many m in the last so many s


class Pick(GuidedTask):
    """See `PickOptions`. The motion does not depend on how the grasp goes: an empty hand makes it too.

    Attributes:
        object: Its name.
        target: Where its centre is to end, m, (3,).
        carrying: From when to when the fingers must hold it, s.
    """

    uncertain, hand = True, "empty"

    def __init__(self, arm: Arm, dt: float, **options: Any) -> None:
        given = self.options = validate(PickOptions, options, "task")
        super().__init__(arm, dt, given.tolerance or _TOLERANCE)
        planner, poses = GraspPlanner(arm, dt), object_poses(arm.robot)
        self._fingers = planner.fingers
        if arm.robot.grip > OPEN and self._fingers.holds(arm.robot.grip, 1.0):
            raise InputError("The fingers are partly closed, and may hold something. Put that down, or open them.")
        if given.object is None and len(poses) != 1:
            raise InputError(
                f"The scene has {len(poses)} objects: {', '.join(poses)}. Name one as task.object."
                if poses
                else "The scene has nothing to pick. Add it, as in --set "
                "'scene.objects.cube={center: [0.25, 0.05, 0.015], size: [0.03, 0.03, 0.03]}'."
            )
        self.object = name = require_object(arm.robot, given.object or next(iter(poses)))
        self.may_touch, self.start = (*given.may_touch, name), self.pose("start", given.start)
        self.keeps_pace = bool(given.speed)
        taking, leaving = self._visits(planner, poses)
        lifted = composed(tool_pose(arm, taking.retreat[-1]), taking.grasp)
        self._end = leaving.lying if leaving else lifted
        self.target = self._end[:3]
        self.markers = self.target[None]

        self._pacer = Pacer(arm, self.envelope, planner.checker, self.step)
        self._poses, self._closures = [self.start], [0.0]
        planner.checker.set_objects(poses | {name: taking.lying})
        planner.checker.allow(given.may_touch)
        planner.checker.set_grip(0.0)
        if arm.robot.grip > OPEN:
            self._grip(0.0)
        self._go(taking.travel, given.speed, _SETTLING)
        planner.checker.allow(self.may_touch)
        self._go(taking.approach, None, _SETTLING)
        self._grip(1.0)
        closed_at = self._now
        planner.checker.set_objects(poses | {name: taking.grasp}, name)
        planner.checker.set_grip(taking.grip)
        self._go(taking.retreat, None, 0.0 if leaving else _SETTLING)
        if leaving:
            self._go(leaving.travel, given.speed, 0.0)
            self._go(leaving.approach, None, _SETTLING)
        self.carrying = closed_at, self._now if leaving else math.inf
        if leaving:
            self._grip(0.0)
            planner.checker.set_objects(poses | {name: leaving.lying})
            planner.checker.set_grip(0.0)
            self._go(leaving.retreat, None, _SETTLING)
        self.duration = given.duration or round(self._now, 6)
        if self.duration < self._now - 1e-6:
            self.refusal = f"task.duration is {self.duration:g} s, and the arm needs {self._now:.2f} s. Allow more."
        knots = np.arange(self.steps + 1)
        self.closures = np.take(self._closures, knots, mode="clip")
        self.guide(np.take(self._poses, knots, axis=0, mode="clip"), np.ones(len(knots)))
        self.oriented = True

    def _visits(self, planner: GraspPlanner, poses: dict[str, Array]) -> tuple[Visit, Visit | None]:
        given, name, refusal = self.options, self.object, InputError()
        for taking in itertools.islice(planner.picks(self.start, name, poses, given.may_touch), _GRASPS_TRIED):
            if given.to is None:
                return taking, None
            try:
                goal = given.to, given.orientation, given.may_touch
                return taking, planner.place(taking.retreat[-1], name, poses, taking.grasp, taking.lying, *goal)
            except InputError as error:
                refusal = error
        raise refusal

    @property
    def _now(self) -> float:
        return (len(self._poses) - 1) * self.step

    def _go(self, path: Array, speed: float | None, pause: float) -> None:
        poses = self._pacer.along(path, self._pacer.pace(speed))
        self._poses += [*poses[1:], *[poses[-1]] * (1 + round(pause / self.step))]
        self._closures += self._closures[-1:] * (len(self._poses) - len(self._closures))

    def _grip(self, closure: float) -> None:
        drive = self._fingers.drive
        knots = math.ceil((_GRIPPING + _SLOWEST * drive.travel / drive.top_speed) / self.step)
        self._poses += self._poses[-1:] * knots
        self._closures += [closure] * knots

    def metrics(self, history: History) -> dict[str, Any]:
        """`grasped` and `lost_s`, when the fingers closed on nothing after all, are from the gripper's own readings.

        `error_m` is the object's distance from `target` at the end, which only a simulation can tell. So it is
        with `error_rad`, if an `orientation` was asked for.
        """
        metrics = {"error_m": None, "grasped": None, "lost_s": None, "target": self.target.tolist()}
        metrics |= super().metrics(history)
        carrying = (history.time >= self.carrying[0]) & (history.time <= self.carrying[1])
        if history.grip.size:
            empty = history.time[carrying & ~np.array([self._fingers.holds(grip, 1.0) for grip in history.grip[:, 0]])]
            closed = carrying.any() and history.grip[carrying][0] > history.grip.min() + JAMMED
            metrics["grasped"] = bool(closed and history.time[carrying][0] not in empty)
            metrics["lost_s"] = float(empty[0]) if len(empty) and metrics["grasped"] else None
        whole = history.time[-1] >= self._now - _SETTLING  # a script may stop it with the object still in the fingers
        held = whole and metrics["grasped"] and metrics["lost_s"] is None
        if history.simulated:
            path = history.objects[self.object][:, :3]
            metrics["error_m"] = error = float(np.linalg.norm(path[-1] - self.target))
            rests = np.ptp(path[history.last(_STILL_FOR)], axis=0).max() < _STILL
            metrics["reached"] = bool(held and rests and error <= self.tolerance and not metrics["collisions"])
            if self.options.orientation:
                turn = angle_between(axes_of(self._end), axes_of(history.objects[self.object][-1]))
                metrics |= {"error_rad": float(turn), "reached": metrics["reached"] and bool(turn <= _TURNED)}
        elif not held:  # the fingers tell neither what they hold, nor where it came to lie
            metrics["reached"] = False
        return metrics
