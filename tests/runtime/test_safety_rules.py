"""Each rule of the safety layer, judged by what MuJoCo's arm does at every physics step."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from random_arms import random_arm
from strong_arm import Bench

from armloop.dynamics import Arm, load_arm
from armloop.runtime import Estimator
from armloop.runtime.tick import Intervention

bundled = functools.cache(load_arm)
SO101 = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
STIFF = {name: {"kp": 1000, "kd": 2.7} for name in SO101}


@functools.cache
def pendulum(actuators="torque", end=1.0):
    return load_arm(
        "pendulum", actuators=actuators, limits={"pivot": {"position": [-end, end], "speed": 3, "torque": 20}}
    )


def push(torque):
    return lambda state: (state.q, 0, 0, 0, torque)


def spring(arm, goal, speed=0.0):
    return lambda state: (goal(state.time), speed, arm.actuators.kp, arm.actuators.kd, arm.holding_torque(state.q))


# Limits


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openarm", "so101", "iiwa14", "openmanipulator", "random"])
def test_ten_times_the_torque_limit_passes_no_limit(name, tmp_path):
    arm = load_arm(random_arm(1, tmp_path, joints=6, urdf=True)) if name == "random" else bundled(name)
    for seed in range(3):
        torques = 10 * arm.limits.torque * np.random.default_rng(seed).choice([-1, 1], (8, arm.n))
        bench = Bench(arm)
        for torque in torques[:5] if seed % 2 else [torques[0]] * 5:
            bench.run(0.3, push(torque))
        bench.assert_within_limits()
        assert np.ptp(bench.q, axis=0).max() > 0.02


@pytest.mark.parametrize("name", ["openarm", "so101", "openmanipulator"])
def test_a_device_loop_that_chases_jumping_goals_passes_no_limit(name):
    arm = load_arm(name, limits={joint: {"torque": 0.8} for joint in SO101}) if name == "so101" else bundled(name)
    jump = 0.3 * np.resize([1, -0.5], arm.n)
    bench = Bench(arm).run(0.8, spring(arm, lambda time: arm.home + (jump if time < 0.5 else -jump)))
    bench.assert_within_limits()
    assert (np.abs(bench.effort) / arm.limits.torque).max() > 0.95


@pytest.mark.parametrize("sign", [1, -1])
def test_full_torque_reaches_the_speed_limit_and_brakes_before_the_end_of_the_range(sign):
    bench = Bench(pendulum()).run(1.0, push(20.0 * sign))
    bench.assert_within_limits()
    assert np.abs(bench.v).max() > 2.9 and sign * bench.q[-1][0] > 0.99 and not bench.reason
    assert Intervention.SPEED in bench.flags and bench.flags[-1] == Intervention.POSITION


def test_a_joint_that_starts_outside_its_range_is_led_in_slowly():
    arm = load_arm("so101", actuators="torque", limits={"shoulder_pan": {"position": [-0.5, 0.5]}})
    start = np.r_[0.7, arm.home[1:]]
    bench = Bench(arm, start=start).run(1.5, lambda state: (state.q, 0, 0, 0, arm.holding_torque(state.q)))
    assert not bench.reason and 0.45 < bench.q[-1][0] < 0.5 and np.abs(bench.v).max() < 0.3


def test_an_estimated_load_counts_toward_the_speed_limit():
    arm = pendulum(end=3.0)
    bench = Bench(arm, start=[2.0], estimator=Estimator(arm, 0.002))
    bench.physics.data.qfrc_applied[0] = -8.0
    bench.run(0.3, lambda state: (2.0, 0, 200, 20, 0)).run(0.6, push(-5.0))
    bench.assert_within_limits()
    assert np.abs(bench.v).max() > 2.8


@pytest.mark.parametrize(
    "kp, kd, speed, torque",
    [(1e9, 1, 0, 0), (-500, 5, 0, 0), (100, -50, 0, 0), (100, 1e308, 1e308, -1e308), (100, 5, 0, 1e308)],
)
def test_absurd_gains_pass_no_limit(kp, kd, speed, torque):
    bench = Bench(pendulum("impedance")).run(0.02, lambda state: (0.1, speed, kp, kd, torque))
    command = bench.command
    assert 0 <= command.kp <= 5e5 * bench.arm.inertias and command.kd >= 0 and abs(command.v) <= 3
    assert np.isfinite(command.torque) and np.abs(bench.v).max() < 3 and bench.flags[0] & Intervention.TORQUE
    assert torque <= 0 or bench.v[-1] > 0.5  # an overflow would turn the push round


def test_a_centrifugal_load_slows_the_arm_before_it_overpowers_a_motor(tmp_path):
    (tmp_path / "governor.xml").write_text(
        """<mujoco><compiler angle="radian"/><worldbody><body pos="0 0 1">
        <joint name="spin" axis="0 0 1"/><geom size="0.1" mass="5" contype="0" conaffinity="0"/>
        <body pos="0.3 0 0"><joint name="flap" axis="0 1 0" range="-0.3 0.3"/>
        <geom size="0.03" pos="0 0 -0.3" mass="0.5"/></body></body></worldbody></mujoco>"""
    )
    arm = load_arm(tmp_path / "governor.xml", limits={"spin": {"speed": 20, "torque": 3}, "flap": {"torque": 2}})
    bench = Bench(arm).run(1.0, lambda state: ([state.q[0], 0], 0, [0, 20], [0, 1], [2, 0]))
    bench.assert_within_limits()
    assert not bench.reason and np.abs(bench.v).max() > 4


def two_discs(folder, friction=0.0, **limits):
    """A turntable that carries a very light disc, both about the vertical."""
    (folder / "discs.xml").write_text(
        f"""<mujoco><worldbody><body pos="0 0 1"><joint name="table" axis="0 0 1"/><geom size="0.2" mass="5"/>
        <body pos="0 0 0.3"><joint name="disc" axis="0 0 1" frictionloss="{friction}"/><geom size="0.03" mass="0.03"/>
        </body></body></worldbody></mujoco>"""
    )
    return load_arm(folder / "discs.xml", limits={"table": {"torque": 5}, "disc": limits})


def test_a_light_joint_overcomes_its_friction_and_does_not_creep_past_its_limits(tmp_path):
    arm = two_discs(tmp_path, friction=0.02, position=[-0.5, 0.5], speed=3, torque=1)
    bench = Bench(arm).run(0.5, push([0, 0.03]))
    bench.assert_within_limits()
    assert bench.q[-1][1] > 0.49


def test_a_joint_without_a_motor_restrains_no_other(tmp_path):
    bench = Bench(two_discs(tmp_path, speed=0.5, torque=0)).run(0.3, push([1, 0]))
    assert not bench.reason and not any(bench.flags) and bench.v[-1][1] < -3


@pytest.mark.parametrize("limits", [{}, {name: {"torque": 1.0} for name in SO101}])
def test_a_bus_changes_no_command(limits):
    robot = load_arm("so101", gains=STIFF, limits=limits).robot
    arms = [Arm(robot), Arm(replace(robot, spec=robot.spec.model_copy(update={"bus": None})))]
    ramp = lambda time: arms[0].home + np.eye(5)[0] * time**2 * 2  # noqa: E731
    wired, plain = (Bench(arm, 0.002, strong=False, delay=0.01).run(0.3, spring(arm, ramp)) for arm in arms)
    np.testing.assert_array_equal(wired.q, plain.q)
    assert (abs(plain.q[-1][0] - 0.18) < 0.02) == (not limits)


def test_a_stiff_servo_keeps_to_a_limit_below_its_strength():
    arm = load_arm("so101", gains=STIFF, limits={name: {"torque": 1.0} for name in SO101})
    bench = Bench(arm, 0.002).run(0.08, spring(arm, lambda time: arm.home + np.eye(5)[0] * 15 * time**2))
    bench.assert_within_limits()
    assert np.max(bench.torque) > 0.95


# Monitors


def verdict(q=0.0, v=0.0, age=0.0, command=(0, 0, 0, 0, 0), stopping=False):
    safety = Bench(pendulum()).safety
    safety.x[:] = q, v
    return safety.filter(np.c_[list(command)] * 1.0, np.array([age]), 0.002, stopping, np.empty((5, 1)), np.empty(1))


@pytest.mark.parametrize(
    "reason, cause",
    [
        ("reading of joint 'pivot' is not a finite", {"q": np.nan}),
        ("reading of joint 'pivot' is not a finite", {"v": np.inf}),
        ("'pivot' has given no reading", {"age": 0.41}),
        *(("command for joint 'pivot'", {"command": np.where(row, np.nan, 0)}) for row in np.eye(5)),
        ("'pivot' has passed its range", {"q": 1.11, "v": 0.6}),
        ("'pivot' has passed its range", {"q": -1.11, "v": -0.6}),
        ("or its speed limit", {"v": 5.6}),
    ],
)
def test_a_monitor_names_its_reason_unless_the_arm_is_stopping_already(reason, cause):
    assert reason in str(verdict(**cause))
    assert isinstance(verdict(**cause, stopping=True), int)


@pytest.mark.parametrize("harmless", [{"age": 0.39}, {"q": 1.2}, {"q": 1.2, "v": -1.0}, {"v": 5.4}])
def test_what_is_just_short_of_a_reason_stops_nothing(harmless):
    assert isinstance(verdict(**harmless), int)


def test_a_new_goal_or_a_fresh_start_gives_a_stalled_joint_its_time_again():
    def stalled(goal):
        return lambda state: (goal, 0, 0, 0, 0)

    bench = Bench(pendulum()).run(0.4, stalled(0.5)).run(0.4, stalled(0.9))
    bench.safety.forget()
    assert not bench.run(0.45, stalled(0.9)).reason
    assert "far from its goal" in bench.run(0.1, stalled(0.9)).reason


# The stop


@pytest.mark.parametrize("name", ["openarm", "so101", "iiwa14"])
def test_a_stop_brakes_evenly_along_the_line_of_motion(name):
    arm = bundled(name)
    speed = np.eye(arm.n)[0] - 0.5 * np.eye(arm.n)[2]
    bench = Bench(arm)
    bench.physics.data.qvel[arm.robot.dofs] = speed
    bench.v[0] = speed
    duration = bench.safety.stopping_time(speed)
    bench.safety.x[arm.n :] = speed
    bench.run(duration, None)
    assert not bench.stop.is_over(bench.state) and np.abs(bench.v[-1]).max() < 0.15
    np.testing.assert_allclose(bench.q[-1], arm.home + speed * duration / 2, atol=0.1 * duration)
    bench.run(0.15, None).assert_within_limits()
    assert bench.stop.is_over(bench.state)


def test_a_stop_from_the_speed_of_a_throw_ends_before_the_floor():
    arm = bundled("yam")
    bench, speed = Bench(arm), np.array([0, 3.7, -1.9, -1.0, 0, 0])
    bench.physics.data.qpos[arm.robot.dofs] = bench.q[0] = bench.safety.x[: arm.n] = [0, 0.75, 2.0, 0.1, 0, 0]
    bench.physics.data.qvel[arm.robot.dofs] = bench.v[0] = bench.safety.x[arm.n :] = speed
    bench.run(1.5, None)
    assert arm.tool_position(np.array(bench.q))[:, 2].min() > 0.3 and bench.stop.is_over(bench.state)


def test_a_stop_is_not_over_while_the_arm_moves_until_its_time_is_up():
    bench = Bench(pendulum()).run(0.002, None)
    state = bench.read()
    state.time, state.v = 0.9, np.ones(1)
    assert not bench.stop.is_over(state)
    state.time = 1.1
    assert bench.stop.is_over(state)


@pytest.mark.parametrize("actuators, payload", [("impedance", 4.0), ("torque", 1.5)])
def test_a_stop_holds_a_heavy_payload_still(actuators, payload):
    arm = load_arm("openarm", actuators=actuators)
    bench = Bench(arm, estimator=Estimator(arm, 0.002, 0.004, 4e-4), payload=payload, delay=0.004, resolution=4e-4)
    held = bench.command
    bench.run(
        0.3,
        lambda state: (held.q, 0, held.kp * (actuators != "torque"), held.kd * (actuators != "torque"), held.torque),
    )
    bench.run(2.0, None)
    assert np.abs(bench.v[-500:]).max() < 0.15 and np.abs(bench.q[-1] - arm.home).max() < 0.1
