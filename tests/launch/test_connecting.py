"""Scripts on a connected arm, in lockstep. They are judged by the plant's true values, never by the arm's own word."""

import functools
import gc
import re
import tracemalloc
from pathlib import Path

import mujoco
import numpy as np
import pytest
from emulated import Stepped
from replaying import assert_replays

import armloop
from armloop import InputError
from armloop.calibration.identification.recordings import from_trial
from armloop.dynamics import LeastSquares, Problem
from armloop.dynamics.robot import TOOL_SITE
from armloop.runtime import Command, Event
from armloop.tasks import Task
from armloop.trials import rewrite_trial

README = Path(__file__).parents[2] / "README.md"
STEPPED = {"emulator.clock": "stepped"}
ROUGH = {"world.mass_scale": 1.1, "world.friction": 0.02}
slow = pytest.mark.slow


def tool_poses(arm, poses):
    """Positions and rotations by MuJoCo, which knows nothing of armloop's kinematics."""
    model, found = arm.robot.model, []
    data = mujoco.MjData(model)
    for q in np.atleast_2d(poses):
        arm.robot.place(data, q)
        mujoco.mj_kinematics(model, data)
        found.append((data.site(TOOL_SITE).xpos.copy(), data.site(TOOL_SITE).xmat.reshape(3, 3).copy()))
    return (np.array(part) for part in zip(*found, strict=True))


def true_poses(trial, start=0.0, end=np.inf):
    return trial.signals.get("true_q", trial.q)[(trial.time >= start) & (trial.time <= end)]


def readme_script(monkeypatch, model, **options):
    """Run the README's script as it stands, on another arm. Return the robot, and each move's goal and end time."""
    (script,) = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
    connect, visits, names = armloop.connect, [], {}

    def connect_elsewhere(_):
        robot = connect(model, **options)
        for name in ("move_joints", "move_to", "move_line"):
            setattr(robot, name, functools.partial(visit, robot, getattr(robot, name), name == "move_joints"))
        return robot

    def visit(robot, move, in_joints, goal):
        move(goal)
        visits.append((next(tool_poses(robot.arm, goal))[0] if in_joints else np.array(goal), robot.state.time))

    monkeypatch.setattr(armloop, "connect", connect_elsewhere)
    exec(script, names)
    return names["robot"], visits


@pytest.mark.parametrize(
    ("name", "emulate"),
    [
        ("so101", False),
        ("iiwa14", False),
        ("so101", True),
        *(pytest.param(name, False, marks=slow) for name in ("openarm", "openmanipulator", "panda")),
        *(pytest.param(name, True, marks=slow) for name in ("openarm", "openmanipulator")),
    ],
)
def test_the_readmes_script_runs_on_every_arm_and_replays(name, emulate, request, monkeypatch, capsys):
    model = request.getfixturevalue("shared") / "models/panda/panda.yaml" if name == "panda" else name
    robot, visits = readme_script(monkeypatch, model, emulate=emulate, set=ROUGH | STEPPED)
    arm, trial, servos = robot.arm, robot.trial, robot.arm.actuators.kind == "position"
    assert trial.outcome == "completed" and not [event for event in trial.events if event.kind == "stop"]
    for goal, when in visits:
        positions, _ = tool_poses(arm, true_poses(trial, when, when))
        assert np.linalg.norm(positions[0] - goal) < (0.005 if servos else 0.002)
    _, (top, began), (_, ended), _ = visits
    positions, rotations = tool_poses(arm, true_poses(trial, began, ended))
    assert np.linalg.norm((positions - top)[:, :2], axis=1).max() < (0.006 if servos else 0.002)
    assert np.arccos(((rotations * rotations[0]).sum(axis=(1, 2)).min() - 1) / 2) < 0.02
    calls = [event.details["call"] for event in trial.inputs]
    assert [call for call in calls if call != "grip"] == ["hold", "move_joints", "move_to", "move_line", "move_joints"]
    assert capsys.readouterr().out.endswith("True\n")  # its replay
    assert trial.signals.get("gripper", trial.applied_grip)[-1] > 0.9 or not arm.gripper
    assert emulate or armloop.replay(trial, simulate=True).identical


def test_a_pendulum_goes_where_its_one_joint_can_take_it():
    with armloop.connect("pendulum", set=ROUGH) as robot:
        tool = robot.arm.tool_position
        for move, goal, angle in [
            (robot.move_joints, [0.3], 0.3),
            (robot.move_to, tool([-0.2]), -0.2),
            (robot.move_line, tool([-0.14]), -0.14),
        ]:
            move(goal)
            assert robot.state.q[0] == pytest.approx(angle, abs=0.004)  # 2 mm
        with pytest.raises(InputError, match="cannot go straight"):
            robot.move_line(tool([0.3]))


def test_time_passes_only_in_calls_that_wait_and_the_bits_repeat():
    trials = []
    for _ in range(2):
        with armloop.connect("so101", set={"world.position_noise": 1e-4}) as robot:
            before = robot.state.time
            robot.move_joints({"shoulder_pan": -0.5}, wait=False)
            robot.move_joints({"shoulder_pan": 0.5}, wait=False)
            assert robot.state.time == before
            robot.wait(0.25)
            assert robot.state.time == pytest.approx(before + 0.25) and 0.01 < robot.state.q[0] < 0.4
            robot.state.q[:] = 9  # a copy
            robot.wait()
            assert robot.state.q[0] == pytest.approx(0.5, abs=0.005)
        trials.append(robot.trial)
    assert (trials[0].q == trials[1].q).all() and (trials[0].applied == trials[1].applied).all()


@pytest.mark.parametrize("name", ["so101", pytest.param("iiwa14", marks=slow), pytest.param("openarm", marks=slow)])
def test_a_new_move_takes_over_smoothly(name):
    with armloop.connect(name, set=ROUGH) as robot:
        joint, home = robot.arm.joints[0], robot.arm.home[0]
        robot.move_joints({joint: home + 0.8}, wait=False)
        robot.wait(0.6)
        turning = robot.state
        robot.move_joints({joint: home - 0.3})
        assert robot.state.q[0] == pytest.approx(home - 0.3, abs=0.005)
    trial = robot.trial
    assert turning.v[0] > 0.5 and trial.q[:, 0].max() < home + 0.75
    assert np.abs(np.diff(trial.v[:, 0]) / robot.dt).max() < 12 and not trial.interventions[2:].any()
    assert_replays(trial)


def test_a_refused_move_leaves_the_one_under_way_going():
    with armloop.connect("so101") as robot:
        robot.move_joints({"shoulder_pan": 0.5}, wait=False)
        robot.wait(0.2)
        for call, arguments, cause in [
            (robot.move_to, ([3, 0, 0],), "reach"),
            (robot.move_to, ([0.2, 0, np.nan],), "position"),
            (robot.move_joints, ([90, 0, 0, 0, 0],), "radians"),
            (robot.move_joints, (robot.arm.home, 2), "speed"),
            (robot.move_line, ([0.2, 0, -0.05],), "cannot go straight"),
            (robot.grip, (2,), "0 .open. to 1"),
            (robot.wait, (-1,), "negative"),
            (robot.wait, ("soon",), "time to wait"),
        ]:
            with pytest.raises(InputError, match=cause):
                call(*arguments)
        robot.wait()
        assert robot.state.q[0] == pytest.approx(0.5, abs=0.005)
    with pytest.raises(InputError, match="closed"):
        robot.move_joints(robot.arm.home)


def test_grip_moves_only_the_gripper_and_tells_whether_it_holds_something():
    rig = Stepped("so101")
    with armloop.connect("so101", rig.link, calibration=rig.calibration) as robot:
        robot.move_joints({"shoulder_pan": 0.4})
        there = rig.q
        assert robot.grip(1.0) is False and rig.bench.positions["gripper"] > 0.75
        assert robot.grip(0.0) is False and rig.bench.positions["gripper"] < 0.05
        robot.grip(0.5)
        rig.bench.move_by_hand({"gripper": rig.bench.positions["gripper"]})
        assert robot.grip(1.0) is True
        assert rig.q == pytest.approx(there, abs=0.005)
    with armloop.connect("iiwa14") as robot, pytest.raises(InputError, match="needs a gripper"):
        robot.grip(1.0)


@pytest.mark.parametrize(
    "name", ["so101", pytest.param("openarm", marks=slow), pytest.param("openmanipulator", marks=slow)]
)
def test_release_lowers_the_arm_and_recover_takes_hold_again(name):
    rig = Stepped(name)
    with armloop.connect(name, rig.link, calibration=rig.calibration, prompt=pytest.fail) as robot:
        robot.release()
        assert not any(mount.actuator.enabled for mount in rig.bench.mounts)
        assert rig.q == pytest.approx(rig.robot.rest, abs=0.05)
        robot.wait(0.5)
        assert robot.state.q == pytest.approx(rig.q, abs=0.03)
        with pytest.raises(InputError, match="torque is off"):
            robot.move_joints(robot.arm.home)
        robot.recover()
        robot.move_joints(robot.arm.home)
    assert rig.q == pytest.approx(robot.arm.home, abs=0.02)
    assert_replays(robot.trial)


@pytest.mark.parametrize("name", ["so101", "openarm", "openmanipulator"])
def test_a_passive_connection_follows_a_hand_and_never_turns_torque_on(name):
    rig = Stepped(name)
    joint, registers = rig.robot.joints[0], [dict(mount.actuator.registers) for mount in rig.bench.mounts]
    with armloop.connect(name, rig.link, calibration=rig.calibration, passive=True) as leader:
        rig.bench.move_by_hand({joint: 0.6})
        leader.wait(0.5)
        assert leader.state.q[0] == pytest.approx(0.6, abs=0.01)
        for call in (
            lambda: leader.move_joints(rig.robot.home),
            leader.grip,
            leader.release,
            lambda: leader.run("reach"),
        ):
            with pytest.raises(InputError, match="passive"):
                call()
        leader.recover()
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)
    for mount, before in zip(rig.bench.mounts, registers, strict=True):
        assert all(mount.actuator.registers[key] == before[key] for key in before if "mode" in key)
    assert_replays(leader.trial)


class Level(Task):
    """Stay where the arm is found."""

    def make_problem(self):
        arm, n = self.arm, self.arm.n
        cost = LeastSquares(lambda x, u: [30 * (x[:n] - self.start), x[n:], u - arm.holding_torque(x[:n])])
        return Problem(self.system, self.steps, cost)


class Still:
    def __init__(self, arm, task, dt):
        self.goal = task.start

    def reset(self, state):
        pass

    def act(self, state):
        return Command(self.goal)


@pytest.mark.parametrize("emulate", [False, pytest.param(True, marks=slow)])
def test_tasks_run_from_where_the_arm_is_and_replay_from_the_trial_alone(emulate):
    Path("way.csv").write_text("x,y,z\n0.28,0,0.2\n0.28,0.02,0.2\n")
    with armloop.connect("so101", emulate=emulate, set=STEPPED) as robot:
        robot.move_joints([0.6, *robot.arm.home[1:]])
        began = robot.state.time
        assert robot.run(Level, controller=Still)["reached"] is None
        assert robot.run("track", controller="mpc", set={"task.period": 2, "task.size": 0.02})["error_m"] < 0.005
        ended = robot.state.time
        assert robot.run("track", controller="lqr", set={"task.waypoints": "way.csv"})["reached"]
        far = {"task.target": [0.9, 0, 0.2], "task.start": robot.arm.home}
        if emulate:
            with pytest.raises(InputError, match="out of reach"):
                robot.run("reach", set=far)
            assert robot.run("reach", set=far | {"task.target": [0.3, 0, 0.2]})["reached"]
        else:
            missed = robot.run("reach", set=far)
            assert not missed["reached"] and missed["error_m"] > 0.3
        with pytest.raises(InputError, match="belongs to the connection"):
            robot.run("reach", set={"world.payload": 1})
    Path("way.csv").unlink()
    assert true_poses(robot.trial, began, ended)[:, 0].min() > 0.4
    with pytest.raises(InputError, match="name it again"):
        armloop.replay(robot.trial)
    assert_replays(robot.trial, task=Level, controller=Still)
    assert emulate or armloop.replay(robot.trial, simulate=True).identical


@slow
@pytest.mark.parametrize("emulate", [False, True])
def test_a_script_throws_twice(emulate):
    with armloop.connect("openarm", emulate=emulate, set=STEPPED) as robot:
        for target in ([1.2, 0.0], [1.0, -0.2]):
            robot.move_joints(robot.arm.home)
            assert robot.run("throw", set={"task.target": target})["miss_m"] < 0.03
    assert_replays(robot.trial)
    assert emulate or armloop.replay(robot.trial, simulate=True).identical


def test_an_altered_input_is_caught_and_a_foreign_one_refused():
    with armloop.connect("so101") as robot:
        robot.wait(0.1)
        robot.move_joints({"shoulder_pan": 0.2})
    trial = robot.trial
    move = trial.inputs[-1]

    def with_input(name, **details):
        events = [Event(e.time, e.kind, e.details | details) if e is move else e for e in trial.events]
        return rewrite_trial(trial, name, events=events)

    other = with_input("other.mcap", arguments=move.details["arguments"] | {"q": {"shoulder_pan": 0.21}})
    assert armloop.replay(other).first_difference.tick == move.details["tick"]
    with pytest.raises(InputError, match="no script gives"):
        armloop.replay(with_input("foreign.mcap", call="__init__"))


def test_the_last_of_two_grips_counts():
    with armloop.connect("so101") as robot:
        robot.grip(1, wait=False)
        robot.grip(0)
        robot.move_joints(0.1 * joint for joint in range(5))
    assert not robot.trial.applied_grip.any()
    assert_replays(robot.trial)


def test_ticks_with_torque_off_are_not_taken_for_commands():
    with armloop.connect("so101") as robot:
        robot.release()
        released = robot.state.time
        robot.wait(0.3)
    recording = from_trial(robot.trial, robot.arm.robot)
    assert (recording.usable == (robot.trial.time < released)).all() and not recording.kp[-1].any()


@slow
def test_memory_does_not_grow():
    with armloop.connect("so101", set={"rate": 500}) as robot:

        def work(rounds):
            for index in range(rounds):
                robot.move_joints({"shoulder_pan": 0.3 * (index % 2)})
                robot.grip(index % 2)
                robot.stop()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        try:
            assert -work(6) + work(16) < 100_000  # the ticks alone would be 7 MB
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"set": {"task.duration": 1}}, "belongs to a task"),
        ({"emulate": True, "port": "x"}, "either"),
        ({"emulate": True, "realtime": True, "set": STEPPED}, "wall clock"),
        ({"emulate": True, "set": {"arm.joints": ["elbow_flex"]}}, "every joint"),
        ({"set": {"rate": 10}}, "fall too far"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_file(options, cause):
    with pytest.raises(InputError, match=cause):
        armloop.connect("so101", **options)
    assert not list(Path().rglob("*.mcap"))
