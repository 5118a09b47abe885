import os
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from random_arms import random_arm
from scipy.integrate import solve_ivp

from armloop.common.errors import Fault, InputError
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.spec import arm_spec, bundled_arms
from armloop.runtime.interface import Command
from armloop.sim import MujocoPlant, Physics, WorldSpec

INERTIA, WEIGHT = 0.25, 4.905  # the pendulum's: kg m², and N m when level


@cache
def bundled(name):
    return load_robot(arm_spec(name))


def command(n=1, q=0.0, kp=0.0, kd=0.0, torque=0.0, grip=0.0):
    return Command(*(np.zeros(n) + value for value in (q, 0.0, kp, kd, torque)), grip)


def run(plant, held, seconds):
    states = [plant.start()]
    for tick in range(1, round(seconds / plant.dt) + 1):
        plant.write(held)
        states.append(plant.read(tick * plant.dt))
    return states


@pytest.mark.parametrize("name", bundled_arms())
def test_an_arm_starts_still_and_holds_without_sagging(name):
    plant = MujocoPlant(bundled(name), WorldSpec(mass_scale=1.2, delay=0.01), 0.004)
    last = run(plant, plant.start().command, 0.2)[-1]
    plant.hold()
    plant.physics.advance(0.2)
    np.testing.assert_allclose([last.q, plant.physics.q], [plant.robot.home] * 2, atol=1e-9)
    assert plant.events == []


@pytest.mark.parametrize(
    ("world", "inertia", "weight", "damping"),
    [
        (WorldSpec(), INERTIA, WEIGHT, 0),
        (WorldSpec(mass_scale={"rod": 2}, damping=0.3), 2 * INERTIA, 2 * WEIGHT, 0.3),
        (WorldSpec(payload=0.5), 1.5 * INERTIA, 1.5 * WEIGHT, 0),
    ],
)
def test_the_pendulum_follows_its_equation_within_its_torque_limit(world, inertia, weight, damping):
    last = run(MujocoPlant(bundled("pendulum"), world, 0.01), command(torque=20), 0.5)[-1]
    exact = solve_ivp(
        lambda t, x: [x[1], (2 - weight * np.sin(x[0]) - damping * x[1]) / inertia], (0, 0.5), [0, 0], rtol=1e-9
    )
    assert [*last.q, *last.v] == pytest.approx(exact.y[:, -1], abs=5e-3)
    assert last.torque == 2
    assert bundled("pendulum").model.body("rod").mass == 1


def test_dry_friction_takes_its_share_of_the_torque():
    last = run(MujocoPlant(bundled("pendulum"), WorldSpec(friction={"pivot": 0.5}), 0.01), command(torque=2), 0.01)[-1]
    assert last.v == pytest.approx(0.01 * 1.5 / INERTIA, rel=1e-2)


@pytest.mark.parametrize("delay", [0, 0.00037, 0.004, 0.00612])
def test_a_command_takes_effect_exactly_after_the_delay(delay):
    last = run(MujocoPlant(bundled("pendulum"), WorldSpec(delay=delay), 0.002), command(torque=1), 0.008)[-1]
    assert 0.008 - last.v * INERTIA == pytest.approx(delay, abs=1e-5)


def test_the_gripper_acts_after_both_delays():
    physics, changes = Physics(bundled("pendulum"), WorldSpec(delay=0.0013, release_delay=0.02), [0]), []
    physics.on_grip = lambda: changes.append((physics.time, physics.data.time, physics.grip))
    for _ in range(10):
        physics.command(command(grip=1.0))
        physics.advance(0.004)
    assert changes == [pytest.approx((0.0213, 0.0213, 1))]


def test_holding_drops_commands_that_are_still_on_their_way():
    physics = Physics(bundled("pendulum"), WorldSpec(delay=0.01), [0])
    physics.command(command(torque=2))
    physics.hold()
    physics.advance(0.1)
    assert physics.q == 0


def test_a_soft_servo_sags_and_reports_the_torque_of_this_instant():
    robot = bundled("so101")
    states = run(MujocoPlant(robot, WorldSpec(), 0.01, np.zeros(5)), command(5), 1.0)
    load = PoseSampler(robot).load(states[-1].q)[1]
    assert load < -0.54
    assert -8.9 * states[-1].q[1] == pytest.approx(load, abs=0.0524)  # within dry friction
    assert states[3].torque == pytest.approx(-8.9 * states[3].q - 0.549 * states[3].v, rel=1e-3)


@pytest.mark.parametrize("kind", ["position", "impedance"])
@pytest.mark.parametrize("seed", range(3))
def test_derived_gains_settle_on_a_goal(tmp_path, seed, kind):
    robot = load_robot(arm_spec(random_arm(seed, tmp_path, urdf=True), actuators=kind))
    goal = command(len(robot.joints), robot.home + 0.05, robot.actuators.kp, robot.actuators.kd)
    plant = MujocoPlant(robot, WorldSpec(), 0.01)
    goal.torque = plant.start().torque
    last = run(plant, goal, 3.0)[-1]
    assert np.abs(last.q - goal.q).max() < 0.03
    assert np.abs(last.v).max() < 0.01


def test_stiff_gains_on_a_light_link_neither_ring_nor_chatter():
    spec = arm_spec("iiwa14", actuators="position", joints=["joint7"], gains={"joint7": {"kp": 2000, "kd": 200}})
    states = run(MujocoPlant(load_robot(spec), WorldSpec(), 0.002), command(q=0.5), 0.3)
    assert states[-1].q == pytest.approx(0.5 * (1 - np.exp(-3)), abs=2e-3)
    assert min(state.v[0] for state in states) >= 0


def test_joint_stops_are_stiff():
    robot = load_robot(arm_spec("pendulum", limits={"pivot": {"position": [-0.1, 0.1]}}))
    angles = [state.q[0] for state in run(MujocoPlant(robot, WorldSpec(), 0.001), command(torque=2), 0.5)]
    assert max(angles) < 0.102
    assert angles[-1] == pytest.approx(0.1, abs=1e-5)


def test_a_collision_is_reported_once():
    plant = MujocoPlant(bundled("so101"), WorldSpec(), 0.01)
    run(plant, command(5, q=[0, 0.8, 0.4, 0.7, 0]), 1.0)
    assert [(event.kind, event.details) for event in plant.events] == [("collision", {"between": ["gripper", "floor"]})]
    assert 0 < plant.events[0].time < 0.5


def test_readings_are_noisy_stepped_and_the_same_for_a_seed():
    world = WorldSpec(position_noise=0.01, speed_noise=0.1, resolution=0.002)
    first, again, other = (
        np.array([[*s.q, *s.v] for s in run(MujocoPlant(bundled("pendulum"), world, 0.001, seed=seed), command(), 0.5)])
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.std(axis=0) == pytest.approx([0.01, 0.1], rel=0.15)
    assert first[:, 0] / 0.002 == pytest.approx(np.rint(first[:, 0] / 0.002))


@pytest.mark.parametrize("torque", [1e9, np.nan])
def test_divergence_is_a_fault_and_leaves_no_trace(tmp_path, capfd, torque):
    plant = MujocoPlant(load_robot(arm_spec("pendulum", limits={"pivot": {"torque": 1e12}})), WorldSpec(), 0.01)
    with pytest.raises(Fault, match=r"diverged.*'pivot'"):
        run(plant, command(torque=torque), 0.1)
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_link_is_refused():
    with pytest.raises(InputError, match="Did you mean 'rod'"):
        MujocoPlant(bundled("pendulum"), WorldSpec(mass_scale={"rods": 2}), 0.01)


VIEW = """
import time
from armloop.dynamics.loading.loader import load_robot
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.spec import arm_spec
from armloop.sim import MujocoPlant, WorldSpec, window
plant = MujocoPlant(load_robot(arm_spec("pendulum")), WorldSpec(), 0.01, [1.0])
with window(plant.physics.robot, lambda: plant.physics.data.qpos, [(0.3, 0, 0.3)]):
    for _ in range(50):
        plant.physics.advance(0.01)
        time.sleep(0.01)
print(plant.physics.q[0])
"""


def test_the_viewer_explains_a_missing_display():
    bare = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}
    done = subprocess.run([sys.executable, "-c", VIEW], env=bare, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "InputError" in done.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
def test_the_viewer_leaves_the_run_as_it_was():
    done = subprocess.run(["xvfb-run", "-a", sys.executable, "-c", VIEW], capture_output=True, text=True, timeout=120)
    unseen = Physics(bundled("pendulum"), WorldSpec(), [1.0])
    for _ in range(50):
        unseen.advance(0.01)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == unseen.q[0]
