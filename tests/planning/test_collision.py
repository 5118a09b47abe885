"""Clearances and contacts on a slider whose distances are known in closed form."""

import numpy as np
import pytest

from armloop.dynamics import load_arm
from armloop.dynamics.contacts import ContactQuery
from armloop.dynamics.poses import PoseSampler
from armloop.dynamics.scene_spec import Obstacle
from armloop.planning import CollisionChecker

# The ball touches the wall from x = 0.4 on, and the loose cube from x = -0.3 down.
SLIDER = """<mujoco><worldbody><geom name="wall" type="box" pos=".6 0 1" size=".1 .5 .5"/>
<body name="ball" pos="0 0 1"><joint name="x" type="slide" axis="1 0 0" range="-.5 .5"/><geom size=".1"/>
<site name="tool"/></body>
<body name="cube" pos="-.5 0 1"><freejoint/><geom type="box" size=".1 .1 .1"/></body></worldbody></mujoco>"""


@pytest.fixture
def arm(tmp_path):
    (tmp_path / "slider.xml").write_text(SLIDER)
    return load_arm(tmp_path / "slider.xml", home=[0.0])


def test_clearance_is_the_distance_up_to_the_margin(arm):
    checker = CollisionChecker(arm)
    assert [checker.clearance(np.array([x])) for x in (0.2, 0.39, 0.43)] == pytest.approx([0.02, 0.01, -0.03], abs=1e-6)
    assert checker.collision(np.array([0.39])) is None
    assert checker.collision(np.array([0.43])) == "'ball' touches 'wall'"


def test_what_counts_is_watched_and_not_allowed(arm):
    query, at_cube = ContactQuery(arm.robot), np.array([-0.35])
    assert [query.describe(contact) for contact in query.at(at_cube)] == ["'ball' touches 'cube'"]
    assert PoseSampler(arm.robot).collision(at_cube) is None
    query.allowed[arm.robot.model.body("cube").id] = True
    assert not list(query.at(at_cube)) and list(query.at(np.array([0.45])))
    query.watched[:] = False
    assert not list(query.at(np.array([0.45])))


def test_an_end_excuses_only_what_it_is_near(arm):
    checker = CollisionChecker(arm)
    near = checker.tolerating([np.array([0.396])], np.ones(1))
    assert near.clearance(np.array([0.397])) == checker.margin and near.clearance(np.array([0.399])) < 0
    assert near.clearance(np.array([-0.295])) == pytest.approx(0.005, abs=1e-6)
    assert checker.clearance(np.array([0.397])) == pytest.approx(0.003, abs=1e-6)


def test_what_the_arm_lies_on_is_excused_only_near_that_pose(arm):
    end, parting = np.array([0.41]), np.array([0.405])
    lying = CollisionChecker(arm).tolerating([end], np.ones(1))
    assert lying.all_clear(np.linspace(end, [0.3])) and lying.clearance(np.array([0.412])) < 0
    # If a centimetre counted as a radian, the arm would have had to be clear by now.
    assert CollisionChecker(arm).tolerating([end], np.full(1, 0.01)).clearance(parting) < 0


def every_shape(random):
    """Return obstacles of each kind, turned at random, round an arm of about half a metre."""
    shapes = [{"radius": 0.04}, {"radius": 0.03, "height": 0.2}, {"size": [0.2, 0.002, 0.1]}, {"radius": 0.002}]
    shapes.append({"vertices": random.uniform(-0.06, 0.06, (20, 3)).tolist()})
    places = [[0.25 * np.cos(angle), 0.25 * np.sin(angle), 0.2] for angle in (-1.6, -0.9, 0.9, 1.3, 1.7)]
    return [
        {"center": place, "orientation": random.uniform(-3, 3, 3).tolist(), **shape}
        for place, shape in zip(places, shapes, strict=True)
    ]


def mujoco_distance(query, q):
    return min((contact.distance for contact in query.at(q)), default=np.inf)


@pytest.mark.parametrize("name", ["so101", "openmanipulator"])
def test_poses_and_lines_agree_with_mujoco(name):
    random = np.random.default_rng(1)
    arm = load_arm(name, {"obstacles": every_shape(random)})
    checker, query = CollisionChecker(arm), ContactQuery(arm.robot)
    poses = random.uniform(arm.limits.low, arm.limits.high, (600, arm.n))
    theirs = np.array([mujoco_distance(query, q) for q in poses])
    decided = np.abs(theirs) > 1e-4
    assert 100 < (theirs < 0).sum() < 500
    assert np.array_equal([checker.clearance(q) > 0 for q in poses[decided]], theirs[decided] > 0)
    verdicts = []
    for start in poses[theirs > 0][:120]:
        end = start + random.normal(0, 0.4, arm.n)
        touches = any(mujoco_distance(query, q) < 0 for q in np.linspace(start, end, 150))
        verdicts.append((checker.first_blocked([start, end]) == 0, touches))
    blocked, touching = np.array(verdicts).T
    assert touching.sum() > 15 and blocked[touching].all() and blocked[~touching].sum() <= 3


@pytest.mark.parametrize("kind", ["sphere", "capsule", "ellipsoid", "cylinder", "box"])
def test_distance_and_depth_of_each_of_mujocos_shapes(tmp_path, kind):
    """Each reaches 0.1 m along x, so the wall is 0.4 m away."""
    size = {"sphere": ".1", "capsule": ".1 .2", "cylinder": ".1 .2"}.get(kind, ".1 .2 .05")
    (tmp_path / "slider.xml").write_text(SLIDER.replace('<geom size=".1"/>', f'<geom type="{kind}" size="{size}"/>'))
    checker = CollisionChecker(load_arm(tmp_path / "slider.xml", home=[0.0]))
    assert [checker.clearance([x]) for x in (0.395, 0.42)] == pytest.approx([0.005, -0.02], abs=2e-6)


def test_a_sweep_misses_no_thin_obstacle_and_a_pose_none_inside_a_link(arm):
    checker = CollisionChecker(arm)
    checker.set_obstacles([Obstacle(center=(0, 0, 1), radius=1e-4)])
    assert checker.collision([0.0]) == "'ball' touches 'obstacle 1'"
    for height, blocked in ((1.1, True), (1.1003, False)):  # it grazes the ball's top, by 0.1 mm either way
        checker.set_obstacles([Obstacle(center=(0.0123, 0, height), radius=1e-4 * (1 + (not blocked)))])
        assert checker.all_clear([[-0.25], [0.35]]) and (checker.first_blocked([[-0.25], [0.35]]) == 0) == blocked
