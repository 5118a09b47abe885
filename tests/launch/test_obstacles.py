"""A script that changes the obstacles."""

import numpy as np
import pytest

import armloop
from armloop.dynamics.poses import PoseSampler

POST = {"center": [0.27, 0.11, 0.1], "size": [0.12, 0.02, 0.2]}
FAR = {"center": [-0.5, 0, 0.1], "radius": 0.05}
BEYOND = {"shoulder_pan": -0.9}


@pytest.mark.parametrize(
    "how",
    [
        {},
        pytest.param({"emulate": True, "set": {"emulator.clock": "stepped"}}, marks=pytest.mark.slow),
        pytest.param({"realtime": True}, marks=pytest.mark.slow),
    ],
)
def test_moves_and_tasks_go_round_what_is_there_now_and_replay(how):
    sampler, marks = PoseSampler(armloop.load_arm("so101", {"obstacles": [POST]}).robot), []
    with armloop.connect("so101", **how) as robot:
        home = robot.arm.home
        robot.move_joints(home, wait=False)
        robot.set_obstacles([FAR, POST])
        marks.append(robot.state.time)
        robot.move_joints(BEYOND)
        assert robot.run("reach", controller="lqr", set={"task.goal": home})["reached"]
        robot.may_touch("obstacle 2", "floor")
        robot.set_obstacles([POST, POST])  # which ends that permission
        robot.move_joints(BEYOND)
        robot.set_obstacles([])
        marks.append(robot.state.time)
        robot.move_joints(home)
    trial = robot.trial
    in_post = trial.time[[bool(sampler.collision(q)) for q in trial.q]]
    assert (in_post > marks[1]).any() and not ((in_post > marks[0]) & (in_post < marks[1])).any()
    assert not trial.signals["contact_force"][trial.time > marks[0]].any()
    assert armloop.replay(trial).identical


def test_a_new_obstacle_is_solid_and_bad_ones_change_nothing():
    with armloop.connect("so101") as robot:
        here = robot.arm.tool_position(robot.state.q).tolist()
        for given, cause in (
            ([{"center": here, "radius": 0.03}], "Where the arm is now, .*'obstacle 1'"),
            ([{"center": [270, 110, 100], "radius": 20}], "millimetres"),
            ([{"center": [0.3, 0.2, 0.1]}], "needs one shape"),
            (POST, "obstacles"),
        ):
            with pytest.raises(armloop.InputError, match=cause):
                robot.set_obstacles(given)
        assert not robot.arm.robot.scene.obstacles
        robot.set_obstacles([POST])
        robot.may_touch("obstacle 1")
        robot.move_joints(BEYOND, wait=False)
        robot.wait(1.2)
        assert robot.state.q[0] > -0.5 and np.abs(robot.state.external_torque).max() > 0.1
