"""LeRobot's own robot classes on a port. Runs in LeRobot's Python, and knows nothing of armloop.

Each line of input is a JSON order for one turn: connect, send the `changes` to what it reads, and disconnect. LeRobot's
prompts are answered on the same input.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import can
from lerobot.robots.koch_follower import KochFollower, KochFollowerConfig
from lerobot.robots.openarm_follower import OpenArmFollower, OpenArmFollowerConfig
from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig


@contextlib.contextmanager
def robot_on(arm, port):
    common = {"id": "arm", "calibration_dir": Path()}
    if arm != "openarm":
        if arm == "so101":
            robot = SO101Follower(SO101FollowerConfig(port=port, **common))
        else:
            robot = KochFollower(KochFollowerConfig(port=port, use_degrees=True, **common))
        robot.bus.default_timeout = 2000  # ms: the emulator may share a busy core
        yield robot
        return
    # LeRobot sets the data rate of CAN FD only on SocketCAN. A virtual bus, bridged to the port, stands in for that.
    timing = can.BitTimingFd.from_sample_point(80_000_000, 1_000_000, 75, 5_000_000, 75)
    with (
        can.Bus(port, "slcan", timing=timing, sleep_after_open=0) as wire,
        can.Bus("arm", "virtual") as near,
        can.Notifier(wire, [near.send], 0.05),
        can.Notifier(near, [wire.send], 0.05),
    ):
        yield OpenArmFollower(OpenArmFollowerConfig(port="arm", can_interface="virtual", side="right", **common))


def observe(robot):
    """The last of several readings, since LeRobot repeats an old one if a CAN reply is late."""
    for _ in range(5):
        time.sleep(0.02)
        seen = robot.get_observation()
    return seen


for line in iter(sys.stdin.readline, ""):
    order = json.loads(line)
    with robot_on(*sys.argv[1:]) as robot:
        robot.connect(calibrate=order["calibrate"])
        before = observe(robot)
        for step in range(1, 31):
            changes = order["changes"]
            robot.send_action({key: at + changes.get(key, 0) * min(step / 20, 1) for key, at in before.items()})
            time.sleep(1 / 30)
        print("\nMOVED", flush=True)
        input()
        report = {"calibrated": robot.is_calibrated, "before": before, "after": observe(robot)}
        robot.disconnect()
    print("\nREPORT", json.dumps(report), flush=True)
