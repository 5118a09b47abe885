"""The task `catch`, and its filter."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import armloop
from armloop.sim.catching import Camera
from armloop.tasks.catch.flight import FlightFilter

GRAVITY = np.array([0, 0, -9.81])


def test_the_filter_foresees_a_flight_through_a_hand_outliers_and_drag_that_it_was_not_told_of():
    def slopes(_, x):
        return np.r_[x[3:], GRAVITY - 0.06 * np.linalg.norm(x[3:]) * x[3:]]

    truth = solve_ivp(slopes, (0, 1), [2.5, 0, 1, -3, 0.3, 4.5], dense_output=True, rtol=1e-9).sol
    tracker, random = FlightFilter(GRAVITY, 0.05, 0.005), np.random.default_rng(0)
    for count, time in enumerate(np.arange(-0.5, 0.75, 1 / 60)):  # at first the ball is held still
        stray = 0.5 * (count == 55)
        tracker.update(time, truth(max(time, 0))[:3] + random.normal(0, 0.005, 3) + stray)
        tracker.update(time - 0.1, np.zeros(3))  # a reading that was overtaken
    when, ball, variance = tracker.nearest(truth(0.9)[:3], 2.0)
    assert when == pytest.approx(0.9, abs=0.004) and ball[:3] == pytest.approx(truth(0.9)[:3], abs=0.012)
    assert 0.002 < np.sqrt(variance) < 0.02


def test_a_catch_refuses_what_cannot_work():
    with pytest.raises(armloop.InputError, match="mpc, mppi"):
        armloop.run("catch", controller="ilqr")
    with pytest.raises(armloop.InputError, match="does not fit"):
        armloop.run("catch", set={"task.ball.radius": 0.07})


@pytest.mark.slow
def test_the_ball_is_caught_by_its_readings_alone_and_that_replays(monkeypatch):
    seen = armloop.run("catch", seed=21, set={"world.mass_scale": 1.1})
    assert seen.metrics["caught"] and seen.metrics["reached"] and not seen.interventions.any()
    assert armloop.replay(seen).identical
    monkeypatch.setattr(Camera, "watch", lambda *_: [])
    blind = armloop.run("catch", seed=21)
    assert blind.metrics["caught"] is False and np.ptp(blind.q, axis=0).max() < 0.02


@pytest.mark.slow
def test_a_script_catches_through_the_emulator():
    with armloop.connect("openarm", emulate=True, set={"emulator.clock": "stepped"}) as robot:
        assert robot.run("catch", seed=22)["caught"]
    assert armloop.replay(robot.trial).identical


@pytest.mark.slow
def test_a_launch_catches_on_an_emulated_arm_that_rests_too_low_for_the_cup():
    trial = armloop.run("catch", emulate=True, seed=22, set={"emulator.clock": "stepped"})
    assert trial.metrics["caught"] and not trial.signals["contact_force"].any()
    assert armloop.replay(trial).identical


@pytest.mark.slow
def test_moves_after_a_catch_keep_the_cup_clear():
    low = [0.22, 0, 0.03]  # for the fingertips
    with armloop.connect("so101") as robot:
        robot.move_to(low)
        pose = robot.state.q
        robot.run("catch", set={"task.duration": 0.3})
        with pytest.raises(armloop.InputError, match="floor"):
            robot.move_joints(pose)
        robot.run("reach", controller="lqr", set={"task.goal": pose.tolist()})  # which only the guard holds back
        robot.release()
    assert not robot.trial.signals["contact_force"].any() and armloop.replay(robot.trial).identical
