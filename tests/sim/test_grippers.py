"""Grippers: found in files, measured, moved, and holding by friction."""

import pickle
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from emulated import Stepped
from hands import KINDS, creep, holding, in_tool, squeeze, write_arm

import armloop
from armloop.common.errors import InputError
from armloop.dynamics import load_arm
from armloop.dynamics.gripping import articulated
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.robot import TOOL_SITE
from armloop.dynamics.scene_spec import Obstacle
from armloop.dynamics.spec import arm_spec
from armloop.planning import CollisionChecker
from armloop.runtime.interface import Command
from armloop.sim.physics import Physics
from armloop.sim.plant import MujocoPlant
from armloop.sim.spec import WorldSpec

slow = pytest.mark.slow
BUNDLED = ["openarm", "so101", "so100", "koch", "yam", "openmanipulator"]


def load(arm, **settings):
    return load_robot(arm_spec(arm, **settings))


def made(folder, kind, changes=None, **settings):
    return load(write_arm(folder, kind, **changes or {}), home=[0, 0, 0, 0], **settings)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "jaw"])
def test_a_gripper_is_found_measured_and_holds_with_its_motors_force(tmp_path, kind):
    robot = made(tmp_path, kind)
    fingers = robot.fingers
    assert (robot.joints, robot.model.nv, robot.beyond_equations) == (("a", "b", "c", "d"), 4, None)
    assert fingers.width(np.array([0, 1])) == pytest.approx([0.06, 0], abs=5e-4)
    assert np.abs([fingers.approach, fingers.axis]) == pytest.approx(np.eye(3)[:2], abs=1e-3)
    assert np.abs(fingers.pads(1.0)).max() < 5e-4 and 0.05 < robot.model.site(TOOL_SITE).pos[0] < 0.08
    assert pickle.loads(pickle.dumps(robot)).fingers == fingers
    physics = holding(robot, kind=mujoco.mjtGeom.mjGEOM_BOX, radius=0.009)
    physics.advance(0.3)
    # Both cranks share 1 N m. Each has turned until its pad has come 21 of its 40 mm inward.
    force = 0.5 / np.sqrt(0.04**2 - 0.021**2) if kind == "linkage" else 15
    assert squeeze(physics) == pytest.approx(force, rel=0.02) and not physics.events
    assert fingers.width(physics.gripper.position) == pytest.approx(0.018, abs=7e-4)
    for name in "pq" if kind == "linkage" else ():
        assert physics.data.body(f"{name}2").xmat == pytest.approx(physics.data.body("palm").xmat, abs=0.005)


def test_a_single_jaw_is_found_by_its_shape_and_stops_at_the_fixed_one(tmp_path):
    robot = made(tmp_path, "jaw")
    assert robot.fingers.single_jaw and robot.joints == ("a", "b", "c", "d")
    assert (robot.spec.gripper.open, robot.spec.gripper.closed) == pytest.approx((0.9, 0), abs=0.01)


def test_a_wrist_and_a_parallel_rod_are_no_fingers(tmp_path):
    wrist = (
        '<body pos=".02 0 0"><joint name="p" axis="0 0 1" range="-1 1"/><geom pos=".03 0 0" size=".03 .01 .01"/></body>'
    )
    rod = '<body pos="0 0 .03"><joint name="q" axis="0 0 1"/><geom pos="-.05 0 0" size=".05 .002 .002"/></body>'
    for changes in {"hand": wrist, "ties": ""}, {"hand": wrist + rod}:
        robot = load(write_arm(tmp_path, "mimic", **changes))
        assert robot.gripper is None and robot.joints[-1] == "p"


def test_the_settings_have_the_last_word(tmp_path):
    assert load(write_arm(tmp_path, "mimic"), joints=[*"abcdp"]).gripper is None
    robot = made(tmp_path, "mimic", limits={"p": {"torque": 8, "speed": 0.02}}, tool_offset=[0.01, 0, 0])
    assert (robot.fingers.force, robot.fingers.speed) == pytest.approx((4, 0.04))
    assert robot.model.site(TOOL_SITE).pos == pytest.approx([0.01, 0, 0])
    narrow = made(tmp_path, "mimic", gripper={"joint": "q", "open": -0.01, "closed": -0.025}).fingers
    assert narrow.width(np.array([0, 1])) == pytest.approx([0.04, 0.01])
    with pytest.raises(InputError, match="open and closed must differ"):
        made(tmp_path, "mimic", gripper={"joint": "q", "open": 0, "closed": 0})


def test_fingers_that_are_only_shown_collide(tmp_path):
    hand = KINDS["concave"]["hand"].replace('type="mesh"', 'type="mesh" contype="0" conaffinity="0"')
    assert made(tmp_path, "concave", {"hand": hand}).fingers.width(0.0) == pytest.approx(0.06, abs=5e-4)


def test_fingers_move_at_their_speed(tmp_path):
    robot = made(tmp_path, "mimic", limits={"p": {"speed": 0.05}})
    for scale in 1.0, 0.8:
        physics = Physics(robot, WorldSpec(grip_speed=scale, release_delay=0.1), robot.home)
        physics.command(replace(physics.hold(), grip=1.0))
        physics.advance(0.4)
        assert physics.data.joint("q").qpos[0] == pytest.approx(-0.05 * scale * 0.3, rel=0.03)


@pytest.mark.parametrize(("friction", "stays"), [(0.048, True), (0.036, False)])
def test_it_holds_by_friction_alone(tmp_path, friction, stays):
    physics = holding(made(tmp_path, "mimic"), mass=0.1, grip_friction=friction)  # it takes 0.981 / (2 × 15 × 0.8)
    physics.advance(0.3)
    assert (np.linalg.norm(in_tool(physics)) < 0.012) == stays


@pytest.mark.parametrize("name", [name if name == "so101" else pytest.param(name, marks=slow) for name in BUNDLED])
def test_a_held_ball_does_not_creep(name):
    assert creep(load(name)) < 2e-4


@slow
@pytest.mark.parametrize(
    ("file", "joints", "widest"),
    [("panda/panda.xml", 7, 0.08), ("so101/so101_new_calib.xml", 5, None), ("so101/so101_new_calib.urdf", 5, None)],
)
def test_makers_grippers_hold(shared, file, joints, widest):
    robot = load(shared / "models" / file)
    assert len(robot.joints) == joints and creep(robot) < 2e-4
    assert widest is None or robot.fingers.width(0.0) == pytest.approx(widest, abs=1e-3)


def test_a_gripper_that_is_never_used_changes_nothing():
    robot, poses = load("openarm"), []
    for each in robot, replace(robot, gripper=None):
        physics = Physics(each, WorldSpec(), robot.home)
        physics.command(Command(*np.zeros((5, 7))))
        physics.advance(0.1)
        poses.append(physics.q)
        assert physics.data.nefc == 0
    assert poses[0] == pytest.approx(poses[1], abs=1e-9)


@pytest.mark.parametrize("kind", ["linkage", pytest.param("jaw", marks=slow), pytest.param("concave", marks=slow)])
def test_the_collision_checker_follows_the_fingers(tmp_path, kind):
    arm = load_arm(write_arm(tmp_path, kind), home=[0, 0, 0, 0])
    checker, random, moving = CollisionChecker(arm, margin=0.2), np.random.default_rng(1), articulated(arm.robot)
    source = moving.source.copy()
    source.worldbody.add_body(name="probe", mocap=True).add_geom(name="probe", type=2, size=[0.004] * 3)
    model = source.compile()
    data, shapes = mujoco.MjData(model), arm.robot.gripper.geoms(model)
    for _ in range(40):
        q, grip = random.uniform(-0.3, 0.3, 4), random.uniform()
        moving.place(data, q)
        arm.robot.gripper.place(data, grip)
        data.mocap_pos[0] = arm.tool_position(q) + random.normal(0, 0.02, 3)
        mujoco.mj_kinematics(model, data)
        true = min(mujoco.mj_geomDistance(model, data, geom, model.geom("probe").id, 1, None) for geom in shapes)
        checker.set_obstacles([Obstacle(center=data.mocap_pos[0].tolist(), radius=0.004)])
        checker.set_grip(grip)
        assert checker.clearance(q) <= max(true, 0) + 1e-5
        assert checker.all_clear(q[None]) == (true > 0) or 0 < true < 0.005


@slow
@pytest.mark.parametrize("name", BUNDLED)
def test_the_plant_and_the_emulator_move_the_same_fingers(name):
    rig = Stepped(name)
    rig.start()
    plant = MujocoPlant(rig.robot, WorldSpec(), rig.dt, backlash=True, bus=True)
    held, grips = plant.start().command, []
    for grip in 1.0, 0.0:
        for _ in rig.ticks(0.6, grip=grip):
            grips.append([rig.bench.physics.gripper.position, plant.physics.gripper.position])
            plant.write(replace(held, grip=grip))
    emulated, simulated = np.transpose(grips)
    closing, opening = np.abs(emulated - simulated).reshape(2, -1).max(axis=1)
    assert emulated.max() > 0.98 and closing < 0.2 and opening < 0.03  # a throw is timed by the opening


@slow
@pytest.mark.parametrize("emulate", [False, True])
def test_grip_tells_whether_it_closed_on_something(emulate):
    place = load_arm("openarm").tool_position(load("openarm").home)
    post = {"center": place.tolist(), "radius": 0.01}
    with armloop.connect("openarm", emulate=emulate and "stepped") as robot:
        robot.move_joints(robot.arm.home)
        assert robot.grip(1.0) is False and robot.state.grip > 0.98
        robot.grip(0.0)
        robot.set_obstacles([post])
        assert robot.grip(0.5) is False and robot.grip(1.0) is True
        assert robot.arm.robot.fingers.width(robot.state.grip) == pytest.approx(0.02, abs=0.002)
    assert armloop.replay(robot.trial).identical


@slow
def test_moves_are_planned_for_the_fingers_as_they_are():
    arm = load_arm("openarm")
    goal = arm.home + np.eye(7)[0] * 0.5
    scene = {"obstacles": [{"center": arm.tool_position(goal).tolist(), "radius": 0.008}]}
    with armloop.connect("openarm", set={"scene": scene}) as robot:
        robot.grip(1.0)
        with pytest.raises(InputError, match="finger"):
            robot.move_joints(goal)
        robot.grip(0.0)
        robot.move_joints(goal)
    assert armloop.replay(robot.trial).identical and armloop.replay(robot.trial, simulate=True).identical


def test_closing_on_a_box_that_lies_askew_does_not_fling_it():
    robot, random = load("openmanipulator"), np.random.default_rng(5)
    for _ in range(3):
        physics = holding(robot, radius=0.015, mass=0.02, kind=mujoco.mjtGeom.mjGEOM_BOX)
        physics.model.opt.gravity[:], box, spins = 0, physics.data.joint("thing"), []
        physics.hold()
        physics.close_on(robot.fingers.grip_at(0.04))
        mujoco.mju_quatIntegrate(box.qpos[3:], random.uniform(-0.1, 0.1, 3), 1)
        for _ in range(200):
            physics.advance(0.001)
            spins.append(np.linalg.norm(box.qvel[3:]))
        assert max(spins) < 15 and physics.gripper.touching(physics.model.body("thing").id)
