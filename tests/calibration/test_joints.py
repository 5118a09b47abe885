"""The guided calibration and the LeRobot import, judged by the emulator's true pose."""

import contextlib
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from emulated import ARMS, Stepped, askew, wired

from armloop.calibration.guidance import PoseDescription, Step
from armloop.calibration.joints import calibrate_joints
from armloop.calibration.lerobot import from_lerobot
from armloop.common.errors import InputError
from armloop.dynamics.servo_motors import TICK
from armloop.hw.joints import load_calibration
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


def test_stops_wider_than_the_models_place_the_zero_and_a_short_sweep_is_asked_for_again():
    halves = dict(zip(wired("so101").joints, np.radians([119, 104, 97.5, 102, 169]), strict=True))
    middles = dict.fromkeys(halves, 0.0) | {"wrist_roll": 0.04868}
    devices = {name: {"stops": (middles[name] - half, middles[name] + half)} for name, half in halves.items()}
    rig = Stepped("so101", devices=devices)

    def by_eye_and_to_the_stops(step):
        return {name: 0.2 if len(step.pose) > 1 else 9 * q for name, q in step.pose.items()}

    rig.calibration = calibrated(rig, by_eye_and_to_the_stops)
    go_home(rig)
    assert rig.connect().pose == pytest.approx(rig.q, abs=0.003)
    with pytest.raises(InputError, match=r"shoulder_pan.*stopped short.*both of its stops.*Nothing was saved"):
        calibrated(rig, lambda step: {name: max(q, -1.2) for name, q in step.pose.items()})


def test_on_another_arm_wider_stops_bound_the_error_of_the_pose_that_was_held():
    rig = Stepped("openmanipulator", devices={"joint2": {"stops": (-1.7, 1.5)}})
    rig.calibration = calibrated(
        rig, lambda step: {name: 9 * q or 0.2 * (name == "joint2") for name, q in step.pose.items()}
    )
    go_home(rig)
    assert rig.connect().pose == pytest.approx(rig.q, abs=0.003)


def test_directions_are_put_in_words():
    wording = PoseDescription(Stepped("so101").robot)
    assert wording.shape() == "up to elbow_flex, then forward to the tool"
    assert wording.rising(0) == "clockwise seen from above (the tool starts off right)"
    assert wording.rising(2) == "anticlockwise seen from its left (the tool starts off down)"


def lerobot_arm(tmp_path, pan=(), **pans_device):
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
    entries["shoulder_pan"].update(pan)
    devices["wrist_roll"]["stops"] = (-1700 * TICK, 1700 * TICK)
    devices["shoulder_pan"] |= pans_device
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
        ({"range_max": 2900}, r"elbow_flex.*swept through 16\d°.*stopped short.*again in LeRobot"),
        ({"range_min": -300}, "cannot hold"),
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


def test_owners_files_import_unless_they_are_unsound(shared):
    causes = {"arm-02": "shoulder_pan.*140°.*stopped short", "arm-10": "shoulder_pan.* 4°", "old-15": "older layout"}
    paths = sorted((shared / "data/lerobot_calibrations").glob("*.json"))
    assert len(paths) > 10
    for path in paths:
        with pytest.raises(InputError, match=causes[path.stem]) if path.stem in causes else contextlib.nullcontext():
            from_lerobot(path, wired("so101"))


@pytest.mark.parametrize("short", [0, 30])
def test_a_sweep_that_the_file_cannot_vouch_for_is_settled_on_the_arm(tmp_path, short):
    """One file fits narrow stops after a careless pose, and wide ones of which the sweep missed one."""
    half, middle = round(math.radians(101) / TICK), 2047 - round(math.radians(15) / TICK)
    pan = {"range_min": middle - half, "range_max": middle + half}
    rig, _ = lerobot_arm(tmp_path, pan, stops=np.radians([-101, 101 + short]).tolist())

    def to_the_stops(step, sample):
        stand_in(rig.link)(replace(step, pose={name: 9 * q for name, q in step.pose.items()}), sample)

    with pytest.raises(InputError, match=r"shoulder_pan.*232°.*only 202°") if short else contextlib.nullcontext():
        calibrate("so101", rig.link, from_lerobot="arm.json", out="c.yaml", guide=to_the_stops)
    assert (tmp_path / "c.yaml").exists() != bool(short)


def test_a_sweep_by_hand_that_may_be_short_is_made_twice():
    rig, asked = Stepped("so101", devices={"shoulder_pan": {"stops": np.radians([-119, 119]).tolist()}}), []

    def caught_on_a_cable_once(step):
        if step.pose.keys() != {"shoulder_pan"}:
            return step.pose
        asked.append(step)
        return {"shoulder_pan": math.radians(84) if len(asked) == 1 else 9 * step.pose["shoulder_pan"]}

    rig.calibration = calibrated(rig, caught_on_a_cable_once)
    go_home(rig)
    assert rig.connect().pose == pytest.approx(rig.q, abs=0.003)


def test_lerobots_older_layout_is_named(tmp_path):
    (tmp_path / "arm.json").write_text(json.dumps({"homing_offset": [0] * 6, "motor_names": list("abcdef")}))
    with pytest.raises(InputError, match=r"older layout.*Calibrate it again"):
        from_lerobot("arm.json", wired("so101"))


def test_a_short_sweep_that_was_imported_unchecked_is_refused_on_connecting():
    rig = Stepped("so101")
    short = {"zero": 1499 * TICK, "range": (-1.218, 1.218), "settings": {"min_position": 705, "max_position": 2293}}
    rig.calibration.joints["shoulder_pan"] = rig.calibration.joints["shoulder_pan"].model_copy(update=short)
    with pytest.raises(InputError, match=r"shoulder_pan was swept through 140°.*armloop calibrate"):
        rig.connect()


def test_calibrating_by_hand_leaves_lerobots_registers_alone(tmp_path):
    rig, _ = lerobot_arm(tmp_path)
    calibrated(rig)
    assert not any(mount.actuator.eeprom_writes for mount in rig.bench.mounts)


@pytest.mark.parametrize("remounted", [0.0, 0.25])
def test_a_calibration_follows_lerobots_new_offsets_only_on_the_same_arm(tmp_path, remounted):
    rig, _ = lerobot_arm(tmp_path)
    for name, joint in rig.calibration.joints.items():  # as it was before LeRobot stored its offsets
        zero = joint.zero + joint.settings["homing_offset"] * TICK + remounted * (name == "elbow_flex")
        rig.calibration.joints[name] = joint.model_copy(update={"zero": zero, "settings": {"homing_offset": 0}})
    if remounted:
        with pytest.raises(InputError, match="was calibrated with 0"):
            rig.connect()
    else:
        assert rig.connect().pose == pytest.approx(rig.q, abs=0.003)


def test_an_openarm_that_lerobot_zeroed_hanging_down_is_imported(tmp_path):
    rig = Stepped("openarm")
    entry = {"drive_mode": 0, "homing_offset": 0, "range_min": -90, "range_max": 90}
    names = [*(f"joint_{id}" for id in range(1, 8)), "gripper"]
    (tmp_path / "arm.json").write_text(json.dumps({name: {"id": id, **entry} for id, name in enumerate(names, 1)}))
    rig.calibration = from_lerobot("arm.json", rig.robot)
    state = rig.start()
    assert state.q == pytest.approx(rig.q, abs=0.003) and state.command.grip == pytest.approx(0, abs=0.01)
    assert rig.plant.bus.devices[1].angle == pytest.approx(rig.q[1] + math.pi / 2, abs=0.003)
    with pytest.raises(InputError, match=r"which way each joint turns.*stay valid"):
        from_lerobot("arm.json", wired("koch"))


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
