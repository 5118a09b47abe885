"""The reference behind `follow`, by itself."""

from types import SimpleNamespace

import numpy as np

import armloop
from armloop.controllers.following.pursuit import Pursuit
from armloop.tasks import Reach


def test_a_joint_stops_within_its_range_while_the_others_are_busy():
    arm, random = armloop.load_arm("so101"), np.random.default_rng(0)
    envelope = Reach(arm, 0.01).envelope
    open_space = SimpleNamespace(is_blocked=lambda *_: False, steer=lambda q, v, least, most: v)
    pursuit, goal, poses = Pursuit(envelope, open_space, 0.01, 4.0, 0.02), arm.home.copy(), []
    pursuit.start(arm.home, 0 * arm.home)
    for _ in range(600):
        goal[:], speed = pursuit.q, np.zeros(arm.n)
        goal[4], speed[0] = envelope.low[4], 3.0 * random.choice([-1, 1])
        pursuit.advance(goal, speed, SimpleNamespace(q=pursuit.q, tool_jacobian=np.zeros((3, arm.n))), 1.0)
        poses.append(pursuit.q[4])
    assert envelope.low[4] < min(poses) < envelope.low[4] + 0.03
