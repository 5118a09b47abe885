"""A script's features in combination. Each trial must replay too."""

from dataclasses import replace

import numpy as np
import pytest

import armloop

CUBE = {"scene.objects.cube": {"center": [0.25, 0.05, 0.015], "size": [0.03] * 3, "mass": 0.02}}

pytestmark = pytest.mark.slow


def tool(robot):
    return robot.arm.tool_position(robot.state.q)


def test_after_a_stop_a_force_takes_the_tool_no_further():
    with armloop.connect("openarm") as robot:
        robot.comply([500, 500, 0, 30, 30, 30], force=[0, 0, -5])
        robot.move_line(tool(robot) + np.array([0, 0.05, 0]), wait=False)
        robot.wait(0.4)
        robot.stop()
        stopped = tool(robot)
        robot.wait(1.0)
        assert tool(robot) == pytest.approx(stopped, abs=0.003)
    assert armloop.replay(robot.trial).identical


def test_goals_do_not_pull_an_arm_that_a_hand_guides():
    with armloop.connect("so101") as robot:
        robot.comply(0)
        with pytest.raises(armloop.InputError, match="only a hand"):
            robot.follow(robot.arm.home + 0.2)


def test_goals_are_judged_with_what_the_hand_holds_now():
    with armloop.connect("so101", set=CUBE) as robot:
        robot.pick("cube")
        lower = tool(robot) - [0, 0, robot.state.objects["cube"][2] - 0.012]
        assert "'cube' touches 'floor'" in robot.follow(position=lower)
        robot.stop()
        robot.grip(0.0)
        robot.observe_objects({"cube": None})
        assert "cube" not in (robot.follow(position=lower) or "")
    assert armloop.replay(robot.trial).identical


def test_a_pick_that_an_obstacle_holds_back_keeps_its_object():
    with armloop.connect("so101", set=CUBE) as robot:
        robot.run("pick", set={"task.to": [0.2, -0.1]}, wait=False)
        while not robot.state.held:
            robot.wait(0.1)
        robot.set_obstacles([{"center": [0.2, -0.1, 0.02], "size": [0.05, 0.05, 0.04]}])
        with pytest.raises(armloop.Fault, match="keeps hold"):
            robot.finish()
        robot.recover()
        robot.place([0.25, 0.05])
        assert robot.state.objects["cube"][:3] == pytest.approx([0.25, 0.05, 0.015], abs=0.005)
    assert armloop.replay(robot.trial).identical


def test_a_task_needs_the_hand_to_hold_what_it_expects():
    with armloop.connect("so101", set=CUBE) as robot:
        with pytest.raises(armloop.InputError, match="does not hold 'cube'"):
            robot.run("throw", set={"task.object": "cube"})
        robot.pick("cube")
        for task in ("throw", "catch", "pick"):
            with pytest.raises(armloop.InputError, match="holds 'cube'"):
                robot.run(task)


@pytest.mark.parametrize("emulate", [False, True])
def test_an_object_may_be_called_ball(emulate):
    ball = {"scene.objects.ball": {"center": [0.2, 0.15, 0.015], "radius": 0.015}, "emulator.clock": "stepped"}
    trial = armloop.run("throw", arm="so101", emulate=emulate, set=ball)
    assert trial.metrics["reached"] and trial.signals["ball"][-1, :3] == pytest.approx([0.2, 0.15, 0.015], abs=0.001)


def test_a_force_does_not_press_the_fingers_into_the_floor_in_a_pick():
    with armloop.connect("so101", set=CUBE) as robot:
        robot.comply([100, 100, 0, 0, 0, 0], force=[0, 0, -3])
        robot.pick("cube")
    assert not [event for event in robot.trial.events if event.kind == "collision"]


def test_a_jammed_gripper_neither_picks_nor_places(monkeypatch):
    with armloop.connect("so101", set=CUBE) as robot:
        plant = robot._connection.plant
        write = plant.write
        monkeypatch.setattr(plant, "write", lambda command: write(replace(command, grip=0.0)))
        with pytest.raises(armloop.Fault, match="did not close"):
            robot.pick("cube")
        monkeypatch.setattr(plant, "write", write)
        robot.pick("cube")
        monkeypatch.setattr(plant, "write", lambda command: write(replace(command, grip=1.0)))
        with pytest.raises(armloop.Fault, match="did not open"):
            robot.place([0.2, -0.1])


def test_under_mpc_goals_move_the_gripper_and_a_stream_that_ends_stops_the_arm():
    with armloop.connect("so101") as robot:
        robot.run("reach", controller="mpc", set={"task.goal": robot.arm.home, "task.duration": 3}, wait=False)
        for _ in range(3):
            robot.follow({"shoulder_pan": 1.5}, grip=0.6)
            robot.wait(0.04)
        robot.finish()
        assert robot.state.grip == pytest.approx(0.6, abs=0.02) and 0.2 < robot.state.q[0] < 0.9
    assert armloop.replay(robot.trial).identical
