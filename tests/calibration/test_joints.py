"""The guided calibration and the LeRobot import, judged by the emulator's true pose."""

import json
import math
from pathlib import Path

import pytest
from emulated import ARMS, Stepped, askew

from armloop.calibration.guidance import Step, Wording
from armloop.calibration.joints import calibrate_joints
from armloop.calibration.lerobot import from_lerobot
from armloop.common.errors import InputError
from armloop.hw.joints import load_calibration
from armloop.hw.servos import TICK
from armloop.hw.wiring import connect
from armloop.launch.devices.calibrating import calibrate, stand_in


def calibrated(rig, altered=lambda step: step.pose):
    follow = stand_in(rig.link)
    return calibrate_joints(
        rig.robot, connect(rig.robot, rig.link), lambda step, sample: follow(Step(step.text, altered(step)), sample)
    )


def go_home(rig):
    rig.bench.move_by_hand(dict(zip(rig.robot.joints, rig.robot.home, strict=True)))
    rig.wait(1.5)


@pytest.mark.parametrize("arm", ARMS)
def test_zero_direction_and_range_are_found_across_the_wrap(arm):
    rig = Stepped(arm, devices=askew([*Stepped(arm).robot.joints, "gripper"]), lost=0.01)
    by_eye = lambda step: {name: q + 0.08 * (len(step.pose) > 1) for name, q in step.pose.items()}  # noqa: E731
    rig.calibration = calibrated(rig, by_eye)
    go_home(rig)
    plant = rig.connect()
    assert plant.pose == pytest.approx(rig.q, abs=0.003)
    assert plant.robot.limits.low == pytest.approx(rig.robot.limits.low, abs=0.005)
    assert plant.robot.limits.high == pytest.approx(rig.robot.limits.high, abs=0.005)
    rig.start()
    rig.drive(1.0, grip=1.0)
    assert rig.bench.positions["gripper"] == pytest.approx(rig.bench.mount("gripper").span[1], abs=0.02)


@pytest.mark.parametrize("out", [".", "file/calibration.yaml"])
def test_a_file_that_cannot_be_saved_is_refused_before_any_work(out, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"folder|Cannot write"):
        calibrate("so101", Stepped("so101").link, out=tmp_path / out, guide=lambda *_: pytest.fail("asked"))


def test_servos_whose_range_is_clear_of_the_wrap_are_left_alone():
    rig = Stepped("so101")
    calibrated(rig)
    assert not any(mount.actuator.eeprom_writes for mount in rig.bench.mounts)


def test_a_holding_arm_is_let_go_only_after_a_warning():
    rig = Stepped("so101")
    rig.start()

    def leave_off(step, sample):
        assert "Support it" in step.text
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        calibrate_joints(rig.robot, rig.plant.bus, leave_off)
    assert all(mount.actuator.enabled for mount in rig.bench.mounts)


@pytest.mark.parametrize(
    ("altered", "message"),
    [
        (lambda pose: {}, r"joint1 \(id 1\) turned 0°"),
        (lambda pose: {"joint2": pose["joint1"]} if len(pose) == 1 else pose, r"joint2 \(id 2\) moved instead"),
        (lambda pose: {"joint1": 2.095 - pose["joint1"]} if len(pose) == 1 else pose, "went the other way first"),
    ],
)
def test_an_implausible_calibration_is_not_saved(altered, message, tmp_path):
    rig = Stepped("openarm")
    follow = stand_in(rig.link)
    with pytest.raises(InputError, match=f"{message}.*Nothing was saved"):
        calibrate(
            "openarm", rig.link, out="c.yaml", guide=lambda step, sample: follow(Step("", altered(step.pose)), sample)
        )
    assert not list(tmp_path.iterdir())


def test_directions_are_put_in_words():
    wording = Wording(Stepped("so101").robot)
    assert wording.shape() == "up to elbow_flex, then forward to the tool"
    assert wording.rising(0) == "clockwise seen from above (the tool starts off right)"
    assert wording.rising(2) == "anticlockwise seen from its left (the tool starts off down)"


def lerobot_arm(tmp_path):
    """An SO-101 as LeRobot leaves it: offsets and limits in the servos, and a JSON file."""
    usual, entries, devices = Stepped("so101"), {}, {}
    for id, mount in enumerate(usual.bench.mounts, start=1):
        offset, middle = 600 * id - 2000, 2047 + 30 * id
        half = round((mount.span[1] - mount.span[0]) / 2 / TICK) if mount.name != "wrist_roll" else 1700
        entries[mount.name] = {
            "id": id,
            "drive_mode": 0,
            "homing_offset": offset,
            "range_min": middle - half,
            "range_max": middle + half,
        }
        registers = {"homing_offset": offset, "min_position": middle - half, "max_position": middle + half}
        devices[mount.name] = {
            "zero": (middle + offset + half * (mount.name == "gripper")) * TICK,
            "registers": registers,
        }
    (tmp_path / "arm.json").write_text(json.dumps(entries, indent=4))
    return Stepped("so101", devices=devices), entries


def test_a_lerobot_file_gives_lerobots_angles(tmp_path):
    rig, entries = lerobot_arm(tmp_path)
    rig.calibration = load_calibration(calibrate("so101", rig.link, from_lerobot="arm.json")["calibration"])
    state = rig.start()
    assert state.q == pytest.approx(rig.q, abs=0.006)
    assert state.command.grip == pytest.approx(0, abs=0.01)
    entry, ticks = entries["elbow_flex"], rig.device("elbow_flex").registers["position"]
    degrees = (ticks - (entry["range_min"] + entry["range_max"]) / 2) * 360 / 4095
    assert state.q[2] == pytest.approx(math.radians(degrees), abs=2e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"homing_offset": 5}, "was calibrated with 5"),
        ({"range_max": 1200}, "too little"),
        ({"range_min": 0, "range_max": 4095}, "crossed its encoder's wrap"),
        ({"id": 9}, "no entry for elbow_flex"),
        ({"range_min": "low"}, "elbow_flex: range_min"),
    ],
)
def test_a_lerobot_file_that_cannot_be_right_is_refused(tmp_path, change, message):
    rig, entries = lerobot_arm(tmp_path)
    entries["elbow_flex"] |= change
    (tmp_path / "arm.json").write_text(json.dumps(entries))
    with pytest.raises(InputError, match=message):
        calibrate("so101", rig.link, from_lerobot="arm.json", out="c.yaml")
    assert not (tmp_path / "c.yaml").exists()


def test_calibration_files_are_told_apart_and_the_old_one_is_kept(tmp_path):
    rig, _ = lerobot_arm(tmp_path)
    with pytest.raises(InputError, match="--from-lerobot"):
        load_calibration("arm.json")
    (tmp_path / "c.yaml").write_text("format: 2\n")
    with pytest.raises(InputError, match="format 1"):
        load_calibration("c.yaml")
    calibrate("so101", from_lerobot="arm.json", out="c.yaml")
    assert load_calibration("c.yaml") == from_lerobot("arm.json", rig.robot)
    assert (tmp_path / "c.yaml.old").read_text() == "format: 2\n"


def test_a_file_of_format_1_still_opens():
    joints = load_calibration(Path(__file__).with_name("joints-format-1.yaml")).joints
    assert [(joint.id, joint.sign) for joint in joints.values()] == [(1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (6, -1)]
    assert (joints["wrist_roll"].zero, tuple(joints["elbow_flex"].range)) == (3.092912653589793, (-1.69, 1.69))
