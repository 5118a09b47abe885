"""LeRobot's own classes and armloop take turns on one emulated arm, and each calibrates once.

ARMLOOP_LEROBOT_PYTHON names a Python that has `lerobot[feetech,dynamixel,damiao]`, unless this one has it.
"""

import contextlib
import importlib.util
import json
import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from emulated import Stepped, wired

import armloop
from armloop.hw.emulator.terminal import Terminal
from armloop.hw.emulator.wire import SteppedLink
from armloop.launch import release, run
from armloop.launch.devices.calibrating import calibrate, stand_in

PYTHON = os.environ.get("ARMLOOP_LEROBOT_PYTHON") or (importlib.util.find_spec("lerobot") and sys.executable)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON, reason="LeRobot is not installed")]


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Lerobot:
    """The client's process, and the person who follows its prompts. The port is served only during its turns."""

    def __init__(self, arm, rig, terminal, process):
        self.arm, self.bench, self.terminal, self.process, self.read = arm, rig.bench, terminal, process, 0

    def expect(self, text):
        """Wait for this in the output, and return the rest of its line."""

        def found():
            output = Path("output").read_text()
            assert self.process.poll() is None, output[-2000:]
            return output.find(text, self.read) + 1 and output

        output = until(found)
        self.read = output.index(text, self.read) + len(text)
        return output[self.read :].partition("\n")[0]

    def say(self, text=""):
        print(text, file=self.process.stdin, flush=True)

    def hold(self, pose):
        self.bench.move_by_hand(pose)
        until(lambda: all(abs(self.bench.positions[name] - q) < 1e-9 for name, q in pose.items()))

    def follow_prompts(self):
        spans = {mount.name: mount.span for mount in self.bench.mounts}
        if self.arm == "openarm":
            self.expect("Press ENTER when ready")
            self.hold(dict.fromkeys(spans, 0.0) | {"joint2": -math.pi / 2, "gripper": spans["gripper"][1]})
            return self.say()
        self.expect("middle of their range")
        self.hold({name: sum(span) / 2 + 0.05 for name, span in spans.items()})
        self.say()
        self.expect("Recording positions")
        for end in 0, 1:
            self.hold({name: span[end] for name, span in spans.items() if name != "wrist_roll"})
            self.read = len(Path("output").read_text())
            self.expect("NAME"), self.expect("NAME")  # it has read the joints there
        robot = wired(self.arm)
        self.hold(dict(zip(robot.joints, robot.rest, strict=True)) | {"gripper": spans["gripper"][1] / 2})
        return self.say()

    def turn(self, joint, first=False):
        """Have it turn one joint by 15°. Return its readings, and the joints' true positions, before it lets go."""
        self.terminal.running, thread = True, threading.Thread(target=self.terminal.serve)
        thread.start()
        try:
            self.say(json.dumps({"calibrate": first, "changes": {f"{joint}.pos": 15}}))
            if first:
                self.follow_prompts()
            self.expect("MOVED")
            settled = self.bench.time + 0.5
            until(lambda: self.bench.time > settled)
            truth = self.bench.physics.q
            self.say()
            report = json.loads(self.expect("REPORT"))
        finally:
            self.terminal.running = False
            thread.join()
        assert report["calibrated"]
        assert report["after"][f"{joint}.pos"] - report["before"][f"{joint}.pos"] == pytest.approx(15, abs=4)
        return np.radians(list(report["after"].values()))[: len(truth)], truth


@contextlib.contextmanager
def lerobot_on(arm, rig):
    with contextlib.closing(Terminal(rig.emulator)) as terminal, Path("output").open("w") as output:
        command = [PYTHON, "-u", Path(__file__).with_name("lerobot_client.py"), arm, terminal.port]
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        options = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "text": True, "env": environment}
        with subprocess.Popen(command, **options) as process:
            try:
                yield Lerobot(arm, rig, terminal, process)
            finally:
                process.kill()


def armloops_turn(arm, rig, calibration):
    link = SteppedLink(rig.emulator)
    link.wait(link.now() + 2)  # the arm that was let go comes to lie
    trial = run("reach", arm=arm, controller="lqr", port=link, calibration=calibration)
    assert trial.summary["outcome"] == "completed"
    assert math.dist(armloop.load_arm(arm).tool_position(rig.q), trial.metrics["target"]) < 0.01
    release(arm, link, calibration=calibration, prompt=lambda text: None)


@pytest.mark.parametrize(("arm", "joint"), [("so101", "wrist_roll"), ("koch", "wrist_roll"), ("openarm", "joint_5")])
def test_lerobot_and_armloop_take_turns(arm, joint):
    robot = wired(arm)
    zeros = {name: {"zero": 2.4 + 0.37 * index} for index, name in enumerate(robot.joints)}
    devices = {} if arm == "openarm" else zeros | {"gripper": {"zero": 5.2, "sign": -1}}
    rig = Stepped(arm, start={}, devices=devices)

    def by_hand(out):
        link = SteppedLink(rig.emulator)
        calibrate(arm, link, out=out, guide=stand_in(link))
        rig.bench.move_by_hand(dict(zip(robot.joints, robot.rest, strict=True)))
        link.wait(link.now() + 3)

    by_hand("earlier.yaml")
    with lerobot_on(arm, rig) as lerobot:
        read, truth = lerobot.turn(joint, first=True)
        armloops_turn(arm, rig, "earlier.yaml")
        by_hand("later.yaml") if arm == "koch" else calibrate(arm, from_lerobot="arm.json", out="later.yaml")
        for _ in range(2):
            armloops_turn(arm, rig, "later.yaml")
            again, moved = lerobot.turn(joint)
            assert again - read == pytest.approx(moved - truth, abs=0.02)  # its zeros are where they were
