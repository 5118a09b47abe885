import numpy as np
import pytest

from armloop.common.errors import InputError
from armloop.dynamics import load_arm
from armloop.launch import run
from armloop.tasks import Track

ROWS = [(0, 0.25, 0.0, 0.15), (1, 0.25, 0.08, 0.15), (2.5, 0.2, 0.0, 0.1)]


def write(folder, text):
    (folder / "path.csv").write_text(text, encoding="utf-8", newline="")
    return str(folder / "path.csv")


@pytest.mark.parametrize("controller", ["lqr", "ilqr", "mpc", "mppi"])
def test_figure_eight(controller):
    arm = load_arm("openarm")
    trial = run("track", arm=arm, controller=controller, set={"task.size": 0.05})
    tool = arm.tool_position(trial.q) - arm.tool_position(arm.home)
    across, up = tool[:, 1] / 0.05, tool[:, 2] / 0.05
    assert np.abs(up**2 - across**2 * (1 - across**2)).max() < 0.03  # the lemniscate of Gerono
    assert np.ptp(across) == pytest.approx(2, abs=0.02) and trial.metrics["error_m"] < 0.001


def test_waypoints_are_passed_at_their_times(tmp_path):
    path = write(tmp_path, "time,x,y,z\n" + "".join(f"{t},{x},{y},{z}\n" for t, x, y, z in ROWS))
    arm = load_arm("so101")
    trial, begins = run("track", arm=arm, set={"task.waypoints": path}), Track(arm, 0.01, waypoints=path).begins
    for time, *point in ROWS:
        assert np.linalg.norm(arm.tool_position(trial.q[round(100 * (begins + time))]) - point) < 0.003
    assert trial.metrics["reached"] and trial.attachments["files/task.waypoints"].startswith(b"time")


def test_waypoints_as_people_save_them(tmp_path):
    arm = load_arm("so101")
    clean = Track(arm, 0.01, waypoints=write(tmp_path, "".join(f"{t},{x},{y},{z}\n" for t, x, y, z in ROWS))).path
    rows = "".join(f"{1000 * z};{1000 * x};{1000 * y};{t + 7}\r\n".replace(".", ",") for t, x, y, z in ROWS)
    saved = write(tmp_path, f"\ufeffMy path\r\n\r\nZ [mm];X [mm];Y [mm];Time (s)\r\n{rows}\r\n")
    np.testing.assert_allclose(Track(arm, 0.01, waypoints=saved).path, clean, atol=1e-12)


def test_joint_waypoints_without_times(tmp_path):
    trial = run("track", arm="pendulum", set={"task.waypoints": write(tmp_path, "pivot [deg]\n0\n15\n-10\n")})
    assert np.degrees([trial.q.max(), trial.q[-1, 0]]) == pytest.approx([15, -10], abs=0.7)


@pytest.mark.parametrize(
    "text, message",
    [
        ("x,y\n1,2\n3,4\n", "needs the columns x, y and z"),
        ("when,x,y,z\n0,.2,0,.1\n9,.2,.1,.1\n", "'when' may hold times"),
        ("t,x,y,z\n0,.2,0,.1\n.05,.2,.1,.1\n", "times its speed limit"),
        ("x,y,z\n250,0,150\n250,80,150\n", r"x \[mm\]"),
        ("t,x,y,z\n0,.2,0,.1\n0,.2,.1,.1\n", "time must rise"),
        ("x,y,z\n.25,0,.1\n.25,0,-.05\n", "into the scene"),
        ("shoulder_pan,shoulder_lift,elbow_flex,wrist_flex,wrist_roll\n0,0,0,0,0\n45,0,0,0,0\n", "Give radians"),
    ],
)
def test_bad_waypoints_are_refused_before_anything_moves(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run("track", arm="so101", set={"task.waypoints": write(tmp_path, text)})


@pytest.mark.parametrize("controller", ["lqr", "ilqr", "mpc", "mppi"])
def test_swing_up_with_a_weak_motor(controller):
    trial = run("swingup", controller=controller)
    assert trial.metrics["reached"] and np.cos(trial.q[-1, 0]) < -0.9999
    assert np.abs(trial.effort).max() <= 2 and trial.q.min() < -0.3 and trial.q.max() > 0.3


def test_a_pause_in_the_waypoints_holds_still(tmp_path):
    path = write(tmp_path, "seconds,x,y,z\n0,.25,0,.15\n.5,.25,.05,.15\n10,.25,.05,.15\n10.5,.25,0,.15\n")
    task = Track(load_arm("so101"), 0.01, waypoints=path)
    assert task.duration > 10.5 and task.path[:, 1].max() == pytest.approx(0.05)
    with pytest.raises(InputError, match="too short"):
        Track(load_arm("so101"), 0.01, waypoints=path, duration=5)


def test_degrees_on_a_joint_without_limits_are_refused(tmp_path):
    with pytest.raises(InputError, match="looks like degrees"):
        Track(load_arm("pendulum"), 0.01, waypoints=write(tmp_path, "pivot\n0\n90\n"))


def test_a_path_that_leaves_the_arms_reach_is_followed_as_near_as_can_be_and_refused_on_a_bus(tmp_path):
    path = tmp_path / "path.csv"
    path.write_text("time,x,y,z\n0,0.25,-0.05,0.12\n5,0.52,-0.05,0.12\n10,0.25,-0.05,0.12\n")
    settings = {"task.waypoints": str(path), "task.tolerance": 0.03}
    trial = run("track", arm="so101", controller="lqr", set=settings)
    assert not trial.metrics["collisions"] and not trial.metrics["reached"] and trial.metrics["error_m"] < 0.03
    assert trial.q[:, 2].min() < -1.2 and trial.q[-1, 2] > 0  # the elbow straightens, and bends back the same way
    for task, more in (("track", settings), ("via", {"task.points": [[0.55, 0, 0.1], [0.25, 0, 0.2]]})):
        with pytest.raises(InputError, match="out of reach"):
            run(task, arm="so101", controller="lqr", emulate=True, set=more | {"emulator.clock": "stepped"})


def test_via_keeps_its_times_or_says_what_it_needs():
    def via(**options):
        settings = {f"task.{key}": value for key, value in options.items()}
        return run(
            "via", arm="so101", controller="lqr", set=settings | {"task.points": [[0.2, 0.2, 0.2], [0.2, -0.2, 0.1]]}
        )

    with pytest.raises(InputError, match=r"leaves 0.10 s to get to point 2, and the arm needs 0\.\d+ s"):
        via(times=[1, 1.1])
    fast, usual, timed = via(speed=1), via(), via(times=[0.7, 1.6])
    assert all(trial.metrics["reached"] and not trial.summary["interventions"] for trial in (fast, usual, timed))
    assert fast.metrics["arrival_s"] < timed.metrics["arrival_s"] <= 1.6 < usual.metrics["arrival_s"]
