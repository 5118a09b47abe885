"""Telling one physical arm from another, so that work begun on one is never resumed on the other."""

import json
from pathlib import Path

from armloop.dynamics.robot import Robot
from armloop.launch.devices.ports import calibration_for


def arm_identity(robot: Robot, port: str | None, calibration: str | Path | None) -> str:
    """Return the port and the content of the calibration that a run would use, as text to hash."""
    return json.dumps([str(port), calibration_for(robot, calibration).as_json()], sort_keys=True)
