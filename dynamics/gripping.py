"""A gripper that moves, in MuJoCo. A robot's own model has it welded open, which is what planners want."""

import itertools
import math

import mujoco
import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.fingers import Fingers, Linkage
from armloop.dynamics.loading.joints import stiffen
from armloop.dynamics.robot import PREFIX, Robot
from armloop.dynamics.spec import ArmSpec

GRASP = PREFIX + "grasp "
"""What the names of the contact pairs between a gripper and loose objects begin with."""
# Friction acts on the slip's speed, as hard as a step of 1 ms allows. With MuJoCo's default, what holds still at rest
# slips by centimetres in a swing.
_CONTACT = {"condim": 4, "solref": (0.01, 1.0), "solreffriction": (0.0, -1900.0), "margin": 0.0, "gap": 0.0}
_IMPRATIO = 30.0
_SPECK = 1e-9  # kg and kg m²: MuJoCo wants some inertia in whatever moves

SLIP = 0.01  # rad by which a gripper opens before what it holds comes free


def articulated(robot: Robot) -> Robot:
    """Return the robot with a model in which its gripper moves. Bodies and geoms keep their numbers."""
    if not robot.gripper:
        return robot
    source = robot.source.copy()
    add_fingers(source, robot.gripper)
    return robot.in_model(source, source.compile())


def displacements(robot: Robot, data: mujoco.MjData, grips: Array) -> dict[int, Array]:
    """Return how each finger's body moves in the world from where the welded model's `data` has it; (grips, 4, 4)."""
    model, gripper, moves = robot.model, robot.gripper, dict[int, Array]()
    for body in map(model.body, gripper.bodies) if gripper else ():
        move = moves.get(body.parentid[0], np.tile(np.eye(4), (len(grips), 1, 1)))
        rotation = data.xmat[body.id].reshape(3, 3)
        for joint in (joint for joint in (gripper.joints if gripper else ()) if joint.body == body.name):
            axis, anchor = rotation @ joint.axis, data.xpos[body.id] + rotation @ joint.anchor
            twist, travel = np.zeros((4, 4)), (grips[:, None] ** np.arange(1, 5) @ joint.path)[:, None, None]
            twist[:3, :3] = 0.0 if joint.slides else np.cross(np.eye(3), axis)
            twist[:3, 3] = axis if joint.slides else np.cross(anchor, axis)
            sine = travel if joint.slides else np.sin(travel)
            move = move @ (np.eye(4) + sine * twist + (1 - np.cos(travel)) * (twist @ twist))
        moves[body.id] = move
    return moves


def add_fingers(source: mujoco.MjSpec, gripper: Linkage) -> None:
    """Give a welded gripper its joints, without a motor, and contacts that hold with each loose body."""
    for part, inertia in zip(gripper.joints, gripper.drive.inertia * shares(gripper), strict=True):
        body = source.body(part.body)
        if body.explicitinertial and body.mass < _SPECK:
            body.mass, body.inertia, body.fullinertia[0] = _SPECK, np.full(3, _SPECK), np.nan
        kind = mujoco.mjtJoint.mjJNT_SLIDE if part.slides else mujoco.mjtJoint.mjJNT_HINGE
        joint = body.add_joint(name=part.name, type=kind, axis=part.axis, pos=part.anchor)
        # The file's defaults are for its arm.
        joint.ref = joint.margin = joint.frictionloss = joint.stiffness[:] = joint.damping[:] = 0
        joint.springdamper[:] = joint.actgravcomp = 0
        joint.armature = inertia * gripper.drive.travel**2
        leader = gripper.joints[0]
        joint.limited = part is leader
        if part is leader:
            ends = np.sort([0.0, part.path[0]])
            joint.range = np.degrees(ends) if joint.compiler.degree and not part.slides else ends
            stiffen(joint.solref_limit, joint.solimp_limit)
        else:
            tie = source.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, objtype=mujoco.mjtObj.mjOBJ_JOINT, active=True)
            tie.name, tie.name1, tie.name2 = PREFIX + part.name, part.name, leader.name
            tie.data[:5] = 0.0, *(part.path / leader.path[0] ** np.arange(1, 5))
            stiffen(tie.solref, tie.solimp)
    hand = source.body(gripper.hand)
    fingers, palm = [source.body(name) for name in gripper.bodies], _link(hand)
    # The fingers' stops keep them apart. As parts of the hand, they could not touch the link before it either.
    excluded = {frozenset((pair.bodyname1, pair.bodyname2)) for pair in source.excludes}
    wrist = _link(hand.parent or hand)
    for a, b in (*itertools.combinations(fingers, 2), *itertools.product(fingers, palm + wrist)):
        if a.geoms and b.geoms and frozenset((a.name, b.name)) not in excluded:
            source.add_exclude(bodyname1=a.name, bodyname2=b.name)
    if isinstance(gripper, Fingers):
        _add_grasps(source, palm + fingers, gripper.friction, excluded)


def shares(gripper: Linkage) -> Array:
    """Return what each joint bears of an inertia or a damping along the grip, in its own units.

    Spread evenly over the joints, they do not strain the constraints between them, and contacts find each finger heavy.
    """
    reach = np.abs([gripper.positions(grip) for grip in (0.25, 0.5, 0.75, 1.0)]).max(axis=0)
    slides = np.array([joint.slides for joint in gripper.joints])
    longest = np.where(slides, reach[slides].max(initial=0), reach[~slides].max(initial=0))
    return 1 / longest**2 / ((reach / longest) ** 2).sum()


def _link(body: mujoco.MjsBody) -> list[mujoco.MjsBody]:
    """Return the bodies that are rigid with this one."""
    while not body.joints and body.parent is not None:
        body = body.parent
    found = [body]
    for each in found:
        found += [child for child in each.bodies if not child.joints]
    return found if body.joints else []


def _add_grasps(source: mujoco.MjSpec, hand: list[mujoco.MjsBody], friction: float, excluded: set) -> None:
    """Pair the shapes of the `hand` with those of loose bodies, wherever MuJoCo would let them collide."""
    roots = [joint.parent for joint in source.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
    loose = [geom for root in roots for geom in root.find_all(mujoco.mjtObj.mjOBJ_GEOM)]
    own = [geom for body in hand for geom in body.geoms]
    paired = {frozenset((pair.geomname1, pair.geomname2)) for pair in source.pairs}
    for index, geom in enumerate(own + loose if loose else ()):
        geom.name = geom.name or f"{GRASP}geom {index}"
    for index, (pad, thing) in enumerate(itertools.product(own, loose)):
        collide = pad.contype & thing.conaffinity or pad.conaffinity & thing.contype
        settled = {pad.parent.name, thing.parent.name} in excluded or {pad.name, thing.name} in paired
        if collide and not settled:
            sliding = min(friction, thing.friction[0])
            frictions = sliding, sliding, 0.005, 1e-4, 1e-4
            source.add_pair(
                name=f"{GRASP}{index}", geomname1=pad.name, geomname2=thing.name, friction=frictions, **_CONTACT
            )
            source.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
            source.option.impratio = max(source.option.impratio, _IMPRATIO)


def motor_travel(arm: ArmSpec) -> float:
    """Return how far the motor of a gripper on a bus turns to close it, rad. If that is implausible, a radian."""
    assert arm.gripper and arm.bus
    travel = (arm.gripper.closed - arm.gripper.open) * arm.bus.joints[arm.gripper.joint].ratio
    return travel if 0.2 < abs(travel) < 12 else math.copysign(1.0, travel)
