"""The hardware commands as users run them: separate processes, a pseudo-terminal and the wall clock."""

import contextlib
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from emulated import ARMS, askew, six_joint_arm, wired

from armloop.common.errors import InputError
from armloop.common.files import write_yaml
from armloop.hw.transport.port import Port
from armloop.launch import emulate
from armloop.trials.trial import load_trial

COMMAND = [sys.executable, "-m", "armloop.cli"]
HANGING = """
import time, numpy as np
from armloop.runtime import Command

class Hangs:
    resets = 0
    def __init__(self, arm, task, dt): self.arm = arm
    def reset(self, state): Hangs.resets += 1
    def act(self, state):
        if self.resets > 1 and state.time > 0.5: time.sleep(60)  # not in the rehearsal
        q = self.arm.home + 0.15 * (1 - np.cos(3 * state.time)) * np.eye(self.arm.n)[0]
        return Command(q, 0.0, self.arm.actuators.kp, self.arm.actuators.kd, self.arm.holding_torque(q))
"""


@contextlib.contextmanager
def started(*arguments):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def result(*arguments, status=0):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def on(emulation, arm):
    return "--arm", arm, "--port", emulation.port, "--calibration", emulation.calibration


def pose(emulation):
    return np.array(list(emulation.order()["positions"].values()))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_emulate_serves_until_sigterm_and_scan_finds_it():
    with started("emulate", "--arm", "so101", "--json") as emulator:
        announced = json.loads(emulator.stdout.readline())
        assert Path(announced["calibration"]).is_file()
        found = result("scan", "--port", announced["port"])
        assert (found["family"], len(found["devices"])) == ("feetech", 6)
        with contextlib.closing(Port(announced["port"])), pytest.raises(InputError, match="another program"):
            Port(announced["port"])
        print('{"hand": {"elbo": 1}}', file=emulator.stdin)
        assert "elbow_flex" in json.loads(emulator.stdout.readline())["error"]
        emulator.terminate()
        assert emulator.wait(30) == 0
        assert emulator.stdout.read() == ""


@pytest.mark.parametrize(("name", "cause"), [("missing", "no such port"), ("plain.txt", "not a serial port")])
def test_a_port_that_cannot_be_opened_gets_one_message(name, cause):
    Path("plain.txt").touch()
    with pytest.raises(InputError, match=cause):
        Port(name)


@pytest.mark.slow
@pytest.mark.parametrize("arm", ARMS)
def test_a_run_on_a_noisy_port_then_release(arm):
    with emulate(arm, set=["emulator.lost=0.005", "emulator.corrupt=0.005"]) as emulation:
        metrics = result("run", "reach", *on(emulation, arm))["metrics"]
        assert np.linalg.norm(np.subtract(emulation.order()["tool"], metrics["target"])) < (
            0.005 if arm == "openarm" else 0.01
        )
        assert result("release", *on(emulation, arm))["lowered"]
        assert not any(emulation.order()["enabled"].values())


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["hang", signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("arm", ARMS)
def test_however_a_run_ends_the_arm_holds(arm, ending):
    robot = wired(arm)
    home = json.dumps(dict(zip(robot.joints, robot.home.tolist(), strict=True)))
    Path("hanging.py").write_text(HANGING)
    controller = "hanging:Hangs" if ending == "hang" else "lqr"
    with (
        emulate(arm, set=[f"emulator.start={home}"]) as emulation,
        started("run", "reach", "--controller", controller, "--out", "t.mcap", *on(emulation, arm)) as running,
    ):
        if ending != "hang":
            wait_for(lambda: np.abs(pose(emulation)[:-1] - robot.home).max() > 0.1)
            running.send_signal(ending)
        assert running.wait(120) == (-9 if ending == signal.SIGKILL else 3)
        ended = pose(emulation)
        time.sleep(1.0)
        left = pose(emulation)
        time.sleep(1.5)
        assert np.abs(left - ended).max() < 0.15
        assert np.abs(pose(emulation) - left).max() < 0.02
        assert all(emulation.order()["enabled"].values())
    if ending != signal.SIGKILL:
        assert ("hung" if ending == "hang" else "Ctrl-C") in load_trial("t.mcap").summary["reason"]


@pytest.mark.slow
def test_an_unplugged_cable_leaves_a_trial():
    ran = result(
        "run", "reach", "--arm", "so101", "--emulate", "--set", "emulator.faults=[{kind: unplug, at: 3.5}]", status=3
    )
    assert "disconnected" in ran["reason"]
    assert load_trial(ran["trial"]).outcome == "stopped"


@pytest.mark.slow
def test_a_person_takes_a_urdf_through_scan_calibrate_and_run(tmp_path):
    urdf, mapping = six_joint_arm(tmp_path, "dynamixel")
    write_yaml("true.yaml", mapping)
    robot = wired(urdf, bus=mapping["bus"])
    zero, poses = dict.fromkeys(robot.joints, 0.0), []
    for name, low, high in zip(robot.joints, robot.limits.low, robot.limits.high, strict=True):
        poses += [{name: 1.5}, {name: 0.0}] if high > 6 else [{name: high}, {name: low}]
    with emulate("true.yaml", set={"emulator.devices": askew(robot.joints)}) as emulation:

        def move(to):
            emulation.order(hand=to)
            wait_for(lambda: all(abs(emulation.order()["positions"][name] - q) < 1e-6 for name, q in to.items()))

        result("scan", "--port", emulation.port, "--arm", urdf, "--out", "six.yaml")
        with started("calibrate", "--arm", "six.yaml", "--port", emulation.port) as calibrating:
            for to in [zero, *poses]:
                while "Press Enter" not in (line := calibrating.stderr.readline()):
                    assert line
                move(to)
                print(file=calibrating.stdin)
            assert calibrating.wait(60) == 0
        move(dict.fromkeys(robot.joints, 0.1))
        metrics = result("run", "reach", "--arm", "six.yaml", "--port", emulation.port)["metrics"]
        assert np.linalg.norm(np.subtract(emulation.order()["tool"], metrics["target"])) < 0.01
