"""A script's calls on loose objects."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from armloop.common.arrays import Array
from armloop.common.errors import Fault, InputError
from armloop.dynamics.lengths import not_metres, room_for
from armloop.dynamics.objects import axes_of, checked_poses, composed, inverted
from armloop.launch.scripting.commanding import require_gripper
from armloop.launch.scripting.complying import Complying
from armloop.planning.arguments import speed_share
from armloop.planning.geometry.loose import tool_pose
from armloop.planning.grasping import JAMMED, OPEN, GraspPlanner
from armloop.runtime.interface import State
from armloop.runtime.objects import arrangement

_NEAR_SPEED = 0.5  # of the limits. Faster, the arm strays from its line by more than the fingers have room for
_STALLING = 0.3  # s that the loop may need to find that the fingers have stalled


class GraspFailed(Fault):
    """The fingers closed on nothing, lost what they held, or are jammed. The arm holds; nothing needs recovering."""


class Handling(Complying):
    """A Commander that knows of loose objects."""

    _picked: tuple[str, Array, float] | None = None  # what is in the hand, how it lay, and its error in height
    _grasps: GraspPlanner | None = None

    def pick(self, name: str, speed: float | None = None) -> float:
        """Take up an object from where `state.objects` has it, and lift it a little. Return the pads' gap, m.

        `speed` is for the way there. If the fingers find nothing, they open, draw back, and GraspFailed is raised.
        """
        speed_share(speed)
        planner, start, state = self._before_grasp()
        if state.held:
            raise InputError(f"The hand holds {state.held!r}. Put that down first, with `place`.")
        with self._planning:
            visit = next(planner.picks(start, name, state.objects, self._may_touch))
        self._picked = None
        if state.grip > OPEN or state.command.grip:
            self.grip(0.0)
        with self._touching(name, False):
            self._move("move_through", {"path": visit.travel[1:], "speed": speed}, True)
        with self._touching(name):
            self._move("move_through", {"path": visit.approach[1:], "speed": self._near(speed)}, True)
            self._move_fingers(1.0)
            if (held := self._await_grasp()) == name:
                height_error = state.objects[name][2] - visit.lying[2]
                self._picked = name, visit.lying, float(height_error)
                self._move("move_through", {"path": visit.retreat[1:], "speed": self._near(speed)}, True)
            else:
                self.grip(0.0)
                self._move("move_through", {"path": visit.approach[-2::-1]}, True)
                found = f"{held!r} instead" if held else "nothing"
                raise GraspFailed(f"The fingers closed on {found} where {name!r} was to be. Check its pose.")
        self._require_held()
        assert self.arm.robot.fingers
        return float(self.arm.robot.fingers.width(self.state.grip))

    def place(self, position: ArrayLike, orientation: ArrayLike | None = None, speed: float | None = None) -> None:
        """Put down what the hand holds with its centre at `position`, or with x and y alone, on what is there.

        It lies on the side that it lay on, at any yaw, unless it is given an `orientation`. The hand then draws back.
        """
        speed_share(speed)
        planner, start, state = self._before_grasp()
        name = self._require_held()
        lay, error = self._picked[1:] if self._picked and self._picked[0] == name else (state.objects[name], 0.0)
        tool = tool_pose(self.arm, state.q)
        grasp = composed(inverted(tool), state.objects[name])
        grasp[:3] -= error * axes_of(grasp) @ axes_of(lay)[2]
        with self._planning:
            visit = planner.place(start, name, state.objects, grasp, lay, position, orientation, self._may_touch)
        self._move("move_through", {"path": visit.travel[1:], "speed": speed}, True)
        self._require_held()
        with self._touching(name):
            self._move("move_through", {"path": visit.approach[1:], "speed": self._near(speed)}, True)
            self._require_held()
            self._picked = None
            self._move_fingers(0.0)
            self._move("move_through", {"path": visit.retreat[1:], "speed": self._near(speed)}, True)

    def _before_grasp(self) -> tuple[GraspPlanner, Array, State]:
        """Let the arm come to rest. Return a planner, the pose that a move would begin in, and the state."""
        self.comply(None)  # as for a task: the fingers have only millimetres to spare
        if self._grasps is None or self._grasps.arm is not self.arm:
            self._grasps = GraspPlanner(self.arm, self.dt)
        require_gripper(self.arm, self._connection.kind != "mujoco")
        self._await_arrival(self._turn)
        with self._commanding() as connection:
            departure = connection.departure(0.0)
        state = self.state
        return self._grasps, departure.x[: self.arm.n] if departure else state.q, state

    @staticmethod
    def _near(speed: float | None) -> float | None:
        """Return the speed with the fingers round an object."""
        return speed and min(speed, _NEAR_SPEED)

    def _move_fingers(self, closure: float) -> None:
        """A gripper that is jammed reads like one that has closed on something, or has let go of it."""
        before = self.state.grip
        self.grip(closure)
        if abs(self.state.grip - before) < JAMMED:
            self.grip(1 - closure)
            raise GraspFailed(f"The fingers did not {'close' if closure else 'open'}. Check the gripper's motor.")

    def _await_grasp(self) -> str | None:
        """Return what the fingers hold, once the loop has had the time to tell."""
        end = self._connection.status.index + _STALLING / self.dt
        self._wait_until(lambda status: bool(status.state.held) or status.index >= end)
        return self.state.held

    def _require_held(self) -> str:
        if held := self.state.held:
            return held
        picked, self._picked = self._picked, None
        if picked and self.state.command.grip:
            raise GraspFailed(f"{picked[0]!r} has slipped from the fingers. Pick it again, or move more slowly.")
        raise InputError("The hand holds nothing. Take something up first, with `pick`.")

    @contextmanager
    def _touching(self, name: str, may: bool = True) -> Iterator[None]:
        """Inside the block, the arm `may` touch an object or may not, whatever the script has allowed."""
        before = self._may_touch
        self.may_touch(*(each for each in before if each != name), *[name] * may)
        try:
            yield
        finally:
            self._may_touch = before
            with self._planning, self._ticking:  # also after a safety stop
                self._planner.checker.allow(before)
                if not self._closed:
                    self._connection.may_touch(before)

    def observe_objects(self, poses: Mapping[str, ArrayLike | None]) -> None:
        """Tell where objects are, as a camera would: each by a position, alone or followed by an orientation.

        None says that an object is gone. `state.objects` has these poses from the next tick on. In a simulation too
        they stand in for the true ones from then on, and they move nothing.
        """
        checked = checked_poses(self.arm.robot, poses)
        for name, pose in checked.items():
            if (distance := float(np.linalg.norm(pose[:3] - self.arm.tree.links[0].origin))) > room_for(self.arm.size):
                raise not_metres(f"The position of {name!r}", pose[:3], distance, self.arm.size / 2)
        with self._ticking:
            self._require_open()
            self._connection.observe_objects(checked)
        index = self._connection.status.index
        self._wait_until(lambda status: status.index > index, raises=False)

    def _arrangement_for(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the objects for a task with these options. One that names the held `object` deals with it itself."""
        state = self.state
        return arrangement(self.arm, replace(state, held=None) if options.get("object") == state.held else state)
