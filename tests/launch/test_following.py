"""A script that streams goals."""

import runpy
import time
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import armloop
from armloop.dynamics.poses import PoseSampler
from armloop.planning.pacing import GENTLE_SPEED

HEAVIER = {"world.mass_scale": 1.15}
STEPPED = {"emulate": True, "set": {"emulator.clock": "stepped"}}
SWING = np.array([0.4, -0.3, 0.3, -0.3, 0.3, -0.3, 0.3])


def stream(robot, goal, seconds, rate=30, jitter=0.0):
    """Follow `goal(time)`, as sampled evenly and delivered late. Return the time at which that began."""
    began, random = robot.state.time, np.random.default_rng(3)
    for count in range(round(seconds * rate)):
        robot.follow(**goal(count / rate))
        robot.wait(max(began + (count + 1) / rate + random.uniform(0, jitter) - robot.state.time, 0))
    return began


def sine(arm, times):
    return arm.home + (1 - np.cos(2 * np.asarray(times)))[..., None] / 2 * SWING[: arm.n]


def speeds(trial):
    return np.abs(trial.q[5:] - trial.q[:-5]) / (trial.time[5:] - trial.time[:-5])[:, None]


@pytest.mark.parametrize(
    ("name", "rate", "jitter"),
    [
        ("so101", 30, 0.01),
        pytest.param("openarm", 500, 0.0, marks=pytest.mark.slow),
        pytest.param("iiwa14", 15, 0.0, marks=pytest.mark.slow),
    ],
)
def test_the_arm_keeps_up_with_a_stream_settles_on_its_last_goal_and_replays(name, rate, jitter):
    with armloop.connect(name, set=HEAVIER) as robot:
        arm = robot.arm
        robot.wait(0.5)
        began = stream(robot, lambda t: {"q": sine(arm, t), "grip": t / 4 if arm.gripper else None}, 2, rate, jitter)
        robot.wait(1.5)
        assert robot.state.q == pytest.approx(sine(arm, 2 - 1 / rate), abs=0.004)
        assert not arm.gripper or robot.state.grip == pytest.approx(0.5, abs=0.03)
    trial = robot.trial
    during = (trial.time > began) & (trial.time < began + 2)
    errors = trial.q[during] - sine(arm, trial.time[during] - began)
    assert np.sqrt(np.mean(errors**2)) < 0.008  # as for a lag of 30 ms
    assert not trial.summary["interventions"] and armloop.replay(trial).identical


def test_a_far_goal_is_approached_gently_and_only_while_its_stream_lasts():
    with armloop.connect("so101") as robot:
        stream(robot, lambda t: {"q": {"shoulder_pan": 1.8}}, 0.2)
        robot.wait()
        assert 0.5 < (stopped := robot.state.q[0]) < 1.1
        robot.wait(0.5)
        assert robot.state.q[0] == pytest.approx(stopped, abs=0.005)
        robot.follow({"shoulder_pan": -0.4})  # a single goal is somewhere to go
        robot.wait()
        assert robot.state.q[0] == pytest.approx(-0.4, abs=0.005)
    assert 0.9 * GENTLE_SPEED < speeds(robot.trial).max() < 1.1 * GENTLE_SPEED


def test_bad_goals_are_named_and_change_nothing():
    with armloop.connect("so101") as robot:
        home, tool = robot.arm.home, robot.arm.tool_position(robot.arm.home)
        for goal, cause in [
            ({"q": home * np.nan}, "NaN"),
            ({"q": np.degrees(home)}, "radians, not degrees"),
            ({"q": home[:3]}, "5 numbers"),
            ({"q": {"elbow": 0.1}}, "elbow_flex"),
            ({"q": [home, home]}, "dt"),
            ({"q": [home, home], "dt": 0.1, "grip": [0, 0, 0]}, "3 grips for 2"),
            ({"q": home, "grip": 40}, "from 0"),
            ({"q": home, "start": time.time()}, "state.time"),
            ({"q": home, "position": tool}, "`q`, or"),
            ({"orientation": [0, 0, 0]}, "`q`, or"),
            ({"position": 1000 * tool}, "metres"),
            ({"position": [0.7, 0, 0.2]}, "out of reach"),
            ({"position": [0.25, 0, -0.08]}, "touches 'floor'"),
            ({"position": tool, "orientation": [0, 90, 0]}, "degrees"),
        ]:
            with pytest.raises(armloop.InputError, match=cause):
                robot.follow(**goal)
        robot.wait(0.05)
        assert [each.details["call"] for each in robot.trial.inputs if each.details["call"] != "hold"] == []
        assert robot.follow(home, grip=-0.02) is None
        assert "'wrist_roll' at 2.9" in robot.follow({"wrist_roll": 2.9})
        assert "after its end" in robot.follow([home, home], dt=0.1, start=robot.state.time - 1)
        assert "orientation" in robot.follow(position=tool, orientation=[0, 0, 1.5])


@pytest.mark.slow
@pytest.mark.parametrize("how", [{}, STEPPED])
def test_the_tool_slides_along_the_table_and_a_post_without_touching(how, caplog):
    post = {"center": [0.3, 0.12, 0.1], "size": [0.3, 0.02, 0.2]}
    with armloop.connect("so101", **how) as robot:
        robot.move_joints(robot.arm.home)
        robot.set_obstacles([post])
        began = stream(robot, lambda t: {"position": [0.28, -0.05 * t, max(0.15 - 0.2 * t, -0.005)]}, 2)
        tool = robot.arm.tool_position(robot.state.q)
        assert tool[1] == pytest.approx(-0.1, abs=0.02) and 0 < tool[2] < 0.03
        stream(robot, lambda t: {"position": [0.28, min(0.3 * t - 0.1, 0.2), 0.1]}, 2)
        robot.wait(1)
        blocked = robot.state.q
        assert 0.04 < robot.arm.tool_position(blocked)[1] < 0.11
        robot.set_obstacles([])
        robot.wait(0.5)
        assert robot.state.q == pytest.approx(blocked, abs=0.01)
    trial, sampler = robot.trial, PoseSampler(armloop.load_arm("so101", {"obstacles": [post]}).robot)
    assert not any(map(sampler.collision, trial.q[trial.time > began][::3]))
    assert not trial.signals["contact_force"][trial.time > began].any() and armloop.replay(trial).identical
    assert sum("touches" in each.message for each in caplog.records) == 1


@pytest.mark.slow
def test_a_goal_deep_in_what_may_be_touched_presses_only_lightly():
    with armloop.connect("openarm", set={"scene.floor": 0.33}) as robot:
        robot.may_touch("floor")
        stream(robot, lambda t: {"position": [0.35, 0.0, max(0.46 - 0.25 * t, 0.27)]}, 2)
        assert robot.state.in_contact and 3 < robot.state.external_force[2] < 20  # the springs alone would give 50 N
        stream(robot, lambda t: {"position": [0.35, 0.0, 0.42]}, 1.5)
        assert robot.arm.tool_position(robot.state.q) == pytest.approx([0.35, 0.0, 0.42], abs=0.003)


def test_spare_joints_do_not_drift_while_the_tool_goes_round():
    with armloop.connect("so101") as robot:
        angles, start = np.linspace(0, 40 * np.pi, 400), robot.arm.tool_position(robot.state.q)
        circles = start + 0.05 * np.column_stack([np.cos(angles) - 1, np.sin(angles), np.sin(angles)])
        assert robot.follow(position=circles, dt=0.1) is None
        robot.wait(robot.dt)
    (sent,) = (each.details["arguments"] for each in robot.trial.inputs if each.details["call"] == "send")
    assert sent["values"]["q"][-1] == pytest.approx(robot.arm.home, abs=0.01)


@pytest.mark.slow
def test_late_chunks_that_overlap_and_disagree_leave_no_seam():
    with armloop.connect("openarm", set=HEAVIER) as robot:
        random, home, began = np.random.default_rng(5), robot.arm.home, robot.state.time
        while (seen := robot.state.time) < began + 3:
            chunk = np.tile(home, (15, 1))
            chunk[:, 0] += 0.4 * (seen - began + np.arange(15) / 30) + random.uniform(-0.02, 0.02)
            robot.wait(random.uniform(0.05, 0.2))
            robot.follow(chunk, dt=1 / 30, start=seen)
        robot.wait()
        assert robot.state.q == pytest.approx(chunk[-1], abs=0.003)
    trial = robot.trial
    v = trial.v[(trial.time > began + 1) & (trial.time < began + 3), 0]
    assert np.abs(v - 0.4).max() < 0.12 and np.abs(v[12:] - v[:-12]).max() < 0.08
    assert armloop.replay(trial).identical


@pytest.mark.slow
def test_following_takes_turns_with_moves_stops_and_tasks():
    with armloop.connect("openarm") as robot:
        arm = robot.arm
        tool, upright = arm.tool_position(arm.home), arm.tool_rotation(arm.home)
        robot.move_joints({"joint1": 0.9}, wait=False)
        robot.wait(0.5)
        robot.follow({"joint1": -0.5})
        robot.wait(0.7)
        robot.stop()
        assert robot.state.q[0] > -0.3
        robot.follow({"joint1": 0.9})
        robot.wait(0.3)
        robot.move_joints(arm.home)
        joined = robot.state.time
        assert robot.run("reach", controller="lqr", set={"task.goal": arm.home + 0.1})["reached"]
        turned = Rotation.from_matrix(upright) * Rotation.from_rotvec([0.1, 0.2, 0.1])
        assert robot.follow(position=tool - 0.02, orientation=turned.as_quat(scalar_first=True)) is None
        robot.wait()
        assert arm.tool_position(robot.state.q) == pytest.approx(tool - 0.02, abs=0.001)
        assert arm.tool_rotation(robot.state.q) == pytest.approx(turned.as_matrix(), abs=0.01)
    trial = robot.trial
    assert np.abs(np.diff(trial.v[trial.time < joined, 0])).max() < 40 * robot.dt
    assert armloop.replay(trial).identical


@pytest.mark.slow
def test_a_folded_arm_follows_out_of_its_rest_pose_slowly_at_first_and_back():
    folded = dict(zip(armloop.load_arm("so101").joints, np.radians([-0.7, -104.2, 96.5, 71.9, -89.5]), strict=True))
    with armloop.connect("so101", emulate=True, set={"emulator.clock": "stepped", "emulator.start": folded}) as robot:
        rest, home = robot.state.q, robot.arm.home
        began = stream(robot, lambda t: {"q": home}, 2.9)
        assert robot.state.q == pytest.approx(home, abs=0.01)
        stream(robot, lambda t: {"q": rest}, 3)
        assert robot.state.q == pytest.approx(rest, abs=0.25)
    trial = robot.trial
    assert speeds(trial)[trial.time[5:] < began + 0.7].max() < 0.75 < speeds(trial).max()
    assert trial.outcome == "completed" and armloop.replay(trial).identical


@pytest.mark.slow
def test_on_the_wall_clock_goals_are_followed_until_the_script_falls_silent_and_replay():
    with armloop.connect("so101", realtime=True) as robot:
        began = robot.state.time
        while (spent := robot.state.time - began) < 1:
            robot.follow(goal := sine(robot.arm, spent))
            time.sleep(0.002)
        robot.wait(2)
        assert robot.state.q == pytest.approx(goal, abs=0.01)
        robot.follow(robot.arm.home)
        robot.wait()
        assert robot.state.q == pytest.approx(robot.arm.home, abs=0.01)
    assert armloop.replay(robot.trial).identical


@pytest.mark.slow
def test_a_random_stream_with_bad_goals_does_no_harm(benchmark_module, tmp_path, caplog):
    caplog.set_level("WARNING", "armloop")  # which restores the level that the campaign sets
    contacts, limits, stops, replays, _, unnamed = benchmark_module("following").random_streams(tmp_path, 1, 1004)
    assert {row.ours for row in (contacts, limits, stops, replays, unnamed)} == {"0"}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "says"), [("chunked_policy", "bit for bit: True"), ("leader_follower", "mm from")])
def test_the_examples_run(name, says, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    assert says in capsys.readouterr().out
