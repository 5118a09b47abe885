"""A move, as a script, a deployment and a replay all plan and track it."""

from collections.abc import Sequence
from typing import Any

from armloop.common.arrays import Array
from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics.arm import Arm
from armloop.dynamics.fingers import recorded_grip
from armloop.dynamics.objects import checked_arrangement
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning.moves import MovePlanner
from armloop.planning.trajectory import Trajectory

MOVES = ("hold", "move_joints", "move_through", "move_to", "move_line")


def plan_move(planner: MovePlanner, call: str, x: Array, arguments: dict[str, Any]) -> Trajectory:
    """Return the motion of a call from the state `x`: for a script, and again for its replay."""
    planner.top_speed = arguments.get("top_speed")
    if not arguments.get("clear_of_task"):  # a task's arm has the objects where they are
        planner.checker.set_objects(*checked_arrangement(planner.arm.robot, arguments))
        planner.checker.set_grip(recorded_grip(arguments))
    if call == "hold":
        return planner.hold(x[: len(x) // 2])
    if call == "move_joints":
        return planner.to_joints(x, arguments.get("q", ()), arguments.get("speed"))
    if call == "move_through":
        return planner.through(x, arguments.get("path", ()), arguments.get("speed"))
    goal = arguments.get("position", ()), arguments.get("orientation"), arguments.get("speed")
    return planner.line(x, *goal) if call == "move_line" else planner.to_pose(x, *goal, arguments.get("max_tilt"))


def move_tracker(arm: Arm, dt: float) -> TrajectoryTracker:
    """Return a tracker for moves. Those that prepare, rehearse and follow one trajectory must be alike."""
    return TrajectoryTracker(arm, dt, uncertain=True)


def refitted(
    planner: MovePlanner, arm: Arm, dt: float, obstacles: Sequence[Obstacle], may_touch: Sequence[str]
) -> MovePlanner:
    """Return a planner for `arm`, which differs from that of `planner` at most by a task's `attachment`."""
    if arm is not planner.arm:
        planner = MovePlanner(arm, dt)
        planner.checker.set_obstacles(obstacles)
        planner.checker.allow(may_touch)
    return planner
