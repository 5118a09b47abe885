import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

from armloop.launch import run
from armloop.trials import load_trial


def armloop(*arguments, flags=()):
    return subprocess.run([sys.executable, *flags, "-m", "armloop.cli", *arguments], capture_output=True, text=True)


@pytest.mark.slow
def test_seeded_mppi_is_the_same_from_the_command_line_and_the_library_under_load():
    ours = run("reach", arm="so101", controller="mppi", seed=4, set={"task.duration": 1})
    with subprocess.Popen([sys.executable, "-c", "import time\nwhile time.process_time() < 20: pass"]) as load:
        settings = ["--set", "task.duration=1", "--set", "controller.threads=2"]
        done = armloop("run", "reach", "--arm", "so101", "--controller", "mppi", "--seed", "4", "--json", *settings)
        load.kill()
    result = json.loads(done.stdout)
    assert {"trial", "outcome", "reason", "ticks", "missed_deadlines", "tick_us", "metrics"} <= result.keys()
    assert (result["outcome"], result["ticks"]) == ("completed", 100)
    np.testing.assert_array_equal(load_trial(result["trial"]).applied, ours.applied)
    other = run("reach", arm="so101", controller="mppi", seed=5, set={"task.duration": 1})
    assert (other.applied != ours.applied).any()


MINE = """
from armloop.runtime import Command

class Mine:
    def __init__(self, arm, task, dt, torque=0.0):
        self.torque = torque
    def reset(self, state):
        __import__("os").system("echo hello")
    def act(self, state):
        return Command(torque=self.torque / (state.time < 1))
"""


@pytest.mark.slow
def test_a_users_controller_and_the_exit_statuses(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    command = ["run", "reach", "--arm", "pendulum", "--controller", "mine:Mine"]
    missed = armloop(*command, "--set", "task.duration=0.5", "--out", "a.mcap")
    assert missed.returncode == 1 and "goal missed" in missed.stdout and "a.mcap" in missed.stdout
    stopped = armloop(*command, "--json")
    assert stopped.returncode == 3 and "mine.py, line 10" in json.loads(stopped.stdout)["reason"]
    misspelt = armloop(*command, "--set", "controller.torqe=1")
    assert misspelt.returncode == 2 and "Did you mean 'torque'" in misspelt.stderr
    assert "never overwritten" in armloop(*command, "--out", "a.mcap").stderr


@pytest.mark.parametrize(
    "arguments, status",
    [
        (["--help"], 0),
        (["--version"], 0),
        (["list"], 0),
        (["run", "raech"], 2),
        (["run", "reach", "--set", "task.traget=1"], 2),
        (["run", "reach", "--arm", "none.urdf"], 2),
    ],
)
def test_help_and_mistakes_load_no_numerical_library(arguments, status):
    done = armloop(*arguments, flags=["-X", "importtime"])
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status and "typer" in imported and "Traceback" not in done.stderr
    assert not imported & {"numpy", "mujoco", "numba", "casadi", "scipy"}


def test_a_path_that_the_system_refuses_is_named_with_the_cause():
    name = "a" * 300 + ".urdf"
    done = armloop("run", "reach", "--arm", name)
    assert (done.returncode, done.stderr) == (2, f"Error: Cannot use {name}: File name too long.\n")


def test_the_version():
    assert armloop("--version").stdout == f"armloop {version('armloop')}\n"


@pytest.mark.slow
def test_a_plain_run_imports_nothing_that_only_some_users_need():
    done = armloop("run", "reach", flags=["-X", "importtime"])
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "mujoco" in imported
    optional = "av PIL rosbags pyarrow pandas distributed gymnasium plotly trimesh collada xacro xacrodoc can serial"
    assert not imported & {*optional.split()}
