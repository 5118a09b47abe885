"""Loads within the rating that the motors cannot hold everywhere, judged by the plant's true values."""

import numpy as np
import pytest

import armloop
from armloop import Fault, InputError, replay, run

LOADED = {"world.payload": 0.4}  # on the so101, which holds it at home
FAR = [0.41, 0.09, 0.16]


def touched(trial):
    return bool(trial.signals["contact_force"].any())


@pytest.mark.parametrize("controller", ["lqr", pytest.param("mppi", marks=pytest.mark.slow)])
def test_an_arm_stops_before_it_reaches_out_further_than_it_can_hold(controller):
    trial = run("reach", arm="so101", controller=controller, set=LOADED | {"task.target": FAR})
    end = armloop.load_arm("so101").tool_position(trial.q[-1])
    assert "lacks the torque" in trial.summary["reason"] and not trial.metrics["reached"]
    assert not touched(trial) and end[0] > 0.32 and end[2] > 0.14
    assert replay(trial).identical


def test_the_same_reach_is_made_with_a_lighter_load():
    assert run("reach", arm="so101", set={"world.payload": 0.2, "task.target": FAR}).metrics["reached"]


def test_a_move_is_refused_a_stream_is_stopped_and_the_arm_comes_back():
    with armloop.connect("so101", set=LOADED) as robot:
        robot.wait(0.3)
        with pytest.raises(InputError, match="could hold only"):
            robot.move_to(FAR)
        assert robot.state.q == pytest.approx(robot.arm.home, abs=0.05)
        with pytest.raises(Fault, match="lacks the torque"):
            for _ in range(150):
                robot.follow(position=FAR)
                robot.wait(0.03)
        robot.recover()
        robot.wait(1.0)
        robot.move_joints(robot.arm.home)
        assert robot.state.q == pytest.approx(robot.arm.home, abs=0.02)
    assert not touched(robot.trial)


@pytest.mark.slow
@pytest.mark.parametrize("controller", ["ilqr", "mpc", "mppi"])
def test_a_load_that_a_motor_cannot_hold_at_the_start_is_not_swung_about(controller):
    settings = {"world.payload": 3, "arm.payload": 4, "arm.limits.joint4.torque": 12}
    trial = run("reach", controller=controller, set=settings)
    assert "'joint4' lacks the torque" in trial.summary["reason"] and np.abs(trial.v).max() < 4  # as it sinks


@pytest.mark.slow
@pytest.mark.parametrize(("mass", "target"), [(3.82, [0.4, 0.05, 0.78]), (4.04, [0.21, 0.05, 0.65])])
def test_mppi_is_not_flung_about_by_a_load_that_saturates_a_motor(mass, target):
    trial = run("reach", controller="mppi", set={"world.payload": mass, "task.target": target})
    assert trial.metrics["reached"] and np.abs(trial.v).max() < 2 and not touched(trial)


@pytest.mark.slow
def test_excite_does_not_shake_a_load_that_it_lacks_the_torque_for():
    light, heavy = (run("excite", arm="yam", set={"world.payload": mass, "task.duration": 10}) for mass in (0.6, 1.5))
    assert light.outcome == "completed"
    assert "has the torque for" in heavy.summary["reason"] and np.abs(heavy.v).max() < 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", [17, 23, 47])
def test_a_servo_is_not_left_holding_so_much_that_it_lets_go(benchmark_module, seed):
    outcome, _, force = benchmark_module("loads").reach(seed)
    assert outcome.arm == "koch" and "lacks the torque" in outcome.reason
    assert outcome.peak_speed < 2 and force == 0


@pytest.mark.slow
def test_mpc_does_not_dive_to_spare_a_motor(benchmark_module):
    outcome, _, force = benchmark_module("loads").reach(3133)
    assert outcome.job == "reach, mpc" and outcome.peak_speed < 2 and force == 0


@pytest.mark.slow
def test_a_move_at_full_speed_does_not_swing_a_heavy_load_off_its_way():
    with armloop.connect("yam", set={"world.payload": 1.4}) as robot:
        robot.wait(0.4)
        robot.move_joints([-1.0, 0.6, 1.2, -1.2, -0.6, 0.0], speed=1)
        robot.move_joints([1.0, 1.4, 1.6, -1.2, 0.6, 0.0], speed=1)
    trial = robot.trial
    assert np.abs(trial.q - trial.requested[:, 0]).max() < 0.025 and not trial.interventions.any()
    assert np.abs(trial.v).max() > 1.5
