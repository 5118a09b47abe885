"""The deployment sequence, on the stepped clock."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from emulated import ARMS, Stepped, is_off, served, stays

from armloop.common.errors import Fault, InputError
from armloop.launch import release, replay, run
from armloop.launch.connection.connection import Connection
from armloop.launch.connection.moves import plan_move
from armloop.launch.deploy import Deployment
from armloop.launch.devices.ports import press_enter
from armloop.launch.fast_motions import Coasting
from armloop.launch.running import request
from armloop.planning.coasting import SPARE
from armloop.runtime import clock
from armloop.runtime.interface import Command
from armloop.tasks.reach import Reach
from armloop.trials import rewrite_trial

STEPPED = {"emulator.clock": "stepped"}


def quick_on(*quick):
    return [arm if arm in quick else pytest.param(arm, marks=pytest.mark.slow) for arm in ARMS]


def at_rest(arm, **spec):
    return Stepped(arm, start={}, **spec)


def run_on(rig, arm, launch="reach", controller="lqr", **options):
    return run(launch, arm=arm, controller=controller, port=rig.link, calibration=rig.calibration, **options)


@pytest.mark.slow
@pytest.mark.parametrize("controller", ["lqr", "ilqr", "mpc", "mppi", "pi2"])
@pytest.mark.parametrize(("arm", "kind"), [*((arm, None) for arm in ARMS), ("openmanipulator", "torque")])
def test_every_controller_reaches_on_every_family(arm, kind, controller):
    settings = STEPPED | {"emulator.lost": 0.005, "emulator.corrupt": 0.005} | ({"arm.actuators": kind} if kind else {})
    trial = run("reach", arm=arm, controller=controller, emulate=True, set=settings)
    assert trial.outcome == "completed"
    assert trial.metrics["measured_by"] == "emulator"
    assert trial.metrics["error_m"] < (0.005 if kind or arm == "openarm" else 0.010)


@pytest.mark.parametrize("arm", quick_on("so101"))
def test_a_run_ramps_up_gently_holds_and_is_released(arm):
    rig, trail = at_rest(arm), []
    step = rig.bench._step
    rig.bench._step = lambda: (step(), trail.append(np.abs(rig.bench.physics.v).max()))
    trial = run_on(rig, arm)
    assert trial.metrics["reached"]
    assert (trial.header["plant"], trial.metrics["measured_by"]) == ("hardware", "encoders")
    assert trial.q[0] == pytest.approx(rig.robot.home, abs=0.02)
    assert stays(rig, 10)
    assert release(arm, rig.link, calibration=rig.calibration, prompt=pytest.fail)["lowered"]
    assert is_off(rig)
    assert rig.q == pytest.approx(rig.robot.rest, abs=0.05)
    assert max(trail) < 1.8


class Misbehaving:
    """Swings gently in the rehearsal, and fails part-way through the real run."""

    def __init__(self, arm, task, dt, how="raise"):
        self.arm, self.task, self.how = arm, task, how

    def reset(self, state):
        self.resets = self.arm.resets = getattr(self.arm, "resets", 0) + 1

    def act(self, state):
        if self.resets > 1 and state.time > 0.5:
            if self.how == "hang":
                time.sleep(60)
            return Command(torque=np.nan) if self.how == "nan" else 1 / 0
        gains = self.arm.actuators
        q = self.arm.home + 0.15 * (1 - np.cos(3 * state.time)) * np.eye(self.arm.n)[0]
        return Command(q, 0.0, gains.kp, gains.kd, self.arm.holding_torque(q))


@pytest.mark.parametrize("how", ["raise", pytest.param("nan", marks=pytest.mark.slow)])
@pytest.mark.parametrize("arm", quick_on("so101"))
def test_after_a_stop_the_arm_stays_where_it_was_left(arm, how):
    rig = Stepped(arm)
    trial = run_on(rig, arm, controller=Misbehaving, set={"controller.how": how})
    assert trial.outcome == "stopped"
    assert stays(rig, 10)


@pytest.mark.parametrize("arm", quick_on("so101"))
@pytest.mark.parametrize("at", [0.3, pytest.param(2.0, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("silent", "No good reply"),
        ("reboot", "restarted"),
        ("hot", "overheating"),
        ("overload", "overload"),
        ("unplug", "disconnected"),
    ],
)
def test_a_fault_leaves_a_trial_that_names_it(arm, at, kind, cause):
    rig = Stepped(arm)
    joint = rig.robot.joints[2]
    rig = Stepped(arm, faults=[{"kind": kind, "joint": joint, "at": at}])
    trial = run_on(rig, arm)
    reason = trial.summary["reason"]
    assert trial.outcome == "stopped"
    assert cause in reason
    assert joint in reason or kind == "unplug"
    assert ("On the way" in reason) == (at < 1)


@pytest.mark.slow
def test_no_task_begins_and_no_torque_goes_off_away_from_where_a_move_was_to_end(monkeypatch):
    def short(planner, call, x, arguments):
        return plan_move(planner, call, x, arguments | {"q": np.add(arguments["q"], [0.2, 0, 0, 0, 0]).tolist()})

    monkeypatch.setattr("armloop.launch.deploy.plan_move", short)
    trial = run_on(rig := at_rest("so101"), "so101")
    assert "short of its goal, most of all at joint 'shoulder_pan'" in trial.summary["reason"]
    assert np.abs(trial.whole.v).max() < 0.8
    with pytest.raises(Fault, match="short of its goal"):
        release("so101", rig.link, calibration=rig.calibration)
    assert not is_off(rig)


@pytest.mark.slow
def test_a_soft_wrist_that_sinks_under_a_payload_as_torque_comes_on_has_not_been_moved():
    trial = run("reach", arm="yam", emulate=True, set={"emulator.clock": "stepped", "world.payload": 0.65})
    assert trial.metrics["reached"]


class Plunge(Misbehaving):
    def act(self, state):
        return Command(self.arm.home + min(state.time, 1.5) * np.array([0, 1.2, 0, 0, 0]))


@pytest.mark.slow
def test_a_motion_that_the_guard_holds_back_is_announced_and_touches_nothing(caplog):
    rig = at_rest("so101")
    trial = run_on(rig, "so101", controller=Plunge)
    assert "the guard held the arm back" in caplog.text
    assert trial.outcome == "completed" and not trial.metrics["reached"] and rig.bench.take_peaks()[0] == 0


def test_a_motion_that_would_collide_is_refused_before_torque_comes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("armloop.runtime.safety.guard.Guard._passes", lambda *_: True)  # as if it were too late
    rig = at_rest("so101")
    with pytest.raises(Fault, match=r"rehearsal of the task, .* hits 'floor'"):
        run_on(rig, "so101", controller=Plunge)
    assert is_off(rig)
    assert not list(tmp_path.glob("runs/*"))


def test_an_arm_that_is_inside_an_obstacle_is_refused():
    rig = Stepped("so101", start={"shoulder_pan": 1.2, "shoulder_lift": 0, "elbow_flex": 0, "wrist_flex": 0})
    rig.bench.physics.refresh()
    obstacle = {"center": rig.bench.physics.data.site("armloop_tool").xpos.tolist(), "radius": 0.05}
    with pytest.raises(Fault, match="obstacle 1"):
        run_on(rig, "so101", set={"scene.obstacles": [obstacle]})
    assert is_off(rig)


@pytest.mark.parametrize(
    ("arm", "kind", "joint", "registers"),
    [
        ("so101", "position", "shoulder_lift", {"torque_limit": 50}),
        ("openmanipulator", "position", "joint3", {"pwm_limit": 20}),
        ("openmanipulator", "torque", "joint3", {"current_limit": 20}),
    ],
)
def test_a_servo_that_is_set_too_weak_to_hold_the_arm_never_lifts_it(arm, kind, joint, registers):
    rig = Stepped(arm, kind, devices={joint: {"registers": registers}})
    with pytest.raises(InputError, match=f"{joint}.*limit stored in it"):
        run_on(rig, arm, set={"arm.actuators": kind})
    assert is_off(rig)


def test_nothing_moves_without_a_calibration_or_limits():
    rig = at_rest("so101")
    with pytest.raises(InputError, match="armloop calibrate"):
        run("reach", arm="so101", port=rig.link)
    with pytest.raises(InputError, match="elbow_flex speed"):
        run_on(rig, "so101", set={"arm.limits.elbow_flex.speed": None})
    with pytest.raises(InputError, match="no `bus`"):
        run("reach", arm="iiwa14", emulate=True)
    assert rig.link.now() == 0


def test_a_task_can_wait_for_the_person_while_the_arm_holds():
    rig, seen = Stepped("so101"), []

    class Loaded(Reach):
        def make_ready(self, stage):
            stage.ask("Load it.")
            stage.grip(1.0)
            stage.ask("Stand clear.")

    def prompt(text):
        seen.append((text, stays(rig, 2), rig.bench.physics.grip))

    asked = request("reach", arm="so101", task=Loaded, controller="lqr")
    with Deployment(asked.launch, rig.link, rig.calibration, prompt) as arm:
        assert arm.run(asked).metrics["reached"]
    assert seen == [("Load it.", True, 0.0), ("Stand clear.", True, 1.0)]
    assert rig.bench.physics.grip == 1.0


@pytest.mark.parametrize("arm", quick_on("so101"))
def test_a_joint_that_went_limp_at_a_prompt_is_not_snatched_back(arm):
    class Waiting(Reach):
        def make_ready(self, stage):
            stage.ask("Stand clear.")

    def prompt(text):
        rig.device(joint).reboot()
        rig.wait(1.5)

    rig, asked = Stepped(arm), request("reach", arm=arm, task=Waiting, controller="lqr")
    joint = rig.robot.joints[1]
    with (
        Deployment(asked.launch, rig.link, rig.calibration, prompt) as deployed,
        pytest.raises(Fault, match=f"{joint}.*lost its torque"),
    ):
        deployed.run(asked)
    assert not rig.device(joint).enabled


def test_the_move_to_the_start_and_a_grip_are_the_trials_lead_in():
    class Loaded(Reach):
        def make_ready(self, stage):
            stage.grip(1.0)

    rig = at_rest("so101")
    trial = run_on(rig, "so101", task=Loaded, set={"task.duration": 1.5})
    lead_in = trial.lead_in
    assert (trial.time[0], len(trial.time)) == (0, 150) and trial.summary["ticks"] == 150
    assert lead_in.q[0] == pytest.approx(rig.robot.rest, abs=0.01)
    assert lead_in.q[-1] == pytest.approx(trial.q[0], abs=0.005)
    assert (lead_in.applied_grip[0], lead_in.applied_grip[-1]) == (0, 1)
    assert [event.details["call"] for event in lead_in.inputs if event.details["call"] != "hold"] == [
        "move_joints",
        "grip",
    ]
    assert len(trial.whole.time) == len(lead_in.time) + 150 and min(event.time for event in trial.events) == 0
    result = replay(trial, task=Loaded)
    assert (result.identical, result.ticks, result.lead_in_ticks) == (True, 150, len(lead_in.time))

    effort = trial.effort.copy()
    effort[7] += 1
    copy = rewrite_trial(trial, "copy.mcap", effort=effort)
    assert (copy.lead_in.q == lead_in.q).all() and replay(copy, task=Loaded).first_difference.tick == 7


def test_grip_moves_only_the_gripper_before_and_after_a_run():
    rig, asked = Stepped("so101"), request("reach", arm="so101", controller="lqr", set={"task.duration": 1.5})
    with Deployment(asked.launch, rig.link, rig.calibration) as arm:
        arm.grip(1.0)
        assert rig.bench.physics.grip == 1 and rig.q == pytest.approx(rig.robot.home, abs=0.01)
        arm.run(asked)
        there = rig.q
        arm.grip(0.0)
    assert rig.bench.physics.grip == 0 and rig.q == pytest.approx(there, abs=0.01)
    assert np.abs(there - rig.robot.home).max() > 0.2


def test_an_enter_pressed_before_the_question_is_no_go_ahead(monkeypatch):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        keys.write(b"\n")
        asking = threading.Thread(target=press_enter, args=["Stand clear."])
        asking.start()
        asking.join(0.3)
        waited = asking.is_alive()
        while asking.is_alive():
            keys.write(b"\n")
            asking.join(0.1)
    assert waited


@pytest.mark.slow
@pytest.mark.parametrize("pace", ["stepped", "wall"])
def test_a_throw_lands_through_the_emulator(pace):
    settings = {"emulator.clock": pace, "emulator.lost": 0.005, "emulator.corrupt": 0.005, "task.target": [1.0, -0.2]}
    trial = run("throw", arm="openarm", emulate=True, set=settings)
    assert trial.outcome == "completed"
    assert trial.metrics["landing"] is not None
    if pace == "stepped":  # on the wall clock, a busy host may stall in mid-swing
        assert trial.metrics["miss_m"] < 0.03


@pytest.mark.slow
def test_a_throw_outlasts_two_missed_ticks_before_the_release(monkeypatch):
    def starting(connection, whole_trial=False):
        if whole_trial:  # and no rehearsal
            missed.extend(connection.loop.index + round(parts.task.opens_at / parts.dt) - early + np.arange(2))
        start(connection, whole_trial)

    def stumbling(first=0):
        yield from ((index, 0.0) for index in itertools.count(first) if index not in missed)

    start, asked, missed = Connection.start_task, request("throw", arm="openarm", set=STEPPED), []
    monkeypatch.setattr(Connection, "start_task", starting)
    monkeypatch.setattr(clock, "lockstep", stumbling)
    with Deployment(asked.launch) as arm:
        parts = arm.assemble(asked)
        for early in 4, 10:  # noqa: B007 (`starting` reads it)
            missed = []
            trial = arm.run(parts)
            assert trial.summary["missed_deadlines"] == 2
            assert trial.metrics["miss_m"] < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("before_release", [0.1, 0.0])
def test_no_joint_runs_away_when_the_host_dies_in_mid_throw(before_release, monkeypatch):
    class KilledError(BaseException):
        pass

    def dead(*_):
        raise KilledError

    def read(time):
        began[:] = began or [time] * (len(prompts) == 2 and time > 0)
        if began and time - began[0] >= parts.task.opens_at - before_release:
            rig.link.send = dead
        return alive(time)

    def require_room(coasting, checker, instants, what):
        checked(coasting, checker, instants, what)
        tried.extend(zip(instants, coasting.paths(instants), strict=True))

    checked, tried = Coasting.require_room, []
    monkeypatch.setattr(Coasting, "require_room", require_room)
    rig, asked, prompts, began = Stepped("openarm"), request("throw", arm="openarm"), [], []
    with Deployment(asked.launch, rig.link, rig.calibration, prompts.append) as arm:
        parts, alive, arm.plant.read = arm.assemble(asked), arm.plant.read, read
        with pytest.raises(KilledError):
            arm.run(parts)
    assert np.abs(rig.bench.physics.v).max() > 3
    died = rig.q
    instant, predicted = min(tried, key=lambda each: np.abs(each[0].q - died).max())
    spare = SPARE * np.abs(predicted - instant.q).max()
    for _ in range(100):
        rig.wait(0.01)
        assert np.abs(rig.q - died).max() < np.abs(predicted - instant.q).max() + spare < 0.5
        assert (predicted.min(axis=0) - spare < rig.q).all() and (rig.q < predicted.max(axis=0) + spare).all()
    assert stays(rig, 2)


@pytest.mark.parametrize(
    ("arm", "joints", "settings"),
    [
        ("so101", ["shoulder_lift", "elbow_flex"], {}),
        pytest.param("so101", ["shoulder_lift", "elbow_flex"], {"controller.kind": "dp"}, marks=pytest.mark.slow),
        pytest.param("openarm", ["joint4", "joint1"], {}, marks=pytest.mark.slow),
        pytest.param("openmanipulator", ["joint1", "joint3"], {"arm.actuators": "torque"}, marks=pytest.mark.slow),
    ],
)
def test_joints_that_are_left_out_are_brought_home_and_held(arm, joints, settings):
    rig = Stepped(arm, settings.get("arm.actuators"), start={})
    settings = {"arm.joints": joints, "controller.kind": "lqr", "task.duration": 2} | settings
    trial = run_on(rig, arm, controller=None, set=settings)
    held = [name not in joints for name in rig.robot.joints]
    assert trial.q.shape[1] == 2
    assert rig.q[held] == pytest.approx(rig.robot.home[held], abs=0.02)
    rig.bench.physics.refresh()
    assert rig.bench.physics.data.site("armloop_tool").xpos == pytest.approx(trial.metrics["target"], abs=0.01)
    assert stays(rig, 1)
    assert replay(trial.path).identical
    assert release(arm, rig.link, calibration=rig.calibration, set=settings)["lowered"]
    assert is_off(rig)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"arm.home": [0.1, 1.4]}, "by joint name"),
        ({"arm.home": None}, "'joint2'.*`home`"),
        ({"arm.actuators": "torque"}, "impedance"),
    ],
)
def test_joints_that_could_not_be_held_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        run("reach", arm="openarm", emulate=True, set=STEPPED | {"arm.joints": ["joint1", "joint4"]} | settings)


def test_a_real_arm_is_refused_on_a_thread_that_cannot_stop_it():
    with served("so101") as terminal, ThreadPoolExecutor() as pool:
        calibration = terminal.emulator.bench.calibration()
        with pytest.raises(InputError, match="main thread"):
            pool.submit(run, "reach", arm="so101", port=terminal.port, calibration=calibration).result()


@pytest.mark.slow
def test_a_real_throw_waits_to_be_loaded_and_for_the_go_ahead():
    rig, seen = Stepped("openarm"), []

    def prompt(text):
        seen.append((text, rig.bench.physics.grip, stays(rig, 1)))

    asked = request("throw", arm="openarm")
    with Deployment(asked.launch, rig.link, rig.calibration, prompt) as arm:
        assert arm.run(asked).metrics["landing"] is None
    assert [step[1:] for step in seen] == [(0.0, True), (1.0, True)]
    assert "should land at" in seen[1][0]
    assert rig.bench.physics.grip == 0.0


@pytest.mark.slow
@pytest.mark.parametrize("arm", ARMS)
def test_a_trial_from_a_noisy_bus_replays(arm):
    trial = run("reach", arm=arm, emulate=True, set=STEPPED | {"emulator.lost": 0.02})
    assert replay(trial.path).identical


def test_the_run_does_not_inherit_what_a_controller_kept_from_the_rehearsal():
    calls = []

    class Counting(Misbehaving):
        count = 0

        def act(self, state):
            self.count += 1
            calls.append(self.count)
            return state.command

    run_on(Stepped("so101"), "so101", controller=Counting, set={"task.duration": 0.5})
    assert calls == [*range(1, 51)] * 2
