"""`robot.comply` and the `impedance` controller, judged by the plant's own forces and closed forms."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import armloop
from armloop.dynamics.robot import TOOL_SITE
from armloop.launch.training import train

PRESS = {"stiffness": [500, 500, 0, 30, 30, 30], "force": [0, 0, -5]}
OTHER = {"world.mass_scale": 1.1, "world.delay": 0.004}


def tool(robot):
    return robot.arm.tool_position(robot.state.q)


def push(robot, force, seconds):
    """Have a hand push the simulated tool with `force()`, N."""
    physics = robot._connection.plant.physics
    for _ in range(round(seconds / 0.02)):
        site = physics.data.site(TOOL_SITE)
        body, pushing = physics.model.site(TOOL_SITE).bodyid[0], np.array(force(), float)
        physics.data.xfrc_applied[body] = np.r_[pushing, np.cross(site.xpos - physics.data.xipos[body], pushing)]
        robot.wait(0.02)
    physics.data.xfrc_applied[:] = 0


@pytest.mark.parametrize(
    ("arm", "stiffness", "force"),
    [
        ("openarm", [400, 200, 300, 20, 20, 20], 8.0),
        pytest.param("iiwa14", [2000, 1000, 1500, 20, 20, 20], 40.0, marks=pytest.mark.slow),
        pytest.param("so101", [100, 60, 70, 0, 0, 0], 4.0, marks=pytest.mark.slow),
    ],
)
def test_a_push_deflects_the_tool_by_hookes_law_and_is_no_collision(arm, stiffness, force):
    pushing = force * np.array([-0.6, 0.6, 0.5])
    with armloop.connect(arm) as robot:
        robot.comply(stiffness)
        robot.wait(0.2)
        before = tool(robot)
        push(robot, lambda: pushing, 3.0)
        wanted = pushing / stiffness[:3]
        assert tool(robot) - before == pytest.approx(wanted, rel=0.3 if arm == "so101" else 0.1)  # its gears stick
        robot.wait(1.0)
        robot.comply(None)
    assert armloop.replay(robot.trial).identical


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "force"), [("openarm", 5), ("openarm", 25), ("iiwa14", 30), ("so101", 3)])
def test_without_a_surface_the_force_takes_the_tool_only_so_far(arm, force):
    with armloop.connect(arm, set=OTHER) as robot:
        robot.wait(0.5)
        start = tool(robot)
        robot.comply(PRESS["stiffness"], [0, 0, -force])
        robot.wait(1.5)
        assert start[2] - tool(robot)[2] == pytest.approx(0.03, abs=0.005)
    trial = robot.trial
    assert start[2] - robot.arm.tool_position(trial.q)[:, 2].min() < 0.04
    assert np.abs(robot.arm.tool_velocity(trial.q, trial.v)[trial.time > 0.5, 2]).max() < 0.1


@pytest.mark.slow
def test_a_compliant_move_into_something_undeclared_stops_and_the_arm_is_stiff_after():
    wall = {"center": [0.4, 0.06, 0.46], "size": [0.2, 0.02, 0.2]}
    with armloop.connect("openarm", set={"world.obstacles": [wall]}) as robot:
        robot.comply(500)
        with pytest.raises(armloop.Fault, match="hit something"):
            robot.move_line([0.4, 0.1, 0.46])
        robot.recover()
        robot.move_joints(robot.arm.home)
        before = tool(robot)
        push(robot, lambda: [0, 0, -2], 1.0)
        assert np.linalg.norm(tool(robot) - before) < 0.001
    mean = np.convolve(robot.trial.signals["contact_force"][:, 0], np.full(12, 1 / 12))  # over 50 ms
    assert mean.max() < 35  # the impact; at the line's end, the spring would press with over 50 N


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "grasp"), [("openarm", 300), ("so101", 100)])
def test_a_hand_guides_the_arm_and_the_trial_is_a_demonstration(arm, grasp, tmp_path):
    with armloop.connect(arm, set=OTHER) as robot:
        robot.move_to(np.add(tool(robot), [-0.04, 0, 0.03]))  # no part of the demonstration
        robot.comply(0)
        start, first = tool(robot), robot.state.q
        robot.wait(1.0)
        assert np.linalg.norm(tool(robot) - start) < 0.01, "it drifts"
        with pytest.raises(armloop.InputError, match="only a hand"):
            robot.move_to(start)
        began, way = robot.state.time, np.array([-0.02, -0.12, -0.05])
        push(robot, lambda: grasp * (start + way * min((robot.state.time - began) / 1.5, 1) - tool(robot)), 2.5)
        robot.wait(1.0)
        end, last = tool(robot), robot.state.q
        assert np.linalg.norm(end - start - way) < 0.03
        robot.comply(None)
        robot.wait(0.3)
        assert np.linalg.norm(tool(robot) - end) < 0.005, "it snaps back"
        robot.move_joints(robot.arm.home)
    assert armloop.replay(robot.trial).identical
    shown = {"controller.demonstration": str(robot.trial.path)}
    policy = train("reach", arm=arm, controller="pi2", set=shown, out=tmp_path / "shown.npz").policy
    assert np.load(policy)["ends"] == pytest.approx(np.array([first, last]), abs=0.05)


@pytest.mark.slow
def test_the_guard_keeps_a_hand_from_pressing_the_arm_into_the_scene():
    table = {"center": [0.4, -0.1, 0.33], "size": [0.2, 0.3, 0.02]}
    with armloop.connect("openarm", set={"scene.obstacles": [table]}) as robot:
        robot.comply(0)
        start = tool(robot)
        push(robot, lambda: [0, 0, -5], 2.5)
        low = tool(robot)
        push(robot, lambda: [0, 0, 5], 1.0)
        assert low[2] < start[2] - 0.03
        assert tool(robot)[2] > low[2] + 0.02
    assert not robot.trial.signals["contact_force"].any()


@pytest.mark.slow
def test_the_example_wipes_within_a_newton(capsys):
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "wipe.py"), run_name="__main__")
    assert np.sqrt(np.mean((names["force"] - 5) ** 2)) < 1
    assert "N off" in capsys.readouterr().out


@pytest.mark.slow
def test_the_controller_presses_through_a_task():
    slab = {"center": [0.43, -0.06, 0.41], "size": [0.1, 0.3, 0.02]}
    settings = {f"controller.{key}": value for key, value in PRESS.items()}
    settings |= {"world.obstacles": [slab], "task.target": [0.4, -0.09, 0.46], "task.duration": 3.0}
    trial = armloop.run("reach", controller="impedance", set=settings)
    assert trial.signals["contact_force"][-100:].mean() == pytest.approx(5, abs=0.5)
    assert trial.summary["outcome"] == "completed"
    assert armloop.replay(trial).identical


def test_bad_settings_are_refused_before_anything_changes():
    with armloop.connect("openarm") as robot:
        for settings, words in [
            ({"stiffness": [500, 500, 0]}, "one number or six"),
            ({"stiffness": -1}, "one number or six"),
            ({"stiffness": float("nan")}, "NaN"),
            ({"force": [0, 0, -5]}, "needs a stiffness"),
            ({"stiffness": 500, "force": [0, -5]}, "force"),
            ({"stiffness": 500, "force": [0, 0, -5000]}, "beyond the motors"),
        ]:
            with pytest.raises(armloop.InputError, match=words):
                robot.comply(**settings)
    assert not [each for each in robot.trial.inputs if each.details["call"] == "comply"]
