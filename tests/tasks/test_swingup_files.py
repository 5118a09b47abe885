"""`swingup` starts hanging and aims for the highest mass, however a file draws the arm. Judged in plain MuJoCo."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

from armloop import InputError, load_arm, run
from armloop.tasks.swingup import SwingUp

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


def test_an_arm_that_lifts_nothing_is_refused():
    with pytest.raises(InputError, match="nothing to swing up"):
        SwingUp(arm_of(MOTOR.format(POLE.format(1, "0 0 1"), "hinge")), 0.01)
