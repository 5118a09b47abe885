"""Timed paths, against closed forms, an optimiser, and MuJoCo's own dynamics and contacts."""

import functools

import mujoco
import numpy as np
import pytest
from scipy.optimize import linprog

import armloop
from armloop.common.errors import InputError
from armloop.dynamics import load_arm
from armloop.planning import Planner
from armloop.planning.coasting import lack_of_room
from armloop.planning.curves import Curve

SPEED, ACCELERATION = 2.0, 10.0
GANTRY = """<mujoco><worldbody><body pos="0 0 1"><joint name="x" type="slide" axis="1 0 0" range="-5 5"/>
<joint name="y" type="slide" axis="0 1 0" range="-5 5"/><geom size=".02" mass="2"/><site name="tool"/></body>
</worldbody></mujoco>"""


@pytest.fixture(scope="module")
def gantry(tmp_path_factory):
    """Returns planners for a ball of 2 kg that slides in a plane."""
    path = tmp_path_factory.mktemp("gantry") / "arm.xml"
    path.write_text(GANTRY)

    @functools.cache
    def planner(jerk=500, torque=1000):
        limits = {"speed": SPEED, "acceleration": ACCELERATION, "jerk": jerk, "torque": torque}
        return Planner(load_arm(path, limits={"x": limits, "y": limits}))

    return planner


def peaks(motion):
    """Return the greatest speed, acceleration and jerk, from the positions alone."""
    q = np.pad(motion.q, ((3, 3), (0, 0)), "edge")
    return np.array([np.abs(np.diff(q, order, axis=0)).max() / motion.step**order for order in (1, 2, 3)])


def least_time(distance, jerk):
    """Of a jerk-limited move from rest to rest: the double S, if the speed leaves the acceleration time to build."""
    ramp = ACCELERATION / jerk
    if distance <= 2 * ACCELERATION * ramp**2:
        return 4 * (distance / (2 * jerk)) ** (1 / 3)
    if distance <= SPEED * (SPEED / ACCELERATION + ramp):
        return ramp + np.sqrt(ramp**2 + 4 * distance / ACCELERATION)
    return distance / SPEED + SPEED / ACCELERATION + ramp


@pytest.mark.parametrize("jerk", [60, 500])
@pytest.mark.parametrize("distance", [0.05, 0.3, 0.7, 4])
def test_a_free_move_takes_nearly_the_least_time(gantry, distance, jerk):
    path = [[0, 0], [distance, -distance / 3]]
    motion = gantry(jerk).trajectory(path, speed=1)
    assert 1 <= motion.duration / least_time(distance, jerk) < 1.15
    assert (peaks(motion) <= np.array([SPEED, ACCELERATION, jerk]) * 1.00001).all()
    assert (motion.q[[0, -1]] == path).all() and not motion.v[[0, -1]].any()
    assert motion.q[:, 1] == pytest.approx(-motion.q[:, 0] / 3)


def time_by_linear_program(curve):
    """Return the least time along a curve without a jerk limit: all the squared speeds are made as large as can be."""
    count, unit = len(curve.places), np.eye(len(curve.places))
    rate, mean = np.diff(unit, axis=0) / (2 * curve.widths), (unit[1:] + unit[:-1]) / 2
    rows = np.vstack([curve.tangents[:, [j]] * rate + curve.bends[:, [j]] * mean for j in range(2)])
    caps = SPEED**2 / np.maximum((curve.slopes**2).max(axis=1), 1e-9) * (np.arange(count) % (count - 1) > 0)
    bounds = np.c_[np.zeros(count), caps]
    speeds = np.sqrt(
        linprog(-np.ones(count), np.vstack([rows, -rows]), [ACCELERATION] * 2 * len(rows), bounds=bounds).x
    )
    return (2 * curve.widths[:, 0] / (speeds[1:] + speeds[:-1])).sum()


def test_a_path_is_taken_at_speed_through_its_corners(gantry):
    for path in np.random.default_rng(1).uniform(-1.5, 1.5, (4, 5, 2)):
        motion = gantry().trajectory(path, speed=1)
        assert 1 <= motion.duration / time_by_linear_program(Curve.rounded(path, np.ones(2), np.ones(3))) < 1.12
        assert (peaks(motion) <= np.array([SPEED, ACCELERATION, 500]) * 1.00001).all()
        assert motion.duration < 0.9 * sum(least_time(span, 500) for span in np.abs(np.diff(path, axis=0)).max(axis=1))
        assert gantry().trajectory(path, speed=0.25).duration == pytest.approx(4 * motion.duration, rel=0.02)


def test_a_weak_motor_sets_the_acceleration(gantry):
    assert 0.6 * 3 < peaks(gantry(torque=6).trajectory([[0, 0], [1, 1], [2, 0]], speed=1))[1] < 6 / 2


@pytest.mark.parametrize("gap", [0.3, 0.03, 0.001])
def test_a_corner_is_cut_only_as_far_as_it_is_clear(gantry, gap):
    planner = Planner(gantry().arm)
    planner.set_obstacles([{"center": [1.52 + gap, -0.52 - gap, 1], "size": [1, 1, 1]}])
    for speed in (1, None):
        motion = planner.trajectory([[1, -1], [1, 0], [2, 0]], speed)
        between = np.linspace(motion.q[:-1], motion.q[1:], 10).reshape(-1, 2)
        outside = np.maximum(np.abs(between - [1.52 + gap, -0.52 - gap]) - 0.5, 0)
        assert np.linalg.norm(outside, axis=1).min() > 0.02
        assert (peaks(motion) <= np.array([SPEED, ACCELERATION, 500]) * 1.00001).all()
        assert gap < 0.01 or np.abs(motion.v[10:-10]).max(axis=1).min() > 0.01
    with pytest.raises(InputError, match="touches something after waypoint 2"):
        planner.trajectory([[0, 0], [1, -1], [2, 0]])


def test_odd_paths(gantry):
    planner = gantry()
    for path in ([[1, 1]], [[1, 1]] * 3, [[0, 0], [1, 0], [1, 0], [0, 0]], [[0, 0], [1e-7, 0], [1, 0], [2, 0]]):
        motion = planner.trajectory(path, speed=1)
        assert motion.q[[0, -1]] == pytest.approx(np.array(path)[[0, -1]]) and peaks(motion)[2] < 500.01
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 2000)).view(float).reshape(-1, 2)
    assert 4 * np.sqrt(2) / SPEED < planner.trajectory(circle, speed=1).duration < 3.6
    for path, cause in ((None, "none was found"), ([[0, 0], [6, 0]], "Waypoint 2 puts 'x'"), ([[0, 0, 0]], "shape")):
        with pytest.raises(InputError, match=cause):
            planner.trajectory(path)


@pytest.mark.parametrize("name", ["so101", "openarm"])
def test_mujoco_finds_the_torques_within_what_the_motors_give(name):
    arm = load_arm(name, {"floor": None})
    model, data, planner = arm.robot.model, mujoco.MjData(arm.robot.model), Planner(arm)
    motion = planner.trajectory(arm.home + np.outer([0, 1, -0.3], np.linspace(0.9, -0.3, arm.n)), speed=1)
    for q, v, a in zip(motion.q, motion.v, motion.a, strict=True):
        arm.robot.place(data, q, v)
        data.qacc[arm.robot.dofs] = a
        mujoco.mj_inverse(model, data)
        least, most = arm.robot.torque_range(v)
        assert (least <= data.qfrc_inverse[arm.robot.dofs]).all() and (data.qfrc_inverse[arm.robot.dofs] <= most).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "emulate"), [("iiwa14", False), ("openarm", False), ("so101", False), ("openarm", True), ("so101", True)]
)
def test_the_safety_layer_leaves_the_fastest_moves_alone(name, emulate):
    world = {"world.mass_scale": 1.05, "world.delay": 0.002} | ({"emulator.clock": "stepped"} if emulate else {})
    with armloop.connect(name, emulate=emulate, set=world) as robot:
        arm, random, moves = robot.arm, np.random.default_rng(21), 0
        robot.move_joints(arm.home + 0.3)
        while moves < 6:
            try:
                robot.move_joints(random.uniform(arm.limits.low + 0.1, arm.limits.high - 0.1), speed=1)
                moves += 1
            except InputError:  # in collision, or with no room to coast
                pass
    assert not robot.trial.summary["interventions"] and np.abs(robot.trial.v).max() > 2


@pytest.mark.parametrize(("gap", "refused"), [(0.001, True), (0.006, False)])
def test_coasting_needs_room_beside_its_way_too(gantry, gap, refused):
    planner = Planner(gantry().arm)
    planner.set_obstacles([{"center": [0.09, 0.03 + gap, 1], "radius": 0.01}])
    q, v, laws = np.zeros((1, 2)), np.array([[1.0, 0]]), np.zeros((1, 5, 2))
    laws[:, 2] = 200  # N/m, on which 2 kg at 1 m/s swing out by 0.1 m
    assert bool(lack_of_room(planner.arm, planner.checker, np.zeros(1), q, v, laws)) == refused
