"""A script on a connected arm: how long it waits, what it costs the loop, and its memory.

Moves go to seeded random goals near home on the default arm. For deadlines, the arm makes one slow move at 1 kHz
in real time while the script sleeps, and the same move while it holds the interpreter lock, in turns.
"""

import ctypes
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import armloop

from .harness import Row, duration, fastest

MOVES, HELD_SECONDS, ROUNDS, MINUTES = 20, 2, 5, 10


def planning_times(robot):
    """Yield each kind of move, and the median time until the call returns without waiting."""
    arm, random, times = robot.arm, np.random.default_rng(0), {"move_joints": [], "move_to": [], "move_line": []}
    for _ in range(MOVES):
        for name, spent in times.items():
            q = arm.home + random.uniform(-0.2, 0.2, arm.n)
            goals = {"move_joints": q, "move_to": arm.tool_position(q)}
            goal = goals.get(name, arm.tool_position(robot.state.q) + random.uniform(0, 0.02, 3))
            began = time.perf_counter()
            getattr(robot, name)(goal, wait=False)
            spent.append(time.perf_counter() - began)
            robot.wait()
    return ((name, float(np.median(spent))) for name, spent in times.items())


def missed_ticks(out):
    """Return the ticks missed while the script sleeps, and while it holds the interpreter."""
    pauses, spans = (time.sleep, ctypes.PyDLL(None).sleep), ([], [])
    with armloop.connect(realtime=True, set={"rate": 1000}, out=out) as robot:
        for _ in range(ROUNDS):
            for goal, pause, own in zip((0.5, -0.3), pauses, spans, strict=True):
                robot.move_joints({"joint1": goal}, speed=0.08, wait=False)
                began = robot.state.time
                pause(HELD_SECONDS)
                own.append((began, began + HELD_SECONDS))
                robot.stop()
    indexes = np.rint(robot.trial.time * 1000)
    return [
        sum(
            1000 * HELD_SECONDS - np.count_nonzero((indexes > round(1000 * a)) & (indexes <= round(1000 * b)))
            for a, b in own
        )
        for own in spans
    ]


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with armloop.connect(out=folder / "moves.mcap") as robot:
            for move, seconds in planning_times(robot):
                yield Row(f"`{move}`, until it is planned and handed over", duration(seconds))
            peaks = []
            for _ in range(2):
                end = robot.state.time + 30 * MINUTES
                while robot.state.time < end:
                    robot.move_joints(robot.arm.home + 0.2)
                    robot.move_joints(robot.arm.home)
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
            yield Row(
                f"memory's growth in the second half of {MINUTES} minutes of moves", f"{peaks[1] - peaks[0]:.1f} MB"
            )
        idle, held = missed_ticks(folder / "held.mcap")
        work = f"ticks missed of {1000 * HELD_SECONDS * ROUNDS:,}, while the script holds the interpreter"
        yield Row(work, str(held), f"while it sleeps: {idle}")
        for option in ("", "realtime=True"):
            command = [sys.executable, "-c", f"import armloop; armloop.connect({option}).close()"]
            (took,) = fastest(lambda command=command: subprocess.run(command, cwd=folder, check=True), rounds=3)
            yield Row(f"a script that only calls `connect({option})`, warm", duration(took))
