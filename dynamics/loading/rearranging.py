"""A robot that is already loaded, among other obstacles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from armloop.common.schema import validate
from armloop.dynamics.loading.scene import add_obstacles
from armloop.dynamics.loading.units import require_obstacles_in_metres
from armloop.dynamics.robot import PREFIX, Robot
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
