"""`mpc` and `mppi` on live input: the load, goals, parameters and obstacles."""

import mujoco
import numpy as np
import pytest

import armloop
from armloop.dynamics import LeastSquares, Problem
from armloop.dynamics.loaded import loaded_system
from armloop.dynamics.scene_spec import Obstacle
from armloop.runtime.tick import Intervention
from armloop.sim import WorldSpec
from armloop.sim.plant import MujocoPlant
from armloop.sim.world import true_robot
from armloop.tasks import Task


def is_guarded(trial):
    return (trial.interventions.astype(int) & Intervention.GUARD).any()


def test_the_loaded_system_steps_as_mujoco_does_with_a_payload():
    arm, random = armloop.load_arm("iiwa14"), np.random.default_rng(0)
    robot = true_robot(arm.robot, WorldSpec(payload=3.0))
    model, data = robot.model, mujoco.MjData(robot.model)
    q, v, torque, load = arm.home + random.uniform(-0.3, 0.3, 7), *random.uniform(-1, 1, (3, 7))
    model.actuator_biasprm[:], model.dof_frictionloss[:], model.opt.timestep = 0, 0, 0.01
    data.qpos[:], data.qvel[:], data.ctrl[:], data.qfrc_applied[:] = q, v, torque, -load
    mujoco.mj_step(model, data)
    system = loaded_system(arm, arm.system(0.01, friction=False))
    following = system.function(np.r_[q, v], torque, 0.01, 3.0, load).full().ravel()
    assert following == pytest.approx(np.r_[data.qpos, data.qvel], rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("shape", [{"radius": 0.03}, {"size": (0.06, 0.06, 0.06)}, {"radius": 0.03, "height": 0.06}])
def test_an_obstacle_that_is_added_to_a_running_simulation_flies_into_the_arm(shape):
    arm = armloop.load_arm("openarm")
    plant, start = MujocoPlant(arm.robot, WorldSpec(), 0.01), arm.tool_position(arm.home) + np.array([-0.1, 0, 0.2])
    physics, command = plant.physics, plant.start().command
    plant.set_obstacles([Obstacle(center=start.tolist(), velocity=(0, 0, -1), **shape)])
    for _ in range(20):
        plant.write(command)
    assert plant.physics is physics and "obstacle 1" in plant.events[0].details["between"]
    assert 0.1 < plant.events[0].time < 0.17  # the hand is a few centimetres thick
    plant.set_obstacles([])
    plant.write(command)
    assert physics.contact_force == 0


@pytest.mark.slow
def test_mpc_costs_less_than_ilqr_under_a_load_that_overtaxes_a_motor():
    settings = {"world.payload": 3, "arm.limits.joint2.torque": 20, "task.target": [0.25, -0.45, 0.6]}
    once, replanned = (armloop.run("reach", controller=kind, set=settings) for kind in ("ilqr", "mpc"))
    assert replanned.metrics["reached"] and replanned.metrics["cost"] < 0.75 * once.metrics["cost"]
    assert not once.metrics["reached"] and not is_guarded(replanned)


@pytest.mark.slow
def test_mpc_keeps_its_way_and_its_pace_under_a_load_that_it_can_carry():
    empty, loaded = (armloop.run("reach", controller="mpc", set={"world.payload": mass}) for mass in (0, 3.5))
    arm, settled = armloop.load_arm("openarm"), empty.time > 0.3
    apart = np.linalg.norm(arm.tool_position(loaded.q) - arm.tool_position(empty.q), axis=1)
    assert loaded.metrics["error_m"] < 5e-4 and apart[settled].max() < 0.01 and np.abs(loaded.v[settled]).max() < 0.6


@pytest.mark.slow
def test_the_tool_keeps_to_a_streamed_target_while_the_elbow_dodges_and_it_all_replays(benchmark_module):
    trial, errors, was_in_the_way = benchmark_module("pursuit").pursue("openarm", "elbow", 7, "live.mcap")
    assert was_in_the_way and errors.max() < 0.01 and not trial.signals["contact_force"].any()
    assert armloop.replay(trial).identical and armloop.replay(trial, simulate=True).identical


@pytest.mark.slow
def test_a_hand_that_is_wider_than_its_spheres_gives_way_to_a_ball(benchmark_module):
    pursuit = benchmark_module("pursuit")
    if not pursuit.PANDA.exists():
        pytest.skip("needs the Panda's files")
    trial, _, was_in_the_way = pursuit.pursue(pursuit.PANDA, "tool", 204, "live.mcap")
    assert was_in_the_way and not trial.signals["contact_force"].any() and not is_guarded(trial)


@pytest.mark.slow
def test_mpc_gives_way_to_an_obstacle_of_the_launch_that_hits_ilqr():
    arm = armloop.load_arm("openarm")
    ball = {"center": (arm.tool_position(arm.home) - [0, 0.4, 0]).tolist(), "radius": 0.04, "velocity": [0, 0.4, 0.02]}
    settings = {"scene.obstacles": [ball], "task.goal": arm.home.tolist(), "task.duration": 2.6}
    blind, seeing = (armloop.run("reach", controller=kind, set=settings) for kind in ("ilqr", "mpc"))
    assert blind.metrics["collisions"] and seeing.metrics["reached"] and not is_guarded(seeing)
    assert armloop.replay(seeing).identical


class Hover(Task):
    def make_problem(self):
        arm = self.arm

        def running(x, u, target, above):
            miss = arm.tool_position(x[:5]) - target - above * np.array([0, 0, 1])
            return [300 * miss, x[:5] - arm.home, x[5:], 0.3 * (u - arm.holding_torque(x[:5]))]

        parameters = {"target": arm.tool_position(arm.home), "above": 0.0}
        return Problem(self.system, self.steps, LeastSquares(running), parameters=parameters)


@pytest.mark.slow
@pytest.mark.parametrize(("controller", "realtime"), [("mpc", True), ("mppi", False)])
def test_a_task_of_ones_own_takes_goals_and_parameters_while_it_runs(controller, realtime):
    with armloop.connect("so101", realtime=realtime) as robot:
        target = robot.arm.tool_position(robot.arm.home) + np.array([-0.03, 0.04, -0.05])
        assert robot.run(Hover, controller=controller, wait=False) == {}
        robot.follow(position=target)
        assert robot.send("parameters", above=0.03)
        with pytest.raises(armloop.InputError, match="above"):
            robot.send("parameters", abode=0.03)
        assert robot.finish()["collisions"] == 0
        assert robot.arm.tool_position(robot.state.q) == pytest.approx(target + np.array([0, 0, 0.03]), abs=0.008)
        with pytest.raises(armloop.InputError, match="No task"):
            robot.finish()
    assert armloop.replay(robot.trial, task=Hover).identical


@pytest.mark.slow
def test_the_guard_leaves_a_fast_reach_past_a_shelf_alone():
    shelf = {"center": [0.241, 0.133, 0.173], "size": [0.077, 0.12, 0.02], "orientation": [0.85, -0.08, -0.1]}
    settings = {"task.target": [0.1, 0.153, 0.055], "task.speed": 1, "scene.obstacles": [shelf]}
    trial = armloop.run("reach", arm="yam", controller="mpc", set=settings)
    assert trial.metrics["reached"] and not is_guarded(trial)
