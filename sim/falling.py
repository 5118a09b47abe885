"""What an arm does when its torque goes off."""

import numpy as np

from armloop.common.arrays import Array
from armloop.dynamics.resting import bedded
from armloop.dynamics.robot import TOOL_SITE, Robot
from armloop.runtime.interface import Command
from armloop.sim.physics import Physics
from armloop.sim.spec import WorldSpec

SAFE_FALL = 0.1
"""The share of its length by which an arm may sink, with nobody supporting it."""

_SECONDS, _LOOK_EVERY = 2.0, 0.05  # an arm that gears slow down has come to lie by then


def fall(robot: Robot, q: Array) -> float:
    """Return the farthest that the tool moves (m) once the arm is let go at `q`."""
    physics = Physics(bedded(robot, [q]), WorldSpec(), q)
    physics.command(Command(*np.zeros((5, len(q)))))
    physics.refresh()
    tool = physics.data.site(TOOL_SITE).xpos
    before, drop = tool.copy(), 0.0
    for _ in range(round(_SECONDS / _LOOK_EVERY)):
        physics.advance(_LOOK_EVERY)
        drop = max(drop, float(np.linalg.norm(tool - before)))
    return drop
