"""Clearances and contacts on a slider whose distances are known in closed form."""

import numpy as np
import pytest

from armloop.dynamics import load_arm
from armloop.dynamics.contacts import ContactQuery
from armloop.dynamics.poses import PoseSampler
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
    assert [checker.clearance(np.array([x])) for x in (0.2, 0.39, 0.43)] == pytest.approx([0.02, 0.01, -0.03])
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
    assert near.clearance(np.array([-0.295])) == pytest.approx(0.005)
    assert checker.clearance(np.array([0.397])) == pytest.approx(0.003)


def test_what_the_arm_lies_on_is_excused_only_near_that_pose(arm):
    end, parting = np.array([0.41]), np.array([0.405])
    lying = CollisionChecker(arm).tolerating([end], np.ones(1))
    assert lying.all_clear(np.linspace(end, [0.3])) and lying.clearance(np.array([0.412])) < 0
    # If a centimetre counted as a radian, the arm would have had to be clear by now.
    assert CollisionChecker(arm).tolerating([end], np.full(1, 0.01)).clearance(parting) < 0
