"""Checking that a robot file and its scene are in metres."""

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError
from armloop.dynamics.contacts import arm_bodies, part_name
from armloop.dynamics.lengths import likely_unit, not_metres, require_obstacles, room_for
from armloop.dynamics.robot import PREFIX, TOOL_SITE, Robot
from armloop.dynamics.scene_spec import Obstacle

_USUAL_ARM = 0.8  # m; only picks the unit to suggest
_LONGEST_ARM = 50.0  # m: longer than any arm or any room's mesh, and shorter than any arm in millimetres
_MESH_IN_ARMS, _LARGE_MESH = 10.0, 3.0  # no link is ten times as long as its arm, unless that has next to no length (m)
_TINY_MESH = 0.002  # m: what is left of the longest link when a mesh in metres is scaled as if in millimetres


def require_metres(robot: Robot) -> None:
    """Refuse joints, meshes, a floor or obstacles whose lengths are plainly in another unit."""
    model, moving = robot.model, arm_bodies(robot)
    first, length = _chain(robot)
    if length > _LONGEST_ARM:
        unit, scale = likely_unit(length, _USUAL_ARM)
        raise InputError(f"The arm is {length:.0f} m long. If the file is in {unit}, scale its lengths by {scale:g}.")
    _require_meshes(model, moving, length)
    size, base = max(length, _USUAL_ARM), robot.spec.base.position
    if (floor := robot.scene.floor) is not None and abs(floor - first[2]) > room_for(size):
        if abs(base[2]) > abs(floor):
            raise not_metres("`base.position`", base, abs(base[2]), _USUAL_ARM)
        if floor:
            raise InputError(f"{not_metres('`scene.floor`', floor, abs(floor), _USUAL_ARM)} For none, give null.")
    require_obstacles_in_metres(robot, robot.scene.obstacles)


def require_obstacles_in_metres(robot: Robot, obstacles: list[Obstacle], noun: str = "obstacle") -> None:
    """Refuse obstacles that are plainly in another unit. Errors name each by `noun` and its number from 1."""
    if obstacles:
        first, length = _chain(robot)
        require_obstacles(obstacles, first, max(length, _USUAL_ARM), noun)


def _chain(robot: Robot) -> tuple[Array, float]:
    """Return where the first joint is, and the length from there along the joints to the tool; m."""
    model, data = robot.model, mujoco.MjData(robot.model)
    mujoco.mj_kinematics(model, data)
    chain = np.vstack([data.xanchor[model.dof_jntid[robot.dofs]], data.site(TOOL_SITE).xpos])
    return chain[0], float(np.linalg.norm(np.diff(chain, axis=0), axis=1).sum())


def _require_meshes(model: mujoco.MjModel, moving: Array, length: float) -> None:
    spans, on_arm = 2 * model.geom_aabb[:, 3:].max(axis=1), moving[model.geom_bodyid]
    in_file = [not model.geom(geom).name.startswith(PREFIX + "obstacle") for geom in range(model.ngeom)]
    meshes = np.flatnonzero((model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)) & np.array(in_file, dtype=bool))
    for geom in meshes.tolist():
        if spans[geom] > max(_MESH_IN_ARMS * length, _LARGE_MESH if on_arm[geom] else _LONGEST_ARM):
            unit, scale = likely_unit(spans[geom], (length or _USUAL_ARM) / 3)
            raise InputError(
                f"A mesh of {part_name(model, geom)!r} is {spans[geom]:.3g} m long, on an arm of {length:.2g} m. "
                f'If it is in {unit}, give it scale="{scale:g} {scale:g} {scale:g}".'
            )
    links = meshes[on_arm[meshes]]
    if len(links) > 1 and spans[links].max() < _TINY_MESH:
        raise InputError(
            f"The arm's largest mesh is {1000 * spans[links].max():.2g} mm long, on an arm of {length:.2g} m. "
            "If the meshes are in metres already, remove their `scale`."
        )
