"""A small share of benchmarks/agreement.py: MuJoCo and the emulated bus on the same random launches."""

import numpy as np
import pytest

from armloop.launch.deploy import Deployment
from armloop.launch.running import request
from armloop.runtime import Command
from armloop.sim import MujocoPlant, WorldSpec

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "seed", "possible"),
    [
        ("so101", 0, True),  # stretched out, where backlash counts most
        pytest.param("so101", 10, False, marks=slow),  # a figure eight too fast for the servos' goal speed
        pytest.param("so101", 7, True, marks=slow),  # a long throw, which the gripper's own delay would spoil
        pytest.param("koch", 3, True, marks=slow),
        pytest.param("so100", 1, True, marks=slow),
        pytest.param("openmanipulator", 2, True, marks=slow),
    ],
)
def test_the_simulation_and_the_emulator_agree(benchmark_module, name, seed, possible):
    agreement = benchmark_module("agreement")
    _, simulated, emulated, distance = agreement.compare(name, seed)
    assert [simulated.refusal is None, emulated.refusal is None] == [possible] * 2, (
        simulated.refusal,
        emulated.refusal,
    )
    assert not possible or distance < agreement.CLOSE


@pytest.mark.parametrize("name", ["so101", pytest.param("koch", marks=slow)])
def test_the_simulation_has_the_delay_and_the_encoders_of_the_bus(name):
    with Deployment(request(arm=name, set={"emulator.clock": "stepped"}).launch) as wired:
        bus, robot, dt = wired.plant, wired.arm.robot, wired.plant.dt
    plant = MujocoPlant(robot, WorldSpec(delay=0.003), dt, bus=True)
    assert plant.delay == pytest.approx(bus.delay, rel=0.05)
    assert plant.resolution == pytest.approx(bus.resolution, rel=0.01)
    counts = plant.start().q / plant.resolution
    assert counts == pytest.approx(counts.round(), abs=1e-9)

    twin = MujocoPlant(robot, WorldSpec(delay=0.003 + plant.delay), dt)
    for each in (plant, twin):
        for _ in range(5):
            each.write(Command(robot.home + 0.1, np.zeros(len(counts)), robot.actuators.kp, robot.actuators.kd, 0.0))
    assert np.array_equal(plant.physics.q, twin.physics.q)
