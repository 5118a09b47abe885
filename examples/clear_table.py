"""Clear a table: pick up each ball, and throw it into a bin that is out of the arm's reach.

Run `python clear_table.py`, and then `armloop replay TRIAL --video table.gif` on the trial that it names.
On a real arm, give `connect` a port, and tell where the balls are with `robot.observe_objects`.
"""

import math

import armloop

RADIUS, MASS = 0.02, 0.03  # of a ball; m and kg
TABLE = {"center": [0.35, -0.2, 0.15], "size": [0.3, 0.36, 0.3]}
BIN, DIAMETER = [1.1, 0.35, 0.2], 0.15  # the middle of its mouth
PLACES = [(0.26, -0.08), (0.33, -0.12), (0.25, -0.2), (0.31, -0.22)]


def scene(places):
    """Return the table with a ball at each of `places`, and the bin as a ring of staves."""
    staves, middle = [], DIAMETER / 2 + 0.003
    for yaw in (index * math.tau / 12 for index in range(12)):
        center = [BIN[0] + middle * math.cos(yaw), BIN[1] + middle * math.sin(yaw), BIN[2] / 2]
        staves.append({"center": center, "size": [0.006, 0.29 * DIAMETER, BIN[2]], "orientation": [0, 0, yaw]})
    balls = {
        f"ball{index}": {"center": [x, y, TABLE["size"][2] + RADIUS], "radius": RADIUS, "mass": MASS}
        for index, (x, y) in enumerate(places, 1)
    }
    return {"obstacles": [TABLE, *staves], "objects": balls}


def pick_and_throw(robot, name):
    robot.pick(name, speed=0.8)
    return robot.throw(BIN, diameter=DIAMETER, start=robot.arm.home, speed=0.8)


if __name__ == "__main__":
    with armloop.connect("openarm", set={"scene": scene(PLACES)}) as robot:
        for name in robot.state.objects:
            print(f"{name}: {1000 * pick_and_throw(robot, name)['miss_m']:.0f} mm from the middle of the bin")
        robot.wait(0.5)
    print(robot.trial.path)
