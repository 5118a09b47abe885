"""A leader arm drives a follower: two connections at once.

python leader_follower.py                                   both arms are emulated, and so is the hand
python leader_follower.py LEADER_PORT LEADER.yaml FOLLOWER_PORT FOLLOWER.yaml     two SO-101s, until Ctrl-C
"""

import math
import sys
from contextlib import ExitStack, suppress

import numpy as np

import armloop
from armloop.launch import emulate

RATE = 50  # Hz; any will do

with ExitStack() as stack, suppress(KeyboardInterrupt):
    hand, seconds = None, math.inf
    if len(sys.argv) == 5:
        leader_port, leader_calibration, port, calibration = sys.argv[1:]
    else:
        hand, seconds = stack.enter_context(emulate("so101")), 8.0
        leader_port, leader_calibration, port, calibration = hand.port, hand.calibration, None, None
    leader = stack.enter_context(armloop.connect("so101", leader_port, calibration=leader_calibration, passive=True))
    follower = stack.enter_context(armloop.connect("so101", port, emulate=not port, calibration=calibration))

    arm, began, gaps = follower.arm, follower.state.time, []
    while (time := follower.state.time - began) < seconds:
        if hand:
            pose = arm.home + math.sin(1.5 * time) * np.array([0.5, -0.2, 0.2, -0.3, 0.6])
            hand.order(hand=dict(zip(arm.joints, pose.tolist(), strict=True)))
        led = leader.state
        try:
            follower.follow(led.q, grip=led.grip)
        except armloop.InputError as error:  # such as a goal deep in the table: the last good one stands
            print(error)
        if hand and time > seconds / 2:
            gaps.append(math.dist(arm.tool_position(led.q), arm.tool_position(follower.state.q)))
        follower.wait(1 / RATE)
    print(
        f"Once it had caught up, the follower's tool was typically {1000 * np.median(gaps):.0f} mm from the leader's."
    )
