"""From a robot file and its settings to a `Robot`."""

import math
import re
import warnings
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from armloop.common.errors import InputError
from armloop.dynamics.arguments import require_radians
from armloop.dynamics.contacts import arm_bodies
from armloop.dynamics.identified import load_identified
from armloop.dynamics.loading import joints as jointing
from armloop.dynamics.loading import reading
from armloop.dynamics.loading import scene as scenery
from armloop.dynamics.loading.bundle import as_xml, compile_exactly
from armloop.dynamics.loading.bus import Family, family_of, with_motors
from armloop.dynamics.loading.fits import with_identified
from armloop.dynamics.loading.grippers import take_gripper, unclaimed
from armloop.dynamics.loading.hands import carried, find_hands
from armloop.dynamics.loading.home import home_and_rest
from armloop.dynamics.loading.meshes import reduce_meshes
from armloop.dynamics.loading.motors import add_motors, take_motors, with_assumptions
from armloop.dynamics.loading.options import take_options
from armloop.dynamics.loading.tool import add_tool
from armloop.dynamics.loading.units import require_metres
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import FLOOR, PREFIX, TOOL_SITE, Mimic, Robot
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import ArmSpec


def load_robot(spec: ArmSpec, scene: SceneSpec | None = None, family: Family | None = None) -> Robot:
    """Load an arm into a scene. A floor that `scene` does not state suits itself to the file.

    An arm with a `bus` gets its motors, of a built-in family or else of this one.
    """
    family = family or family_of(spec)
    driven = spec.model_copy(update={"actuators": spec.actuators or family.kinds[0]}) if family else spec
    fit = load_identified(spec.identified) if spec.identified else None
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # MuJoCo's remarks on style
            robot = _load(driven, scene or SceneSpec())
            found = {} if spec.gripper == robot.spec.gripper else {"gripper": robot.spec.gripper}
            robot = replace(robot, spec=spec.model_copy(update=found))
            return with_identified(with_assumptions(with_motors(robot, family) if family else robot), fit)
    except InputError as error:
        raise InputError(str(error) if spec.model in str(error) else f"{Path(spec.model).name}: {error}") from None
    except (ValueError, mujoco.FatalError) as error:
        cause = "; ".join(line.strip() for line in str(error).splitlines() if line.strip())
        raise InputError(f"MuJoCo cannot load {spec.model}: {re.sub('(XML )?Error: ', '', cause)}.") from None


def _load(spec: ArmSpec, scene: SceneSpec) -> Robot:
    notes: list[str] = []
    source, speeds, missing = reading.read_model(Path(spec.model), notes, spec.xacro)
    if not take_options(source, spec.bus is not None, notes) and "floor" not in scene.model_fields_set:
        scene = scene.model_copy(update={"floor": None})
    reading.tidy(source)
    visuals = reduce_meshes(source, missing, notes)
    original = source.compile()
    keyframe = reading.take_keyframe(source, original)
    own_floor = scenery.take_floor(source, original)

    names = jointing.arm_joints(original, spec)
    couplings = jointing.take_couplings(source, original, names)
    hands = find_hands(original, names, couplings, spec.gripper.joint if spec.gripper else None)
    carrying = [name for name in names if name in (spec.joints or names) or name in couplings]
    digits = set(carried(original, [body for hand in hands for body in hand.fingers]))
    tool = add_tool(source, original, spec.tool, carrying or names, digits, notes, spec.tool_offset)
    hands = unclaimed(spec, hands)
    fingers = [name for hand in hands for name in hand.joints]
    joints = jointing.choose(original, spec, names, couplings, fingers, tool, notes)
    followers = {name: coupling for name, coupling in couplings.items() if coupling.leader in joints}
    locked = [name for name in names if name not in joints and name not in followers]
    positions = _locked_positions(original, spec, locked, couplings, keyframe)
    found = take_gripper(source, original, spec, hands, tool, couplings, positions, visuals, notes)
    gripper = found.finish(source, joints, speeds, notes) if found else None
    if found:
        spec, positions = spec.model_copy(update={"gripper": found.setting}), positions | found.opened
    motors = take_motors(source, original, notes, found.actuators if found else ())
    jointing.lock(source, original, positions)
    for name, coupling in followers.items():
        jointing.couple(source, original, name, coupling)
    limits, actuators = add_motors(source, original, spec, joints, motors, speeds, notes)

    floor_stated = "floor" in scene.model_fields_set
    if own_floor is not None and not floor_stated:
        scene = scene.model_copy(update={"floor": own_floor})
        notes.append(f"The floor is the file's own, at {own_floor:g} m.")
    if scene.floor is None:
        for pair in [pair for pair in source.pairs if PREFIX + FLOOR in (pair.geomname1, pair.geomname2)]:
            source.delete(pair)
    scenery.mount(source, spec.base)
    scenery.add_scene(source, scene)
    model = source.compile()
    _drop_idle_constraints(source, model)
    scenery.add_capsules(source, model, [*joints, *followers], notes)
    model = source.compile()

    ids = [model.joint(name).id for name in joints]
    mimics = tuple(
        Mimic(model.joint(name).id, joints.index(str(c.leader)), float(c.multiplier), float(c.offset))
        for name, c in followers.items()
    )
    name = Path(spec.model).stem if source.modelname == "MuJoCo Model" else source.modelname
    qpos, dofs = model.jnt_qposadr[ids].astype(int), model.jnt_dofadr[ids].astype(int)
    home = rest = np.zeros(len(joints))  # until `_settled` finds them
    robot = Robot(
        name,
        spec,
        scene,
        source,
        model,
        tuple(joints),
        qpos,
        dofs,
        mimics,
        limits,
        actuators,
        home,
        rest,
        visuals=visuals,
        gripper=gripper,
    )
    if not arm_bodies(robot)[model.site(TOOL_SITE).bodyid[0]]:
        raise InputError(f"No joint moves the tool {spec.tool!r}. Choose a site or body beyond {joints[0]!r}.")
    require_metres(robot)
    if own_floor is None and not floor_stated:
        robot = _clear_of_floor(robot, notes)
    robot = _settled(robot, keyframe, locked, notes)
    return replace(robot, notes=tuple(notes), beyond_equations=_beyond_equations(robot))


def _locked_positions(
    model: mujoco.MjModel,
    spec: ArmSpec,
    locked: list[str],
    couplings: dict[str, jointing.Coupling],
    keyframe: dict[str, float],
) -> dict[str, float]:
    """Return where to weld joints: the gripper open, and others at `home`, the keyframe or their zero."""
    given = dict(spec.home) if isinstance(spec.home, dict) else {}
    if spec.gripper:
        given[spec.gripper.joint] = spec.gripper.open
        follows = couplings.get(spec.gripper.joint)
        if follows and follows.leader:
            given[follows.leader] = (spec.gripper.open - follows.offset) / follows.multiplier
        if model.joint(spec.gripper.joint).type[0] == jointing.HINGE:
            require_radians("`gripper`", spec.gripper.open, spec.gripper.closed)
    positions = {}
    for joint in map(model.joint, locked):
        low, high = joint.range if joint.limited[0] else (-math.inf, math.inf)
        position = given.get(joint.name, keyframe.get(joint.name, joint.qpos0[0]))
        if joint.name in given and joint.name not in couplings and not low - 1e-3 <= position <= high + 1e-3:
            raise InputError(
                f"Joint {joint.name!r} cannot be at {position:g}: its range is {low:.4g} to {high:.4g} (rad or m)."
            )
        positions[joint.name] = min(max(position, low), high)
    for name in locked:
        if name in couplings:
            follows = couplings[name]
            positions[name] = follows.offset + follows.multiplier * positions.get(follows.leader or "", 0.0)
    return positions


def _constrained_bodies(model: mujoco.MjModel, equality: int) -> list[int]:
    ids = [model.eq_obj1id[equality], model.eq_obj2id[equality]]
    if model.eq_type[equality] == int(mujoco.mjtEq.mjEQ_TENDON):
        return []  # the tendons speak for it
    owners = model.site_bodyid if model.eq_objtype[equality] == int(mujoco.mjtObj.mjOBJ_SITE) else range(model.nbody)
    if model.eq_type[equality] == jointing.JOINT_EQUALITY:
        owners = model.jnt_bodyid
    return [int(owners[i]) if i >= 0 else 0 for i in ids]


def _drop_idle_constraints(source: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Remove the constraints that close a loop of links which locking has made rigid."""
    for index, equality in enumerate(list(source.equalities)):
        closes_loop = equality.type in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD)
        if closes_loop and len(set(model.body_weldid[_constrained_bodies(model, index)])) == 1:
            source.delete(equality)


def _clear_of_floor(robot: Robot, notes: list[str]) -> Robot:
    """Lower the default floor out of the reach of an arm that does not stand on it."""
    sampler = PoseSampler(robot)
    if not sampler.sunk():
        return robot
    reach, lowest = sampler.extent()
    lowest = min(lowest, (sampler.data.geom_xpos[:, 2] - robot.model.geom_rbound).min())
    floor = math.floor(10 * (lowest - 0.1 * reach)) / 10
    robot.source.body(PREFIX + FLOOR).pos[2] = floor
    notes.append(f"The arm does not stand above z = 0, so the floor is at {floor:g} m; set `scene.floor` to move it.")
    return replace(robot, scene=robot.scene.model_copy(update={"floor": floor}), model=robot.source.compile())


def _settled(robot: Robot, keyframe: dict[str, float], locked: list[str], notes: list[str]) -> Robot:
    """Return the robot with its final model, gains and poses."""
    source = robot.source
    excluded = {frozenset((pair.bodyname1, pair.bodyname2)) for pair in source.excludes}
    for pair in PoseSampler(robot).overlaps():
        if frozenset(pair) not in excluded:
            source.add_exclude(bodyname1=pair[0], bodyname2=pair[1])
    source, model = compile_exactly(as_xml(source))
    robot = replace(robot, source=source, model=model)
    sampler = PoseSampler(robot)
    if np.isnan(robot.actuators.kp).any() and robot.actuators.kind != "torque":
        notes.append("The actuators' gains are derived from inertia and load; set `gains` to state the real ones.")
    actuators = sampler.holding_gains()
    home, rest = home_and_rest(sampler, keyframe, locked, notes)
    return replace(robot, actuators=actuators, home=home, rest=rest)


def _beyond_equations(robot: Robot) -> str | None:
    """Return the first part of the arm that is more than a tree of links with linear springs and dampers."""
    model, moving = robot.model, arm_bodies(robot)
    followers = {mimic.follower for mimic in robot.mimics}
    for tendon in map(model.tendon, range(model.ntendon)):
        parts = ("stiffness", "stiffnesspoly", "damping", "dampingpoly", "frictionloss", "armature", "limited")
        tied = (model.eq_type == int(mujoco.mjtEq.mjEQ_TENDON)).any()
        if tied or any(getattr(model, f"tendon_{part}")[tendon.id].any() for part in parts):
            return f"tendon {tendon.name!r}"
    for index in np.flatnonzero(model.eq_active0).tolist():
        bodies = _constrained_bodies(model, index)
        mimic = model.eq_type[index] == jointing.JOINT_EQUALITY and model.eq_obj1id[index] in followers
        if moving[bodies].any() and not (mimic and index >= model.neq - len(followers)):
            return f"the constraint between {' and '.join(repr(model.body(body).name) for body in bodies)}"
    for joint in np.flatnonzero(moving[model.jnt_bodyid]):
        dof = model.jnt_dofadr[joint]
        if model.dof_dampingpoly[dof].any() or model.jnt_stiffnesspoly[joint].any() or model.jnt_plasticadr[joint] >= 0:
            return f"the nonlinear spring or damper of {model.joint(joint).name!r}"
    return "the surrounding fluid" if model.opt.density or model.opt.viscosity else None
