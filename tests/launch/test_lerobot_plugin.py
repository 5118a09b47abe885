"""LeRobot's own commands, through the plug-in. They stay offline.

ARMLOOP_LEROBOT_PYTHON names a Python that has armloop and `lerobot[feetech,dataset]`, unless this one has them.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import armloop
from armloop.dynamics.servo_motors import TICK
from armloop.hw.joints import load_calibration
from armloop.launch import emulate

pytestmark = pytest.mark.slow
PYTHON = os.environ.get("ARMLOOP_LEROBOT_PYTHON", sys.executable)
POSE = {"shoulder_pan": 0.3, "shoulder_lift": -0.3, "elbow_flex": 0.2, "wrist_flex": 0.5, "wrist_roll": -0.4}
REPLAYS = "import sys, armloop; assert armloop.replay(sys.argv[1]).identical"  # with the NumPy that recorded it
CAMERA = "--robot.cameras={front: {type: grey, width: 64, height: 48, fps: 30}}"


@pytest.fixture(scope="module")
def lerobot(tmp_path_factory):
    """Installs the plug-in and a camera in a folder, and returns what runs LeRobot's Python with them."""
    folder = tmp_path_factory.mktemp("plugins")
    offline = {"PYTHONPATH": str(folder), "HF_HOME": str(folder / "hub"), "HF_HUB_OFFLINE": "1"}

    def run(*arguments, check=True):
        how = {"env": os.environ | offline, "input": "\n", "capture_output": True, "text": True, "timeout": 600}
        done = subprocess.run([PYTHON, *map(str, arguments)], **how, check=False)
        assert not (check and done.returncode), done.stderr[-3000:]
        return done

    found = "import importlib.util as u; assert all(map(u.find_spec, ['armloop', 'lerobot', 'datasets']))"
    if run("-c", found, check=False).returncode:
        pytest.skip("LeRobot is not installed beside armloop")
    source = shutil.copytree(Path(__file__).parents[2] / "integrations" / "lerobot_robot_armloop", folder / "source")
    run("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", folder, source)
    shutil.copy(Path(__file__).with_name("lerobot_parts.py"), folder / "lerobot_camera_grey.py")
    (record := folder / "lerobot_camera_grey-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: lerobot_camera_grey\nVersion: 1\n")
    return run


@contextlib.contextmanager
def arm_named(name, start, off=0):
    """Yield an emulated SO-101 with both calibrations. LeRobot's sweeps stop `off` counts short of their upper ends."""
    with emulate("so101", set={"emulator.start": start}) as rig:
        entries = {}
        for key, joint in load_calibration(shutil.copy(rig.calibration, f"{name}.yaml")).joints.items():
            ends = joint.range if key == "gripper" else np.abs(joint.range).min() * np.array([-1, 1])  # round the zero
            low, high = sorted(round((joint.zero + joint.sign * end) / TICK) for end in ends)
            entries[key] = {"id": joint.id, "drive_mode": int(key == "gripper" and joint.sign > 0)}
            entries[key] |= {
                "homing_offset": joint.settings["homing_offset"],
                "range_min": low,
                "range_max": high - off,
            }
        Path(f"{name}.json").write_text(json.dumps(entries))
        yield rig


@contextlib.contextmanager
def leader():
    with arm_named("leader", POSE) as rig:
        rig.order(hand=POSE)
        yield [
            "--teleop.type=so101_leader",
            f"--teleop.port={rig.port}",
            "--teleop.id=leader",
            "--teleop.calibration_dir=.",
        ]


def command(name):
    return "-m", f"lerobot.scripts.lerobot_{name}", "--robot.type=armloop", f"--robot.out={name}.mcap"


def test_the_plug_in_reads_what_lerobot_reads(lerobot):
    with arm_named("follower", POSE | {"gripper": 0.3}, off=120) as rig:
        pairs = json.loads(lerobot("-m", "lerobot_camera_grey", "read", rig.port).stdout.splitlines()[-1])
    for ours, theirs in pairs:
        assert ours == pytest.approx(theirs, abs=0.7)


def test_teleoperate_on_a_port(lerobot):
    with leader() as teleop, arm_named("follower", {}) as rig:
        robot = [f"--robot.port={rig.port}", "--robot.id=follower", "--robot.calibration_dir=."]
        refusal = lerobot(*command("teleoperate"), *robot, *teleop, check=False).stderr
        assert f"armloop calibrate --arm so101 --port {rig.port} --from-lerobot follower.json" in refusal
        lerobot(*command("teleoperate"), *robot, "--robot.calibration=follower.yaml", *teleop, "--teleop_time_s=5")
        positions = rig.order()["positions"]
    assert {name: positions[name] for name in POSE} == pytest.approx(POSE, abs=0.02)
    lerobot("-c", REPLAYS, "teleoperate.mcap")


def test_record_then_replay_and_run_a_policy(lerobot):
    dataset, pose = (
        ["--dataset.repo_id=test/episode", "--dataset.root=dataset", "--play_sounds=false"],
        [*POSE.values()],
    )
    with leader() as teleop:
        lerobot(
            *command("record"), "--robot.emulate=true", CAMERA, *teleop, *dataset, "--dataset.single_task=Lift",
            "--dataset.num_episodes=1", "--dataset.episode_time_s=5", "--dataset.push_to_hub=false",
        )  # fmt: skip
    loaded = json.loads(lerobot("-m", "lerobot_camera_grey", "policy").stdout.splitlines()[-1])
    assert loaded["names"] == [f"{name}.pos" for name in [*POSE, "gripper"]] and loaded["frames"] > 30
    assert loaded["robot_type"] == "armloop_so101" and loaded["image"] == pytest.approx([3, 48, 64, 0.4], abs=0.02)
    assert loaded["action"][:5] == pytest.approx(np.degrees(pose), abs=1)
    assert loaded["observation.state"] == pytest.approx(loaded["action"], abs=1.5)

    lerobot(*command("replay"), "--robot.tracking=plain", *dataset, "--dataset.episode=0")
    arm, q = armloop.load_arm("so101"), armloop.load_trial("replay.mcap").q[-1]
    sag = arm.holding_torque(q) / arm.actuators.kp
    assert np.abs(sag).max() > 0.04 and np.radians(loaded["action"][:5]) - q == pytest.approx(sag, abs=0.02)

    policy = ["--policy.path=policy", "--task=Lift", "--duration=4", "--return_to_initial_position=false"]
    lerobot(*command("rollout"), "--robot.emulate=true", CAMERA, *policy, "--play_sounds=false")
    trial = armloop.load_trial("rollout.mcap")
    assert np.ptp(trial.q[:, 1]) > 0.5 and trial.outcome == "completed"
    lerobot("-c", REPLAYS, "rollout.mcap")
