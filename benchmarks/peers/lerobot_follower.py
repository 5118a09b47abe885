"""LeRobot's own SO-101 follower on a port. Reads a request as JSON, and prints when it read which encoder counts.

The request has the `port`, the `rate` (Hz), the `goals` in counts, a row for each period, and the servos' `offsets`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig

request, readings = json.load(sys.stdin), []
names = list(request["offsets"])
with tempfile.TemporaryDirectory() as folder:
    calibration = {
        name: {"id": id, "drive_mode": 0, "homing_offset": offset, "range_min": 0, "range_max": 4095}
        for id, (name, offset) in enumerate(request["offsets"].items(), start=1)
    }
    Path(folder, "arm.json").write_text(json.dumps(calibration))
    robot = SO101Follower(SO101FollowerConfig(port=request["port"], id="arm", calibration_dir=Path(folder)))
    robot.bus.default_timeout = 2000  # ms: the emulator may share a busy core
    robot.connect(calibrate=False)
    began = time.monotonic()
    while (now := time.monotonic() - began) < len(request["goals"]) / request["rate"]:
        row, seen = int(now * request["rate"]), robot.get_observation()
        readings.append([now, *(seen[f"{name}.pos"] * 4095 / 360 + 2047.5 for name in names[:-1])])
        goal = zip(names, request["goals"][row], strict=False)
        robot.send_action({f"{name}.pos": (counts + 0.5 - 2047.5) * 360 / 4095 for name, counts in goal})
        time.sleep(max((row + 1) / request["rate"] - time.monotonic() + began, 0))
    robot.disconnect()
print(json.dumps(readings))
