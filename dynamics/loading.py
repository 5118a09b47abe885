"""From a robot file and its settings to a `Robot`."""

import math
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

import mujoco
import numpy as np

from armloop.common.errors import InputError, require_at_most
from armloop.common.files import read_bytes
from armloop.dynamics import joints as jointing
from armloop.dynamics import scenery
from armloop.dynamics.bundle import as_xml, compile_exactly
from armloop.dynamics.meshes import reduce_meshes
from armloop.dynamics.motors import add_motors, require_radians, take_motors
from armloop.dynamics.poses import Survey, arm_bodies
from armloop.dynamics.robot import FLOOR, PREFIX, TOOL_SITE, Mimic, Robot
from armloop.dynamics.spec import ArmSpec, SceneSpec
from armloop.dynamics.tool import add_tool
from armloop.dynamics.urdf import Urdf

MAX_FILE_BYTES = 50_000_000
MAX_BODIES = 500


def load_robot(spec: ArmSpec, scene: SceneSpec | None = None) -> Robot:
    """Load an arm into a scene. A floor that `scene` does not state suits itself to the file."""
    try:
        return _load(spec, scene or SceneSpec())
    except InputError as error:
        raise InputError(
            str(error) if spec.model in str(error) else f"{Path(spec.model).name}: {error}"
        ) from None
    except (ValueError, mujoco.FatalError) as error:
        cause = "; ".join(line.strip() for line in str(error).splitlines() if line.strip())
        raise InputError(
            f"MuJoCo cannot load {spec.model}: {re.sub('^(XML )?Error: ', '', cause)}."
        ) from None


def _load(spec: ArmSpec, scene: SceneSpec) -> Robot:
    notes: list[str] = []
    source, speeds, missing = _read(Path(spec.model), notes)
    _tidy(source)
    looks = reduce_meshes(source, missing, notes)
    original = source.compile()
    keyframe = _take_keyframe(source, original)
    own_floor = scenery.take_floor(source, original)

    names = jointing.arm_joints(original, spec)
    couplings = jointing.take_couplings(source, original, names)
    coupled = {*couplings, *(coupling.leader or "" for coupling in couplings.values())}
    carrying = [name for name in names if name in (spec.joints or names) or name in couplings]
    tool = add_tool(source, original, spec.tool, carrying or names, coupled, notes)
    joints = jointing.choose(original, spec, names, couplings, tool, notes)
    followers = {name: coupling for name, coupling in couplings.items() if coupling.leader in joints}
    motors = take_motors(source, original, notes)
    locked = [name for name in names if name not in joints and name not in followers]
    jointing.lock(source, original, _locked_positions(original, spec, locked, couplings, keyframe))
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
    # Changes to masses, armature or friction belong here: the gains and the home pose below follow from them.
    model = source.compile()

    ids = [model.joint(name).id for name in joints]
    mimics = tuple(
        Mimic(model.joint(name).id, joints.index(str(c.leader)), float(c.multiplier), float(c.offset))
        for name, c in followers.items()
    )
    name = Path(spec.model).stem if source.modelname == "MuJoCo Model" else source.modelname
    unset = np.zeros(len(joints))
    robot = Robot(
        name,
        spec,
        scene,
        source,
        model,
        tuple(joints),
        model.jnt_qposadr[ids].astype(int),
        model.jnt_dofadr[ids].astype(int),
        mimics,
        limits,
        actuators,
        unset,
        unset,
        (),
        None,
        looks,
    )
    if not arm_bodies(robot)[model.site(TOOL_SITE).bodyid[0]]:
        raise InputError(
            f"No joint moves the tool {spec.tool!r}. Choose a site or body beyond {joints[0]!r}."
        )
    if own_floor is None and not floor_stated:
        robot = _clear_of_floor(robot, notes)
    robot = _settled(robot, keyframe, locked, notes)
    return replace(robot, notes=tuple(notes), beyond_equations=_beyond_equations(robot))


def _read(path: Path, notes: list[str]) -> tuple[mujoco.MjSpec, dict[str, float], dict[str, str]]:
    """Return a file's model, its speed limits by joint, and what is missing by mesh."""
    content = read_bytes(path, MAX_FILE_BYTES).lstrip()
    if b"<mujoco" in content and not re.search(rb"<robot[\s>]", content):
        text = (
            None if path.suffix == ".xml" else content.decode("utf-8-sig")
        )  # MuJoCo goes by the file's suffix
        source = mujoco.MjSpec.from_file(str(path)) if text is None else mujoco.MjSpec.from_string(text)
        source.modelfiledir = f"{path.parent}/"
        require_at_most("The number of bodies", len(source.bodies), MAX_BODIES)
        return source, {}, {}
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()  # takes undeclared prefixes
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    try:
        parser.Parse(content, True)
        root = builder.close()
    except expat.ExpatError as error:
        raise InputError(f"{path} is not an MJCF or URDF file: {error}.") from None
    if root.tag != "robot":
        raise InputError(f"{path} holds <{root.tag}>. An MJCF file holds <mujoco>, and a URDF file <robot>.")
    macros = [
        e.tag
        for e in root
        if e.tag.startswith("xacro:") and e.tag not in ("xacro:property", "xacro:arg", "xacro:include")
    ]
    includes = any(element.tag == "xacro:include" for element in root)
    if (macros or includes) and root.find("joint") is None:
        raise InputError(f"{path} is a xacro template. Expand it first: xacro {path.name} > arm.urdf")
    if macros or includes:
        notes.append(
            "Left out the file's xacro elements. If they add links, expand the file with xacro first."
        )
    require_at_most("The number of links", len(root.findall("link")), MAX_BODIES)
    urdf = Urdf(root, path, notes)
    return urdf.source, urdf.speeds, urdf.missing


def _tidy(source: mujoco.MjSpec) -> None:
    """Name every part, drop what armloop never reads, and set the options that it relies on."""
    if source.flexes or any(field.file for field in source.hfields):
        raise InputError("armloop cannot take flexible bodies or height fields from files. Remove them.")
    if any(part.plugin.active for part in (*source.bodies, *source.geoms, *source.meshes)):
        raise InputError("armloop cannot take bodies or shapes that need a MuJoCo plugin. Remove them.")
    for element in (*source.sensors, *source.tuples):
        source.delete(element)
    for kind, parts in (("body", source.bodies), ("joint", source.joints), ("tendon", source.tendons)):
        taken = {part.name for part in parts}
        for index, part in enumerate(parts):
            name = f"{kind}{index + (kind != 'body')}"
            while name in taken:
                name += "_"
            part.name = part.name or name
    source.compiler.fusestatic = source.compiler.discardvisual = source.compiler.usethread = False
    source.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    flags = mujoco.mjtDisableBit
    needed = ("CONSTRAINT", "EQUALITY", "LIMIT", "CONTACT", "ACTUATION", "REFSAFE", "FILTERPARENT")
    source.option.disableflags &= ~sum(int(getattr(flags, f"mjDSBL_{name}")) for name in needed)
    source.option.enableflags = source.option.disableactuator = 0


def _take_keyframe(source: mujoco.MjSpec, model: mujoco.MjModel) -> dict[str, float]:
    """Remove the keyframes, and return the joint positions in the one named home, or else the first."""
    for key in list(source.keys):
        source.delete(key)
    if not model.nkey:
        return {}
    qpos = model.key_qpos[max(0, mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home"))]
    return {model.joint(joint).name: float(qpos[model.jnt_qposadr[joint]]) for joint in range(model.njnt)}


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
    owners = {
        int(mujoco.mjtObj.mjOBJ_SITE): model.site_bodyid,
        int(mujoco.mjtObj.mjOBJ_JOINT): model.jnt_bodyid,
    }
    if model.eq_type[equality] == int(mujoco.mjtEq.mjEQ_TENDON):
        return []  # the tendons speak for it
    return [int(owners.get(model.eq_objtype[equality], range(model.nbody))[i]) if i >= 0 else 0 for i in ids]


def _drop_idle_constraints(source: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Remove the constraints that close a loop of links which locking has made rigid."""
    for index, equality in enumerate(list(source.equalities)):
        closes_loop = equality.type in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD)
        if closes_loop and len(set(model.body_weldid[_constrained_bodies(model, index)])) == 1:
            source.delete(equality)


def _clear_of_floor(robot: Robot, notes: list[str]) -> Robot:
    """Lower the default floor out of the reach of an arm that does not stand on it."""
    survey = Survey(robot)
    if not survey.lies_below(0.0):
        return robot
    reach, lowest = survey.extent()
    floor = math.floor(10 * (lowest - 0.1 * reach)) / 10
    robot.source.body(PREFIX + FLOOR).pos[2] = floor
    notes.append(
        f"The arm does not stand above z = 0, so the floor is at {floor:g} m; set `scene.floor` to move it."
    )
    return replace(robot, scene=robot.scene.model_copy(update={"floor": floor}), model=robot.source.compile())


def _settled(robot: Robot, keyframe: dict[str, float], locked: list[str], notes: list[str]) -> Robot:
    """Return the robot with its final model, gains and poses."""
    source, spec = robot.source, robot.spec
    excluded = {frozenset((pair.bodyname1, pair.bodyname2)) for pair in source.excludes}
    for pair in Survey(robot).overlaps():
        if frozenset(pair) not in excluded:
            source.add_exclude(bodyname1=pair[0], bodyname2=pair[1])
    source, model = compile_exactly(as_xml(source))
    robot = replace(robot, source=source, model=model)
    survey = Survey(robot)
    if np.isnan(robot.actuators.kp).any() and robot.actuators.kind != "torque":
        notes.append(
            "The actuators' gains are derived from inertia and load; set `gains` to state the real ones."
        )
    actuators = survey.holding_gains()
    pose = spec.home
    if pose is None or (isinstance(pose, dict) and not pose.keys() >= set(robot.joints)):
        drawn = np.array([keyframe[name] for name in robot.joints]) if keyframe else None
        home = survey.find_home(drawn)
        if home is None:
            raise InputError(
                f"In every pose tried the arm collides: {survey.collision(survey.zero)}. Check `scene` and `base`."
            )
        if keyframe and home is not drawn:
            notes.append(
                "The file's keyframe is stretched out, colliding or past a limit, so `home` is another pose."
            )
    if pose is not None:
        home = survey.given_pose(
            "home",
            pose,
            home if len(pose) < len(robot.joints) and isinstance(pose, dict) else survey.zero,
            locked,
        )
        if collision := survey.collision(home):
            raise InputError(f"At `home`, {collision}. Set another `home`, or change `scene` or `base`.")
    rest = home.copy() if spec.rest is None else survey.given_pose("rest", spec.rest, home, locked)
    return replace(robot, actuators=actuators, home=home, rest=rest)


def _beyond_equations(robot: Robot) -> str | None:
    """Return the first part of the arm that is more than a tree of links with linear springs and dampers."""
    model, moving = robot.model, arm_bodies(robot)
    followers = {mimic.follower for mimic in robot.mimics}
    for tendon in map(model.tendon, range(model.ntendon)):
        parts = (
            "stiffness",
            "stiffnesspoly",
            "damping",
            "dampingpoly",
            "frictionloss",
            "armature",
            "limited",
        )
        tied = (model.eq_type == int(mujoco.mjtEq.mjEQ_TENDON)).any()
        if tied or any(getattr(model, f"tendon_{part}")[tendon.id].any() for part in parts):
            return f"tendon {tendon.name!r}"
    for index in np.flatnonzero(model.eq_active0):
        bodies = _constrained_bodies(model, index)
        mimic = model.eq_type[index] == jointing.JOINT_EQUALITY and model.eq_obj1id[index] in followers
        if moving[bodies].any() and not (mimic and index >= model.neq - len(followers)):
            return f"the constraint between {' and '.join(repr(model.body(body).name) for body in bodies)}"
    for joint in np.flatnonzero(moving[model.jnt_bodyid]):
        dof = model.jnt_dofadr[joint]
        if (
            model.dof_dampingpoly[dof].any()
            or model.jnt_stiffnesspoly[joint].any()
            or model.jnt_plasticadr[joint] >= 0
        ):
            return f"the nonlinear spring or damper of {model.joint(joint).name!r}"
    return "the surrounding fluid" if model.opt.density or model.opt.viscosity else None
