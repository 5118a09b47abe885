"""What a Command means where it leaves fields out."""

import numpy as np
import pytest
from emulated import Stepped

from armloop import load_arm, run
from armloop.runtime import Command
from armloop.sim import MujocoPlant, WorldSpec


def asking(**fields):
    class Constant:
        def __init__(self, arm, task, dt):
            self.goal = arm.home + 0.05

        def reset(self, state):
            pass

        def act(self, state):
            return Command(self.goal, **fields)

    return Constant


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("openarm", {}),
        ("so101", {}),
        ("iiwa14", {"task.duration": 3}),
        ("iiwa14", {"rate": 100, "task.duration": 12}),
        ("pendulum", {"world.delay": 0.002}),
    ],
)
def test_a_goal_without_gains_is_held_against_gravity(name, settings):
    trial = run("reach", arm=name, controller=asking(), set={"task.duration": 2} | settings)
    assert trial.outcome == "completed" and np.abs(trial.v[-10:]).max() < 0.02
    assert trial.q[-1] == pytest.approx(load_arm(name).home + 0.05, abs=0.01)


def test_gains_and_torques_that_are_stated_stand_even_if_they_are_zero():
    short = {"task.duration": 0.02}
    assert not run("reach", controller=asking(kp=0.0), set=short).requested[0, 2:].any()
    kp, kd, torque = run("reach", controller=asking(torque=0.0), set=short).requested[0, 2:]
    gains = load_arm("openarm").actuators
    assert (kp == gains.kp).all() and (kd == gains.kd).all() and not torque.any()


def test_a_plant_takes_a_command_as_a_controller_would_write_it():
    plant = MujocoPlant(load_arm("pendulum").robot, WorldSpec(), 0.001)
    plant.write(Command(torque=1.0))
    assert plant.physics.v[0] == pytest.approx(0.001 / plant.physics.model.dof_M0[0], rel=0.01)

    rig = Stepped("openarm")
    rig.start()
    for tick in range(250):
        rig.plant.read(tick * rig.dt)
        rig.plant.write(Command(q=rig.robot.home))
    assert rig.q == pytest.approx(rig.robot.home, abs=0.01)
