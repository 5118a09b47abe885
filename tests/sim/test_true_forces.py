"""Obstacles that only the plant knows, and the true values by which safety is judged."""

import numpy as np
import pytest
from emulated import Stepped

from armloop import run
from armloop.common.errors import InputError
from armloop.dynamics.arm import load_arm
from armloop.hw.emulator.remote import obey
from armloop.runtime.interface import Command
from armloop.sim.gauges import PeakForce
from armloop.sim.plant import MujocoPlant
from armloop.sim.spec import WorldSpec

LEVER = """<mujoco><worldbody><body name="lever" pos="0 0 .5"><joint name="hinge" axis="0 1 0" damping="1"/>
<geom type="sphere" size=".02" pos=".4 0 0" mass="2"/><site name="tool" pos=".4 0 0"/></body></worldbody>
<actuator><motor joint="hinge" ctrlrange="-30 30"/></actuator></mujoco>"""


def test_the_contact_force_is_what_statics_says(tmp_path):
    (tmp_path / "lever.xml").write_text(LEVER)
    arm = load_arm(tmp_path / "lever.xml", home=[0.0])
    world = WorldSpec(obstacles=[{"center": [0.4, 0, 0.425], "size": [0.1, 0.1, 0.1]}])
    plant = MujocoPlant(arm.robot, world, 0.01)
    for tick in range(100):
        plant.read(0.01 * tick)
        plant.write(Command(torque=4.0))
    assert plant.signals["contact_force"][0] == pytest.approx(2 * 9.81 + 4.0 / 0.4, rel=0.01)
    assert plant.events[0].details["between"] == ["lever", "world obstacle 1"]
    assert not arm.robot.scene.obstacles


def test_a_world_obstacle_needs_a_shape():
    with pytest.raises(InputError, match=r"world\.obstacles\.0: an obstacle needs one shape"):
        run("reach", arm="pendulum", set={"world.obstacles": [{"center": [1, 0, 0]}]})


def test_a_peak_force_is_a_mean_over_50_ms():
    gauge = PeakForce()
    for start in (0.0, 0.2):  # two blows of 0.5 N s each
        for step in range(5):
            gauge.add(start + step * 0.001, 0.001, 100.0)
    assert (gauge.take(), gauge.take()) == (pytest.approx(10.0), 0.0)


def test_the_emulator_reports_true_torques_and_peaks_since_the_last_order():
    rig = Stepped("openarm", devices={"joint4": {"strength": 0.8}})
    rig.start()
    rig.drive(0.5)
    obey(rig.emulator, {})
    reading = rig.drive(0.3)[-1].torque[3]
    report = obey(rig.emulator, {})
    assert report["torques"]["joint4"] == pytest.approx(0.8 * reading, rel=0.02)
    assert report["peak_speed"] < 0.05
    assert report["contact_force"] == report["peak_contact_force"] == 0
    speeds = [state.v for state in rig.drive(0.3, swing=0.2)]
    assert obey(rig.emulator, {})["peak_speed"] == pytest.approx(np.abs(speeds).max(), rel=0.1)
