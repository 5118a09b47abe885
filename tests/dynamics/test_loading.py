import json
import pickle
import subprocess
import sys
import zlib

import mujoco
import numpy as np
import pytest
from random_arms import random_arm, random_tree

from armloop.common.errors import InputError
from armloop.dynamics.loading.bundle import pack, unpack
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.robot import TOOL_SITE
from armloop.dynamics.scene_spec import Obstacle, SceneSpec
from armloop.dynamics.spec import arm_spec, bundled_arms

ARM = """<mujoco>{head}<worldbody>{world}
  <body name="upper" pos="0 0 0.6" euler="0 0 30"><joint name="shoulder" axis="0 1 0" range="-90 90"/>
    <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
    <body name="fore" pos="0.2 0 0"><joint name="elbow" axis="0 1 0" range="-120 120"/>
      <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/><site name="end" pos="0.2 0 0"/>{hand}
  </body></body></worldbody><actuator>{motors}</actuator>{tail}</mujoco>"""
MOTORS = '<motor joint="shoulder" ctrlrange="-9 9"/><motor joint="elbow" ctrlrange="-9 9"/>'
TETRAHEDRON = "v 0 0 0\nv 0.1 0 0\nv 0 0.1 0\nv 0 0 0.1\nv 0.02 0.02 0.02\n" + "".join(
    f"f {face}\n" for face in ("1 3 2", "1 2 4", "1 4 3", "2 3 5", "3 4 5", "4 2 5")
)  # dented, so that it weighs less than its hull


@pytest.fixture
def write(tmp_path):
    def write(head="", world="", hand="", motors=MOTORS, tail=""):
        (tmp_path / "arm.xml").write_text(ARM.format(head=head, world=world, hand=hand, motors=motors, tail=tail))
        return tmp_path / "arm.xml"

    return write


def load(arm, scene=None, **settings):
    return load_robot(arm_spec(arm, **settings), scene)


def moving(model, q=0.3, control=0.0):
    data = mujoco.MjData(model)
    data.qpos[:], data.qvel[:], data.ctrl[:] = q, 0.5, control
    mujoco.mj_forward(model, data)
    return data


def binary(model):
    buffer = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer.tobytes()


def assert_survives_packing(robot):
    copy = pickle.loads(pickle.dumps(robot))
    assert binary(copy.model) == binary(robot.model)
    assert pack(copy) == pack(robot)
    for key in ("spec", "scene", "joints", "mimics", "notes", "fingerprint", "home", "rest", "qpos", "dofs"):
        assert np.all(getattr(copy, key) == getattr(robot, key))
    np.testing.assert_equal((vars(copy.limits), vars(copy.actuators)), (vars(robot.limits), vars(robot.actuators)))


def assert_good_home(robot):
    survey = PoseSampler(robot)
    assert survey.collision(robot.home) is None
    assert np.all((robot.limits.low < robot.home) & (robot.home < robot.limits.high))
    assert np.all(np.abs(survey.load(robot.home)) < robot.limits.torque)


def test_settings_need_no_numerical_library():
    code = "import sys, armloop.sim.spec, armloop.dynamics.spec as s; s.arm_spec('so101'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "mujoco"} & set(modules.split())


def test_settings_build_on_a_bundled_arm_or_a_file(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/a.yaml").write_text("arm:\n  Model: SO101\n  limits: {wrist_roll: {torque: 1}}\ntask: {}")
    (tmp_path / "lab/b.yaml").write_text("model: a.yaml\nrate: 50")
    (tmp_path / "lab/c.yaml").write_text("model: arm.urdf")
    (tmp_path / "lab/d.yaml").write_text("model: d.yaml")
    spec = arm_spec("lab/b.yaml", tool="wrist", rate=None)
    assert (spec.rate, spec.tool, spec.bus.family) == (50, "wrist", "feetech")
    assert (spec.limits["wrist_roll"].torque, spec.limits["wrist_roll"].speed) == (1, 4.7)
    assert arm_spec("lab/c.yaml").model == str(tmp_path / "lab/arm.urdf")
    for arm, message in (("lab/d.yaml", "names itself"), ("so1011", "Did you mean 'so101'"), ("e.yaml", "Cannot read")):
        with pytest.raises(InputError, match=message):
            arm_spec(arm)


@pytest.mark.parametrize("name", bundled_arms())
def test_bundled_arms_are_complete(name):
    robot = load(name)
    assert (robot.name, robot.notes, robot.limits.unstated, robot.beyond_equations) == (name, (), (), None)
    assert PoseSampler(robot).collision(robot.rest) is None
    if robot.spec.bus:
        assert list(robot.spec.bus.joints) == [*robot.joints, robot.spec.gripper.joint]
    assert_good_home(robot)
    assert_survives_packing(robot)


@pytest.mark.parametrize(
    ("name", "file", "tolerance"),
    [
        ("iiwa14", "iiwa14/iiwa14.xml", 1e-6),
        ("so101", "so101/scene.xml", 1e-3),
        ("so101", "so101/so101_new_calib.urdf", 1e-3),
    ],
)
def test_bundled_arms_match_their_makers_files(shared, name, file, tolerance):
    ours = load(name)
    theirs = load(shared / "models" / file, gripper=ours.spec.gripper)
    assert ours.joints == theirs.joints
    a, b = moving(ours.model), moving(theirs.model)
    np.testing.assert_allclose(a.site(TOOL_SITE).xpos, b.site(TOOL_SITE).xpos, atol=1e-5)
    np.testing.assert_allclose(a.qfrc_bias, b.qfrc_bias, atol=tolerance)
    assert len(pack(theirs)) < 30_000
    assert_good_home(theirs)
    assert_survives_packing(theirs)


@pytest.mark.parametrize(
    ("name", "wrist", "load_torque"),
    [  # by MuJoCo, from TheRobotStudio's so100.urdf and from the Koch's MJCF in gym-lowcostrobot
        ("so100", [0.22983, -0.05711, 0.18658], [0, -0.3482, -0.4451, -0.0969, 0.0011]),
        ("koch", [0.14444, -0.04708, 0.05996], [0, 0.1762, -0.0942, 0.032, -0.0011]),
    ],
)
def test_bundled_arms_match_figures_from_published_files(name, wrist, load_torque):
    sampler = PoseSampler(load(name))
    np.testing.assert_allclose(sampler.load(np.array([0.3, -0.4, 0.5, 0.6, -0.7])), load_torque, atol=3e-4)
    np.testing.assert_allclose(sampler.data.joint("wrist_roll").xanchor, wrist, atol=2e-5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_random_arms_start_well(tmp_path, seed):
    robot = load(random_arm(seed, tmp_path, urdf=seed % 2))
    assert robot.scene.floor == 0
    assert_good_home(robot)
    assert np.array_equal(robot.home, load(robot.spec).home)


@pytest.mark.parametrize("seed", range(6))
def test_loading_leaves_the_dynamics_unchanged(tmp_path, seed):
    path = random_tree(seed, tmp_path)
    robot, original = load(path), mujoco.MjModel.from_xml_path(str(path))
    np.testing.assert_array_equal(moving(robot.model, control=1).qacc_smooth, moving(original, control=1).qacc_smooth)
    assert_survives_packing(robot)


def test_geared_actuators_become_torques_and_gains_at_the_joints(write):
    servo = '<position joint="shoulder" kp="10" kv="1" gear="3" forcerange="-4 4" ctrlrange="-3 3" armature="0.01"/>'
    path = write(motors=servo + '<position joint="elbow" kp="5" gear="-2" damping="0.1"/>')
    robot = load(path)
    kp, kd = robot.actuators.kp, robot.actuators.kd
    assert (robot.actuators.kind, kp.tolist(), kd.tolist()) == ("position", [90, 20], [9, 0])
    assert robot.limits.torque.tolist() == [12, np.inf]
    assert robot.limits.high == pytest.approx([1, np.radians(120)])
    theirs = moving(mujoco.MjModel.from_xml_path(str(path)), control=[3 * 0.4, -2 * 0.4])
    assert moving(robot.model, control=kp * 0.1 - kd * 0.5).qacc == pytest.approx(theirs.qacc)


def test_a_joint_without_an_actuator_is_passive(write):
    robot = load(write(motors='<motor joint="elbow" gear="5" ctrlrange="-1 1"/>'))
    assert (robot.actuators.kind, robot.limits.torque.tolist(), robot.actuators.kp[0]) == ("torque", [0, 5], 0)
    assert moving(robot.model, control=100).actuator_force.tolist() == [0, 5]
    assert_survives_packing(robot)


def test_locked_joints_and_the_base_keep_the_tool_in_place(write):
    base = {"position": [1, 2, 0.5], "rpy": [0, 0, np.pi / 2]}
    robot = load(write(), joints=["elbow"], home={"shoulder": -0.4, "elbow": 0.3}, base=base)
    x, y, z = moving(mujoco.MjModel.from_xml_path(str(write())), q=[-0.4, 0.3]).site("end").xpos
    assert robot.model.nv == 1
    assert moving(robot.model).site(TOOL_SITE).xpos == pytest.approx([1 - y, 2 + x, 0.5 + z])
    assert robot.fingerprint != load(write(), joints=["elbow"]).fingerprint


def test_the_files_floor_loose_objects_and_keyframe_stay(write):
    world = '<geom type="plane" size="1 1 1" pos="0 0 -0.2"/>'
    world += '<body name="ball" pos="1 0 0"><freejoint/><geom size="0.03"/></body>'
    path = write(world=world, tail='<keyframe><key qpos="1 0 0 1 0 0 0 -0.5 1"/></keyframe>')
    robot = load(path, SceneSpec(obstacles=[Obstacle(center=(0, 1, 0), size=(0.1, 0.2, 0.3))]))
    assert (robot.joints, robot.qpos.tolist(), robot.dofs.tolist()) == (("shoulder", "elbow"), [7, 8], [6, 7])
    assert (robot.scene.floor, robot.home.tolist()) == (-0.2, [-0.5, 1])
    assert robot.model.geom("armloop_obstacle 1").size.tolist() == [0.05, 0.1, 0.15]
    assert_survives_packing(robot)


def test_a_bundled_arm_takes_narrower_limits_and_fewer_joints():
    robot = load("so101", joints=["elbow_flex", "wrist_flex"], limits={"elbow_flex": {"position": [-1, 0]}})
    assert (robot.home.tolist(), robot.rest.tolist()) == ([-0.15, 0.7], [0, 1.1])
    assert "Moved `home` inside the limits of elbow_flex." in robot.notes


def test_a_stretched_out_keyframe_is_passed_over(write):
    assert abs(load(write(tail='<keyframe><key qpos="0 0"/></keyframe>')).home[1]) > 0.5


@pytest.mark.filterwarnings("ignore:compiler attribute")
@pytest.mark.parametrize("head", ["", '<compiler settotalmass="3"/>', '<compiler inertiafromgeom="true"/>'])
def test_what_comes_from_meshes_outlives_their_files(write, tmp_path, head):
    (tmp_path / "dent.obj").write_text(TETRAHEDRON)
    head += '<asset><mesh file="dent.obj" inertia="exact" scale="1 -2 1"/><texture name="t" type="2d" file="gone.png"/>'
    head += '<material name="m" texture="t"/></asset>'
    head += '<default><geom material="m"/><material texture="t"/></default>'
    hand = '<geom type="mesh" mesh="dent" contype="0" conaffinity="0"/><geom type="box" mesh="dent" euler="0 20 0"/>'
    robot = load(write(head, hand=hand + '<geom type="mesh" mesh="dent" pos="0.1 0 0"/>'))
    text = (tmp_path / "arm.xml").read_text().replace('file="gone.png"', 'builtin="flat" width="1" height="1"')
    original = mujoco.MjModel.from_xml_string(text)
    (tmp_path / "dent.obj").unlink()
    assert moving(robot.model, control=1).qacc == pytest.approx(moving(original, control=1).qacc)
    box = int(mujoco.mjtGeom.mjGEOM_BOX)
    assert robot.model.geom_size[robot.model.geom_type == box] == pytest.approx(
        original.geom_size[original.geom_type == box]
    )
    assert_survives_packing(robot)


def test_an_attached_model_loads(write, tmp_path):
    (tmp_path / "lab").mkdir()
    write().rename(tmp_path / "lab/arm.xml")
    (tmp_path / "lab/cell.mjcf").write_text(
        '<mujoco><compiler angle="radian"/><asset><model name="arm" file="arm.xml"/></asset><worldbody>'
        '<frame pos="0 0 0.1"><attach model="arm" body="upper" prefix="left/"/></frame></worldbody></mujoco>'
    )
    robot = load("lab/cell.mjcf", limits={"left/elbow": {"position": [-3, 3]}})
    assert robot.model.jnt_range == pytest.approx(np.array([[-np.pi / 2, np.pi / 2], [-3, 3]]))
    assert moving(robot.model).site(TOOL_SITE).xpos[2] == pytest.approx(0.7 - 0.2 * np.sin(0.3) - 0.2 * np.sin(0.6))
    assert_survives_packing(robot)


def test_a_hand_worked_by_a_tendon_is_locked(write):
    hand = "".join(
        f'<body name="{side}" pos="0.2 0 0">'
        f'<joint name="{side}" type="slide" range="0 0.04"/><geom size="0.01"/></body>'
        for side in ("left", "right")
    )
    tail = '<tendon><fixed name="split"><joint joint="left" coef="1"/><joint joint="right" coef="1"/></fixed></tendon>'
    tail += '<equality><joint joint1="left" joint2="right"/>'
    tail += '<connect body1="left" body2="right" anchor="0 0 0"/></equality>'
    robot = load(write(hand=hand, motors=MOTORS + '<position tendon="split" kp="100"/>', tail=tail))
    assert (robot.joints, robot.model.nv, robot.model.neq, robot.beyond_equations) == (
        ("shoulder", "elbow"),
        2,
        0,
        None,
    )


@pytest.mark.parametrize(
    ("tail", "part"),
    [
        ('<tendon><fixed name="cord" stiffness="1"><joint joint="elbow" coef="1"/></fixed></tendon>', "tendon 'cord'"),
        ('<equality><connect body1="fore" anchor="0.2 0 0"/></equality>', "between 'fore' and 'world'"),
        ('<equality><joint joint1="elbow" joint2="shoulder" polycoef="0 1 1 0 0"/></equality>', "'fore' and 'upper'"),
    ],
)
def test_parts_beyond_the_equations_are_named(write, tail, part):
    assert part in load(write(tail=tail)).beyond_equations


def test_only_links_that_always_overlap_are_excused(write):
    world = '<geom name="housing" pos="0 0 0.6" size="0.05"/><geom name="table" type="box" size="1 1 0.3"/>'
    survey = PoseSampler(load(write(world=world)))
    assert survey.collision(np.zeros(2)) is None
    assert survey.collision(np.array([1.5, 0])) in ("'fore' touches 'table'", "'table' touches 'fore'")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tool": "edn"}, "Unknown tool.*'edn'.*end"),
        ({"tool": "upper", "joints": ["elbow"]}, "No joint moves the tool"),
        ({"joints": ["elbw"]}, "Did you mean 'elbow'"),
        ({"joints": []}, "No joint is left"),
        ({"home": [45, 90]}, "'shoulder'.*not degrees"),
        ({"home": [0]}, "one for each of shoulder, elbow"),
        ({"rest": {"elbw": 1}}, "Did you mean 'elbow'"),
        ({"limits": {"elbow": {"position": [-90, 90]}}}, "degrees.*-1.5708"),
        ({"base": {"rpy": [0, 0, 90]}}, "degrees"),
        ({"home": [1.5, 0], "base": {"position": [0, 0, -0.3]}}, "At `home`.*floor"),
    ],
)
def test_bad_settings_are_refused_by_name(write, settings, message):
    with pytest.raises(InputError, match=message):
        load(write(), SceneSpec(floor=0), **settings)


def test_bad_files_are_refused_by_name(write, tmp_path):
    text = write().read_text()
    floating = text.replace("<worldbody>", '<worldbody><body name="cart"><freejoint/><geom size="0.1"/>')
    for content, message in (
        (floating.replace("</worldbody>", "</body></worldbody>"), "'cart' is a floating base"),
        (text.replace("<site", '<inertial pos="0 0 0" mass="1" diaginertia="1 1 5"/><site'), "inertia.*'fore'"),
        (random_arm(0, tmp_path, joints=33).read_text(), "33.*limit is 32"),
        ("", "not an MJCF or URDF file"),
    ):
        (tmp_path / "bad.xml").write_text(content)
        with pytest.raises(InputError, match=message):
            load("bad.xml")
    assert not list(tmp_path.glob("MUJOCO_LOG*"))


def test_unpacking_refuses_what_reaches_outside_or_is_damaged():
    content = pack(load("pendulum"))
    stored = json.loads(zlib.decompress(content))

    def with_element(element):
        return {"mjcf": stored["mjcf"].replace("<worldbody>", element + "<worldbody>")}

    for change, message in (
        (with_element('<include file="arm.xml"/>'), "other files"),
        (with_element('<asset><mesh file="a.stl"/></asset>'), "other files"),
        (with_element('<extension><plugin plugin="mujoco.pid"/></extension>'), "plugins"),
        ({"spec": {"model": "arm.yaml"}}, "another file"),
        ({"spec": {"model": "arm.yaml/"}}, "another file"),
        ({"format": 2}, "format 2"),
        ({"home": []}, "damaged"),
    ):
        with pytest.raises(InputError, match=message):
            unpack(zlib.compress(json.dumps(stored | change).encode()))
    with pytest.raises(InputError, match="damaged"):
        unpack(content[:-40])


@pytest.mark.slow
def test_a_pickled_robot_opens_in_a_fresh_process_and_can_be_pickled_again():
    robot = load_robot(arm_spec("so101"))
    script = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    child = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(robot), capture_output=True, check=True)
    again = pickle.loads(child.stdout)
    assert (again.spec, again.notes, again.fingerprint) == (robot.spec, robot.notes, robot.fingerprint)


def test_keys_in_any_letter_case_override_those_of_a_bundled_arm():
    spec = arm_spec({"Model": "so101", "Limits": {"elbow_flex": {"Speed": 1}}, "Gripper": {"Open": 1}})
    assert (spec.limits["elbow_flex"].speed, spec.limits["wrist_flex"].speed) == (1, 4.7)
    assert (spec.gripper.open, spec.gripper.closed) == (1, -0.1)
