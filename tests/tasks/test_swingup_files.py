"""`swingup` starts hanging and aims for the highest mass, however a file draws the arm. Judged in plain MuJoCo."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

from armloop import InputError, load_arm, run
from armloop.tasks.swingup.task import SwingUp

POLE = """<body pos="0 0 {}"><joint name="hinge" axis="{}" damping=".01"/>
<geom type="capsule" fromto="0 0 0 0 0 .5" size=".02" mass=".5"/></body>"""
MOTOR = '<mujoco><worldbody>{}</worldbody><actuator><motor joint="{}" ctrlrange="-.5 .5"/></actuator></mujoco>'
CART = """<body pos="0 0 1"><joint name="slider" type="slide" axis="1 0 0" range="-2 2"/>
<geom size=".01" mass="1"/>{}</body>"""


def height_of_pole(text, q):
    model = mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(model)
    data.qpos[:] = q
    mujoco.mj_kinematics(model, data)
    return data.xipos[-1, 2] - data.xpos[-1, 2]


def arm_of(text):
    Path("arm.xml").write_text(text)
    return load_arm("arm.xml")


def test_a_pole_whose_tool_is_on_its_hinge_starts_hanging_and_must_end_upright():
    text = MOTOR.format(CART.format(POLE.format(0, "0 1 0")), "slider")
    task = SwingUp(arm_of(text), 0.01)
    assert [height_of_pole(text, q) for q in (task.start, task.goal)] == pytest.approx([-0.25, 0.25])


@pytest.mark.slow
def test_a_pendulum_that_is_drawn_upright_really_swings_up():
    text = MOTOR.format(POLE.format(1, "0 1 0"), "hinge")
    trial = run("swingup", arm=arm_of(text))
    heights = np.array([height_of_pole(text, q) for q in trial.q[[0, -1]]])
    assert trial.metrics["reached"] and heights == pytest.approx([-0.25, 0.25], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, controller", [("pendulum", "mppi"), ("cartpole", "mppi"), ("acrobot", "ilqr"), ("acrobot", "mpc")]
)
def test_dm_controls_models_swing_up_with_no_settings(name, controller, shared, benchmark_module):
    path = shared / "models" / "dm_control" / f"{name}.xml"
    trial = run("swingup", arm=path, controller=controller)
    assert benchmark_module("swing_ups").is_swung_up(path, trial) and trial.metrics["reached"]
    assert not trial.interventions.any()


@pytest.mark.slow
@pytest.mark.parametrize("reach", [3.6, 12.56])
def test_a_weak_pendulum_swings_up_inside_a_finite_range(reach):
    trial = run("swingup", set={"arm.limits": {"pivot": {"position": [-reach, reach]}}, "world.mass_scale": 1.05})
    assert np.cos(trial.q[-1, 0]) < -0.999 and np.abs(trial.q).max() < reach and not trial.interventions.any()


def test_a_pole_that_its_cart_cannot_move_is_refused():
    with pytest.raises(InputError, match="cannot balance it"):
        SwingUp(arm_of(MOTOR.format(CART.format(POLE.format(0, "1 0 0")), "slider")), 0.01)


def test_an_arm_that_lifts_nothing_is_refused():
    with pytest.raises(InputError, match="nothing to swing up"):
        SwingUp(arm_of(MOTOR.format(POLE.format(1, "0 0 1"), "hinge")), 0.01)
