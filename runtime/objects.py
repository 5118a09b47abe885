"""Where the loose objects are thought to be, and which of them the hand holds."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.objects import UNKNOWN, as_recorded, axes_of, composed, inverted, object_mass, object_poses
from armloop.planning.geometry.loose import hull_of, read_objects, tool_pose
from armloop.planning.openings import stretch_of
from armloop.runtime.interface import Plant, State

_STILL, _STILL_FOR = 0.01, 0.06  # a gripper has stalled once it moves by less than this share of its stroke in so long
_STARTING = 0.15  # s that a gripper gets to start closing, through any delay of its bus
_WITHIN = 0.03  # of the arm's length: an object that is farther from the tool is not what the fingers have met
_FLUNG = 0.1  # m/s of the tool, from which an object that is let go does not stay there


@runtime_checkable
class SeeingPlant(Protocol):
    """A plant whose signals hold the poses of the objects that it `sees`, each by its name."""

    sees: set[str]


def seen_by(plant: Plant) -> set[str]:
    """Return the objects whose poses a plant tells."""
    return plant.sees if isinstance(plant, SeeingPlant) else set()


def arrangement(arm: Arm, state: State) -> dict[str, Any]:
    """Return what a plan needs to know of objects and fingers, fit for JSON. A `held` one's pose is in the tool."""
    poses = dict(state.objects)
    if state.held:
        poses[state.held] = composed(inverted(tool_pose(arm, state.q)), poses[state.held])
    fingers = {"grip": state.grip} if arm.robot.gripper and stretch_of(state.grip) else {}
    return fingers | ({"objects": as_recorded(poses), "held": state.held} if poses else {})


class ObjectTracker:
    """Follows the objects that the plant `sees`. The others stay where they were said to be, or move with the hand.

    That one is held is known from the gripper's readings alone: the fingers have stalled short of their goal.

    Attributes:
        poses: Of each object, by name.
        held: The name of the one in the hand, if any.
        grasp: Its pose in the tool's frame, as it was when the fingers stalled.
        mass: Its mass, kg; 0 without one.
    """

    def __init__(self, arm: Arm, plant: Plant) -> None:
        self._arm, self._fingers, self.poses = arm, arm.robot.fingers, object_poses(arm.robot)
        self.held: str | None = None
        self.grasp, self.mass = UNKNOWN, 0.0
        self._masses = {name: object_mass(arm.robot, name) for name in self.poses}
        self._hulls = {name: hull_of(parts) for name, parts in read_objects(arm.robot).items() if parts}
        self._seen = {name: plant.signals[name] for name in self.poses if name in seen_by(plant)}
        self._logged = {name: plant.signals[name] for name in self.poses if plant.kind == "hardware"}
        self._goal = self._grip = self._moved_at = 0.0
        if self.poses:
            tool_pose(arm, arm.home)  # compiles

    def observe(self, poses: Mapping[str, Array], q: Array) -> None:
        """Take these poses, with the arm at `q`, in place of what was known. The plant no longer tells them."""
        for name, pose in poses.items():
            self._seen.pop(name, None)
            if name != self.held:
                self.poses[name] = pose
            elif not np.isnan(pose[0]):  # a camera loses sight of what the fingers cover
                self.grasp = composed(inverted(tool_pose(self._arm, q)), pose)

    def update(self, measured: State, goal: float) -> None:
        """Take in a tick's readings, and the gripper's `goal`. Put `objects` and `held` in them."""
        for name, signal in self._seen.items():
            self.poses[name] = signal.copy()
        if self.held and self.held not in self._seen:
            self.poses[self.held] = composed(tool_pose(self._arm, measured.q), self.grasp)
        is_short = bool(self._fingers and self._fingers.holds(measured.grip, goal))
        if abs(measured.grip - self._grip) > _STILL or not is_short:
            self._grip, self._moved_at = measured.grip, measured.time + _STARTING * (not is_short)
        if self.held and not is_short:
            self._let_go(measured, slipped=goal >= self._goal)
        elif not self.held and measured.time > self._moved_at + _STILL_FOR:
            self._take(tool_pose(self._arm, measured.q), measured.grip)
            self._moved_at = measured.time
        self._goal = goal
        for name, signal in self._logged.items():
            signal[:] = self.poses[name]
        measured.objects, measured.held = {name: pose.copy() for name, pose in self.poses.items()}, self.held

    @property
    def arranged(self) -> dict[str, Array]:
        """The poses as a `CollisionChecker` takes them."""
        return self.poses | {self.held: self.grasp} if self.held else self.poses

    def _take(self, tool: Array, grip: float) -> None:
        """Count the object that is nearest to the middle of the pads as held, if it is near enough."""
        assert self._fingers
        nearest, middle, axis = _WITHIN * self._arm.size, self._fingers.pads(grip).mean(axis=0), self._fingers.axis
        for name, hull in self._hulls.items():
            grasp = composed(inverted(tool), self.poses[name])
            axes = axes_of(grasp)
            offset = middle - grasp[:3] - axes @ hull.origin
            beyond = np.abs(offset @ axes @ hull.rotation) - hull.points.max(axis=0)
            if (gap := np.linalg.norm(beyond.clip(min=0)) + min(beyond.max(), 0) - hull.ball) < nearest:
                if name not in self._seen:  # the fingers have pushed it to their middle, or against the fixed one
                    spare = self._fingers.width(grip) / 2 - (hull.points @ (axes @ hull.rotation).T @ axis).max()
                    grasp[:3] += np.multiply(axis, offset @ axis - self._fingers.single_jaw * (spare - hull.ball))
                nearest, self.held, self.grasp, self.mass = gap, name, grasp, self._masses[name]

    def _let_go(self, measured: State, slipped: bool) -> None:
        assert self.held
        if self.held not in self._seen and (slipped or np.linalg.norm(measured.tool_jacobian @ measured.v) > _FLUNG):
            self.poses[self.held] = UNKNOWN
        self.held, self.grasp, self.mass = None, UNKNOWN, 0.0
