"""Scripts on the wall clock, where the loop has a process of its own."""

import contextlib
import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import armloop
from armloop.launch import emulate
from armloop.launch.assembly import assemble
from armloop.launch.running import request
from armloop.launch.simulation import started
from armloop.runtime import Command

pytestmark = pytest.mark.slow

MID_MOVE = """
import sys, time, armloop
with armloop.connect("so101", sys.argv[1], calibration=sys.argv[2], out="script.mcap") as robot:
    robot.move_joints(robot.arm.home)
    robot.move_joints({"shoulder_pan": 1.8}, speed=0.15, wait=False)
    while robot.state.q[0] < 0.4:
        time.sleep(0.01)
    print("moving", flush=True)
    robot.wait()
"""


def test_the_arm_goes_on_while_the_script_holds_the_interpreter():
    with armloop.connect("so101", realtime=True) as robot:
        robot.move_joints({"shoulder_pan": 1.5}, wait=False)
        robot.wait(0.2)
        before = robot.state
        ctypes.PyDLL(None).sleep(2)  # a call that does not let go of the interpreter lock
        after = robot.state
        robot.wait()
    ticks = np.count_nonzero((robot.trial.time > before.time) & (robot.trial.time <= after.time))
    assert after.q[0] - before.q[0] > 1 and ticks > 100  # of 200; a loop that shared the interpreter would have none
    assert robot.trial.header["clock"] == "realtime" and armloop.replay(robot.trial).identical


@pytest.mark.parametrize(
    ("number", "reason"),
    [(signal.SIGKILL, "ended without closing"), (signal.SIGTERM, "ended without closing"), (signal.SIGINT, "Ctrl-C")],
)
def test_a_script_that_is_killed_in_mid_move_leaves_the_arm_holding(number, reason):
    with emulate("so101") as arm:
        command = [sys.executable, "-c", MID_MOVE, arm.port, str(arm.calibration)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
        ) as script:
            assert script.stdout.readline() == b"moving\n"
            os.killpg(script.pid, number)
            script.communicate()  # which ends once the loop's process has let go of standard error
        left = arm.order()
        time.sleep(1)
        later = arm.order()
    assert 0.4 < left["positions"]["shoulder_pan"] < 1.2 and all(later["enabled"].values())
    assert later["positions"] == pytest.approx(left["positions"], abs=0.02)
    trial = armloop.load_trial("script.mcap")
    assert trial.complete and reason in trial.summary["reason"] and np.abs(trial.v[-1]).max() < 0.15
    assert armloop.replay(trial).identical


def test_no_garbage_is_collected_between_a_move_and_its_stop():
    with started(assemble(request("reach", arm="so101")), None, True, False, None) as connection:
        connection.advance(lambda: connection.loop.index >= 30)
        before, litter = gc.get_stats(), [[] for _ in range(100_000)]
        assert litter and connection.loop.engaged and gc.get_stats() == before
        connection.come_to_rest()
        connection.pause()
        assert gc.isenabled()


def test_a_script_in_a_thread_moves_takes_over_and_runs_its_own_controller():
    class Still:  # as in a notebook, it cannot be imported by name
        def __init__(self, arm, task, dt):
            self.goal = task.start

        def reset(self, state):
            pass

        def act(self, state):
            return Command(self.goal)

    def script():
        with armloop.connect("so101", emulate=True) as robot:
            robot.move_joints(robot.arm.home)
            robot.move_joints({"shoulder_pan": 1.5}, wait=False)
            robot.wait(0.7)
            robot.move_joints({"shoulder_pan": -0.2})
            assert not robot.run("reach", controller=Still, set={"task.duration": 0.3})["reached"]
            assert robot.run("reach", controller="mpc")["reached"]
            robot.release()
        return robot.trial

    with ThreadPoolExecutor(1) as pool:
        trial = pool.submit(script).result()
    assert trial.outcome == "completed" and np.abs(trial.v[trial.time < trial.inputs[4].time]).max() < 1.8
    assert armloop.replay(trial, controller=Still).identical


def test_a_controller_that_cannot_be_sent_is_refused_and_the_connection_goes_on():
    class Locked:
        def __init__(self, arm, task, dt):
            self.lock = threading.Lock()

        reset = act = print

    with armloop.connect("so101", realtime=True) as robot:
        with pytest.raises(armloop.InputError, match="own process"):
            robot.run("reach", controller=Locked)
        robot.move_joints({"shoulder_pan": 0.2})
        assert robot.state.q[0] == pytest.approx(0.2, abs=0.01)


def test_a_loop_that_dies_is_a_fault_in_the_script():
    with contextlib.suppress(armloop.Fault), armloop.connect("so101", realtime=True) as robot:
        robot._connection._child.process.kill()
        with pytest.raises(armloop.Fault, match="process has ended"):
            robot.wait(5)
    assert robot.trial.outcome == "incomplete"


def test_a_port_that_is_not_there_is_one_error():
    with pytest.raises(armloop.InputError, match="calibration"):
        armloop.connect("so101", "no such port")
