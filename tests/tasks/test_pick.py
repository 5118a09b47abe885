"""Picking and placing, judged by where the simulation's object truly ends."""

import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
from emulated import Stepped

import armloop
from armloop import GraspFailed
from armloop.common.errors import InputError
from armloop.dynamics.objects import axes_of, object_poses
from armloop.dynamics.scene_spec import SceneSpec
from armloop.dynamics.spec import arm_spec
from armloop.hw.wiring import load_wired
from armloop.planning.grasping import GraspPlanner
from armloop.runtime import Command

CUBE = {"center": [0.25, 0.05, 0.015], "size": [0.03] * 3, "orientation": [0, 0, 0.3], "mass": 0.02}
OFF = {"world.objects.cube": {"offset": [0.002, -0.0022, 0], "turn": 0.087}, "world.mass_scale": 1.1}
ON_FLOOR = {"scene.objects.cube": CUBE, "emulator.clock": "stepped"}
TO = [0.2, -0.1]
TABLE = {"center": [0.35, 0, 0.15], "size": [0.4, 0.7, 0.3]}
SHAPES = {
    "ball": {"center": [0.3, 0.1, 0.32], "radius": 0.02},
    "can": {"center": [0.3, 0.1, 0.35], "radius": 0.025, "height": 0.1},
    "pen": {"center": [0.3, 0.1, 0.308], "radius": 0.008, "height": 0.12, "orientation": [0, np.pi / 2, 1]},
    "bar": {"center": [0.3, 0.1, 0.31], "size": [0.12, 0.025, 0.02], "orientation": [0, 0, -0.5], "mass": 0.2},
}


def first_grasp(arm, scene):
    arm = armloop.load_arm(arm, scene)
    (name,) = poses = object_poses(arm.robot)
    return arm, next(GraspPlanner(arm, 0.01).picks(arm.home, name, poses))


def nearest(robot, name, obstacle):
    """Return how near an object truly came to an obstacle, m."""
    model, distances = robot.arm.robot.model, []
    data, pair = mujoco.MjData(model), (model.geom(name).id, model.geom(f"armloop_{obstacle}").id)
    for pose in robot.trial.signals[name]:
        data.joint(name).qpos = pose
        mujoco.mj_kinematics(model, data)
        distances.append(mujoco.mj_geomDistance(model, data, *pair, 0.1, None))
    return min(distances)


def test_the_fingers_close_across_a_bar_and_straight_down():
    arm, visit = first_grasp("so101", {"objects": {"bar": CUBE | {"size": [0.1, 0.02, 0.03]}}})
    rotation, fingers = arm.tool_rotation(visit.approach[-1]), arm.robot.fingers
    assert abs(rotation @ fingers.axis @ [-np.sin(0.3), np.cos(0.3), 0]) > 0.999
    assert (rotation @ fingers.approach)[2] < -0.999


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": [0.08, 0.08, 0.03]}, "is 80 mm wide"),
        ({"center": [0.7, 0, 0.015]}, "out of the arm's reach"),
        ({"mass": 3}, "weighs 3 kg"),
        ({"mass": 0.3, "friction": 0.05}, "the fingers hold"),
    ],
)
def test_what_cannot_be_picked_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        first_grasp("so101", {"objects": {"cube": CUBE | change}})


@pytest.mark.slow
def test_an_emulated_arm_does_not_start_inside_the_cube():
    cube = {"center": [0.184, 0.004, 0.015], "size": [0.03] * 3, "mass": 0.02}  # where the folded hand would lie
    with armloop.connect("so101", emulate=True, set={"scene.objects.cube": cube, "emulator.clock": "stepped"}) as robot:
        robot.pick("cube")
        robot.place(TO)
    assert not robot.trial.signals["contact_force"].any()
    assert robot.trial.signals["cube"][-1, :2] == pytest.approx(TO, abs=0.01)


@pytest.mark.parametrize("emulate", [False, True])
def test_the_task_puts_a_cube_in_place(emulate):
    trial = armloop.run("pick", arm="so101", emulate=emulate, set=ON_FLOOR | OFF | {"task.to": TO})
    assert trial.metrics["reached"] and trial.metrics["collisions"] == 0
    assert trial.signals["cube"][-1, :3] == pytest.approx([*TO, 0.015], abs=0.006)
    assert trial.signals["cube"][:, 2].max() > 0.04 and trial.signals["payload"].max() >= 0.02
    assert armloop.replay(trial.path).identical


@pytest.mark.slow
@pytest.mark.parametrize(
    ("true", "grasped"), [({"offset": [0, 0.15, 0]}, False), ({"friction_scale": 0.05, "mass_scale": 25}, True)]
)
def test_a_grasp_that_fails_is_not_reached(true, grasped):
    scene = {"obstacles": [TABLE], "objects": {"cube": CUBE | {"center": [0.3, 0.05, 0.315]}}}
    metrics = armloop.run("pick", set={"scene": scene, "world.objects.cube": true, "task.to": [0.3, -0.1]}).metrics
    assert metrics["reached"] is False
    assert metrics["grasped"] is grasped and (metrics["lost_s"] is not None) is grasped


@pytest.mark.slow
def test_a_script_notices_an_empty_hand_and_tries_again():
    with armloop.connect("so101", set=ON_FLOOR | {"world.objects.cube": {"offset": [-0.03, 0.08, 0]}}) as robot:
        with pytest.raises(GraspFailed, match="closed on nothing"):
            robot.pick("cube")
        with pytest.raises(InputError, match="holds nothing"):
            robot.place(TO)
        robot.observe_objects({"cube": [0.222, 0.13, 0.018, 0, 0, 0.35]})
        assert robot.pick("cube") == pytest.approx(0.03, abs=0.006)
        assert robot.state.held == "cube"
        robot.move_to([0.2, 0, 0.15])
        assert robot.run("reach", controller="lqr", set={"task.target": [0.25, 0.0, 0.12]})["reached"]
        robot.place(TO, orientation=[0, 0, 0.5])
        assert robot.state.held is None
        believed = robot.state.objects["cube"]
    true = robot.trial.signals["cube"][-1]
    assert true[:3] == pytest.approx([*TO, 0.015], abs=0.006) and believed[:3] == pytest.approx(true[:3], abs=0.008)
    assert axes_of(true)[:2, 0] == pytest.approx([np.cos(0.5), np.sin(0.5)], abs=0.1)
    assert not robot.trial.signals["contact_force"].any()
    assert armloop.replay(robot.trial.path).identical


@pytest.mark.slow
def test_on_a_real_arm_the_camera_tells_and_only_the_grasp_is_measured():
    rig = Stepped(load_wired(arm_spec("so101"), SceneSpec(objects={"cube": CUBE})))
    elsewhere = {"scene.objects.cube": CUBE | {"center": [0.2, 0.2, 0.015]}}
    with armloop.connect("so101", rig.link, calibration=rig.calibration, set=elsewhere) as robot:
        robot.observe_objects({"cube": [0.252, 0.048, 0.015, 0, 0, 0.35]})
        metrics = robot.run("pick", set={"task.to": TO})
    assert (metrics["grasped"], metrics["reached"], metrics["error_m"]) == (True, None, None)
    true = rig.bench.physics.data.joint("cube").qpos[:3]
    assert true == pytest.approx([*TO, 0.015], abs=0.008)
    assert robot.trial.signals["cube"][-1, :3] == pytest.approx(true, abs=0.008)
    assert armloop.replay(robot.trial.path).identical


@pytest.mark.slow
def test_the_guard_keeps_a_held_object_from_a_wall():
    wall = {"center": [0.2, 0.21, 0.1], "size": [0.4, 0.02, 0.2]}
    bar = {"center": [0.22, 0, 0.015], "size": [0.03, 0.2, 0.03], "mass": 0.03}
    with armloop.connect("so101", set={"scene": {"obstacles": [wall], "objects": {"bar": bar}}}) as robot:
        robot.pick("bar")
        q, turn = robot.state.q, np.array([-0.7, 0, 0, 0, 0])  # which leaves the arm itself clear
        with pytest.raises(InputError, match="'bar' touches 'obstacle 1'"):
            robot.move_joints(q + turn)

        class Rams:
            def __init__(self, arm, task, dt): ...
            def reset(self, state): ...
            def act(self, state):
                return Command(q + min(state.time, 1) * turn)

        robot.run("reach", controller=Rams, set={"task.duration": 1.5, "task.goal": q.tolist()})
    assert 0.002 < nearest(robot, "bar", "obstacle 1") < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_other_shapes_are_carried_over_a_wall(name):
    wall = {"center": [0.32, 0, 0.33], "size": [0.2, 0.01, 0.06]}
    scene = {"obstacles": [TABLE, wall], "objects": {name: SHAPES[name]}}
    world = {"objects": {name: {"offset": [0.002, 0.002, 0], "turn": -0.08}}}
    with armloop.connect("openarm", set={"scene": scene, "world": world}) as robot:
        robot.pick(name)
        robot.place([0.3, -0.12])
    assert robot.trial.signals[name][-1, :3] == pytest.approx([0.3, -0.12, SHAPES[name]["center"][2]], abs=0.008)
    assert not robot.trial.signals["contact_force"].any()
    assert nearest(robot, name, "obstacle 2") > 0


@pytest.mark.slow
@pytest.mark.parametrize(("file", "x"), [("so101/so101_new_calib.xml", 0.25), ("panda/panda.yaml", 0.5)])
def test_makers_grippers(shared, file, x):
    settings = OFF | {"scene.objects.cube": CUBE | {"center": [x, 0.05, 0.015]}, "task.to": [x, -0.1]}
    assert armloop.run("pick", arm=shared / "models" / file, set=settings).metrics["reached"]


@pytest.mark.slow
def test_the_example_throws_a_ball_from_the_table_into_the_bin():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "clear_table.py"))
    world = {"mass_scale": 1.1, "delay": 0.004, "objects": {"ball1": {"offset": [0.002, 0.002, 0]}}}
    with armloop.connect("openarm", set={"scene": example["scene"]([(0.3, -0.15)]), "world": world}) as robot:
        example["pick_and_throw"](robot, "ball1")
        robot.wait(0.5)
        assert robot.state.held is None and np.isnan(robot.state.objects["ball1"]).all()
    x, y, z = robot.trial.signals["ball1"][-1, :3] - example["BIN"]
    assert np.hypot(x, y) < 0.075 and z < 0
    assert armloop.replay(robot.trial.path).identical
