"""A robot that is already loaded, among other obstacles, or with its objects elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.schema import validate
from armloop.dynamics.fingers import recorded_grip
from armloop.dynamics.loading.scene import add_obstacles, add_shape
from armloop.dynamics.loading.units import require_obstacles_in_metres
from armloop.dynamics.objects import checked_arrangement, composed, object_solids
from armloop.dynamics.robot import PREFIX, TOOL_SITE, Robot
from armloop.dynamics.scene_spec import Obstacle, SceneSpec


def checked_obstacles(robot: Robot, given: Any) -> list[Obstacle]:
    """Return obstacles that are given as in `scene.obstacles`. Refuses those that are plainly not in metres."""
    obstacles = validate(SceneSpec, {"obstacles": given}, "set_obstacles").obstacles
    require_obstacles_in_metres(robot, obstacles)
    return obstacles


def among(robot: Robot, obstacles: Sequence[Obstacle]) -> Robot:
    """Return the robot with these obstacles in place of its scene's. The floor stays."""
    source = robot.source.copy()
    for part in (*source.bodies, *source.meshes):
        if part.name.startswith(PREFIX + "obstacle "):
            source.delete(part)
    add_obstacles(source, list(obstacles))
    scene = robot.scene.model_copy(update={"obstacles": list(obstacles)})
    nominal = robot.nominal and among(robot.nominal, obstacles)
    return replace(robot, scene=scene, source=source, model=source.compile(), nominal=nominal)


def arranged(robot: Robot, recorded: Mapping[str, Any]) -> Robot:
    """Return `with_objects_at` for the `objects` and `held` that an input records, and with its `grip`."""
    robot = replace(robot, grip=grip) if (grip := recorded_grip(recorded)) else robot
    return with_objects_at(robot, *checked_arrangement(robot, recorded)) if "objects" in recorded else robot


def with_objects_at(robot: Robot, poses: Mapping[str, Array], held: str | None = None) -> Robot:
    """Return the robot with objects at these poses, and without those whose pose is unknown.

    The pose of the one that is `held` is in the tool's frame. It becomes a part of the hand, without mass: the loop
    carries that as a payload.
    """
    if not poses:
        return robot
    source = robot.source.copy()
    for name, pose in poses.items():
        body = source.body(name)
        if name == held or np.isnan(pose[0]):
            source.delete(body)
        else:
            body.set_frame(source.worldbody.add_frame())  # not that of a file which has been mounted elsewhere
            body.pos, body.quat, body.alt.type = pose[:3], pose[3:], mujoco.mjtOrientation.mjORIENTATION_QUAT
    if held:
        tool, hand = robot.model.site(TOOL_SITE), source.site(TOOL_SITE).parent
        pose, fingers = composed(np.r_[tool.pos, tool.quat], poses[held]), hand.find_all("body")
        body = hand.add_body(name=held, pos=pose[:3], quat=pose[3:])
        for index, solid in enumerate(object_solids(robot, held)):
            add_shape(source, body, f"{PREFIX}{held} {index}", solid)
        for finger in fingers:
            source.add_exclude(bodyname1=held, bodyname2=finger.name)
    model, nominal = source.compile(), robot.nominal and with_objects_at(robot.nominal, poses, held)
    model.actuator_forcerange[:] = robot.model.actuator_forcerange
    return replace(robot.in_model(source, model), nominal=nominal)
