"""Which joints of a robot file make up the arm, which follow others, and which are locked."""

from dataclasses import dataclass

import mujoco
import numpy as np

from armloop.common.errors import InputError, unknown
from armloop.dynamics.spec import ArmSpec

MAX_JOINTS = 32  # a kernel grows with the cube of this
FREE, BALL, SLIDE, HINGE = range(4)
JOINT_EQUALITY = int(mujoco.mjtEq.mjEQ_JOINT)


@dataclass(frozen=True)
class Coupling:
    """A joint stays at `offset + multiplier * leader`; without a leader, at `offset`."""

    leader: str | None
    multiplier: float
    offset: float


def ancestors(model: mujoco.MjModel, body: int) -> list[int]:
    """Return a body and those that carry it, up to but not including the world."""
    chain = []
    while body:
        chain.append(int(body))
        body = model.body_parentid[body]
    return chain


def driven_joint(model: mujoco.MjModel, actuator: int) -> int | None:
    """Return the joint that an actuator drives directly, if any."""
    direct = model.actuator_trntype[actuator] <= int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    return int(model.actuator_trnid[actuator, 0]) if direct else None


def arm_joints(model: mujoco.MjModel, spec: ArmSpec) -> list[str]:
    """Return all joints of the arm, as against those of loose objects and of furniture without motors."""
    roots = model.body_rootid[model.jnt_bodyid]
    free = {root: joint for joint, root in enumerate(roots) if model.jnt_type[joint] == FREE}
    named = [*(spec.joints or ()), *spec.limits]
    driven = [driven_joint(model, actuator) for actuator in range(model.nactuator)]
    motorised = {root for joint, root in enumerate(roots) if joint in driven or model.joint(joint).name in named}
    jointed = {root for joint, root in enumerate(roots) if model.jnt_type[joint] != FREE}
    trees = (motorised or jointed) - free.keys()
    if not trees and jointed:
        joint = model.joint(free[min((motorised or jointed) & free.keys())])
        raise InputError(
            f"Body {model.body(joint.bodyid[0]).name!r} is a floating base (free joint {joint.name!r}), "
            "and armloop needs an arm on a fixed base. Remove that joint."
        )
    if not trees:
        raise InputError("The file has no hinge or sliding joint. Name the file that holds the arm.")
    return [model.joint(joint).name for joint, root in enumerate(roots) if root in trees]


def take_couplings(source: mujoco.MjSpec, model: mujoco.MjModel, names: list[str]) -> dict[str, Coupling]:
    """Remove the linear couplings between the joints `names`, and return them by follower, chains resolved."""
    driven = {driven_joint(model, actuator) for actuator in range(model.nactuator)}
    direct: dict[str, Coupling] = {}
    for index, equality in enumerate(list(source.equalities)):
        linear = model.eq_type[index] == JOINT_EQUALITY and not model.eq_data[index, 2:5].any()
        if not (linear and equality.active and equality.name1 in names and equality.name2 in (*names, "")):
            continue
        follower, (offset, multiplier) = model.joint(equality.name1), model.eq_data[index, :2]
        name, coupling = follower.name, Coupling(None, 0.0, follower.qpos0[0] + offset)
        if equality.name2 and multiplier:
            leader = model.joint(equality.name2)
            offset = coupling.offset - multiplier * leader.qpos0[0]
            coupling = Coupling(leader.name, multiplier, offset)
            if name in direct or (follower.id in driven and leader.id not in driven):
                name, coupling = leader.name, Coupling(name, 1 / multiplier, -offset / multiplier)
        if name not in direct:
            direct[name] = coupling
            source.delete(equality)
    resolved = {}
    for name, coupling in direct.items():
        for _ in direct:
            if coupling.leader in direct:
                above = direct[coupling.leader]
                offset = coupling.offset + coupling.multiplier * above.offset
                coupling = Coupling(above.leader, coupling.multiplier * above.multiplier, offset)
        if coupling.leader in direct:
            raise InputError(f"Joint {name!r} mimics a joint that in the end mimics itself. Remove one mimic.")
        resolved[name] = coupling
    return resolved


def choose(
    model: mujoco.MjModel,
    spec: ArmSpec,
    names: list[str],
    couplings: dict[str, Coupling],
    fingers: list[str],
    tool: int,
    notes: list[str],
) -> list[str]:
    """Return the joints to control, in model order: no `fingers`. `tool` is the body that carries the tool."""
    gripper = [spec.gripper.joint] if spec.gripper else []
    for name in (*(spec.joints or ()), *gripper, *spec.limits, *spec.gains):
        if name not in names:
            raise unknown("joint", name, names)
    for name in spec.joints or ():
        if name in couplings:
            raise InputError(f"Joint {name!r} mimics {couplings[name].leader!r}. List that one in `joints` instead.")
        if name in gripper:
            raise InputError(f"Joint {name!r} is the gripper. Take it out of `joints`.")
    gripper += [couplings[name].leader or name for name in gripper if name in couplings]
    chosen = [name for name in names if name not in (*couplings, *gripper, *fingers)]
    driven = [driven_joint(model, actuator) for actuator in range(model.nactuator)]
    if spec.joints is not None:
        chosen = [name for name in chosen if name in spec.joints]
    elif None in driven:  # a hand worked by tendons would hang limp without them
        chain = ancestors(model, tool)
        limp = [name for name in chosen if (j := model.joint(name)).id not in driven and j.bodyid[0] not in chain]
        chosen = [name for name in chosen if name not in limp]
        if limp:
            notes.append(f"Locked {', '.join(limp)}: no actuator drives them directly.")
    if not chosen:
        raise InputError("No joint is left to control. List some in `joints`.")
    for name in chosen:
        if model.joint(name).type[0] == BALL:
            raise InputError(f"Joint {name!r} is a ball joint. Make it three hinges, or leave it out of `joints`.")
    if len(chosen) > MAX_JOINTS:
        raise InputError(f"The arm has {len(chosen)} joints, and the limit is {MAX_JOINTS}. Choose some with `joints`.")
    return chosen


def lock(source: mujoco.MjSpec, model: mujoco.MjModel, positions: dict[str, float]) -> None:
    """Weld joints at these positions (rad or m), and drop the tendons and constraints that name them."""
    for body in source.bodies:
        joints = list(body.joints)
        for joint in joints:
            if joint.name not in positions:
                continue
            compiled = model.joint(joint.name)
            travel = 0.0 if compiled.type[0] == BALL else positions[joint.name] - compiled.qpos0[0]
            if travel and joint.name != body.joints[0].name:
                raise InputError(
                    f"Joint {joint.name!r} follows another in its body, so it can be locked only at its `ref`."
                )
            if travel:
                _move(body, compiled, travel)
            source.delete(joint)
    tendons = set()
    for index in range(model.ntendon):
        wraps = range(model.tendon_adr[index], model.tendon_adr[index] + model.tendon_num[index])
        on_joints = [model.wrap_objid[w] for w in wraps if model.wrap_type[w] == int(mujoco.mjtWrap.mjWRAP_JOINT)]
        if any(model.joint(joint).name in positions for joint in on_joints):
            tendons.add(model.tendon(index).name)
    for equality in list(source.equalities):
        gone = {mujoco.mjtEq.mjEQ_JOINT: positions.keys(), mujoco.mjtEq.mjEQ_TENDON: tendons}.get(equality.type, ())
        if equality.name1 in gone or equality.name2 in gone:
            source.delete(equality)
    for name in tendons:
        source.delete(source.tendon(name))


def _move(body: mujoco.MjsBody, joint: mujoco.MjsJoint, travel: float) -> None:
    """Shift a body as its compiled `joint` would over `travel`."""
    quat, turn, turned, shift = body.quat.copy(), np.array([1.0, 0, 0, 0]), np.zeros(3), np.zeros(3)
    if body.alt.type != mujoco.mjtOrientation.mjORIENTATION_QUAT:
        quat = np.array(mujoco.MjSpec.resolve_orientation(body.compiler.degree, body.compiler.eulerseq, body.alt))
        body.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    mujoco.mju_normalize4(quat)
    if joint.type[0] == HINGE:
        mujoco.mju_axisAngle2Quat(turn, joint.axis, travel)
    mujoco.mju_rotVecQuat(turned, joint.pos, turn)
    mujoco.mju_rotVecQuat(shift, joint.pos - turned if joint.type[0] == HINGE else joint.axis * travel, quat)
    body.pos += shift
    mujoco.mju_mulQuat(body.quat, quat, turn)


def stiffen(solref: np.ndarray, solimp: np.ndarray) -> None:
    """Make a constraint as stiff as a 1 ms step allows: its time constant is two steps."""
    solref[:], solimp[:3] = (0.002, 1.0), (0.9999, 0.9999, 0.001)


def couple(source: mujoco.MjSpec, model: mujoco.MjModel, follower: str, coupling: Coupling) -> None:
    """Tie a follower to its leader, whose range then holds for both."""
    equality = source.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, objtype=mujoco.mjtObj.mjOBJ_JOINT)
    equality.name1, equality.name2 = follower, coupling.leader
    at_reference = coupling.offset + coupling.multiplier * model.joint(coupling.leader).qpos0[0]
    equality.data[:5] = at_reference - model.joint(follower).qpos0[0], coupling.multiplier, 0, 0, 0
    stiffen(equality.solref, equality.solimp)
    source.joint(follower).limited = mujoco.mjtLimited.mjLIMITED_FALSE
