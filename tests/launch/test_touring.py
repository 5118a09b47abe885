"""The check tour at the end of `calibrate`."""

import io
from pathlib import Path

import numpy as np
import pytest
from emulated import Stepped

from armloop import Fault
from armloop.hw.joints import load_calibration
from armloop.launch import calibrate
from armloop.launch.devices.calibrating import stand_in
from armloop.launch.devices.touring import onlooker


@pytest.fixture
def cases(benchmark_module):
    return benchmark_module("miscalibration")


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["so101", "openarm"])
def test_a_sound_arm_passes_though_it_differs_from_its_model(cases, arm):
    assert cases.sound_tour(arm, 7) == (None, False)


@pytest.mark.slow
def test_gravity_names_a_mistake_that_the_person_overlooks(cases):
    reason, _ = cases.tour("openmanipulator", cases.Mistake("sign", "joint4"))
    assert "They would if the direction of 'joint4' is reversed" in reason


@pytest.mark.slow
def test_the_person_sees_what_gravity_cannot(cases):
    assert cases.tour("so101", cases.Mistake("sign", "shoulder_pan")) == (None, True)


@pytest.mark.slow
def test_a_calibration_that_fails_replaces_nothing_and_is_not_lost():
    rig = Stepped("openmanipulator", start={})
    rig.calibration.save("arm.yaml")
    before = Path("arm.yaml").read_bytes()
    with pytest.raises(Fault, match=r"Only 'joint1' moves.*arm\.yaml\.unchecked"):
        calibrate(
            "openmanipulator",
            rig.link,
            out="arm.yaml",
            guide=stand_in(rig.link),
            confirm=lambda question: "Only 'joint1'" not in question.text,
        )
    assert Path("arm.yaml").read_bytes() == before and load_calibration("arm.yaml.unchecked").joints


def test_ctrl_c_at_the_go_ahead_keeps_what_was_measured():
    def confirm(question):
        raise KeyboardInterrupt

    rig = Stepped("so101", start={})
    with pytest.raises(KeyboardInterrupt):
        calibrate("so101", rig.link, out="arm.yaml", guide=stand_in(rig.link), confirm=confirm)
    assert load_calibration("arm.yaml.unchecked").joints and not Path("arm.yaml").exists()


@pytest.mark.slow
def test_a_tour_leaves_the_arm_at_rest_with_its_torque_off():
    rig = Stepped("so101", start={})
    rig.calibration.save("arm.yaml")
    result = calibrate("so101", rig.link, out="arm.yaml", tour_only=True, confirm=onlooker(lambda: rig.bench.positions))
    assert result["toured"] and rig.bench.time > 10 and np.allclose(rig.q, rig.robot.rest, atol=0.1)
    assert not any(mount.actuator.enabled for mount in rig.bench.mounts)
    assert [path.name for path in Path().glob("arm.*")] == ["arm.yaml"]


@pytest.mark.parametrize("typed", ["", "n\n", "No\n"])
def test_nothing_moves_without_a_go_ahead(monkeypatch, typed):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    rig = Stepped("so101", start={})
    rig.calibration.save("arm.yaml")
    assert not calibrate("so101", rig.link, out="arm.yaml", tour_only=True)["toured"]
    assert rig.bench.take_peaks()[1] == 0 and not any(mount.actuator.enabled for mount in rig.bench.mounts)
