"""From a robot and its obstacles to the `Tables` of a sweep."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import casadi as ca
import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.arm import Arm
from armloop.dynamics.compiler.equations import link_poses
from armloop.dynamics.compiler.kernel import Kernel
from armloop.dynamics.compiler.memo import remembered
from armloop.dynamics.compiler.tree import WORLD, Attachment, Tree
from armloop.dynamics.contacts import arm_bodies, part_name
from armloop.dynamics.objects import loose_bodies
from armloop.dynamics.obstacles import geom_solid, is_solid
from armloop.dynamics.robot import PREFIX
from armloop.planning.geometry.loose import hull_of, read_objects
from armloop.planning.geometry.shapes import Convex, tabulate
from armloop.planning.geometry.simd import LANES
from armloop.planning.geometry.sweep import EXCUSES, FOUND, MOST_EXCUSES, PAIR, Tables

_SAG, _OVERSHOOT = 0.0025, 0.012  # of the arm's length; chosen by trial. Less of either makes more work, not less
_LONGEST_SLIDE = 10.0  # m of travel that a slide without limits is taken to have


class ArmShapes(NamedTuple):
    """An arm with its floor and fixtures, but without obstacles and loose objects.

    If there are objects, the last shape that moves is the place for one in the hand. It has no partners yet.

    Attributes:
        names, links: Of each shape.
        extents: See `levers`; for each link that has shapes.
        digest: Tells apart arms whose shapes move differently.
    """

    tables: Tables
    names: list[str]
    links: list[int]
    extents: dict[int, tuple[float, float]]
    digest: bytes


def read_shapes(arm: Arm) -> ArmShapes:
    """Read the shapes from MuJoCo's model, and fit spheres to those that move."""
    model, data, tree = arm.robot.model, mujoco.MjData(arm.robot.model), arm.tree
    mujoco.mj_kinematics(model, data)
    solid = is_solid(model)
    solid[np.r_[model.pair_geom1, model.pair_geom2]] = True
    base, reach = tree.links[0].origin, 3 * arm.size + sum(map(_travel, [arm] * len(tree.links), tree.links)) + 1
    solid &= ~np.isin(model.body_rootid[model.geom_bodyid], list(loose_bodies(model).values()))
    placed = []
    for geom in np.flatnonzero(solid).tolist():
        body = model.geom_bodyid[geom]
        if not model.body(body).name.startswith(PREFIX + "obstacle"):
            frame = tree.bodies.get(body) or Attachment(WORLD, data.xmat[body].reshape(3, 3), data.xpos[body])
            convex = Convex.of(geom_solid(model, geom, (base - frame.origin) @ frame.rotation, reach))
            origin = frame.origin + frame.rotation @ convex.origin
            placed.append((frame.link, geom, convex._replace(rotation=frame.rotation @ convex.rotation, origin=origin)))
    placed.sort(key=lambda each: (each[0] == WORLD, each[:2]))
    links, geoms, convexes = [each[0] for each in placed], [each[1] for each in placed], [each[2] for each in placed]
    count, names = len(links) - links.count(WORLD), [part_name(model, geom) for geom in geoms]
    partners, bodies = _colliding(arm, np.array(geoms, dtype=int))[:count], model.geom_bodyid[geoms].tolist()
    if sizes := [2 * hull_of(parts).bound for parts in read_objects(arm.robot).values() if parts]:
        room = Convex(tree.tool.rotation, tree.tool.origin, np.zeros((2, 3)), np.zeros(3), max(sizes), True)
        links.insert(count, tree.tool.link)
        convexes.insert(count, room)
        names.insert(count, "")
        bodies.insert(count, -1)
        partners, count = np.insert(np.pad(partners, [(0, 1), (0, 0)]), count, False, axis=1), count + 1
    moving = convexes[:count]

    shapes, vertices = tabulate(convexes)
    covers = [convex.cover(_OVERSHOOT * arm.size) for convex in moving]
    bounds = np.cumsum([0, *map(len, covers)])
    shapes["first_sphere"][: len(moving)], shapes["end_sphere"][: len(moving)] = bounds[:-1], bounds[1:]
    shapes["body"] = bodies
    attachments = [Attachment(link, each.rotation, each.origin) for link, each in zip(links, moving, strict=False)]
    reaches = _extents(links, moving)
    tables = Tables(
        place=_placing(arm.mechanism.tree, attachments, arm.n),
        sag=_SAG * arm.size,
        motion=np.vstack([_bends(arm, reaches), arm.unit]),
        shapes=shapes,
        vertices=vertices,
        spheres=np.vstack([np.empty((0, 5)), *covers]).astype(np.float32),
        columns=np.empty(0),
        partners=np.empty(0),
        pairs=_pairs(len(moving), len(convexes)),
        ends=np.zeros((MOST_EXCUSES, 3 + arm.n)),
        frames=_frames(convexes),
        lanes=np.zeros((12 + arm.n) * LANES, np.float32),
        work=np.empty(0),
    )
    joints = [[link.parent, link.slides, link.joint, link.multiplier, link.offset] for link in tree.links]
    frames: list[Any] = [*tree.links, *attachments]
    places = [np.r_[each.rotation.ravel(), each.origin] for each in frames]
    digest = np.concatenate([links, *joints, *places]).tobytes()
    return ArmShapes(_completed(tables, partners), names, links, reaches, digest)


def with_fixed(tables: Tables, convexes: Sequence[Convex], bodies: Sequence[int]) -> Tables:
    """Return `tables` with further shapes, such as obstacles, in the world frame. It traces and compiles nothing."""
    shapes, vertices = tabulate(convexes, len(tables.vertices))
    shapes["body"], moving = bodies, len(tables.pairs)
    grown = replace(
        tables,
        shapes=np.concatenate([tables.shapes, shapes], dtype=shapes.dtype),
        vertices=np.vstack([tables.vertices, vertices]),
        pairs=np.concatenate([tables.pairs, _pairs(moving, len(shapes))], axis=1, dtype=PAIR),
        frames=np.vstack([tables.frames, _frames(convexes)]),
    )
    return _completed(grown, np.hstack([partners_of(tables), np.ones((moving, len(shapes)), dtype=bool)]))


def partners_of(tables: Tables) -> Array:
    """Return which shapes each of those that move must keep clear of, (moving, shapes)."""
    return np.unpackbits(tables.partners, axis=1, count=len(tables.shapes), bitorder="little").astype(bool)


def with_partners(tables: Tables, partners: Array) -> Tables:
    """The reverse of `partners_of`."""
    return replace(tables, partners=np.ascontiguousarray(np.packbits(partners, axis=1, bitorder="little")))


def _completed(tables: Tables, partners: Array) -> Tables:
    """Return `tables` with what follows from its shapes, and with room of its own to work in."""
    shapes = tables.shapes
    rows = np.zeros((-(-len(shapes) // LANES) * LANES, 16), np.float32)
    sizes = [shapes["x"], shapes["y"], shapes["z"], shapes["disc"] + shapes["ball"]]
    rows[: len(shapes)] = np.column_stack([tables.frames[..., 0].reshape(-1, 12), *sizes])
    rows[: len(partners), 15] = np.inf
    work = np.zeros(FOUND + 1 + 4 * (partners.size + 1))
    work[16:EXCUSES] = np.eye(4).ravel()
    columns = np.ascontiguousarray(rows.reshape(-1, LANES, 16).mT)
    return with_partners(
        replace(tables, columns=columns, lanes=tables.lanes.copy(), ends=tables.ends.copy(), work=work), partners
    )


def _pairs(*shape: int) -> Any:
    return np.full(shape, np.array((0, np.inf, -np.inf, np.inf), PAIR), PAIR)


def _frames(convexes: Sequence[Convex]) -> Array:
    frames = np.reshape([np.vstack([convex.rotation.T, convex.origin]) for convex in convexes], (-1, 4, 3, 1))
    return np.repeat(frames.astype(np.float32), LANES, axis=3)


@remembered
def _placing(tree: Tree, attachments: list[Attachment], n: int) -> Kernel:
    """Return the kernel from poses to the axes and origin of each attachment."""
    q = ca.SX.sym("q", n)
    frames, parts = link_poses(tree, q), [ca.SX(0, 1)]
    for each in attachments:
        origin, rotation = frames[each.link]
        parts += [ca.vec(rotation @ each.rotation), origin + rotation @ each.origin]
    return Kernel(ca.Function("place", [q], [ca.densify(ca.vertcat(*parts))]), dtype=np.float32, lanes=LANES)


def _colliding(arm: Arm, geoms: Array) -> Array:
    """Return which pairs of `geoms` MuJoCo would test, each once: a shape that moves, and a fixed or an earlier one."""
    model, flags = arm.robot.model, mujoco.mjtDisableBit
    bodies = model.geom_bodyid[geoms]
    welds = model.body_weldid[bodies]
    tested = (model.geom_contype[geoms, None] & model.geom_conaffinity[geoms]) != 0
    children = (model.body_weldid[model.body_parentid[welds]][:, None] == welds) & (welds != 0)
    children &= not model.opt.disableflags & flags.mjDSBL_FILTERPARENT
    signatures = (np.minimum.outer(bodies, bodies) << 16) + np.maximum.outer(bodies, bodies)
    tested = (tested | tested.T) & (welds[:, None] != welds) & ~(children | children.T)
    tested &= ~np.isin(signatures, model.exclude_signature)
    for pair in zip(model.pair_geom1, model.pair_geom2, strict=True):
        tested |= np.outer(np.isin(geoms, pair), np.isin(geoms, pair))
    counted = np.tri(len(geoms), k=-1, dtype=bool) | ~arm_bodies(arm.robot)[bodies]
    return tested & counted & (not model.opt.disableflags & flags.mjDSBL_CONTACT)


def between(tree: Tree, first: int, second: int) -> tuple[list[int], list[int]]:
    """Return the links from each of two up to the nearest one that carries both, which is left out."""
    chains: tuple[list[int], list[int]] = [], []
    while first != second:
        if first > second:
            chains[0].append(first)
            first = tree.links[first].parent
        else:
            chains[1].append(second)
            second = tree.links[second].parent
    return chains


def levers(arm: Arm, link: int, other: int, extent: tuple[float, float]) -> list[tuple[int, float]]:
    """Return the links whose joints move `link` against `other`, nearest first, and how fast at most; m/rad or m/m.

    `extent` is how far the shapes of `link` reach from its axis, and from its origin.
    """
    own, others = between(arm.tree, link, other)
    (across, length), found = extent, []
    for index in own:
        body = arm.tree.links[index]
        found.append((index, 1.0 if body.slides else across))
        length += _travel(arm, body)
        across, length = length + np.hypot(*body.origin[:2]), length + np.linalg.norm(body.origin)
    for index in others[::-1]:
        body = arm.tree.links[index]
        length += np.linalg.norm(body.origin) + _travel(arm, body)
        found.append((index, 1.0 if body.slides else length))
    return found


def _extents(links: Sequence[int], convexes: Sequence[Convex]) -> dict[int, tuple[float, float]]:
    """Return the `extent` of `levers` for each link that has shapes."""
    found: dict[int, tuple[float, float]] = {}
    for link, convex in zip(links, convexes, strict=False):
        points, rim = convex.origin + convex.points @ convex.rotation.T, convex.ellipsoid.max() + convex.ball
        across, length = (np.linalg.norm(part, axis=1).max() + rim for part in (points[:, :2], points))
        before = found.get(link, (0.0, 0.0))
        found[link] = max(before[0], across), max(before[1], length)
    return found


def _travel(arm: Arm, link: Any) -> float:
    """Return how far a link may slide from where it is drawn."""
    ends = np.clip([arm.limits.low[link.joint], arm.limits.high[link.joint]], -_LONGEST_SLIDE, _LONGEST_SLIDE)
    return float(np.abs(link.multiplier * ends + link.offset).max()) if link.slides else 0.0


def _bends(arm: Arm, reaches: dict[int, tuple[float, float]]) -> Array:
    """Return a bound on the second derivative by the joints of any point of the arm, seen from any link; (n, n).

    By two joints, that is at most the lever of the one nearer to the point, and zero if the farther one slides.
    """
    bodies, bends = arm.tree.links, np.zeros((arm.n, arm.n))
    drives = np.array([abs(body.multiplier) * np.eye(arm.n)[body.joint] for body in bodies])
    turns = np.array([not body.slides for body in bodies])
    for link, extent in reaches.items():
        for other in (WORLD, *(other for other in reaches if other < link and between(arm.tree, link, other)[1])):
            chain, lengths = map(list, zip(*levers(arm, link, other, extent), strict=True))
            upper = np.triu(np.outer(lengths, turns[chain]))
            bends = np.maximum(bends, drives[chain].T @ (upper + np.triu(upper, 1).T) @ drives[chain])
    return bends
