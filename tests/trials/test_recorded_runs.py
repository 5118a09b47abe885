"""Trials as `armloop run` leaves them, through the command line."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import mujoco
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

from armloop.common.errors import InputError
from armloop.common.tables import read_table
from armloop.dynamics.robot import TOOL_SITE
from armloop.launch import run
from armloop.runtime import Command
from armloop.trials import load_trial, rewrite_trial
from armloop.trials.geometry import tool_goal

ARMLOOP = [sys.executable, "-m", "armloop.cli"]
LONG_RUN = [*ARMLOOP, "run", "reach", "--controller", "lqr", "--set", "task.duration=60", "--realtime"]


def armloop(*arguments, status=0):
    done = subprocess.run([*ARMLOOP, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def test_compare_and_export_commands():
    old = str(Path(__file__).with_name("format-1.mcap"))
    trial = load_trial(old)
    rewrite_trial(trial, "moved.mcap", q=trial.q + 0.1)
    answer = json.loads(armloop("compare", old, "moved.mcap", "--json").stdout)
    assert [row["cost"] for row in answer["trials"]] == [trial.metrics["cost"]] * 2
    assert answer["divergence"]["first_difference"]["tick"] == 0
    assert json.loads(armloop("export", old, "--csv", "a.csv", "--json").stdout) == {"csv": "a.csv", "ticks": 10}
    table = read_table("a.csv")
    assert table.unit(table.find("effort_pivot")) == "n m"
    assert armloop("compare", "a.csv", status=2).stderr.startswith("Error: a.csv is another program's log.")
    Path("a.csv").rename("b.mcap")
    assert armloop("compare", "b.mcap", status=2).stderr.startswith("Error: b.mcap is not a trial.")


def test_a_row_holds_the_state_at_its_own_time_stamp():
    class Limp:
        def __init__(self, arm, task, dt):
            pass

        def reset(self, state):
            pass

        def act(self, state):
            return Command()

    Path("ball.xml").write_text(
        '<mujoco><worldbody><body pos="0 0 2"><joint name="z" type="slide" range="-1 1"/><geom size=".03"/>'
        '</body></worldbody><actuator><motor joint="z" ctrlrange="-9 9"/></actuator></mujoco>'
    )
    trial = run("reach", arm="ball.xml", controller=Limp, set={"rate": 500, "task.duration": 0.1})
    with trial.path.open("rb") as file:
        rows = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages("/joint_states")
        speeds = {row.header.stamp.nanosec: row.velocity[0] for *_, row in rows}
    assert (speeds[0], speeds[2_000_000]) == (0, pytest.approx(-9.81 * 0.002))


@pytest.mark.slow
def test_the_plotted_error_of_a_track_is_the_one_in_its_metrics():
    trial = run("track", arm="openarm", controller="lqr")
    errors = np.linalg.norm(trial.tool_poses[:, :3] - tool_goal(trial, trial.time), axis=1)
    assert errors.max() == pytest.approx(trial.metrics["max_error_m"])


@pytest.mark.slow
def test_a_full_disk_stops_the_arm_and_leaves_a_trial_that_opens():
    armloop("run", "reach", "--controller", "lqr")  # fills the caches while they can still be written
    done = subprocess.run(
        [*LONG_RUN, "--out", "full.mcap"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3
    assert "The arm has stopped" in done.stderr
    trial = load_trial("full.mcap")
    assert (trial.outcome, trial.time[-1] > 0.5) == ("incomplete", True)


@pytest.mark.slow
def test_a_killed_run_keeps_all_but_its_last_half_second():
    running = subprocess.Popen([*LONG_RUN, "--out", "killed.mcap"], stderr=subprocess.PIPE, start_new_session=True)
    seen = 0.0
    while not seen:
        assert running.poll() is None
        time.sleep(0.05)
        with contextlib.suppress(InputError):
            seen = load_trial("killed.mcap").time.max(initial=0.0)
    time.sleep(1.5)
    os.killpg(running.pid, signal.SIGKILL)
    running.communicate()
    trial = load_trial("killed.mcap")
    assert (trial.outcome, trial.time[-1] > seen + 1.0) == ("incomplete", True)


def test_a_trial_gives_its_tool_poses_and_a_data_frame():
    trial = run("reach", arm="pendulum", controller="lqr")
    robot = trial.arm.robot
    data, turn = mujoco.MjData(robot.model), np.empty(4)
    robot.place(data, trial.q[-1])
    mujoco.mj_kinematics(robot.model, data)
    mujoco.mju_mat2Quat(turn, data.site(TOOL_SITE).xmat)
    assert trial.tool_poses[-1, :3] == pytest.approx(data.site(TOOL_SITE).xpos)
    assert abs(trial.tool_poses[-1, 3:] @ turn) == pytest.approx(1)
    last = trial.to_dataframe().loc[trial.time[-1]]
    assert (last["q_pivot [rad]"], last["tool_z [m]"]) == (trial.q[-1, 0], trial.tool_poses[-1, 2])
