"""Throws from fingers in worlds that differ from the model, and of what a script has picked up."""

import numpy as np
import pytest

import armloop
from armloop.common.errors import InputError
from armloop.controllers.throw import throwers
from armloop.dynamics.opening import opening
from armloop.launch.assembly import assemble_task
from armloop.launch.running import request
from armloop.runtime import Command
from armloop.sim import MujocoPlant, WorldSpec

slow = pytest.mark.slow
TABLE = {"center": [0.35, -0.2, 0.15], "size": [0.3, 0.36, 0.3]}
OBJECTS = {
    "first": {"center": [0.26, -0.08, 0.32], "radius": 0.02, "mass": 0.03},
    "second": {"center": [0.3, -0.2, 0.32], "radius": 0.02, "mass": 0.03},
}


@pytest.mark.parametrize("name", ["so101", *(pytest.param(name, marks=slow) for name in ("openarm", "koch", "yam"))])
def test_the_model_of_opening_is_what_the_fingers_do(name):
    task = assemble_task(request("throw", arm=name, set={"task.target": [0.5, 0]}))[1]
    robot, grips = task.arm.robot, []
    plant = MujocoPlant(robot, WorldSpec(), 0.001, held=task.held_object)
    for tick in range(260):
        plant.write(Command(robot.home, grip=float(tick < 150)))
        grips.append(plant.physics.gripper.position)
    delay, times, opened = opening(robot.fingers, task.grasp.grip)
    assert delay == pytest.approx(robot.release_delay, abs=0.003)
    for past_the_ball in (0.0, 0.05):
        took = 0.001 * np.argmax(np.array(grips[150:]) < task.grasp.grip - past_the_ball)
        assert delay + np.interp(past_the_ball, opened, times) == pytest.approx(took, abs=0.006)


@slow
@pytest.mark.parametrize(("name", "rms", "worst"), [("openarm", 0.005, 0.01), ("so101", 0.012, 0.025)])
def test_a_throw_forgives_its_grasp_and_says_how_much_it_scatters(benchmark_module, name, rms, worst):
    throwing, random = benchmark_module("throwing"), np.random.default_rng(5)
    throw, task, _ = throwing.learned(name, [1.3, 0.2] if name == "openarm" else [0.75, 0.1])
    results = [throw(**throwing.random_world(task, random)) for _ in range(6)]
    misses = np.array([each["miss_m"] for each in results])
    assert not any(each["strikes"] or each["interventions"] or each["collisions"] for each in results)
    assert 0.001 < np.sqrt(np.mean(misses**2)) < rms and misses.max() < worst
    assert 0.5 < results[0]["scatter_m"] / np.sqrt(np.mean(misses**2)) < 2
    assert throwing.finer(throw) < 0.001


@slow
def test_fingers_that_are_too_slow_strike_the_ball():
    class Sideways:
        """Lets go in a swing along the fingers' axis, and brakes."""

        def __init__(self, arm, task, dt):
            self.home = arm.home

        def reset(self, state):
            pass

        def act(self, state):
            q = self.home.copy()
            q[5] += 0.3 * np.sin(40 * max(state.time - 0.2, 0)) * (state.time < 0.4)
            return Command(q, grip=float(state.time < 0.18))

    trial = armloop.run("throw", controller=Sideways, set={"task.ball": {"radius": 0.035}})
    kinds = [event.kind for event in trial.events]
    assert trial.metrics["strikes"] and kinds.index("release") < kinds.index("strike") < kinds.index("landing")
    assert trial.metrics["scatter_m"] is None


@slow
@pytest.mark.parametrize("emulate", [False, True])
def test_a_script_throws_what_it_has_picked(emulate, monkeypatch):
    settings = {
        "scene": {"obstacles": [TABLE], "objects": OBJECTS},
        **({"emulator.clock": "stepped"} if emulate else {}),
    }
    with armloop.connect("openarm", set=settings, emulate=emulate) as robot:
        with pytest.raises(InputError, match="holds nothing"):
            robot.throw([1.1, 0.3])
        with pytest.raises(InputError, match="needs x and y"):
            robot.throw([1.1])
        for name in OBJECTS:
            robot.pick(name, speed=0.8)
            with monkeypatch.context() as patch:
                if name == "second":  # it is only aimed again
                    patch.delattr(throwers, "_first_motion")
                metrics = robot.throw([1.1, 0.3], start=robot.arm.home)
            assert metrics["reached"] and metrics["miss_m"] < 0.01 and not metrics["strikes"]
            assert robot.state.held is None and robot.state.objects[name][0] > 1.0
    assert emulate or armloop.replay(robot.trial).identical
