"""The arm as a tree of links, one for each joint, read from MuJoCo's compiled model."""

from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.robot import TOOL_SITE, Robot

WORLD = -1


@dataclass(frozen=True)
class RigidBody:
    """All that one joint moves rigidly. Its frame is on the joint, with z along the axis.

    Fields typed `Any` may be replaced by CasADi symbols, which makes them inputs of a kernel.

    Attributes:
        parent: Index of the parent link, or WORLD.
        rotation, origin: This frame in the parent's, when the joint is where the robot file draws it.
        joint, multiplier, offset: The link has moved `multiplier * q[joint] + offset` from there.
        mass: kg.
        moment: Mass times the centre of mass, kg m, (3,).
        inertia: About the frame's origin, kg m², (3, 3).
        lifted_mass, lifted_moment: The part whose weight the robot file compensates.
    """

    parent: int
    rotation: Array
    origin: Array
    slides: bool
    joint: int
    multiplier: float
    offset: Any
    mass: Any
    moment: Any
    inertia: Any
    lifted_mass: float
    lifted_moment: Array


@dataclass(frozen=True)
class Attachment:
    """A frame that is fixed in link `link`, or in the world."""

    link: int
    rotation: Array
    origin: Array

    def shifted(self, point: Array) -> "Attachment":
        """Return the parallel frame at `point` of this one."""
        return Attachment(self.link, self.rotation, self.origin + self.rotation @ point)


@dataclass(frozen=True)
class Tree:
    """Links, parents first, and what acts at each of the arm's joints, mimic joints folded in.

    Attributes:
        armature, damping, friction: (n,), in kg m², N m s/rad and N m.
        load_friction: (n,); further Coulomb friction, as a share of the actuator's torque.
        stiffness, preload: (n,); the springs' torque is `preload - stiffness * q`.
        bodies: Where each of MuJoCo's bodies is fixed, by its id; loose objects have no entry.
    """

    links: tuple[RigidBody, ...]
    tool: Attachment
    bodies: dict[int, Attachment]
    gravity: Array
    armature: Any
    damping: Any
    friction: Any
    load_friction: Any
    stiffness: Array
    preload: Array


def _snapped(values: Array, scale: float = 1.0) -> Array:
    """Round off rounding error, so that zeros and ones fold out of the equations."""
    whole = np.round(values / scale)
    return np.where((np.abs(values / scale - whole) < 1e-14) & (np.abs(whole) <= 1), whole * scale + 0.0, values)


def _aligned(axis: Array, parent: Array) -> Array:
    """Return a rotation whose z is `axis`, as close to a permutation of `parent` as it can be."""
    x = parent[:, np.argmin(np.abs(axis @ parent).round(9))]
    x = x - axis * (axis @ x)
    x /= np.linalg.norm(x)
    return np.column_stack([x, np.cross(axis, x), axis])


def read_tree(robot: Robot) -> Tree:
    """Return the tree of a robot's joints and their mimics."""
    model, data = robot.model, mujoco.MjData(robot.model)
    mujoco.mj_kinematics(model, data)
    drives = {int(model.dof_jntid[dof]): (index, 1.0, 0.0) for index, dof in enumerate(robot.dofs)}
    drives |= {mimic.follower: (mimic.leader, mimic.multiplier, mimic.offset) for mimic in robot.mimics}

    frames = {WORLD: (np.eye(3), np.zeros(3))}  # each link's frame in the world
    parents: dict[int, int] = {}  # the parent link, by the id of the link's joint
    owners = {0: WORLD}  # the link of each body
    for body in range(1, model.nbody):
        joints = range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])
        link = owners.get(model.body_parentid[body])
        if link is None or (link == WORLD and any(joint not in drives for joint in joints)):
            continue
        for joint in filter(drives.__contains__, joints):
            frames[len(parents)] = _aligned(data.xaxis[joint], frames[link][0]), data.xanchor[joint]
            parents[joint], link = link, len(parents)
        owners[body] = link

    def attach(link: int, rotation: Array, origin: Array) -> Attachment:
        turn, shift = frames[link]
        return Attachment(link, _snapped(turn.T @ rotation.reshape(3, 3)), _snapped(turn.T @ (origin - shift)))

    links = []
    armature, damping, friction, stiffness, preload = np.zeros((5, len(robot.joints)))
    for index, (joint, parent) in enumerate(parents.items()):
        mass, moment, inertia, lifted_mass, lifted_moment = 0.0, np.zeros(3), np.zeros((3, 3)), 0.0, np.zeros(3)
        for body in (body for body, link in owners.items() if link == index):
            centre, m = attach(index, data.ximat[body], data.xipos[body]), model.body_mass[body]
            c, turn = centre.origin, centre.rotation
            mass, moment = mass + m, moment + m * c
            inertia += turn * model.body_inertia[body] @ turn.T + m * (c @ c * np.eye(3) - np.outer(c, c))
            lifted_mass += m * model.body_gravcomp[body]
            lifted_moment += m * model.body_gravcomp[body] * c
        place, (leader, multiplier, offset) = attach(parent, *frames[index]), drives[joint]
        dof, address = model.jnt_dofadr[joint], model.jnt_qposadr[joint]
        slides = model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE
        moved = offset - model.qpos0[address]
        inertial = mass, moment, _snapped(inertia, np.trace(inertia) or 1.0), lifted_mass, lifted_moment
        links.append(
            RigidBody(parent, place.rotation, place.origin, bool(slides), leader, multiplier, moved, *inertial)
        )
        armature[leader] += multiplier**2 * model.dof_armature[dof]
        damping[leader] += multiplier**2 * model.dof_damping[dof]
        friction[leader] += abs(multiplier) * model.dof_frictionloss[dof]
        stiffness[leader] += multiplier**2 * model.jnt_stiffness[joint]
        preload[leader] += multiplier * model.jnt_stiffness[joint] * (model.qpos_spring[address] - offset)

    site = model.site(TOOL_SITE).id
    tool = attach(owners[model.site_bodyid[site]], data.site_xmat[site], data.site_xpos[site])
    bodies = {body: attach(link, data.xmat[body], data.xpos[body]) for body, link in owners.items()}
    weightless = model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_GRAVITY
    gravity = np.zeros(3) if weightless else model.opt.gravity.copy()
    at_joints = armature, damping, friction, robot.load_friction, stiffness, preload
    return Tree(tuple(links), tool, bodies, gravity, *at_joints)


def carrying(tree: Tree, load: Any, scale: Any = 1.0) -> Tree:
    """Return the tree with its links `scale` times as heavy, and `load` kg at the tool. Both may be symbols."""
    links = [
        replace(link, mass=scale * link.mass, moment=scale * ca.SX(link.moment), inertia=scale * ca.SX(link.inertia))
        for link in tree.links
    ]  # fmt: skip
    hand, at = links[tree.tool.link], tree.tool.origin
    links[tree.tool.link] = replace(
        hand,
        mass=hand.mass + load,
        moment=hand.moment + load * ca.SX(at),
        inertia=hand.inertia + load * ca.SX(at @ at * np.eye(3) - np.outer(at, at)),
    )
    return replace(tree, links=tuple(links))
