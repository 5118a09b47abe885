"""A policy that takes 50 to 200 ms to make half a second of goals. The arm goes on with one chunk until the next.

Give `connect` a `port` or `realtime=True`, and put your network in place of `policy`. Here, its time is simulated.
"""

import numpy as np

import armloop

DT, ROWS, SPEED, RADIUS = 1 / 30, 16, 0.1, 0.05  # s between goals; and of the circle that the tool draws, m/s and m
random = np.random.default_rng(0)


def policy(robot, state, centre):
    """Return the tool's next positions, the first of them for the time of `state`. No two chunks quite agree."""
    robot.wait(random.uniform(0.05, 0.2))
    angles = SPEED / RADIUS * (state.time + DT * np.arange(ROWS))
    circle = RADIUS * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    return centre + circle + random.normal(0, 0.002, 3)


with armloop.connect("so101") as robot:
    centre = robot.arm.tool_position(robot.arm.home) - [RADIUS, 0, 0]
    while (seen := robot.state).time < 8:
        # With `start`, the rows that went by while the policy was thinking are skipped.
        robot.follow(position=policy(robot, seen, centre), dt=DT, start=seen.time)
    robot.wait()

trial = robot.trial
speeds = np.linalg.norm(robot.arm.tool_velocity(trial.q, trial.v), axis=1)[(trial.time > 1) & (trial.time < 8)]
print(f"The policy meant {SPEED} m/s, and the tool kept between {speeds.min():.3f} and {speeds.max():.3f}.")
print("The trial replays bit for bit:", armloop.replay(trial).identical)
