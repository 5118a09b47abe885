"""A robot's model, made to admit the poses in which the real arm is found lying."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.contacts import BodyPair, ContactQuery, arm_bodies
from armloop.dynamics.loading.bundle import as_xml, compile_exactly
from armloop.dynamics.loading.meshes import collides
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import PREFIX, Robot

_LEEWAY = 5e-4  # m by which bedded parts may sink further before they press, so that rounding makes no contact
_MOST_LIFT = 0.15  # rad or m; further than this, the gradients at the first pose no longer hold


def stops_of(robot: Robot) -> Array:
    """Return the model's end stops, (n, 2); infinite where a joint has none."""
    ids = robot.model.dof_jntid[robot.dofs]
    return np.where(robot.model.jnt_limited[ids, None], robot.model.jnt_range[ids], [-np.inf, np.inf])


def covering(ranges: Array, *ends: Array) -> Array:
    """Return `ranges` (n, 2), widened to take in poses (n,) and other ranges."""
    both = np.column_stack([ranges, *ends])
    return np.column_stack([both.min(axis=1), both.max(axis=1)])


def with_stops(robot: Robot, stops: Array) -> Robot:
    """Return the robot with these end stops (n, 2) in its model. Its limits stay as they are."""
    moved = np.flatnonzero(~np.isclose(stops, stops_of(robot), rtol=0, atol=1e-4).all(axis=1))

    def move(source: mujoco.MjSpec) -> None:
        for index in moved:
            joint = source.joint(robot.joints[index])
            in_degrees = joint.compiler.degree and joint.type == mujoco.mjtJoint.mjJNT_HINGE
            joint.range = np.degrees(stops[index]) if in_degrees else stops[index]
            joint.limited = mujoco.mjtLimited.mjLIMITED_TRUE

    if not len(moved):
        return robot
    return replace(_edited(robot, move), nominal=robot.nominal and with_stops(robot.nominal, stops))


def bedded(robot: Robot, poses: Iterable[Array]) -> Robot:
    """Return a robot to simulate, whose parts that overlap in one of `poses` press only once they overlap further.

    An arm that really lies there shows that their shapes are too large, or a little out of place. MuJoCo would
    throw them apart.
    """
    poses, query, model = list(poses), ContactQuery(robot), robot.model
    pairs: dict[BodyPair, dict] = {}
    for q in poses:
        for contact in query.at(q):
            depth, found = _LEEWAY - contact.distance, query.data.contact[contact.place]
            if depth > pairs.get(contact.bodies, {"gap": _LEEWAY})["gap"]:
                settings = {name: getattr(found, name).copy() for name in ("friction", "solref", "solimp")}
                # The gap keeps MuJoCo from shrinking convex shapes by the margin.
                pairs[contact.bodies] = settings | {"condim": found.dim, "margin": -depth, "gap": depth}

    def bed(source: mujoco.MjSpec) -> None:
        source.compile()  # gives each geom its id
        solid = [geom for geom in source.geoms if collides(geom)]
        names: dict[int, list[str]] = defaultdict(list)
        for geom in solid:
            geom.name = geom.name or f"{PREFIX}geom {geom.id}"
            names[model.geom_bodyid[geom.id]].append(geom.name)
        for (a, b), settings in pairs.items():
            for first, second in itertools.product(names[a], names[b]):
                for pair in [pair for pair in source.pairs if {pair.geomname1, pair.geomname2} == {first, second}]:
                    source.delete(pair)
                source.add_pair(geomname1=first, geomname2=second, **settings)

    nominal = robot.nominal and bedded(robot.nominal, poses)
    return replace(_edited(robot, bed) if pairs else robot, nominal=nominal)


def lifted(robot: Robot, q: Array, height: float) -> Array:
    """Return the pose nearest to `q` that is `height` (m) further from what the arm lies on, or else `q`.

    It is within the limits, and brings no link nearer to another that it is close to.
    """
    from scipy.optimize import LinearConstraint, minimize  # slow to load, and most arms lie at `rest`

    model = copy.copy(robot.model)
    model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_OVERRIDE)
    model.opt.o_margin = height
    query, fold = ContactQuery(robot, model), PoseSampler(robot).fold
    own = model.body_rootid == model.body_rootid[arm_bodies(robot)][0]
    gradients, rises, jacobians = [], [], np.zeros((2, 3, model.nv))
    for contact in list(query.at(q)):
        mujoco.mj_comPos(model, query.data)
        found = query.data.contact[contact.place]
        for jacobian, geom in zip(jacobians, contact.geoms, strict=True):
            mujoco.mj_jac(model, query.data, jacobian, None, found.pos, model.geom_bodyid[geom])
        gradients.append(found.frame[:3] @ (jacobians[1] - jacobians[0]) @ fold / height)
        rises.append(0.0 if own[list(contact.bodies)].all() else 1 - max(contact.distance, 0.0) / height)
    if not any(rises):
        return q
    bounds = np.column_stack([robot.limits.low - q, robot.limits.high - q])
    constraints = LinearConstraint(gradients, rises)
    step = minimize(lambda x: (x @ x, 2 * x), 0 * q, jac=True, method="SLSQP", bounds=bounds, constraints=constraints)
    return q + step.x if step.success and np.abs(step.x).max() < _MOST_LIFT else q


def _edited(robot: Robot, edit: Callable[[mujoco.MjSpec], None]) -> Robot:
    source = robot.source.copy()
    edit(source)
    source, model = compile_exactly(as_xml(source))
    return replace(robot, source=source, model=model)
