"""Clearing tables as examples/clear_table.py does: each ball is picked, and thrown into a bin 15 cm across.

Five balls lie at random on each table, 3 mm from where the arm is told. Links and balls are 10% heavier than the
model's, and commands are 4 ms late. A ball counts if it lies in the bin at the end. The rate is by simulated time,
which stands still while a move or a throw is planned. `ARMLOOP_CASES` is the number of tables, and `ARMLOOP_SEED` the
first seed.
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import armloop
from examples.clear_table import BIN, DIAMETER, pick_and_throw, scene

from .harness import Row, duration

CASES, SEED = int(os.environ.get("ARMLOOP_CASES", "1")), int(os.environ.get("ARMLOOP_SEED", "0"))
BALLS, APART, SHIFT = 5, 0.07, 0.003
AREA = (0.23, -0.26), (0.35, -0.05)


def clear(seed, out):
    """Return how many balls end in the bin, the simulated seconds, and whether the arm touched anything else."""
    random, places = np.random.default_rng(seed), np.zeros((BALLS, 2))
    while (np.linalg.norm(places[:, None] - places, axis=2) + np.eye(BALLS)).min() < APART:
        places = random.uniform(*AREA, (BALLS, 2))
    stated = scene(places.tolist())
    true = {
        name: {"offset": [SHIFT * np.cos(way), SHIFT * np.sin(way), 0], "mass_scale": 1.1}
        for name, way in zip(stated["objects"], random.uniform(-np.pi, np.pi, BALLS), strict=True)
    }
    world = {"mass_scale": 1.1, "delay": 0.004, "objects": true}
    with armloop.connect("openarm", set={"scene": stated, "world": world}, out=out) as robot:
        for name in true:
            with contextlib.suppress(armloop.InputError, armloop.Fault):
                pick_and_throw(robot, name)
        seconds = robot.state.time
        with contextlib.suppress(armloop.Fault):
            robot.wait(1.0)
    signals = robot.trial.signals
    ends = np.array([signals[name][-1, :3] for name in true]) - BIN
    inside = (np.hypot(ends[:, 0], ends[:, 1]) < DIAMETER / 2) & (ends[:, 2] < 0)
    return int(inside.sum()), seconds, bool(signals["contact_force"].any())


def measure():
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        tables = [clear(seed, Path(folder) / f"{seed}.mcap") for seed in range(SEED, SEED + CASES)]
    inside, seconds, touched = np.sum(tables, axis=0)
    yield Row("balls in the bin", f"{inside:.0f} of {CASES * BALLS}", "TossingBot, on a real arm: 85%")
    yield Row("of those in an hour of simulated time", f"{3600 * inside / seconds:.0f}", "TossingBot: 500")
    yield Row("tables on which the arm touched anything else", f"{touched:.0f} of {CASES}")
    yield Row("CPU time for each ball, the simulation's too", duration((time.process_time() - began) / CASES / BALLS))
