"""Each part of the estimator, against MuJoCo's true state."""

import numpy as np
import pytest
from strong_arm import Bench

from armloop.dynamics import load_arm
from armloop.runtime import Command, Estimator, State


def sway(arm):
    def act(state):
        goal = arm.home + 0.15 * (1 - np.cos(8 * state.time)) * np.resize([1, -1], arm.n)
        return goal, 0, arm.actuators.kp, arm.actuators.kd, arm.holding_torque(state.q)

    return act


def speed_errors(bench, act, ticks, lead=0):
    """Return the estimated speeds less the true ones `lead` ticks later."""
    estimated, true = [], []
    for _ in range(ticks):
        true.append(bench.physics.v)
        estimated.append(bench.run(bench.dt, act).state.v)
    return np.array(estimated[: ticks - lead]) - true[lead:]


def test_the_estimate_is_of_the_moment_when_the_command_takes_effect():
    arm = load_arm("so101")
    bench = Bench(arm, estimator=Estimator(arm, 0.01, delay=0.03), delay=0.03)
    assert np.abs(speed_errors(bench, sway(arm), 80, lead=3)).max() < 0.03
    assert np.abs(bench.v).max() > 0.8 and bench.state.time == pytest.approx(0.79 + 0.03)


@pytest.mark.parametrize("told", ["resolution", "noise"])
def test_coarse_readings_are_trusted_less(told):
    arm, step = load_arm("so101"), 0.01
    estimator = Estimator(arm, 0.01, **{told: step if told == "resolution" else step / np.sqrt(12)})
    errors = speed_errors(Bench(arm, estimator=estimator, resolution=step), sway(arm), 80)
    assert errors.std() < 0.05  # differences of these readings are off by 0.4 rad/s


def test_a_payload_is_found_on_every_joint_that_bears_it():
    arm = load_arm("openarm")
    bench = Bench(arm, estimator=Estimator(arm, 0.002), payload=0.5)
    held = bench.command
    bench.run(0.4, lambda state: (held.q, 0, held.kp, held.kd, held.torque))
    heights = arm.tool_position(arm.home + 1e-6 * np.eye(arm.n))[:, 2] - arm.tool_position(arm.home)[2]
    np.testing.assert_allclose(bench.estimator.load, -0.5 * 9.81 * heights / 1e-6, atol=0.02)


def test_a_load_that_comes_late_is_found_too():
    arm = load_arm("pendulum", limits={"pivot": {"torque": 50}})
    bench = Bench(arm, estimator=Estimator(arm, 0.002)).run(1.0, lambda state: (0, 0, 100, 10, 0))
    bench.physics.data.qfrc_applied[0] = 2.0
    assert bench.run(0.3, lambda state: (0, 0, 100, 10, 0)).estimator.load[0] == pytest.approx(2.0, abs=0.05)


def test_a_stale_reading_is_ignored_and_a_saturated_servo_gives_only_its_limit():
    arm = load_arm({"model": "so101", "bus": None})
    zero, far = np.zeros(arm.n), arm.home + np.eye(arm.n)[0] * 1.5
    bench, estimator = Bench(arm, strong=False), Estimator(arm, 0.01)
    estimator.reset(bench.read())
    command = Command(far, zero, arm.actuators.kp, arm.actuators.kd, arm.holding_torque(arm.home))
    bench.physics.on_step = None
    bench.physics.command(command)
    for tick in range(1, 11):
        bench.physics.advance(0.01)
        estimate = estimator.update(State(tick * 0.01, arm.home, zero, zero, zero + tick * 0.01, command))
    np.testing.assert_allclose(estimate.q, bench.physics.q, atol=0.006)
    assert estimate.q[0] > 0.2


def test_a_jolt_shows_in_the_speed_at_once():
    arm = load_arm("pendulum", limits={"pivot": {"torque": 50}})
    bench = Bench(arm, estimator=Estimator(arm, 0.002)).run(0.2, lambda state: (0, 0, 0, 0, 0))
    bench.physics.data.qvel[0] = 0.5
    errors = np.abs(speed_errors(bench, lambda state: (0, 0, 0, 0, 0), 30))
    assert errors[5:].max() < 0.08
