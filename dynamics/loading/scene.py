"""What surrounds an arm: its base, the floor, obstacles, and capsules for links without a shape."""

import mujoco
import numpy as np

from armloop.dynamics.loading.meshes import collides
from armloop.dynamics.loading.motors import require_radians
from armloop.dynamics.loading.urdf import rpy_quat
from armloop.dynamics.obstacles import Solid, solid_of
from armloop.dynamics.robot import FLOOR, PREFIX, TOOL_SITE
from armloop.dynamics.scene_spec import Obstacle, SceneSpec
from armloop.dynamics.spec import Base

PLANE = mujoco.mjtGeom.mjGEOM_PLANE
ANYTHING = {"contype": 2**31 - 1, "conaffinity": 2**31 - 1}
CAPSULE_RADIUS = 0.025  # of the arm's length: slim, since a guessed shape that is too thick would forbid good poses


def take_floor(source: mujoco.MjSpec, model: mujoco.MjModel) -> float | None:
    """Remove the file's own floor, and return its height if there was one."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    planes = [(geom, data.geom(geom.id)) for geom in source.geoms if geom.type == PLANE and collides(geom)]
    level = [(geom, float(place.xpos[2])) for geom, place in planes if place.xmat[8] > 1 - 1e-9]
    if not level:
        return None
    geom, height = max(level, key=lambda pair: pair[1])
    for pair in source.pairs:
        pair.geomname1, pair.geomname2 = (
            PREFIX + FLOOR if n == geom.name else n for n in (pair.geomname1, pair.geomname2)
        )
    source.delete(geom)
    return height


def mount(source: mujoco.MjSpec, base: Base) -> None:
    """Move everything in the file to `base`."""
    if base == Base():
        return
    require_radians("base.rpy", *base.rpy)
    world = source.worldbody
    loose = [part for part in (*world.bodies, *world.geoms, *world.sites, *world.frames) if part.frame is None]
    frame = world.add_frame(pos=base.position, quat=rpy_quat(base.rpy))
    for part in loose:
        part.set_frame(frame)


def add_scene(source: mujoco.MjSpec, scene: SceneSpec) -> None:
    """Add the floor and the obstacles, each as a body of its own."""
    source.default.geom.fromto[0] = np.nan  # the file's geoms have it already, and in MJCF no other could undo it
    if scene.floor is not None:
        floor = Solid(PLANE, np.array([0, 0, 0.1]), np.array([0, 0, scene.floor]), np.array([1.0, 0, 0, 0]))
        _add_solid(source, FLOOR, floor, (0.82, 0.83, 0.85, 1))
    add_obstacles(source, scene.obstacles)


def add_obstacles(source: mujoco.MjSpec, obstacles: list[Obstacle], noun: str = "obstacle") -> None:
    """Add each obstacle as a body, named by `noun` and its number from 1."""
    for index, obstacle in enumerate(obstacles, 1):
        _add_solid(source, f"{noun} {index}", solid_of(obstacle, f"{noun} {index}"), (0.8, 0.45, 0.3, 1))


def _add_solid(source: mujoco.MjSpec, name: str, solid: Solid, rgba: object) -> None:
    body = source.worldbody.add_body(name=PREFIX + name, pos=solid.origin, quat=solid.quat)
    geom = body.add_geom(name=body.name, type=solid.kind, size=solid.size, rgba=rgba, mass=0, group=0, **ANYTHING)
    # The file's own defaults would move, turn or stretch the shape.
    geom.pos, geom.quat, geom.alt.type = [0, 0, 0], [1, 0, 0, 0], mujoco.mjtOrientation.mjORIENTATION_QUAT
    geom.fromto[0], geom.margin, geom.gap, geom.material, geom.meshname = np.nan, 0, 0, "", ""
    if solid.vertices is not None:
        mesh = source.add_mesh(name=body.name, uservert=solid.vertices.ravel().tolist(), scale=[1, 1, 1])
        geom.meshname, mesh.maxhullvert = mesh.name, -1


def add_capsules(source: mujoco.MjSpec, model: mujoco.MjModel, joints: list[str], notes: list[str]) -> None:
    """Give each moving link that has no collision shape massless capsules, from its joint to what it carries."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    solid = set(model.body_weldid[model.geom_bodyid[(model.geom_contype | model.geom_conaffinity) != 0]])
    holders = model.body_weldid[model.body_parentid[model.jnt_bodyid]]
    tool, spans = model.site(TOOL_SITE), {}
    for joint in map(model.joint, joints):
        body = int(joint.bodyid[0])
        ends = list(data.xanchor[holders == body])
        ends += [data.site_xpos[tool.id]] * int(model.body_weldid[tool.bodyid[0]] == body)
        start = data.xanchor[joint.id]
        spans[body] = [(start, end) for end in ends if np.linalg.norm(end - start) > 1e-6]
        if not (holders == body).any() and not spans[body] and np.linalg.norm(data.xipos[body] - start) > 1e-6:
            spans[body] = [(start, data.xipos[body])]
    length = sum(max((np.linalg.norm(end - start) for start, end in span), default=0.0) for span in spans.values())
    bare = [body for body, span in spans.items() if span and body not in solid]
    for body in bare:
        for span in spans[body]:
            ends = (np.array(span) - data.xpos[body]) @ data.xmat[body].reshape(3, 3)
            radius = min(CAPSULE_RADIUS * length, np.linalg.norm(ends[1] - ends[0]) / 2)
            source.body(model.body(body).name).add_geom(
                type=mujoco.mjtGeom.mjGEOM_CAPSULE,
                fromto=ends.ravel(),
                size=(radius, 0, 0),
                mass=0,
                group=3,
                contype=1,
                conaffinity=1,
                material="",
                meshname="",
            )
    if bare:
        notes.append(
            f"Added capsules to links without a collision shape: {', '.join(model.body(b).name for b in bare)}."
        )
