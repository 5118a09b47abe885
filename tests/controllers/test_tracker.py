"""The tracker against MuJoCo, in worlds that differ from the model."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from emulated import Stepped, wired

from armloop.controllers.tracking.tracker import TrajectoryTracker
from armloop.dynamics import Arm, load_arm
from armloop.dynamics.identified import Identified
from armloop.dynamics.loading.fits import spans_of, with_identified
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


def identified(robot, **quantities):
    """Return the arm with the file's own figures as a fit, but for these `quantities` on every joint."""
    model, joints = robot.model, {}
    for name, dof in zip(robot.joints, robot.dofs, strict=True):
        own = {"armature": model.dof_armature, "damping": model.dof_damping, "friction": model.dof_frictionloss}
        joints[name] = {key: values[dof] for key, values in own.items()} | quantities
    header = {"format": 1, "arm": robot.name, "spans": spans_of(robot), "actuators": robot.actuators.kind}
    fit = Identified(**header, delay=0, joints=joints, links={})
    return Arm(with_identified(robot, fit))


def glide(start, change, seconds=1.0):
    blend = (1 - np.cos(np.linspace(0, np.pi, round(seconds / DT) + 1))[:, None]) / 2
    return Trajectory.through(start + blend * change, DT)


def sway(start, seconds):
    return Trajectory.through(start + 0.15 * (1 - np.cos(np.arange(0, seconds, 0.01)[:, None] * np.pi)), 0.01)


def errors(bench, trajectory):
    """Return how far each joint is from `trajectory` at each tick, (ticks, n)."""
    poses = bench.run(trajectory.duration)
    times = DT * np.arange(1, len(poses) + 1)
    return np.abs(poses - np.column_stack([np.interp(times, trajectory.times, q) for q in trajectory.q.T]))


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(
    "friction", [{"friction": 0.3}, {"friction": 0.01, "load_friction": 0.25}], ids=["coulomb", "load"]
)
def test_friction_is_cancelled_without_any_feedback(friction, way):
    arm = identified(load_arm("pendulum").robot, **friction)
    motion = replace(glide(np.array([0.2 - 0.1 * way]), 0.2 * way), gains=np.zeros((1, 1, 2)))
    bench = ready(arm, motion)
    bench.plant = MujocoPlant(replace(arm.robot, nominal=None), WorldSpec(), DT, motion.q[0])
    assert errors(bench, motion).max() < 0.01


def test_the_integral_term_removes_the_sag_of_a_heavy_arm():
    arm = load_arm("openarm")
    sag = np.abs(ready(arm, still(arm.home), mass_scale=1.3).run(3.0) - arm.home).max(axis=1)
    assert sag.max() > 3e-3 and sag[-1] < 0.2 * sag.max()


def test_the_integral_term_does_not_wind_up_against_the_torque_limit():
    arm = load_arm("pendulum")
    bench = ready(arm, still(np.array([0.6])))  # too weak to hold that
    bench.run(5.0)
    bench.tracker.follow(still(np.zeros(1)))
    assert np.abs(bench.run(3.0)[-100:]).max() < 0.01


def test_friction_that_the_model_lacks_is_learned():
    arm, motion = load_arm("pendulum"), sway(np.zeros(1), 10)
    error = errors(ready(arm, motion, TrajectoryTracker(arm, DT, 8, uncertain=True), friction=0.25), motion)
    assert error[-500:].mean() < 0.4 * error[:500].mean()


def test_a_payload_that_the_model_lacks_is_learned():
    arm = load_arm("iiwa14")
    motion = sway(arm.home, 4)
    learning, fixed = (
        errors(ready(arm, motion, TrajectoryTracker(arm, DT, uncertain=uncertain), payload=2.0), motion)[-500:].max()
        for uncertain in (True, False)
    )
    assert learning < 0.15 * fixed


@pytest.mark.slow
def test_on_a_bus_the_link_and_not_the_encoder_reaches_the_goal():
    backlash, misses = 0.03, []
    for believed in (backlash, 0.0):
        arm = identified(wired("so101"), backlash=believed)
        rig = Stepped(wired("so101"), devices={"elbow_flex": {"backlash": backlash}})
        tracker, state = TrajectoryTracker(arm, rig.dt), rig.start()
        tracker.follow(glide(state.q, -0.3))
        tracker.reset(state)
        goal = state.q - 0.3
        for tick in range(round(2.5 / rig.dt)):
            began = rig.link.now()
            rig.plant.write(tracker.act(rig.plant.read(tick * rig.dt)))
            rig.link.wait(began + rig.dt)
        misses.append(abs(rig.q - goal)[arm.joints.index("elbow_flex")])
    assert misses[0] < 0.3 * misses[1], misses


def test_without_a_bus_no_backlash_is_made_up_for_even_on_undamped_servos():
    robot = load_arm({"model": "so101", "bus": None}).robot
    arm = identified(replace(robot, actuators=replace(robot.actuators, kd=np.zeros(5))), backlash=0.03)
    bench = ready(arm, still(arm.home))
    assert np.array_equal(bench.tracker.act(bench.state).q, arm.home)


def test_a_joint_that_soft_gains_would_leave_stuck_is_pushed_past_its_friction():
    arm = identified(load_arm("pendulum").robot, friction=0.5)
    soft = replace(still(np.zeros(1)), gains=np.array([[[0.1, 0.1]]]))
    bench = ready(arm, soft)
    bench.plant = MujocoPlant(replace(arm.robot, nominal=None), WorldSpec(), DT, [0.05])
    assert abs(bench.run(0.5)[-1]) < 0.02
