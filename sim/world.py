"""The arm as it really is in a simulated world, which its controllers do not know."""

from collections.abc import Callable

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.common.errors import InputError, unknown
from armloop.dynamics.contacts import arm_bodies
from armloop.dynamics.loading.rearranging import with_objects_at
from armloop.dynamics.loading.scene import add_obstacles, add_point_mass
from armloop.dynamics.loading.units import require_obstacles_in_metres
from armloop.dynamics.objects import composed, object_poses, require_object
from armloop.dynamics.robot import PREFIX, TOOL_SITE, Robot
from armloop.sim.obstacles import add_spares, switch_on
from armloop.sim.spec import WorldSpec

Edit = Callable[[mujoco.MjSpec], None]


def _by_name(what: str, given: float | dict[str, float], names: list[str], default: float) -> Array:
    if not isinstance(given, dict):
        return np.full(len(names), given)
    for name in given.keys() - set(names):
        raise unknown(what, name, names)
    return np.array([given.get(name, default) for name in names])


def truth(robot: Robot, world: WorldSpec) -> tuple[Robot, WorldSpec]:
    """Return the model that a simulation starts from, and how its arm differs from that.

    A `world` says how the arm differs from its robot file, whatever has been identified since. Without one, the
    best knowledge of the arm is what was identified, delays included. The scene says nothing of the arm.
    """
    fit = robot.identified
    if fit is None or world != WorldSpec(push=world.push, obstacles=world.obstacles, objects=world.objects):
        return robot.nominal or robot, world
    known = {"delay": fit.delay, "release_delay": robot.release_lag, "drag_scale": fit.drag_scale}
    return robot, world.model_copy(update=known)


def _with_true_objects(robot: Robot, world: WorldSpec) -> mujoco.MjSpec:
    """Return a copy of the robot's source, with the objects as they are in this world."""
    stated, poses = object_poses(robot), {}
    for name, true in world.objects.items():
        pose = stated[require_object(robot, name)]
        moved = np.r_[pose[:3] + true.offset, np.cos(true.turn / 2), 0, 0, np.sin(true.turn / 2)]
        poses[name] = composed(moved, np.r_[0, 0, 0, pose[3:]])
    source = with_objects_at(robot, poses).source.copy()
    for name, true in world.objects.items():
        for body in (source.body(name), *source.body(name).find_all("body")):
            body.mass *= true.mass_scale
            body.inertia *= true.mass_scale
            body.fullinertia *= true.mass_scale
            for geom in body.geoms:
                geom.mass, geom.density = true.mass_scale * geom.mass, true.mass_scale * geom.density
                geom.friction[0] *= true.friction_scale
    return source


def true_robot(robot: Robot, world: WorldSpec, edit: Edit | None = None) -> Robot:
    """Return `robot` with a model of its own, changed as `world` says and with whatever `edit` appends."""
    source = _with_true_objects(robot, world)
    if world.payload:
        tool = source.site(TOOL_SITE)
        add_point_mass(tool.parent, PREFIX + "payload", world.payload, tool.pos)
    if any(each.velocity for each in world.obstacles):
        raise InputError("One of world.obstacles has a velocity. Only those of `scene` can move.")
    require_obstacles_in_metres(robot, world.obstacles, "world obstacle")
    add_obstacles(source, world.obstacles, "world obstacle")
    add_spares(source, len(robot.scene.obstacles))
    if edit:
        edit(source)
    model = source.compile()
    switch_on(model, len(robot.scene.obstacles))
    model.actuator_forcerange[: len(robot.joints)] = robot.model.actuator_forcerange
    arm = robot.in_model(source, model)  # `edit` may add joints before the arm's
    links = [robot.model.body(body).name for body in np.flatnonzero(arm_bodies(robot))]
    bodies = [model.body(name).id for name in links]
    scale = _by_name("link in world.mass_scale", world.mass_scale, links, 1.0)
    model.body_mass[bodies] *= scale
    model.body_inertia[bodies] *= scale[:, None]
    model.body_gravcomp[bodies] /= scale  # what compensates gravity still goes by the model
    model.dof_frictionloss[arm.dofs] += _by_name("joint in world.friction", world.friction, list(robot.joints), 0.0)
    model.dof_damping[arm.dofs] += _by_name("joint in world.damping", world.damping, list(robot.joints), 0.0)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return arm
