"""The safety layer on joints that have no motor, or one too weak to hold them. The plant is plain MuJoCo."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

from armloop import load_arm
from armloop.runtime.interface import resting_state
from armloop.runtime.safety.layer import Safety
from armloop.runtime.tick import TORQUE, Q

DT = 0.002
LINK = """<body pos="0 0 {}"><joint name="{}" axis="0 1 0" {}/>
<geom type="capsule" fromto="0 0 0 0 0 -1" size=".02" mass="1"/>"""
FILE = """<mujoco><compiler angle="radian"/><option timestep=".002"/><worldbody>{}</worldbody>
<actuator><motor joint="motor" ctrlrange="-2 2"/></actuator></mujoco>"""


def drive(bodies, x, push, seconds):
    """Return the poses, and the torques that were asked and applied, when `push(v)` passes the safety layer."""
    Path("arm.xml").write_text(FILE.format(bodies))
    arm, model = load_arm("arm.xml"), mujoco.MjModel.from_xml_path("arm.xml")
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT  # no stop helps
    data, n, rows = mujoco.MjData(model), arm.n, []
    data.qpos[:], data.qvel[:] = x[:n], x[n:]
    safety, asked, applied, effort = Safety(arm, DT, resting_state(arm, data.qpos)), *np.zeros((2, 5, n)), np.zeros(n)
    for _ in range(round(seconds / DT)):
        safety.x[:], asked[Q], asked[TORQUE, -1] = np.r_[data.qpos, data.qvel], data.qpos, push(data.qvel)
        safety.filter(asked, np.zeros(n), DT, False, applied, effort)
        data.ctrl[0] = applied[TORQUE, -1]
        mujoco.mj_step(model, data)
        rows.append([data.qpos[-1], asked[TORQUE, -1], data.ctrl[0]])
    return np.transpose(rows)


def test_a_swinging_acrobots_torque_passes_unchanged():
    bodies = LINK.format(3, "free", "") + LINK.format(-1, "motor", 'damping=".3"') + "</body></body>"
    _, asked, applied = drive(bodies, [0, 1, 5, -3], lambda v: 2 * np.sign(v[0]), 1)
    np.testing.assert_array_equal(applied, asked)


@pytest.mark.parametrize("end", [2.5, 3.6, 5.0, 9.5])
def test_a_weak_joint_that_is_pumped_for_ever_swings_high_and_stays_in_range(end):
    bodies = LINK.format(3, "motor", f'range="{-end} {end}"') + "</body>"
    q, _, _ = drive(bodies, [0, 0.1], lambda v: 2 * np.sign(v[0]), 12)
    assert min(end, np.pi) - 0.1 < np.abs(q).max() < end  # past the top, it cannot be held
