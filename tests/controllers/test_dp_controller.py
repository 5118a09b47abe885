from pathlib import Path

import numpy as np
import pytest

from armloop.common.errors import InputError
from armloop.controllers import DpController
from armloop.dynamics import load_arm
from armloop.launch import replay, run, train
from armloop.runtime import Command, State
from armloop.tasks import Reach

TWO_LINKS = """<mujoco><compiler angle="radian"/><worldbody><body pos="0 0 1.2">
<joint name="a" axis="0 1 0" range="-3 3" damping="0.05" frictionloss="0.1"/>
<geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02" mass="1"/>
<body pos="0 0 -0.4"><joint name="b" axis="0 1 0" range="-2.5 2.5" damping="0.05"/>
<geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02" mass="1"/><site name="tip" pos="0 0 -0.4"/></body>
</body></worldbody><actuator><motor joint="a" ctrlrange="-20 20"/><motor joint="b" ctrlrange="-10 10"/></actuator>
</mujoco>"""
CART_POLE = """<mujoco><compiler angle="radian"/><worldbody><body pos="0 0 1.2">
<joint name="cart" type="slide" axis="1 0 0" range="-2 2"/><geom size="0.05" mass="1"/>
<body><joint name="pole" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 -0.8" size="0.02" mass="0.2"/>
<site name="tip" pos="0 0 -0.8"/></body></body></worldbody>
<actuator><motor joint="cart" ctrlrange="-15 15"/></actuator></mujoco>"""
TARGET = {"task.target": [0.7, 0, 1.45]}
BALL = {"scene.obstacles": [{"center": [0.6, 0, 0.8], "radius": 0.1}]}


def written(model):
    Path("arm.xml").write_text(model)
    return "arm.xml"


def assert_done(trial):
    assert (trial.outcome, trial.metrics["reached"], trial.summary["interventions"]) == ("completed", True, 0)


@pytest.mark.slow
def test_a_weak_pendulum_swings_up_balances_and_replays():
    trial = run("swingup", arm="pendulum", controller="dp", out="swing.mcap")
    assert_done(trial)
    assert np.abs(trial.effort).max() <= 2 and trial.q.min() < -0.5 and trial.q.max() > 0.5
    assert np.cos(trial.q[-500:]).max() < -0.9999
    assert replay("swing.mcap").identical


@pytest.mark.slow
def test_the_swing_bears_delay_extra_mass_and_a_slow_bus_and_costs_little_more_than_ilqr():
    world = {"world.mass_scale": 1.15, "world.delay": 0.01, "rate": 100, "task.duration": 8}
    assert_done(run("swingup", arm="pendulum", controller="dp", set=world))
    dp, ilqr = (run("swingup", arm="pendulum", controller=kind).metrics["cost"] for kind in ("dp", "ilqr"))
    assert dp < 1.1 * ilqr


@pytest.mark.slow
def test_a_saved_table_runs_alike_from_any_start_and_only_to_its_goal():
    train("swingup", arm="pendulum", controller="dp", out="table.npz")
    start = {"task.start": [1.0], "task.duration": 6}
    saved = run("swingup", arm="pendulum", policy="table.npz", set=start, out="saved.mcap")
    assert_done(saved)
    assert np.array_equal(saved.q, run("swingup", arm="pendulum", controller="dp", set=start).q)
    with pytest.raises(InputError, match="another goal"):
        run("swingup", arm="pendulum", policy="table.npz", set={"task.goal": [3.0]})
    Path("table.npz").unlink()
    assert replay("saved.mcap").identical


@pytest.mark.slow
def test_one_joint_reaches():
    assert_done(run("reach", arm="pendulum", controller="dp"))


def test_too_many_joints_or_nodes_are_refused():
    with pytest.raises(InputError, match="one or two joints"):
        run("reach", arm="so101", controller="dp")
    with pytest.raises(InputError, match=r"needs [\d,.]+ GB"):
        run("reach", arm=written(TWO_LINKS), controller="dp", set={"controller.positions": 10_000})


@pytest.mark.slow
def test_two_joints_go_round_an_obstacle_and_a_table_that_never_saw_it_is_refused():
    arm = written(TWO_LINKS)
    assert_done(run("reach", arm=arm, controller="dp", set=TARGET | BALL | {"world.mass_scale": 1.15}))
    train("reach", arm=arm, controller="dp", set=TARGET, out="table.npz")
    with pytest.raises(InputError, match="touches something"):
        run("reach", arm=arm, policy="table.npz", set=TARGET | BALL)


@pytest.mark.slow
def test_after_a_push_the_table_takes_over_from_where_the_arm_is():
    arm, zero = load_arm(written(TWO_LINKS)), np.zeros(2)
    task = Reach(arm, 0.002, target=[0.7, 0, 1.45])
    controller = DpController(arm, task, 0.002, positions=21, speeds=9)
    controller.reset(State(0.0, task.start, zero, zero, zero, Command()))
    pushed = task.start + np.array([1.5, -1])
    command = controller.act(State(0.002, pushed, zero, zero, zero, Command()))
    assert np.abs(command.q - pushed).max() < 0.16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arm", "joints"), [("so101", ["shoulder_lift", "elbow_flex"]), ("openarm", ["joint1", "joint4"])]
)
def test_servos_and_drives_reach(arm, joints):
    assert_done(run("reach", arm=arm, controller="dp", set={"arm.joints": joints}))


@pytest.mark.slow
def test_a_cart_swings_its_pole_up():
    assert_done(run("swingup", arm=written(CART_POLE), controller="dp", set={"task.duration": 6}))
