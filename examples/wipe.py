"""Wipe a table with 5 N, on the emulated OpenArm. For a real one, give `port=` in place of `emulate` and the world."""

import numpy as np

import armloop

FORCE, HEIGHT, HAND = 5.0, 0.3, [np.pi, -1.0, 0.0]  # N, m, and roll, pitch and yaw: the fingers slant down


def table(height):
    return {"center": [0.36, -0.1, height - 0.01], "size": [0.35, 0.35, 0.02]}


settings = {
    "scene.obstacles": [table(HEIGHT)],
    "world.obstacles": [table(HEIGHT + 0.005)],  # it is not quite where the scene says
    "emulator.clock": "stepped",
}
with armloop.connect("openarm", emulate=True, set=settings) as robot:
    above = HEIGHT + 0.035
    robot.move_to([0.32, -0.15, above], HAND)
    robot.may_touch("obstacle 1")  # only now, or the way here might have led through it
    robot.comply(stiffness=[500, 500, 0, 30, 30, 30], force=[0, 0, -FORCE])  # returns once the fingers press
    began = robot.state.time
    for x, y in [(0.32, -0.03), (0.36, -0.03), (0.36, -0.15), (0.4, -0.15), (0.4, -0.03)]:
        robot.move_line([x, y, above])
    ended = robot.state.time
    robot.comply(None)
    robot.move_line([0.4, -0.03, above + 0.05])

trial = robot.trial
force = trial.signals["contact_force"][(trial.time > began) & (trial.time < ended)]  # the emulator's truth
print(f"The force was {force.mean():.2f} N on average, and {np.sqrt(np.mean((force - FORCE) ** 2)):.2f} N off (rms).")
