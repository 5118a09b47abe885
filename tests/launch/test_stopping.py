"""How a script's arm stops, by a call, a fault or Ctrl-C, and how it goes on. In lockstep, by the true values."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from emulated import Stepped
from replaying import assert_replays

import armloop
from armloop import Fault, InputError


def test_stop_and_leaving_the_block_slow_down_and_hold():
    rig = Stepped("so101", world={"payload": 0.1})
    with armloop.connect("so101", rig.link, calibration=rig.calibration) as robot:
        robot.move_joints({"shoulder_pan": 1.5}, wait=False)
        robot.wait(0.8)
        robot.stop()
        stopped = rig.q
        robot.wait(1)
        assert 0.1 < stopped[0] < 0.9 and rig.q == pytest.approx(stopped, abs=0.01)
        robot.move_joints({"shoulder_pan": -1.5}, wait=False)
        robot.wait(1)
        assert rig.bench.physics.v[0] < -0.5
    left = rig.q
    rig.wait(3)
    assert left[0] > -1 and rig.q == pytest.approx(left, abs=0.02) and robot.trial.outcome == "completed"
    assert_replays(robot.trial)


def test_a_fault_is_raised_until_recover():
    rig = Stepped("so101", faults=[{"kind": "hot", "joint": "elbow_flex", "at": 0.6}])
    with armloop.connect("so101", rig.link, calibration=rig.calibration) as robot:
        with pytest.raises(Fault, match=r"elbow_flex.*overheating"):
            robot.move_joints({"shoulder_pan": 1.5})
        assert np.abs(rig.bench.physics.v).max() < 0.15 and rig.q[0] < 1
        with pytest.raises(Fault, match="recover"):
            robot.move_joints(robot.arm.home)
        with pytest.raises(Fault, match="recover"):
            robot.may_touch("floor")
        rig.device("elbow_flex").temperature = 30
        robot.recover()
        with pytest.raises(InputError, match="floor"):
            robot.move_to([0.25, 0, -0.005])
        robot.move_joints(robot.arm.home)
    assert rig.q == pytest.approx(robot.arm.home, abs=0.02) and robot.trial.outcome == "completed"
    assert np.abs(robot.trial.v).max() < 1.5
    assert_replays(robot.trial)


def test_a_move_that_does_not_arrive_is_a_fault(monkeypatch):
    monkeypatch.setattr("armloop.runtime.observer.Observer.update", lambda *_: None)  # as if no torque were measured
    rig = Stepped("so101", faults=[{"kind": "block", "joint": "shoulder_pan", "at": 0.0}])
    with (
        armloop.connect("so101", rig.link, calibration=rig.calibration) as robot,
        pytest.raises(Fault, match=r"short of its goal.*'shoulder_pan'"),
    ):
        robot.move_joints({"shoulder_pan": 0.15})
    assert robot.trial.outcome == "stopped"
    assert_replays(robot.trial)


def test_a_thread_connects_and_another_stops_it():
    with ThreadPoolExecutor(1) as pool, pool.submit(armloop.connect, "so101").result() as robot:
        moving = pool.submit(robot.move_joints, {"shoulder_pan": 1.5}, 0.005)
        while robot.state.time < 0.5:
            threading.Event().wait(0.001)
        robot.stop()
        with pytest.raises(Fault, match="Another thread"):
            moving.result()
        robot.wait(1)
        assert robot.state.q[0] < 1 and np.abs(robot.state.v).max() < 0.05
    assert_replays(robot.trial)


@pytest.mark.parametrize("call", ["release", "run"])
def test_a_stop_from_elsewhere_ends_the_whole_call(call):
    with armloop.connect("so101") as robot:
        connection, stopper = robot._connection, threading.Thread(target=robot.stop)
        advance = connection.advance_until

        def advance_and_stop(*arguments):
            advance(*arguments)
            if robot.state.time > 0.4 and not stopper.ident:
                stopper.start()
            time.sleep(0.002)

        connection.advance_until = advance_and_stop
        robot.move_joints({"shoulder_pan": 1.5}, wait=False)
        with pytest.raises(Fault, match="Another thread"):
            robot.release() if call == "release" else robot.run("reach")
        stopper.join()
    assert "torque_off" not in [event.kind for event in robot.trial.events]
    assert "run" not in [event.details["call"] for event in robot.trial.inputs]


def test_stops_do_not_drop_a_load():
    with armloop.connect("so101", set={"world.payload": 0.1}) as robot:
        robot.move_joints(robot.arm.home)
        height = robot.arm.tool_position(robot.state.q)[2]
        for _ in range(5):
            robot.stop()
            robot.move_joints({"wrist_roll": 1.0}, wait=False)
            robot.wait(0.1)
            robot.stop()
        assert robot.arm.tool_position(robot.state.q)[2] == pytest.approx(height, abs=0.004)


def test_a_fault_that_lasts_is_not_recovered_from():
    rig = Stepped("so101", faults=[{"kind": "silent", "joint": "elbow_flex", "at": 0.3}])
    with armloop.connect("so101", rig.link, calibration=rig.calibration) as robot:
        for call in (lambda: robot.wait(2), robot.recover, robot.grip, lambda: robot.wait(0.1)):
            with pytest.raises(Fault, match="elbow_flex"):
                call()
    assert robot.trial.outcome == "stopped"


def test_a_falling_arm_is_braked_before_it_is_held():
    with armloop.connect("iiwa14") as robot:
        robot.release()
        robot.wait(0.15)
        assert np.abs(robot.state.v).max() > 0.5
        robot.recover()
        assert np.abs(robot.state.v).max() < 0.1
        robot.move_joints(robot.arm.home)
    assert_replays(robot.trial)


def test_after_ctrl_c_the_next_call_goes_on():
    with armloop.connect("so101") as robot:
        plant, read = robot._connection.plant, robot._connection.plant.read
        plant.read = lambda time: (round(time * 100) == 60 and signal.raise_signal(signal.SIGINT)) or read(time)
        with pytest.raises(KeyboardInterrupt):
            robot.move_joints({"shoulder_pan": 1.5})
        robot.wait(0.2)
        assert 0.05 < robot.state.q[0] < 0.6 and np.abs(robot.state.v).max() < 0.1
        robot.move_joints(robot.arm.home)
    assert robot.trial.outcome == "completed"
    assert_replays(robot.trial)


def test_an_error_in_the_script_is_the_trials_reason():
    with pytest.raises(ZeroDivisionError), armloop.connect("so101") as robot:
        robot.move_joints({"shoulder_pan": 1.5}, wait=False)
        robot.wait(1)
        _ = 1 / 0
    assert robot.trial.summary["reason"] == "The script raised ZeroDivisionError."
    assert np.abs(robot.trial.v[-1]).max() < 0.1
