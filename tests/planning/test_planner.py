"""`Planner.path`, judged by MuJoCo."""

import itertools
import pickle

import numpy as np
import pytest

from armloop import InputError, load_arm
from armloop.dynamics.compiler import kernel
from armloop.dynamics.contacts import ContactQuery
from armloop.planning import Planner, Trajectory
from armloop.planning.validation import limit_violation

SHELF = [
    {"center": [0.28, 0, 0.12], "size": [0.2, 0.01, 0.24], "orientation": [0, 0, 0.2]},
    {"center": [0.1, 0.25, 0.1], "radius": 0.02, "height": 0.2, "orientation": [0.3, 0, 0]},
    {"center": [0.1, -0.25, 0.2], "vertices": [[0, 0, 0], [0.1, 0, 0], [0, 0.05, 0], [0, 0, 0.1]]},
]
LEFT, RIGHT = np.array([[0.6, 0, 0, 0.5, 0], [-0.8, 0, 0, 0.5, 0]])


@pytest.fixture(scope="module")
def arm():
    return load_arm("so101")


def depths(query, path):
    """Return poses close together along a path, and how deep the arm is in anything at each."""
    poses = np.vstack([np.linspace(a, b, 2 + int(np.abs(b - a).max() / 0.01)) for a, b in itertools.pairwise(path)])
    return poses, np.array([max((-contact.distance for contact in query.at(q)), default=0.0) for q in poses])


def test_paths_between_any_free_poses_touch_nothing(arm):
    planner, query = Planner(arm), ContactQuery(load_arm("so101", {"obstacles": SHELF}, home=LEFT.tolist()).robot)
    planner.set_obstacles(SHELF)
    poses = np.random.default_rng(3).uniform(arm.limits.low, arm.limits.high, (150, arm.n))
    detours = 0
    for start, goal in itertools.pairwise(q for q in poses if not list(query.at(q))):
        path = planner.path(start, goal)
        assert np.array_equal(path[[0, -1]], [start, goal]) and not depths(query, path)[1].any()
        assert (path >= arm.limits.low).all() and (path <= arm.limits.high).all()
        detours += len(path) > 2
    assert detours >= 10


def test_new_obstacles_compile_nothing_and_the_answer_is_always_the_same(arm, monkeypatch):
    planner = Planner(arm)
    monkeypatch.setattr(kernel.Kernel, "__init__", None)
    assert len(planner.path(LEFT, RIGHT)) == 2
    planner.set_obstacles(SHELF)
    path = planner.path(LEFT, RIGHT)
    assert len(path) > 2 and np.array_equal(path, planner.path(LEFT, RIGHT))
    monkeypatch.undo()
    assert np.array_equal(path, pickle.loads(pickle.dumps(planner)).path(LEFT, RIGHT))
    planner.may_touch("obstacle 1")
    assert len(planner.path(LEFT, RIGHT)) == 2


def test_no_path_says_why(arm):
    planner = Planner(arm)
    planner.set_obstacles([{"center": arm.tool_position(LEFT), "radius": 0.01}])
    assert planner.path(RIGHT, LEFT) is None and "At the goal, " in planner.failure and "obstacle 1" in planner.failure
    assert planner.path(LEFT, RIGHT) is None and "At the start, " in planner.failure
    pendulum = load_arm("pendulum", limits={"pivot": {"position": [-2, 2], "torque": 50}})
    planner = Planner(pendulum)
    planner.set_obstacles([{"center": pendulum.tool_position([0.0]), "radius": 0.01}])
    assert planner.path([-1], [1]) is None and "ran out of time" in planner.failure
    assert planner.path([0.5], [1]) is not None and planner.failure is None


@pytest.mark.parametrize(
    "degrees", [(-0.1, -103, 96.5, 71.3, -0.2), (-0.7, -104.2, 96.5, 71.9, -89.5), (-4.3, -104.2, 96.8, -101.6, 17.5)]
)
def test_a_folded_arm_is_led_out_and_gets_no_deeper(degrees):
    start = np.radians(degrees)
    joints = ("shoulder_lift", "elbow_flex", "wrist_flex")
    arm = load_arm("so101", limits={joint: {"position": [-1.9, 1.9]} for joint in joints})
    poses, deep = depths(ContactQuery(arm.robot), Planner(arm).path(start, arm.home))
    assert deep[0] > 0.004 and deep.max() <= deep[0] + 0.001 and not deep[np.abs(poses - start).max(axis=1) > 0.6].any()


def test_mistakes_are_refused(arm):
    planner = Planner(arm)
    for start, goal in ((LEFT[:4], RIGHT), (LEFT, [np.nan] * 5), (LEFT, 30 * RIGHT), (30 * LEFT, RIGHT), ("a", None)):
        with pytest.raises(InputError):
            planner.path(start, goal)
    for obstacles in ([{"center": [300, 0, 100], "radius": 0.1}], [{"center": [0, 1, 0]}], None):
        with pytest.raises(InputError):
            planner.set_obstacles(obstacles)
    for dt in (0, -0.01, np.nan, "0.01", 10):
        with pytest.raises(InputError, match="dt is"):
            Planner(arm, dt)


def test_a_path_that_ends_in_an_obstacle_gets_no_trajectory(arm):
    planner = Planner(arm)
    planner.set_obstacles([{"center": arm.tool_position(LEFT), "radius": 0.01}])
    for path, end in (([RIGHT, LEFT], "goal"), ([LEFT, RIGHT], "start")):
        with pytest.raises(InputError, match=f"At the {end}, .*obstacle 1"):
            planner.trajectory(path)
    planner.may_touch("obstacle 1")
    assert planner.trajectory([RIGHT, LEFT]).q[-1] == pytest.approx(LEFT)


def test_a_plan_is_checked_between_its_knots(arm):
    planner, plan = Planner(arm), Trajectory.through(np.array([LEFT, LEFT, RIGHT, RIGHT]), 1.0)
    assert limit_violation(arm, planner.envelope, plan, planner.checker) is None
    planner.set_obstacles([{"center": arm.tool_position((LEFT + RIGHT) / 2), "size": [0.02, 0.001, 0.02]}])
    assert "run into the scene or itself at 1.00 s" in limit_violation(arm, planner.envelope, plan, planner.checker)
