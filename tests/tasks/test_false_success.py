"""Ways in which a task could say "done" without having done it. Each judges a made-up history."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from armloop import InputError, load_arm
from armloop.runtime.history import History
from armloop.runtime.interface import Event
from armloop.tasks.catch.task import Catch
from armloop.tasks.pick import Pick
from armloop.tasks.pursue import Pursue
from armloop.tasks.push import Push
from armloop.tasks.reach import Reach
from armloop.tasks.swingup.task import SwingUp
from armloop.tasks.throw.task import Throw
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


def test_the_tool_must_stay_at_the_last_point_of_a_via(arm):
    task = Via(arm, 0.01)
    history = perfect(task)
    history.q[:, 0] += np.maximum(history.time - task.due[-1], 0)
    metrics = task.metrics(history)
    assert metrics["error_m"] < task.tolerance and not metrics["reached"]


def test_a_wrist_that_only_turns_through_its_goal_has_not_reached_it(arm):
    task = Reach(arm, 0.01, goal=list(arm.home + 0.6 * np.eye(5)[4]))
    history = perfect(task)
    history.q[:, 4] += 0.5 * np.sin(2 * (history.time - task.duration))
    metrics = task.metrics(history)
    assert metrics["held_m"] < task.tolerance and metrics["error_rad"] < 0.001 and not metrics["reached"]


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


def until(history, time):
    """Return a history that a script's `stop` has ended early."""
    rows = {name: getattr(history, name) for name in ("time", "q", "v", "effort", "work_us", "grip")}
    kept, objects = history.time <= time, history.objects.items()
    return replace(history, **{k: v[kept] for k, v in rows.items()}, objects={k: v[kept] for k, v in objects})


def waiting(task, *events, grip=0.5, **changes):
    """Return a history in which the arm stays at the start."""
    times = np.linspace(0, task.duration, 201)
    q, grips = np.tile(task.start, (len(times), 1)), np.linspace(grip, 0, len(times))[:, None]
    return replace(History(times, q, 0 * q, 0 * q, 0 * times, list(events), True, grips), **changes)


def ending(history, *pose):
    """Return a history in which the cube lies at this pose."""
    return replace(history, objects={"cube": np.tile(np.hstack(pose), (len(history.time), 1))})


def among_a_cube(size):
    return load_arm("so101", {"objects": {"cube": {"center": [0.25, 0.05, size[2] / 2], "size": size, "mass": 0.02}}})


@pytest.mark.parametrize("kind", [Reach, Via, Track])
def test_a_task_that_is_stopped_on_its_way_is_not_done(arm, kind):
    task = kind(arm, 0.01)
    assert not task.metrics(until(perfect(task), task.duration / 3))["reached"]


def test_a_pursuit_is_judged_by_the_path_that_it_was_not_told(arm):
    task, followed = Pursue(arm, 0.01), perfect(Track(arm, 0.01))
    assert task.metrics(followed)["reached"]
    assert not task.metrics(perfect(task))["reached"] and not task.metrics(until(followed, 1.0))["reached"]


@pytest.mark.slow
def test_a_picked_object_must_be_let_go_and_lie_as_it_was_asked_to():
    task = Pick(among_a_cube([0.03] * 3), 0.01, to=[0.2, -0.1], orientation=[0, 0, 0])
    moved = perfect(task)
    history = ending(replace(moved, grip=moved.grip / 2), task.target, [1, 0, 0, 0])
    assert task.metrics(history)["reached"]
    assert not task.metrics(until(history, task.carrying[1]))["reached"]
    assert not task.metrics(ending(history, task.target, [np.cos(0.3), 0, 0, np.sin(0.3)]))["reached"]
    assert not task.metrics(replace(history, grip=moved.grip))["reached"]  # it got there, but not in the fingers
    assert not task.metrics(replace(history, grip=0 * moved.grip))["grasped"]


@pytest.mark.slow
def test_a_pushed_object_must_stand_as_it_stood_and_be_seen():
    task = Push(among_a_cube([0.03, 0.03, 0.07]), 0.01, to=[0.25, -0.03])
    assert task.metrics(ending(waiting(task), task.target, [0.035, 1, 0, 0, 0]))["reached"]
    assert not task.metrics(ending(waiting(task), task.target, [0.015, 0.5**0.5, 0.5**0.5, 0, 0]))["reached"]
    sliding = ending(waiting(task), task.target, [0.035, 1, 0, 0, 0])
    sliding.objects["cube"][:, 1] += 0.2 * (task.duration - sliding.time)
    assert task.metrics(sliding)["error_m"] < 0.001 and not task.metrics(sliding)["reached"]
    unseen = ending(waiting(task, simulated=False), task.target, [0.035, 1, 0, 0, 0])
    assert task.metrics(unseen)["reached"] is None


@pytest.mark.slow
def test_a_ball_that_has_only_just_come_into_the_cup_is_not_caught():
    task = Catch(load_arm("openarm"), 0.004)
    enters, leaves, late = (Event(time, "cup", {"inside": time != 2.1}) for time in (2.0, 2.1, task.duration - 0.05))
    assert task.metrics(waiting(task, enters))["reached"]
    for events in ([], [enters, leaves], [late], [enters, Event(2.0, "collision", "")]):
        assert not task.metrics(waiting(task, *events))["reached"]
    assert task.metrics(waiting(task, simulated=False))["reached"] is None


@pytest.mark.slow
def test_a_throw_must_come_down_at_its_target_and_not_above_it(arm):
    task = Throw(arm, 0.01, target=[0.6, 0])
    down, above = (Event(1.3, "landing", {"position": [0.6, 0, z], "on": ""}) for z in (task.ball.radius, 0.1))
    assert task.metrics(waiting(task, down))["reached"] and not task.metrics(waiting(task, above))["reached"]
    assert task.metrics(waiting(task, simulated=False))["reached"] is None
    assert task.metrics(waiting(task, grip=1.0, simulated=False))["reached"] is False  # nobody put a ball in


@pytest.mark.slow
def test_an_object_must_enter_a_bin_by_its_mouth():
    task = Throw(among_a_cube([0.02] * 3), 0.01, object="cube", bin={"center": [0.6, 0, 0.1], "diameter": 0.15})
    for on, z in (("bin", 0.1), ("floor", 0.017)):
        events = Event(1.2, "bin", {"inside": True}), Event(1.3, "landing", {"position": [0.6, 0, z], "on": on})
        assert task.metrics(waiting(task, *events))["reached"] == (on == "bin")


@pytest.mark.slow
def test_a_pendulum_that_hangs_or_whirls_through_the_top_is_not_swung_up():
    task = SwingUp(load_arm("pendulum"), 0.01)
    history = waiting(task)
    assert task.metrics(replace(history, q=0 * history.q + task.goal))["reached"]
    whirling = task.goal + 4 * np.pi * (history.time - task.duration)[:, None]
    assert not task.metrics(history)["reached"] and not task.metrics(replace(history, q=whirling))["reached"]


@pytest.mark.slow
def test_a_swing_up_to_a_goal_that_is_home_starts_hanging():
    upright = SwingUp(load_arm("pendulum"), 0.01).goal.tolist()
    task = SwingUp(load_arm("pendulum", home=upright), 0.01, goal=upright)
    assert not task.metrics(waiting(task))["reached"]
