"""The tracker against MuJoCo, in worlds that differ from the model."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics import load_arm
from armloop.planning.trajectory import Trajectory
from armloop.sim import WorldSpec
from armloop.sim.plant import MujocoPlant

DT = 0.004


class Bench:
    """A tracker on a simulated arm, with nothing in between."""

    def __init__(self, arm, tracker, start=None, **world):
        self.arm, self.tracker, self.ticks = arm, tracker, 0
        self.plant = MujocoPlant(arm.robot, WorldSpec(**world), DT, start)
        self.state = self.plant.start()

    def run(self, seconds):
        """Return the positions, (ticks, n)."""
        poses = []
        for _ in range(round(seconds / DT)):
            self.plant.write(self.tracker.act(self.state))
            self.ticks += 1
            self.state = self.plant.read(self.ticks * DT)
            poses.append(self.state.q)
        return np.array(poses)


def still(pose, start=0.0):
    return replace(Trajectory.through(np.array([pose, pose]), 0.01), start=start)


def ready(arm, trajectory, tracker=None, **world):
    bench = Bench(arm, tracker or TrajectoryTracker(arm, DT), trajectory.q[0], **world)
    bench.tracker.follow(pickle.loads(pickle.dumps(bench.tracker.prepare(trajectory))))
    bench.tracker.reset(bench.state)
    return bench


@pytest.mark.parametrize("name", ["iiwa14", "openarm", "so101"])
def test_a_motion_that_ends_at_speed_is_held_at_its_last_pose(name):
    arm = load_arm(name)
    poses = arm.home + 0.2 * np.linspace(0, 1, 61)[:, None] ** 2
    bench = ready(arm, Trajectory.through(poses, 0.01))
    assert bench.run(2.0)[-1] == pytest.approx(poses[-1], abs=5e-4 if name != "so101" else 2e-3)


@pytest.mark.parametrize("name", ["iiwa14", "openarm", "so101"])
def test_taking_over_keeps_a_load_that_the_model_lacks(name):
    arm, sags = load_arm(name), []
    for bumpless in (True, False):
        bench = ready(arm, still(arm.home), mass_scale=1.3)
        pose = bench.run(2.5)[-1]
        bench.tracker = TrajectoryTracker(arm, DT)
        bench.tracker.follow(still(pose, bench.state.time))
        bench.tracker.reset(bench.state)
        if bumpless:
            bench.tracker.take_over(bench.state)
        sags.append(np.abs(bench.run(0.3) - pose).max())
    assert sags[0] < 0.05 * sags[1]


def test_taking_over_leaves_no_offset_without_an_integral_term():
    arm = load_arm("iiwa14", joints=["joint1", "joint2"], limits={"joint1": {"torque": 0}})
    bench = ready(arm, still(arm.home))
    bench.state.command = replace(bench.state.command, torque=[0, 5])
    bench.tracker.take_over(bench.state)
    assert bench.tracker.act(bench.state).torque == pytest.approx([0, 5])
    assert bench.run(4.0)[-1] == pytest.approx(arm.home, abs=1e-3)
