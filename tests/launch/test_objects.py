"""Loose objects in a script, the planner, the guard and the trial."""

import mujoco
import numpy as np
import pytest

import armloop
from armloop.common.errors import InputError
from armloop.dynamics.loading.rearranging import with_objects_at
from armloop.dynamics.objects import composed, object_poses
from armloop.planning.collision import CollisionChecker
from armloop.planning.geometry.loose import tool_pose

CUBE = {"center": [0.25, 0.05, 0.015], "size": [0.03] * 3, "orientation": [0, 0, 0.3], "mass": 0.02}
BALL = {"center": [0.2, -0.15, 0.1], "radius": 0.02}
SCENE = {"scene.objects": {"cube": CUBE, "ball": BALL}}
CAN = {"center": [0.2, 0.2, 0.03], "radius": 0.015, "height": 0.06}


@pytest.mark.parametrize("emulate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_objects_are_in_the_state_and_the_trial(emulate, tmp_path):
    settings = SCENE | {"emulator.clock": "stepped"}
    with armloop.connect("so101", emulate=emulate, set=settings, out=tmp_path / "t.mcap") as robot:
        robot.wait(0.5)
        assert robot.state.objects["ball"][:3] == pytest.approx([0.2, -0.15, 0.02], abs=1e-3)  # it has fallen
        assert robot.state.objects["cube"][3:] == pytest.approx([np.cos(0.15), 0, 0, np.sin(0.15)], abs=1e-3)
        robot.set_obstacles([{"center": [0, 0.4, 0.1], "radius": 0.02}])  # which builds the simulation anew
        assert robot.state.objects["ball"][2] == pytest.approx(0.02, abs=1e-3)
        with pytest.raises(InputError, match="touches 'ball'"):
            robot.move_to([0.2, -0.15, 0.025])
        robot.observe_objects({"ball": [0.3, 0.2, 0.02]})
        robot.move_to([0.2, -0.15, 0.08])
        assert robot.state.objects["ball"][:3] == pytest.approx([0.3, 0.2, 0.02])
        assert robot.run("reach", controller="lqr", set={"task.target": [0.25, 0.0, 0.15]})["reached"]
    assert robot.trial.signals["ball"][-1, :3] == pytest.approx([0.2, -0.15, 0.02], abs=1e-3)
    assert armloop.replay(robot.trial.path).identical


def test_the_controller_does_not_see_a_world_s_objects(tmp_path):
    world = {"world.objects": {"cube": {"offset": [0.003, 0, 0], "turn": 0.1}}}
    with armloop.connect("so101", set=SCENE | world, out=tmp_path / "t.mcap") as robot:
        robot.wait(0.05)
        assert robot.state.objects["cube"][:3] == pytest.approx(CUBE["center"])
    true = [0.253, 0.05, 0.015, np.cos(0.2), 0, 0, np.sin(0.2)]
    assert robot.trial.signals["cube"][-1] == pytest.approx(true, abs=3e-4)


@pytest.mark.parametrize("held", ["cube", "ball", "can"])
def test_a_held_object_keeps_clear_as_mujoco_measures(held):
    arm = armloop.load_arm("so101", {"objects": SCENE["scene.objects"] | {"can": CAN}})
    grasp = np.array([0.03, 0.0, 0.01, 0.6, 0.0, 0.8, 0.0])
    checker, random, near = CollisionChecker(arm), np.random.default_rng(3), 0
    checker.set_objects(object_poses(arm.robot) | {held: grasp}, held)
    checker.allow([name for name in ("cube", "ball", "can") if name != held])
    model, data = arm.robot.model, mujoco.MjData(arm.robot.model)
    for _ in range(40):
        q = arm.ik([random.uniform(0.2, 0.3), random.uniform(-0.1, 0.1), random.uniform(0.02, 0.06)], near=arm.home)
        data.joint(held).qpos = composed(tool_pose(arm, q), grasp)
        mujoco.mj_kinematics(model, data)
        gap = mujoco.mj_geomDistance(model, data, model.geom(held).id, model.geom("armloop_floor").id, 1.0, None)
        if 0 < gap < checker.margin:
            near += 1
            assert checker.clearance(q) == pytest.approx(gap, abs=5e-4)
        assert (checker.collision(q) is not None) == (gap < 0) or abs(gap) < 5e-4
    assert near


def test_a_task_s_arm_has_the_objects_where_they_are():
    arm = armloop.load_arm({"model": "so101", "base": {"position": [0.1, 0, 0]}}, {"objects": SCENE["scene.objects"]})
    pose, grasp = np.array([0.3, 0.1, 0.2, 0.6, 0, 0, 0.8]), np.array([0, 0, 0, 1.0, 0, 0, 0])
    robot = with_objects_at(arm.robot, {"cube": pose, "ball": grasp}, held="ball")
    assert object_poses(robot).keys() == {"cube"} and object_poses(robot)["cube"] == pytest.approx(pose)
    data = mujoco.MjData(robot.model)
    robot.place(data, arm.home)
    mujoco.mj_kinematics(robot.model, data)
    assert data.body("ball").xpos == pytest.approx(arm.tool_position(arm.home))


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"cube": CUBE | {"center": [0.25, 0, 0]}}, "15 mm inside 'floor'"),
        ({"cube": CUBE, "other": CUBE}, "inside '(cube|other)'"),
        ({"cube": CUBE | {"size": [30, 30, 30]}}, "not in metres"),
        ({"torque": CUBE}, "cannot name an object"),
        ({"wrist": CUBE}, "has a part named 'wrist'"),
    ],
)
def test_mistakes_are_refused(objects, message):
    with pytest.raises(InputError, match=message):
        armloop.load_arm("so101", {"objects": objects})
