"""The task `push`, and its model of contact against MuJoCo's."""

import mujoco
import numpy as np
import pytest

import armloop
from armloop.dynamics.compiler.rollouts import Rollouts
from armloop.dynamics.problem import Problem
from armloop.dynamics.pushing import Footprint, pushing_system

CUBE = {"center": [0.2, 0.06, 0.015], "size": [0.03] * 3}


@pytest.mark.parametrize(("offset", "heading"), [(0.0, 0.0), (0.006, 0.0), (-0.01, 0.3), (0.0, 0.9)])
def test_the_model_moves_a_cube_as_mujoco_does(offset, heading, benchmark_module):
    edge, radius, friction, steps, dt = 0.04, 0.008, 0.5, 30, 0.04
    velocity, tip = 0.04 * np.array([np.cos(heading), np.sin(heading)]), [-edge / 2 - radius - 0.001, offset]
    footprint = Footprint(edge / 2, edge / 2, 0.0, edge / np.sqrt(2))
    problem = Problem(pushing_system(footprint, [radius, 0, 0, 0, 0, 0, 0], friction, dt, 0.1), steps)
    ours = Rollouts(problem).run(problem.table(), [*tip, *velocity, 0, 0, 0], np.tile(velocity, (1, steps, 1))).ends[0]

    model = benchmark_module("pushing").on_a_tip(edge, radius, friction, 0.001)
    data = mujoco.MjData(model)
    data.qpos[:2], data.qvel[:2], data.ctrl[:] = tip, velocity, velocity
    mujoco.mj_step(model, data, round(steps * dt / 0.001))
    assert np.linalg.norm(data.qpos[2:4]) > 0.01
    # The limit surface is an ellipsoid here, and four corners there. That leaves up to an eighth of the tip's 48 mm.
    assert np.linalg.norm(ours[4:6] - data.qpos[2:4]) < 0.006
    assert ours[6] == pytest.approx(2 * np.arctan2(data.qpos[8], data.qpos[5]), abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("arm", "seed"), [("openarm", 102)])
def test_a_cube_gets_there_in_a_world_that_differs(arm, seed, benchmark_module):
    settings = benchmark_module("pushing").case(arm, seed)
    trial = armloop.run("push", arm=arm, seed=seed, set=settings)
    assert trial.metrics["reached"]
    assert np.linalg.norm(trial.signals["cube"][-1, :2] - settings["task.to"]) < 0.01
    assert not trial.interventions.any()


@pytest.mark.slow
def test_a_script_pushes_a_disc_on_the_emulator_and_that_replays():
    disc = {"center": [0.2, 0.04, 0.01], "radius": 0.02, "height": 0.02}
    settings = {"scene.objects": {"disc": disc}, "emulator.clock": "stepped"}
    with armloop.connect("so101", emulate=True, set=settings) as robot:
        assert robot.run("push", set={"task.to": [0.22, -0.04], "task.duration": 9})["reached"]
        robot.move_joints(robot.arm.home)
        assert np.linalg.norm(robot.state.objects["disc"][:2] - [0.22, -0.04]) < 0.01
    assert armloop.replay(robot.trial).identical


@pytest.mark.parametrize(
    ("thing", "to", "words"),
    [
        (CUBE, None, "Say where"),
        ({"center": [0.2, 0, 0.02], "radius": 0.02}, [0.2, 0.1], "roll away"),
        (CUBE | {"center": [0.2, 0, 0.1]}, [0.2, 0.1], "lies on nothing"),
        pytest.param(CUBE, [0.5, 0.1], "cannot get behind", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_pushed_is_refused(thing, to, words):
    with pytest.raises(armloop.InputError, match=words):
        armloop.run("push", arm="so101", set={"scene.objects": {"it": thing}, "task.to": to})
