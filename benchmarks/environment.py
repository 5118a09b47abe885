"""What a step of the Gymnasium environment adds to the CPU time of the ticks in it, and what a reset takes.

The ticks alone are those of the same controller, with one action that lasts for the whole episode.
"""

import tempfile
import time

import numpy as np

from armloop.launch import running
from armloop.launch.assembly import assemble
from armloop.launch.environment import TaskEnv
from armloop.launch.simulation import started
from armloop.runtime.messages import Message

from .harness import Row, duration

STEPS, ROUNDS, SETTINGS = 100, 7, {"task.duration": 5.0}


def stepping(env):
    env.reset()
    action, began = np.full(env.action_space.shape, -0.05, np.float32), time.process_time()
    for _ in range(STEPS):
        env.step(action)
    return (time.process_time() - began) / STEPS


def ticking(parts, period, out):
    with started(parts, out) as connection:
        connection.send(Message("action", {"v": np.full((1, parts.arm.n), -0.06)}, dt=parts.task.duration))
        loop, end, began = connection.loop, round(STEPS * period / parts.dt), time.process_time()
        connection.advance(lambda: loop.index >= end)
        return (time.process_time() - began) / STEPS


def measure():
    for arm in ("so101", "openarm", "iiwa14"):
        parts = assemble(running.request(arm=arm, controller="agent", set=SETTINGS))
        with tempfile.TemporaryDirectory() as folder, TaskEnv(arm=arm, set=SETTINGS, out=folder) as env:
            times = [(stepping(env), ticking(parts, env.period, f"{folder}/{turn}.mcap")) for turn in range(ROUNDS)]
        step, ticks = np.min(times, axis=0)
        work = f"a recorded step of {round(env.period / parts.dt)} ticks, {arm}"
        yield Row(work, duration(step), f"the ticks alone: {duration(ticks)}", f"+{step / ticks - 1:.0%}")
    with TaskEnv(record=False) as env:
        env.reset()
        began = time.process_time()
        for _ in range(ROUNDS):
            env.reset()
        yield Row("a reset without recording, openarm", duration((time.process_time() - began) / ROUNDS))
