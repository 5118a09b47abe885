"""Ways in which a task could say "done" without having done it. Each judges a made-up history."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from armloop import InputError, load_arm
from armloop.runtime.history import History
from armloop.runtime.interface import Event
from armloop.tasks.reach import Reach
from armloop.tasks.track import Track
from armloop.tasks.via import Via


@pytest.fixture(scope="module")
def arm():
    return load_arm("so101")


def perfect(task):
    q, v = np.hsplit(task.reference.copy(), 2)
    grip = np.empty((len(q), 0)) if task.closures is None else task.closures[:, None]
    return History(task.times, q, v, 0 * q, 0 * task.times, [], True, grip)


def along(arm, times, changes, **columns):
    rows = np.column_stack([times, arm.home + np.array(changes), *columns.values()])
    np.savetxt("path.csv", rows, delimiter=",", header=",".join(["time", *arm.joints, *columns]), comments="")
    task = Track(arm, 0.01, waypoints="path.csv")
    assert task.metrics(perfect(task))["reached"]
    return task


def still(task):
    history = perfect(task)
    return replace(history, q=np.tile(task.start, (len(history.q), 1)))


@pytest.mark.parametrize("kind", [Reach, Via, Track])
def test_standing_still_or_colliding_is_never_done(arm, kind):
    task = kind(arm, 0.01)
    assert task.metrics(perfect(task))["reached"] and not task.metrics(still(task))["reached"]
    assert not task.metrics(replace(perfect(task), events=[Event(1.0, "collision", "")]))["reached"]
    assert not task.metrics(replace(perfect(task), q=np.nan * perfect(task).q))["reached"]


def test_a_figure_eight_within_the_usual_tolerance_must_still_be_drawn(arm):
    task = Track(arm, 0.01, size=0.006)
    assert task.metrics(perfect(task))["reached"] and not task.metrics(still(task))["reached"]


def test_a_joint_that_hardly_moves_the_tool_must_follow_too(arm):
    task = along(arm, [0, 2], [[0] * 5, [0, 0, 0, 0, 0.6]])
    metrics = task.metrics(still(task))
    assert metrics["error_m"] < task.tolerance and not metrics["reached"]


@pytest.mark.slow
def test_a_long_path_does_not_hide_a_missed_stretch(arm):
    task = along(arm, [0, 0.5, 1, 100], [[0] * 5, [0.4, 0, 0, 0, 0], [0] * 5, [0] * 5])
    metrics = task.metrics(still(task))
    assert metrics["error_m"] < task.tolerance and not metrics["reached"]


def test_a_gripper_that_stays_put_is_a_miss_and_one_that_meets_something_is_not(arm):
    task = along(arm, [0, 2], [[0] * 5, [0.2, 0, 0, 0, 0]], grip=[0, 1])
    history = perfect(task)
    assert not task.metrics(replace(history, grip=0 * history.grip))["reached"]
    assert task.metrics(replace(history, grip=history.grip.clip(max=0.3)))["reached"]


@pytest.mark.parametrize("kind", [Reach, Via, Track])
def test_a_tool_on_the_hinge_is_given_no_goal_where_it_is_already(kind):
    Path("arm.xml").write_text(
        '<mujoco><worldbody><body pos="0 0 1"><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 -.5" '
        'size=".02"/><site name="tcp"/></body></worldbody></mujoco>'
    )
    with pytest.raises(InputError, match=r"arm\.tool"):
        kind(load_arm("arm.xml", tool="tcp"), 0.01)
