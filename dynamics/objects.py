"""Loose objects: the scene's, and a robot file's free bodies. A pose is a position and a quaternion (w, x, y, z)."""

from collections.abc import Iterable, Mapping
from typing import Any

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.dynamics.arguments import numbers, rotation_matrix
from armloop.dynamics.obstacles import Solid, geom_solid, is_solid
from armloop.dynamics.robot import PREFIX, Robot
from armloop.dynamics.scene_spec import TAKEN_NAMES
from armloop.dynamics.transforms import quat_of, rotation_of

UNKNOWN = np.full(7, np.nan)
"""The pose of an object that was dropped or thrown, until something tells where it went."""


def loose_bodies(model: mujoco.MjModel) -> dict[str, int]:
    """Return each object's body, by its name."""
    bodies = map(model.body, model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)])
    return {body.name: body.id for body in bodies if not (body.name.startswith(PREFIX) or body.name in TAKEN_NAMES)}


def pose_indices(model: mujoco.MjModel, names: Iterable[str]) -> Array:
    """Return where these objects' poses are in MuJoCo's `qpos`, (count, 7)."""
    firsts = [model.jnt_qposadr[model.body(name).jntadr[0]] for name in names]
    return np.array(firsts, dtype=int)[:, None] + np.arange(7)


def object_poses(robot: Robot) -> dict[str, Array]:
    """Return where the robot's model has its objects."""
    names = loose_bodies(robot.model)
    return dict(zip(names, robot.model.qpos0[pose_indices(robot.model, names)], strict=True))


def require_object(robot: Robot, name: Any) -> str:
    """Return `name`, if the scene has such an object."""
    names = loose_bodies(robot.model)
    if not names:
        raise InputError(f"The scene has no object {name!r:.80}, nor any other. Add it under `scene.objects`.")
    if not (isinstance(name, str) and name in names):
        raise unknown("object", str(name), names)
    return name


def object_mass(robot: Robot, name: str) -> float:
    """Return an object's mass, kg."""
    return float(robot.model.body(name).subtreemass[0])


def object_solids(robot: Robot, name: str) -> list[Solid]:
    """Return an object's collision shapes, in its own frame."""
    model, data = robot.model, mujoco.MjData(robot.model)
    data.qpos[pose_indices(model, [name])] = 0, 0, 0, 1, 0, 0, 0
    mujoco.mj_kinematics(model, data)
    own = model.body_rootid[model.geom_bodyid] == model.body(name).id
    solids = []
    for geom in np.flatnonzero(own & is_solid(model)).tolist():
        pose = pose_of(data.geom_xpos[geom], data.geom_xmat[geom])
        solids.append(geom_solid(model, geom)._replace(origin=pose[:3], quat=pose[3:]))
    return solids


def checked_poses(robot: Robot, given: Any) -> dict[str, Array]:
    """Return poses by name from a position, alone or followed by an orientation. None stands for `UNKNOWN`."""
    if not isinstance(given, Mapping):
        raise InputError(f"Give the objects' poses by name, as in {{'cube': [x, y, z]}}, not {given!r:.80}.")
    return {require_object(robot, name): _checked_pose(f"The pose of {name!r}", pose) for name, pose in given.items()}


def checked_arrangement(robot: Robot, recorded: Mapping[str, Any]) -> tuple[dict[str, Array], str | None]:
    """Return the `objects` that an input records, by default the model's, and the one that is `held`."""
    poses, held = object_poses(robot) | checked_poses(robot, recorded.get("objects", {})), recorded.get("held")
    return poses, None if held is None else require_object(robot, held)


def _checked_pose(what: str, given: Any) -> Array:
    if given is None:
        return UNKNOWN
    values = numbers(what, given, None)
    if len(values) not in (3, 6, 7):
        raise InputError(f"{what} needs x, y and z, and may go on with a roll, pitch and yaw or a quaternion.")
    pose = pose_of(values[:3], rotation_matrix(what, values[3:]) if len(values) > 3 else np.eye(3))
    is_exact = len(values) == 7 and abs(np.linalg.norm(values[3:]) - 1) < 1e-9
    return values if is_exact else pose  # so that a replay, which checks it again, gets the same bits


def as_recorded(poses: Mapping[str, Array]) -> dict[str, list[float] | None]:
    """Return what `checked_poses` turns back into `poses`, fit for JSON."""
    return {name: None if np.isnan(pose[0]) else pose.tolist() for name, pose in poses.items()}


def or_far_away(pose: Array) -> Array:
    """Return a pose; or for one that is unknown, a place where nothing sees or meets the object."""
    return pose if np.isfinite(pose).all() else np.array([0, 0, 1e3, 1, 0, 0, 0])


def pose_of(position: Array, rotation: Array) -> Array:
    """Return the pose with this position (3,) and these axes (3, 3)."""
    return np.concatenate([position, quat_of(rotation)])


def axes_of(pose: Array) -> Array:
    """Return a pose's axes, as the columns of a (3, 3) matrix."""
    return rotation_of(pose[3:])


def composed(frame: Array, pose: Array) -> Array:
    """Return a `pose` that is given in a `frame`, in the frame that this is given in."""
    result = np.empty(7)
    mujoco.mju_mulPose(result[:3], result[3:], frame[:3], frame[3:], pose[:3], pose[3:])
    return result


def inverted(pose: Array) -> Array:
    """Return the pose that undoes this one."""
    result = np.empty(7)
    mujoco.mju_negPose(result[:3], result[3:], pose[:3], pose[3:])
    return result
