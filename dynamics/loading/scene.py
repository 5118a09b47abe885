"""What surrounds an arm: its base, the floor, obstacles, loose objects, and capsules for links without a shape."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from armloop.common.errors import InputError
from armloop.dynamics.arguments import require_radians
from armloop.dynamics.contacts import part_name
from armloop.dynamics.lengths import ROOM, not_metres
from armloop.dynamics.loading.meshes import collides
from armloop.dynamics.obstacles import Solid, is_solid, solid_of, upright_box
from armloop.dynamics.robot import FLOOR, PREFIX, TOOL_SITE
from armloop.dynamics.scene_spec import LooseObject, Obstacle, SceneSpec
from armloop.dynamics.spec import Base
from armloop.dynamics.transforms import rpy_quat

PLANE = mujoco.mjtGeom.mjGEOM_PLANE
ANYTHING = {"contype": 2**31 - 1, "conaffinity": 2**31 - 1}
CAPSULE_RADIUS = 0.025  # of the arm's length: slim, since a guessed shape that is too thick would forbid good poses
CAPSULE_SLENDERNESS = 0.2  # radius over length at most, so that on a chain of short links each clears the next but one
_WOOD = 600.0  # kg/m³
_TWISTING, _ROLLING = 0.002, 0.0003  # m of lever for an object's friction. Without the latter, a ball never stops
_LARGEST_OBJECT = 3.0  # m; the least of them is larger than that in centimetres
_OVERLAP = 0.002  # m by which an object may start inside something. From deeper, MuJoCo would fling it out
_COLORS = (0.85, 0.25, 0.2, 1), (0.2, 0.45, 0.85, 1), (0.25, 0.65, 0.35, 1), (0.6, 0.35, 0.75, 1), (0.95, 0.6, 0.1, 1)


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
    """Add the floor, the obstacles and the objects, each as a body of its own."""
    source.default.geom.fromto[0] = np.nan  # the file's geoms have it already, and in MJCF no other could undo it
    if scene.floor is not None:
        floor = Solid(PLANE, np.array([0, 0, 0.1]), np.array([0, 0, scene.floor]), np.array([1.0, 0, 0, 0]))
        _add_solid(source, PREFIX + FLOOR, floor, (0.82, 0.83, 0.85, 1))
    add_obstacles(source, scene.obstacles)
    for index, (name, given) in enumerate(scene.objects.items()):
        _add_object(source, name, given, _COLORS[index % len(_COLORS)])
    if scene.objects:
        _require_apart(source.compile(), list(scene.objects))


def add_obstacles(source: mujoco.MjSpec, obstacles: list[Obstacle], noun: str = "obstacle", first: int = 1) -> None:
    """Add each obstacle as a body, named by `noun` and its number from `first`."""
    for index, obstacle in enumerate(obstacles, first):
        _add_solid(source, f"{PREFIX}{noun} {index}", solid_of(obstacle, f"{noun} {index}"), (0.8, 0.45, 0.3, 1))


def _add_object(source: mujoco.MjSpec, name: str, given: LooseObject, rgba: object) -> None:
    what = f"object {name!r}"
    if source.body(name) or source.joint(name) or source.geom(name) or source.mesh(name):
        raise InputError(f"The robot file has a part named {name!r} too. Give the object another name.")
    if (distance := float(np.linalg.norm(given.center))) > ROOM:
        raise not_metres(f"The center of {what}", given.center, distance, 0.4)
    solid, edges = solid_of(given, what), 2 * upright_box(given)[1]
    if edges.max() >= _LARGEST_OBJECT:
        raise not_metres(f"The size of {what}", given.size or given.radius or edges, float(edges.max()), 0.05)
    geom = _add_solid(source, name, solid, rgba)
    geom.parent.add_freejoint(name=name, align=False)
    geom.mass, geom.density = given.mass or np.nan, _WOOD
    # Its priority makes its own settings count, whatever it touches.
    geom.priority, geom.condim, geom.friction = 1, 6 if given.radius else 3, (given.friction, _TWISTING, _ROLLING)
    geom.solref, geom.solimp[:3] = (0.01, 1.0), (0.95, 0.99, 0.001)
    if source.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE:
        alone = mujoco.MjSpec()
        _add_object(alone, name, given, rgba)
        body, compiled = geom.parent, alone.compile().body(name)
        body.mass, body.inertia, body.ipos, body.iquat = (
            compiled.mass[0],
            compiled.inertia,
            compiled.ipos,
            compiled.iquat,
        )
        body.explicitinertial = True


def _require_apart(model: mujoco.MjModel, names: list[str]) -> None:
    """Refuse objects that start inside each other, or inside something that does not move."""
    data, geoms = mujoco.MjData(model), [model.geom(name).id for name in names]
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    for pair, distance in zip(data.contact.geom.tolist(), data.contact.dist.tolist(), strict=True):
        other, own = sorted(pair, key=lambda geom: geom in geoms)
        if (
            own in geoms
            and distance < -_OVERLAP
            and (other in geoms or not model.body_weldid[model.geom_bodyid[other]])
        ):
            raise InputError(
                f"Object {part_name(model, own)!r} starts {-1000 * distance:.0f} mm inside "
                f"{part_name(model, other)!r}. Its `center` is its middle: move it clear."
            )


def _add_solid(source: mujoco.MjSpec, name: str, solid: Solid, rgba: object) -> mujoco.MjsGeom:
    body = source.worldbody.add_body(name=name, pos=solid.origin, quat=solid.quat)
    geom = add_shape(source, body, name, solid._replace(origin=np.zeros(3), quat=np.array([1.0, 0, 0, 0])))
    geom.rgba = rgba
    return geom


def add_shape(source: mujoco.MjSpec, body: mujoco.MjsBody, name: str, solid: Solid) -> mujoco.MjsGeom:
    """Give a body a shape without mass, which collides with anything."""
    geom = body.add_geom(name=name, type=solid.kind, size=solid.size, mass=0, group=0, **ANYTHING)
    # The file's own defaults would move, turn or stretch the shape.
    geom.pos, geom.quat, geom.alt.type = solid.origin, solid.quat, mujoco.mjtOrientation.mjORIENTATION_QUAT
    geom.fromto[0], geom.margin, geom.gap, geom.material, geom.meshname = np.nan, 0, 0, "", ""
    if solid.vertices is not None:
        mesh = source.add_mesh(name=name, uservert=solid.vertices.ravel().tolist(), scale=[1, 1, 1])
        geom.meshname, mesh.maxhullvert = mesh.name, -1
    return geom


def add_point_mass(parent: mujoco.MjsBody, name: str, mass: float, position: ArrayLike) -> mujoco.MjsBody:
    """Fix `mass` (kg) at `position` (m) in the frame of `parent`, as a body of its own."""
    return parent.add_body(
        name=name, pos=position, mass=mass, ipos=[0, 0, 0], inertia=[1e-12] * 3, explicitinertial=True
    )


def add_capsules(source: mujoco.MjSpec, model: mujoco.MjModel, joints: list[str], notes: list[str]) -> None:
    """Give each moving link that has no collision shape massless capsules, from its joint to what it carries."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    solid = set(model.body_weldid[model.geom_bodyid[is_solid(model)]])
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
            radius = min(CAPSULE_RADIUS * length, CAPSULE_SLENDERNESS * np.linalg.norm(ends[1] - ends[0]))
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
